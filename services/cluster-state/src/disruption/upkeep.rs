//! The standing care of an initialised claim: its conditions, marks left over from a move, its repair and its expiry.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tenon_model::conditions::{CONSOLIDATABLE, DISRUPTION_REASON, DRIFTED, UNHEALTHY};
use tenon_model::{Node, NodeClaim, Object, RepairStage, Status, Taint, duration};

use super::Record;
use super::drift::{self, Verdict};
use crate::actors::Next;
use crate::conditions::Edit;
use crate::error::Result;
use crate::leader::Leader;
use crate::lifecycle::{self, NodePatch, repair};
use crate::mirror::Guard;

/// Pods come and go often, and `Consolidatable` is only for people to read: plans go by the times themselves.
const CONSOLIDATABLE_SLACK: Duration = Duration::from_secs(10);

pub async fn upkeep(leader: &Leader, claim: Arc<NodeClaim>, node: Arc<Node>) -> Result<Next> {
    let moving = Record::on(&claim).is_some();
    if !moving && node.has_taint(&Taint::disrupted()) {
        // The claim was read before the node. If a move has begun in between, this shows it.
        if Record::on(lifecycle::reread(leader, &claim)?.as_ref()).is_none() {
            NodePatch::new(&node).untaint(&Taint::disrupted()).send(&leader.nodes).await?;
        }
    }
    let unhealthy = repair::repair(leader, &claim).await?;
    if let Some(due) = unhealthy.as_ref().filter(|it| it.stage == RepairStage::Due) {
        return Ok(repair::next_look(due));
    }
    let pool = leader.mirror.read().pool_of(&claim);
    let claim = match &pool {
        Some(pool) => drift::restamp(leader, claim, pool).await?,
        None => claim,
    };

    let mut edit = Edit::new(&claim.status.conditions, claim.generation);
    if !moving {
        edit.clear(DISRUPTION_REASON);
    }
    match &unhealthy {
        Some(it) if it.stage == RepairStage::Braked => {
            edit.set(UNHEALTHY, Status::True, "NodeRepairBlocked", &it.message)
        }
        Some(it) => edit.set(UNHEALTHY, Status::True, "Tolerated", &it.message),
        None => edit.clear(UNHEALTHY),
    }
    repair::check_consistency(leader, &claim, &node, &mut edit);
    match pool.as_ref().map_or(Verdict::Unknown, |pool| leader.drift.verdict(&claim, pool)) {
        Verdict::Drifted(reason) => edit.set(DRIFTED, Status::True, &reason, &reason),
        Verdict::Current => edit.clear(DRIFTED),
        Verdict::Unknown => {}
    }
    let period = pool.and_then(|pool| pool.consolidate_after.filter(|_| pool.replicas.is_none()));
    let was = claim.status.conditions.is_true(CONSOLIDATABLE);
    let settles =
        period.and_then(|period| claim.settled_at(if was { period } else { period.max(CONSOLIDATABLE_SLACK) }));
    let wait = settles.map(|settles| duration::between(Timestamp::now(), settles));
    match wait {
        Some(Duration::ZERO) => edit.succeed(CONSOLIDATABLE),
        _ => edit.clear(CONSOLIDATABLE),
    }
    if edit.is_changed() {
        let status = json!({"conditions": edit.to_json(), "lastPodEventTime": claim.status.last_pod_event});
        leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await?;
    }
    let settles = wait.filter(|wait| !wait.is_zero()).map_or(Next::WhenWoken, Next::After);
    Ok(settles.or_sooner(unhealthy.as_ref().map_or(Next::WhenWoken, repair::next_look)))
}

/// Deletes a claim that has reached `expireAfter`, whatever the budgets. Otherwise says when it will have.
pub async fn expire(leader: &Leader, claim: &NodeClaim) -> Result<Option<Next>> {
    match claim.expiry().map(|expiry| duration::between(Timestamp::now(), expiry)) {
        None => Ok(Some(Next::WhenWoken)),
        Some(Duration::ZERO) => {
            if lifecycle::delete(leader, claim, "expired").await? {
                leader.events.normal(claim, "DisruptionTerminating", "Disrupting NodeClaim: Expired");
                let pool = leader.mirror.read().pool_of(claim).filter(|_| !claim.is_initialized());
                let message = format!("nodeclaim/{} reached expireAfter before it was ready", claim.name);
                pool.iter().for_each(|pool| leader.health.boot_failed(leader, pool, &message));
            }
            Ok(None)
        }
        Some(left) => Ok(Some(Next::After(left))),
    }
}
