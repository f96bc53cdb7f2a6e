//! What a pod's fellow replicas mean for the moment of its eviction.

use std::sync::Arc;

use tenon_model::{Node, Owner, Pod};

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
        state.pods_named(format!("{}/{}", self.namespace, &name[..name.floor_char_boundary(57)]))
    }

    pub fn bound(&self, state: &State) -> usize {
        self.pods(state).filter(|pod| pod.is_active() && pod.node_name.is_some()).count()
    }

    pub fn ready(&self, state: &State) -> usize {
        self.pods(state).filter(|pod| pod.is_active() && pod.ready).count()
    }
}

/// Whether the spread constraints of a pod would let its successor onto `destination` if it were evicted now.
/// If not, they will once other replicas have moved.
pub fn spread_allows(state: &State, pod: &Pod, destination: &Node) -> bool {
    pod.shape.spread.iter().filter(|spread| spread.required).all(|spread| {
        let counts = state.spread_counts(pod, spread);
        let there = destination.labels.get(&spread.topology_key).and_then(|domain| counts.get(domain));
        there.zip(counts.values().min()).is_none_or(|(there, least)| there - least < spread.max_skew)
    })
}
