//! What becomes of the machines that were bought for a request.

use std::sync::Arc;

use tenon_model::{Headroom, NodeClaim, keys};

use crate::actions::{annotate, delete_claim};
use crate::effect::{Call, Listing};
use crate::step::{Result, Step};

/// Makes it a machine like any other.
pub(super) fn keep(cx: &mut Step, claim: &Arc<NodeClaim>) -> Result {
    annotate(cx, claim, [(keys::PROVISIONING_REQUEST, None)])
}

/// Deletes them at once, whatever the budgets, but for those that something else has come to use.
pub(super) fn give_back(cx: &mut Step, request: &str, claims: &[&Arc<NodeClaim>]) -> Result {
    cx.all(claims.iter().filter(|claim| claim.deleted.is_none()), |cx, claim| {
        let (state, node) = (cx.state, cx.state.node_of(claim));
        if let Some(node) = &node {
            cx.call(Call::List(Listing::PodsOn(node.name.clone())))?;
        }
        let is_used = node.is_some_and(|node| {
            node.hold().is_some()
                || state.pods_on(&node.name).any(|pod| pod.is_reschedulable())
                || state.nominated_to(&node.name).is_some()
        });
        let mut others =
            state.cluster.headroom.values().filter(|room| Headroom::request_of(&room.buffer) != Some(request));
        let is_awaited = !state.meant_for(claim).is_empty()
            || others.any(|room| room.hosts.contains(&claim.name))
            || state.cluster.claims.values().flat_map(|it| it.planned_moves()).any(|(_, to)| *to == *claim.name);
        if is_used || is_awaited {
            return keep(cx, claim);
        }
        delete_claim(cx, claim, "request_unmet", |cx| {
            cx.normal(*claim, "GivenBack", &format!("ProvisioningRequest {request} did not get all its nodes"))
        })
    })
}
