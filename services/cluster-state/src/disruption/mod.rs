//! Carries out moves, in an order that is safe at every step:
//!
//! 1. [`begin`] records the move on its claims, taints their nodes, reads their pods afresh and creates replacements.
//! 2. [`step`] waits until the replacements are initialised.
//! 3. The [evacuation](crate::evacuation) moves the pods.
//! 4. [`step`] deletes the claims, once the pods' successors have nodes.
//!
//! Until the last step a failure rolls the move back: the record goes, and [`upkeep`] then clears the marks.
//! The record is all that a new leader needs.

mod begin;
mod drift;
mod progress;
mod record;
mod regret;
mod upkeep;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use begin::begin;
pub use drift::{Drift, drift_after_takeover, pool_hash_annotations, provider_drift};
use jiff::Timestamp;
use parking_lot::Mutex;
pub use record::{Record, metric_label};
pub use regret::record_rebounds;
use serde_json::{Value, json};
use tenon_model::{Key, NodeClaim, Object, Reason, duration, keys};
use tokio::time::Instant;
use tracing::Instrument;
pub use upkeep::{expire, upkeep};

use self::progress::{Phase, Verdict};
use crate::actors::{Next, Turn};
use crate::error::Result;
use crate::evacuation::evacuees;
use crate::leader::Leader;
use crate::lifecycle;
use crate::mirror::{Guard, State};

const POLL: Duration = Duration::from_secs(5);
const EVACUATION_POLL: Duration = Duration::from_secs(1);

/// What the leader knows of moves beyond their records.
#[derive(Default)]
pub struct Moves {
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Moves that [`begin`] is still writing.
    preparing: HashSet<Key>,
    last_begun: Option<Instant>,
    /// Why a move cannot go on.
    failed: HashMap<Key, String>,
    /// When each workload last lost a pod to a move, and whether that was to save money.
    evicted: HashMap<Key, (Instant, bool)>,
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

    /// Has a move rolled back.
    pub fn fail(&self, leader: &Leader, id: &Key, why: String) {
        leader.evacuation.halt(id);
        self.memory.lock().failed.entry(id.clone()).or_insert(why);
        leader.move_actors.wake(id);
    }
}

pub async fn step(leader: Arc<Leader>, id: Key, _: Turn) -> Result<Next> {
    if leader.moves.memory.lock().preparing.contains(&id) {
        return Ok(Next::WhenWoken);
    }
    let members: Vec<_> = leader.mirror.read().members_of(&id).collect();
    let Some(record) = members.iter().find_map(|claim| Record::on(claim)) else {
        leader.moves.memory.lock().failed.remove(&id);
        leader.evacuation.halt(&id);
        return Ok(Next::WhenWoken);
    };
    let failed = leader.moves.memory.lock().failed.get(&id).cloned();
    match failed.map_or_else(|| progress::phase(&leader.mirror.read(), &record, &members, Timestamp::now()), Err) {
        // An empty node that got a pod is no failure, and goes when it is empty again.
        Err(why) => roll_back(&leader, &record, &why, record.reason != Reason::Empty).await,
        Ok(Phase::Unmarked) => {
            leader.evacuation.halt(&id);
            for claim in &members {
                match begin::taint(&leader, claim).await {
                    Err(error) if error.is_refusal() => {
                        return roll_back(&leader, &record, &error.to_string(), true).await;
                    }
                    tainted => tainted?,
                }
            }
            Ok(Next::After(Duration::ZERO))
        }
        Ok(Phase::Replacing(name)) => {
            let message = format!("Waiting for its replacement nodeclaim/{name} to be initialised");
            members.iter().for_each(|it| leader.events.routine(it.as_ref(), "DisruptionWaitingReadiness", &message));
            Ok(Next::After(POLL))
        }
        Ok(Phase::Evacuating) => evacuate(&leader, &record, &members).await,
    }
}

async fn evacuate(leader: &Leader, record: &Record, members: &[Arc<NodeClaim>]) -> Result<Next> {
    let verdict = {
        let (state, now) = (leader.mirror.read(), Timestamp::now());
        let standing = leader.evacuation.permit(&state, &record.id, now);
        progress::verdict(&state, record, members, &standing, |pod| leader.nominations.is_awaited(&state, pod), now)
    };
    match verdict {
        Verdict::RollBack(why) => roll_back(leader, record, &why, true).await,
        Verdict::Finish { occupied } => {
            finish(leader, record, members, occupied).instrument(record.span("finish")).await
        }
        Verdict::Wait(why) => {
            for (claim, why) in members.iter().filter_map(|claim| Some((claim, why.as_ref()?))) {
                leader.events.warning(claim.as_ref(), "DisruptionBlocked", &format!("{}, but {why}", record.reason));
            }
            Ok(Next::After(EVACUATION_POLL))
        }
    }
}

