//! The core as its drivers see it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_model::Key;

use super::controllers::{Controllers, subject};
use super::queue::{Lane, Queue};
use super::triggers::Triggers;
use crate::admission::{Grant, NotAccepted, Submission};
use crate::effect::{Call, Error, Reply, Report, Task};
use crate::provider::{Notice, ProviderId};
use crate::settings::Settings;
use crate::state::{Change, State};
use crate::step::{Attempt, Notes, Signal, Step, Stop};

/// An attempt that has called this often is at odds with something that undoes its writes.
const MOST_ROUNDS: u32 = 64;
/// So many steps are taken at a time, since the state is locked meanwhile.
const STEPS_AT_ONCE: usize = 64;
/// How many failures in a row are told of in an event, if they are no refusals.
const LASTING: u32 = 2;

/// What the driver must do.
#[derive(Debug, Default)]
pub struct Output {
    /// Each task's calls may be made in any order, or at once. Their replies go to [`Core::answer`] together.
    pub calls: Vec<(Task, Vec<Call>)>,
    pub reports: Vec<Report>,
}

/// The controllers of one term. Each method goes by the state's [time](State::now).
pub struct Core {
    settings: Settings,
    random: StdRng,
    queue: Queue,
    controllers: Controllers,
    output: Output,
    is_handing_over: bool,
    last_run: Timestamp,
}

impl Core {
    pub fn new(settings: Settings, seed: u64, now: Timestamp) -> Self {
        let (mut queue, controllers, output) = <(Queue, _, _)>::default();
        queue.wake(Task::Start, now);
        Self {
            settings,
            random: StdRng::seed_from_u64(seed),
            queue,
            controllers,
            output,
            is_handing_over: false,
            last_run: now,
        }
    }

    /// Whether it has caught up with the last leader, and has not begun to hand over.
    pub fn is_leading(&self) -> bool {
        self.controllers.is_started && !self.is_handing_over
    }

    fn triggers<'a>(&'a mut self, state: &'a State) -> Option<Triggers<'a>> {
        self.is_leading().then_some(Triggers { state, queue: &mut self.queue, work: &mut self.controllers.work })
    }

    /// Must be told of every change of the state, those that it made itself included.
    pub fn observe(&mut self, state: &State, change: &Change) {
        self.controllers.rejections.observe(change, state.now);
        if self.is_leading() {
            self.controllers.demand.observe(state, change);
            if self.controllers.scale_in.observe(change) {
                self.queue.wake(Task::ScaleIn, state.now);
            }
        }
        self.triggers(state).into_iter().for_each(|mut triggers| triggers.route(change));
    }

    /// Looks at everything again, as when a provider's handshake has changed.
    pub fn wake_all(&mut self, state: &State) {
        self.triggers(state).into_iter().for_each(|mut triggers| triggers.wake_all());
    }

    pub fn notify(&mut self, state: &State, provider: ProviderId, notice: Notice) {
        if self.is_leading() {
            self.queue.wake(Task::Notice(provider, notice.id.clone()), state.now);
        }
        self.controllers.notices.0.insert((provider, notice.id.clone()), notice);
    }

    /// Takes a reply for each of a task's calls, in their order.
    pub fn answer(&mut self, state: &mut State, task: &Task, replies: Vec<Reply>) {
        let notes = self.queue.answer(task, replies, state.now);
        self.deliver(state, notes);
    }

    /// Drops all tasks and their calls, and only lifts this leader's marks. It is done once [`Core::is_idle`].
    pub fn hand_over(&mut self, state: &State) {
        (self.queue, self.is_handing_over) = (Queue::default(), true);
        self.queue.wake(Task::Handover, state.now);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.next().is_none() && !self.queue.is_calling()
    }

