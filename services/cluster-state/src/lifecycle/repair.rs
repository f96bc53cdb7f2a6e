//! Replaces nodes that their provider's policies call broken, and reports those that have less than was promised.

use std::time::Duration;

use jiff::Timestamp;
use tenon_compat::Gate;
use tenon_model::conditions::CONSISTENT_STATE_FOUND;
use tenon_model::{Node, NodeClaim, Repair, RepairStage, Status, duration, quantity};

use super::{delete, end_grace};
use crate::actors::Next;
use crate::conditions::Edit;
use crate::error::Result;
use crate::leader::Leader;

/// Other nodes' recovery wakes nobody here.
const BRAKE_POLL: Duration = Duration::from_secs(10);
/// Kubelets report a little less than a catalogue has.
const CONSISTENT_PERCENT: i128 = 90;

/// Deletes a claim whose repair is due, or ends the wait of one that is draining. Returns what it found.
pub async fn repair(leader: &Leader, claim: &NodeClaim) -> Result<Option<Repair>> {
    let provider = leader.provider_for(&claim.spec.node_class).filter(|_| leader.gates.is_on(Gate::NodeRepair));
    let Some(policies) = provider.and_then(|it| Some(it.handshake()?.repairs())) else { return Ok(None) };
    let judge = || leader.mirror.read().cluster.repair(claim, &policies, Timestamp::now());
    let is_due = |repair: &Repair| repair.stage == RepairStage::Due;
    let is_done = claim.deleted.is_some() && claim.termination_deadline().is_some_and(|it| it <= Timestamp::now());
    if !is_done && leader.mirror.freshness().is_live() && judge().as_ref().is_some_and(is_due) {
        leader.nodes.refresh(&claim.status.node_name.as_str().into()).await?;
        if let Some(repair) = judge().filter(is_due) {
            end_grace(leader, claim).await?;
            if delete(leader, claim, "unhealthy").await? {
                leader.metrics.repaired(claim, &repair.condition);
                leader.events.warning(claim, "NodeRepair", &format!("Replacing it, because {}", repair.message));
            }
        }
    }
    let repair = judge();
    if let Some(Repair { stage: RepairStage::Braked, message, .. }) = &repair {
        let state = leader.mirror.read();
        let told = format!("nodeclaim/{} stays: {message}", claim.name);
        leader.events.warning(claim, "NodeRepairBlocked", &told);
        state.node_of(claim).inspect(|node| leader.events.warning(node.as_ref(), "NodeRepairBlocked", &told));
        state.pool_of(claim).inspect(|pool| leader.events.warning(pool.as_ref(), "NodeRepairBlocked", &told));
    }
    Ok(repair)
}

pub fn next_look(repair: &Repair) -> Next {
    match repair.stage {
        RepairStage::ToleratedUntil(time) => Next::After(duration::between(Timestamp::now(), time)),
        RepairStage::Braked | RepairStage::Due => Next::After(BRAKE_POLL),
    }
}

/// Sets `ConsistentStateFound`: whether the Node has what was promised of each resource that the claim requests.
pub fn check_consistency(leader: &Leader, claim: &NodeClaim, node: &Node, edit: &mut Edit) {
    let shortfalls = claim.requests.iter().filter(|(_, amount)| *amount > 0).filter_map(|(name, _)| {
        let amounts = [node.capacity.get(name), claim.status.capacity.get(name)];
        let [found, promised] = amounts.map(|amount| quantity::format(name, amount));
        let is_short = i128::from(amounts[0]) * 100 < i128::from(amounts[1]) * CONSISTENT_PERCENT;
        is_short.then(|| format!("{found} {name} where {promised} was expected"))
    });
    let shortfalls: Vec<_> = shortfalls.collect();
    if shortfalls.is_empty() {
        return edit.succeed(CONSISTENT_STATE_FOUND);
    }
    let message = format!("Its Node has {}", shortfalls.join(", and "));
    leader.events.warning(claim, "FailedConsistencyCheck", &message);
    edit.set(CONSISTENT_STATE_FOUND, Status::False, "ConsistencyCheckFailed", &message);
}
