//! The leader's turns, and what becomes of its calls on the way.

use std::sync::Arc;

use jiff::Timestamp;
use rand::Rng;
use tenon_core::effect::{Call, CloudCall, Error, Report, Severity, Subject};
use tenon_core::provider::{ClassKind, Provider};
use tenon_model::timeouts::LEASE;
use tenon_model::{Object, Pod};

use super::parts::{Event, World};
use crate::cloud::Moment;
use crate::invariants::{Invariant, Verdict, ensure};
use crate::leader::Leader;
use crate::patch;
use crate::requests::{Request, Response, api_error};
use crate::scenario::Fault;
use crate::time::{millis_after, seconds_after};

impl World<'_> {
    pub fn elect(&mut self) {
        self.terms += 1;
        let term = self.terms;
        self.log(|| format!("term {term} begins"));
        let (kinds, batches) = (self.scenario.catalogs.keys().map(ClassKind::of).collect(), self.scenario.batches);
        let provider = Provider { kinds, batches, checks_drift: true, ..Provider::default() };
        let mut leader = Leader::new(self.terms, self.random.random(), &self.api, provider.clone(), self.scenario);
        self.cloud.notices.values().for_each(|notice| leader.core.notify(&leader.state, provider.id, notice.clone()));
        self.leader = Some(leader);
    }

    /// Whether a fault is in force, and hits this time.
    pub fn strikes(&mut self, fault: Fault, chance: f64) -> bool {
        self.faults.has(fault) && self.random.random_bool(chance)
    }

    fn after_latency(&mut self) -> Timestamp {
        let most = if self.strikes(Fault::SlowCalls, 0.5) { 2000 } else { 20 };
        millis_after(self.api.now, self.random.random_range(1..most))
    }

    pub fn take_turn(&mut self) {
        let (now, is_live) = (self.api.now, !self.faults.has(Fault::BrokenWatch));
        let Some(leader) = self.leader.as_mut().filter(|leader| leader.next() <= now) else { return };
        let (turn, term, is_idle) =
            (leader.turn(&self.api, &self.catalogs, is_live), leader.term, leader.core.is_idle());
        turn.reports.iter().for_each(|report| self.note(report));
        let writes = turn.requests.iter().any(|it| is_write(&it.call));
        for request in turn.requests {
            let arrival = self.after_latency();
            self.agenda.add(arrival, Event::Request(request.into()));
        }
        for plan in turn.plans {
            let done = millis_after(self.after_latency(), self.random.random_range(20..300));
            self.agenda.add(done, Event::Plan(term, plan.into()));
        }
        if let Some(seconds) = self.pause.take_if(|_| writes) {
            self.agenda
                .put_off(seconds_after(now, seconds), |event| matches!(event, Event::Request(it) if it.term == term));
            self.depose("stands still", LEASE.as_secs());
        } else if self.stops_at.is_some_and(|time| is_idle || time <= now) {
            self.depose("has handed over", 1);
        }
    }

    fn note(&mut self, report: &Report) {
        match report {
            Report::MoveBegan { record, .. } => {
                self.log(|| format!("move ({}) of {:?} to {:?}", record.reason, record.claims, record.replacements));
            }
            Report::RolledBack { record, cause } => {
                self.log(|| format!("move of {:?} is rolled back: {cause}", record.claims))
            }
            Report::Deleted { claim, reason } => self.log(|| format!("{} goes: {reason}", claim.name)),
            Report::StepFailed { task, error } => self.log(|| format!("{task:?} fails: {error}")),
            Report::StepPanicked(task) => self.judge(ensure(false, Invariant::NoPanic, || format!("{task:?}"))),
            Report::Event(event) if event.severity == Severity::Warning || event.reason == "DisruptionBlocked" => {
                let about = match &event.subject {
                    Subject::Pod(it) => &it.key,
                    Subject::Node(it) => &it.name,
                    Subject::NodeClaim(it) => &it.name,
                    Subject::NodePool(it) => &it.name,
                };
                if let Some(trace) = &mut self.trace {
                    trace.add_once(self.api.now, format!("event {} on {about}: {}", event.reason, event.message));
                }
            }
            _ => {}
        }
    }

    pub fn arrive(&mut self, request: &Request) {
        let is_late = self.leader.as_ref().is_none_or(|leader| leader.term != request.term);
        let mut response = match self.strikes(Fault::FailedCalls, 0.3) {
            true => request.respond(Err(api_error(500, "internal error")), vec![]),
            false => self.serve(request, is_late),
        };
        let mut arrival = self.after_latency();
        if self.strikes(Fault::LostReplies, 0.3) {
            response = request
                .respond(Err(Error::NoAnswer { operation: "calling".into(), cause: "timed out".into() }), vec![]);
            arrival = seconds_after(arrival, self.random.random_range(0..5));
        }
        self.agenda.add(arrival, Event::Response(response.into()));
        self.crash_in = self.crash_in.map(|left| left - u32::from(is_write(&request.call) && !is_late));
        if self.crash_in == Some(0) {
            self.depose("dies", LEASE.as_secs());
        }
    }

    fn serve(&mut self, request: &Request, is_late: bool) -> Response {
        let (call, victims) = (&request.call, self.victims(&request.call));
        let response = match call {
            Call::Cloud(_, call) => {
                let moment = &mut Moment { now: self.api.now, faults: &self.faults, random: &mut self.random };
                self.controllers_at = Some(self.api.now);
                let reply = self.cloud.call(call, moment);
                self.cloud.recount();
                request.respond(reply, vec![])
            }
            _ => request
                .serve(&mut self.api, self.unwritable.as_ref().filter(|_| self.faults.has(Fault::UnwritableNode))),
        };
        if is_write(call) && self.trace.is_some() {
            let ((verb, subject), late) = (call.name(), if is_late { " (late)" } else { "" });
            let detail = if let Call::Patch { patch, .. } = call { patch::describe(patch) } else { String::new() };
            let error = response.reply.as_ref().err().map_or_else(String::new, |error| format!(" FAILED: {error}"));
            self.log(|| format!("{verb} {subject} {detail}{late}{error}"));
        }
        if response.reply.is_ok() && is_write(call) {
            if matches!(call, Call::Create { .. } | Call::Delete { .. } | Call::Evict(_)) {
                self.last_action = self.api.now;
            }
            self.writes += u32::from(call.is_write());
            self.evictions +=
                u32::from(matches!(call, Call::Evict(_)) && victims.iter().any(|pod| !pod.shape.belongs_to_node()));
            let verdict = self.check(request, &victims, is_late);
            self.judge(verdict);
        }
        response
    }

    fn check(&mut self, request: &Request, victims: &[Arc<Pod>], is_late: bool) -> Verdict {
        match &request.call {
            Call::Cloud(..) => self.invariants.machines(&self.cloud)?,
            call => self.invariants.written(&self.api, call, is_late)?,
        }
        let known_until = Some(request.known_until).filter(|_| !is_late);
        victims.iter().try_for_each(|pod| self.invariants.stopped(&self.api, &self.workloads, pod, known_until))
    }

    /// The active pods that a call would stop.
    fn victims(&mut self, call: &Call) -> Vec<Arc<Pod>> {
        let pods: Vec<_> = match call {
            Call::Evict(pod) | Call::Delete { object: Object::Pod(pod), .. } => {
                self.api.objects.pods.get(&pod.key).into_iter().collect()
            }
            Call::Cloud(_, CloudCall::Delete(instance)) => {
                let machine = self.cloud.find(instance).filter(|it| !it.instance.is_terminating);
                machine.map(|it| self.api.pods.on(&it.instance.provider_id).collect()).unwrap_or_default()
            }
            _ => vec![],
        };
        pods.into_iter().filter(|pod| pod.is_active()).cloned().collect()
    }
}

fn is_write(call: &Call) -> bool {
    call.is_write()
        || matches!(
            call,
            Call::Cloud(_, CloudCall::Create { .. } | CloudCall::CreateBatch { .. } | CloudCall::Delete(_))
        )
}
