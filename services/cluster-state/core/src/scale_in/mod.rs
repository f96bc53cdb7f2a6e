//! Steers scale-in. Left alone, a ReplicaSet thins every node and empties none. With `pod-deletion-cost` it takes its
//! pods from the nodes that should go first, which then need few evictions or none.

mod costs;
mod order;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Kind, Object, Pod, duration};

use self::order::Order;
use crate::effect::{Guard, Patch, Task};
use crate::evacuation::Evacuation;
use crate::state::Change;
use crate::step::{Next, Result, Step};

/// The least time between rounds. It is longer by a second for so many pods.
const PAUSE: (Duration, usize) = (Duration::from_secs(15), 2000);
/// A round waits until one pod in so many has come or gone, but no longer than this.
const ENOUGH: (usize, Duration) = (50, Duration::from_secs(300));
/// Of one round.
const MOST_WRITES: usize = 200;
/// How long a workload is left alone once the API server has refused a write.
const REFUSAL_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct ScaleIn {
    order: Order,
    /// When the last round began, and how many pods have come or gone since. `None` if another is due in any case.
    last_round: Option<(Timestamp, usize)>,
    /// The round's writes, until they have been answered.
    writes: Vec<(Arc<Pod>, Option<i32>)>,
    /// By workload: until when.
    refused: BTreeMap<Key, Timestamp>,
}

impl ScaleIn {
    /// Returns whether a change may call for a round.
    pub fn observe(&mut self, change: &Change) -> bool {
        let runs = |it: &Option<Object>| matches!(it, Some(Object::Pod(pod)) if pod.running && pod.is_active());
        let is_urgent = match (&change.old, &change.new) {
            (Some(Object::Pod(old)), Some(Object::Pod(new))) => {
                old.shape.has_deletion_cost != new.shape.has_deletion_cost
            }
            (Some(Object::NodePool(old)), Some(Object::NodePool(new))) => {
                (old.generation, &old.settings) != (new.generation, &new.settings)
            }
            (old, new) => change.kind == Kind::Turnover && old.is_some() != new.is_some(),
        };
        let has_moved = runs(&change.old) != runs(&change.new);
        self.last_round =
            self.last_round.filter(|_| !is_urgent).map(|(time, pods)| (time, pods + usize::from(has_moved)));
        is_urgent || has_moved
    }

    pub fn step(&mut self, cx: &mut Step, evacuation: &mut Evacuation) -> Result<Next> {
        let (state, now) = (cx.state, cx.now);
        if !cx.settings.steering {
            return Ok(Next::WhenWoken);
        }
        if cx.is_first("round", &Key::default()) {
            if let Some((time, pods)) = self.last_round {
                let pause = PAUSE.0 + Duration::from_secs((state.cluster.pods.len() / PAUSE.1) as u64);
                let wait = if pods * ENOUGH.0 >= state.cluster.pods.len() { pause } else { pause.max(ENOUGH.1) };
                if let Some(left) = cx.remaining(time, wait) {
                    return Ok(Next::After(left));
                }
            }
            self.plan(cx, evacuation);
        }
        let outcomes = cx.each(&self.writes, |cx, (pod, cost)| {
            // Never over a change that a user has just made.
            let unchanged = state.cluster.pods.get(&pod.key).filter(|it| *it == pod);
            unchanged
                .map_or(Ok(()), |pod| cx.patch(Object::Pod(pod.clone()), Guard::Unchanged, Patch::ScaleInCost(*cost)))
        })?;
        let mut is_done = self.writes.len() < MOST_WRITES;
        for ((pod, _), error) in
            self.writes.drain(..).zip(outcomes).filter_map(|(write, outcome)| Some((write, outcome.err()?)))
        {
            is_done &= error.is_refusal();
            if error.is_refusal()
                && self.refused.insert(pod.workload().into(), duration::after(now, REFUSAL_PAUSE)).is_none()
            {
                cx.warning(&pod, "DeletionCostRefused", &format!("Its scale-in is not steered for an hour: {error}"));
            }
        }
        cx.rest = Duration::from_secs(1);
        self.last_round.iter_mut().filter(|_| !is_done).for_each(|(_, pods)| *pods = state.cluster.pods.len());
        Ok(if is_done { Next::WhenWoken } else { Next::NOW })
    }

    fn plan(&mut self, cx: &mut Step, evacuation: &mut Evacuation) {
        let (state, sets) = (cx.state, order::replica_sets(cx.state));
        self.last_round = Some((cx.now, 0));
        self.refused.retain(|_, until| cx.now < *until);
        self.order.update(state, &sets);
        if std::mem::replace(&mut evacuation.emptying, self.order.emptying(state)) != evacuation.emptying {
            cx.wake(Task::Evacuation);
        }
        let open = sets.iter().filter(|set| !self.refused.contains_key(set.key));
        let mut writes: Vec<_> = open.flat_map(|set| costs::writes(state, set, &self.order)).collect();
        writes.sort_by_key(|write| write.urgency);
        self.writes = writes.into_iter().take(MOST_WRITES).map(|it| (it.pod.clone(), it.cost)).collect();
    }
}
