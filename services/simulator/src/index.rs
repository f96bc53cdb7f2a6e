//! Pods by node and by workload, so that a week's events do not each cost a look at them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{Key, Pod, Resources};

/// On each pod of a workload: its index in the scenario.
pub const WORKLOAD: &str = "tenon.dev/simulated-workload";

type Pods = BTreeMap<Key, Arc<Pod>>;

#[derive(Default)]
pub struct PodIndex {
    by_node: FxHashMap<Key, Pods>,
    by_workload: FxHashMap<usize, Pods>,
    /// By node: what its pods request.
    requested: FxHashMap<Key, Resources>,
    pub unbound: Pods,
    /// How many of the workloads' pods run and are not stopping.
    pub running: u32,
}

pub fn workload_of(pod: &Pod) -> Option<usize> {
    pod.shape.labels.get(WORKLOAD)?.parse().ok()
}

impl PodIndex {
    pub fn update(&mut self, pod: &Arc<Pod>, present: bool) {
        let file =
            |pods: &mut Pods| if present { pods.insert(pod.key.clone(), pod.clone()) } else { pods.remove(&pod.key) };
        if let Some(workload) = workload_of(pod) {
            file(self.by_workload.entry(workload).or_default());
            let runs = u32::from(pod.running && pod.is_active());
            self.running = if present { self.running + runs } else { self.running - runs };
        }
        let Some(node) = &pod.node_name else { return drop(file(&mut self.unbound)) };
        file(self.by_node.entry(node.clone()).or_default());
        if !pod.terminal {
            let change = if present { Resources::add } else { Resources::subtract };
            change(self.requested.entry(node.clone()).or_default(), &pod.shape.requests);
        }
        if self.by_node[node].is_empty() {
            self.by_node.remove(node);
            self.requested.remove(node);
        }
    }

    pub fn on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.by_node.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn of(&self, workload: usize) -> impl Iterator<Item = &Arc<Pod>> {
        self.by_workload.get(&workload).into_iter().flat_map(BTreeMap::values)
    }

    /// Each workload's pods, in no fixed order.
    pub fn workloads(&self) -> impl Iterator<Item = &Pods> {
        self.by_workload.values()
    }

    pub fn requested(&self, node: &str) -> Option<&Resources> {
        self.requested.get(node)
    }

    /// How many pods of a workload are Ready and not stopping.
    pub fn serving(&self, workload: usize) -> u32 {
        self.of(workload).filter(|pod| pod.ready && pod.deleted.is_none()).count() as u32
    }
}
