//! What the last plans said of each pending pod, and of each node that stays.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use serde_json::json;
use tenon_k8s::records::{Group, Hold, NodeReasons, PodReasons};
use tenon_model::{Kept, Key, Placement, Plan, PodRef, Unschedulable};
use tenon_proto::cluster::v1::WorkKind;
use tokio::sync::Notify;

use crate::events::shorten;
use crate::mirror::State;

/// Half of what a ConfigMap may hold.
const MAX_BYTES: usize = 512 << 10;
const MAX_TEXT: usize = 8 << 10;
const MOST_HOLDS: usize = 100;

#[derive(Default)]
pub struct Reasons {
    pods: Mutex<(Vec<Unschedulable>, Vec<Placement>)>,
    nodes: Mutex<Vec<Kept>>,
    pub(super) pods_changed: Notify,
    pub(super) nodes_changed: Notify,
}

impl Reasons {
    pub fn planned(&self, kind: WorkKind, plan: &Plan) {
        if kind == WorkKind::Provision {
            *self.pods.lock() = (plan.unschedulable.clone(), plan.placements.clone());
        } else {
            self.nodes.lock().clone_from(&plan.kept);
            self.nodes_changed.notify_one();
        }
        // Pods get bound, and offerings closed, with no plan for pods to follow.
        self.pods_changed.notify_one();
    }

    pub(super) fn of_pods(&self, state: &State) -> String {
        let cluster = &state.cluster;
        let waits = |pod: &&PodRef| cluster.pods.get(&pod.key).is_some_and(|it| it.uid == pod.uid && it.is_waiting());
        let group = |text: &str, members| Group { text: text.to_owned(), wanted: None, members };
        let (unschedulable, placements) = &*self.pods.lock();
        let unschedulable = unschedulable
            .iter()
            .map(|it| group(&it.reason, it.pods.iter().filter(waits).map(|pod| pod.key.clone()).collect()));
        let placed = placements.iter().filter_map(|it| {
            let claim = it.claim.as_ref().and_then(|name| cluster.claims.get(name));
            let own: HashSet<_> = claim.iter().flat_map(|claim| claim.planned_pods()).collect();
            let others = it.pods.iter().filter(waits).filter(|pod| !own.contains(&*pod.key));
            Some(group(it.host()?, others.map(|pod| pod.key.clone()).collect()))
        });

        let hold = |subject: Key, scope: Vec<String>, until, message: &str| {
            let scope = scope.iter().take(MOST_HOLDS).map(|part| shorten(part, 200)).collect();
            Hold { subject, scope, until, message: message.to_owned() }
        };
        let closures = cluster.closures.values().map(|it| {
            hold(it.node_class.key(), it.scope.iter().map(ToString::to_string).collect(), it.until, &it.message)
        });
        let backoffs = cluster.backoffs.values().map(|it| hold(it.pool.clone(), vec![], it.until, &it.message));
        let refusals = cluster.refusals.values().map(|it| {
            hold(it.workload.clone(), it.pools.iter().map(ToString::to_string).collect(), it.retry, &it.message)
        });

        let mut room = Room::default();
        let reasons = PodReasons {
            backoffs: room.holds(backoffs),
            closures: room.holds(closures),
            refusals: room.holds(refusals),
            unschedulable: room.groups(unschedulable),
            placed: room.groups(placed),
            partial: room.ran_out,
        };
        json!(reasons).to_string()
    }

    pub(super) fn of_nodes(&self) -> String {
        let nodes = self.nodes.lock();
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for Kept { claim, wanted, message } in nodes.iter() {
            alike.entry((wanted.map(|it| it.to_string()), message)).or_default().push(claim.clone());
        }
        let groups = alike.into_iter().map(|((wanted, text), members)| Group { text: text.clone(), wanted, members });
        let mut room = Room::default();
        json!(NodeReasons { kept: room.groups(groups), partial: room.ran_out }).to_string()
    }
}

/// What is left of [`MAX_BYTES`].
#[derive(Default)]
struct Room {
    used: usize,
    ran_out: bool,
}

impl Room {
    fn take(&mut self, bytes: usize) -> bool {
        let fits = self.used + bytes <= MAX_BYTES;
        self.used += if fits { bytes } else { 0 };
        self.ran_out |= !fits;
        fits
    }

    fn holds(&mut self, holds: impl ExactSizeIterator<Item = Hold>) -> Vec<Hold> {
        self.ran_out |= holds.len() > MOST_HOLDS;
        holds.take(MOST_HOLDS).filter(|hold| self.take(json!(hold).to_string().len())).collect()
    }

    /// Nodes that are held back come first, then small groups, so that one huge workload cannot crowd out the others.
    fn groups(&mut self, groups: impl Iterator<Item = Group>) -> Vec<Group> {
        let mut groups: Vec<_> = groups.filter(|group| !group.members.is_empty()).collect();
        groups.sort_by_key(|group| (group.wanted.is_none(), group.members.len()));
        groups.retain_mut(|group| {
            group.text = shorten(&group.text, MAX_TEXT);
            let fits = self.take(json!(group.text).to_string().len() + 64);
            group.members.retain(|member| fits && self.take(member.len() + 3));
            !group.members.is_empty()
        });
        groups
    }
}

#[cfg(test)]
mod tests {
    use tenon_model::Reason;

    use super::*;

    #[test]
    fn a_huge_cluster_is_cut_short_and_keeps_what_is_held_back() {
        let kept = |index: usize| Kept {
            claim: format!("claim-{index}").into(),
            wanted: (index == 49_999).then_some(Reason::Drifted),
            message: format!("\"reason\" {}", index % 5000),
        };
        let reasons = Reasons::default();
        reasons.planned(WorkKind::Disrupt, &Plan { kept: (0..50_000).map(kept).collect(), ..Plan::default() });
        let content = reasons.of_nodes();
        let read: NodeReasons = serde_json::from_str(&content).unwrap();
        assert!(content.len() <= MAX_BYTES && read.partial, "{}", content.len());
        assert_eq!(Group::holding(&read.kept, "claim-49999").unwrap().wanted.as_deref(), Some("Drifted"));
    }
}
