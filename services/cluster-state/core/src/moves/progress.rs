//! How a move stands, and whether it should go on. These are functions of the state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::DRIFTED;
use tenon_model::timeouts::NO_PLACE;
use tenon_model::{Cause, Key, Move, NodeClaim, NodePool, Pod, Reason, Taint, cause, duration};

use crate::evacuation::{Hindrance, Progress};
use crate::move_record::MoveRecord;
use crate::state::State;

/// How long a node waits for its replacement: so much longer each time that it has been rolled back, up to the second.
const REPLACEMENT_TIMEOUT: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(3600));
/// How long an evacuation may go without a departure.
const STALL_TIMEOUT: Duration = Duration::from_secs(900);
/// No node is bought for a consolidation that has lost its room, so there is little to wait for.
const LOST_PLACE: Duration = Duration::from_secs(5);
/// How long a wait lasts before an event tells of it. Waiting for fellows is the normal course, and gets longer.
const QUIET_WAIT: Duration = Duration::from_secs(5);
const QUIET_TURN: Duration = Duration::from_secs(60);

pub(super) enum Phase {
    /// The last leader lifted its taints as it stopped.
    Unmarked,
    Replacing(Key),
    Evacuating,
}

/// Fails with why the move must be rolled back.
pub(super) fn phase(state: &State, record: &MoveRecord, members: &[Arc<NodeClaim>]) -> Result<Phase, Cause> {
    let unrecorded = |name: &Key| {
        state.claim(name).is_some_and(|claim| claim.deleted.is_none()) && !members.iter().any(|it| it.name == *name)
    };
    if record.claims.iter().any(unrecorded) || members.iter().any(|claim| !claim.is_leaving()) {
        return Err(cause!(MoveInterrupted, "it was interrupted"));
    }
    for claim in members {
        check_node(state, claim, record.reason)?;
        lapse(state, claim, record.reason)?;
    }
    let mut booting = None;
    for name in &record.replacements {
        let replacement = state.claim(name).filter(|claim| !claim.is_leaving());
        if !replacement
            .ok_or_else(|| cause!(ReplacementNotReady, "its replacement nodeclaim/{claim} failed", claim = name))?
            .is_initialized()
        {
            booting = Some(name);
        }
    }
    if members.iter().filter_map(|claim| state.node_of(claim)).any(|node| !node.has_taint(&Taint::disrupted())) {
        return Ok(Phase::Unmarked);
    }
    let Some(name) = booting else { return Ok(Phase::Evacuating) };
    let rollbacks = members.iter().filter_map(|claim| claim.retry_after()).map(|(_, count)| count).max().unwrap_or(0);
    let timeout = REPLACEMENT_TIMEOUT.0.saturating_mul(rollbacks.saturating_add(1)).min(REPLACEMENT_TIMEOUT.1);
    if duration::between(record.started, state.now) >= timeout {
        let timeout = duration::format(timeout);
        return Err(cause!(
            ReplacementNotReady,
            "its replacement nodeclaim/{claim} is not ready after {timeout}",
            claim = name
        ));
    }
    if record.reason == Reason::DaemonSetPending && !members.iter().any(|claim| shuts_out_a_daemon(state, claim)) {
        return Err(cause!(NoLongerNeeded, "no DaemonSet's pod waits for room on it any more"));
    }
    Ok(Phase::Replacing(name.clone()))
}

/// What must hold of a node from the commit until its claim is deleted.
pub fn check_node(state: &State, claim: &NodeClaim, reason: Reason) -> Result<(), Cause> {
    let node =
        state.node_of(claim).ok_or_else(|| cause!(NodeGone, "nodeclaim/{claim} has no Node", claim = claim.name))?;
    let newcomer = || {
        let come = || state.evacuees(claim).next().or_else(|| state.nominated_to(&node.name));
        (reason == Reason::Empty).then(come).flatten().map(|pod| has_come(pod))
    };
    let held = || state.pods_on(&node.name).filter(|_| !claim.is_forced(reason)).find_map(|pod| pod.hold(state.now));
    node.hold().or_else(newcomer).or_else(held).map_or(Ok(()), Err)
}

