//! A NodeClaim's life: launch, join (register and initialise), and terminate.
//!
//! Each step works out from the mirror what is left to do, so any leader can take over at any point.

mod batch;
mod batch_record;
mod collect;
mod drain;
mod hints;
mod hold;
mod interrupt;
mod join;
mod launch;
mod node_patch;
mod relabel;
pub mod repair;
mod steer;
mod terminate;
mod timeline;

use std::sync::Arc;
use std::time::Duration;

pub use batch::{Batches, step as step_batch};
pub use collect::collect;
pub use drain::{evict, is_stuck, read_pods, refusal_of};
use futures::FutureExt;
pub use hints::bulk;
pub use interrupt::listen;
use jiff::Timestamp;
pub use join::reread_booting_nodes;
pub use node_patch::NodePatch;
pub use relabel::relabel;
use serde_json::json;
pub use steer::{Steering, steer};
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{Key, NodeClaim, Object, Status, duration, keys};
pub use terminate::step_without_claim;
pub use timeline::Timeline;
use tracing::{Instrument, Span};

use crate::actors::{Next, Turn};
use crate::conditions::{self, Edit};
use crate::disruption;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::manifest::with_finalizer;
use crate::mirror::Guard;
use crate::provider::Provider;

pub async fn step(leader: Arc<Leader>, name: Key, turn: Turn) -> Result<Next> {
    let span = leader.timeline.follow(&leader.mirror.read(), &name);
    let Some(claim) = leader.mirror.read().claim(&name) else { return Ok(Next::WhenWoken) };
    let Some(provider) = leader.provider_for(&claim.spec.node_class) else { return Ok(Next::WhenWoken) };
    batch::enrol(&leader, provider, &claim);
    let lane = if claim.is_launched() { &provider.steps } else { &provider.launches };
    let _turn = lane.acquire().await;
    // Read again, since the wait may have been long. Boxed, so that thousands can wait in little memory.
    let Some(claim) = leader.mirror.read().claim(&name) else { return Ok(Next::WhenWoken) };
    advance(&leader, provider, claim, turn).instrument(span).boxed().await
}

async fn advance(leader: &Leader, provider: &Provider, claim: Arc<NodeClaim>, turn: Turn) -> Result<Next> {
    let finalized = claim.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER);
    match (claim.deleted.is_some(), finalized) {
        (true, false) => return Ok(Next::WhenWoken),
        (true, true) => return terminate::step(leader, provider, claim, turn).await,
        (false, false) => {
            let patch = with_finalizer(&claim.finalizers, keys::FINALIZER);
            leader.claims.patch(&Object::NodeClaim(claim), Guard::Unchanged, patch).await?;
            return Ok(Next::WhenWoken);
        }
        (false, true) => {}
    }
    let Some(expiry) = disruption::expire(leader, &claim).await? else { return Ok(Next::WhenWoken) };
    Ok(live(leader, provider, claim, turn).await?.or_sooner(expiry))
}

async fn live(leader: &Leader, provider: &Provider, claim: Arc<NodeClaim>, turn: Turn) -> Result<Next> {
    if claim.is_leaving() && !claim.is_initialized() {
        return delete(leader, &claim, "launch_failed").await.map(|_| Next::WhenWoken);
    }
    if !claim.is_launched() && batch::is_used_by(provider) {
        return Ok(Next::WhenWoken);
    }
    if !claim.is_launched() {
        let span = traced(&claim, tracing::info_span!(parent: None, "launch", nodeclaim = %claim.name));
        return launch::step(leader, provider, claim, turn).instrument(span).await;
    }

    let node = leader.mirror.read().node_of(&claim);
    match node {
        Some(node) if node.deleted.is_some() => delete(leader, &claim, "node_deleted").await.map(|_| Next::WhenWoken),
        None if !claim.status.node_name.is_empty() => {
            leader.nodes.refresh(&claim.status.node_name.as_str().into()).await?;
            if leader.mirror.read().node_of(&claim).is_none() {
                delete(leader, &claim, "node_deleted").await?;
            }
            Ok(Next::WhenWoken)
        }
        Some(node) if claim.is_initialized() => disruption::upkeep(leader, claim, node).await,
        node => join::step(leader, provider, claim, node, turn).await,
    }
}

