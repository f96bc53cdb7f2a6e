//! The loop, from the first election until the cluster has settled or an invariant is broken.

use std::collections::BTreeMap;

use tenon_model::keys;

use super::parts::{Event, World};
use crate::invariants::{Invariant, Verdict, Violation, ensure};
use crate::scenario::Scenario;
use crate::settled;
use crate::time::{START, seconds_after};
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
    world.trace = Some(Trace::default());
    world.agenda.add(seconds_after(START, scenario.calm), Event::Calm);
    world.log(|| format!("{:?}", Scenario { catalogs: Default::default(), script: vec![], ..scenario.clone() }));
    let violation = world.run(&mut least_serving).err();
    violation.iter().for_each(|it| world.log(|| format!("BROKEN {:?}: {}", it.invariant, it.detail)));
    let mut instance_types: Vec<_> =
        world.api.objects.nodes.values().map(|it| it.labels[keys::INSTANCE_TYPE].clone()).collect();
    instance_types.sort();
    let World { trace, cloud, workloads, evictions, .. } = world;
    Outcome {
        seed,
        violation,
        trace: trace.unwrap_or_default(),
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
            let now = self.next(end);
            self.step(now);
            self.violation.take().map_or(Ok(()), Err)?;
            self.count_serving(least_serving);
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

    fn count_serving(&self, least: &mut BTreeMap<String, u32>) {
        for (index, workload) in self.workloads.all.iter().enumerate() {
            let serving = self.api.pods.serving(index);
            match least.get_mut(&workload.name) {
                Some(least) => *least = serving.min(*least),
                None => least.extend((serving == workload.replicas).then(|| (workload.name.clone(), serving))),
            }
        }
    }
}
