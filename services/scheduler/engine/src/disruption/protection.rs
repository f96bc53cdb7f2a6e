//! What the pods of each node have to say about its removal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_model::{Cluster, DoNotDisrupt, Kind, Pdb, Pod, PodShape, Unreadable, duration, keys};

use super::Clock;
use crate::headroom;
use crate::interner::Interner;
use crate::snapshot::Snapshot;

/// A Deployment with pods of two revisions is rolling out until it has created none for this long.
const ROLLOUT_PAUSE: Duration = Duration::from_secs(60);

/// One node's pods, summed up.
#[derive(Debug, Clone, Default)]
pub(super) struct Tenants<'a> {
    /// A pod must not be evicted, unless a `terminationGracePeriod` says otherwise.
    pub protected: Option<String>,
    /// A pod cannot be planned for at all.
    pub unplannable: Option<String>,
    /// A Deployment with a pod here is rolling out.
    pub rolling: Option<&'a str>,
    /// When the youngest pod, other than a DaemonSet's, was created.
    pub newest: Option<Timestamp>,
    /// A pod that runs until its successor is Ready.
    pub released: Option<&'a Pod>,
    /// A DaemonSet's pod that kube-scheduler cannot bind here.
    pub shut_out: Option<&'a Pod>,
    /// A pod is nominated for it.
    pub awaited: bool,
}

#[derive(Clone, Copy, Default)]
struct Replicas {
    active: usize,
    ready: usize,
}

#[derive(Clone, Copy, Default)]
struct Rollout<'a> {
    revision: Option<usize>,
    mixed: bool,
    newest: Option<Timestamp>,
    name: &'a str,
}

/// What holds for all pods of one shape.
struct Kin<'a> {
    workload: Option<usize>,
    deployment: Option<usize>,
    budgets: SmallVec<[&'a Pdb; 1]>,
    unreadable_budget: Option<&'a Unreadable>,
}

struct Survey<'a> {
    kin: FxHashMap<*const PodShape, Kin<'a>>,
    replicas: Vec<Replicas>,
    rollouts: Vec<Rollout<'a>>,
}

/// By host.
pub(super) fn tenants<'a>(snapshot: &Snapshot<'a>, clock: &mut Clock) -> Vec<Tenants<'a>> {
    let cluster = snapshot.input.cluster;
    let survey = Survey::new(cluster);
    let mut all = vec![Tenants::default(); snapshot.hosts.len()];
    let host_of = |name: &str| snapshot.host_by_name.get(name).copied();
    let pools = snapshot.hosts.iter().map(|host| cluster.pools.get(host.machine.claim?.pool()?));
    let surging: Vec<_> = pools.map(|pool| pool.is_some_and(|pool| pool.surges())).collect();
    for pod in cluster.pods.values().filter(|pod| pod.is_active()) {
        let Some(host) = pod.node_name.as_deref().and_then(host_of) else {
            match pod.nominated_node_name.as_deref().and_then(host_of) {
                Some(host) => all[host].awaited = true,
                None => meant_for(pod).and_then(host_of).into_iter().for_each(|host| all[host].shut_out = Some(pod)),
            }
            continue;
        };
        let (tenants, kin) = (&mut all[host], &survey.kin[&Arc::as_ptr(&pod.shape)]);
        if tenants.protected.is_none() {
            tenants.protected = annotated(pod, clock).or_else(|| survey.guard(cluster, pod, kin, surging[host]));
        }
        if pod.shape.belongs_to_node() {
            continue;
        }
        tenants.newest = tenants.newest.max(Some(pod.created));
        tenants.released = tenants.released.or(pod.shape.released.as_ref().map(|_| &**pod));
        if let Some(budget) = kin.unreadable_budget {
            tenants.unplannable.get_or_insert_with(|| unreadable(budget));
        }
        if let Some(Rollout { mixed: true, newest: Some(newest), name, .. }) =
            kin.deployment.map(|it| survey.rollouts[it])
            && clock.is_before(duration::after(newest, ROLLOUT_PAUSE))
        {
            tenants.rolling.get_or_insert(name);
        }
    }
    for movable in &snapshot.pods {
        if let (Some(host), Some(obstacle)) = (movable.host, &movable.obstacle) {
            all[host].unplannable.get_or_insert_with(|| format!("pod {} cannot be moved: {obstacle}", movable.pod.key));
        }
    }
    all
}

