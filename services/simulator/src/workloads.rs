//! The controllers of ReplicaSets, StatefulSets, Jobs, DaemonSets and PodDisruptionBudgets.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use tenon_engine::testing::{one_of, pod_term, shape, spread};
use tenon_model::{
    Controller, DaemonSet, DoNotDisrupt, Key, Kind, Object, Owner, Pdb, Pod, PodShape, Toleration, keys,
};

use crate::api::ApiServer;
use crate::faults::Faults;
use crate::kube_scheduler;
use crate::scenario::{Fault, Workload, WorkloadKind};

const HASH: &str = "h";

pub struct Workloads {
    pub all: Vec<Workload>,
    daemon: Option<Arc<PodShape>>,
    pub pods_made: u32,
}

impl Workloads {
    pub fn new(api: &mut ApiServer, all: Vec<Workload>, daemon_millicores: i64) -> Self {
        let daemon = (daemon_millicores > 0).then(|| {
            let tolerated = [keys::UNSCHEDULABLE_TAINT, "node.kubernetes.io/not-ready"];
            let tolerations = tolerated.map(|key| Toleration { key: key.into(), ..Toleration::default() }).into();
            let owner = Some(Owner { kind: "DaemonSet".into(), name: "logs".into() });
            Arc::new(PodShape { owner, tolerations, ..shape("logs", daemon_millicores, 0) })
        });
        daemon.iter().for_each(|it| {
            api.put(Object::DaemonSet(DaemonSet { key: "default/logs".into(), shape: it.clone() }.into()))
        });
        let mut workloads = Self { all, daemon, pods_made: 0 };
        for workload in workloads.all.clone().iter().filter(|it| it.kind == WorkloadKind::Bare) {
            (0..workload.replicas).for_each(|_| workloads.make(api, workload, None));
        }
        workloads
    }

    pub fn named(&self, name: &str) -> Option<(usize, &Workload)> {
        self.all.iter().enumerate().find(|(_, workload)| workload.name == name)
    }

    pub fn reconcile(&mut self, api: &mut ApiServer, faults: &Faults) {
        for index in 0..self.all.len() {
            let workload = &self.all[index].clone();
            let pods: Vec<_> = api.pods_of(&workload.name).cloned().collect();
            match workload.kind {
                WorkloadKind::Deployment => {
                    self.replica_set(api, workload, pods, faults.has(Fault::RefusedPods(index)))
                }
                WorkloadKind::StatefulSet => self.stateful_set(api, workload, &pods),
                WorkloadKind::Job(_) => {
                    let (done, running): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.terminal);
                    done.iter().for_each(|pod| api.remove(Kind::Pod, &pod.key));
                    self.all[index].replicas = workload.replicas.saturating_sub(done.len() as u32);
                    (running.len() as u32..self.all[index].replicas).for_each(|_| self.make(api, workload, None));
                }
                WorkloadKind::Bare if workload.replicas == 0 => {
                    pods.into_iter().for_each(|pod| api.delete(Object::Pod(pod), None))
                }
                WorkloadKind::Bare => {}
            }
            budget(api, workload);
        }
        self.daemon_set(api);
    }

    fn replica_set(&mut self, api: &mut ApiServer, workload: &Workload, mut pods: Vec<Arc<Pod>>, is_refused: bool) {
        let Workload { name, replicas, max_surge, max_unavailable, .. } = workload.clone();
        pods.retain(|pod| pod.is_active() && pod.shape.owner.is_some());
        pods.sort_by_key(|pod| Reverse((pod.node_name.is_some(), pod.ready, Reverse(pod.created))));
        let lacking = replicas.saturating_sub(pods.len() as u32);
        pods.into_iter().skip(replicas as usize).for_each(|pod| api.delete(Object::Pod(pod), None));
        (0..lacking).filter(|_| !is_refused).for_each(|_| self.make(api, workload, None));
        let no_surge = (max_surge == 0).then(|| "its strategy is Recreate".to_owned());
        let failure = (is_refused && lacking > 0).then(|| "a policy forbids the pod".to_owned());
        api.put(Object::Deployment(
            Controller { max_surge, max_unavailable, no_surge, ..controller(&name, replicas) }.into(),
        ));
        let set = controller(&format!("{name}-{HASH}"), replicas);
        api.put(Object::ReplicaSet(
            Controller { failure, deployment: Some(name), template_hash: Some(HASH.into()), ..set }.into(),
        ));
    }

    /// One pod at a time, and each only once those before it are Ready.
    fn stateful_set(&mut self, api: &mut ApiServer, workload: &Workload, pods: &[Arc<Pod>]) {
        api.put(Object::StatefulSet(
            Controller { ordered_from: Some(0), ..controller(&workload.name, workload.replicas) }.into(),
        ));
        for ordinal in 0..workload.replicas {
            match pods.iter().find(|pod| pod.name() == format!("{}-{ordinal}", workload.name)) {
                Some(pod) if pod.ready && pod.deleted.is_none() => {}
                Some(_) => return,
                None => return self.make(api, workload, Some(ordinal)),
            }
        }
        pods.iter()
            .skip(workload.replicas as usize)
            .next_back()
            .into_iter()
            .for_each(|pod| api.delete(Object::Pod(pod.clone()), None));
    }

    fn daemon_set(&self, api: &mut ApiServer) {
        let Some(shape) = &self.daemon else { return };
        for node in api.objects.nodes.clone().values() {
            let key = Key::from(format!("default/logs-{}", node.name));
            let pod = Pod {
                key,
                created: api.stamp(),
                node_name: Some(node.name.clone()),
                shape: shape.clone(),
                ..Pod::default()
            };
            if !api.objects.pods.contains_key(&pod.key)
                && node.deleted.is_none()
                && kube_scheduler::fits(api, &pod, node)
            {
                let uid = api.new_uid();
                api.put(Object::Pod(Pod { uid, ..pod }.into()));
            }
        }
    }

    fn make(&mut self, api: &mut ApiServer, workload: &Workload, ordinal: Option<u32>) {
        self.pods_made += 1;
        let uid = api.new_uid();
        let key = format!("default/{}-{}", workload.name, ordinal.map_or(uid.to_string(), |it| it.to_string())).into();
        api.put(Object::Pod(
            Pod { key, uid, created: api.stamp(), shape: template(workload).into(), ..Pod::default() }.into(),
        ));
    }
}

