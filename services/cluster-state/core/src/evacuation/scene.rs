//! The cluster as it will be once the departures that have been decided are taken.

use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{Cause, Key, Pdb, Pod, PodShape, Replicas, Workload, pdb_refusal};

use super::departure::{Action, Departure};
use crate::state::State;

pub struct Scene<'a> {
    pub state: &'a State,
    pub now: Timestamp,
    /// Successors that have no node yet, each with the one that has room for it.
    pub expected: Vec<(Key, Arc<PodShape>)>,
    /// The pods that have yet to go, each with the node that it is planned for.
    pub planned: Vec<(Key, &'a Arc<Pod>)>,
    /// The shapes of the pods that are taken.
    moving: Vec<Arc<PodShape>>,
    /// By the pod's UID.
    taken: FxHashMap<Key, Action>,
    /// By PodDisruptionBudget.
    evictions: FxHashMap<&'a Key, usize>,
    counted: FxHashMap<Workload<'a>, Replicas<'a>>,
}

impl<'a> Scene<'a> {
    pub fn new(state: &'a State) -> Self {
        let (taken, evictions, counted) = Default::default();
        Self { state, now: state.now, expected: vec![], planned: vec![], moving: vec![], taken, evictions, counted }
    }

    pub fn take(&mut self, departure: &Departure) {
        for pod in &departure.pods {
            self.taken.insert(pod.uid.clone(), departure.action);
            self.moving.push(pod.shape.clone());
            self.expected.extend(departure.node.clone().map(|node| (node, pod.shape.clone())));
            self.counted.retain(|workload, _| Some(*workload) != Workload::of(&pod.shape));
            if departure.action == Action::Evict && pod.ready {
                let pdbs = self.state.cluster.pdbs_of(&pod.shape);
                pdbs.into_iter().for_each(|pdb| *self.evictions.entry(&pdb.key).or_default() += 1);
            }
        }
    }

    pub fn is_taken(&self, pod: &Pod) -> bool {
        self.taken.contains_key(&pod.uid)
    }

    pub fn is_moving(&self, workload: Workload) -> bool {
        self.moving.iter().any(|shape| Workload::of(shape) == Some(workload))
    }

    /// Whether a pod runs on.
    pub fn stays(&self, pod: &Pod) -> bool {
        pod.is_active() && self.taken.get(&pod.uid) != Some(&Action::Evict)
    }

    /// A pod's workload, counted.
    pub fn replicas(&mut self, pod: &'a Pod) -> Option<Replicas<'a>> {
        let (workload, state, taken) = (Workload::of(&pod.shape)?, self.state, &self.taken);
        let count = || {
            let mut replicas = Replicas::new(&state.cluster, workload);
            for pod in state.pods_of(workload) {
                match taken.get(&pod.uid).filter(|_| pod.is_active()) {
                    Some(Action::Evict) => replicas.count_evicted(pod),
                    Some(Action::Release) => replicas.count_released(pod),
                    None => replicas.count(pod),
                }
            }
            replicas
        };
        Some(self.counted.entry(workload).or_insert_with(count).clone())
    }

    /// Why the Eviction API would refuse a pod, were `others` of its budget's pods evicted just before.
    pub fn pdb_refusal(&self, pod: &Pod, pdbs: &[&Pdb], others: usize) -> Option<Cause> {
        let earlier = pdbs.first().and_then(|pdb| self.evictions.get(&pdb.key)).copied().unwrap_or(0);
        pdb_refusal(pod, pdbs, earlier + others)
    }
}
