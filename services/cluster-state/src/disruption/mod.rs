//! Carries out moves, in an order that is safe at every step:
//!
//! 1. [`begin`] records the move on its claims, taints their nodes, reads their pods afresh and creates replacements.
//! 2. [`step`] waits until the replacements are initialised.
//! 3. [`evacuate`] evicts the pods, one destination after another.
//! 4. [`step`] deletes the claims.
//!
//! Until the last step a failure rolls the move back: the record goes, and [`upkeep`] then clears the marks.
//! The record is all that a new leader needs.

mod begin;
mod drift;
mod evacuate;
mod record;
mod regret;
mod replicas;
mod surge;
mod upkeep;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use begin::begin;
pub use drift::{Drift, drift_after_takeover, pool_hash_annotations, provider_drift};
pub use evacuate::evacuate;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use record::{Record, metric_label};
pub use regret::record_rebounds;
use serde_json::{Value, json};
pub use surge::step as step_released;
use tenon_model::{Key, NodeClaim, Object, Pod, Reason, duration, keys};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::Instrument;
pub use upkeep::{expire, upkeep};

use crate::actors::{Next, Turn};
use crate::error::Result;
use crate::leader::Leader;
use crate::lifecycle::{self, remaining};
use crate::mirror::{Guard, State};

/// The replacements' own deadlines normally end the wait sooner.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long an evacuation may go without evicting a pod.
const STALL_TIMEOUT: Duration = Duration::from_secs(900);
const POLL: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LAST_RETRY: Duration = Duration::from_secs(24 * 3600);
/// A node that is bought this soon for a workload that a consolidation evicted has undone it.
const UNDO_WINDOW: Duration = Duration::from_secs(300);

/// What the leader knows of moves beyond their records.
#[derive(Default)]
pub struct Moves {
    memory: Mutex<Memory>,
    /// Wakes the evacuation.
    bell: Notify,
}

#[derive(Default)]
struct Memory {
    /// Moves that [`begin`] is still writing.
    preparing: HashSet<Key>,
    last_begun: Option<Instant>,
    /// Moves whose pods may be evicted, each with when it last got on.
    evacuating: HashMap<Key, Instant>,
    /// Why an evacuation cannot go on.
    failed: HashMap<Key, String>,
    /// When each workload last lost a pod to a move, and whether that was to save money.
    evicted: HashMap<replicas::Workload, (Instant, bool)>,
    /// When each pool last began a consolidation.
    consolidated: HashMap<Key, Instant>,
}

impl Moves {
    pub fn began_since(&self, time: Instant) -> bool {
        self.memory.lock().last_begun.is_some_and(|begun| begun >= time)
    }

    /// A claim has been initialised, and may be a replacement.
    pub fn wake_waiting(&self, leader: &Leader) {
        leader.mirror.read().moves().for_each(|id| leader.move_actors.wake(id));
    }
}

pub async fn step(leader: Arc<Leader>, id: Key, _: Turn) -> Result<Next> {
    if leader.moves.memory.lock().preparing.contains(&id) {
        return Ok(Next::WhenWoken);
    }
    let members: Vec<_> = leader.mirror.read().members_of(&id).collect();
    let Some(record) = members.iter().find_map(|claim| Record::on(claim)) else {
        let mut memory = leader.moves.memory.lock();
        memory.evacuating.remove(&id);
        memory.failed.remove(&id);
        leader.moves.bell.notify_one();
        return Ok(Next::WhenWoken);
    };
    let failed = leader.moves.memory.lock().failed.get(&id).cloned();
    let verdict = match failed {
        Some(why) => Err(why),
        None => judge(&leader.mirror.read(), &record, &members),
    };
    match verdict {
        Err(why) => {
            roll_back(&leader, &record, &why).instrument(record.span("roll back")).await.map(|()| Next::WhenWoken)
        }
        Ok(Phase::Replacing(name)) => {
            let message = format!("Waiting for its replacement nodeclaim/{name} to be initialised");
            members
                .iter()
                .for_each(|claim| leader.events.routine(claim.as_ref(), "DisruptionWaitingReadiness", &message));
            Ok(Next::After(POLL))
        }
        Ok(Phase::Evacuating) => advance_evacuation(&leader, &record, &members).await,
        Ok(Phase::Vacated) => finish(&leader, &record, &members).instrument(record.span("finish")).await,
    }
}

enum Phase {
    Replacing(Key),
    Evacuating,
    Vacated,
}

fn judge(state: &State, record: &Record, members: &[Arc<NodeClaim>]) -> Result<Phase, String> {
    let unrecorded = |name: &&Key| {
        state.claim(name).is_some_and(|claim| claim.deleted.is_none())
            && !members.iter().any(|claim| claim.name == **name)
    };
    if record.claims.iter().any(|name| unrecorded(&name)) || members.iter().any(|claim| !begin::is_marked(state, claim))
    {
        return Err("it was interrupted".into());
    }
    for claim in members {
        begin::check_node(state, claim, record.reason)?;
    }
    for name in &record.replacements {
        let replacement = state.claim(name).filter(|claim| claim.deleted.is_none());
        if !replacement.ok_or_else(|| format!("its replacement nodeclaim/{name} failed"))?.is_initialized() {
            remaining(record.started, REPLACEMENT_TIMEOUT)
                .ok_or_else(|| format!("its replacement nodeclaim/{name} is still not ready"))?;
            return Ok(Phase::Replacing(name.clone()));
        }
    }
    let occupied = members.iter().any(|claim| evacuees(state, claim).next().is_some());
    Ok(if occupied { Phase::Evacuating } else { Phase::Vacated })
}

