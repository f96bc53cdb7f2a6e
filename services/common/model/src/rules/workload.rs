//! How many of an owner's pods may be away at once, and when a successor can start first.

use std::sync::Arc;

use crate::{Cause, Cluster, Key, NodePool, Pdb, Pod, PodShape, Requirement, cause, keys, read_flag};

/// A Deployment, ReplicaSet, StatefulSet or ReplicationController.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Controller {
    pub key: Key,
    pub uid: Key,
    /// Zero once it is being deleted.
    pub replicas: u32,
    /// Of the pods that it controls itself, so empty for a Deployment.
    pub selector: Vec<Requirement>,
    /// Its template sets `nodeName`.
    pub names_node: bool,
    /// Why it cannot create pods, from its condition `ReplicaFailure`.
    pub failure: Option<String>,
    /// Of a ReplicaSet: the name of its Deployment, and its `pod-template-hash`.
    pub deployment: Option<String>,
    pub template_hash: Option<String>,
    /// Of a Deployment, in pods.
    pub max_surge: u32,
    pub max_unavailable: u32,
    /// Of a Deployment: why no successor may start beside a pod.
    pub no_surge: Option<String>,
    /// Of a StatefulSet that makes a pod only once all those before it are Ready: its first ordinal.
    pub ordered_from: Option<u32>,
    /// What its next pod will be, if an edit of its template does not replace the pods that it has.
    pub next_pod: Option<Arc<PodShape>>,
}

/// The owner of a set of pods, also of one that it has let go of for a successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

impl<'a> Workload<'a> {
    /// `None` for pods that do not stand in for each other: tasks, a node's own, and those without an owner.
    pub fn of(shape: &'a PodShape) -> Option<Self> {
        let (kind, name) = match (&shape.released, &shape.owner) {
            (Some(released), _) => ("ReplicaSet", &released.replica_set),
            (None, Some(owner)) if !shape.belongs_to_node() && !shape.is_task() => (&*owner.kind, &owner.name),
            _ => return None,
        };
        Some(Self { namespace: &shape.namespace, kind, name })
    }

    /// `namespace/Kind/name`.
    pub fn key(&self) -> Key {
        format!("{}/{}/{}", self.namespace, self.kind, self.name).into()
    }

    /// The name of its Deployment, as a ReplicaSet's name and a pod's labels give it.
    pub fn deployment(&self, shape: &PodShape) -> Option<&'a str> {
        let name = Some(self.name).filter(|_| self.kind == "ReplicaSet")?;
        name.strip_suffix(shape.labels.get(keys::TEMPLATE_HASH)?)?.strip_suffix('-')
    }

    /// Whether it makes a successor as soon as a pod begins to stop. Others may wait until it has gone.
    pub fn replaces_at_once(&self) -> bool {
        matches!(self.kind, "ReplicaSet" | "ReplicationController")
    }
}

impl Pod {
    /// `namespace/Kind/name` of the pods that need the same of a node as it does. That is its [`Workload`], or its Job.
    /// A StatefulSet's pods differ by their volumes, so each stands for itself.
    pub fn workload(&self) -> String {
        let owner = self.shape.owner.as_ref().filter(|owner| owner.kind != "StatefulSet");
        let (kind, name) = owner.map_or(("Pod", self.name()), |owner| (&owner.kind, &owner.name));
        format!("{}/{kind}/{name}", self.shape.namespace)
    }

    /// Why it still runs, if its ReplicaSet has let go of it.
    pub fn awaiting_successor(&self) -> Cause {
        cause!(AwaitingSuccessor, "pod {pod} runs until its successor is Ready", pod = self.key)
    }
}

/// A workload's pods, counted.
#[derive(Debug, Clone)]
pub struct Replicas<'a> {
    pub workload: Workload<'a>,
    pub controller: Option<&'a Controller>,
    pub deployment: Option<&'a Controller>,
    /// Those that it owns and that are not stopping, and how many of them have a node or are Ready.
    pub present: u32,
    pub bound: u32,
    pub ready: u32,
    /// Those that it has let go of and that still run, and how many of them are Ready.
    pub released: u32,
    released_ready: u32,
    /// Those whose successors come only once they have stopped.
    pub stopping: u32,
    ready_ordinals: Vec<u32>,
}