/// Fails if the node has a pod that the plan has no place for.
pub fn check_pods(state: &State, claim: &NodeClaim, plan: &Move) -> Result<(), Cause> {
    let removal = plan.removals.iter().find(|removal| removal.claim == claim.name);
    let planned: BTreeSet<_> = removal.iter().flat_map(|removal| &removal.pods).map(|pod| &pod.uid).collect();
    state.evacuees(claim).find(|pod| !planned.contains(&pod.uid)).map_or(Ok(()), |pod| Err(has_come(pod)))
}

fn has_come(pod: &Pod) -> Cause {
    cause!(PodsArriving, "pod {pod} has come to its node", pod = pod.key)
}

/// Fails if a node's reason to go, or its pool's permission, is no more. Returns that pool.
pub fn lapse(state: &State, claim: &NodeClaim, reason: Reason) -> Result<Arc<NodePool>, Cause> {
    let pool = state.pool_of(claim).ok_or_else(|| cause!(PoolDeleted, "its pool has gone"))?;
    if reason == Reason::Drifted && !claim.status.conditions.is_true(DRIFTED) {
        return Err(cause!(NoLongerNeeded, "it is no longer drifted"));
    }
    // No share of a pool is less than one node.
    let is_frozen = pool.budget(reason, 1, state.now) == 0;
    let frozen =
        || is_frozen.then(|| cause!(NodeBudgetSpent, "the budgets of pool {pool} now allow nothing", pool = pool.name));
    pool.keeps(claim, reason).or_else(frozen).map_or(Ok(pool), Err)
}

fn shuts_out_a_daemon(state: &State, claim: &NodeClaim) -> bool {
    let Some(node) = state.node_of(claim) else { return false };
    state.unbound_pods().any(|pod| pod.shape.is_owned_by("DaemonSet") && pod.shape.selects(&node.name, &node.labels))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With why, once that is worth telling.
    Wait(Option<Cause>),
    /// Delete the claims. Their drains take over any pods that are left.
    Finish,
    RollBack(Cause),
}

pub(super) fn verdict(state: &State, record: &MoveRecord, members: &[Arc<NodeClaim>], progress: &Progress) -> Verdict {
    let Progress { idle, pods, unbound } = progress;
    if let Some((pod, _)) = unbound.iter().find(|(_, is_overdue)| *is_overdue) {
        return Verdict::RollBack(cause!(SuccessorFailed, "the successor of pod {pod} has no node", pod));
    }
    let Some(first) = members.iter().flat_map(|claim| state.evacuees(claim)).next() else {
        return if unbound.is_empty() { Verdict::Finish } else { Verdict::Wait(None) };
    };
    let goes_first = |claim: &Arc<NodeClaim>| {
        record.replacements.is_empty()
            && state.pool_of(claim).is_some_and(|it| it.replicas.is_some() && it.deletes_first())
    };
    let patience = if record.reason == Reason::Underutilized { LOST_PLACE } else { NO_PLACE };
    let known = || pods.iter().filter_map(|(pod, wait)| Some((pod, wait.as_ref()?)));
    for (pod, (hindrance, time)) in known() {
        match hindrance {
            Hindrance::NoPlace(_) if members.iter().all(goes_first) => return Verdict::Finish,
            Hindrance::NoPlace(_) if *time.min(idle) < patience || state.has_node_coming(pod) => {}
            Hindrance::NoPlace(why) | Hindrance::Hopeless(why) => return Verdict::RollBack(why.clone()),
            Hindrance::Protected(_) | Hindrance::InTurn(_) => {}
        }
    }
    let only_protected = pods.iter().all(|(_, wait)| matches!(wait, Some((Hindrance::Protected(_), _))));
    if only_protected && *idle > QUIET_WAIT && members.iter().all(|claim| claim.is_forced(record.reason)) {
        return Verdict::Finish;
    }
    let gravest = known().map(|(_, (hindrance, _))| hindrance).min_by_key(|it| matches!(it, Hindrance::InTurn(_)));
    let why =
        gravest.map_or_else(|| cause!(Stalled, "pod {pod} has not stopped", pod = first.key), |it| it.cause().clone());
    if *idle > STALL_TIMEOUT {
        return Verdict::RollBack(
            why.reworded(|why| format!("no pod could be moved for {}: {why}", duration::format(STALL_TIMEOUT))),
        );
    }
    let quiet = if matches!(gravest, None | Some(Hindrance::InTurn(_))) { QUIET_TURN } else { QUIET_WAIT };
    Verdict::Wait((*idle > quiet).then_some(why))
}
