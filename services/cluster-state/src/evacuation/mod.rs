//! Takes pods off the nodes that Tenon has chosen to remove, each only when it has a place and can be spared.
//!
//! ```text
//! turn ─▶ step ─▶ landing      what to do, from the mirror and the time
//!   └───▶ act, surge           the calls
//! ```
//!
//! A successor is bound within milliseconds, too soon for any hint. So every destination gets a `PreferNoSchedule`
//! taint, which is lifted from one at a time while its own pods go. A pod may still land on a node that is no
//! destination, or whose turn is over, but not on room that a later pod needs. The taint never keeps a pod Pending.

mod act;
mod landing;
mod memory;
mod scene;
mod step;
pub mod surge;
mod turn;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
pub use step::Hindrance;
use tenon_model::{Key, NodeClaim, Pod, Taint, Workload, duration};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use self::memory::Memory;
use self::step::Action;
use crate::error::{Error, retry_stale};
use crate::leader::Leader;
use crate::lifecycle::{self, NodePatch};
use crate::mirror::State;

/// How long a destination stays open for calls that have not returned and successors that have not been bound.
const LANDING: Duration = Duration::from_secs(3);
/// The same, where successors come only once the old pods have stopped. The mirror keeps their room after that.
const SLOW_LANDING: Duration = Duration::from_millis(500);
const LANDING_POLL: Duration = Duration::from_millis(10);
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const BLOCKED_POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(5);
const TAINT_REFUSAL_PAUSE: Duration = Duration::from_secs(60);
const CONCURRENCY: usize = 8;

#[derive(Default)]
pub struct Evacuation {
    /// It is locked after the mirror, never before.
    memory: Mutex<Memory>,
    bell: Notify,
}

/// Why a pod waits, and for how long it has.
type Wait = (Hindrance, Duration);

/// How a move's evacuation stands.
pub struct Standing {
    /// How long ago a pod last took a step.
    pub idle: Duration,
    /// Its pods that still run.
    pub pods: Vec<(Arc<Pod>, Option<Wait>)>,
    /// The evicted pods whose successors have no node, each with whether that has taken too long.
    pub unbound: Vec<(Key, bool)>,
}

impl Evacuation {
    pub fn wake(&self) {
        self.bell.notify_one();
    }

    /// Lets the pods of a move go, and says how far they are.
    pub fn permit(&self, state: &State, id: &Key, now: Timestamp) -> Standing {
        let mut memory = self.memory.lock();
        memory.settle(state, now);
        let idle = duration::between(*memory.moves.entry(id.clone()).or_insert(now), now);
        let mut pods = vec![];
        for claim in state.members_of(id) {
            pods.extend(evacuees(state, &claim, now).filter(|pod| pod.is_active()).map(|pod| {
                let known = memory.hindrances.get(&pod.uid);
                (pod.clone(), known.map(|(hindrance, since)| (hindrance.clone(), duration::between(*since, now))))
            }));
        }
        let own = memory.successors.iter().filter(|it| it.cause.as_ref() == Some(id) && it.action == Action::Evict);
        let unbound = own.map(|it| (it.of.clone(), it.due < now));
        // A call that has not returned may have evicted its pod.
        let calls = memory.busy.values().flat_map(|step| &step.pods).filter(|pod| {
            pod.node_name.as_ref().is_some_and(|node| state.members_of(id).any(|it| it.status.node_name == **node))
        });
        self.wake();
        Standing { idle, pods, unbound: unbound.chain(calls.map(|pod| (pod.key.clone(), false))).collect() }
    }

    /// No more of a move's pods go.
    pub fn halt(&self, id: &Key) {
        self.memory.lock().moves.remove(id);
        self.wake();
    }

    pub fn hindrance(&self, pod: &Pod) -> Option<Hindrance> {
        self.memory.lock().hindrances.get(&pod.uid).map(|(hindrance, _)| hindrance.clone())
    }
}

/// The pods that must be gone, or on their way, before a node is stopped.
pub fn evacuees<'a>(
    state: &'a State,
    claim: &NodeClaim,
    now: Timestamp,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let moves = move |pod: &&Arc<Pod>| {
        (pod.is_reschedulable() || (pod.is_active() && pod.shape.released.is_some())) && !lifecycle::is_stuck(pod, now)
    };
    state.pods_on(&claim.status.node_name).filter(moves)
}

