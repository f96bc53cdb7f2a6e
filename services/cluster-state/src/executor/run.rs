//! The loop: inputs into the core, and its effects out.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_core::effect::{Call, Reply, Report, Task};
use tenon_core::provider::Provider;
use tenon_core::{Change, Core, Settings, State};
use tenon_model::duration::between;
use tokio::sync::{Notify, mpsc};
use tokio::task::{JoinError, JoinSet};
use tracing::{Instrument, Span};

use super::calls::{Calls, Clients};
use super::inbox::{Inbox, Input};
use super::leases::Leases;
use super::reports::Reports;
use super::timeline::Timeline;
use crate::mirror::Subscription;

/// Of one task.
const CALLS_AT_ONCE: usize = 32;
/// Timers go by the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

pub struct Executor {
    pub inbox: Inbox,
    core: Core,
    calls: Arc<Calls>,
    reports: Reports,
    leases: Leases,
    timeline: Timeline,
    inputs: mpsc::UnboundedReceiver<Input>,
    /// What has happened since the core last ran.
    received: Vec<Input>,
    answered: Vec<(Task, Vec<Reply>)>,
    changes: Arc<(Mutex<Vec<Change>>, Notify)>,
    under_way: JoinSet<(Task, Vec<Reply>)>,
    /// As the core last saw them.
    providers: Vec<Provider>,
    _subscription: Subscription,
}

impl Executor {
    pub fn new(settings: Settings, calls: Calls, reports: Reports) -> Self {
        let (sender, inputs) = mpsc::unbounded_channel();
        let changes = Arc::<(Mutex<Vec<Change>>, Notify)>::default();
        let noted = changes.clone();
        let subscription = calls.mirror.subscribe(move |_, change| {
            noted.0.lock().push(change.clone());
            noted.1.notify_one();
        });
        Self {
            inbox: Inbox { term: calls.term.clone(), sender },
            core: Core::new(settings, rand::random(), Timestamp::now()),
            calls: calls.into(),
            reports,
            leases: Leases::default(),
            timeline: Timeline::default(),
            inputs,
            received: vec![],
            answered: vec![],
            changes,
            under_way: JoinSet::new(),
            providers: vec![],
            _subscription: subscription,
        }
    }

    /// Runs until `is_done`, and loses nothing if it is cancelled. It fails if a call has panicked.
    pub async fn run(&mut self, is_done: fn(&Core) -> bool) -> Result<(), JoinError> {
        let mirror = self.calls.mirror.clone();
        let mut standing = mirror.standing();
        loop {
            while let Some(answered) = self.under_way.try_join_next() {
                self.answered.push(answered?);
            }
            let next = mirror.update(|state| self.turn(state));
            if is_done(&self.core) {
                return Ok(());
            }
            let pause = next.map_or(LONGEST_SLEEP, |time| between(Timestamp::now(), time).min(LONGEST_SLEEP));
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                _ = self.inputs.recv_many(&mut self.received, usize::MAX) => {}
                Some(answered) = self.under_way.join_next() => self.answered.push(answered?),
                () = self.changes.1.notified() => {}
                _ = standing.changed() => {}
                () = std::future::ready(()), if pause.is_zero() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Drops all that is under way, and has the core lift its marks through `clients`, which the term does not fence.
    pub async fn hand_over(&mut self, clients: &Clients) -> Result<(), JoinError> {
        self.under_way.shutdown().await;
        self.answered.clear();
        Arc::make_mut(&mut self.calls).clients = clients.clone();
        self.calls.mirror.update(|state| self.core.hand_over(state));
        self.run(Core::is_idle).await
    }

    /// Returns when the core next has something to do.
    fn turn(&mut self, state: &mut State) -> Option<Timestamp> {
        for change in std::mem::take(&mut *self.changes.0.lock()) {
            self.core.observe(state, &change);
            self.timeline.observe(state, &change);
        }
        if !state.providers.values().eq(&self.providers) {
            self.providers = state.providers.values().cloned().collect();
            self.core.wake_all(state);
        }
        for (task, replies) in self.answered.drain(..) {
            self.core.answer(state, &task, replies);
        }
        for input in self.received.drain(..) {
            match input {
                Input::Wait { scheduler, reply } => self.leases.waiting.push((scheduler, reply)),
                Input::Release(id) => self.leases.release(&mut self.core, state, &id),
                Input::Submit(submission, commit) => self.leases.submit(&mut self.core, state, *submission, commit),
                Input::Notice(provider, notice) => self.core.notify(state, provider, *notice),
            }
        }
        let output = self.core.run(state);
        for report in output.reports {
            if let Report::Committed { lease, created, dropped } = &report {
                self.leases.committed(lease, created, dropped);
            }
            self.reports.record(report);
        }
        output.calls.into_iter().for_each(|(task, calls)| self.spawn(state, task, calls));
        let work = self.leases.grant(&mut self.core, state, &self.inbox);
        work.into_iter().chain(self.core.next_wake()).min()
    }

    fn spawn(&mut self, state: &State, task: Task, calls: Vec<Call>) {
        let span = match &task {
            Task::Commit(lease) => self.leases.commit_span(lease),
            task => self.timeline.of_task(state, task),
        };
        let (span, steers) = (span.unwrap_or_else(Span::none), matches!(task, Task::Hints | Task::Hold(_)));
        let traced = |call| (self.timeline.of_call(state, &call).unwrap_or_else(|| span.clone()), call);
        let (calls, through): (Vec<_>, _) = (calls.into_iter().map(traced).collect(), self.calls.clone());
        self.under_way.spawn(async move {
            let each = calls.into_iter().enumerate().map(move |(index, (span, call))| {
                let through = through.clone();
                async move { (index, through.make(call, steers).await) }.instrument(span).boxed()
            });
            let mut replies: Vec<_> = stream::iter(each).buffer_unordered(CALLS_AT_ONCE).collect().await;
            replies.sort_by_key(|(index, _)| *index);
            (task, replies.into_iter().map(|(_, reply)| reply).collect())
        });
    }
}
