//! Looking pods up by name, and counting them by topology domain.

use std::collections::HashMap;
use std::ops::Bound;
use std::sync::Arc;

use tenon_model::{Node, Pod, Spread, matches};

use super::State;

impl State {
    /// The pods whose `namespace/name` begins with `prefix`.
    pub fn pods_named(&self, prefix: String) -> impl Iterator<Item = &Arc<Pod>> {
        let from = self.cluster.pods.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        from.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, pod)| pod)
    }

    /// How many other pods a spread constraint of `pod` counts in each domain.
    pub fn spread_counts(&self, pod: &Pod, spread: &Spread) -> HashMap<String, u32> {
        let domain = |node: &Node| {
            let counts = !spread.honor_node_affinity || pod.shape.selects(&node.name, &node.labels);
            node.labels.get(&spread.topology_key).filter(|_| counts).cloned()
        };
        let mut counts: HashMap<_, _> =
            self.cluster.nodes.values().filter_map(|node| Some((domain(node)?, 0))).collect();
        let is_counted = |other: &&Arc<Pod>| {
            let selected = spread.selector.as_ref().is_some_and(|selector| matches(selector, &other.shape.labels));
            selected && other.is_active() && other.uid != pod.uid
        };
        for other in self.pods_named(format!("{}/", pod.shape.namespace)).filter(is_counted) {
            if let Some(domain) = other.node_name.as_ref().and_then(|node| domain(self.cluster.nodes.get(node)?)) {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts
    }
}
