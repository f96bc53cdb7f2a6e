//! What the evacuation knows beyond the state. A new leader starts without it, and is only the slower for that.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::timeouts::SUCCESSOR_BINDING;
use tenon_model::{Controller, Key, Pod, PodShape, Taint, Workload, duration};

use super::departure::{Action, Departure, Hindrance, Setback};
use super::scene::Scene;
use crate::effect::Task;
use crate::state::State;
use crate::step::Step;

/// So long after a successor is due, its room is no longer kept for it.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
const SETBACK_MEMORY: Duration = Duration::from_secs(600);
const REGROUP_MEMORY: Duration = Duration::from_secs(3600);
/// How long a move counts as slow.
const SLOWNESS_MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Evacuation {
    /// The moves whose pods may go, each with when it last got on.
    pub moves: BTreeMap<Key, Timestamp>,
    /// By the UID of their first pod: the departures whose calls have not returned.
    pub busy: BTreeMap<Key, Underway>,
    /// The oldest first.
    pub successors: Vec<Successor>,
    /// By the pod's UID: why it waits, and since when it has for that kind of reason.
    pub hindrances: BTreeMap<Key, (Hindrance, Timestamp)>,
    /// By UID or node name: until when what the API server has refused is not asked again.
    pub refused: BTreeMap<Key, Timestamp>,
    /// By workload.
    pub setbacks: BTreeMap<Key, (Setback, Timestamp)>,
    /// By workload: how often its split group was started over, and when last.
    pub regrouped: BTreeMap<Key, (u32, Timestamp)>,
    /// The destination whose turn it was last, and its pool.
    pub open: Option<Key>,
    pub last_pool: Key,
    pub landing: Option<Landing>,
    /// By move, or `None` for expired nodes: when its successors last took too long.
    pub slow: BTreeMap<Option<Key>, Timestamp>,
    /// The Nodes that kube-scheduler should not prefer, and since when each Node's taint has been at odds with that.
    pub saved: BTreeSet<Key>,
    pub unwritten_taints: BTreeMap<Key, Timestamp>,
    /// The Nodes that scale-in is emptying. Their taint too is lifted while they are a destination.
    pub emptying: BTreeSet<Key>,
    /// The Nodes that a split group is leaving.
    pub regrouping: BTreeSet<Key>,
}

pub struct Underway {
    pub departure: Departure,
    pub successors: Vec<Successor>,
    /// Its pods' owners of kinds that are not watched, with how many pods they had.
    pub owners: Vec<Controller>,
}

/// The last turn's pods, each with its move.
pub struct Landing {
    pub pods: Vec<(Arc<Pod>, Option<Key>)>,
    pub since: Timestamp,
}

/// Why a pod waits, and for how long it has.
type Wait = (Hindrance, Duration);

/// How a move's evacuation stands.
#[derive(Default)]
pub struct Progress {
    /// How long ago a pod last departed.
    pub idle: Duration,
    /// Its pods that still run.
    pub pods: Vec<(Arc<Pod>, Option<Wait>)>,
    /// The evicted pods whose successors have no node, each with whether that has taken too long.
    pub unbound: Vec<(Key, bool)>,
}

/// A pod that should come in the place of another, and has no node yet.
#[derive(Debug, Clone)]
pub struct Successor {
    pub of: Key,
    pub shape: Arc<PodShape>,
    pub node: Key,
    pub avoid: Vec<Key>,
    /// The move, if any.
    pub of_move: Option<Key>,
    pub action: Action,
    /// How many of its workload's pods have a node once it has one.
    pub bound: u32,
    pub due: Timestamp,
}

impl Evacuation {
    /// Lets the pods of a move go, and says how far they are.
    pub fn permit(&mut self, cx: &mut Step, id: &Key) -> Progress {
        let state = cx.state;
        self.settle(state);
        let (idle, mut pods) = (cx.since(*self.moves.entry(id.clone()).or_insert(cx.now)), vec![]);
        for claim in state.members_of(id) {
            let wait = |pod: &Pod| self.hindrances.get(&pod.uid).map(|(it, since)| (it.clone(), cx.since(*since)));
            pods.extend(state.evacuees(&claim).filter(|pod| pod.is_active()).map(|pod| (pod.clone(), wait(pod))));
        }
        let own = self.successors.iter().filter(|it| it.of_move.as_ref() == Some(id) && it.action == Action::Evict);
        // A call that has not returned may have evicted its pod.
        let calls = self.busy.values().map(|it| &it.departure).filter(|it| it.of_move.as_ref() == Some(id));
        let calls = calls.flat_map(|it| &it.pods).map(|pod| (pod.key.clone(), false));
        let unbound = own.map(|it| (it.of.clone(), it.due < cx.now)).chain(calls).collect();
        cx.wake(Task::Evacuation);
        Progress { idle, pods, unbound }
    }

    /// No more of a move's pods go.
    pub fn halt(&mut self, cx: &mut Step, id: &Key) {
        self.moves.remove(id);
        cx.wake(Task::Evacuation);
    }

    /// The taints that steer, each with whether a Node should have it.
    pub(super) fn taints(&self, node: &Key) -> [(Taint, bool); 3] {
        let is_emptying = self.emptying.contains(node) && self.open.as_ref() != Some(node);
        [
            (Taint::saved_for_move(), self.saved.contains(node)),
            (Taint::emptying(), is_emptying),
            (Taint::regrouping(), self.regrouping.contains(node)),
        ]
    }

    pub fn hindrance(&self, pod: &Pod) -> Option<&Hindrance> {
        self.hindrances.get(&pod.uid).map(|(hindrance, _)| hindrance)
    }

    pub(super) fn scene<'a>(&self, state: &'a State) -> Scene<'a> {
        let mut scene = Scene::new(state);
        scene.expected.extend(self.successors.iter().map(|it| (it.node.clone(), it.shape.clone())));
        self.busy.values().for_each(|it| scene.take(&it.departure));
        scene
    }

    /// Those that a departure is about to call for.
    pub fn successors_of(&self, state: &State, departure: &Departure) -> Vec<Successor> {
        let successor = |pod: &Arc<Pod>| {
            let workload = Workload::of(&pod.shape)?;
            let earlier = self.successors.iter().filter(|it| Workload::of(&it.shape) == Some(workload));
            let is_prompt = workload.replaces_at_once() && departure.avoid.is_empty() && departure.pods.len() == 1;
            let stop = if is_prompt { Duration::ZERO } else { pod.shape.termination_grace_period };
            Some(Successor {
                of: pod.key.clone(),
                shape: pod.shape.clone(),
                node: departure.node.clone()?,
                avoid: departure.avoid.clone(),
                of_move: departure.of_move.clone(),
                action: departure.action,
                bound: earlier.map(|it| it.bound).fold(state.replicas(workload).bound, u32::max),
                due: duration::after(state.now, stop.saturating_add(SUCCESSOR_BINDING)),
            })
        };
        departure.pods.iter().filter_map(successor).collect()
    }

    /// Forgets the successors that have a node, and whatever has lapsed.
    pub fn settle(&mut self, state: &State) {
        let (mut lacking, now) = (BTreeMap::new(), state.now);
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
        self.slow.retain(|_, since| now < duration::after(*since, SLOWNESS_MEMORY));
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
