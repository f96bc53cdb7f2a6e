//! Pods, by what they have to do with a node, a workload or a claim.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Key, Node, NodeClaim, Pod, PodShape, Replicas, Resources, Workload, duration};

use super::tables::State;

/// A pod this far past its grace period is on a kubelet that no longer answers.
const STUCK_AFTER: Duration = Duration::from_secs(60);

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

    /// The key of each workload that has pods, in no fixed order.
    pub fn workloads(&self) -> impl Iterator<Item = &Key> {
        self.pods.by_workload.keys()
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

    /// A pod that is on its way to a node: steered there, preempting there, or being bound.
    pub fn nominated_to(&self, node: &str) -> Option<&Arc<Pod>> {
        self.unbound_pods().find(|pod| pod.nominated_node_name.as_deref() == Some(node) && !pod.shape.belongs_to_node())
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
        self.pods.requested.get(&node.name).into_iter().for_each(|requested| free.subtract(requested));
        free
    }

    pub fn is_stuck(&self, pod: &Pod) -> bool {
        pod.deleted.is_some_and(|deleted| self.now > duration::after(deleted, STUCK_AFTER))
    }

    /// The pods that must be gone, or on their way, before a claim's node is stopped.
    pub fn evacuees<'a>(&'a self, claim: &NodeClaim) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let moves = |pod: &Pod| pod.is_reschedulable() || (pod.is_active() && pod.shape.released.is_some());
        self.pods_on(&claim.status.node_name).filter(move |pod| moves(pod) && !self.is_stuck(pod))
    }

    /// Whether a deleted claim's pods leave as those of a move do. Otherwise they are evicted as soon as they may be:
    /// somebody asked for that, the machine is failing, or its replacement cannot come before it has gone.
    pub fn is_evacuated(&self, claim: &NodeClaim) -> bool {
        claim.is_retired()
            && self.node_of(claim).is_some_and(|node| node.ready)
            && !self.pool_of(claim).is_some_and(|pool| pool.replicas.is_some() && pool.deletes_first())
    }

    /// The pods that need a node and are meant for a claim.
    pub fn meant_for(&self, claim: &NodeClaim) -> Vec<Arc<Pod>> {
        let needs_node = |pod: &Pod| match &pod.node_name {
            Some(node) => pod.is_reschedulable() && self.is_leaving(node),
            None => pod.is_waiting(),
        };
        let is_rejected = |pod: &Pod| {
            let rejection = self.cluster.rejection_of(pod);
            rejection.is_some_and(|it| self.node_of(claim).is_some_and(|node| it.covers(&node, Some(claim))))
        };
        let pods = self.nominations.keys(claim).filter_map(|key| self.cluster.pods.get(key));
        pods.filter(|pod| needs_node(pod) && !is_rejected(pod)).cloned().collect()
    }

    /// Those of [`State::meant_for`] that have no node.
    pub fn waiting_for(&self, claim: &NodeClaim) -> Vec<Arc<Pod>> {
        let mut pods = self.meant_for(claim);
        pods.retain(|pod| pod.node_name.is_none());
        pods
    }

    /// The shapes of the pods that are meant for a claim, and of the buffers whose room it is to hold.
    pub fn awaited_shapes(&self, claim: &NodeClaim) -> Vec<Arc<PodShape>> {
        let buffers = self.cluster.headroom.values().filter(|room| room.hosts.contains(&claim.name));
        let pods = self.meant_for(claim).into_iter().map(|pod| pod.shape.clone());
        pods.chain(buffers.map(|room| room.shape.clone())).collect()
    }

    /// Whether a node that is not ready yet is meant for a pod.
    pub fn has_node_coming(&self, pod: &Pod) -> bool {
        let mut booting = self.cluster.claims.values().filter(|claim| !claim.is_initialized() && !claim.is_leaving());
        booting.any(|claim| self.meant_for(claim).iter().any(|other| other.uid == pod.uid))
    }
}