/// Whether a deleted claim's pods leave as those of a move do. Otherwise they are evicted as soon as they may be:
/// somebody asked for that, the machine is failing, or its replacement cannot come before it has gone.
pub fn is_evacuated(state: &State, claim: &NodeClaim) -> bool {
    claim.is_retired()
        && state.node_of(claim).is_some_and(|node| node.ready)
        && !state.pool_of(claim).is_some_and(|pool| pool.replicas.is_some() && pool.deletes_first())
}

pub async fn evacuate(leader: Arc<Leader>) {
    let mut calls = JoinSet::new();
    loop {
        while calls.try_join_next().is_some() {}
        leader.mirror.wait_until(|freshness| freshness.is_live()).await;
        act::forget_owners(&leader);
        let turn = {
            let state = leader.mirror.read();
            turn::next(&state, &mut leader.evacuation.memory.lock(), Timestamp::now())
        };
        let _ = timeout(LANDING, save_room(&leader, &turn.saved)).await;
        if turn.steps.is_empty() {
            sleep(LEAST_PAUSE).await;
            let pause = if turn.is_waiting { BLOCKED_POLL } else { IDLE_POLL };
            let _ = timeout(pause, leader.evacuation.bell.notified()).await;
            continue;
        }
        let pods: Vec<_> = turn.steps.iter().flat_map(|(step, ..)| &step.pods).cloned().collect();
        let acts: Vec<_> = turn.steps.into_iter().map(|it| act::begin(&leader, it.0, it.1, it.2)).collect();
        calls.spawn(futures::stream::iter(acts).for_each_concurrent(CONCURRENCY, |act| act));
        land(&leader, &pods).await;
    }
}

/// Waits for the successors of a turn's pods.
async fn land(leader: &Leader, pods: &[Arc<Pod>]) {
    let start = Instant::now();
    while start.elapsed() < LANDING {
        sleep(LANDING_POLL).await;
        let state = leader.mirror.read();
        let mut memory = leader.evacuation.memory.lock();
        memory.settle(&state, Timestamp::now());
        let is_awaited = |pod: &Arc<Pod>| {
            let is_soon =
                start.elapsed() < SLOW_LANDING || Workload::of(&pod.shape).is_some_and(|it| it.replaces_at_once());
            memory.busy.contains_key(&pod.uid) || (is_soon && memory.successors.iter().any(|it| it.of == pod.key))
        };
        if !pods.iter().any(is_awaited) {
            return;
        }
    }
}

/// Taints exactly these nodes, as far as it is let. Pods move without that, only less exactly as planned.
async fn save_room(leader: &Leader, wanted: &BTreeSet<Key>) {
    let taint = &Taint::saved_for_move();
    let wrong: Vec<_> = {
        let (state, memory) = (leader.mirror.read(), leader.evacuation.memory.lock());
        let nodes = state.cluster.nodes.values().filter(|node| node.has_taint(taint) != wanted.contains(&node.name));
        nodes.filter(|node| !memory.refused.contains_key(&node.name)).cloned().collect()
    };
    let fixes = futures::stream::iter(wrong).for_each_concurrent(CONCURRENCY, |node| async move {
        let fixed = retry_stale(|| async {
            let Some(node) = leader.mirror.read().node(&node.name) else { return Ok(()) };
            let mut patch = NodePatch::new(&node);
            if wanted.contains(&node.name) { patch.taint(taint) } else { patch.untaint(taint) }
                .send(&leader.nodes)
                .await
        });
        if let Some(error) = fixed.await.err().filter(Error::is_refusal) {
            let message = format!("Pods may land elsewhere than planned, for want of the taint {taint}: {error}");
            leader.events.warning(node.as_ref(), "TaintRefused", &message);
            let until = duration::after(Timestamp::now(), TAINT_REFUSAL_PAUSE);
            leader.evacuation.memory.lock().refused.insert(node.name.clone(), until);
        }
    });
    fixes.await;
}
