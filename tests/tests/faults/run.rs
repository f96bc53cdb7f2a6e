//! One seed, from an empty cluster to the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon::control_plane::ControlPlane;
use tenon_model::keys;
use tenon_tests::objects::instance_type;
use tenon_tests::tenant::Tenant;
use tenon_tests::{Json, PATIENCE, Role, Setup, View, World};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::invariants::{self, Licence, is_at_rest};
use crate::plan::{Change, Fault, Plan, Weather};
use crate::scenario::Goal;
use crate::storm::Storm;

const POLL: Duration = Duration::from_millis(250);
/// Longer than a node's calm before consolidation, and than the pause between rounds of provisioning.
const QUIET: Duration = Duration::from_secs(12);
const NOT_READY: &str = "tenon.dev/fault-not-ready";

pub struct Outcome<'a> {
    pub plan: &'a Plan,
    pub passed: bool,
    pub hits: BTreeMap<Fault, usize>,
    pub crashed_after: BTreeSet<String>,
    step_seconds: Vec<u64>,
    machines: usize,
}

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub tenant: Tenant,
    pub licence: Licence,
    outcome: Outcome<'a>,
}

/// A step's faults, and what must be undone when they end.
pub struct Raging {
    weather: Weather,
    storm: Arc<Mutex<Storm>>,
    blows: mpsc::UnboundedReceiver<Fault>,
    paused: Option<usize>,
    not_ready: Option<String>,
}

pub async fn run<'a>(plane: &Arc<ControlPlane>, plan: &'a Plan) -> Outcome<'a> {
    let mut setup = Setup {
        instance_types: vec![instance_type("S", 2, 8, 0.1)],
        cluster_states: if plan.has(Fault::PausedLeader) { 2 } else { 1 },
        ..crate::setup()
    };
    let has_orphans =
        plan.change == Change::Restore || plan.has(Fault::ProviderLists) || plan.has(Fault::ProviderNonsense);
    setup.cluster_state_flags.push(if has_orphans { "--orphan-grace-period=6s" } else { "--orphan-grace-period=30s" });
    setup.env.extend([("TOKIO_WORKER_THREADS", "1".into()), ("NODE_LEASE_RENEW_SECONDS", "600".into())]);
    let tenant = Tenant::start(plane, &format!("seed-{}", plan.seed), setup).await;
    let (hits, crashed_after, step_seconds) = Default::default();
    let outcome = Outcome { plan, passed: false, hits, crashed_after, step_seconds, machines: 0 };
    let mut run = Run { plan, tenant, licence: Licence::default(), outcome };

    run.outcome.passed = AssertUnwindSafe(run.play()).catch_unwind().await.is_ok();
    run.outcome.machines = run.world().read(|view| view.ever("Node"));
    if !run.outcome.passed {
        run.print_log();
    }
    run.tenant.leave().await;
    run.outcome
}