impl<'a> Replicas<'a> {
    /// With no pod counted yet.
    pub fn new(cluster: &'a Cluster, workload: Workload<'a>) -> Self {
        let named = |name: &str| format!("{}/{name}", workload.namespace);
        let controller = match workload.kind {
            "ReplicaSet" => cluster.replica_sets.get(&*named(workload.name)),
            "ReplicationController" => cluster.replication_controllers.get(&*named(workload.name)),
            "StatefulSet" => cluster.stateful_sets.get(&*named(workload.name)),
            _ => None,
        };
        let controller = controller.or_else(|| cluster.other_owners.get(&workload.key())).map(|it| &**it);
        let deployment = controller.and_then(|it| cluster.deployments.get(&*named(it.deployment.as_ref()?)));
        Self {
            workload,
            controller,
            deployment: deployment.map(|it| &**it),
            present: 0,
            bound: 0,
            ready: 0,
            released: 0,
            released_ready: 0,
            stopping: 0,
            ready_ordinals: Vec::new(),
        }
    }

    pub fn count(&mut self, pod: &Pod) {
        if !pod.is_active() {
            self.count_evicted(pod);
        } else if pod.shape.released.is_some() {
            self.count_released(pod);
        } else {
            self.present += 1;
            self.bound += u32::from(pod.node_name.is_some());
            self.ready += u32::from(pod.ready);
            self.ready_ordinals.extend(ordinal(pod).filter(|_| pod.ready && self.workload.kind == "StatefulSet"));
        }
    }

    /// Counts a pod as it will be once it has been evicted.
    pub fn count_evicted(&mut self, pod: &Pod) {
        self.stopping += u32::from(!pod.terminal && !self.workload.replaces_at_once());
    }

    /// Counts a pod as it will be once its ReplicaSet has let go of it.
    pub fn count_released(&mut self, pod: &Pod) {
        self.released += 1;
        self.released_ready += u32::from(pod.ready);
    }

    /// How many pods it should have. One that a quota keeps short has all that it can get.
    pub fn wanted(&self) -> u32 {
        let known = self.controller.filter(|_| !self.is_over_quota());
        known.map_or(self.present + self.stopping, |controller| controller.replicas)
    }

    pub fn serving(&self) -> u32 {
        self.ready + self.released_ready
    }

    pub fn failure(&self) -> Option<&'a str> {
        self.controller?.failure.as_deref()
    }

    /// An eviction makes room in a quota for the successor.
    pub fn is_over_quota(&self) -> bool {
        self.failure().is_some_and(|failure| failure.contains("exceeded quota"))
    }

    /// Whether a pod is all that serves.
    pub fn is_last(&self, pod: &Pod) -> bool {
        pod.ready && self.serving() <= 1
    }

    /// Why no successor of a pod could run elsewhere.
    pub fn dead_end(&self, pod: &Pod) -> Option<Cause> {
        let (Workload { kind, name, .. }, controller) = (self.workload, self.controller?);
        let cause = if controller.names_node {
            cause!(
                TemplateNamesNode,
                "the template of {kind} {name} sets nodeName, so pod {pod} can run nowhere else",
                pod = pod.key
            )
        } else if controller.next_pod.as_deref().is_some_and(|next| asks_for_more(next, &pod.shape)) {
            cause!(
                TemplateChanged,
                "the template of {kind} {name} now asks for more than pod {pod} has, so its successor may have no place",
                pod = pod.key
            )
        } else {
            let error = self.failure().filter(|_| !self.is_over_quota() || self.is_last(pod))?;
            cause!(SuccessorFailed, "{kind} {name} could not replace pod {pod}: {error}", pod = pod.key, error)
        };
        Some(cause.with("workload", self.workload.key()))
    }

    /// Why the workload cannot spare a pod now. With `budgeted`, a PodDisruptionBudget says how many may be away.
    pub fn objection(&self, pod: &Pod, budgeted: bool) -> Option<Cause> {
        let (Workload { kind, name, .. }, key, wanted) = (self.workload, &pod.key, self.wanted());
        let may_be_away = self.deployment.map_or(1, |deployment| deployment.max_unavailable.max(1));
        let in_turn = || format!("pod {key} waits until the other pods of {kind} {name} are Ready");
        let why = if let Some((first, own)) = self.controller.and_then(|it| it.ordered_from).zip(ordinal(pod))
            && self.ready_ordinals.iter().filter(|it| (first..own).contains(it)).count() < (first..own).len()
        {
            format!("{kind} {name} would not replace pod {key} until the pods before it are Ready")
        } else if !pod.ready {
            (self.stopping > 0).then(in_turn)?
        } else if self.is_last(pod) && wanted > 1 {
            format!("pod {key} is the only Ready replica of its workload, until another is Ready")
        } else if self.present + self.stopping < wanted {
            format!("pod {key} waits until {kind} {name} has made all of its {wanted} pods")
        } else {
            (!budgeted && wanted.saturating_sub(self.serving()) >= may_be_away).then(in_turn)?
        };
        Some(cause!(ReplicasNotReady, "{why}", pod = key, workload = self.workload.key()))
    }

    /// Whether the ReplicaSet has made up for a pod that it has let go of.
    pub fn has_successor(&self, pod: &Pod) -> bool {
        let before = pod.shape.released.as_ref().and_then(|released| released.serving);
        let wanted = self.controller.map_or(self.present.max(1), |controller| controller.replicas);
        self.serving() - u32::from(pod.ready) >= before.map_or(wanted, |before| before.min(wanted))
    }
}

