//! Whose turn it is. Pools take turns, so that none waits for another's pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tenon_model::{Key, Node, NodeClaim, Reason, Workload, duration};

use super::departure::Departure;
use super::evacuee::Evacuee;
use super::landing::Landing;
use super::memory::Evacuation;
use super::scene::Scene;
use crate::move_record::MoveRecord;
use crate::state::State;

/// A move that has stood still for this long lets pods go to other nodes than it planned.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many nodes that are no destination are tainted.
const MOST_RIVALS: usize = 200;
/// How often a split group is started over.
const MOST_REGROUPINGS: u32 = 3;

/// What to do next.
#[derive(Default)]
pub struct Turn {
    pub departures: Vec<Departure>,
    /// The pool whose turn it is, or the workload whose split group is started over.
    pub pool: Option<Key>,
    pub regrouped: Option<Key>,
    /// Moves that have been slow may go too.
    with_slow: bool,
    /// The Nodes that kube-scheduler should not prefer meanwhile.
    pub saved: BTreeSet<Key>,
    /// Pods are waiting, so it is worth looking again soon.
    pub is_waiting: bool,
}

/// By destination, each with its move.
type Queue<'a> = BTreeMap<Option<Key>, Vec<(Evacuee<'a>, Option<Key>)>>;

pub fn next(state: &State, memory: &mut Evacuation, with_slow: bool) -> Turn {
    let (mut turn, mut scene) = (Turn { with_slow, ..Turn::default() }, memory.scene(state));
    let queues = survey(state, memory, &mut turn.saved);
    // A pod that is still stopping needs its destination as much as one that has yet to go.
    let awaited = memory.successors.iter().filter(|it| it.of_move.is_some()).map(|it| &it.node);
    turn.saved.extend(awaited.filter(|node| state.claim_on(node).is_some()).cloned());
    let all = || queues.values().flat_map(|queue| queue.values().flatten());
    let waiting: BTreeSet<_> = all().map(|(it, _)| &it.pod.uid).collect();
    memory.hindrances.retain(|uid, _| waiting.contains(uid));
    if waiting.is_empty() {
        turn.saved.clear();
    }
    turn.saved.extend(rivals(state, all().map(|(it, _)| it)));

    let unreleased = all().map(|(it, _)| it).filter(|it| it.pod.shape.released.is_none());
    scene.planned = unreleased.filter_map(|it| Some((it.destination.clone()?, it.pod))).collect();
    // Their successors run, so they need no destination.
    let released = all().filter(|(it, _)| it.pod.shape.released.is_some());
    released.for_each(|it| _ = turn.offer(&mut scene, memory, it, false));
    let (earlier, later): (Vec<_>, Vec<_>) = queues.iter().partition(|(pool, _)| **pool <= &*memory.last_pool);
    let served = later.into_iter().chain(earlier).find(|(_, queue)| turn.serve(&mut scene, memory, queue));
    match served {
        Some((pool, _)) => turn.pool = Some((*pool).into()),
        None => turn.regroup(&scene, memory),
    }

    if waiting.is_empty() && memory.successors.is_empty() && turn.departures.is_empty() {
        memory.open = None;
    }
    turn.saved.retain(|node| Some(node) != memory.open.as_ref());
    let under_way = turn.departures.iter().chain(memory.busy.values().map(|it| &it.departure));
    let stopping =
        memory.successors.iter().filter(|it| !it.avoid.is_empty()).filter_map(|it| state.cluster.pods.get(&it.of));
    let leaving = under_way.clone().filter(|it| !it.avoid.is_empty()).flat_map(|it| &it.pods);
    let homes = leaving.chain(stopping.filter(|pod| !pod.is_active())).filter_map(|pod| pod.node_name.clone());
    memory.regrouping = homes.filter(|node| state.claim_on(node).is_some() && !state.is_leaving(node)).collect();
    let avoided =
        under_way.flat_map(|departure| &departure.avoid).chain(memory.successors.iter().flat_map(|it| &it.avoid));
    turn.saved.extend(avoided.cloned().collect::<Vec<_>>());
    turn.is_waiting |= !waiting.is_empty() || !memory.successors.is_empty();
    turn
}

