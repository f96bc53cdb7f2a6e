//! Everything that a run consists of.

use std::sync::Arc;

use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_core::Submission;
use tenon_engine::testing::node_class;
use tenon_model::{Catalog, Catalogs, Key, NodeClass, NodePool, Object};

use crate::api::ApiServer;
use crate::cloud::Cloud;
use crate::faults::Faults;
use crate::invariants::Invariants;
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
    pub trace: Trace,
    pub faults: Faults,
    pub invariants: Invariants,
    pub api: ApiServer,
    pub cloud: Cloud,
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
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let (mut api, mut agenda, mut cloud, mut kubelets) = <(ApiServer, Agenda<_>, Cloud, Kubelets)>::default();
        api.now = START;
        api.put(Object::NodeClass(NodeClass { reference: node_class(), generation: 1, ..NodeClass::default() }.into()));
        scenario
            .pools
            .iter()
            .for_each(|pool| api.put(Object::NodePool(NodePool { generation: 1, ..pool.clone() }.into())));
        (cloud.types, cloud.longest_boot) = (scenario.instance_types.clone(), scenario.longest_boot);
        kubelets.static_pod = scenario.static_pod;
        agenda.add(START, Event::Election);
        scenario
            .script
            .iter()
            .for_each(|(time, it)| agenda.add(seconds_after(START, *time), Event::Happening(it.clone())));
        agenda.add(seconds_after(START, scenario.calm), Event::Calm);
        let catalog = Catalog { instance_types: scenario.instance_types.clone(), ..Catalog::default() };
        Self {
            scenario,
            random: StdRng::seed_from_u64(!seed),
            agenda,
            trace: Trace::default(),
            faults: Faults::default(),
            invariants: Invariants::default(),
            workloads: Workloads::new(&mut api, scenario.workloads.clone(), scenario.daemon),
            api,
            cloud,
            catalogs: [(node_class(), Arc::new(catalog))].into(),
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
        }
    }

    pub fn log(&mut self, line: String) {
        self.trace.add(self.api.now, line);
    }

    /// Ends the term. The next begins so many seconds later.
    pub fn depose(&mut self, why: &str, seconds: u64) {
        if self.leader.take().is_some() {
            self.log(format!("the leader {why}"));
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
