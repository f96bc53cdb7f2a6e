//! Finding pods without looking at them all.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tenon_model::{Key, Node, Pod, PodShape, Replicas, Resources, Workload, keys};

use super::State;
use super::state::file;

#[derive(Default)]
pub(super) struct PodIndex {
    by_node: HashMap<Key, BTreeSet<Key>>,
    by_workload: HashMap<Key, BTreeSet<Key>>,
    unbound: BTreeSet<Key>,
    wide_repellers: BTreeSet<Key>,
    pending_shapes: HashMap<Arc<PodShape>, usize>,
}

impl PodIndex {
    pub fn update(&mut self, pod: &Pod, present: bool) {
        let mark = |set: &mut BTreeSet<Key>| if present { set.insert(pod.key.clone()) } else { set.remove(&pod.key) };
        pod.node_name.iter().for_each(|node| file(&mut self.by_node, node, &pod.key, present));
        Workload::of(&pod.shape).iter().for_each(|it| file(&mut self.by_workload, &it.key(), &pod.key, present));
        if pod.node_name.is_none() && pod.is_active() {
            mark(&mut self.unbound);
        } else if pod.shape.anti_affinity.iter().any(|term| term.topology_key != keys::HOSTNAME) {
            mark(&mut self.wide_repellers);
        }
        if pod.is_pending() {
            let count = self.pending_shapes.entry(pod.shape.clone()).or_default();
            *count = if present { *count + 1 } else { count.saturating_sub(1) };
            if *count == 0 {
                self.pending_shapes.remove(&pod.shape);
            }
        }
    }
}

impl State {
    fn pods<'a>(&'a self, keys: Option<&'a BTreeSet<Key>>) -> impl Iterator<Item = &'a Arc<Pod>> {
        keys.into_iter().flatten().filter_map(|key| self.cluster.pods.get(key))
    }

    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.pods(self.pods.by_node.get(node))
    }

    /// With those that it has let go of, and those that are stopping.
    pub fn pods_of<'a>(&'a self, workload: Workload) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.pods_by_key(&workload.key())
    }

    /// As [`State::pods_of`], by [`Workload::key`].
    pub fn pods_by_key<'a>(&'a self, workload: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.pods(self.pods.by_workload.get(workload))
    }

    pub fn replicas<'a>(&'a self, workload: Workload<'a>) -> Replicas<'a> {
        let mut replicas = Replicas::new(&self.cluster, workload);
        self.pods_of(workload).for_each(|pod| replicas.count(pod));
        replicas
    }

    /// The active pods that have no node, a DaemonSet's included.
    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods(Some(&self.pods.unbound))
    }

    /// The pods whose anti-affinity reaches beyond their node.
    pub fn wide_repellers(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods(Some(&self.pods.wide_repellers))
    }

    /// The distinct shapes of the pods that wait for a node.
    pub fn pending_shapes(&self) -> impl ExactSizeIterator<Item = &Arc<PodShape>> {
        self.pods.pending_shapes.keys()
    }

    /// How many pending pods have this shape.
    pub fn pending_like(&self, shape: &PodShape) -> usize {
        self.pods.pending_shapes.get(shape).copied().unwrap_or(0)
    }

    /// What its pods leave of a node. One that is stopping still has its share.
    pub fn free_room(&self, node: &Node) -> Resources {
        let mut free = node.allocatable.clone();
        self.pods_on(&node.name).filter(|pod| !pod.terminal).for_each(|pod| free.subtract(&pod.shape.requests));
        free
    }
}
