//! Level-triggered scheduling. A task's attempts never overlap, and a wake-up during one causes one more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::duration::after;

use crate::effect::{Reply, Task};
use crate::provider::ProviderId;
use crate::step::{Attempt, Next, Notes};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const CONFLICT_PAUSE: Duration = Duration::from_millis(20);
/// How many tasks of one [`Lane`] may be calling.
const LANE_WIDTH: usize = 32;

/// Tasks of which there may be thousands. They wait before they decide, so that no call is old by the time it is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Each provider has its own, so that one that hangs holds up only its own claims.
    Launch(ProviderId),
    /// Apart from launches, so that the first nodes of a burst do not wait for the last to be bought.
    Machine(ProviderId),
    Hold,
    SavedRoom,
}

#[derive(Default)]
pub struct Queue {
    tasks: BTreeMap<Task, Entry>,
    ready: VecDeque<Task>,
    timers: BTreeSet<(Timestamp, Task)>,
    /// How many tasks are in each, and those that wait to get in.
    lanes: BTreeMap<Lane, (usize, VecDeque<Task>)>,
}

#[derive(Default)]
struct Entry {
    /// It is ready, waits for its lane, or has an attempt under way. Otherwise it has a timer.
    is_active: bool,
    is_woken: bool,
    timer: Option<Timestamp>,
    /// When it asked to step, and the time before which it must not.
    due: Option<Timestamp>,
    not_before: Timestamp,
    failures: u32,
    lane: Option<Lane>,
    attempt: Option<Box<Attempt>>,
}

impl Queue {
    pub fn wake(&mut self, task: Task, now: Timestamp) {
        let entry = self.tasks.entry(task.clone()).or_default();
        if !std::mem::replace(&mut entry.is_woken, true) && !entry.is_active {
            let time = entry.not_before.max(now);
            self.set_timer(task, time);
        }
    }

    fn set_timer(&mut self, task: Task, time: Timestamp) {
        if let Some(old) = self.tasks.get_mut(&task).and_then(|entry| entry.timer.replace(time)) {
            self.timers.remove(&(old, task.clone()));
        }
        self.timers.insert((time, task));
    }

    /// When [`Queue::pop`] next has a task.
    pub fn next(&self) -> Option<Timestamp> {
        if self.ready.is_empty() { self.timers.first().map(|(time, _)| *time) } else { Some(Timestamp::MIN) }
    }

    pub fn is_calling(&self) -> bool {
        self.tasks.values().any(|entry| entry.attempt.is_some())
    }

    /// Makes every timer due, after the clock was set back.
    pub fn clock_went_back(&mut self, now: Timestamp) {
        for (_, task) in std::mem::take(&mut self.timers) {
            self.tasks.entry(task.clone()).and_modify(|entry| (entry.due, entry.not_before) = (Some(now), now));
            self.set_timer(task, now);
        }
    }

