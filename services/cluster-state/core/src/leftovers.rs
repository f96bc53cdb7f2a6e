//! The marks that would do harm if no leader came to lift them.

use std::sync::Arc;

use tenon_model::{Node, Object, Pod, Taint, keys};

use crate::actions::NodeEdit;
use crate::effect::{Call, Guard, Patch};
use crate::evacuation::surge;
use crate::state::State;

/// Who looks after the cluster from here on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextLeader {
    /// Perhaps another replica, so each move keeps its record.
    Unknown,
    /// It uses the taint `karpenter.sh/disrupted` too, and lifts those that are not its own.
    Karpenter,
    Nobody,
}

/// The writes that lift the taints and cordons of steering and of moves, and give released pods back. With no
/// replica to follow, they also remove moves' records and Tenon's deletion costs.
pub fn leftovers(state: &State, next: NextLeader) -> Vec<Call> {
    let cluster = &state.cluster;
    let is_kept = |node: &Node| {
        node.deleted.is_none() && state.claim_with(&node.provider_id).is_some_and(|it| it.deleted.is_none())
    };
    let nodes = cluster.nodes.values().filter_map(|node| {
        let mut edit = NodeEdit::new(node);
        if next != NextLeader::Karpenter && is_kept(node) {
            edit.untaint(&Taint::disrupted());
        }
        edit.release()
            .untaint(&Taint::saved_for_move())
            .untaint(&Taint::emptying())
            .untaint(&Taint::regrouping())
            .call()
    });
    let mut calls: Vec<_> = nodes.collect();
    for pod in cluster.pods.values().filter(|pod| pod.is_active() && pod.shape.released.is_some()) {
        // Without its ReplicaSet it would serve an old version for good. A leader that stops may be behind on those.
        let delete = Call::Delete { object: Object::Pod(pod.clone()), guard: Guard::Same, grace_seconds: None };
        calls.extend(surge::giving_back(state, pod).or(Some(delete).filter(|_| next != NextLeader::Unknown)));
    }
    if next != NextLeader::Unknown {
        let steered = cluster.pods.values().filter(|pod| pod.is_active() && pod.scale_in_cost.is_some());
        let reset = |pod: &Arc<Pod>| Call::Patch {
            object: Object::Pod(pod.clone()),
            guard: Guard::Same,
            patch: Patch::ScaleInCost(None),
        };
        calls.extend(steered.map(reset));
        let moving = cluster.claims.values().filter(|it| it.deleted.is_none());
        calls.extend(moving.filter(|it| it.annotations.contains_key(keys::DISRUPTION)).map(|claim| Call::Patch {
            object: Object::NodeClaim(claim.clone()),
            guard: Guard::Same,
            patch: Patch::annotate([(keys::DISRUPTION, None), (keys::PLANNED_MOVES, None)]),
        }));
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Bench, names};

    #[test]
    fn a_move_keeps_its_record_for_tenon_and_its_taint_for_karpenter() {
        let mut bench = Bench::new();
        bench.begin_move("a", &[]);
        bench.edit_node("b", |node| node.taints.push(Taint::steering_hold()));
        let writes = |next| names(&leftovers(&bench.state, next));
        assert_eq!(writes(NextLeader::Unknown), ["patch Node a", "patch Node b"]);
        assert_eq!(writes(NextLeader::Karpenter), ["patch Node b", "patch NodeClaim a"]);
        assert_eq!(writes(NextLeader::Nobody), ["patch Node a", "patch Node b", "patch NodeClaim a"]);
    }

    #[test]
    fn a_users_cordon_and_a_drain_that_cannot_be_undone_stay() {
        let mut bench = Bench::new();
        let now = bench.state.now;
        bench.begin_move("a", &[]);
        bench.edit_claim("a", |claim| claim.deleted = Some(now));
        bench.edit_node("b", |node| node.cordoned = true);
        assert_eq!(names(&leftovers(&bench.state, NextLeader::Nobody)), [""; 0]);
    }
}
