//! How a new node is kept for the pods that will be steered to it.
//!
//! It gets a taint of Tenon's own. A cordon would let DaemonSets on, which no taint does, but it cannot be told from
//! one that a user adds meanwhile. So a cordon stands in for the taint only for the few seconds that a DaemonSet needs.

use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Labels, NodeClaim, PodShape, Taint, duration, keys};

use crate::state::State;
use crate::step::Step;

/// How long a ready node waits for the nodes of other groups.
const GROUP_PATIENCE: Duration = Duration::from_secs(120);

/// Steering cannot matter when all pending pods are alike.
pub fn should_hold(cx: &Step, claim: &NodeClaim) -> bool {
    cx.settings.steering && cx.state.pending_shapes().len() > 1 && !cx.state.waiting_for(claim).is_empty()
}

/// Whether only the hold's taint would keep a DaemonSet from starting on a node.
pub fn keeps_daemon_out(state: &State, name: &str, labels: &Labels, taints: &[Taint]) -> bool {
    let is_ours = |taint: &Taint| [keys::STEERING_HOLD, keys::UNSCHEDULABLE_TAINT].contains(&taint.key.as_str());
    state.cluster.daemon_sets.values().map(|set| &set.shape).any(|shape| {
        !shape.tolerates(&Taint::steering_hold())
            && !taints.iter().any(|taint| !is_ours(taint) && shape.is_barred_by(taint))
            && shape.selects(name, labels)
            && !state.pods_on(name).any(|pod| pod.shape.owner == shape.owner && pod.shape.namespace == shape.namespace)
    })
}

/// The pending pods that must share a node with their like, and whose nodes are not ready for them. The first of such
/// a group would take any room that opens elsewhere, and its fellows could then run nowhere.
pub fn groups_on_their_way(state: &State) -> Vec<&PodShape> {
    if !state.pending_shapes().any(|shape| shape.needs_company_on_node()) {
        return vec![];
    }
    let is_booting =
        |claim: &NodeClaim| !claim.is_leaving() && !state.node_of(claim).is_some_and(|it| it.is_initialized());
    let booting = state.cluster.claims.values().filter(|claim| is_booting(claim));
    let pods = booting.flat_map(|claim| claim.planned_pods()).filter_map(|key| state.cluster.pods.get(key));
    let shapes = pods.filter(|pod| pod.is_waiting()).map(|pod| &*pod.shape);
    shapes.filter(|shape| shape.needs_company_on_node() && state.cluster.is_company(shape, shape)).collect()
}

/// Whether a node that is ready stays held, lest it draw the first pod of one of `groups`.
pub fn waits_for_groups(state: &State, claim: &NodeClaim, groups: &[&PodShape], now: Timestamp) -> bool {
    let Some(node) = state.node_of(claim).filter(|_| !groups.is_empty()) else { return false };
    let draws = |shape: &&PodShape| {
        shape.requests.fits_in(&node.allocatable)
            && shape.selects(&node.name, &node.labels)
            && !claim.spec.taints.iter().any(|taint| shape.is_barred_by(taint))
    };
    node.is_initialized() && duration::between(node.created, now) < GROUP_PATIENCE && groups.iter().any(draws)
}
