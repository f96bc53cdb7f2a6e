//! Nodes that are bought soon after a consolidation, and what they teach.
//!
//! One for the evicted pods themselves has undone the move, and is kept. One for new pods is a rebound: the saving did
//! not last, so the pool's evictions must save more for a while.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::duration::{after, between};
use tenon_model::{Key, Launch, Pod, Workload, keys};

use crate::actions::record_times;
use crate::state::State;
use crate::step::{Result, Step};

/// How soon a workload replaces a pod that has gone.
const SUCCESSION: Duration = Duration::from_secs(10);
/// Growth this soon after a consolidation is a rebound.
const REBOUND_WINDOW: Duration = Duration::from_secs(600);
/// Launches this close together are for one scale-up.
const EPISODE: Duration = Duration::from_secs(45);
/// A node that is bought this soon for a workload that a consolidation evicted has undone it.
const UNDO_WINDOW: Duration = Duration::from_secs(300);
/// How long it is remembered that a workload lost a pod.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Evictions {
    /// When each workload last lost a pod to a move, and whether that was to save money.
    evicted: BTreeMap<Key, (Timestamp, bool)>,
    /// When each pool last began a consolidation.
    consolidated: BTreeMap<Key, Timestamp>,
}

impl Evictions {
    /// A pod's successor is about to be called for.
    pub fn note_eviction(&mut self, pod: &Pod, to_save: bool, now: Timestamp) {
        self.evicted.extend(Workload::of(&pod.shape).map(|it| (it.key(), (now, to_save))));
    }

    pub fn note_consolidation(&mut self, pool: &str, now: Timestamp) {
        self.consolidated.insert(pool.into(), now);
    }

    pub fn prune(&mut self, now: Timestamp) {
        self.evicted.retain(|_, (time, _)| between(*time, now) < MEMORY);
        self.consolidated.retain(|_, time| between(*time, now) < REBOUND_WINDOW);
    }

    pub fn has_lately_evicted(&self, workload: &Key, now: Timestamp) -> bool {
        self.evicted.get(workload).is_some_and(|(time, _)| between(*time, now) < MEMORY)
    }

    /// Whether a launch buys back what a consolidation has just removed.
    pub fn is_undone_by(&self, state: &State, launch: &Launch) -> bool {
        pods(state, launch).any(|pod| self.displaced(pod, state.now) == Some(true))
    }

    /// Whether a launch is for new pods, in a pool that has just been consolidated.
    pub fn is_rebound(&self, state: &State, launch: &Launch) -> bool {
        self.consolidated.get(&launch.pool).is_some_and(|time| between(*time, state.now) < REBOUND_WINDOW)
            && pods(state, launch).any(|pod| pod.node_name.is_none() && self.displaced(pod, state.now).is_none())
    }

    /// If a pod may be the successor of an evicted one, or is to follow it: whether that was to save money.
    fn displaced(&self, pod: &Pod, now: Timestamp) -> Option<bool> {
        let (time, to_save) = *self.evicted.get(&Workload::of(&pod.shape)?.key())?;
        // A StatefulSet waits for the old pod to stop.
        let stop =
            if pod.shape.is_owned_by("StatefulSet") { pod.shape.termination_grace_period } else { Duration::ZERO };
        (between(time, pod.created) < stop.saturating_add(SUCCESSION) && between(time, now) < UNDO_WINDOW)
            .then_some(to_save)
    }
}

fn pods<'a>(state: &'a State, launch: &'a Launch) -> impl Iterator<Item = &'a Pod> {
    launch.pods.iter().filter_map(|pod| state.cluster.pods.get(&pod.key)).map(|pod| &**pod)
}

pub fn record_rebound(cx: &mut Step, pool: &Key) -> Result {
    let (Some(pool), now) = (cx.state.cluster.pools.get(pool), cx.now) else { return Ok(()) };
    if pool.recent_rebounds(now).any(|time| now < after(time, EPISODE)) {
        return Ok(());
    }
    record_times(cx, pool, keys::RECENT_REBOUNDS, pool.recent_rebounds(now).chain([now]))
}
