//! When the next turn begins.
//!
//! A turn waits for its destination's taint to go, and the next for its successors to be bound. A Node or a move that
//! has once kept the others waiting is not waited for again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Controller, Key, Kind, Node, Pod, Workload, duration};

use super::memory::{Evacuation, Landing, Underway};
use super::turn;
use crate::actions::NodeEdit;
use crate::effect::Task;
use crate::memory::evictions::Evictions;
use crate::step::{Next, Result, Step, caught};

/// How long a destination stays open for calls that have not returned and successors that have not been bound.
const LANDING: Duration = Duration::from_secs(3);
/// The same, where successors come only once the old pods have stopped. Their room is kept in memory after that.
const SLOW_LANDING: Duration = Duration::from_millis(500);
/// How long a turn waits for a taint to be written or lifted.
const TAINT_PATIENCE: Duration = Duration::from_secs(3);
const LANDING_PAUSE: Duration = Duration::from_millis(10);
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const BLOCKED_POLL: Duration = Duration::from_millis(500);
const OWNERS_POLL: Duration = Duration::from_secs(5);
const TAINT_REFUSAL_PAUSE: Duration = Duration::from_secs(60);

pub fn step(cx: &mut Step, memory: &mut Evacuation, evictions: &Evictions) -> Next {
    let state = cx.state;
    cx.rest = LANDING_PAUSE;
    if !state.is_live {
        return Next::After(BLOCKED_POLL);
    }
    forget_owners(cx, evictions);
    memory.settle(state);
    let slow_landing = match landing_time_left(cx, memory) {
        Some((left, false)) => return Next::After(left),
        left => left.is_some(),
    };
    // A move that has been slow goes only when no other can, and gives way as soon as one can.
    let mut turn = turn::next(state, memory, false);
    if turn.departures.is_empty() && !memory.slow.is_empty() {
        if slow_landing {
            cx.rest = LEAST_PAUSE;
            return Next::After(BLOCKED_POLL);
        }
        turn = turn::next(state, memory, true);
    }
    if let Some(wait) = save_room(cx, memory, turn.saved).filter(|_| turn.departures.iter().any(|it| it.node.is_some()))
    {
        return Next::After(wait);
    }
    if turn.departures.is_empty() {
        cx.rest = LEAST_PAUSE;
        let idle = if state.cluster.other_owners.is_empty() { Next::WhenWoken } else { Next::After(OWNERS_POLL) };
        return if turn.is_waiting { Next::After(BLOCKED_POLL) } else { idle };
    }

    memory.last_pool = turn.pool.unwrap_or_else(|| memory.last_pool.clone());
    if let Some(workload) = turn.regrouped {
        let tries = memory.regrouped.get(&workload).map_or(0, |(tries, _)| *tries);
        memory.regrouped.insert(workload, (tries + 1, cx.now));
    }
    let pods = turn.departures.iter().flat_map(|it| it.pods.iter().map(|pod| (pod.clone(), it.of_move.clone())));
    memory.landing = Some(Landing { pods: pods.collect(), since: cx.now });
    for departure in turn.departures {
        let counted = departure.pods.iter().filter_map(|pod| Some(state.replicas(Workload::of(&pod.shape)?)));
        let unknown = counted.filter(|it| it.controller.is_none() && !it.workload.replaces_at_once());
        let owners = unknown
            .map(|it| Controller { key: it.workload.key(), replicas: it.wanted(), ..Default::default() })
            .collect();
        let (uid, successors) = (departure.pods[0].uid.clone(), memory.successors_of(state, &departure));
        cx.wake(Task::Departure(uid.clone()));
        memory.busy.insert(uid, Underway { departure, successors, owners });
    }
    Next::After(SLOW_LANDING)
}

/// How much longer the last turn's successors are waited for, and whether their moves are known to be slow.
fn landing_time_left(cx: &Step, memory: &mut Evacuation) -> Option<(Duration, bool)> {
    let Landing { pods, since } = memory.landing.as_ref()?;
    let is_awaited = |pod: &Arc<Pod>| {
        let is_soon =
            cx.since(*since) < SLOW_LANDING || Workload::of(&pod.shape).is_some_and(|it| it.replaces_at_once());
        memory.busy.contains_key(&pod.uid) || (is_soon && memory.successors.iter().any(|it| it.of == pod.key))
    };
    let moves: BTreeSet<_> = pods.iter().filter(|(pod, _)| is_awaited(pod)).map(|(_, id)| id.clone()).collect();
    let left = cx.remaining(*since, SLOW_LANDING).or(cx.remaining(*since, LANDING)).filter(|_| !moves.is_empty());
    if left.is_none() {
        memory.slow.extend(moves.iter().map(|id| (id.clone(), cx.now)));
        memory.landing = None;
    }
    Some((left?, moves.iter().all(|id| memory.slow.contains_key(id))))
}

/// Has exactly these nodes tainted. Returns how much longer that is worth waiting for.
fn save_room(cx: &mut Step, memory: &mut Evacuation, wanted: BTreeSet<Key>) -> Option<Duration> {
    memory.saved = wanted;
    let is_wrong =
        |node: &&Arc<Node>| memory.taints(&node.name).iter().any(|(taint, wanted)| node.has_taint(taint) != *wanted);
    let wrong = cx.state.cluster.nodes.values().filter(is_wrong);
    let wrong = wrong.filter(|node| !memory.refused.contains_key(&node.name)).map(|node| &node.name);
    let since = |name: &Key| (name.clone(), *memory.unwritten_taints.get(name).unwrap_or(&cx.now));
    memory.unwritten_taints = wrong.map(since).collect();
    memory.unwritten_taints.keys().for_each(|name| cx.wake(Task::SavedRoom(name.clone())));
    memory.unwritten_taints.values().filter_map(|since| cx.remaining(*since, TAINT_PATIENCE)).max()
}

/// Writes or lifts one node's taints, as far as it is let. Pods move without that, only less exactly as planned.
pub fn step_saved_room(cx: &mut Step, name: &Key, memory: &mut Evacuation) -> Result<Next> {
    let Some(node) = cx.state.node(name) else { return Ok(Next::WhenWoken) };
    let mut edit = NodeEdit::new(&node);
    for (taint, wanted) in memory.taints(name) {
        if wanted {
            edit.taint(&taint)
        } else {
            edit.untaint(&taint)
        };
    }
    match caught(edit.write(cx))? {
        Err(error) if error.is_refusal() => {
            let message = format!("Pods may land elsewhere than planned, for want of a taint: {error}");
            cx.warning(&node, "TaintRefused", &message);
            memory.refused.insert(name.clone(), duration::after(cx.now, TAINT_REFUSAL_PAUSE));
            cx.wake(Task::Evacuation);
            return Ok(Next::After(TAINT_REFUSAL_PAUSE));
        }
        written => written?,
    }
    if cx.has_patched(Kind::Node, name) {
        cx.wake(Task::Evacuation);
    }
    Ok(Next::WhenWoken)
}

/// Forgets the owners of other kinds that have all their pods again, or none, or have long been content without.
fn forget_owners(cx: &mut Step, evictions: &Evictions) {
    for owner in cx.state.cluster.other_owners.values() {
        let mut pods = cx.state.pods_by_key(&owner.key).filter(|pod| !pod.terminal).peekable();
        if pods.peek().is_none()
            || pods.filter(|pod| pod.is_active()).count() >= owner.replicas as usize
            || !evictions.has_lately_evicted(&owner.key, cx.now)
        {
            cx.forget(Kind::OtherOwner, &owner.key);
        }
    }
}
