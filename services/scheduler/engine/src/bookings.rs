//! How the room of a ProvisioningRequest bears on pods and nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenon_model::{Cause, Cluster, Key, Pod, ProvisioningRequest, cause, conditions};

/// The slots whose pods have come. A pod takes a slot of its own size, and on its own node, if there is one.
pub(crate) fn used_slots(cluster: &Cluster) -> FxHashSet<Key> {
    let mut consumers = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in cluster.pods.values().take_while(|_| !cluster.requests.is_empty()) {
        let has_come =
            |it: &&Arc<ProvisioningRequest>| pod.node_name.is_some() || (it.is_provisioned() && pod.is_waiting());
        if let Some(request) = cluster.request_for(&pod.shape).filter(has_come) {
            consumers.entry(&request.key).or_default().push(pod);
        }
    }
    let mut used = FxHashSet::default();
    for (request, mut pods) in consumers {
        let node_of = |host| cluster.claims.get::<Key>(host).map_or(&**host, |claim| &claim.status.node_name);
        for (by_size, by_node) in [(true, true), (true, false), (false, true), (false, false)] {
            let mut free = BTreeMap::<_, Vec<_>>::new();
            for room in cluster.headroom_of(request) {
                for (index, host) in
                    room.hosts.iter().enumerate().filter(|(index, _)| !used.contains(&room.slot(*index)))
                {
                    let likeness = (by_size.then_some(&room.shape.requests), by_node.then(|| node_of(host)));
                    free.entry(likeness).or_default().push(room.slot(index));
                }
            }
            pods.retain(|pod| {
                let node = pod.node_name.as_deref().or(pod.nominated_node_name.as_deref()).unwrap_or("-");
                let slots = free.get_mut(&(by_size.then_some(&pod.shape.requests), by_node.then_some(node)));
                slots.and_then(Vec::pop).map(|slot| used.insert(slot)).is_none()
            });
        }
    }
    used
}

/// Why no node is bought for a pod by itself.
pub(crate) fn obstacle(cluster: &Cluster, pod: &Pod) -> Option<Cause> {
    let request = cluster.request_for(&pod.shape).filter(|it| pod.node_name.is_none() && !it.is_provisioned())?;
    let state = if request.conditions.is_true(conditions::FAILED) { "has failed" } else { "is not Provisioned yet" };
    Some(cause!(AwaitingProvisioningRequest, "its ProvisioningRequest {request} {state}", request = request.key))
}

pub(crate) fn holds_booking(request: &str) -> Cause {
    cause!(HoldsBooking, "its room is booked for ProvisioningRequest {request}", request)
}
