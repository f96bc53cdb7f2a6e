//! Everything that a run consists of.

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_core::Submission;
use tenon_model::{Catalogs, Key, Kind, NodeClass, NodePool, Object};

use crate::api::ApiServer;
use crate::cloud::Cloud;
use crate::faults::Faults;
use crate::invariants::{Invariants, Verdict, Violation};
use crate::kube_scheduler::KubeScheduler;
use crate::kubelets::Kubelets;
use crate::leader::Leader;
use crate::requests::{Request, Response};
use crate::scenario::{Happening, Scenario};
use crate::time::{Agenda, START, seconds_after};
use crate::trace::Trace;
use crate::workloads::Workloads;

pub enum Event {
    Happening(Happening),
    Uncordon(Key),
    Calm,
    Election,
    Request(Box<Request>),
    Response(Box<Response>),
    /// With the term of its lease.
    Plan(u64, Box<Submission>),
}

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub random: StdRng,
    pub agenda: Agenda<Event>,
    /// `None` where nobody would read it.
    pub trace: Option<Trace>,
    /// The first.
    pub violation: Option<Violation>,
    pub faults: Faults,
    pub invariants: Invariants,
    pub api: ApiServer,
    pub cloud: Cloud,
    /// With the NodeOverlays applied.
    pub catalogs: Catalogs,
    pub workloads: Workloads,
    pub kube_scheduler: KubeScheduler,
    pub kubelets: Kubelets,
    /// When Kubernetes' own controllers next look.
    pub controllers_at: Option<Timestamp>,
    pub leader: Option<Leader>,
    pub terms: u64,
    /// The leader dies after so many more writes, stands still for so long at its next write, or is stopping.
    pub crash_in: Option<u32>,
    pub pause: Option<u64>,
    pub stops_at: Option<Timestamp>,
    pub unwritable: Option<Key>,
    /// When Tenon last made or deleted a claim, or stopped a pod, and how many pods it has evicted.
    pub last_action: Timestamp,
    pub evictions: u32,
    pub writes: u32,
    /// The last price that was worked out, with how many machines had been bought and how many ran.
    pub priced: Option<((u32, u32), f64)>,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let (mut api, mut agenda, mut cloud, mut kubelets) = <(ApiServer, Agenda<_>, Cloud, Kubelets)>::default();
        api.now = START;
        for reference in scenario.catalogs.keys().cloned() {
            api.put(Object::NodeClass(NodeClass { reference, generation: 1, ..NodeClass::default() }.into()));
        }
        scenario.objects.iter().for_each(|object| api.put(object.clone()));
        scenario
            .pools
            .iter()
            .for_each(|pool| api.put(Object::NodePool(NodePool { generation: 1, ..pool.clone() }.into())));
        (cloud.catalogs, cloud.boot) = (scenario.catalogs.clone(), scenario.boot);
        kubelets.static_pod = scenario.static_pod;
        agenda.add(START, Event::Election);
        scenario
            .script
            .iter()
            .for_each(|(time, it)| agenda.add(seconds_after(START, *time), Event::Happening(it.clone())));
        Self {
            scenario,
            random: StdRng::seed_from_u64(!seed),
            agenda,
            trace: None,
            violation: None,
            catalogs: tenon_engine::apply_overlays(&api.objects, scenario.catalogs.clone()).0,
            faults: Faults::default(),
            invariants: Invariants::default(),
            workloads: Workloads::new(&mut api, scenario.workloads.clone()),
            api,
            cloud,
            kube_scheduler: KubeScheduler::default(),
            kubelets,
            controllers_at: Some(START),
            leader: None,
            terms: 0,
            crash_in: None,
            pause: None,
            stops_at: None,
            unwritable: None,
            last_action: START,
            evictions: 0,
            writes: 0,
            priced: None,
        }
    }

    pub fn log(&mut self, line: impl FnOnce() -> String) {
        self.trace.iter_mut().zip([line]).for_each(|(trace, line)| trace.add(self.api.now, line()));
    }

    pub fn judge(&mut self, verdict: Verdict) {
        self.violation = self.violation.take().or(verdict.err());
    }

    /// After a change that no object shows.
    pub fn look_at_everything(&mut self) {
        self.api.unseen.workloads.extend(0..self.workloads.all.len());
        self.api.unseen.by_kubelets.extend(self.api.objects.pods.keys().map(|key| (Kind::Pod, key.clone())));
        self.controllers_at = Some(self.api.now);
    }

    /// Ends the term. The next begins so many seconds later.
    pub fn depose(&mut self, why: &str, seconds: u64) {
        if self.leader.take().is_some() {
            self.log(|| format!("the leader {why}"));
            (self.crash_in, self.pause, self.stops_at) = (None, None, None);
            self.agenda.add(seconds_after(self.api.now, seconds), Event::Election);
        }
    }

    pub fn leader_of(&mut self, term: u64) -> Option<&mut Leader> {
        let now = self.api.now;
        let leader = self.leader.as_mut().filter(|leader| leader.term == term)?;
        (leader.state.now, leader.is_due) = (now, true);
        Some(leader)
    }
}
