//! Counting pods by topology domain.

use std::collections::HashMap;

use tenon_model::{Key, Node, PodShape, Spread, matches};

use super::State;

impl State {
    /// How many of `pods`, each given with its node, a spread constraint of `shape` counts in each domain.
    pub fn spread_counts<'p>(
        &self,
        shape: &PodShape,
        spread: &Spread,
        pods: impl Iterator<Item = (&'p Key, &'p PodShape)>,
    ) -> HashMap<&str, u32> {
        let counts = |node: &&Node| {
            (!spread.honor_node_affinity || shape.selects(&node.name, &node.labels))
                && !(spread.honor_node_taints && node.taints.iter().any(|taint| shape.is_barred_by(taint)))
                && shape.spread.iter().all(|other| !other.required || node.labels.contains_key(&other.topology_key))
        };
        let domain = |name: &Key| {
            let node = self.cluster.nodes.get(name).map(|node| &**node).filter(counts)?;
            node.labels.get(&spread.topology_key).map(String::as_str)
        };
        let mut all: HashMap<_, _> = self.cluster.nodes.keys().filter_map(|node| Some((domain(node)?, 0))).collect();
        // kube-scheduler counts nothing for a selector that is empty.
        let Some(selector) = spread.selector.as_deref().filter(|selector| !selector.is_empty()) else { return all };
        let selected = pods.filter(|(_, other)| other.namespace == shape.namespace && matches(selector, &other.labels));
        selected.filter_map(|(node, _)| domain(node)).for_each(|domain| *all.entry(domain).or_default() += 1);
        all
    }
}
