//! Whether kube-scheduler has had its chance with a pod.
//!
//! It leaves no trace when it passes a pod over again, so this goes by what it does with the others.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::Pod;
use tenon_model::duration::between;

use crate::state::State;

/// A pod that is handled at this age or less has met no queue.
const PROMPT: Duration = Duration::from_secs(5);
/// Longer than kube-scheduler's longest backoff.
const QUIET: Duration = Duration::from_secs(15);
/// A pod that is untried for longer is some other scheduler's. A backlog, too, excuses no more than this.
const LONGEST_BACKLOG: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Pace {
    /// When there was last a sign of a backlog.
    behind: Timestamp,
    /// By priority: when a new pod was last handled at once.
    prompt: BTreeMap<i32, Timestamp>,
}

impl Pace {
    /// kube-scheduler has bound a pod, or refused it for the first time.
    pub fn handled(&mut self, pod: &Pod, now: Timestamp) {
        if between(pod.created, now) > PROMPT {
            self.behind = now;
        } else {
            self.prompt.insert(pod.shape.priority, now);
        }
    }

    /// A kube-scheduler that has stopped handles nothing, and shows only in the pods that pile up.
    pub fn look_for_untried(&mut self, state: &State, now: Timestamp) {
        let mut untried = state.cluster.pods.values().filter(|pod| pod.is_waiting() && !pod.unschedulable);
        if untried.any(|pod| (PROMPT..LONGEST_BACKLOG).contains(&between(pod.created, now))) {
            self.behind = now;
        }
    }

    /// Whether a pod that has had room `since` some time has had its turn: there is no backlog, or a pod from further
    /// back in the queue has overtaken it.
    pub fn has_come_to(&self, pod: &Pod, since: Timestamp, now: Timestamp) -> bool {
        between(self.behind, now) >= QUIET
            || self.prompt.range(..=pod.shape.priority).any(|(_, time)| between(since, *time) >= QUIET)
            || between(since, now) >= LONGEST_BACKLOG
    }
}
