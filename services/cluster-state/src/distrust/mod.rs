//! Distrusting our own prediction.
//!
//! kube-scheduler may have rules that Tenon cannot see: a profile's `addedAffinity`, an extender, a plugin. Then plans
//! keep placing a pod on a node to which it is never bound. [`seats`] notices that, [`pace`] tells it from a
//! kube-scheduler that is only slow, and a [`Case`] turns it into a [`Refusal`], which every plan honours.

mod case;
mod pace;
mod seats;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::Api;
use parking_lot::Mutex;
use tenon_model::{Key, Kind, Object, Plan, Pod, Refusal};

use self::case::Case;
use self::pace::Pace;
use self::seats::{Complaint, Seats};
use crate::events::shorten;
use crate::leader::Leader;
use crate::mirror::{Change, State};

const TICK: Duration = Duration::from_secs(2);
const CONCURRENT_READS: usize = 16;
/// Leaves room in an event for Tenon's view, and in a pod's reason for several pools.
const MAX_MESSAGE: usize = 400;

/// It is locked after the mirror, never before.
#[derive(Default)]
pub struct Distrust(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    seats: Seats,
    pace: Pace,
    /// By workload.
    cases: HashMap<Key, Case>,
}

impl Distrust {
    /// Starts a term with the verdicts of the last, and no clock running.
    pub fn resume(&self, state: &mut State) {
        let mut memory = self.0.lock();
        memory.seats = Seats::default();
        memory.publish(state);
    }

    /// Takes note of a plan for the pending pods.
    pub fn planned(&self, plan: &Plan) {
        self.0.lock().seats.planned(plan, Timestamp::now());
    }
}

impl Memory {
    fn observe(&mut self, change: &Change, now: Timestamp) {
        if let (Some(Object::Pod(old)), Some(Object::Pod(new))) = (&change.old, &change.new)
            && old.is_waiting()
            && (new.node_name.is_some() || (new.unschedulable && !old.unschedulable))
        {
            self.pace.handled(new, now);
            self.seats.bound(new);
        }
    }

    /// Moves the cases on, and returns what calls for a new verdict.
    fn review(&mut self, state: &State, now: Timestamp) -> Vec<Complaint> {
        let pods = case::pods_by_workload(state, self.cases.keys());
        self.cases.retain(|workload, case| case.follow(state, &pods[workload], self.seats.stranded(), now));
        let mut complaints = self.seats.complaints(state, now);
        if self.seats.are_watched() {
            self.pace.look_for_untried(state, now);
        }
        complaints.retain(|it| self.pace.has_come_to(&it.pods[0], it.since, now));
        complaints
    }

    /// Each complaint comes with kube-scheduler's words.
    fn uphold(&mut self, state: &State, complaints: &[(Complaint, String)], now: Timestamp) {
        let pods = case::pods_by_workload(state, complaints.iter().map(|(complaint, _)| &complaint.workload));
        for (complaint, message) in complaints {
            let case = self.cases.entry(complaint.workload.clone()).or_insert_with(|| Case::open(complaint));
            case.uphold(state, &pods[&complaint.workload], complaint, message, now);
        }
    }

    /// Returns whether that changed anything.
    fn publish(&self, state: &mut State) -> bool {
        let before = state.sequence;
        let over = state.keys(Kind::Refusal).into_iter().filter(|workload| !self.cases.contains_key(workload));
        over.for_each(|workload| state.remove(Kind::Refusal, &workload));
        self.cases.values().for_each(|case| state.insert(Object::Refusal(Arc::new(case.refusal.clone()))));
        state.sequence != before
    }
}

pub async fn watch(leader: Arc<Leader>) {
    let weak = Arc::downgrade(&leader);
    let _subscription = leader.mirror.subscribe(move |_, change| {
        weak.upgrade().inspect(|leader| leader.distrust.0.lock().observe(change, Timestamp::now()));
    });
    loop {
        tokio::time::sleep(TICK).await;
        leader.mirror.wait_until(|freshness| freshness.is_live()).await;
        let complaints = {
            let state = leader.mirror.read();
            leader.distrust.0.lock().review(&state, Timestamp::now())
        };
        let hearings: Vec<_> = complaints.into_iter().map(|complaint| hear(&leader, complaint)).collect();
        let heard: Vec<_> = futures::stream::iter(hearings).buffer_unordered(CONCURRENT_READS).collect().await;
        let upheld: Vec<_> = heard.into_iter().flatten().collect();
        {
            let state = leader.mirror.read();
            leader.distrust.0.lock().uphold(&state, &upheld, Timestamp::now());
        }
        if leader.mirror.update(|state| leader.distrust.0.lock().publish(state)) {
            leader.work.provision_soon();
        }
        for (complaint, _) in &upheld {
            let refusal = leader.mirror.read().cluster.refusals.get(&complaint.workload).cloned();
            refusal.inspect(|refusal| announce(&leader, complaint, refusal));
        }
    }
}

/// Asks for kube-scheduler's side, from a fresh read: the mirror may have missed the binding.
async fn hear(leader: &Leader, complaint: Complaint) -> Option<(Complaint, String)> {
    let pod: &Pod = &complaint.pods[0];
    let api = Api::<v1::Pod>::namespaced(leader.client.clone(), &pod.shape.namespace);
    let read = api.get_opt(pod.name()).await;
    let read = read.inspect_err(|error| tracing::warn!(%error, pod = %pod.key, "cannot read a pending pod")).ok()?;
    let unbound = read.filter(|it| it.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()));
    let mut conditions = unbound.and_then(|it| it.status?.conditions).into_iter().flatten();
    let Some(refused) = conditions.find(|it| it.type_ == "PodScheduled" && it.status != "True") else {
        // A failure is met again on the next tick.
        let _ = leader.pods.refresh(&pod.key).await;
        return None;
    };
    let message = refused.message.unwrap_or_default();
    let gist = message.split(" preemption: ").next().unwrap_or_default();
    let gist = gist.trim_end_matches(" no new claims to deallocate,");
    Some((complaint, shorten(gist, MAX_MESSAGE)))
}

fn announce(leader: &Leader, complaint: &Complaint, refusal: &Refusal) {
    let (nodes, said) = (refusal.nodes[..refusal.nodes.len().min(3)].join(" or "), &refusal.message);
    let next = match &refusal.pools[..] {
        [] => "it no longer counts the present nodes for this pod, and provisions".to_owned(),
        pools => format!("it looks beyond pool {} for this pod until {:.0}", pools.join(", "), refusal.retry),
    };
    tracing::warn!(workload = %refusal.workload, nodes, said, next, "kube-scheduler refuses a planned placement");
    let message = format!(
        "By every rule that Tenon can see, this pod fits node {nodes}. kube-scheduler has not bound it, and says \
         \"{said}\". Tenon believes kube-scheduler: {next}"
    );
    complaint.pods.iter().for_each(|pod| leader.events.warning(&pod.reference(), "SchedulerDisagrees", &message));
}
