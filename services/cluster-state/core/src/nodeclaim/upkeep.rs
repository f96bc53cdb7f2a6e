//! The standing care of an initialised claim: its conditions, marks left over from a move, and its repair.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::{CONSOLIDATABLE, DISRUPTION_REASON, DRIFTED, UNHEALTHY};
use tenon_model::{Node, NodeClaim, Object, RepairStage, Status, Taint, duration};

use super::repair;
use crate::actions::{NodeEdit, write_conditions};
use crate::conditions::Edit;
use crate::drift::{self, Drift, Machine, Verdict};
use crate::effect::Guard;
use crate::move_record::MoveRecord;
use crate::provider::Provider;
use crate::step::{Next, Result, Step};

/// Pods come and go often, and `Consolidatable` is only for people to read: plans go by the times themselves.
const CONSOLIDATABLE_SLACK: Duration = Duration::from_secs(10);

pub fn step(
    cx: &mut Step,
    provider: &Provider,
    claim: &Arc<NodeClaim>,
    node: &Arc<Node>,
    drift: &Drift,
) -> Result<Next> {
    let mut edit = Edit::of(claim, cx.now);
    if MoveRecord::on(claim).is_none() {
        NodeEdit::new(node).untaint(&Taint::disrupted()).write(cx)?;
        edit.clear(DISRUPTION_REASON);
    }
    let unhealthy = repair::repair(cx, provider, claim)?;
    let recovery = unhealthy.as_ref().map_or(Next::WhenWoken, |repair| repair::next_look(cx, repair));
    match unhealthy.map(|repair| (repair.stage, repair.message)) {
        Some((RepairStage::Due, _)) => return Ok(recovery),
        Some((RepairStage::Braked, why)) => edit.set(UNHEALTHY, Status::True, "NodeRepairBlocked", &why),
        Some((RepairStage::ToleratedUntil(_), why)) => edit.set(UNHEALTHY, Status::True, "Tolerated", &why),
        None => edit.clear(UNHEALTHY),
    }
    repair::check_consistency(cx, claim, node, &mut edit);

    let pool = cx.state.pool_of(claim);
    if let Some(patch) = pool.as_ref().and_then(|pool| drift::restamp(claim, pool)) {
        cx.patch(Object::NodeClaim(claim.clone()), Guard::Unchanged, patch)?;
    }
    match pool
        .as_ref()
        .map_or(Verdict::Unknown, |pool| drift.verdict(Machine { claim, node: Some(node), provider }, pool))
    {
        Verdict::Drifted(reason) => edit.set(DRIFTED, Status::True, &reason, &reason),
        Verdict::Current => edit.clear(DRIFTED),
        Verdict::Unknown => {}
    }
    let period = pool.and_then(|pool| pool.consolidate_after.filter(|_| pool.replicas.is_none()));
    let was = claim.status.conditions.is_true(CONSOLIDATABLE);
    let settles =
        period.and_then(|period| claim.settled_at(if was { period } else { period.max(CONSOLIDATABLE_SLACK) }));
    let wait = settles.map(|settles| duration::between(cx.now, settles));
    match wait {
        Some(Duration::ZERO) => edit.succeed(CONSOLIDATABLE),
        _ => edit.clear(CONSOLIDATABLE),
    }
    write_conditions(cx, claim, &edit)?;
    Ok(wait.filter(|wait| !wait.is_zero()).map_or(Next::WhenWoken, Next::After).or_sooner(recovery))
}