/// The pods that may go, by pool. Adds to `awaited` our Nodes that pods of any move are still to go to.
fn survey<'a>(state: &'a State, memory: &Evacuation, awaited: &mut BTreeSet<Key>) -> BTreeMap<&'a str, Queue<'a>> {
    let mut queues = BTreeMap::<_, Queue>::new();
    for claim in state.cluster.claims.values().filter(|claim| claim.is_leaving()) {
        let (of_move, reason, since) = match (claim.deleted, MoveRecord::on(claim)) {
            (None, Some(record)) => (Some(record.id), record.reason, record.started),
            (Some(deleted), _) if state.is_evacuated(claim) => (None, Reason::Expired, deleted),
            _ => continue,
        };
        let planned: BTreeMap<_, _> = claim.planned_moves().collect();
        let may_go = match &of_move {
            Some(id) => memory.moves.contains_key(id),
            None => state.node_of(claim).is_some_and(|node| node.has_taint(&tenon_model::Taint::disrupted())),
        };
        for pod in state.evacuees(claim).filter(|pod| pod.is_active()) {
            let host = planned.get(&*pod.key).filter(|_| pod.shape.released.is_none() && of_move.is_some());
            let ours = host.and_then(|name| state.node_of(state.cluster.claims.get(*name)?)).map(|it| it.name.clone());
            awaited.extend(ours.clone());
            if may_go {
                let destination = ours.or_else(|| Some(state.node(host?)?.name.clone()));
                let setback = Workload::of(&pod.shape).and_then(|it| Some(memory.setbacks.get(&it.key())?.0.clone()));
                let group = queues.entry(pool_of(claim)).or_default().entry(destination.clone()).or_default();
                // A pod that may come back goes first, while its destination is still the emptier node.
                let at = if pod.shape.may_return() { 0 } else { group.len() };
                group.insert(at, (Evacuee { pod, claim, reason, since, destination, setback }, of_move.clone()));
            }
        }
    }
    queues
}

/// Our other Nodes that could draw a pod that spreads. In another zone than planned, it would bar its fellows' places.
fn rivals<'a>(state: &State, evacuees: impl Iterator<Item = &'a Evacuee<'a>>) -> Vec<Key> {
    let planned = evacuees.filter(|it| it.destination.is_some()).map(|it| &it.pod.shape);
    let shapes: FxHashSet<_> = planned.filter(|shape| shape.wide_spread().is_some()).collect();
    let staying = state
        .cluster
        .claims
        .values()
        .take_while(|_| !shapes.is_empty())
        .filter(|it| it.is_initialized() && !it.is_leaving());
    let draws = |node: &Arc<Node>| {
        let free = state.free_room(node);
        shapes.iter().any(|shape| shape.requests.fits_in(&free) && shape.accepts(node))
    };
    staying
        .filter_map(|claim| state.node_of(claim))
        .filter(draws)
        .map(|node| node.name.clone())
        .take(MOST_RIVALS)
        .collect()
}

fn pool_of(claim: &NodeClaim) -> &str {
    claim.pool().unwrap_or_default()
}

