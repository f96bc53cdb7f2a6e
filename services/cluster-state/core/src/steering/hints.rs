//! Which pod to nominate to which node of a wave.
//!
//! Mostly that is the plan. But kube-scheduler clears the hint of a pod whose zone is not legal when its turn comes. So
//! the replicas of a workload that spreads get theirs in the order of its queue, zone after zone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{CPU, Key, MEMORY, Node, Object, Pod, PodShape, Resources};

use crate::state::State;

/// A held node that could take its pods now.
pub struct Open {
    pub node: Arc<Node>,
    /// The pods that are meant for it. One that has landed elsewhere still stands for a place that a twin can take.
    pub pods: Vec<Arc<Pod>>,
}

/// The largest pods come first: if time runs out it is the small ones that go without, and they fit anywhere.
pub fn hints(state: &State, wave: &[Open]) -> Vec<(Arc<Pod>, Key)> {
    let is_unsteered = |pod: &Pod| pod.is_waiting() && pod.nominated_node_name.is_none();
    let rotates = |pod: &Pod| pod.shape.wide_spread().is_some() && pod.volume_claims.is_empty();
    let mut hints = vec![];
    let mut rotating: FxHashMap<&Arc<PodShape>, BTreeMap<&Key, (&Node, usize)>> = FxHashMap::default();
    for Open { node, pods } in wave {
        for pod in pods {
            if rotates(pod) {
                rotating.entry(&pod.shape).or_default().entry(&node.name).or_insert((node, 0)).1 += 1;
            } else if is_unsteered(pod) {
                hints.push((pod.clone(), node.name.clone()));
            }
        }
    }
    let mut queues: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for pod in state.cluster.pods.values().filter(|pod| !rotating.is_empty() && is_unsteered(pod) && rotates(pod)) {
        queues.entry(&pod.shape).or_default().push(pod.clone());
    }
    for (shape, nodes) in rotating {
        let mut queue = queues.remove(shape).unwrap_or_default();
        // Each attempt writes a pod's status and sends it to the back of the queue.
        queue.sort_by_cached_key(|pod| state.version_of(&Object::Pod(pod.clone())));
        let Some(spread) = shape.wide_spread().filter(|_| !queue.is_empty()) else { continue };
        let mut nodes: Vec<_> = nodes.into_values().collect();
        // It counts the replicas that are nominated to one node against each other, so the surest places go first.
        nodes.sort_by_key(|(_, pods)| *pods);
        let domains = nodes.into_iter().flat_map(|(node, pods)| {
            std::iter::repeat_n(
                (node.labels.get(&spread.topology_key).cloned().unwrap_or_default(), node.name.clone()),
                pods,
            )
        });
        let active = state.cluster.pods_in(&shape.namespace).filter(|pod| pod.is_active());
        let bound = active.filter_map(|pod| Some((pod.node_name.as_ref()?, &*pod.shape)));
        let order = in_rotation(domains, state.cluster.pods_by_domain(shape, spread, bound));
        hints.extend(queue.into_iter().zip(order));
    }
    hints.sort_by_key(|(pod, _)| Reverse(bulk(&pod.shape)));
    hints
}

/// A rough size, by which a core weighs as much as 8 GiB, as it costs on most clouds.
pub fn bulk(shape: &PodShape) -> i128 {
    bulk_of(&shape.requests)
}

pub fn bulk_of(resources: &Resources) -> i128 {
    i128::from(resources.get(CPU)) + i128::from(resources.get(MEMORY) >> 23)
}

/// Nodes, each with its domain, in an order in which each is in an emptiest domain of those that have one left.
fn in_rotation(nodes: impl Iterator<Item = (String, Key)>, counts: BTreeMap<&str, u32>) -> Vec<Key> {
    let mut by_domain: BTreeMap<String, Vec<Key>> = BTreeMap::new();
    nodes.for_each(|(domain, node)| by_domain.entry(domain).or_default().push(node));
    let mut turns = vec![];
    for (domain, nodes) in by_domain {
        let (count, size) = (counts.get(&*domain).copied().unwrap_or(0), nodes.len());
        turns.extend(nodes.into_iter().zip(count..).map(|(node, turn)| (turn, Reverse(size), node)));
    }
    turns.sort_by_key(|(turn, size, _)| (*turn, *size));
    turns.into_iter().map(|(.., node)| node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emptiest_domain_goes_first() {
        let nodes = ["a1", "a2", "b1", "b2", "b3", "c1"].map(|name| (name[..1].to_owned(), Key::from(name)));
        let order = in_rotation(nodes.into_iter(), [("a", 1)].into());
        assert_eq!(order, ["b1", "c1", "b2", "a1", "b3", "a2"].map(Key::from));
    }
}
