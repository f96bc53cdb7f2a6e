//! A run with no faults, for what it costs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_engine::Input;
use tenon_model::duration::between;

use super::parts::World;
use crate::invariants::Violation;
use crate::scenario::Scenario;
use crate::time::{START, seconds_after};

/// The part of a run that is measured, in seconds.
#[derive(Debug, Clone, Copy)]
pub struct Period {
    pub start: u64,
    pub end: u64,
    pub sample_every: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bill {
    /// Dollars. A machine is paid for from its launch until it is told to stop.
    pub cost: f64,
    pub evictions: u32,
    pub launches: u32,
    /// Summed over the pods that had no node.
    pub waiting_pod_seconds: f64,
    /// Of Tenon's, to the API server.
    pub writes: u32,
    /// The pods that have no node in the end.
    pub unbound: u32,
    pub samples: Vec<Sample>,
    pub violation: Option<Violation>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sample {
    /// Dollars an hour.
    pub price: f64,
    pub machines: u32,
    pub wanted_pods: u32,
    pub running_pods: u32,
    pub evictions: u32,
}

/// `progress` is told of each sample, with the share of the period that is over.
pub fn bill(scenario: &Scenario, period: Period, seed: u64, mut progress: impl FnMut(f64)) -> Bill {
    let (mut world, mut bill) = (World::new(scenario, seed), Bill::default());
    world.run_until(seconds_after(START, period.start), &mut Bill::default());
    let (bought, evictions, writes) = (world.cloud.bought, world.evictions, world.writes);
    for time in (period.start..period.end).step_by(period.sample_every.max(1) as usize) {
        let time = period.end.min(time + period.sample_every.max(1));
        world.run_until(seconds_after(START, time), &mut bill);
        bill.samples.push(Sample {
            price: world.price(),
            machines: world.cloud.live,
            wanted_pods: world.workloads.wanted(),
            running_pods: world.api.pods.running,
            evictions: world.evictions - evictions,
        });
        progress((time - period.start) as f64 / (period.end - period.start) as f64);
    }
    Bill {
        evictions: world.evictions - evictions,
        launches: world.cloud.bought - bought,
        writes: world.writes - writes,
        unbound: world.api.pods.unbound.len() as u32,
        violation: world.violation,
        ..bill
    }
}

impl World<'_> {
    /// Dollars an hour, with NodeOverlays, commitments and the cost of each node.
    fn price(&mut self) -> f64 {
        let machines = (self.cloud.bought, self.cloud.live);
        if self.priced.is_none_or(|(known, _)| known != machines) {
            let claims: BTreeMap<_, _> = self.api.objects.claims.values().map(|it| (&it.uid, &**it)).collect();
            let live = self.cloud.machines.values().map(|it| &it.instance).filter(|it| !it.is_terminating);
            let input = Input {
                cluster: &self.api.objects,
                catalogs: &self.catalogs,
                now: self.api.now,
                seed: 0,
                options: self.scenario.options,
            };
            let bill = tenon_engine::Bill::of(
                input,
                live.map(|it| (&*it.provider_id, &it.labels, claims.get(&it.claim_uid).copied())),
            );
            self.priced = Some((machines, bill.total()));
        }
        self.priced.map_or(0.0, |(_, price)| price)
    }

    /// Leaves what happens at `end` itself for later.
    fn run_until(&mut self, end: Timestamp, bill: &mut Bill) {
        loop {
            let now = self.next(end);
            let seconds = between(self.api.now, now).as_secs_f64();
            bill.cost += self.price() * seconds / 3600.0;
            bill.waiting_pod_seconds += self.api.pods.unbound.len() as f64 * seconds;
            if now >= end {
                return self.api.now = end;
            }
            self.step(now);
        }
    }
}
