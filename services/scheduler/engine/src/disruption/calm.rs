//! Whether a node and its pool have been still for long enough to be consolidated.

use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::INITIALIZED;
use tenon_model::{Cause, NodeClaim, NodePool, cause, duration, keys};

use super::Clock;
use super::protection::NodePods;

/// The least that a node's pods must stand still before they are moved, and that a new node waits for its first.
const STILLNESS: Duration = Duration::from_secs(10);
/// A scale-down takes pods from at least one node in so many.
const WIDESPREAD: usize = 50;

/// What a pool's pods are doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Calm {
    Still,
    Shrinking,
    TurningOver,
}

/// Whether pods are leaving a pool's nodes with few others arriving. A plan made now would soon need a second one.
pub(super) fn is_shrinking(nodes: &[(&NodeClaim, &NodePods)], clock: &mut Clock) -> bool {
    let (mut losing, mut gaining, mut until) = (0, 0, clock.now);
    let is_recent =
        |time: Option<Timestamp>| time.map(|it| duration::after(it, STILLNESS)).filter(|it| clock.now < *it);
    for (claim, node_pods) in nodes {
        match is_recent(claim.status.last_pod_event) {
            Some(_) if is_recent(node_pods.newest).is_some() => gaining += 1,
            Some(end) => (losing, until) = (losing + 1, until.max(end)),
            None => {}
        }
    }
    losing * WIDESPREAD >= nodes.len() && losing > 2 * gaining && clock.is_before(until)
}

/// Whether a node is within its pool's `consolidateAfter`.
pub(super) fn is_unsettled(claim: &NodeClaim, pool: &NodePool, clock: &mut Clock) -> bool {
    pool.consolidate_after.and_then(|period| claim.settled_at(period)).is_some_and(|time| clock.is_before(time))
}

/// Why an empty node stays for now.
pub(super) fn delays_emptiness(claim: &NodeClaim, pool: &NodePool, clock: &mut Clock) -> Option<Cause> {
    if is_unsettled(claim, pool, clock) {
        let period = duration::format(pool.consolidate_after?);
        return Some(cause!(
            NotSettled,
            "it is empty, and goes once it has been so for {period} (consolidateAfter)",
            period
        ));
    }
    let initialized = claim.status.conditions.true_since(INITIALIZED)?;
    let is_new = clock.is_before(duration::after(initialized, STILLNESS));
    is_new.then(|| {
        cause!(
            NotSettled,
            "it is new, and goes if it is still empty after {period}",
            period = duration::format(STILLNESS)
        )
    })
}

/// Why a node's pods stay for now.
pub(super) fn delays_consolidation(
    claim: &NodeClaim,
    pool: &NodePool,
    node_pods: &NodePods,
    calm: Calm,
    clock: &mut Clock,
) -> Option<Cause> {
    // Where pods turn over, stillness may never come, and the emptiest nodes see most of them.
    let period = pool.consolidate_after?.max(if calm == Calm::TurningOver { Duration::ZERO } else { STILLNESS });
    if clock.is_before(claim.settled_at(period)?) {
        let period = duration::format(period);
        return Some(cause!(
            NotSettled,
            "it is not consolidated until no pod has come or gone for {period} (consolidateAfter)",
            period
        ));
    }
    if let Some(name) = node_pods.rolling {
        return Some(cause!(
            WorkloadsChanging,
            "it is not consolidated until Deployment {name} has rolled out",
            deployment = name
        ));
    }
    (calm == Calm::Shrinking).then(|| {
        cause!(
            WorkloadsChanging,
            "it is not consolidated until the workloads of pool {pool} stop scaling down",
            pool = pool.name
        )
    })
}

/// Whether a node was bought for the pods of a failed consolidation, and has them all still.
pub(super) fn undid_move<'p>(claim: &NodeClaim, pods: impl Iterator<Item = &'p str> + Clone) -> bool {
    claim.annotations.contains_key(keys::UNDID_MOVE)
        && claim.planned_pods().all(|planned| pods.clone().any(|pod| pod == planned))
}
