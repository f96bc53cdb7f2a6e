//! Which workloads have lost pods to moves. A node that is then bought for those pods has undone the move, and is kept.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::duration::between;
use tenon_model::{Key, Launch, Pod, Workload};

use crate::state::State;

/// How soon a workload replaces a pod that has gone.
const SUCCESSION: Duration = Duration::from_secs(10);
/// A node that is bought this soon for a workload that a consolidation evicted has undone it.
const UNDO_WINDOW: Duration = Duration::from_secs(300);
/// How long it is remembered that a workload lost a pod.
const MEMORY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Evictions {
    /// When each workload last lost a pod to a move, and whether that was to save money.
    evicted: BTreeMap<Key, (Timestamp, bool)>,
}

impl Evictions {
    /// A pod's successor is about to be called for.
    pub fn note_eviction(&mut self, pod: &Pod, to_save: bool, now: Timestamp) {
        self.evicted.extend(Workload::of(&pod.shape).map(|it| (it.key(), (now, to_save))));
    }

    pub fn prune(&mut self, now: Timestamp) {
        self.evicted.retain(|_, (time, _)| between(*time, now) < MEMORY);
    }

    pub fn has_lately_evicted(&self, workload: &Key, now: Timestamp) -> bool {
        self.evicted.get(workload).is_some_and(|(time, _)| between(*time, now) < MEMORY)
    }

    /// Whether a launch buys back what a consolidation has just removed.
    pub fn is_undone_by(&self, state: &State, launch: &Launch) -> bool {
        pods(state, launch).any(|pod| self.displaced(pod, state.now) == Some(true))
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