    /// When [`Core::run`] next has something to do, unless an input comes first.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.queue.next()
    }

    /// Steps some of the tasks that are due.
    pub fn run(&mut self, state: &mut State) -> Output {
        if state.now < std::mem::replace(&mut self.last_run, state.now) {
            self.queue.clock_went_back(state.now);
            self.controllers.work.clock_went_back(state.now);
        }
        for _ in 0..STEPS_AT_ONCE {
            let Some((task, attempt)) = self.queue.pop(state.now, |task| lane(state, task)) else { break };
            let was_started = self.controllers.is_started;
            let notes = self.step(state, task, attempt);
            self.deliver(state, notes);
            if !was_started && self.controllers.is_started {
                self.wake_all(state);
                let notices = self.controllers.notices.0.keys();
                notices.for_each(|(provider, id)| self.queue.wake(Task::Notice(*provider, id.clone()), state.now));
            }
        }
        std::mem::take(&mut self.output)
    }

    fn step(&mut self, state: &State, task: Task, mut attempt: Box<Attempt>) -> Notes {
        let mut cx = Step::new(state, &self.settings, &mut self.random, &mut attempt);
        // One broken object never holds up another.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.controllers.step(&mut cx, &task))).unwrap_or_else(|_| {
            cx.report(Report::StepPanicked(task.clone()));
            Err(Error::Other("the step panicked".into()).into())
        });
        let outcome = match outcome {
            Err(Stop::Calling) if cx.attempt.rounds >= MOST_ROUNDS => {
                Err(Error::Other("its object keeps changing".into()))
            }
            Err(Stop::Calling) => {
                let (notes, calls) = (cx.notes, attempt.calls.iter().map(|(call, _)| call.clone()).collect());
                self.queue.calling(&task, attempt);
                self.output.calls.push((task, calls));
                return notes;
            }
            Err(Stop::Failed(error)) => Err(error),
            Ok(next) => Ok(next),
        };
        if let Err(error) = &outcome {
            if let Some(subject) =
                subject(state, &task).filter(|_| error.is_refusal() || cx.attempt.failures >= LASTING)
            {
                cx.warn_of(subject, "ReconcileFailed", "Tenon keeps trying: ", &error.to_cause());
            }
            cx.report(Report::StepFailed { task: task.clone(), error: error.clone() });
        }
        self.queue.end(task, outcome.ok(), cx.rest, state.now);
        cx.notes
    }

    fn deliver(&mut self, state: &mut State, notes: Notes) {
        self.output.reports.extend(notes.reports);
        for signal in notes.signals {
            match signal {
                Signal::Wake(_) if self.is_handing_over => {}
                Signal::Wake(task) => self.queue.wake(task, state.now),
                Signal::Remember(object) => state.insert(object),
                Signal::Forget(kind, key) => state.remove(kind, &key),
                Signal::PlaceSlots(slots) => state.place_slots(&slots),
                Signal::Nominate(placements) => state.nominate(&placements),
                signal => {
                    let mut attempt = Attempt::default();
                    let mut cx = Step::new(state, &self.settings, &mut self.random, &mut attempt);
                    self.controllers.hear(&mut cx, signal);
                    let notes = cx.notes;
                    self.deliver(state, notes);
                }
            }
        }
    }
}

/// Work for schedulers.
impl Core {
    fn has_work_to_give(&self, state: &State) -> bool {
        self.is_leading() && state.is_live && self.controllers.work.doubted.is_none()
    }

    /// Gives a piece of work, if any is due, to one of the schedulers that wait for some.
    pub fn grant(&mut self, state: &State, waiting: &[Key]) -> Option<Grant> {
        let is_wanted = self.has_work_to_give(state) && !waiting.is_empty();
        is_wanted.then(|| self.controllers.work.grant(state, &self.settings, waiting)).flatten()
    }

    /// When [`Core::grant`] may next have work, unless an input comes first.
    pub fn next_work(&self, state: &State) -> Option<Timestamp> {
        self.controllers.work.next(&self.settings).filter(|_| self.has_work_to_give(state))
    }

    /// Whether pending pods are being gathered for the next round.
    pub fn is_batching(&self) -> bool {
        self.controllers.work.is_batching()
    }

    /// Hands on the work of a scheduler that has hung up, or whose time is over. A commit goes on.
    pub fn release(&mut self, state: &State, lease: &str) {
        self.controllers.work.release(lease, state.now);
    }

    /// Begins a commit, which ends with [`Report::Committed`].
    pub fn submit(&mut self, state: &State, submission: Submission) -> Result<(), NotAccepted> {
        let grant = self.controllers.work.accept(&submission.lease, submission.sequence)?;
        self.queue.wake(Task::Commit(grant.id.clone()), state.now);
        self.controllers.commits.add(grant, submission);
        Ok(())
    }
}

fn lane(state: &State, task: &Task) -> Option<Lane> {
    match task {
        Task::NodeClaim(name) | Task::Batch(name) => {
            let claim = state.cluster.claims.get(name)?;
            let provider = state.provider_for(&claim.spec.node_class)?;
            let launches = matches!(task, Task::Batch(_)) || !(claim.is_launched() || provider.batches);
            Some(if launches { Lane::Launch(provider.id) } else { Lane::Machine(provider.id) })
        }
        Task::UnclaimedNode(name) => {
            let node = state.cluster.nodes.get(name)?;
            state.providers.values().find(|provider| provider.manages(node)).map(|provider| Lane::Machine(provider.id))
        }
        Task::Hold(_) => Some(Lane::Hold),
        Task::SavedRoom(_) => Some(Lane::SavedRoom),
        _ => None,
    }
}
