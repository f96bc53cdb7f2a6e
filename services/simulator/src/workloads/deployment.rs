//! Rolling updates, and which pods a ReplicaSet gives up.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{Controller, Key, Kind, Object, Pod, duration, keys, stable_hash};

use super::{Workloads, controller};
use crate::api::ApiServer;
use crate::scenario::{Count, Workload};

pub fn hash(revision: u32) -> String {
    format!("h{revision}")
}

impl Workloads {
    pub fn roll_out(&mut self, index: usize) {
        let next = self.revisions[index].keys().next_back().map_or(0, |last| last + 1);
        self.revisions[index].insert(next, 0);
    }

    pub(super) fn deployment(&mut self, api: &mut ApiServer, index: usize, mut pods: Vec<Arc<Pod>>, is_refused: bool) {
        pods.retain(|pod| pod.is_active() && pod.shape.owner.is_some());
        let of = |revision: u32| {
            let hash = hash(revision);
            pods.iter().filter(move |pod| pod.shape.labels.get(keys::TEMPLATE_HASH) == Some(&hash))
        };
        let workload = &self.all[index];
        scale(workload, &mut self.revisions[index], |revision| of(revision).filter(|pod| pod.ready).count() as u32);
        let (name, max_surge, max_unavailable) =
            (workload.name.clone(), workload.max_surge(), workload.max_unavailable());
        let no_surge = (workload.max_surge == Count::Pods(0)).then(|| "its strategy is Recreate".to_owned());
        let own = Controller { max_surge, max_unavailable, no_surge, ..controller(workload, &name, workload.replicas) };
        api.put(Object::Deployment(own.into()));

        let newest = self.revisions[index].keys().next_back().copied();
        for (revision, replicas) in self.revisions[index].clone() {
            let (set, mut own) = (
                controller(&self.all[index], &format!("{name}-{}", hash(revision)), replicas),
                Vec::from_iter(of(revision)),
            );
            let lacking = replicas.saturating_sub(own.len() as u32);
            if own.is_empty() && replicas == 0 && Some(revision) != newest {
                self.revisions[index].remove(&revision);
                api.remove(Kind::ReplicaSet, &set.key);
                continue;
            }
            let failure = (is_refused && lacking > 0).then(|| "a policy forbids the pod".to_owned());
            let (deployment, template_hash) = (Some(name.clone()), Some(hash(revision)));
            api.put(Object::ReplicaSet(Controller { failure, deployment, template_hash, ..set }.into()));
            (0..lacking).filter(|_| !is_refused).for_each(|_| self.make(api, index, revision));
            if own.len() > replicas as usize {
                sort_for_deletion(api, &mut own, &pods);
                own.iter().rev().skip(replicas as usize).for_each(|pod| api.delete(Object::Pod(Arc::clone(pod)), None));
            }
        }
    }
}

/// One step of a rolling update.
fn scale(workload: &Workload, sets: &mut BTreeMap<u32, u32>, ready: impl Fn(u32) -> u32) {
    let Some((newest, mut new)) = sets.pop_last() else { return };
    let (wanted, old): (_, u32) = (workload.replicas, sets.values().sum());
    new = wanted.min(new.max((wanted + workload.max_surge()).saturating_sub(old)));
    let needed = wanted.saturating_sub(workload.max_unavailable()).saturating_sub(if old > 0 {
        ready(newest).min(new)
    } else {
        0
    });
    let mut spare = old.saturating_sub(needed);
    for replicas in sets.values_mut() {
        let fewer = spare.min(*replicas);
        (*replicas, spare) = (*replicas - fewer, spare - fewer);
    }
    sets.insert(newest, new);
}

/// The first to go comes first. `related` are all of the Deployment's pods.
fn sort_for_deletion(api: &ApiServer, pods: &mut [&Arc<Pod>], related: &[Arc<Pod>]) {
    let mut on_node = BTreeMap::<Option<&Key>, u32>::new();
    related.iter().for_each(|pod| *on_node.entry(pod.node_name.as_ref()).or_default() += 1);
    pods.sort_by_cached_key(|pod| {
        let age = duration::between(pod.started.unwrap_or(pod.created), api.now).as_nanos().checked_ilog2();
        let cost = pod.scale_in_cost.unwrap_or(pod.shape.deletion_cost);
        (
            pod.node_name.is_some(),
            pod.ready,
            cost,
            Reverse(on_node[&pod.node_name.as_ref()]),
            age,
            stable_hash(&*pod.uid),
        )
    });
}
