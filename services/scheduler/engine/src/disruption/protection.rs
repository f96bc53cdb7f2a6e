//! What the pods of each node have to say about its removal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{
    Cluster, Kind, NodePool, Pdb, PdbIndex, Pod, PodShape, Replicas, Surge, Unreadable, Workload, duration,
    is_unevictable_daemon, keys, pdb_refusal,
};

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
    /// A pod is moved only if the node must go.
    pub reluctant: Option<String>,
    /// A pod cannot be planned for, or its workload cannot spare it.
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
    budgets: Vec<&'a Pdb>,
    /// Its owner, or what may be its budget.
    unreadable: Option<&'a Unreadable>,
}

struct Survey<'a> {
    cluster: &'a Cluster,
    kin: FxHashMap<*const PodShape, Kin<'a>>,
    replicas: Vec<Replicas<'a>>,
    rollouts: Vec<Rollout<'a>>,
}

/// By host.
pub(super) fn tenants<'a>(snapshot: &Snapshot<'a>, clock: &mut Clock) -> Vec<Tenants<'a>> {
    let cluster = snapshot.input.cluster;
    let survey = Survey::new(cluster);
    let mut all = vec![Tenants::default(); snapshot.hosts.len()];
    let host_of = |name: &str| snapshot.host_by_name.get(name).copied();
    let mut by_host = vec![Vec::new(); all.len()];
    for pod in cluster.pods.values().filter(|pod| pod.is_active()) {
        match pod.node_name.as_deref().and_then(host_of) {
            Some(host) => by_host[host].push(pod),
            None => match pod.nominated_node_name.as_deref().and_then(host_of) {
                Some(host) => all[host].awaited = true,
                None => meant_for(pod).and_then(host_of).into_iter().for_each(|host| all[host].shut_out = Some(pod)),
            },
        }
    }
    for ((tenants, pods), host) in all.iter_mut().zip(&by_host).zip(&snapshot.hosts) {
        let Some(pool) = host.machine.claim.and_then(|claim| cluster.pools.get(claim.pool()?)) else { continue };
        for pod in pods {
            survey.note(tenants, pod, clock);
            survey.judge(tenants, pod, pods, pool, clock);
        }
    }
    for object in cluster.unreadable.values() {
        if let Some(host) = object.node.as_deref().and_then(host_of) {
            all[host].unplannable = Some(unreadable(object));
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

impl<'a> Survey<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (mut workloads, mut deployments, pdbs) = (Interner::default(), Interner::default(), PdbIndex::new(cluster));
        let mut survey = Self { cluster, kin: FxHashMap::default(), replicas: Vec::new(), rollouts: Vec::new() };
        for pod in cluster.pods.values().filter(|pod| !pod.terminal) {
            let shape = &*pod.shape;
            let kin = survey.kin.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| Kin {
                workload: Workload::of(shape).map(|workload| workloads.intern(workload)),
                deployment: deployment_of(shape).map(|name| deployments.intern((&shape.namespace, name))),
                budgets: pdbs.covering(shape),
                unreadable: unreadable_for(cluster, shape),
            });
            survey.replicas.extend(workloads[survey.replicas.len()..].iter().map(|it| Replicas::new(cluster, *it)));
            survey.rollouts.resize(deployments.len(), Rollout::default());
            kin.workload.into_iter().for_each(|at| survey.replicas[at].count(pod));
            if let Some(at) = kin.deployment.filter(|_| pod.is_active()) {
                let rollout = &mut survey.rollouts[at];
                rollout.mixed |= rollout.revision.is_some() && rollout.revision != kin.workload;
                (rollout.revision, rollout.name) = (kin.workload, deployments[at].1);
                rollout.newest = rollout.newest.max(Some(pod.created));
            }
        }
        survey
    }

    fn kin(&self, pod: &Pod) -> &Kin<'a> {
        &self.kin[&Arc::as_ptr(&pod.shape)]
    }

    /// Adds what a pod says of how calm its node is.
    fn note(&self, tenants: &mut Tenants<'a>, pod: &'a Pod, clock: &mut Clock) {
        if pod.shape.belongs_to_node() {
            return;
        }
        tenants.newest = tenants.newest.max(Some(pod.created));
        tenants.released = tenants.released.or(pod.shape.released.as_ref().map(|_| pod));
        if let Some(Rollout { mixed: true, newest: Some(newest), name, .. }) =
            self.kin(pod).deployment.map(|it| self.rollouts[it])
            && clock.is_before(duration::after(newest, ROLLOUT_PAUSE))
        {
            tenants.rolling.get_or_insert(name);
        }
    }

    /// Adds what keeps a pod where it is. `neighbours` are those of its node.
    fn judge(
        &self,
        tenants: &mut Tenants,
        pod: &'a Arc<Pod>,
        neighbours: &[&'a Arc<Pod>],
        pool: &NodePool,
        clock: &mut Clock,
    ) {
        let (kin, key) = (self.kin(pod), &pod.key);
        pod.protected_until().into_iter().for_each(|until| _ = clock.is_before(until));
        first(&mut tenants.protected, || pod.hold(clock.now));
        if pod.shape.is_owned_by("DaemonSet") && !is_unevictable_daemon(pod, &kin.budgets) {
            first(&mut tenants.reluctant, || pdb_refusal(pod, &kin.budgets, 0));
        }
        if !pod.is_reschedulable() || headroom::is_placeholder(key) {
            return;
        }
        let replicas = kin.workload.map(|at| &self.replicas[at]);
        first(&mut tenants.unplannable, || kin.unreadable.or_else(|| self.unreadable_volume(pod)).map(unreadable));
        first(&mut tenants.unplannable, || replicas?.dead_end(pod));
        first(&mut tenants.reluctant, || {
            let taint = keys::DISRUPTED_TAINT;
            pod.shape.may_return().then(|| format!("pod {key} tolerates {taint}, so its successor could come back"))
        });
        if let tied @ [_, other, ..] = &self.cluster.tied_with(pod, neighbours)[..] {
            let other = &other.key;
            first(&mut tenants.reluctant, || Some(format!("pods {key} and {other} can only stop and move together")));
            let fellows = tied[1..].iter().filter(|it| it.ready && self.kin(it).budgets == kin.budgets);
            first(&mut tenants.protected, || pdb_refusal(pod, &kin.budgets, fellows.count()));
            return;
        }
        let objection = replicas.and_then(|it| it.objection(pod, !kin.budgets.is_empty()));
        let refusal = pdb_refusal(pod, &kin.budgets, 0);
        let is_last = replicas.is_some_and(|replicas| replicas.is_last(pod));
        if objection.is_none() && refusal.is_none() && !is_last {
            return;
        }
        let surging = replicas.filter(|it| self.cluster.surge(pod, it, &kin.budgets, Some(pool)) == Surge::Possible);
        match surging.map(|replicas| (replicas, self.can_rely_on_surge(pod))) {
            Some((it, true)) => {
                first(&mut tenants.reluctant, || objection.or(refusal).filter(|_| it.serving() < it.wanted()))
            }
            other => {
                let why =
                    || format!("pod {key} is all that its workload has, and its successor may not start beside it");
                first(&mut tenants.reluctant, || (is_last && other.is_some()).then(why));
                first(&mut tenants.unplannable, || objection);
                first(&mut tenants.protected, || refusal);
            }
        }
    }

    /// Whether a successor that starts first would free a pod. A plan does not seat the two side by side, so it knows
    /// that they can be only where their anti-affinity goes by node.
    fn can_rely_on_surge(&self, pod: &Pod) -> bool {
        let (budgets, shape) = (&self.kin(pod).budgets, &pod.shape);
        let mut wide = shape.anti_affinity.iter().filter(|term| term.topology_key != keys::HOSTNAME);
        budgets.iter().all(|pdb| pdb.is_met || pdb.disruptions_allowed > 0)
            && !wide.any(|term| self.cluster.term_selects(term, shape))
    }

    fn unreadable_volume(&self, pod: &Pod) -> Option<&'a Unreadable> {
        let cluster = self.cluster;
        pod.volume_claims.iter().find_map(|key| {
            let volume = || cluster.unreadable_object(Kind::Volume, cluster.volume_claims.get(key)?.volume.as_ref()?);
            cluster.unreadable_object(Kind::VolumeClaim, key).or_else(volume)
        })
    }
}

/// Keeps the first reason that is found.
fn first(known: &mut Option<String>, reason: impl FnOnce() -> Option<String>) {
    *known = known.take().or_else(reason);
}

fn unreadable_for<'a>(cluster: &'a Cluster, shape: &PodShape) -> Option<&'a Unreadable> {
    let owns = |kind: &str, name: &str| match kind {
        "Deployment" => deployment_of(shape) == Some(name),
        _ => shape.owner.as_ref().is_some_and(|owner| owner.kind == kind && owner.name == name),
    };
    cluster.unreadable.values().map(|object| &**object).find(|object| {
        let (namespace, name) = object.key.split_once('/').unwrap_or_default();
        namespace == shape.namespace && (object.kind == Kind::Pdb.to_string() || owns(&object.kind, name))
    })
}

fn deployment_of(shape: &PodShape) -> Option<&str> {
    let owner = shape.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
    owner.name.strip_suffix(shape.labels.get(keys::TEMPLATE_HASH)?)?.strip_suffix('-')
}
