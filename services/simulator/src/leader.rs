//! One term of a leader: the real core, its watches, and schedulers that run the real engine.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_core::effect::{Reply, Report, Task, WorkKind};
use tenon_core::provider::Provider;
use tenon_core::{Core, Grant, Settings, State, Submission};
use tenon_engine::{Input, Options};
use tenon_model::duration::between;
use tenon_model::{Catalogs, Key, Kind, Plan, Scope};

use crate::api::{ApiServer, Stored};
use crate::requests::{Request, Response};
use crate::scenario::Scenario;
use crate::time::{Agenda, seconds_after};

const RELIST_INTERVAL: u64 = 600;
/// The longest from a decision to its last call, in seconds.
const DECISION_AGE: u64 = 15;
/// For so many seconds a search that found nothing is not repeated on the same state. Here no catalogue changes.
const SAME_ANSWER: u64 = 1800;
const WORKERS: usize = 2;
const WATCHED: [Kind; 16] = {
    use Kind::*;
    [
        NodePool,
        NodeClass,
        NodeClaim,
        Node,
        Pod,
        DaemonSet,
        Deployment,
        ReplicaSet,
        StatefulSet,
        Pdb,
        Namespace,
        Commitment,
        DeviceClass,
        ResourceSlice,
        ResourceClaim,
        ResourceClaimTemplate,
    ]
};

pub struct Leader {
    pub term: u64,
    pub state: State,
    pub core: Core,
    /// It has had an input since its last turn.
    pub is_due: bool,
    /// Each event with when it came about.
    events: Agenda<(Timestamp, Stored)>,
    /// By kind: when its last event arrives. A watch keeps the order.
    last_event: BTreeMap<Kind, Timestamp>,
    missed_since: Option<Timestamp>,
    relist_at: Timestamp,
    /// Its recent turns that lacked an event, each with the time of the oldest such.
    blind: VecDeque<(Timestamp, Timestamp)>,
    calls: BTreeMap<u64, (Task, Vec<Option<Reply>>)>,
    groups: u64,
    options: Options,
    idle_workers: Vec<Key>,
    /// By lease.
    busy_workers: BTreeMap<Key, Key>,
    /// The last search, if it found nothing: its state and scope, and until when it holds.
    fruitless: Option<((u64, Scope), Timestamp, Plan)>,
    search_pause: u64,
    paused_until: Timestamp,
}

#[derive(Default)]
pub struct Turn {
    pub requests: Vec<Request>,
    pub reports: Vec<Report>,
    pub plans: Vec<Submission>,
}

impl Leader {
    pub fn new(term: u64, seed: u64, api: &ApiServer, provider: Provider, scenario: &Scenario) -> Self {
        let mut state = State::default();
        state.static_capacity = true;
        state.providers.insert(provider.id, provider);
        let mut leader = Self {
            term,
            state,
            core: Core::new(Settings::default(), seed, api.now),
            is_due: true,
            events: Agenda::default(),
            last_event: BTreeMap::new(),
            missed_since: None,
            relist_at: api.now,
            blind: VecDeque::new(),
            calls: BTreeMap::new(),
            groups: 0,
            idle_workers: (0..scenario.schedulers * WORKERS).map(|it| format!("s{}", it / WORKERS).into()).collect(),
            busy_workers: BTreeMap::new(),
            fruitless: None,
            search_pause: scenario.search_pause,
            paused_until: api.now,
            options: scenario.options,
        };
        leader.relist(api);
        leader
    }

    /// With no time of arrival, the event is lost.
    pub fn watch(&mut self, change: Stored, now: Timestamp, arrival: Option<Timestamp>) {
        match arrival {
            Some(arrival) => {
                let last = self.last_event.entry(change.kind).or_default();
                *last = arrival.max(*last);
                self.events.add(*last, (now, change));
            }
            None => _ = self.missed_since.get_or_insert(now),
        }
    }

    pub fn relist(&mut self, api: &ApiServer) {
        self.note_blindness(api.now);
        self.state.now = api.now;
        for kind in WATCHED {
            for key in api.objects.keys(kind).cloned().chain(self.state.keys(kind)) {
                self.state.observe(api.get(kind, &key).into(), Some(self.state.clock));
            }
        }
        (self.missed_since, self.relist_at, self.is_due) = (None, seconds_after(api.now, RELIST_INTERVAL), true);
    }

    pub fn receive(&mut self, response: Response, now: Timestamp) {
        (self.state.now, self.is_due) = (now, true);
        response.seen.into_iter().for_each(|stored| self.state.observe(stored.into(), response.listed_at));
        let (group, index) = response.slot;
        self.calls.entry(group).and_modify(|(_, replies)| replies[index] = Some(response.reply));
    }

