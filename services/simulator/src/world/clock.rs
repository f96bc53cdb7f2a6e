//! Lets time pass, from one thing that happens to the next.

use jiff::Timestamp;
use rand::Rng;
use tenon_model::{Object, keys};

use super::parts::{Event, World};
use crate::api::Stored;
use crate::scenario::Fault;
use crate::time::millis_after;

impl World<'_> {
    /// When something next happens, or else `end`.
    pub fn next(&self, end: Timestamp) -> Timestamp {
        let (leader, stop) =
            (self.leader.as_ref().map(|leader| leader.next()), self.stops_at.filter(|it| *it > self.api.now));
        let times = [self.agenda.next(), self.controllers_at, self.faults.next_end(), stop, leader];
        times.into_iter().flatten().fold(end, Ord::min).max(self.api.now)
    }

    pub fn step(&mut self, now: Timestamp) {
        self.advance(now);
        if !self.api.changes.is_empty() {
            self.publish();
        }
        self.take_turn();
    }

    fn advance(&mut self, now: Timestamp) {
        self.api.now = now;
        for fault in self.faults.expire(now) {
            self.log(|| format!("{fault:?} ends"));
            self.look_at_everything();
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
                Event::Request(request) => self.arrive(&request),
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
            let scheduler = self.kube_scheduler.reconcile(&mut self.api, &mut self.random);
            let kubelets = self.kubelets.reconcile(&mut self.api, &mut self.cloud, &self.workloads, &self.faults);
            self.controllers_at = scheduler.into_iter().chain(kubelets).min();
            self.workloads.reconcile(&mut self.api, &self.faults);
            self.invariants.last_upset = self.invariants.last_upset.max(self.kubelets.last_loss);
        }
    }

    /// Tells the leader's watches and Kubernetes' controllers what has changed.
    fn publish(&mut self) {
        let now = self.api.now;
        let soon = millis_after(now, self.random.random_range(5..40));
        self.controllers_at = Some(self.controllers_at.map_or(soon, |time| time.min(soon)));
        for change in std::mem::take(&mut self.api.changes) {
            self.trace_change(&change);
            let is_lost = self.faults.has(Fault::BrokenWatch) || self.strikes(Fault::MissedEvents, 0.2);
            let most = if self.strikes(Fault::StaleWatch, 0.2) { 20_000 } else { 30 };
            let arrival = Some(millis_after(now, self.random.random_range(1..most))).filter(|_| !is_lost);
            self.leader.iter_mut().zip([change]).for_each(|(leader, change)| leader.watch(change, now, arrival));
        }
    }

    fn trace_change(&mut self, change: &Stored) {
        let Some(trace) = &mut self.trace else { return };
        let line = match &change.object {
            Some(Object::Pod(it)) if !it.shape.belongs_to_node() => {
                let state = if it.deleted.is_some() { "stopping" } else { ["unready", "ready"][usize::from(it.ready)] };
                format!("  {} ({}) is {state} on {}", it.name(), it.uid, it.node_name.as_deref().unwrap_or("no node"))
            }
            Some(Object::Node(it)) => {
                let [kind, zone] = [keys::INSTANCE_TYPE, keys::ZONE].map(|key| &it.labels[key]);
                format!("  {} is a {kind} in {zone}, owned by {:?}", it.name, self.api.owners.get(&it.name))
            }
            _ => return,
        };
        trace.add_once(self.api.now, line);
    }
}