/// Puts a span in the trace of the batch that asked for the claim.
fn traced(claim: &NodeClaim, span: Span) -> Span {
    if let Some(parent) = claim.annotations.get(keys::TRACEPARENT) {
        tenon_rpc::trace::set_parent(&span, parent);
    }
    span
}

/// Deletes a claim, which starts its termination. True for the one call that did it, however many try.
pub async fn delete(leader: &Leader, claim: &NodeClaim, reason: &str) -> Result<bool> {
    let current = leader.mirror.read().claim(&claim.name).filter(|now| now.uid == claim.uid && now.deleted.is_none());
    let Some(current) = current else { return Ok(false) };
    leader.events.history.deleting(claim, reason);
    if let Err(error) = leader.claims.delete(&Object::NodeClaim(current.clone()), Guard::Unchanged, None).await {
        // Plans would go on counting on a machine that will never be ready.
        if error.is_refusal() && !current.is_initialized() {
            let mut edit = Edit::new(&current.status.conditions, current.generation);
            edit.set(DISRUPTION_REASON, Status::True, "DeletionRefused", &error.to_string());
            write_conditions(leader, &current, &edit).await?;
        }
        return Err(error);
    }
    tracing::info!(nodeclaim = %claim.name, node = claim.status.node_name, reason, "deleted a NodeClaim");
    leader.metrics.disrupted(claim, reason);
    Ok(true)
}

/// For a machine that the cloud is about to take: its pods cannot wait for a place to go.
async fn mark_interrupted(leader: &Leader, claim: &NodeClaim) -> Result<()> {
    let is_retiring = claim.is_leaving() || claim.expiry().is_some_and(|expiry| expiry <= Timestamp::now());
    if !is_retiring || claim.annotations.contains_key(keys::INTERRUPTED) {
        return Ok(());
    }
    let patch = json!({"metadata": {"annotations": {keys::INTERRUPTED: "true"}}});
    leader.claims.patch(&Object::NodeClaim(reread(leader, claim)?), Guard::Same, patch).await
}

/// For a machine that is dead: its pods get no time to stop, and nothing protects them.
async fn end_grace(leader: &Leader, claim: &NodeClaim) -> Result<()> {
    if claim.termination_deadline().is_some_and(|deadline| deadline <= Timestamp::now()) {
        return Ok(());
    }
    let patch = json!({"metadata": {"annotations": {keys::TERMINATION_TIMESTAMP: conditions::now()}}});
    leader.claims.patch(&Object::NodeClaim(reread(leader, claim)?), Guard::Same, patch).await
}

/// Writes a claim's conditions, if they have changed, and returns the claim as it then is.
pub async fn write_conditions(leader: &Leader, claim: &Arc<NodeClaim>, edit: &Edit<'_>) -> Result<Arc<NodeClaim>> {
    if !edit.is_changed() {
        return Ok(claim.clone());
    }
    let status = json!({"conditions": edit.to_json()});
    leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await?;
    reread(leader, claim)
}

/// The same claim as the mirror has it now.
pub fn reread(leader: &Leader, claim: &NodeClaim) -> Result<Arc<NodeClaim>> {
    let current = leader.mirror.read().claim(&claim.name).filter(|current| current.uid == claim.uid);
    current.ok_or_else(|| Error::Stale(format!("NodeClaim {}", claim.name)))
}

/// How long from now until `period` after `start`; `None` once that has passed.
pub fn remaining(start: Timestamp, period: Duration) -> Option<Duration> {
    Some(duration::between(Timestamp::now(), duration::after(start, period))).filter(|left| !left.is_zero())
}

/// Says on each pod that waits for a claim what has become of it.
fn warn_pods(leader: &Leader, claim: &NodeClaim, reason: &str, message: &str) {
    let pods = leader.nominations.meant_for(&leader.mirror.read(), claim);
    pods.iter().for_each(|pod| leader.events.warning(&pod.reference(), reason, message));
}
