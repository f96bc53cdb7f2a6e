//! What the pods of each node have to say about its removal.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{
    Cause, Cluster, Headroom, Kind, NodePool, Pdb, PdbIndex, Pod, PodShape, Replicas, Surge, Unreadable, Workload,
    cause, duration, is_unevictable_daemon, keys, pdb_refusal,
};

use super::Clock;
use crate::interner::Interner;
use crate::snapshot::Snapshot;
use crate::{bookings, headroom};

/// A Deployment with pods of two revisions is rolling out until it has created none for this long.
const ROLLOUT_PAUSE: Duration = Duration::from_secs(60);

/// One node's pods, summed up.
#[derive(Debug, Clone, Default)]
pub(super) struct NodePods<'a> {
    /// A pod must not be evicted, unless a `terminationGracePeriod` says otherwise.
    pub protected: Option<Cause>,
    /// A pod is moved only if the node must go.
    pub reluctant: Option<Cause>,
    /// A pod cannot be planned for, or its workload cannot spare it.
    pub unplannable: Option<Cause>,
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
struct ShapeFacts<'a> {
    workload: Option<usize>,
    deployment: Option<usize>,
    budgets: Vec<&'a Pdb>,
    /// Its owner, or what may be its budget.
    unreadable: Option<&'a Unreadable>,
}

struct Survey<'a> {
    cluster: &'a Cluster,
    facts: FxHashMap<*const PodShape, ShapeFacts<'a>>,
    replicas: Vec<Replicas<'a>>,
    rollouts: Vec<Rollout<'a>>,
}

/// By host.
pub(super) fn node_pods<'a>(snapshot: &Snapshot<'a>, clock: &mut Clock) -> Vec<NodePods<'a>> {
    let cluster = snapshot.input.cluster;
    let survey = Survey::new(cluster);
    let mut all = vec![NodePods::default(); snapshot.hosts.len()];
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
    for ((node_pods, pods), host) in all.iter_mut().zip(&by_host).zip(&snapshot.hosts) {
        let Some(pool) = host.machine.claim.and_then(|claim| cluster.pools.get(claim.pool()?)) else { continue };
        for pod in pods {
            survey.note(node_pods, pod, clock);
            survey.judge(node_pods, pod, pods, pool, clock);
        }
    }
    for object in cluster.unreadable.values() {
        if let Some(host) = object.node.as_deref().and_then(host_of) {
            all[host].unplannable = Some(unreadable(object));
        }
    }
    for movable in &snapshot.pods {
        if let (Some(host), Some(obstacle)) = (movable.host, &movable.obstacle) {
            all[host].unplannable.get_or_insert_with(|| {
                Cause::clone(obstacle)
                    .reworded(|why| format!("pod {} cannot be moved: {why}", movable.pod.key))
                    .with("pod", &movable.pod.key)
            });
        }
    }
    all
}

pub(super) fn unreadable(object: &Unreadable) -> Cause {
    cause!(
        InvalidObject,
        "{kind} {name} could bear on it and must be mended first ({error})",
        kind = object.kind,
        name = object.key,
        error = object.error
    )
}

/// The node of a DaemonSet's pod that could not be bound.
fn meant_for(pod: &Pod) -> Option<&str> {
    let term = pod.shape.node_affinity.first().filter(|_| pod.unschedulable && pod.shape.is_owned_by("DaemonSet"))?;
    term.fields.first()?.values.first().map(String::as_str)
}

