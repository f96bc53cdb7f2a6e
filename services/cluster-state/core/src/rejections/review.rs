//! Hears kube-scheduler's side, and publishes the verdicts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Kind, Object, Plan, SchedulerRejection, cause};

use super::case::{self, RejectionCase};
use super::pace::Pace;
use super::planned::{Complaint, Planned};
use crate::effect::{Call, Task};
use crate::state::Change;
use crate::step::{Next, Result, Signal, Step};
use crate::text::shorten;

const TICK: Duration = Duration::from_secs(2);
/// Leaves room in an event for Tenon's view, and in a pod's reason for several pools.
const MAX_MESSAGE: usize = 400;
const NODES_TOLD: usize = 3;

#[derive(Default)]
pub struct Rejections {
    planned: Planned,
    pace: Pace,
    /// By workload.
    pub cases: BTreeMap<Key, RejectionCase>,
}

impl Rejections {
    /// Takes note of a plan for the pending pods.
    pub fn planned(&mut self, cx: &mut Step, plan: Arc<Plan>) {
        self.planned.replace(plan, cx.now);
        cx.wake(Task::Rejections);
    }

    pub fn observe(&mut self, change: &Change, now: Timestamp) {
        if let (Some(Object::Pod(old)), Some(Object::Pod(new))) = (&change.old, &change.new)
            && old.is_waiting()
            && (new.node_name.is_some() || (new.unschedulable && !old.unschedulable))
        {
            self.pace.handled(new, now);
            self.planned.bound(new);
        }
    }

    pub fn step(&mut self, cx: &mut Step) -> Result<Next> {
        let (state, now) = (cx.state, cx.now);
        cx.rest = TICK;
        if !state.is_live {
            return Ok(Next::After(TICK));
        }
        let pods = case::pods_by_workload(state, self.cases.keys());
        self.cases.retain(|workload, case| case.follow(state, &pods[workload], self.planned.stranded(), now));
        let mut complaints = self.planned.complaints(state, now);
        if self.planned.are_watched() {
            self.pace.look_for_untried(state, now);
        }
        complaints.retain(|it| self.pace.has_come_to(&it.pods[0], it.since, now));

        // A failure is met again on the next tick.
        let heard = cx.each(&complaints, hear)?;
        let pods = case::pods_by_workload(state, complaints.iter().map(|complaint| &complaint.workload));
        for (complaint, message) in complaints.iter().zip(heard).filter_map(|(it, heard)| Some((it, heard.ok()??))) {
            let case = self.cases.entry(complaint.workload.clone()).or_insert_with(|| RejectionCase::open(complaint));
            case.uphold(state, &pods[&complaint.workload], complaint, &message, now);
            announce(cx, complaint, &case.rejection);
        }
        self.publish(cx);
        Ok(if self.cases.is_empty() && state.pending_shapes().len() == 0 { Next::WhenWoken } else { Next::After(TICK) })
    }

    fn publish(&self, cx: &mut Step) {
        let (known, before) = (&cx.state.cluster.rejections, cx.notes.signals.len());
        known.keys().filter(|it| !self.cases.contains_key(*it)).for_each(|it| cx.forget(Kind::SchedulerRejection, it));
        let new = self
            .cases
            .values()
            .map(|case| &case.rejection)
            .filter(|it| known.get(&it.workload).map(|it| &**it) != Some(*it));
        new.for_each(|it| cx.remember(Object::SchedulerRejection(it.clone().into())));
        if cx.notes.signals.len() > before {
            cx.signal(Signal::ProvisionSoon);
        }
    }
}

/// Asks for kube-scheduler's side, from a fresh read: the watch may have missed the binding.
fn hear(cx: &mut Step, complaint: &Complaint) -> Result<Option<String>> {
    let pod = &complaint.pods[0];
    let Some(message) = cx.ask::<Option<String>>(Call::ReadSchedulerMessage(pod.clone()))? else {
        return cx.call(Call::Read(Kind::Pod, pod.key.clone())).map(|()| None);
    };
    let gist = message.split(" preemption: ").next().unwrap_or_default();
    Ok(Some(shorten(gist.trim_end_matches(" no new claims to deallocate,"), MAX_MESSAGE)))
}

fn announce(cx: &mut Step, complaint: &Complaint, rejection: &SchedulerRejection) {
    let (nodes, said) = (rejection.nodes[..rejection.nodes.len().min(NODES_TOLD)].join(" or "), &rejection.message);
    let next = match &rejection.pools[..] {
        [] => "it no longer counts the present nodes for this pod, and provisions".to_owned(),
        pools => format!("it looks beyond pool {} for this pod until {:.0}", pools.join(", "), rejection.retry),
    };
    tracing::warn!(workload = %rejection.workload, nodes, said, next, "kube-scheduler refuses a planned placement");
    let cause = cause!(
        SchedulerRejected,
        "By every rule that Tenon can see, this pod fits node {nodes}. kube-scheduler has not bound it, and says \
         \"{message}\". Tenon believes kube-scheduler: {next}",
        nodes,
        message = said
    );
    complaint.pods.iter().for_each(|pod| cx.warn_of(pod, "SchedulerDisagrees", "", &cause));
}
