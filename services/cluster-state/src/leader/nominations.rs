//! Where the last plan put pods on nodes that exist or are on their way.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_model::{Key, NodeClaim, Placement, Pod};

use super::Leader;
use crate::mirror::State;

#[derive(Default)]
pub struct Nominations(Mutex<Seats>);

#[derive(Default)]
struct Seats {
    by_pod: HashMap<Key, Key>,
    by_claim: HashMap<Key, Vec<Key>>,
}

impl Nominations {
    pub fn replace(&self, leader: &Leader, placements: &[Placement]) {
        let mut seats = Seats::default();
        for placement in placements {
            let Some(host) = placement.host() else { continue };
            seats.by_pod.extend(placement.pods.iter().map(|pod| (pod.key.clone(), host.clone())));
            if let Some(claim) = &placement.claim {
                seats
                    .by_claim
                    .entry(claim.clone())
                    .or_default()
                    .extend(placement.pods.iter().map(|pod| pod.key.clone()));
                let message = format!("Pod should schedule on: nodeclaim/{claim}");
                placement.pods.iter().for_each(|pod| leader.events.routine(pod, "Nominated", &message));
            }
        }
        *self.0.lock() = seats;
        leader.steering.wake();
    }

    /// Whether a node that is not ready yet is meant for a pod.
    pub fn is_awaited(&self, state: &State, pod: &Pod) -> bool {
        let mut booting = state.cluster.claims.values().filter(|claim| !claim.is_initialized() && !claim.is_leaving());
        booting.any(|claim| self.meant_for(state, claim).iter().any(|other| other.uid == pod.uid))
    }

    /// Those of [`Nominations::meant_for`] that have no node.
    pub fn waiting_for(&self, state: &State, claim: &NodeClaim) -> Vec<Arc<Pod>> {
        let mut pods = self.meant_for(state, claim);
        pods.retain(|pod| pod.node_name.is_none());
        pods
    }

    /// The pods that need a node and are meant for a claim: those it was bought for, unless seated elsewhere since,
    /// and others.
    pub fn meant_for(&self, state: &State, claim: &NodeClaim) -> Vec<Arc<Pod>> {
        let needs_node = |pod: &Pod| match &pod.node_name {
            Some(node) => pod.is_reschedulable() && state.is_leaving(node),
            None => pod.is_waiting(),
        };
        let seats = self.0.lock();
        let planned = claim.planned_pods().filter(|pod| !seats.by_pod.contains_key(*pod));
        let placed = seats.by_claim.get(&claim.name).into_iter().flatten().map(|pod| &**pod);
        let refused = |pod: &Pod| {
            let refusal = state.cluster.refusal_of(pod);
            refusal.is_some_and(|refusal| state.node_of(claim).is_some_and(|node| refusal.covers(&node, Some(claim))))
        };
        planned
            .chain(placed)
            .filter_map(|key| state.cluster.pods.get(key))
            .filter(|pod| needs_node(pod) && !refused(pod))
            .cloned()
            .collect()
    }
}
