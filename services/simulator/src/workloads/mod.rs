//! The controllers of Deployments, StatefulSets, Jobs, DaemonSets and PodDisruptionBudgets.

mod deployment;

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{Controller, Key, Kind, Object, Operator, Owner, Pdb, Pod, Requirement, keys};

use crate::api::{ApiServer, budget_key};
use crate::faults::Faults;
use crate::index::{WORKLOAD, workload_of};
use crate::kube_scheduler::Attempt;
use crate::scenario::{Fault, Workload, WorkloadKind};

pub struct Workloads {
    pub all: Vec<Workload>,
    /// For each workload: the replicas of each of its ReplicaSets, by revision.
    revisions: Vec<BTreeMap<u32, u32>>,
    pub pods_made: u32,
}

impl Workloads {
    pub fn new(api: &mut ApiServer, all: Vec<Workload>) -> Self {
        api.unseen.workloads.extend(0..all.len());
        let mut workloads = Self { revisions: vec![[(0, 0)].into(); all.len()], all, pods_made: 0 };
        for index in 0..workloads.all.len() {
            let Workload { kind, replicas, .. } = workloads.all[index];
            (0..replicas).filter(|_| kind == WorkloadKind::Bare).for_each(|_| workloads.make(api, index, 0));
        }
        workloads
    }

    pub fn of(&self, pod: &Pod) -> Option<(usize, &Workload)> {
        workload_of(pod).map(|index| (index, &self.all[index]))
    }

    pub fn wanted(&self) -> u32 {
        self.all.iter().map(|workload| workload.replicas).sum()
    }

    pub fn reconcile(&mut self, api: &mut ApiServer, faults: &Faults) {
        for index in std::mem::take(&mut api.unseen.workloads) {
            let pods: Vec<_> = api.pods.of(index).cloned().collect();
            match self.all[index].kind {
                WorkloadKind::Deployment => self.deployment(api, index, pods, faults.has(Fault::RefusedPods(index))),
                WorkloadKind::StatefulSet => self.stateful_set(api, index, &pods),
                WorkloadKind::Job(_) => self.job(api, index, pods),
                WorkloadKind::Bare if self.all[index].replicas == 0 => {
                    pods.into_iter().for_each(|pod| api.delete(Object::Pod(pod), None))
                }
                WorkloadKind::Bare => {}
            }
            budget(api, index, &self.all[index]);
        }
        daemon_sets(api);
    }

    /// With fewer replicas than pods, the oldest pods end.
    fn job(&mut self, api: &mut ApiServer, index: usize, mut pods: Vec<Arc<Pod>>) {
        let done: Vec<_> = pods.extract_if(.., |pod| pod.terminal).collect();
        let replicas = self.all[index].replicas.saturating_sub(done.len() as u32);
        self.all[index].replicas = replicas;
        (pods.len() as u32..replicas).for_each(|_| self.make(api, index, 0));
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.created));
        done.iter().chain(pods.iter().skip(replicas as usize)).for_each(|pod| api.remove(Kind::Pod, &pod.key));
    }

    /// One pod at a time, and each only once those before it are Ready.
    fn stateful_set(&mut self, api: &mut ApiServer, index: usize, pods: &[Arc<Pod>]) {
        let workload = &self.all[index];
        let set = Controller { ordered_from: Some(0), ..controller(workload, &workload.name, workload.replicas) };
        api.put(Object::StatefulSet(set.into()));
        let by_ordinal: BTreeMap<u32, _> =
            pods.iter().filter_map(|pod| Some((pod.key.rsplit_once('-')?.1.parse().ok()?, pod))).collect();
        for ordinal in 0..workload.replicas {
            match by_ordinal.get(&ordinal) {
                Some(pod) if pod.ready && pod.deleted.is_none() => {}
                Some(_) => return,
                None => return self.make(api, index, ordinal),
            }
        }
        if let Some((_, pod)) = by_ordinal.range(workload.replicas..).next_back() {
            api.delete(Object::Pod(Arc::clone(pod)), None);
        }
    }

    /// `number` is a StatefulSet's ordinal, or a Deployment's revision.
    fn make(&mut self, api: &mut ApiServer, index: usize, number: u32) {
        self.pods_made += 1;
        let (Workload { name, kind, shape, .. }, uid) = (&self.all[index], api.new_uid());
        let owner = |kind: &str, name: String| Some(Owner { kind: kind.into(), name });
        let mut shape = shape.clone();
        shape.labels.insert(WORKLOAD.into(), index.to_string());
        shape.owner = match kind {
            WorkloadKind::Deployment => {
                shape.labels.insert(keys::TEMPLATE_HASH.into(), deployment::hash(number));
                owner("ReplicaSet", format!("{name}-{}", deployment::hash(number)))
            }
            WorkloadKind::StatefulSet => owner("StatefulSet", name.clone()),
            WorkloadKind::Job(_) => owner("Job", name.clone()),
            WorkloadKind::Bare => None,
        };
        let suffix = if *kind == WorkloadKind::StatefulSet { number.to_string() } else { uid.to_string() };
        let key = format!("{}/{name}-{suffix}", shape.namespace).into();
        api.put(Object::Pod(Pod { key, uid, created: api.stamp(), shape: shape.into(), ..Pod::default() }.into()));
    }
}

fn controller(workload: &Workload, name: &str, replicas: u32) -> Controller {
    Controller {
        key: format!("{}/{name}", workload.shape.namespace).into(),
        uid: name.into(),
        replicas,
        ..Controller::default()
    }
}

fn daemon_sets(api: &mut ApiServer) {
    for name in std::mem::take(&mut api.unseen.by_daemon_sets) {
        let Some(node) = api.objects.nodes.get(&name).filter(|node| node.deleted.is_none()).cloned() else { continue };
        for set in api.objects.daemon_sets.clone().values() {
            let (key, node_name) = (Key::from(format!("{}-{name}", set.key)), Some(name.clone()));
            let pod = Pod { key, created: api.stamp(), node_name, shape: set.shape.clone(), ..Pod::default() };
            if !api.objects.pods.contains_key(&pod.key) && Attempt::new(api, &pod).fits(&node) {
                let uid = api.new_uid();
                api.put(Object::Pod(Pod { uid, ..pod }.into()));
            }
        }
    }
}

fn budget(api: &mut ApiServer, index: usize, workload: &Workload) {
    let key = budget_key(&workload.shape.namespace, index);
    let Some(wanted) = workload.min_available() else { return api.remove(Kind::Pdb, &key) };
    let (healthy, selector) =
        (api.pods.serving(index), Some(vec![Requirement::new(WORKLOAD, Operator::In, [index.to_string()])]));
    let disruptions_allowed = healthy.saturating_sub(wanted) as i32;
    api.put(Object::Pdb(
        Pdb { key, selector, disruptions_allowed, is_met: healthy >= wanted, ..Pdb::default() }.into(),
    ));
}