impl<'a> Survey<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (mut workloads, mut deployments, pdbs) = (Interner::default(), Interner::default(), PdbIndex::new(cluster));
        let mut survey = Self { cluster, facts: FxHashMap::default(), replicas: Vec::new(), rollouts: Vec::new() };
        for pod in cluster.pods.values().filter(|pod| !pod.terminal) {
            let shape = &*pod.shape;
            let facts = survey.facts.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| ShapeFacts {
                workload: Workload::of(shape).map(|workload| workloads.intern(workload)),
                deployment: deployment_of(shape).map(|name| deployments.intern((&shape.namespace, name))),
                budgets: pdbs.covering(shape),
                unreadable: unreadable_for(cluster, shape),
            });
            survey.replicas.extend(workloads[survey.replicas.len()..].iter().map(|it| Replicas::new(cluster, *it)));
            survey.rollouts.resize(deployments.len(), Rollout::default());
            facts.workload.into_iter().for_each(|at| survey.replicas[at].count(pod));
            if let Some(at) = facts.deployment.filter(|_| pod.is_active()) {
                let rollout = &mut survey.rollouts[at];
                rollout.mixed |= rollout.revision.is_some() && rollout.revision != facts.workload;
                (rollout.revision, rollout.name) = (facts.workload, deployments[at].1);
                rollout.newest = rollout.newest.max(Some(pod.created));
            }
        }
        survey
    }

    fn facts(&self, pod: &Pod) -> &ShapeFacts<'a> {
        &self.facts[&Arc::as_ptr(&pod.shape)]
    }

    /// Adds what a pod says of how calm its node is.
    fn note(&self, node_pods: &mut NodePods<'a>, pod: &'a Pod, clock: &mut Clock) {
        if pod.shape.belongs_to_node() {
            return;
        }
        node_pods.newest = node_pods.newest.max(Some(pod.created));
        node_pods.released = node_pods.released.or(pod.shape.released.as_ref().map(|_| pod));
        if let Some(Rollout { mixed: true, newest: Some(newest), name, .. }) =
            self.facts(pod).deployment.map(|it| self.rollouts[it])
            && clock.is_before(duration::after(newest, ROLLOUT_PAUSE))
        {
            node_pods.rolling.get_or_insert(name);
        }
    }

    /// Adds what keeps a pod where it is. `neighbours` are those of its node.
    fn judge(
        &self,
        node_pods: &mut NodePods,
        pod: &'a Arc<Pod>,
        neighbours: &[&'a Arc<Pod>],
        pool: &NodePool,
        clock: &mut Clock,
    ) {
        let (facts, key) = (self.facts(pod), &pod.key);
        pod.protected_until().into_iter().for_each(|until| _ = clock.is_before(until));
        first(&mut node_pods.protected, || pod.hold(clock.now));
        if pod.shape.is_owned_by("DaemonSet") && !is_unevictable_daemon(pod, &facts.budgets) {
            first(&mut node_pods.reluctant, || pdb_refusal(pod, &facts.budgets, 0));
        }
        if headroom::is_placeholder(self.cluster, key) {
            return first(&mut node_pods.unplannable, || Headroom::request_of(key).map(bookings::holds_booking));
        }
        if !pod.is_reschedulable() {
            return;
        }
        let replicas = facts.workload.map(|at| &self.replicas[at]);
        first(&mut node_pods.unplannable, || {
            facts
                .unreadable
                .or_else(|| self.unreadable_volume(pod))
                .or_else(|| self.unreadable_claim(pod))
                .map(unreadable)
        });
        first(&mut node_pods.unplannable, || replicas?.dead_end(pod));
        first(&mut node_pods.reluctant, || {
            let taint = keys::DISRUPTED_TAINT;
            pod.shape.may_return().then(|| {
                cause!(ToleratesDisruption, "pod {key} tolerates {taint}, so its successor could come back", pod = key)
            })
        });
        if pod.may_be_tied()
            && let tied @ [_, other, ..] = &self.cluster.tied_with(pod, neighbours)[..]
        {
            let other = &other.key;
            first(&mut node_pods.reluctant, || {
                Some(cause!(PodsTied, "pods {key} and {other} can only stop and move together", pod = key, other))
            });
            let fellows = tied[1..].iter().filter(|it| it.ready && self.facts(it).budgets == facts.budgets);
            first(&mut node_pods.protected, || pdb_refusal(pod, &facts.budgets, fellows.count()));
            return;
        }
        let objection = replicas.and_then(|it| it.objection(pod, !facts.budgets.is_empty()));
        let refusal = pdb_refusal(pod, &facts.budgets, 0);
        let is_last = replicas.is_some_and(|replicas| replicas.is_last(pod));
        if objection.is_none() && refusal.is_none() && !is_last {
            return;
        }
        let surging = replicas.filter(|it| self.cluster.surge(pod, it, &facts.budgets, Some(pool)) == Surge::Possible);
        match surging.map(|replicas| (replicas, self.can_rely_on_surge(pod))) {
            Some((it, true)) => {
                first(&mut node_pods.reluctant, || objection.or(refusal).filter(|_| it.serving() < it.wanted()))
            }
            other => {
                let why = || {
                    cause!(
                        SurgeImpossible,
                        "pod {key} is all that its workload has, and its successor may not start beside it",
                        pod = key
                    )
                };
                first(&mut node_pods.reluctant, || (is_last && other.is_some()).then(why));
                first(&mut node_pods.unplannable, || objection);
                first(&mut node_pods.protected, || refusal);
            }
        }
    }

    /// Whether a successor that starts first would free a pod. A plan does not place the two side by side, so it knows
    /// that they can be only where their anti-affinity goes by node.
    fn can_rely_on_surge(&self, pod: &Pod) -> bool {
        let (budgets, shape) = (&self.facts(pod).budgets, &pod.shape);
        let mut wide = shape.anti_affinity.iter().filter(|term| term.topology_key != keys::HOSTNAME);
        budgets.iter().all(|pdb| pdb.is_met || pdb.disruptions_allowed > 0)
            && !wide.any(|term| self.cluster.term_selects(term, shape))
    }

    fn unreadable_claim(&self, pod: &Pod) -> Option<&'a Unreadable> {
        let cluster = Some(self.cluster).filter(|cluster| !cluster.unreadable.is_empty())?;
        pod.claim_keys().find_map(|key| cluster.unreadable_object(Kind::ResourceClaim, &key))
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
fn first(known: &mut Option<Cause>, reason: impl FnOnce() -> Option<Cause>) {
    if known.is_none() {
        *known = reason();
    }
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
    Workload::of(shape)?.deployment(shape)
}