fn controller(name: &str, replicas: u32) -> Controller {
    Controller { key: format!("default/{name}").into(), uid: name.into(), replicas, ..Controller::default() }
}

fn template(workload: &Workload) -> PodShape {
    let name = &workload.name;
    let owner = |kind: &str, name: String| Some(Owner { kind: kind.into(), name });
    let mut shape = PodShape {
        owner: match workload.kind {
            WorkloadKind::Deployment => owner("ReplicaSet", format!("{name}-{HASH}")),
            WorkloadKind::StatefulSet => owner("StatefulSet", name.clone()),
            WorkloadKind::Job(_) => owner("Job", name.clone()),
            WorkloadKind::Bare => None,
        },
        node_selector: workload.pool.iter().map(|pool| (keys::NODE_POOL.to_owned(), pool.clone())).collect(),
        anti_affinity: Vec::from_iter(workload.one_per_node.then(|| pod_term(keys::HOSTNAME, name))),
        spread: Vec::from_iter(workload.spreads_over_zones.then(|| spread(keys::ZONE, name))),
        tolerations: Vec::from_iter(workload.tolerates_all.then(Toleration::default)),
        do_not_disrupt: if workload.do_not_disrupt { DoNotDisrupt::Always } else { DoNotDisrupt::No },
        termination_grace_period: Duration::from_secs(30),
        ..shape(name, workload.millicores, 256)
    };
    shape.labels.extend((workload.kind == WorkloadKind::Deployment).then(|| (keys::TEMPLATE_HASH.into(), HASH.into())));
    shape
}

fn budget(api: &mut ApiServer, workload: &Workload) {
    let key = Key::from(format!("default/{}", workload.name));
    let Some(wanted) = workload.min_available else { return api.remove(Kind::Pdb, &key) };
    let (healthy, selector) = (api.serving(&workload.name), Some(vec![one_of("app", &[&workload.name])]));
    let disruptions_allowed = healthy.saturating_sub(wanted) as i32;
    api.put(Object::Pdb(
        Pdb { key, selector, disruptions_allowed, is_met: healthy >= wanted, ..Pdb::default() }.into(),
    ));
}