/// Admission only adds to what a template asks for, so a pod that has less is of an older one.
fn asks_for_more(template: &PodShape, pod: &PodShape) -> bool {
    !template.requests.fits_in(&pod.requests)
        || template.resource_claims.iter().any(|claim| !pod.resource_claims.contains(claim))
        || template.node_selector.iter().any(|(key, value)| pod.node_selector.get(key) != Some(value))
        || template
            .node_affinity
            .iter()
            .flat_map(|term| &term.labels)
            .any(|rule| !pod.node_affinity.iter().any(|term| term.labels.contains(rule)))
}

fn ordinal(pod: &Pod) -> Option<u32> {
    pod.key.rsplit_once('-')?.1.parse().ok()
}

/// Whether a pod's successor can start before the pod is evicted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Surge {
    /// It is turned off, or there is nothing to keep serving.
    Unwanted,
    Impossible(String),
    Possible,
}

impl Cluster {
    /// `pdbs` are those that cover the pod, and `pool` is that of its node.
    pub fn surge(&self, pod: &Pod, replicas: &Replicas, pdbs: &[&Pdb], pool: Option<&NodePool>) -> Surge {
        let own = (pod.shape.surge || pod.shape.no_surge).then_some(pod.shape.surge);
        let asked = own.or_else(|| read_flag(pool?.settings.get(keys::SURGE)?));
        let deployment = replicas.deployment.filter(|_| pod.shape.labels.contains_key(keys::TEMPLATE_HASH));
        let Some(deployment) = deployment.filter(|_| pod.ready && asked != Some(false)) else { return Surge::Unwanted };
        // Such a budget is meant to forbid evictions, not only outages.
        if pdbs.len() > 1 || (asked.is_none() && pdbs.iter().any(|pdb| pdb.never_allows)) {
            return Surge::Unwanted;
        }
        let volume = self.single_node_claims(pod).next();
        let volume = volume.map(|claim| format!("its volume {claim} attaches to one node at a time"));
        let claim = pod.lasting_claims().next().map(|claim| format!("its ResourceClaim {claim} keeps it on its node"));
        let failure = || replicas.failure().map(str::to_owned);
        deployment.no_surge.clone().or(volume).or(claim).or_else(failure).map_or(Surge::Possible, Surge::Impossible)
    }

