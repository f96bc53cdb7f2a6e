//! How long pods wait: for a decision, for a node, and until they are Ready.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tenon_core::Change;
use tenon_model::{Cluster, Code, Key, Object, Plan, Pod};

use super::page::Page;
use super::series::{SECONDS, add_as, seconds_since};
use super::summary::Summary;

pub(super) struct Waits {
    /// The pods that have never been Ready.
    pods: Mutex<HashMap<Key, Wait>>,
    decision: Histogram,
    bound: Histogram,
    startup: Arc<Summary>,
    planned_bound: Histogram,
    planned_startup: Histogram,
}

#[derive(Clone)]
struct Wait {
    pod: Arc<Pod>,
    /// When kube-scheduler was seen to refuse it.
    refused: Option<Timestamp>,
    /// When a plan first had a place for it, if the last one had.
    planned: Option<Timestamp>,
    decided: bool,
    /// Why the last plan left it out, if it did.
    causes: Arc<[Code]>,
}

impl Wait {
    fn new(pod: &Arc<Pod>) -> Self {
        Self {
            pod: pod.clone(),
            refused: pod.is_pending().then(Timestamp::now),
            planned: None,
            decided: false,
            causes: Arc::default(),
        }
    }

    fn is_undecided(&self) -> bool {
        self.pod.is_pending() && !self.decided
    }

    fn is_unschedulable(&self) -> bool {
        self.pod.is_pending() && self.decided && self.planned.is_none()
    }
}

impl Waits {
    pub fn register(registry: &mut Registry) -> Self {
        let startup = Summary::register(registry, "karpenter_pods_startup_duration_seconds", "From creation to Ready");
        let mut histogram = |name, help| add_as(registry, name, help, Histogram::new(SECONDS));
        Self {
            pods: Mutex::default(),
            decision: histogram("karpenter_pods_scheduling_decision_duration_seconds", "From refusal to a plan"),
            bound: histogram("karpenter_pods_bound_duration_seconds", "From creation to binding"),
            planned_bound: histogram("karpenter_pods_provisioning_bound_duration_seconds", "From a plan to binding"),
            planned_startup: histogram("karpenter_pods_provisioning_startup_duration_seconds", "From a plan to Ready"),
            startup,
        }
    }

    pub fn restart(&self, cluster: &Cluster) {
        let waiting = cluster.pods.values().filter(|pod| has_not_started(pod));
        *self.pods.lock() = waiting.map(|pod| (pod.key.clone(), Wait::new(pod))).collect();
    }

    pub fn note(&self, change: &Change) {
        let pod = match (&change.old, &change.new) {
            (_, Some(Object::Pod(pod))) => pod,
            (Some(Object::Pod(_)), None) => return drop(self.pods.lock().remove(&change.key)),
            _ => return,
        };
        let mut pods = self.pods.lock();
        let Some(mut wait) = pods.remove(&pod.key).filter(|wait| wait.pod.uid == pod.uid) else {
            return pods.extend(has_not_started(pod).then(|| (pod.key.clone(), Wait::new(pod))));
        };
        if pod.node_name.is_some() && wait.pod.node_name.is_none() {
            self.bound.observe(seconds_since(pod.created));
            wait.planned.into_iter().for_each(|planned| self.planned_bound.observe(seconds_since(planned)));
        }
        if pod.ready {
            self.startup.observe(vec![], seconds_since(pod.created));
            wait.planned.into_iter().for_each(|planned| self.planned_startup.observe(seconds_since(planned)));
        } else if pod.is_active() {
            wait.refused = wait.refused.or_else(|| pod.is_pending().then(Timestamp::now));
            pods.insert(pod.key.clone(), Wait { pod: pod.clone(), ..wait });
        }
    }

    pub fn decide(&self, plan: &Plan) {
        let launched = plan.launches.iter().flat_map(|launch| &launch.pods);
        let placed = launched.chain(plan.placements.iter().flat_map(|placement| &placement.pods));
        let left = plan.unschedulable.iter().flat_map(|group| {
            let codes: Arc<[_]> = BTreeSet::from_iter(group.causes.iter().map(|it| it.code)).into_iter().collect();
            group.pods.iter().map(move |pod| (pod, Some(codes.clone())))
        });
        let (mut pods, now) = (self.pods.lock(), Timestamp::now());
        for (pod, causes) in placed.map(|pod| (pod, None)).chain(left) {
            let Some(wait) = pods.get_mut(&pod.key).filter(|wait| wait.pod.uid == pod.uid) else { continue };
            if !std::mem::replace(&mut wait.decided, true) {
                self.decision.observe(wait.refused.map_or(0.0, seconds_since));
            }
            wait.planned = causes.is_none().then(|| wait.planned.unwrap_or(now));
            wait.causes = causes.unwrap_or_default();
        }
    }

    /// `objects` adds the gauges that have a series for each pod.
    pub fn write(&self, page: &mut Page, objects: bool) -> fmt::Result {
        let waits: Vec<_> = self.pods.lock().values().cloned().collect();
        let count = |counts: fn(&Wait) -> bool| waits.iter().filter(|wait| counts(wait)).count() as f64;
        let provisioner = |counts| [([("controller", "provisioner")], count(counts))];
        page.gauge("tenon_pending_pods", "Pods that kube-scheduler has refused", count(|wait| wait.pod.is_pending()))?;
        page.gauges("karpenter_scheduler_queue_depth", "Pending pods in no plan yet", provisioner(Wait::is_undecided))?;
        page.gauges(
            "karpenter_scheduler_unschedulable_pods_count",
            "Pending pods that the last plan left out",
            provisioner(Wait::is_unschedulable),
        )?;
        let mut by_cause = BTreeMap::<_, f64>::new();
        let causes = waits.iter().filter(|wait| wait.is_unschedulable()).flat_map(|wait| wait.causes.iter());
        causes.for_each(|code| *by_cause.entry([("cause", code.name())]).or_default() += 1.0);
        page.gauges("tenon_unschedulable_pods", "Pending pods that the last plan left out, by cause", by_cause)?;
        let promised = waits.iter().filter(|wait| wait.pod.is_waiting()).filter_map(|wait| wait.planned);
        let longest = promised.min().map_or(0.0, seconds_since);
        page.gauge("tenon_planned_pod_longest_wait_seconds", "Since a pod that still waits was planned for", longest)?;
        if !objects {
            return Ok(());
        }

        let mut ages = |name, help, since: fn(&Wait) -> Option<Timestamp>| {
            let series = waits.iter().filter_map(|wait| {
                Some((
                    [("name", wait.pod.name()), ("namespace", &wait.pod.shape.namespace)],
                    seconds_since(since(wait)?),
                ))
            });
            page.gauges(name, help, series)
        };
        ages("karpenter_pods_unstarted_time_seconds", "Since its creation", |wait| Some(wait.pod.created))?;
        ages("karpenter_pods_unbound_time_seconds", "Since its creation", |wait| {
            wait.pod.node_name.is_none().then_some(wait.pod.created)
        })?;
        ages("karpenter_pods_provisioning_unstarted_time_seconds", "Since it was planned for", |wait| wait.planned)?;
        ages("karpenter_pods_provisioning_unbound_time_seconds", "Since it was planned for", |wait| {
            wait.planned.filter(|_| wait.pod.node_name.is_none())
        })?;
        ages("karpenter_pods_provisioning_scheduling_undecided_time_seconds", "Since its refusal", |wait| {
            wait.refused.filter(|_| wait.is_undecided())
        })
    }
}

fn has_not_started(pod: &Pod) -> bool {
    pod.is_active() && !pod.running && !pod.ready
}
