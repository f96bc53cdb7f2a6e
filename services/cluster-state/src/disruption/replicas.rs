//! What a pod's fellow replicas mean for the moment of its eviction.

use std::collections::HashMap;
use std::ops::Bound;
use std::sync::Arc;

use tenon_model::{Node, Owner, Pod, matches};

use crate::mirror::State;

/// A ReplicaSet or StatefulSet.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Workload {
    namespace: String,
    owner: Owner,
}

impl Workload {
    pub fn of(pod: &Pod) -> Option<Self> {
        let released =
            pod.shape.released.as_ref().map(|from| Owner { kind: "ReplicaSet".into(), name: from.replica_set.clone() });
        let owner = released
            .or_else(|| pod.shape.owner.clone())
            .filter(|owner| ["ReplicaSet", "StatefulSet"].contains(&&*owner.kind))?;
        Some(Self { namespace: pod.shape.namespace.clone(), owner })
    }

    /// The pods that it owns, terminating ones included.
    pub fn pods<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.named(state).filter(|pod| {
            pod.shape.owner.as_ref() == Some(&self.owner) && pod.shape.released.is_none() && !pod.terminal
        })
    }

    /// The pods that it has let go of, and that still run.
    pub fn released<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.named(state).filter(|pod| {
            pod.is_active() && pod.shape.released.as_ref().is_some_and(|from| from.replica_set == self.owner.name)
        })
    }

    /// Pods are named after their owner, cut short to leave room for a suffix.
    fn named<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let name = &self.owner.name;
        with_prefix(state, format!("{}/{}", self.namespace, &name[..name.floor_char_boundary(57)]))
    }

    pub fn bound(&self, state: &State) -> usize {
        self.pods(state).filter(|pod| pod.is_active() && pod.node_name.is_some()).count()
    }

    pub fn ready(&self, state: &State) -> usize {
        self.pods(state).filter(|pod| pod.is_active() && pod.ready).count()
    }
}

fn with_prefix(state: &State, prefix: String) -> impl Iterator<Item = &Arc<Pod>> {
    let from = state.cluster.pods.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
    from.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, pod)| pod)
}

/// Whether the spread constraints of a pod would let its successor onto `destination` if it were evicted now.
/// If not, they will once other replicas have moved.
pub fn spread_allows(state: &State, pod: &Pod, destination: &Node) -> bool {
    pod.shape.spread.iter().filter(|spread| spread.required).all(|spread| {
        let (Some(selector), Some(target)) = (&spread.selector, destination.labels.get(&spread.topology_key)) else {
            return true;
        };
        let domain = |node: &'_ Node| {
            let counts = !spread.honor_node_affinity || pod.shape.selects(&node.name, &node.labels);
            node.labels.get(&spread.topology_key).filter(|_| counts).cloned()
        };
        let mut counts: HashMap<_, u32> =
            state.cluster.nodes.values().filter_map(|node| Some((domain(node)?, 0))).collect();
        let others = with_prefix(state, format!("{}/", pod.shape.namespace))
            .filter(|other| other.is_active() && other.uid != pod.uid);
        for other in others.filter(|other| matches(selector, &other.shape.labels)) {
            if let Some(domain) = other.node_name.as_ref().and_then(|node| domain(state.cluster.nodes.get(node)?)) {
                *counts.entry(domain).or_default() += 1;
            }
        }
        counts.get(target).copied().unwrap_or(0)
            < counts.values().min().copied().unwrap_or(0).saturating_add(spread.max_skew)
    })
}
