//! What a controller is given, and how it asks for things.
//!
//! A step looks at the state and asks for the first thing that is missing. `?` then ends it, and once the replies are in
//! it runs again from the top, on the newest state. Asking again for what has been answered gives that answer. So a
//! controller reads like a script, yet never acts on a view from before its last call. The steps from a wake-up until
//! one makes no call are an [`Attempt`].

mod attempt;
mod signal;

use std::sync::Arc;
use std::time::Duration;

pub use attempt::{Attempt, Notes};
use jiff::Timestamp;
use rand::rngs::StdRng;
pub use signal::{Outcome, Signal, slots_of};
use tenon_model::{Cause, Key, Kind, NodeClaim, Object, duration};

use crate::effect::{Answer, Call, CloudCall, Error, Event, Guard, Patch, Report, Severity, Subject, Task};
use crate::provider::Provider;
use crate::settings::Settings;
use crate::state::State;

/// Why a step ends early.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has made calls, and runs again when they are answered.
    Calling,
    /// It is repeated after a pause that grows.
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Result<T = (), E = Stop> = std::result::Result<T, E>;

/// Separates a failure that the caller will handle from the wait for a reply.
pub fn caught<T>(result: Result<T>) -> Result<Result<T, Error>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Failed(error)) => Ok(Err(error)),
        Err(Stop::Calling) => Err(Stop::Calling),
    }
}

/// When to step next, unless woken sooner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    WhenWoken,
    After(Duration),
}

impl Next {
    pub const NOW: Self = Self::After(Duration::ZERO);

    pub fn or_sooner(self, other: Next) -> Next {
        match (self, other) {
            (Self::After(one), Self::After(other)) => Self::After(one.min(other)),
            (Self::WhenWoken, next) | (next, Self::WhenWoken) => next,
        }
    }
}

pub struct Step<'a> {
    pub state: &'a State,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub random: &'a mut StdRng,
    pub attempt: &'a mut Attempt,
    pub notes: Notes,
    /// The least pause before the next attempt, whatever wakes the task.
    pub rest: Duration,
}

impl<'a> Step<'a> {
    pub fn new(state: &'a State, settings: &'a Settings, random: &'a mut StdRng, attempt: &'a mut Attempt) -> Self {
        Self { state, settings, now: state.now, random, attempt, notes: Notes::default(), rest: Duration::ZERO }
    }

    pub fn since(&self, time: Timestamp) -> Duration {
        duration::between(time, self.now)
    }

    /// How long from now until `period` after `start`; `None` once that has passed.
    pub fn remaining(&self, start: Timestamp, period: Duration) -> Option<Duration> {
        Some(duration::between(self.now, duration::after(start, period))).filter(|left| !left.is_zero())
    }

    /// True only the first time in an attempt. For what must not be repeated by each of its steps.
    pub fn is_first(&mut self, what: &'static str, key: &Key) -> bool {
        self.attempt.is_first(what, key)
    }

    /// Whether [`Step::is_first`] has been asked this in the attempt.
    pub fn has_seen(&self, what: &'static str, key: &Key) -> bool {
        self.attempt.has_seen(what, key)
    }
}

/// Calls.
impl Step<'_> {
    pub fn ask<T: TryFrom<Answer, Error = Error>>(&mut self, call: Call) -> Result<T> {
        self.ask_then(call, |_| {})
    }

    /// What `then` reports and signals comes about only if the call succeeds, and once.
    pub fn ask_then<T: TryFrom<Answer, Error = Error>>(
        &mut self,
        call: Call,
        then: impl FnOnce(&mut Self),
    ) -> Result<T> {
        if let Some(reply) = self.attempt.reply_to(&call) {
            return Ok(reply.clone()?.try_into()?);
        }
        let own = std::mem::take(&mut self.notes);
        then(self);
        self.attempt.calls.push((call, std::mem::replace(&mut self.notes, own)));
        Err(Stop::Calling)
    }

    pub fn call(&mut self, call: Call) -> Result {
        self.ask(call)
    }

    pub fn cloud<T: TryFrom<Answer, Error = Error>>(&mut self, provider: &Provider, call: CloudCall) -> Result<T> {
        self.ask(Call::Cloud(provider.id, call))
    }

    pub fn patch(&mut self, object: Object, guard: Guard, patch: Patch) -> Result {
        self.call(Call::Patch { object, guard, patch })
    }

    /// The answer that a call has had in this attempt, if any.
    pub fn answer_to(&self, call: &Call) -> Option<&Answer> {
        self.attempt.reply_to(call)?.as_ref().ok()
    }

    pub fn has_patched(&self, kind: Kind, key: &str) -> bool {
        self.attempt.has_succeeded(&("patch", format!("{kind} {key}").into()))
    }

    /// Steps for several things side by side, and gives each one's outcome once none has more to call.
    pub fn each<I: IntoIterator, T>(
        &mut self,
        items: I,
        mut step: impl FnMut(&mut Self, I::Item) -> Result<T>,
    ) -> Result<Vec<Result<T, Error>>> {
        let outcomes: Vec<_> = items.into_iter().map(|item| caught(step(self, item))).collect();
        outcomes.into_iter().collect()
    }

    /// As [`Step::each`], but fails if any does.
    pub fn all<I: IntoIterator>(&mut self, items: I, step: impl FnMut(&mut Self, I::Item) -> Result) -> Result {
        Ok(self.each(items, step)?.into_iter().collect::<Result<(), Error>>()?)
    }
}

/// Reports and signals.
impl Step<'_> {
    pub fn report(&mut self, report: Report) {
        self.notes.reports.push(report);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.notes.signals.push(signal);
    }

    pub fn wake(&mut self, task: Task) {
        self.signal(Signal::Wake(task));
    }

    pub fn remember(&mut self, object: Object) {
        self.signal(Signal::Remember(object));
    }

    pub fn forget(&mut self, kind: Kind, key: &Key) {
        if self.state.cluster.get(kind, key).is_some() {
            self.signal(Signal::Forget(kind, key.clone()));
        }
    }

    /// Tells a claim's pool how far its machine got.
    pub fn machine(&mut self, claim: &Arc<NodeClaim>, outcome: Outcome) {
        self.signal(Signal::Machine {
            pool: claim.pool().unwrap_or_default().into(),
            claim: claim.name.clone(),
            outcome,
        });
    }

    pub fn event(
        &mut self,
        severity: Severity,
        subject: impl Into<Subject>,
        reason: &str,
        message: &str,
        causes: &[Cause],
    ) {
        let (reason, message, causes) = (reason.to_owned(), message.to_owned(), causes.to_vec());
        self.report(Report::Event(Event { subject: subject.into(), severity, reason, message, causes }));
    }

    pub fn routine(&mut self, subject: impl Into<Subject>, reason: &str, message: &str) {
        self.event(Severity::Routine, subject, reason, message, &[]);
    }

    pub fn normal(&mut self, subject: impl Into<Subject>, reason: &str, message: &str) {
        self.event(Severity::Normal, subject, reason, message, &[]);
    }

    pub fn warning(&mut self, subject: impl Into<Subject>, reason: &str, message: &str) {
        self.event(Severity::Warning, subject, reason, message, &[]);
    }

    /// A warning whose message ends with a cause.
    pub fn warn_of(&mut self, subject: impl Into<Subject>, reason: &str, lead: &str, cause: &Cause) {
        self.event(Severity::Warning, subject, reason, &format!("{lead}{cause}"), std::slice::from_ref(cause));
    }
}