impl Turn {
    /// Gives one of a pool's destinations its turn, if any can use one. The open one goes on, to save writes.
    fn serve<'a>(&mut self, scene: &mut Scene<'a>, memory: &mut Evacuation, queue: &Queue<'a>) -> bool {
        let open = queue.get_key_value(&memory.open);
        for (destination, group) in open.into_iter().chain(queue.iter().filter(|it| Some(it.0) != open.map(|it| it.0)))
        {
            let unreleased = group.iter().filter(|(it, _)| it.pod.shape.released.is_none());
            if unreleased.filter(|it| self.offer(scene, memory, it, false)).count() > 0 {
                memory.open.clone_from(destination);
                return true;
            }
        }
        for entry @ (evacuee, of_move) in queue.values().flatten().filter(|(it, _)| it.destination.is_some()) {
            let progress = of_move.as_ref().and_then(|id| memory.moves.get(id));
            let is_stalled = progress.is_some_and(|time| duration::between(*time, scene.now) >= PATIENCE);
            // While a fellow is on its way, the planned place may only be barred for the moment.
            let is_settled = scene.replicas(evacuee.pod).is_none_or(|it| it.released == 0);
            if is_stalled
                && is_settled
                && evacuee.pod.shape.released.is_none()
                && self.offer(scene, memory, entry, true)
            {
                memory.open = self.departures.last().and_then(|it| it.node.clone());
                return true;
            }
        }
        false
    }

    /// Returns whether the pod departs.
    fn offer<'a>(
        &mut self,
        scene: &mut Scene<'a>,
        memory: &mut Evacuation,
        (evacuee, of_move): &(Evacuee<'a>, Option<Key>),
        anywhere: bool,
    ) -> bool {
        let pod = evacuee.pod;
        let gives_way = !self.with_slow && memory.slow.contains_key(of_move);
        if gives_way || scene.is_taken(pod) || memory.refused.contains_key(&pod.uid) {
            return false;
        }
        // kube-scheduler sees departures in any order, and each changes which zones are open to the next.
        if let Some(workload) = Workload::of(&pod.shape).filter(|_| pod.shape.wide_spread().is_some())
            && (scene.is_moving(workload)
                || memory.successors.iter().any(|it| Workload::of(&it.shape) == Some(workload)))
        {
            return false;
        }
        match evacuee.next_departure(scene, anywhere) {
            Ok(departure) => {
                scene.take(&departure);
                memory.hindrances.remove(&pod.uid);
                let saves = evacuee.reason == Reason::Underutilized;
                self.departures.push(Departure { of_move: of_move.clone(), saves, ..departure });
                true
            }
            Err(hindrance) => {
                // Once a move has stalled, what stands in the way of every node is the better answer.
                let progress = of_move.as_ref().and_then(|id| memory.moves.get(id));
                let is_tried_again = evacuee.destination.is_some()
                    && progress.is_some_and(|time| duration::between(*time, scene.now) >= PATIENCE);
                if anywhere || !is_tried_again {
                    memory.hinder(pod, hindrance, scene.now);
                }
                false
            }
        }
    }

    /// Starts one split group over, if a node has room for all of it.
    fn regroup(&mut self, scene: &Scene, memory: &mut Evacuation) {
        if !scene.state.pending_shapes().any(|shape| shape.needs_company_on_node()) {
            return;
        }
        self.is_waiting = true;
        if !memory.busy.is_empty() || memory.successors.iter().any(|it| it.of_move.is_none() && !it.avoid.is_empty()) {
            return;
        }
        for group in scene.state.cluster.split_groups(scene.now) {
            let Some(workload) = Workload::of(&group.bound[0].shape).map(|it| it.key()) else { continue };
            let tries = memory.regrouped.get(&workload).map_or(0, |(tries, _)| *tries);
            let all: Vec<Arc<_>> = group.bound.iter().chain(&group.pending).copied().cloned().collect();
            let may_try = tries < MOST_REGROUPINGS && !all.iter().any(|pod| memory.refused.contains_key(&pod.uid));
            if let Some(node) = may_try.then(|| Landing::new(scene, &all, false).anywhere()).flatten() {
                let departure = Departure::together(scene, &all[..group.bound.len()], &all, node.name.clone());
                self.regrouped = Some(workload);
                memory.open.clone_from(&departure.node);
                return self.departures.push(departure);
            }
        }
    }
}