    /// The next task to step, with its attempt. That must come back through one of the methods below.
    pub fn pop(&mut self, now: Timestamp, lane_of: impl Fn(&Task) -> Option<Lane>) -> Option<(Task, Box<Attempt>)> {
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            let (_, task) = self.timers.pop_first()?;
            let entry = self.tasks.get_mut(&task)?;
            entry.timer = None;
            entry.is_active |= entry.is_woken || entry.due.is_some();
            if entry.is_active { self.ready.push_back(task) } else { drop(self.tasks.remove(&task)) }
        }
        loop {
            let task = self.ready.pop_front()?;
            let entry = self.tasks.get_mut(&task)?;
            if let Some(attempt) = entry.attempt.take() {
                return Some((task, attempt));
            }
            if let Some(lane) = entry.lane.is_none().then(|| lane_of(&task)).flatten() {
                let (inside, waiting) = self.lanes.entry(lane).or_default();
                entry.lane = Some(lane);
                if *inside == LANE_WIDTH {
                    waiting.push_back(task);
                    continue;
                }
                *inside += 1;
            }
            let timed_out = !std::mem::take(&mut entry.is_woken) || entry.failures > 0;
            return Some((task, Attempt::new(now, timed_out, entry.failures).into()));
        }
    }

    /// The step has made calls.
    pub fn calling(&mut self, task: &Task, attempt: Box<Attempt>) {
        self.tasks.get_mut(task).into_iter().zip([attempt]).for_each(|(entry, attempt)| entry.attempt = Some(attempt));
    }

    /// Returns what the calls that succeeded bring about.
    pub fn answer(&mut self, task: &Task, replies: Vec<Reply>, now: Timestamp) -> Notes {
        let Some(attempt) = self.tasks.get_mut(task).and_then(|entry| entry.attempt.as_mut()) else {
            return Notes::default();
        };
        let conflicts = attempt.conflicts;
        let notes = attempt.answer(replies);
        let pause =
            if attempt.conflicts > conflicts { FIRST_BACKOFF.min(CONFLICT_PAUSE * conflicts) } else { Duration::ZERO };
        if pause.is_zero() {
            self.ready.push_back(task.clone())
        } else {
            self.set_timer(task.clone(), after(now, pause))
        }
        notes
    }

    /// The attempt is over. With `None` it has failed.
    pub fn end(&mut self, task: Task, next: Option<Next>, rest: Duration, now: Timestamp) {
        let Some(entry) = self.tasks.get_mut(&task) else { return };
        // A wake-up does not cut a backoff short: a failing step may cause it itself.
        let rest = if next.is_some() { rest } else { MAX_BACKOFF.min(FIRST_BACKOFF * (1 << entry.failures.min(8))) };
        entry.failures = if next.is_some() { 0 } else { entry.failures.saturating_add(1) };
        (entry.is_active, entry.not_before) = (false, after(now, rest));
        entry.due = match next.unwrap_or(Next::NOW) {
            Next::WhenWoken => None,
            Next::After(wait) => Some(after(now, wait.max(rest))),
        };
        if let Some((inside, waiting)) = entry.lane.take().and_then(|lane| self.lanes.get_mut(&lane)) {
            match waiting.pop_front() {
                Some(next) => self.ready.push_back(next),
                None => *inside -= 1,
            }
        }
        match entry.due.filter(|_| !entry.is_woken) {
            None if !entry.is_woken && rest.is_zero() => drop(self.tasks.remove(&task)),
            due => self.set_timer(task, due.unwrap_or(after(now, rest))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pop(queue: &mut Queue, second: i64) -> Option<(Task, Box<Attempt>)> {
        queue.pop(at(second), |task| matches!(task, Task::Hold(_)).then_some(Lane::Hold))
    }

    #[test]
    fn wake_ups_during_an_attempt_cause_exactly_one_more() {
        let mut queue = Queue::default();
        queue.wake(Task::Start, at(0));
        let (task, attempt) = pop(&mut queue, 0).unwrap();
        queue.calling(&task, attempt);
        (0..3).for_each(|_| queue.wake(Task::Start, at(0)));
        assert!(pop(&mut queue, 9).is_none(), "attempts overlapped");
        queue.answer(&task, vec![], at(9));
        for _ in 0..2 {
            let (task, _) = pop(&mut queue, 9).unwrap();
            queue.end(task, Some(Next::WhenWoken), Duration::ZERO, at(9));
        }
        assert!(queue.tasks.is_empty() && queue.next().is_none());
    }

    #[test]
    fn a_failure_brings_another_attempt_after_a_pause_that_no_wake_up_shortens() {
        let mut queue = Queue::default();
        queue.wake(Task::Start, at(0));
        for (failures, second) in [0, 1, 3, 7].into_iter().enumerate() {
            assert_eq!(queue.next(), Some(at(second)));
            let (task, attempt) = pop(&mut queue, second).unwrap();
            assert_eq!((attempt.failures as usize, attempt.timed_out), (failures, failures > 0));
            queue.end(task, None, Duration::ZERO, at(second));
            queue.wake(Task::Start, at(second));
        }
    }

    #[test]
    fn a_full_lane_holds_up_only_its_own_tasks() {
        let mut queue = Queue::default();
        (0..=LANE_WIDTH).for_each(|node| queue.wake(Task::Hold(node.to_string().into()), at(0)));
        queue.wake(Task::Handover, at(0));
        let begun: Vec<_> = std::iter::from_fn(|| pop(&mut queue, 0)).map(|(task, _)| task).collect();
        assert_eq!((begun.len(), begun.last()), (LANE_WIDTH + 1, Some(&Task::Handover)));
        queue.end(begun[0].clone(), Some(Next::WhenWoken), Duration::ZERO, at(0));
        assert!(pop(&mut queue, 0).is_some());
    }
}