/// The pods that must be gone, or on their way, before a claim is deleted.
fn evacuees<'a>(state: &'a State, claim: &'a NodeClaim) -> impl Iterator<Item = &'a Arc<Pod>> {
    let now = Timestamp::now();
    let moves = move |pod: &&Arc<Pod>| {
        (pod.is_reschedulable() || (pod.is_active() && pod.shape.released.is_some()))
            && lifecycle::is_drainable(pod, now)
    };
    state.pods_on(&claim.status.node_name).filter(moves)
}

/// With a `terminationGracePeriod`, a node that must go does go, whatever protects its pods.
fn is_forceful(claim: &NodeClaim, reason: Reason) -> bool {
    claim.spec.termination_grace_period.is_some() && matches!(reason, Reason::Drifted | Reason::Expired)
}

async fn advance_evacuation(leader: &Leader, record: &Record, members: &[Arc<NodeClaim>]) -> Result<Next> {
    let last_progress = *leader.moves.memory.lock().evacuating.entry(record.id.clone()).or_insert_with(Instant::now);
    leader.moves.bell.notify_one();
    let (blocker, only_protected) = {
        let state = leader.mirror.read();
        let pods = members.iter().flat_map(|claim| evacuees(&state, claim));
        let blockers: Vec<_> = pods
            .map(|pod| state.cluster.eviction_blocker(pod, Timestamp::now()).filter(|_| pod.shape.released.is_none()))
            .collect();
        (blockers.iter().flatten().next().cloned(), blockers.iter().all(Option::is_some))
    };
    let forceful = members.iter().all(|claim| is_forceful(claim, record.reason));
    let stalled = last_progress.elapsed() > STALL_TIMEOUT;
    if forceful && (stalled || (only_protected && last_progress.elapsed() > POLL)) {
        return finish(leader, record, members).await;
    }
    if stalled {
        let why = blocker.unwrap_or_else(|| "its pods' other replicas are not Ready".into());
        roll_back(leader, record, &format!("no pod could be evicted for {}: {why}", duration::format(STALL_TIMEOUT)))
            .await?;
    }
    Ok(Next::After(POLL))
}

async fn finish(leader: &Leader, record: &Record, members: &[Arc<NodeClaim>]) -> Result<Next> {
    if !leader.mirror.freshness().is_live() {
        return Ok(Next::After(POLL));
    }
    for claim in members {
        lifecycle::read_pods(leader, &claim.status.node_name.as_str().into()).await?;
    }
    let objection = {
        let state = leader.mirror.read();
        let occupied =
            |claim: &&Arc<NodeClaim>| !is_forceful(claim, record.reason) && evacuees(&state, claim).next().is_some();
        members.iter().any(|claim| occupied(&claim) || begin::check_node(&state, claim, record.reason).is_err())
    };
    if objection {
        return Ok(Next::After(Duration::ZERO));
    }
    for claim in members {
        if lifecycle::delete(leader, claim, metric_label(record.reason)).await? {
            leader.events.normal(
                claim.as_ref(),
                "DisruptionTerminating",
                &format!("Disrupting NodeClaim: {}", record.reason),
            );
        }
    }
    Ok(Next::WhenWoken)
}

/// Replacements stay: they hold whatever has moved, and are removed like any other node if that is nothing.
async fn roll_back(leader: &Leader, record: &Record, why: &str) -> Result<()> {
    let members: Vec<_> = leader.mirror.read().members_of(&record.id).collect();
    leader.moves.memory.lock().evacuating.remove(&record.id);
    leader.moves.memory.lock().failed.entry(record.id.clone()).or_insert_with(|| why.to_owned());
    let began = !members.is_empty();
    for claim in members {
        let count = claim.retry_after().map_or(0, |(_, count)| count);
        // An empty node that got a pod is no failure, and goes when it is empty again.
        let wait = LAST_RETRY.min(FIRST_RETRY * 4u32.pow(count.min(6)));
        let retry = (record.reason != Reason::Empty)
            .then(|| format!("{} {}", duration::after(crate::conditions::now(), wait), count.saturating_add(1)));
        let annotations =
            json!({keys::DISRUPTION: Value::Null, keys::PLANNED_MOVES: Value::Null, keys::RETRY_AFTER: retry});
        leader
            .claims
            .patch(&Object::NodeClaim(claim.clone()), Guard::Same, json!({"metadata": {"annotations": annotations}}))
            .await?;
        tracing::warn!(nodeclaim = %claim.name, reason = %record.reason, why, "rolled a disruption back");
        leader.events.warning(
            claim.as_ref(),
            "DisruptionRolledBack",
            &format!("Keeping the node ({}), because {why}", record.reason),
        );
    }
    if began {
        leader.metrics.rolled_back(record);
    }
    Ok(())
}