async fn finish(leader: &Leader, record: &Record, members: &[Arc<NodeClaim>], occupied: bool) -> Result<Next> {
    if !leader.mirror.freshness().is_live() {
        return Ok(Next::After(POLL));
    }
    for claim in members {
        lifecycle::read_pods(leader, &claim.status.node_name.as_str().into()).await?;
    }
    let objection = {
        let (state, now) = (leader.mirror.read(), Timestamp::now());
        members.iter().any(|claim| {
            (!occupied && evacuees(&state, claim, now).next().is_some())
                || progress::check_node(&state, claim, record.reason, now).is_err()
        })
    };
    if objection {
        return Ok(Next::After(Duration::ZERO));
    }
    for claim in members {
        match lifecycle::delete(leader, claim, metric_label(record.reason)).await {
            Err(error) if error.is_refusal() => return roll_back(leader, record, &error.to_string(), true).await,
            Err(error) => return Err(error),
            Ok(false) => {}
            Ok(true) => {
                let message = format!("Disrupting NodeClaim: {}", record.reason);
                leader.events.normal(claim.as_ref(), "DisruptionTerminating", &message);
            }
        }
    }
    Ok(Next::WhenWoken)
}

/// With `backs_off`, the nodes are left alone for a while. Replacements stay: they hold whatever has moved, and are
/// removed as empty if that is nothing.
async fn roll_back(leader: &Leader, record: &Record, why: &str, backs_off: bool) -> Result<Next> {
    leader.evacuation.halt(&record.id);
    leader.moves.memory.lock().failed.entry(record.id.clone()).or_insert_with(|| why.to_owned());
    let (members, unused) = {
        let state = leader.mirror.read();
        let members: Vec<_> = state.members_of(&record.id).collect();
        let unused = unused_replacements(&state, record, &members);
        (members, unused)
    };
    let annotate = async |claim: &Arc<NodeClaim>, annotations: Value| {
        let patch = json!({"metadata": {"annotations": annotations}});
        leader.claims.patch(&Object::NodeClaim(claim.clone()), Guard::Same, patch).await
    };
    let steps = async {
        for claim in &unused {
            annotate(claim, json!({keys::UNUSED: "true"})).await?;
        }
        for claim in &members {
            let count = claim.retry_after().map_or(0, |(_, count)| count).saturating_add(1);
            let time = duration::after(crate::conditions::now(), NodeClaim::retry_wait(count));
            let retry = backs_off.then(|| format!("{time} {count}"));
            let gone = Value::Null;
            annotate(claim, json!({keys::DISRUPTION: gone, keys::PLANNED_MOVES: gone, keys::RETRY_AFTER: retry}))
                .await?;
            tracing::warn!(nodeclaim = %claim.name, reason = %record.reason, why, "rolled a disruption back");
            let message = format!("Keeping the node ({}), because {why}", record.reason);
            leader.events.warning(claim.as_ref(), "DisruptionRolledBack", &message);
        }
        if !members.is_empty() {
            leader.metrics.rolled_back(record);
        }
        Ok(Next::WhenWoken)
    };
    steps.instrument(record.span("roll back")).await
}

/// The claims that were bought for a move's pods, at its start or later, and have had no pod.
fn unused_replacements(state: &State, record: &Record, members: &[Arc<NodeClaim>]) -> Vec<Arc<NodeClaim>> {
    let pods = members.iter().flat_map(|claim| state.pods_on(&claim.status.node_name));
    let pods: HashSet<_> = pods.map(|pod| &*pod.key).collect();
    let is_for_move = |claim: &NodeClaim| {
        let mut planned = claim.planned_pods().peekable();
        record.replacements.contains(&claim.name)
            || (record.started <= claim.created && planned.peek().is_some() && planned.all(|pod| pods.contains(pod)))
    };
    let idle = state.cluster.claims.values().filter(|it| it.deleted.is_none() && it.status.last_pod_event.is_none());
    idle.filter(|claim| !claim.is_unused_replacement() && is_for_move(claim)).cloned().collect()
}