impl Run<'_> {
    pub fn world(&self) -> &World {
        &self.tenant.world
    }

    async fn play(&mut self) {
        self.grow().await;
        self.replace().await;
        self.shrink().await;

        let comings_and_goings = |view: &View| {
            let lasting = view.history().filter(|change| ["Node", "NodeClaim", "Pod"].contains(&change.kind));
            lasting.filter(|change| change.added || change.object.is("DisruptionReason")).count()
        };
        let before = self.world().read(comings_and_goings);
        sleep(QUIET).await;
        self.check_invariants();
        self.world().check("nothing more changes", |view| is_at_rest(view) && comings_and_goings(view) == before);

        let instances = self.world().services.instances().await;
        let machines: BTreeSet<_> = instances.iter().map(|instance| instance.provider_id.as_str()).collect();
        self.world().check("each machine has a claim, and each claim a machine", |view| {
            view.claims().iter().filter_map(|claim| claim["status"]["providerID"].as_str()).collect::<BTreeSet<_>>()
                == machines
        });
    }

    fn check_invariants(&self) {
        if let Err(broken) = self.world().read(|view| invariants::check(view, &self.licence)) {
            panic!("seed {}: {broken}", self.plan.seed);
        }
    }

    pub async fn begin_storm(&mut self) -> Raging {
        let weather = self.plan.weather[self.outcome.step_seconds.len()];
        let (storm, blows) = Storm::begin(&self.tenant, weather);
        if weather.has(Fault::Outage) {
            self.tenant.api.expire_watches();
        }
        if weather.has(Fault::Undecodable) {
            self.restart_cluster_state().await;
        }
        // While a kubelet reports, Tenon does not even ask whether its machine has gone.
        let mut nodes = self.world().names("Node");
        // A ReplicaSet that shrinks would remove the protected pod first if it were not Ready.
        let protected = self.licence.protected.as_deref().unwrap_or_default();
        self.world().read(|view| nodes.retain(|node| node != view.get("Pod", protected).node_name()));
        let not_ready = nodes.pop().filter(|_| weather.has(Fault::ProviderLists));
        if let Some(node) = &not_ready {
            self.annotate("Node", node, NOT_READY, "true".into()).await;
        }
        Raging { weather, storm, blows, paused: None, not_ready }
    }

    /// Lets the faults run their course, ends them, and waits for the goal.
    pub async fn ride_out(&mut self, mut raging: Raging, goal: Goal) {
        let (began, weather) = (Instant::now(), raging.weather);
        loop {
            if let Ok(Some(fault)) = timeout(POLL, raging.blows.recv()).await {
                self.strike(fault, &mut raging).await;
            }
            // A companion can hide every chance from the fault that it comes with.
            let has_struck = raging.storm.lock().hits.contains_key(&weather.fault);
            let is_over = self.has_reached(&goal).await || began.elapsed() > weather.length;
            if is_over && (has_struck || weather.companion.is_some()) {
                break;
            }
            assert!(began.elapsed() < PATIENCE, "seed {}: {weather} had no chance to strike", self.plan.seed);
        }
        self.end_storm(raging).await;

        let ended = Instant::now();
        while !self.has_reached(&goal).await {
            if ended.elapsed() > PATIENCE {
                self.check_invariants();
                panic!("seed {}: {goal:?} was not reached after {weather}\n{}", self.plan.seed, self.world().report());
            }
            sleep(POLL).await;
        }
        self.check_invariants();
        self.outcome.step_seconds.push(began.elapsed().as_secs());
    }

    /// Also spares the run the minutes for which a node is left alone once its move was rolled back.
    async fn has_reached(&self, goal: &Goal) -> bool {
        for name in self.world().names("NodeClaim") {
            if self.world().read(|view| !view.get("NodeClaim", &name).annotation(keys::RETRY_AFTER).is_empty()) {
                self.annotate("NodeClaim", &name, keys::RETRY_AFTER, Value::Null).await;
            }
        }
        self.world().read(|view| goal.is_reached(view, &self.tenant.name))
    }

    async fn strike(&mut self, fault: Fault, raging: &mut Raging) {
        match fault {
            Fault::CrashAfterWrites => self.restart_cluster_state().await,
            Fault::ServiceCrashes => {
                [Role::Provider, Role::Scheduler].into_iter().for_each(|role| self.tenant.kill(role));
                self.tenant.world.services.start();
            }
            Fault::PausedLeader => {
                let leader = self.until_a_replica_reports("tenon_leader", 0..2).await;
                self.tenant.world.services.process(Role::ClusterState, leader).signal(Signal::SIGSTOP);
                raging.paused = Some(leader);
            }
            Fault::ApiServerRestart => {
                raging.storm.lock().refuse_writes = true;
                self.world().plane.restart_api_server().await.unwrap();
                self.tenant.world.watch_afresh().await;
                raging.storm.lock().refuse_writes = false;
            }
            other => unreachable!("{other:?} is done to messages"),
        }
    }

    async fn end_storm(&mut self, mut raging: Raging) {
        Storm::end(&self.tenant);
        // A write that is to be the last before a crash may not have been answered yet.
        self.tenant.api.settle().await;
        while let Ok(Some(fault)) = timeout(POLL, raging.blows.recv()).await {
            self.strike(fault, &mut raging).await;
        }
        if let Some(paused) = raging.paused {
            self.until_a_replica_reports("tenon_leader", 1 - paused..2 - paused).await;
            self.tenant.world.services.process(Role::ClusterState, paused).signal(Signal::SIGCONT);
            self.licence.late_commits += 1;
        }
        if [Fault::DroppedEvents, Fault::Undecodable].iter().any(|fault| raging.weather.has(*fault)) {
            self.tenant.api.expire_watches();
        }
        if let Some(node) = &raging.not_ready {
            self.annotate("Node", node, NOT_READY, Value::Null).await;
        }
        raging.storm.lock().over.cancel();
        if raging.paused.is_some() {
            self.until_late_claims_show().await;
        }
        let mut storm = raging.storm.lock();
        storm.hits.iter().for_each(|(fault, hits)| *self.outcome.hits.entry(*fault).or_default() += hits);
        self.outcome.crashed_after.append(&mut storm.crashed_after);
    }

    async fn until_late_claims_show(&self) {
        sleep(POLL * 4).await;
        self.tenant.api.settle().await;
        for claim in self.tenant.list("NodeClaim").await {
            let is_seen = |view: &View| view.first("NodeClaim", |it| it.object.name() == claim.name_any()).is_some();
            self.world().until("the view has every claim", is_seen).await;
        }
    }

    /// By SIGKILL. The Lease is then freed, which is all that waiting for it would do.
    pub async fn restart_cluster_state(&mut self) {
        self.tenant.kill(Role::ClusterState);
        self.tenant.api.settle().await;
        let leases = Api::<Lease>::namespaced(self.world().client.clone(), &self.tenant.name);
        let free = Patch::Merge(json!({"spec": {"holderIdentity": ""}}));
        leases.patch("karpenter-leader-election", &PatchParams::default(), &free).await.unwrap();
        self.tenant.world.services.start();
    }

    /// Waits for a gauge to be 1 on one of these replicas of cluster-state, and returns which.
    pub async fn until_a_replica_reports(&self, gauge: &str, replicas: Range<usize>) -> usize {
        let began = Instant::now();
        for index in replicas.cycle().take_while(|_| began.elapsed() < PATIENCE) {
            if self.world().services.metric(Role::ClusterState, index, gauge, "").await == Some(1.0) {
                return index;
            }
            sleep(POLL).await;
        }
        panic!("seed {}: waited in vain for {gauge}\n{}", self.plan.seed, self.world().report());
    }

    /// Unless the object has gone.
    async fn annotate(&self, kind: &str, name: &str, key: &str, value: Value) {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        match self.world().api(kind).patch(name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            other => drop(other.unwrap()),
        }
    }

    fn print_log(&self) {
        for index in 0..self.world().services.setup.cluster_states {
            let file = self.world().plane.dir().join(&self.tenant.name).join(format!("ClusterState-{index}.log"));
            println!("--- {}\n{}", file.display(), std::fs::read_to_string(&file).unwrap_or_default());
        }
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { seed, change, weather: [grow, replace, shrink], .. } = self.plan;
        let verdict = if self.passed { "passed" } else { "FAILED" };
        write!(f, "seed {seed} {verdict}: grow under {grow}, {change:?} under {replace}, shrink under {shrink}; ")?;
        write!(f, "{} machines, steps of {:?} s", self.machines, self.step_seconds)
    }
}
