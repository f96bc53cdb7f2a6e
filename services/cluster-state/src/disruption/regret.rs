//! Nodes that are bought soon after a consolidation, and what they teach.
//!
//! One for the evicted pods themselves has undone the move, and is kept. One for new pods is a rebound: the saving did
//! not last, so the pool's evictions must save more for a while.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Launch, Pod, Workload, duration, keys};
use tokio::time::Instant;

use super::Moves;
use super::begin::record_times;
use crate::leader::Leader;
use crate::mirror::State;

/// How soon a workload replaces a pod that has gone.
const SUCCESSION: Duration = Duration::from_secs(10);
/// Growth this soon after a consolidation is a rebound.
pub(super) const REBOUND_WINDOW: Duration = Duration::from_secs(600);
/// Launches this close together are for one scale-up.
const EPISODE: Duration = Duration::from_secs(45);
/// A node that is bought this soon for a workload that a consolidation evicted has undone it.
const UNDO_WINDOW: Duration = Duration::from_secs(300);
/// How long it is remembered that a workload lost a pod.
pub(super) const EVICTION_MEMORY: Duration = Duration::from_secs(24 * 3600);

impl Moves {
    /// A pod's successor is about to be called for.
    pub fn note_eviction(&self, pod: &Pod, to_save: bool) {
        self.memory.lock().evicted.extend(Workload::of(&pod.shape).map(|it| (it.key(), (Instant::now(), to_save))));
    }

    pub fn has_lately_evicted(&self, workload: &Key) -> bool {
        self.memory.lock().evicted.get(workload).is_some_and(|(time, _)| time.elapsed() < EVICTION_MEMORY)
    }

    /// Whether a launch buys back what a consolidation has just removed.
    pub fn is_undone_by(&self, state: &State, launch: &Launch) -> bool {
        pods(state, launch).any(|pod| self.displaced(pod) == Some(true))
    }

    /// Whether a launch is for new pods, in a pool that has just been consolidated.
    pub fn is_rebound(&self, state: &State, launch: &Launch) -> bool {
        let consolidated = self.memory.lock().consolidated.get(&launch.pool).copied();
        consolidated.is_some_and(|time| time.elapsed() < REBOUND_WINDOW)
            && pods(state, launch).any(|pod| pod.node_name.is_none() && self.displaced(pod).is_none())
    }

    /// If a pod may be the successor of an evicted one, or is to follow it: whether that was to save money.
    fn displaced(&self, pod: &Pod) -> Option<bool> {
        let (time, to_save) = *self.memory.lock().evicted.get(&Workload::of(&pod.shape)?.key())?;
        // A StatefulSet waits for the old pod to stop.
        let stop =
            if pod.shape.is_owned_by("StatefulSet") { pod.shape.termination_grace_period } else { Duration::ZERO };
        let age = duration::between(pod.created, Timestamp::now());
        let follows = time.elapsed().saturating_sub(age) < stop.saturating_add(SUCCESSION);
        (follows && time.elapsed() < UNDO_WINDOW).then_some(to_save)
    }
}

fn pods<'a>(state: &'a State, launch: &'a Launch) -> impl Iterator<Item = &'a Pod> {
    launch.pods.iter().filter_map(|pod| state.cluster.pods.get(&pod.key)).map(|pod| &**pod)
}

pub async fn record_rebounds(leader: &Leader, pools: &BTreeSet<Key>) {
    for name in pools {
        let recorded = record_times(leader, name, keys::RECENT_REBOUNDS, |pool, now| {
            let times: Vec<_> = pool.recent_rebounds(now).collect();
            times.iter().all(|time| duration::after(*time, EPISODE) <= now).then(|| [times, vec![now]].concat())
        });
        if let Err(error) = recorded.await {
            tracing::warn!(%error, pool = %name, "cannot record a rebound");
        }
    }
}
