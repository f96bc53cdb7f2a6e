//! Topology spread, as kube-scheduler applies it.

use std::collections::BTreeMap;

use crate::{Cluster, Key, Node, PodShape, Selector, Spread, matches};

/// Whether a spread with this selector, on a pod of `namespace`, counts another. An empty selector counts nothing.
pub fn spread_counts(namespace: &str, selector: &Selector, other: &PodShape) -> bool {
    other.namespace == namespace && selector.as_deref().is_some_and(|it| !it.is_empty() && matches(it, &other.labels))
}

/// The most pods that a domain may have once one has landed there, if `domains` exist and the emptiest has `least`.
pub fn spread_ceiling(max_skew: u32, min_domains: u32, domains: usize, least: u32) -> u32 {
    max_skew.saturating_add(if domains < min_domains as usize { 0 } else { least })
}

impl Spread {
    /// Whether a node takes part in this spread of `shape`.
    pub fn includes(&self, shape: &PodShape, node: &Node) -> bool {
        (!self.honor_node_affinity || shape.selects(&node.name, &node.labels))
            && !(self.honor_node_taints && node.taints.iter().any(|taint| shape.is_barred_by(taint)))
            && shape.spread.iter().all(|other| !other.required || node.labels.contains_key(&other.topology_key))
    }

    /// Whether a pod of `shape` may land on a node, given the `counts` of [`Cluster::pods_by_domain`].
    pub fn admits(&self, shape: &PodShape, node: &Node, counts: &BTreeMap<&str, u32>) -> bool {
        let least = counts.values().min().copied().unwrap_or(0);
        let ceiling = spread_ceiling(self.max_skew, self.min_domains.unwrap_or(1), counts.len(), least);
        let itself = u32::from(spread_counts(&shape.namespace, &self.selector, shape));
        let there = node.labels.get(&self.topology_key).and_then(|domain| counts.get(domain.as_str()));
        there.is_some_and(|there| there + itself <= ceiling)
    }
}

impl Cluster {
    /// How many of `pods`, each given with its node, a spread of `shape` counts in each domain.
    pub fn pods_by_domain<'p>(
        &self,
        shape: &PodShape,
        spread: &Spread,
        pods: impl Iterator<Item = (&'p Key, &'p PodShape)>,
    ) -> BTreeMap<&str, u32> {
        let domain = |name: &Key| {
            let node = self.nodes.get(name).filter(|node| spread.includes(shape, node))?;
            node.labels.get(&spread.topology_key).map(String::as_str)
        };
        let mut all: BTreeMap<_, _> = self.nodes.keys().filter_map(|node| Some((domain(node)?, 0))).collect();
        let counted = pods.filter(|(_, other)| spread_counts(&shape.namespace, &spread.selector, other));
        counted.filter_map(|(node, _)| domain(node)).for_each(|domain| *all.entry(domain).or_default() += 1);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Effect, Object, Operator, Requirement, Taint, keys};

    /// Whether a pod may land in zone `a`, which has one like it, beside a tainted node in the empty zone `b`.
    fn admits(spread: Spread) -> bool {
        let node = |zone: &str, taints| {
            let labels = [(keys::ZONE.into(), zone.into())].into();
            Object::Node(Node { name: zone.into(), labels, taints, ..Node::default() }.into())
        };
        let cluster = Cluster::from_iter([node("a", vec![]), node("b", vec![Taint::new("t", Effect::NoSchedule)])]);
        let shape = PodShape { labels: [("app".into(), "web".into())].into(), ..PodShape::default() };
        let counts = cluster.pods_by_domain(&shape, &spread, [(&"a".into(), &shape)].into_iter());
        spread.admits(&shape, &cluster.nodes["a"], &counts)
    }

    #[test]
    fn taints_min_domains_and_an_empty_selector_count_as_in_kube_scheduler() {
        let selector = Some(vec![Requirement::new("app", Operator::In, ["web"])]);
        let spread = Spread { topology_key: keys::ZONE.into(), max_skew: 1, selector, ..Spread::default() };
        assert!(!admits(spread.clone()));
        assert!(admits(Spread { honor_node_taints: true, ..spread.clone() }));
        assert!(!admits(Spread { honor_node_taints: true, min_domains: Some(2), ..spread.clone() }));
        assert!(admits(Spread { selector: Some(vec![]), ..spread }));
    }
}