pub(super) fn unreadable(object: &Unreadable) -> String {
    format!("{} {} could bear on it and must be mended first ({})", object.kind, object.key, object.error)
}

/// The node of a DaemonSet's pod that could not be bound.
fn meant_for(pod: &Pod) -> Option<&str> {
    let term = pod.shape.node_affinity.first().filter(|_| pod.unschedulable && pod.shape.is_owned_by("DaemonSet"))?;
    term.fields.first()?.values.first().map(String::as_str)
}

fn annotated(pod: &Pod, clock: &mut Clock) -> Option<String> {
    if let (DoNotDisrupt::For(period), Some(started)) = (pod.shape.do_not_disrupt, pod.started) {
        let until = duration::after(started, period);
        let message = || format!("pod {} has the annotation {} until {until}", pod.key, keys::DO_NOT_DISRUPT);
        return clock.is_before(until).then(message);
    }
    pod.is_protected(clock.now).then(|| format!("pod {} has the annotation {}", pod.key, keys::DO_NOT_DISRUPT))
}

impl<'a> Survey<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (mut workloads, mut deployments) = (Interner::default(), Interner::default());
        let mut survey = Self { kin: FxHashMap::default(), replicas: Vec::new(), rollouts: Vec::new() };
        let kind = Kind::Pdb.to_string();
        let unreadable: Vec<_> = cluster.unreadable.values().filter(|it| it.kind == kind).collect();
        for pod in cluster.pods.values().filter(|pod| pod.is_active()) {
            let shape = &*pod.shape;
            let kin = survey.kin.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
                let owner = shape.owner.as_ref().filter(|it| ["ReplicaSet", "StatefulSet"].contains(&&*it.kind));
                let mut unreadable = unreadable.iter().map(|it| &***it);
                Kin {
                    workload: owner.map(|owner| workloads.intern((&shape.namespace, owner))),
                    deployment: deployment_of(shape).map(|name| deployments.intern((&shape.namespace, name))),
                    budgets: cluster.pdbs_of(shape).map(|pdb| &**pdb).collect(),
                    unreadable_budget: unreadable.find(|it| it.key.split('/').next() == Some(&shape.namespace)),
                }
            });
            survey.replicas.resize(workloads.len(), Replicas::default());
            survey.rollouts.resize(deployments.len(), Rollout::default());
            if let Some(replicas) = kin.workload.map(|it| &mut survey.replicas[it]) {
                replicas.active += 1;
                replicas.ready += usize::from(pod.ready);
            }
            if let Some(at) = kin.deployment {
                let rollout = &mut survey.rollouts[at];
                rollout.mixed |= rollout.revision.is_some() && rollout.revision != kin.workload;
                (rollout.revision, rollout.name) = (kin.workload, deployments[at].1);
                rollout.newest = rollout.newest.max(Some(pod.created));
            }
        }
        survey
    }

    /// Why a pod's budgets or fellow replicas forbid its eviction.
    fn guard(&self, cluster: &Cluster, pod: &Pod, kin: &Kin, pool_surges: bool) -> Option<String> {
        if !pod.is_reschedulable() || headroom::is_placeholder(&pod.key) {
            return None;
        }
        if pod.ready && kin.workload.map(|it| self.replicas[it]).is_some_and(|it| it.ready == 1 && it.active > 1) {
            return Some(format!("pod {} is the only Ready replica of its workload, until another is Ready", pod.key));
        }
        let is_shared = |key| cluster.volume_claims.get(key).is_some_and(|claim| claim.many_nodes);
        let may_surge = || pod.shape.is_owned_by("ReplicaSet") && pod.volume_claims.iter().all(is_shared);
        match kin.budgets[..] {
            [] => None,
            _ if (pod.shape.surge || pool_surges) && may_surge() => None,
            [pdb] => (pdb.disruptions_allowed <= 0 && (pod.ready || !pdb.always_allows_unhealthy))
                .then(|| format!("PodDisruptionBudget {} allows no eviction of pod {}", pdb.key, pod.key)),
            [first, second, ..] => Some(format!(
                "pod {} is under two PodDisruptionBudgets, {} and {}, and Kubernetes evicts no such pod",
                pod.key, first.key, second.key
            )),
        }
    }
}

fn deployment_of(shape: &PodShape) -> Option<&str> {
    let owner = shape.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(shape.labels.get("pod-template-hash")?)?.strip_suffix('-')
}
