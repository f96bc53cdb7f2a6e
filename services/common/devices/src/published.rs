//! The devices that drivers have published for each node, and which of them are allocated.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::{AllocatedDevice, Allocation, Cluster, DevicePool, PodRef, ResourceClaim, ResourceSlice};

/// A pool of which all slices are there. kube-scheduler allocates from no other.
#[derive(Debug, Clone)]
pub struct PublishedPool<'a> {
    pub name: &'a str,
    pub content: Arc<DevicePool>,
    pub allocated: Vec<&'a AllocatedDevice>,
}

#[derive(Debug, Default)]
pub struct Published<'a>(FxHashMap<&'a str, Vec<PublishedPool<'a>>>);

/// A claim's allocation, unless all the pods that it is for have ended: Kubernetes is then about to take it back.
pub fn allocation_of<'a>(cluster: &Cluster, claim: &'a ResourceClaim) -> Option<&'a Allocation> {
    let lasts = |it: &PodRef| {
        it.key.is_empty() || cluster.pods.get(&it.key).is_some_and(|pod| pod.uid == it.uid && !pod.terminal)
    };
    claim.allocation.as_ref().filter(|_| claim.reserved_for.is_empty() || claim.reserved_for.iter().any(lasts))
}

impl<'a> Published<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self::for_nodes(cluster, |_| true)
    }

    pub fn for_node(cluster: &'a Cluster, node: &str) -> Self {
        Self::for_nodes(cluster, |name| name == node)
    }

    fn for_nodes(cluster: &'a Cluster, is_wanted: impl Fn(&str) -> bool) -> Self {
        let id = |slice: &'a ResourceSlice| (slice.content.driver.as_str(), slice.pool.as_str());
        let wanted = cluster.slices.values().filter(|slice| slice.node.as_deref().is_some_and(&is_wanted));
        let mut pools: BTreeMap<_, (Vec<&ResourceSlice>, Vec<_>)> =
            wanted.map(|it| (id(it), Default::default())).collect();
        if pools.is_empty() {
            return Self::default();
        }
        for slice in cluster.slices.values() {
            pools.entry(id(slice)).and_modify(|(slices, _)| slices.push(slice));
        }
        let allocations = cluster.resource_claims.values().filter_map(|claim| allocation_of(cluster, claim));
        for device in allocations.flat_map(|it| &it.devices).filter(|device| !device.admin_access) {
            pools.entry((&device.driver, &device.pool)).and_modify(|(_, allocated)| allocated.push(device));
        }
        let mut all = Self::default();
        for ((_, name), (mut slices, allocated)) in pools {
            let newest = slices.iter().map(|slice| slice.generation).max();
            slices.retain(|slice| Some(slice.generation) == newest);
            let mut names = FxHashSet::default();
            let is_valid = slices.iter().flat_map(|it| &it.content.devices).all(|device| names.insert(&device.name));
            if !is_valid || slices.iter().any(|slice| slice.slice_count != slices.len() as i64) {
                continue;
            }
            slices.sort_by_key(|slice| &slice.node);
            for own in slices.chunk_by(|a, b| a.node == b.node) {
                let mut content = own[0].content.clone();
                for slice in &own[1..] {
                    Arc::make_mut(&mut content).devices.extend_from_slice(&slice.content.devices);
                    Arc::make_mut(&mut content).counter_sets.extend_from_slice(&slice.content.counter_sets);
                }
                if let Some(node) = &own[0].node {
                    all.0.entry(node).or_default().push(PublishedPool { name, content, allocated: allocated.clone() });
                }
            }
        }
        all
    }

    pub fn on(&self, node: &str) -> &[PublishedPool<'a>] {
        self.0.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn has_driver(&self, node: &str, driver: &str) -> bool {
        self.on(node).iter().any(|pool| pool.content.driver == driver && !pool.content.devices.is_empty())
    }

    /// What the next node of the same type will publish.
    pub fn template(&self, node: &str) -> Vec<DevicePool> {
        self.on(node).iter().filter(|it| !it.content.devices.is_empty()).map(|it| it.content.as_template()).collect()
    }
}