    /// A worker has given up its lease, or has had the outcome of its plan.
    pub fn release(&mut self, lease: &Key) {
        self.core.release(&self.state, lease);
        self.idle_workers.extend(self.busy_workers.remove(lease));
        self.is_due = true;
    }

    pub fn hand_over(&mut self) {
        self.calls.clear();
        self.core.hand_over(&self.state);
        self.is_due = true;
    }

    pub fn next(&self) -> Timestamp {
        let work = self.core.next_work(&self.state).filter(|_| !self.idle_workers.is_empty());
        let now = self.is_due.then_some(Timestamp::MIN);
        [now, work, self.core.next_wake(), self.events.next()].into_iter().flatten().fold(self.relist_at, Ord::min)
    }

    fn note_blindness(&mut self, now: Timestamp) {
        let oldest = self.events.iter().map(|(time, _)| *time).chain(self.missed_since).min();
        self.blind.extend(oldest.filter(|time| between(*time, now).as_secs() > 0).map(|time| (now, time)));
        while self.blind.pop_front_if(|(time, _)| seconds_after(*time, DECISION_AGE) < now).is_some() {}
    }

    pub fn turn(&mut self, api: &ApiServer, catalogs: &Catalogs, is_live: bool) -> Turn {
        let (now, mut turn) = (api.now, Turn::default());
        self.note_blindness(now);
        if self.relist_at <= now {
            self.relist(api);
        }
        (self.state.now, self.state.is_live, self.is_due) = (now, is_live, false);
        while let Some((_, stored)) = self.events.pop(now) {
            self.state.observe(stored.into(), None);
        }
        self.observe();
        for (_, (task, replies)) in self.calls.extract_if(.., |_, (_, replies)| replies.iter().all(Option::is_some)) {
            self.core.answer(&mut self.state, &task, replies.into_iter().flatten().collect());
        }
        let output = self.core.run(&mut self.state);
        self.observe();
        let seen = self.blind.iter().map(|(_, time)| *time).fold(now, Ord::min);
        let known_until = seen - jiff::SignedDuration::from_secs(DECISION_AGE as i64);
        for (task, calls) in output.calls {
            self.groups += 1;
            self.calls.insert(self.groups, (task, vec![None; calls.len()]));
            let request = |(index, call)| Request::new(&self.state, self.term, (self.groups, index), call, known_until);
            turn.requests.extend(calls.into_iter().enumerate().map(request));
        }
        for report in &output.reports {
            if let Report::Committed { lease, .. } = report {
                self.release(lease);
            }
        }
        while let Some(grant) = self.core.grant(&self.state, &self.idle_workers) {
            let worker = self.idle_workers.iter().position(|name| *name == grant.scheduler).expect("it was idle");
            self.busy_workers.insert(grant.id.clone(), self.idle_workers.remove(worker));
            turn.plans.push(self.solve(grant, catalogs));
        }
        Turn { reports: output.reports, ..turn }
    }

    fn observe(&mut self) {
        self.state.take_changes().iter().for_each(|change| self.core.observe(&self.state, change));
    }

    fn solve(&mut self, grant: Grant, catalogs: &Catalogs) -> Submission {
        let (now, asked, is_search) = (self.state.now, (grant.sequence, grant.scope), grant.kind == WorkKind::Disrupt);
        let submission =
            |plan| Submission { lease: grant.id, sequence: Some(grant.sequence), plan, ..Submission::default() };
        if let Some((.., plan)) =
            self.fruitless.as_ref().filter(|(known, until, _)| is_search && *known == asked && now < *until)
        {
            return submission(plan.clone());
        }
        if is_search && now < self.paused_until {
            return submission(Plan { recheck: Some(self.paused_until), ..Plan::default() });
        }
        let (engine, scope) = (if is_search { tenon_engine::disrupt } else { tenon_engine::provision }, &asked.1);
        let narrowed = (*scope != Scope::default()).then(|| scope.narrow(Arc::new(self.state.cluster.clone())));
        let cluster = narrowed.as_deref().unwrap_or(&self.state.cluster);
        let mut plan = engine(Input { cluster, catalogs, now, seed: 0, options: self.options });
        scope.trim(&mut plan);
        if is_search && plan.moves.is_empty() {
            let until = plan.recheck.unwrap_or(Timestamp::MAX).min(seconds_after(now, SAME_ANSWER));
            self.paused_until = seconds_after(now, self.search_pause);
            self.fruitless = Some((asked, until, plan.clone()));
        }
        submission(plan)
    }
}
