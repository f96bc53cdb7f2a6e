//! Replaces nodes that their provider's policies call broken, and reports those that have less than was promised.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::CONSISTENT_STATE_FOUND;
use tenon_model::{Kind, Node, NodeClaim, Repair, RepairStage, Status, cause, duration, quantity};

use crate::actions::{delete_claim, end_grace};
use crate::conditions::Edit;
use crate::effect::{Call, Report};
use crate::provider::Provider;
use crate::steering::readiness::has_resource;
use crate::step::{Next, Result, Step};

/// Other nodes' recovery wakes nobody here.
const BRAKE_POLL: Duration = Duration::from_secs(10);
/// Kubelets report a little less than a catalogue has.
const CONSISTENT_PERCENT: i128 = 90;

/// Deletes a claim whose repair is due, or ends the wait of one that is draining. Returns what it found.
pub fn repair(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>) -> Result<Option<Repair>> {
    let state = cx.state;
    // The deadline follows the deletion. On a claim that stayed, it would force some later drain.
    if claim.deleted.is_some() && cx.has_seen("repair", &claim.name) {
        end_grace(cx, claim)?;
    }
    let found = cx.settings.node_repair.then(|| state.cluster.repair(claim, &provider.repairs, cx.now));
    let Some(repair) = found.flatten() else { return Ok(None) };
    let is_done = claim.deleted.is_some() && claim.termination_deadline().is_some_and(|it| it <= cx.now);
    match repair.stage {
        RepairStage::Due if !is_done && state.is_live => {
            cx.call(Call::Read(Kind::Node, claim.status.node_name.as_str().into()))?;
            if claim.deleted.is_some() {
                end_grace(cx, claim)?;
            }
            cx.is_first("repair", &claim.name);
            delete_claim(cx, claim, "unhealthy", |cx| {
                cx.report(Report::Repaired { claim: claim.clone(), condition: repair.condition.clone() });
                cx.warning(claim, "NodeRepair", &format!("Replacing it, because {}", repair.message));
            })?;
        }
        RepairStage::Braked => {
            let why = &repair.message;
            let cause = cause!(NodeRepairBlocked, "nodeclaim/{claim} stays: {why}", claim = claim.name);
            cx.warn_of(claim, "NodeRepairBlocked", "", &cause);
            state.node_of(claim).inspect(|node| cx.warn_of(node, "NodeRepairBlocked", "", &cause));
            state.pool_of(claim).inspect(|pool| cx.warn_of(pool, "NodeRepairBlocked", "", &cause));
        }
        _ => {}
    }
    Ok(Some(repair))
}

pub fn next_look(cx: &Step, repair: &Repair) -> Next {
    match repair.stage {
        RepairStage::ToleratedUntil(time) => Next::After(duration::between(cx.now, time)),
        RepairStage::Braked | RepairStage::Due => Next::After(BRAKE_POLL),
    }
}

/// Sets `ConsistentStateFound`: whether the Node has what was promised of each resource that the claim requests.
pub fn check_consistency(cx: &mut Step, claim: &Arc<NodeClaim>, node: &Node, edit: &mut Edit) {
    let shortfalls = claim.requests.iter().filter(|(_, amount)| *amount > 0).filter_map(|(name, _)| {
        let (found, promised) = (node.capacity.get(name), claim.status.capacity.get(name));
        let is_short = i128::from(found) * 100 < i128::from(promised) * CONSISTENT_PERCENT
            && (found > 0 || !has_resource(cx.state, node, name));
        let amounts = is_short.then(|| [found, promised].map(|amount| quantity::format(name, amount)));
        amounts.map(|[found, promised]| format!("{found} {name} where {promised} was expected"))
    });
    let shortfalls = shortfalls.collect::<Vec<_>>().join(", and ");
    if shortfalls.is_empty() {
        return edit.succeed(CONSISTENT_STATE_FOUND);
    }
    let cause = cause!(ConsistencyCheckFailed, "Its Node has {shortfalls}");
    cx.warn_of(claim, "FailedConsistencyCheck", "", &cause);
    edit.set(CONSISTENT_STATE_FOUND, Status::False, cause.code.name(), &cause.message);
}