    /// The claims that a pod's successor would mount too, and that attach to one node at a time.
    pub fn single_node_claims<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Key> {
        let lasting = pod.volume_claims.iter().filter(|key| !pod.ephemeral_claims.contains(key));
        lasting.filter(|key| self.volume_claims.get(*key).is_none_or(|claim| !claim.many_nodes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Object, Owner, Released};

    /// A pod for each letter: `r` is Ready, `u` unready, `s` stopping, `l` let go of, and `-` missing.
    fn pods(kind: &str, states: &str) -> Vec<Pod> {
        let pod = |(index, state): (usize, char)| {
            let owner = Some(Owner { kind: kind.into(), name: "db".into() });
            let released = (state == 'l').then(|| Released { replica_set: "db".into(), ..Released::default() });
            Pod {
                key: format!("a/db-{index}").into(),
                ready: state != 'u',
                deleted: (state == 's').then(Default::default),
                shape: PodShape { namespace: "a".into(), owner, released, ..PodShape::default() }.into(),
                ..Pod::default()
            }
        };
        states.chars().enumerate().filter(|(_, state)| *state != '-').map(pod).collect()
    }

    fn judge<T>(kind: &str, controller: Controller, states: &str, rule: impl Fn(&Replicas, &Pod) -> T) -> T {
        let controller = Controller { key: "a/db".into(), ..controller }.into();
        let cluster: Cluster =
            [Object::StatefulSet(Clone::clone(&controller)), Object::ReplicaSet(controller)].into_iter().collect();
        let pods = pods(kind, states);
        let mut replicas = Replicas::new(&cluster, Workload::of(&pods[0].shape).unwrap());
        pods.iter().for_each(|pod| replicas.count(pod));
        rule(&replicas, &pods[pods.len() - 1])
    }

    fn spares_the_last(kind: &str, ordered: bool, states: &str, budgeted: bool) -> bool {
        let (replicas, ordered_from) = (states.len() as u32, ordered.then_some(0));
        let controller = Controller { replicas, ordered_from, ..Controller::default() };
        judge(kind, controller, states, |replicas, pod| replicas.objection(pod, budgeted).is_none())
    }

    #[test]
    fn any_owner_loses_one_pod_at_a_time() {
        for kind in ["StatefulSet", "ReplicaSet", "Operator"] {
            let spares = |states| spares_the_last(kind, false, states, false);
            assert_eq!(["rrr", "r", "rru"].map(spares), [true; 3], "{kind}");
            assert_eq!(["rur", "rsr", "sr", "ur"].map(spares), [false; 4], "{kind}");
        }
        assert!(!spares_the_last("StatefulSet", false, "r-r", false));
    }

    #[test]
    fn a_budget_allows_more_but_not_the_last_pod_nor_one_while_successors_are_missing() {
        let spares = |states| spares_the_last("StatefulSet", false, states, true);
        assert_eq!(["rsr", "rur", "ssr", "r-r"].map(spares), [true, true, false, false]);
    }

    #[test]
    fn an_ordered_set_keeps_a_pod_that_it_would_not_make_again() {
        assert_eq!(
            ["rrr", "urr", "ruu"].map(|it| spares_the_last("StatefulSet", true, it, true)),
            [true, false, false]
        );
    }

    #[test]
    fn a_successor_counts_once_it_is_ready_or_no_longer_wanted() {
        let has_successor = |replicas, states| {
            judge("ReplicaSet", Controller { replicas, ..Controller::default() }, states, |it, pod| {
                it.has_successor(pod)
            })
        };
        assert_eq!(["rl", "rul", "rrl"].map(|states| has_successor(2, states)), [false, false, true]);
        assert!(has_successor(1, "rl"), "it has been scaled down");
    }

    #[test]
    fn a_full_quota_is_a_dead_end_only_for_the_last_pod() {
        let is_dead_end = |failure: &str, states| {
            let controller = Controller { replicas: 3, failure: Some(failure.into()), ..Controller::default() };
            judge("ReplicaSet", controller, states, |replicas, pod| replicas.dead_end(pod).is_some())
        };
        assert_eq!(["rr", "r"].map(|states| is_dead_end("exceeded quota: pods", states)), [false, true]);
        assert!(is_dead_end("violates PodSecurity", "rr"));
    }
}
