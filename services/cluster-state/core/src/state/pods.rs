//! Finding pods without looking at them all.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{Key, Pod, PodShape, Resources, Workload, keys};

#[derive(Default)]
pub(super) struct PodIndex {
    pub by_node: FxHashMap<Key, BTreeSet<Key>>,
    /// By node: what its pods request.
    pub requested: FxHashMap<Key, Resources>,
    pub by_workload: FxHashMap<Key, BTreeSet<Key>>,
    pub unbound: BTreeSet<Key>,
    pub wide_repellers: BTreeSet<Key>,
    pub pending_shapes: FxHashMap<Arc<PodShape>, usize>,
}

impl PodIndex {
    pub fn update(&mut self, pod: &Pod, present: bool) {
        let mark = |set: &mut BTreeSet<Key>| if present { set.insert(pod.key.clone()) } else { set.remove(&pod.key) };
        pod.node_name.iter().for_each(|node| file(&mut self.by_node, node, &pod.key, present));
        if let Some(node) = &pod.node_name {
            if !self.by_node.contains_key(node) {
                self.requested.remove(node);
            } else if !pod.terminal {
                let change = if present { Resources::add } else { Resources::subtract };
                change(self.requested.entry(node.clone()).or_default(), &pod.shape.requests);
            }
        }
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

pub(super) fn file<K: std::hash::Hash + Eq + Clone>(
    index: &mut FxHashMap<K, BTreeSet<Key>>,
    under: &K,
    key: &Key,
    present: bool,
) {
    if present {
        index.entry(under.clone()).or_default().insert(key.clone());
    } else if index.get_mut(under).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
        index.remove(under);
    }
}
