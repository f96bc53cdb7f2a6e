//! What the evacuation knows beyond the mirror. A new leader starts without it, and is only the slower for that.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Pod, PodShape, Workload, duration};

use super::scene::Scene;
use super::step::{Action, Hindrance, Setback, Step};
use crate::mirror::State;

/// How long a successor may be without a node once it could have been made.
const BINDING_TIME: Duration = Duration::from_secs(30);
/// After this much more, its room is no longer kept for it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const SETBACK_MEMORY: Duration = Duration::from_secs(600);
const REGROUP_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Memory {
    /// The moves whose pods may go, each with when it last got on.
    pub moves: HashMap<Key, Timestamp>,
    /// By the UID of their first pod: the steps whose calls have not returned.
    pub busy: HashMap<Key, Step>,
    /// The oldest first.
    pub successors: Vec<Successor>,
    /// By the pod's UID: why it waits, and since when it has for that kind of reason.
    pub hindrances: HashMap<Key, (Hindrance, Timestamp)>,
    /// By UID or node name: until when what the API server has refused is not asked again.
    pub refused: HashMap<Key, Timestamp>,
    /// By workload.
    pub setbacks: HashMap<Key, (Setback, Timestamp)>,
    /// By workload: how often its split group was started over, and when last.
    pub regrouped: HashMap<Key, (u32, Timestamp)>,
    /// The destination whose turn it was last, and its pool.
    pub open: Option<Key>,
    pub last_pool: Key,
}

/// A pod that should come in the place of another, and has no node yet.
#[derive(Debug, Clone)]
pub struct Successor {
    pub of: Key,
    pub shape: Arc<PodShape>,
    pub node: Key,
    pub avoid: Vec<Key>,
    /// The move, if any.
    pub cause: Option<Key>,
    pub action: Action,
    /// How many of its workload's pods have a node once it has one.
    pub bound: u32,
    pub due: Timestamp,
}

impl Memory {
    pub fn scene<'a>(&self, state: &'a State, now: Timestamp) -> Scene<'a> {
        let mut scene = Scene::new(state, now);
        scene.expected.extend(self.successors.iter().map(|it| (it.node.clone(), it.shape.clone())));
        self.busy.values().for_each(|step| scene.take(step));
        scene
    }

    /// Those that a step is about to call for.
    pub fn successors_of(&self, state: &State, step: &Step, cause: Option<&Key>, now: Timestamp) -> Vec<Successor> {
        let successor = |pod: &Arc<Pod>| {
            let workload = Workload::of(&pod.shape)?;
            let earlier = self.successors.iter().filter(|it| Workload::of(&it.shape) == Some(workload));
            let is_prompt = workload.replaces_at_once() && step.avoid.is_empty() && step.pods.len() == 1;
            let stop = if is_prompt { Duration::ZERO } else { pod.shape.termination_grace_period };
            Some(Successor {
                of: pod.key.clone(),
                shape: pod.shape.clone(),
                node: step.node.clone()?,
                avoid: step.avoid.clone(),
                cause: cause.cloned(),
                action: step.action,
                bound: earlier.map(|it| it.bound).fold(state.replicas(workload).bound, u32::max),
                due: duration::after(now, stop.saturating_add(BINDING_TIME)),
            })
        };
        step.pods.iter().filter_map(successor).collect()
    }

    /// Forgets the successors that have a node, and whatever has lapsed.
    pub fn settle(&mut self, state: &State, now: Timestamp) {
        let mut lacking = HashMap::new();
        self.successors.reverse();
        self.successors.retain(|it| {
            let Some(workload) = Workload::of(&it.shape) else { return false };
            let lacking = lacking.entry(workload.key()).or_insert_with(|| {
                let replicas = state.replicas(workload);
                it.bound.min(replicas.wanted()).saturating_sub(replicas.bound)
            });
            let waits = std::mem::replace(lacking, lacking.saturating_sub(1)) > 0;
            waits && now < duration::after(it.due, FORGOTTEN_AFTER)
        });
        self.successors.reverse();
        self.refused.retain(|_, until| now < *until);
        self.setbacks.retain(|_, (_, since)| now < duration::after(*since, SETBACK_MEMORY));
        self.regrouped.retain(|_, (_, last)| now < duration::after(*last, REGROUP_MEMORY));
    }

    pub fn hinder(&mut self, pod: &Pod, hindrance: Hindrance, now: Timestamp) {
        let alike = self.hindrances.get(&pod.uid).filter(|(old, _)| discriminant(old) == discriminant(&hindrance));
        let since = alike.map_or(now, |(_, since)| *since);
        self.hindrances.insert(pod.uid.clone(), (hindrance, since));
    }
}
