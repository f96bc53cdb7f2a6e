//! What is known of one workload that kube-scheduler refuses, and what is tried next.
//!
//! First come new nodes, then other pools, then one machine at a time with ever longer pauses. Each verdict either
//! follows a pod's binding or closes a pool, so launches cannot go on without progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::duration::{after, between};
use tenon_model::{Key, NodeClaim, NodeTerm, Operator, Pod, Requirement, SchedulerRejection, keys};

use super::planned::Complaint;
use crate::state::State;

const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Where empty nodes are not removed, probes would pile up. Those that stand will do: kube-scheduler uses them as soon
/// as it can.
const MOST_STANDING_PROBES: usize = 3;
/// The claims of one plan are created within this time, and those of the next verdict later.
const SAME_BATCH: Duration = Duration::from_secs(20);
/// How long after the last sign of it a rejection is remembered, for a workload that runs and for one that has no pods.
const MEMORY: Duration = Duration::from_secs(6 * 3600);
const MEMORY_WITHOUT_PODS: Duration = Duration::from_secs(600);
const MOST_NODES_NAMED: usize = 16;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RejectionCase {
    pub rejection: SchedulerRejection,
    /// A claim that is younger came while the workload waited, and so speaks for its pool.
    waiting_since: Timestamp,
    last_pending: Timestamp,
    last_seen: Timestamp,
    /// The nodes of the last verdict, and the UIDs of the pods that were bound to them by then.
    nodes: BTreeSet<Key>,
    settled: BTreeSet<Key>,
    /// For each closed pool: its generation, and when the claim that closed it was created.
    closed: BTreeMap<Key, (i64, Timestamp)>,
    zones: BTreeSet<String>,
    probes: u32,
    refused_probes: BTreeSet<Key>,
}

impl RejectionCase {
    pub fn open(complaint: &Complaint) -> Self {
        Self {
            rejection: SchedulerRejection { workload: complaint.workload.clone(), ..SchedulerRejection::default() },
            waiting_since: complaint.pods.iter().map(|pod| pod.created).min().unwrap_or(complaint.since),
            last_pending: complaint.since,
            last_seen: complaint.since,
            ..Self::default()
        }
    }

    /// `pods` are all of the workload's.
    pub fn uphold(&mut self, state: &State, pods: &[&Pod], complaint: &Complaint, message: &str, now: Timestamp) {
        self.nodes = complaint.nodes.iter().take(MOST_NODES_NAMED).map(|(node, _)| node.name.clone()).collect();
        let is_there = |pod: &&&Pod| pod.node_name.as_ref().is_some_and(|node| self.nodes.contains(node));
        self.settled = pods.iter().filter(is_there).map(|pod| pod.uid.clone()).collect();
        self.zones.extend(complaint.nodes.iter().filter_map(|(node, _)| node.labels.get(keys::ZONE)).cloned());
        let was_probing = self.rejection.probe.take().is_some();
        for claim in complaint.nodes.iter().filter_map(|(_, claim)| claim.as_ref()) {
            let Some(pool) = state.pool_of(claim).filter(|_| claim.created >= self.waiting_since) else { continue };
            self.refused_probes.extend(was_probing.then(|| claim.name.clone()));
            if self.closed.insert(pool.name.clone(), (pool.generation, claim.created)).is_none() {
                self.rejection.pools.push(pool.name.clone());
            }
        }
        self.reopen_pools(state, pods);

        let unlike =
            NodeTerm { labels: vec![Requirement::new(keys::ZONE, Operator::NotIn, &self.zones)], fields: vec![] };
        self.rejection.elsewhere = Vec::from_iter((!self.zones.is_empty()).then_some(unlike));
        self.rejection.nodes = self.nodes.iter().cloned().collect();
        self.rejection.before = self.rejection.before.max(complaint.since);
        self.rejection.retry = after(now, self.pause());
        self.rejection.message = message.to_owned();
    }

    /// Returns whether the case stays open. `stranded` are the pods that the last plan had no node for.
    pub fn follow(&mut self, state: &State, pods: &[&Pod], stranded: &BTreeSet<Key>, now: Timestamp) -> bool {
        self.reopen_pools(state, pods);
        self.refused_probes.retain(|name| state.claim(name).is_some());
        let pending: Vec<_> = pods.iter().filter(|pod| pod.is_pending()).map(|pod| &pod.key).collect();
        if !pods.is_empty() {
            self.last_seen = now;
        }
        if pending.is_empty() {
            self.rejection.probe = None;
            let mut newcomers = pods.iter().filter(|pod| !self.settled.contains(&pod.uid));
            let relented = newcomers.any(|pod| pod.node_name.as_ref().is_some_and(|node| self.nodes.contains(node)));
            return !relented
                && between(self.last_pending, now) < MEMORY
                && between(self.last_seen, now) < MEMORY_WITHOUT_PODS;
        }
        self.last_pending = now;

        let under_way =
            self.rejection.probe.as_ref().is_some_and(|pod| pending.contains(&pod) && !stranded.contains(pod));
        let next = pending.into_iter().find(|pod| stranded.contains(*pod));
        if let Some(pod) = next.filter(|_| now >= self.rejection.retry && !under_way && !self.closed.is_empty()) {
            self.rejection.pools.rotate_left(1);
            self.rejection.probe = (self.refused_probes.len() < MOST_STANDING_PROBES).then(|| pod.clone());
            self.probes += 1;
            self.rejection.retry = after(now, self.pause());
        }
        true
    }

    /// A pool deserves another try once it is edited, or when a node as new as the one refused runs the workload.
    fn reopen_pools(&mut self, state: &State, pods: &[&Pod]) {
        if self.closed.is_empty() {
            return;
        }
        let hosts: Vec<Arc<NodeClaim>> =
            pods.iter().filter_map(|pod| state.claim_on(pod.node_name.as_ref()?)).collect();
        let last = self.rejection.pools.last().cloned();
        self.closed.retain(|name, (generation, refused)| {
            state.cluster.pools.get(name).is_some_and(|pool| pool.generation == *generation)
                && !hosts.iter().any(|host| host.pool() == Some(name) && between(host.created, *refused) < SAME_BATCH)
        });
        self.rejection.pools.retain(|pool| self.closed.contains_key(pool));
        if self.rejection.pools.last() != last.as_ref() {
            self.rejection.probe = None;
        }
    }

    fn pause(&self) -> Duration {
        LONGEST_PAUSE.min(FIRST_PAUSE * 4u32.pow(self.probes.min(5)))
    }
}

/// The live pods of each of `workloads`.
pub fn pods_by_workload<'a, 'k>(
    state: &'a State,
    workloads: impl Iterator<Item = &'k Key>,
) -> BTreeMap<Key, Vec<&'a Pod>> {
    let mut all: BTreeMap<_, _> = workloads.map(|workload| (workload.clone(), vec![])).collect();
    let namespaces: BTreeSet<_> = all.keys().filter_map(|key| Some(key.split_once('/')?.0.to_owned())).collect();
    for pod in namespaces.iter().flat_map(|name| state.cluster.pods_in(name)).filter(|pod| pod.is_active()) {
        all.get_mut(pod.workload().as_str()).into_iter().for_each(|pods| pods.push(&**pod));
    }
    all
}
