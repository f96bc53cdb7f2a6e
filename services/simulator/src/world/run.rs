//! The loop, from the first election until the cluster has settled or an invariant is broken.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rand::Rng;
use tenon_model::{Object, keys};

use super::parts::{Event, World};
use crate::invariants::{Invariant, Verdict, Violation, ensure};
use crate::scenario::{Fault, Scenario};
use crate::settled;
use crate::time::{START, millis_after, seconds_after};
use crate::trace::Trace;

/// A settled cluster sees no launch, deletion or eviction for so many seconds. It outlasts Tenon's routine timers.
const QUIET: u64 = 1200;
/// How long after the faults it must have done so. A node whose moves kept failing is left alone for an hour.
const PATIENCE: u64 = 4 * 3600;
/// Far more than any run needs that gets anywhere.
const MOST_TURNS: u32 = 500_000;
const LINES_REPORTED: usize = 25;

#[derive(Debug)]
pub struct Outcome {
    pub seed: u64,
    pub violation: Option<Violation>,
    pub trace: Trace,
    /// The type of each node in the end, sorted.
    pub instance_types: Vec<String>,
    pub machines_bought: u32,
    pub pods_made: u32,
    pub evictions: u32,
    /// By workload: the fewest pods that served, once all had.
    pub least_serving: BTreeMap<String, u32>,
}

impl Outcome {
    /// The seed, what it broke, and the end of its trace.
    pub fn failure(&self) -> Option<String> {
        let Violation { invariant, detail } = self.violation.as_ref()?;
        Some(format!("seed {} breaks {invariant:?}: {detail}\n{}", self.seed, self.trace.tail(LINES_REPORTED)))
    }
}

pub fn run(scenario: &Scenario, seed: u64) -> Outcome {
    let (mut world, mut least_serving) = (World::new(scenario, seed), BTreeMap::new());
    world.log(format!("{:?}", Scenario { instance_types: vec![], script: vec![], ..scenario.clone() }));
    let violation = world.run(&mut least_serving).err();
    violation.iter().for_each(|it| world.log(format!("BROKEN {:?}: {}", it.invariant, it.detail)));
    let mut instance_types: Vec<_> =
        world.api.objects.nodes.values().map(|it| it.labels[keys::INSTANCE_TYPE].clone()).collect();
    instance_types.sort();
    let World { trace, cloud, workloads, evictions, .. } = world;
    Outcome {
        seed,
        violation,
        trace,
        instance_types,
        machines_bought: cloud.bought,
        pods_made: workloads.pods_made,
        evictions,
        least_serving,
    }
}

impl World<'_> {
    fn run(&mut self, least_serving: &mut BTreeMap<String, u32>) -> Verdict {
        let calm = seconds_after(START, self.scenario.calm);
        let (end, mut next_check) = (seconds_after(calm, PATIENCE), calm);
        for _ in 0..MOST_TURNS {
            let leader = self.leader.as_ref().map(|leader| leader.next());
            let times = [
                self.agenda.next(),
                self.controllers_at,
                self.faults.next_end(),
                self.stops_at.filter(|it| *it > self.api.now),
                leader,
            ];
            let now = times.into_iter().flatten().fold(end, Ord::min).max(self.api.now);
            self.advance(now)?;
            if !self.api.changes.is_empty() {
                self.count_serving(least_serving);
                self.publish();
            }
            self.take_turn()?;
            if now >= next_check {
                let verdict = settled::check(&self.api, &self.cloud, &self.workloads);
                let is_quiet = now >= seconds_after(self.last_action, QUIET);
                if now >= end || (is_quiet && verdict.is_ok()) {
                    return verdict.and(ensure(is_quiet, Invariant::Settles, || "nodes still come and go".into()));
                }
                next_check = seconds_after(now, 60).min(end);
            }
        }
        ensure(false, Invariant::Settles, || "it is busy without end".into())
    }

    fn advance(&mut self, now: Timestamp) -> Verdict {
        self.api.now = now;
        for fault in self.faults.expire(now) {
            self.log(format!("{fault:?} ends"));
            self.controllers_at = Some(now);
            self.leader.iter_mut().filter(|_| fault == Fault::BrokenWatch).for_each(|leader| leader.relist(&self.api));
        }
        while let Some(event) = self.agenda.pop(now) {
            if matches!(event, Event::Happening(_) | Event::Calm) {
                self.controllers_at = Some(now);
            }
            match event {
                Event::Happening(happening) => self.happen(happening),
                Event::Uncordon(node) => self.uncordon(&node),
                Event::Calm => self.calm(),
                Event::Election => self.elect(),
                Event::Request(request) => self.arrive(&request)?,
                Event::Response(response) => self
                    .leader_of(response.term)
                    .into_iter()
                    .zip([response])
                    .for_each(|(it, response)| it.receive(*response, now)),
                Event::Plan(term, plan) => {
                    let (has_died, lease) = (self.strikes(Fault::DyingSchedulers, 0.5), plan.lease.clone());
                    if let Some(leader) = self.leader_of(term)
                        && (has_died || leader.core.submit(&leader.state, *plan).is_err())
                    {
                        leader.release(&lease);
                    }
                }
            }
        }
        if self.controllers_at.is_some_and(|time| time <= now) {
            self.kube_scheduler.reconcile(&mut self.api, &mut self.random);
            self.controllers_at =
                self.kubelets.reconcile(&mut self.api, &mut self.cloud, &self.workloads, &self.faults);
            self.workloads.reconcile(&mut self.api, &self.faults);
            self.invariants.last_upset = self.invariants.last_upset.max(self.kubelets.last_loss);
        }
        Ok(())
    }

    /// Tells the leader's watches and Kubernetes' controllers what has changed.
    fn publish(&mut self) {
        let now = self.api.now;
        let soon = millis_after(now, self.random.random_range(5..40));
        self.controllers_at = Some(self.controllers_at.map_or(soon, |time| time.min(soon)));
        for change in std::mem::take(&mut self.api.changes) {
            match &change.object {
                Some(Object::Pod(it)) if !it.shape.belongs_to_node() => {
                    let (node, state) =
                        (it.node_name.as_deref().unwrap_or("no node"), ["unready", "ready"][usize::from(it.ready)]);
                    let state = if it.deleted.is_some() { "stopping" } else { state };
                    self.trace.add_once(now, format!("  {} ({}) is {state} on {node}", it.name(), it.uid));
                }
                Some(Object::Node(it)) => {
                    let [kind, zone] = [keys::INSTANCE_TYPE, keys::ZONE].map(|key| &it.labels[key]);
                    self.trace.add_once(
                        now,
                        format!("  {} is a {kind} in {zone}, owned by {:?}", it.name, self.api.owners.get(&it.name)),
                    );
                }
                _ => {}
            }
            let is_lost = self.faults.has(Fault::BrokenWatch) || self.strikes(Fault::MissedEvents, 0.2);
            let most = if self.strikes(Fault::StaleWatch, 0.2) { 20_000 } else { 30 };
            let arrival = Some(millis_after(now, self.random.random_range(1..most))).filter(|_| !is_lost);
            self.leader.iter_mut().zip([change]).for_each(|(leader, change)| leader.watch(change, now, arrival));
        }
    }

    fn count_serving(&self, least: &mut BTreeMap<String, u32>) {
        for workload in &self.workloads.all {
            let serving = self.api.serving(&workload.name);
            match least.get_mut(&workload.name) {
                Some(least) => *least = serving.min(*least),
                None => least.extend((serving == workload.replicas).then(|| (workload.name.clone(), serving))),
            }
        }
    }
}
