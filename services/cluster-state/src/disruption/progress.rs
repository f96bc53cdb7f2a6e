//! How a move stands, and whether it should go on. These are functions of the mirror and the time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::DRIFTED;
use tenon_model::{Key, NodeClaim, Pod, Reason, Taint, duration, keys};

use super::Record;
use crate::evacuation::{Hindrance, Standing, evacuees};
use crate::mirror::State;

/// How long a node waits for its replacement: so much longer each time that it has been rolled back, up to the second.
const REPLACEMENT_TIMEOUT: (Duration, Duration) = (Duration::from_secs(600), Duration::from_secs(3600));
/// How long an evacuation may go without a step.
const STALL_TIMEOUT: Duration = Duration::from_secs(900);
/// How long a pod may have nowhere to go, with no node on its way.
const NO_PLACE_TIMEOUT: Duration = Duration::from_secs(30);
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
pub(super) fn phase(
    state: &State,
    record: &Record,
    members: &[Arc<NodeClaim>],
    now: Timestamp,
) -> Result<Phase, String> {
    let unrecorded = |name: &Key| {
        state.claim(name).is_some_and(|claim| claim.deleted.is_none()) && !members.iter().any(|it| it.name == *name)
    };
    if record.claims.iter().any(unrecorded) || members.iter().any(|claim| !claim.is_leaving()) {
        return Err("it was interrupted".into());
    }
    for claim in members {
        check_node(state, claim, record.reason, now)?;
        lapse(state, claim, record.reason, now).map_or(Ok(()), Err)?;
    }
    let mut booting = None;
    for name in &record.replacements {
        let replacement = state.claim(name).filter(|claim| !claim.is_leaving());
        if !replacement.ok_or_else(|| format!("its replacement nodeclaim/{name} failed"))?.is_initialized() {
            booting = Some(name);
        }
    }
    if members.iter().filter_map(|claim| state.node_of(claim)).any(|node| !node.has_taint(&Taint::disrupted())) {
        return Ok(Phase::Unmarked);
    }
    let Some(name) = booting else { return Ok(Phase::Evacuating) };
    let rollbacks = members.iter().filter_map(|claim| claim.retry_after()).map(|(_, count)| count).max().unwrap_or(0);
    let timeout = REPLACEMENT_TIMEOUT.0.saturating_mul(rollbacks.saturating_add(1)).min(REPLACEMENT_TIMEOUT.1);
    if duration::between(record.started, now) >= timeout {
        return Err(format!("its replacement nodeclaim/{name} is not ready after {}", duration::format(timeout)));
    }
    if record.reason == Reason::DaemonSetPending && !members.iter().any(|claim| shuts_out_a_daemon(state, claim)) {
        return Err("no DaemonSet's pod waits for room on it any more".into());
    }
    Ok(Phase::Replacing(name.clone()))
}

/// What must hold of a node from the commit until its claim is deleted.
pub(super) fn check_node(state: &State, claim: &NodeClaim, reason: Reason, now: Timestamp) -> Result<(), String> {
    let node = state.node_of(claim).ok_or_else(|| format!("nodeclaim/{} has no Node", claim.name))?;
    if node.do_not_disrupt {
        return Err(format!("node {} has the annotation {}", node.name, keys::DO_NOT_DISRUPT));
    }
    if let Some(pod) = evacuees(state, claim, now).next().filter(|_| reason == Reason::Empty) {
        return Err(format!("pod {} has come to its node", pod.key));
    }
    state.pods_on(&node.name).filter(|_| !claim.is_forced(reason)).find_map(|pod| pod.hold(now)).map_or(Ok(()), Err)
}

/// Why a node's reason to go, or its pool's permission, is no more.
pub(super) fn lapse(state: &State, claim: &NodeClaim, reason: Reason, now: Timestamp) -> Option<String> {
    let Some(pool) = state.pool_of(claim) else { return Some("its pool has gone".into()) };
    if reason == Reason::Drifted && !claim.status.conditions.is_true(DRIFTED) {
        return Some("it is no longer drifted".into());
    }
    // No share of a pool is less than one node.
    let is_frozen = pool.budget(reason, 1, now) == 0;
    pool.keeps(claim, reason)
        .or_else(|| is_frozen.then(|| format!("the budgets of pool {} now allow nothing", pool.name)))
}

fn shuts_out_a_daemon(state: &State, claim: &NodeClaim) -> bool {
    let Some(node) = state.node_of(claim) else { return false };
    state.unbound_pods().any(|pod| pod.shape.is_owned_by("DaemonSet") && pod.shape.selects(&node.name, &node.labels))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With why, once that is worth telling.
    Wait(Option<String>),
    /// Delete the claims. With `occupied`, their drains take over the pods that are left.
    Finish {
        occupied: bool,
    },
    RollBack(String),
}

/// `has_node_coming` says whether a node is on its way for a pod.
pub(super) fn verdict(
    state: &State,
    record: &Record,
    members: &[Arc<NodeClaim>],
    standing: &Standing,
    has_node_coming: impl Fn(&Pod) -> bool,
    now: Timestamp,
) -> Verdict {
    let Standing { idle, pods, unbound } = standing;
    if let Some((pod, _)) = unbound.iter().find(|(_, is_overdue)| *is_overdue) {
        return Verdict::RollBack(format!("the successor of pod {pod} has no node"));
    }
    let Some(first) = members.iter().flat_map(|claim| evacuees(state, claim, now)).next() else {
        return if unbound.is_empty() { Verdict::Finish { occupied: false } } else { Verdict::Wait(None) };
    };
    let goes_first = |claim: &Arc<NodeClaim>| {
        record.replacements.is_empty()
            && state.pool_of(claim).is_some_and(|it| it.replicas.is_some() && it.deletes_first())
    };
    let known = || pods.iter().filter_map(|(pod, wait)| Some((pod, wait.as_ref()?)));
    for (pod, (hindrance, time)) in known() {
        match hindrance {
            Hindrance::NoPlace(_) if members.iter().all(goes_first) => return Verdict::Finish { occupied: true },
            Hindrance::NoPlace(_) if time.min(idle) < &NO_PLACE_TIMEOUT || has_node_coming(pod) => {}
            Hindrance::NoPlace(why) | Hindrance::Hopeless(why) => return Verdict::RollBack(why.clone()),
            Hindrance::Protected(_) | Hindrance::InTurn(_) => {}
        }
    }
    let only_protected = pods.iter().all(|(_, wait)| matches!(wait, Some((Hindrance::Protected(_), _))));
    if only_protected && *idle > QUIET_WAIT && members.iter().all(|claim| claim.is_forced(record.reason)) {
        return Verdict::Finish { occupied: true };
    }
    let gravest = known().map(|(_, (hindrance, _))| hindrance).min_by_key(|it| matches!(it, Hindrance::InTurn(_)));
    let why = gravest.map_or_else(|| format!("pod {} has not stopped", first.key), |it| it.why().to_owned());
    if *idle > STALL_TIMEOUT {
        return Verdict::RollBack(format!("no pod could be moved for {}: {why}", duration::format(STALL_TIMEOUT)));
    }
    let quiet = if matches!(gravest, None | Some(Hindrance::InTurn(_))) { QUIET_TURN } else { QUIET_WAIT };
    Verdict::Wait((*idle > quiet).then_some(why))
}
