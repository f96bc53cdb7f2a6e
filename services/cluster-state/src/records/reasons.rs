//! What the last plans said of each pending pod, and of each node that stays.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tenon_core::State;
use tenon_core::effect::WorkKind;
use tenon_core::text::shorten;
use tenon_k8s::records::{Group, Hold, NodeReasons, PodReasons};
use tenon_model::{Kept, Key, Plan, PodRef};
use tokio::sync::Notify;

/// Half of what a ConfigMap may hold.
const MAX_BYTES: usize = 512 << 10;
const MAX_TEXT: usize = 8 << 10;
const MOST_HOLDS: usize = 100;
const MOST_CAUSES: usize = 50;

#[derive(Default)]
pub struct Reasons {
    pods: Mutex<Arc<Plan>>,
    nodes: Mutex<Arc<Plan>>,
    pub(super) pods_changed: Notify,
    pub(super) nodes_changed: Notify,
}

impl Reasons {
    pub fn planned(&self, kind: WorkKind, plan: &Arc<Plan>) {
        if kind == WorkKind::Provision {
            *self.pods.lock() = plan.clone();
        } else {
            *self.nodes.lock() = plan.clone();
            self.nodes_changed.notify_one();
        }
        // Pods get bound, and offerings closed, with no plan for pods to follow.
        self.pods_changed.notify_one();
    }

    pub(super) fn of_pods(&self, state: &State) -> String {
        let cluster = &state.cluster;
        let waits = |pod: &&PodRef| cluster.pods.get(&pod.key).is_some_and(|it| it.uid == pod.uid && it.is_waiting());
        let group = |text: &str, members| Group { text: text.to_owned(), members, ..Group::default() };
        let Plan { unschedulable, placements, .. } = &*self.pods.lock().clone();
        let unschedulable = unschedulable.iter().map(|it| Group {
            causes: it.causes.clone(),
            ..group(&it.reason, it.pods.iter().filter(waits).map(|pod| pod.key.clone()).collect())
        });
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
        let unavailable_offerings = cluster.unavailable_offerings.values().map(|it| {
            hold(it.node_class.key(), it.scope.iter().map(ToString::to_string).collect(), it.until, &it.message)
        });
        let backoffs = cluster.backoffs.values().map(|it| hold(it.pool.clone(), vec![], it.until, &it.message));
        let rejections = cluster.rejections.values().map(|it| {
            hold(it.workload.clone(), it.pools.iter().map(ToString::to_string).collect(), it.retry, &it.message)
        });

        let mut room = Room::default();
        let reasons = PodReasons {
            backoffs: room.holds(backoffs),
            unavailable_offerings: room.holds(unavailable_offerings),
            rejections: room.holds(rejections),
            unschedulable: room.groups(unschedulable),
            placed: room.groups(placed),
            partial: room.ran_out,
        };
        json!(reasons).to_string()
    }

    pub(super) fn of_nodes(&self) -> String {
        let plan = self.nodes.lock().clone();
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for Kept { claim, wanted, cause } in &plan.kept {
            alike.entry((wanted.map(|it| it.to_string()), cause)).or_default().push(claim.clone());
        }
        let groups = alike.into_iter().map(|((wanted, cause), members)| Group {
            text: cause.message.clone(),
            causes: vec![cause.clone()],
            wanted,
            members,
        });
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
            group.causes.truncate(MOST_CAUSES);
            for cause in &mut group.causes {
                cause.fields.values_mut().chain([&mut cause.message]).for_each(|text| *text = shorten(text, MAX_TEXT));
            }
            let fits = self.take(json!((&group.text, &group.causes)).to_string().len() + 64);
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
            cause: tenon_model::cause!(NoSaving, "\"reason\" {number}", number = index % 5000),
        };
        let reasons = Reasons::default();
        reasons.planned(WorkKind::Disrupt, &Plan { kept: (0..50_000).map(kept).collect(), ..Plan::default() }.into());
        let content = reasons.of_nodes();
        let read: NodeReasons = serde_json::from_str(&content).unwrap();
        assert!(content.len() <= MAX_BYTES && read.partial, "{}", content.len());
        assert_eq!(Group::holding(&read.kept, "claim-49999").unwrap().wanted.as_deref(), Some("Drifted"));
    }
}
