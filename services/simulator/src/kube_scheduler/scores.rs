//! Which of the nodes that can take a pod gets it: the default plugins, at their default weights.

use rand::Rng;
use rand::rngs::StdRng;
use rustc_hash::FxHashSet;
use tenon_model::{CPU, Effect, MEMORY, Node, Pod, PodShape, keys};

use super::filters::{Counts, count, is_counted};
use crate::api::ApiServer;

/// The spread of a ReplicaSet's or StatefulSet's pods that have none of their own, each key with its skew.
const DEFAULT_SPREAD: [(&str, u32); 2] = [(keys::HOSTNAME, 3), (keys::ZONE, 5)];

pub fn best<'a>(api: &ApiServer, pod: &Pod, nodes: &[&'a Node], random: &mut StdRng) -> Option<&'a Node> {
    if nodes.len() < 2 {
        return nodes.first().copied();
    }
    let shape = &*pod.shape;
    let (spread, liking) = (spread(api, shape, nodes), liking(api, shape, nodes));
    let wishes = |node: &Node| -> f64 {
        let met = shape.preferred_node_affinity.iter().filter(|it| it.term.matches(&node.name, &node.labels));
        met.map(|it| f64::from(it.weight)).sum()
    };
    let most_wishes = nodes.iter().map(|node| wishes(node)).fold(1.0, f64::max);
    let score = |at: usize| {
        let (node, requested) = (nodes[at], api.pods.requested(&nodes[at].name));
        let [cpu, memory] = [CPU, MEMORY].map(|name| {
            100 * (shape.requests.get(name) + requested.map_or(0, |it| it.get(name)))
                / node.allocatable.get(name).max(1)
        });
        let is_avoided = node.taints.iter().any(|it| it.effect == Effect::PreferNoSchedule && !shape.tolerates(it));
        let preferences = 200.0 * (spread[at] + liking[at] + wishes(node) / most_wishes);
        (100 - (cpu + memory) / 2)
            + (100 - (cpu - memory).abs() / 2)
            + preferences as i64
            + if is_avoided { 0 } else { 300 }
    };
    (0..nodes.len()).max_by_key(|at| (score(*at), random.random::<u32>())).map(|at| nodes[at])
}

fn there(counts: &Counts, key: &str, node: &Node) -> f64 {
    node.labels.get(key).and_then(|domain| counts.get(domain.as_str())).map_or(0.0, |count| f64::from(*count))
}

/// From 0 to 1, for each node.
fn spread(api: &ApiServer, shape: &PodShape, nodes: &[&Node]) -> Vec<f64> {
    let soft = shape.spread.iter().filter(|it| !it.required);
    let mut rules: Vec<_> = soft
        .map(|it| {
            (&*it.topology_key, it.max_skew, count(api, &it.topology_key, |other| is_counted(it, shape, other), false))
        })
        .collect();
    if shape.spread.is_empty() && (shape.is_owned_by("ReplicaSet") || shape.is_owned_by("StatefulSet")) {
        let is_fellow = |other: &PodShape| other.owner == shape.owner && other.namespace == shape.namespace;
        rules.extend(DEFAULT_SPREAD.map(|(key, skew)| (key, skew, count(api, key, is_fellow, false))));
    }
    let mut crowding = vec![0.0; nodes.len()];
    for (key, skew, counts) in rules {
        let domains: FxHashSet<_> = nodes.iter().filter_map(|node| node.labels.get(key)).collect();
        let weight = (domains.len() as f64 + 2.0).ln();
        crowding
            .iter_mut()
            .zip(nodes)
            .for_each(|(sum, node)| *sum += there(&counts, key, node) * weight + f64::from(skew - 1));
    }
    let (least, most) = bounds(&crowding);
    crowding.into_iter().map(|own| if most > 0.0 { (most + least - own) / most } else { 1.0 }).collect()
}

/// Preferred pod affinity and anti-affinity: from 0 to 1, for each node.
fn liking(api: &ApiServer, shape: &PodShape, nodes: &[&Node]) -> Vec<f64> {
    let mut sums = vec![0.0; nodes.len()];
    for (terms, sign) in [(&shape.preferred_affinity, 1.0), (&shape.preferred_anti_affinity, -1.0)] {
        for preferred in terms {
            let (key, weight) = (&preferred.term.topology_key, sign * f64::from(preferred.weight));
            let counts = count(api, key, |other| api.objects.term_selects(&preferred.term, other), true);
            sums.iter_mut().zip(nodes).for_each(|(sum, node)| *sum += weight * there(&counts, key, node));
        }
    }
    let (least, most) = bounds(&sums);
    sums.into_iter().map(|own| if most > least { (own - least) / (most - least) } else { 0.0 }).collect()
}

fn bounds(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(*it), most.max(*it)))
}
