//! Which stage of its life a claim is in.

use std::sync::Arc;

use tenon_model::{Key, Kind, NodeClaim, Object, duration, keys};

use super::batch::Batches;
use super::{launch, register, terminate, upkeep};
use crate::actions::delete_claim;
use crate::drift::Drift;
use crate::effect::{Call, Guard, Patch};
use crate::evacuation::Evacuation;
use crate::provider::Provider;
use crate::step::{Next, Outcome, Result, Step};

pub fn step(cx: &mut Step, name: &Key, batches: &mut Batches, drift: &Drift, evacuation: &Evacuation) -> Result<Next> {
    let Some(claim) = &cx.state.claim(name) else { return Ok(Next::WhenWoken) };
    let Some(provider) = cx.state.provider_for(&claim.spec.node_class) else { return Ok(Next::WhenWoken) };
    batches.enrol(cx, provider, claim);
    let finalized = claim.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER);
    match (claim.deleted.is_some(), finalized) {
        (true, false) => Ok(Next::WhenWoken),
        (true, true) => terminate::step(cx, provider, claim, evacuation),
        (false, false) => {
            let patch = Patch::finalizer(&claim.finalizers, keys::FINALIZER, true);
            cx.patch(Object::NodeClaim(claim.clone()), Guard::Unchanged, patch).map(|()| Next::WhenWoken)
        }
        (false, true) => match claim.expiry().map(|expiry| duration::between(cx.now, expiry)) {
            Some(left) if left.is_zero() => expire(cx, claim),
            left => Ok(live(cx, provider, claim, drift)?.or_sooner(left.map_or(Next::WhenWoken, Next::After))),
        },
    }
}

/// A claim that has reached `expireAfter` goes whatever the budgets.
fn expire(cx: &mut Step, claim: &Arc<NodeClaim>) -> Result<Next> {
    delete_claim(cx, claim, "expired", |cx| {
        cx.normal(claim, "DisruptionTerminating", "Disrupting NodeClaim: Expired");
        if !claim.is_initialized() {
            let message = format!("nodeclaim/{} reached expireAfter before it was ready", claim.name);
            cx.machine(claim, Outcome::BootFailed(message));
        }
    })?;
    Ok(Next::WhenWoken)
}

fn live(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>, drift: &Drift) -> Result<Next> {
    let reason = match cx.state.node_of(claim) {
        _ if claim.is_leaving() && !claim.is_initialized() => "launch_failed",
        _ if !claim.is_launched() && provider.batches => return Ok(Next::WhenWoken),
        _ if !claim.is_launched() => return launch::step(cx, provider, claim),
        Some(node) if node.deleted.is_some() => "node_deleted",
        None if !claim.status.node_name.is_empty() => {
            cx.call(Call::Read(Kind::Node, claim.status.node_name.as_str().into()))?;
            "node_deleted"
        }
        Some(node) if claim.is_initialized() => return upkeep::step(cx, provider, claim, &node, drift),
        node => return register::step(cx, provider, claim, node.as_ref()),
    };
    delete_claim(cx, claim, reason, |_| {}).map(|()| Next::WhenWoken)
}
