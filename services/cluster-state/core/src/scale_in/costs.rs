//! The fewest writes that put one ReplicaSet's pods in the order in which they should go.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenon_model::{Pod, keys};

use super::order::{Order, Set};
use crate::state::State;

/// Tenon's costs lie from this up to zero, which a pod without one has. So a user's usual -100 wins at once.
const LOWEST: i32 = -99;
/// Of a set's pods, so many in a hundred are ordered. The others go last, as the ReplicaSet sees fit.
const ORDERED: usize = 60;

pub struct Write<'a> {
    pub pod: &'a Arc<Pod>,
    pub cost: Option<i32>,
    /// Lower for those that matter sooner.
    pub urgency: usize,
}

pub fn writes<'a>(state: &State, set: &Set<'a>, order: &Order) -> Vec<Write<'a>> {
    let queue = if set.is_ours { queue(state, set, order) } else { vec![] };
    let costs = assign(&queue.iter().map(|pod| pod.scale_in_cost).collect::<Vec<_>>());
    let ordered = queue.iter().zip(&costs).enumerate();
    let mut writes: Vec<_> =
        ordered.map(|(at, (pod, cost))| Write { pod, cost: Some(*cost), urgency: 100 * at / set.pods.len() }).collect();
    // The others may keep a cost that puts them near the end, unless that would break a spread.
    let harmless = costs.get(costs.len() * 3 / 4).filter(|_| spread_key(set).is_none()).copied().unwrap_or(0);
    let queued: FxHashSet<_> = queue.iter().map(|pod| &pod.key).collect();
    let early = set
        .pods
        .iter()
        .filter(|pod| pod.scale_in_cost.is_some_and(|cost| cost < harmless) && !queued.contains(&pod.key));
    writes.extend(early.map(|pod| Write { pod, cost: None, urgency: 0 }));
    writes.retain(|write| write.cost != write.pod.scale_in_cost);
    writes
}

/// The topology that its pods spread over, whether they must or only prefer to. Zones come before nodes.
fn spread_key<'a>(set: &Set<'a>) -> Option<&'a str> {
    let all = set.pods.first()?.shape.spread.iter().map(|it| &*it.topology_key);
    all.min_by_key(|key| *key == keys::HOSTNAME)
}

/// The pods that should go first, in order. Those that spread go from a fullest domain each time. Others keep a pod in
/// each of their zones, and on two nodes, for as long as they can.
fn queue<'a>(state: &State, set: &Set<'a>, order: &Order) -> Vec<&'a Arc<Pod>> {
    let spread = spread_key(set);
    let mut pods: Vec<_> =
        set.pods.iter().filter_map(|pod| Some((*pod, state.cluster.nodes.get(pod.node_name.as_ref()?)?))).collect();
    // From the last to go.
    pods.sort_by_cached_key(|(pod, node)| {
        Reverse((order.place(&node.name).unwrap_or(usize::MAX), &node.name, pod.scale_in_cost.unwrap_or(0)))
    });
    let (mut in_domain, mut nodes, mut turns) = (BTreeMap::new(), FxHashSet::default(), vec![]);
    for (pod, node) in pods {
        let behind = in_domain.entry(node.labels.get(spread.unwrap_or(keys::ZONE))).or_insert(0);
        let is_among_last_two = nodes.insert(&node.name) && nodes.len() <= 2;
        let rank = if spread.is_some() { *behind } else { usize::from(*behind > 0 && !is_among_last_two) };
        turns.push((rank, pod, order.place(&node.name)));
        *behind += 1;
    }
    turns.sort_by_key(|(rank, ..)| *rank);
    turns.reverse();
    turns.truncate(if nodes.len() > 1 { set.pods.len() * ORDERED / 100 } else { 0 });
    // What follows the last pod of a node that is to go gains nothing.
    turns.truncate(turns.iter().rposition(|(.., place)| place.is_some()).map_or(0, |last| last + 1));
    turns.into_iter().map(|(_, pod, _)| pod).collect()
}

/// Costs that never fall, of which as many as possible are the `present` ones.
fn assign(present: &[Option<i32>]) -> Vec<i32> {
    let costs = fill_in(present);
    // New costs are squeezed in between old ones, until too many are equal.
    let steps = costs.chunk_by(|a, b| a == b).count();
    if steps * 4 >= costs.len().min(40) * 3 { costs } else { fill_in(&vec![None; present.len()]) }
}

fn fill_in(present: &[Option<i32>]) -> Vec<i32> {
    let mut costs = Vec::with_capacity(present.len());
    let kept = longest_rising(present).into_iter().filter_map(|at| Some((at, present[at]?)));
    for (end, high) in kept.chain([(present.len(), 0)]) {
        let (low, count) = (costs.last().copied().unwrap_or(LOWEST - 1), (end - costs.len()) as i64);
        let between = (1..=count).map(|turn| (low + (i64::from(high - low) * turn / (count + 1)) as i32).max(LOWEST));
        costs.extend(between.chain((end < present.len()).then_some(high)));
    }
    costs
}

/// The places of a longest run of costs that never fall. They need not be neighbours.
fn longest_rising(costs: &[Option<i32>]) -> Vec<usize> {
    let (mut tails, mut before) = (Vec::<usize>::new(), vec![None; costs.len()]);
    for at in (0..costs.len()).filter(|at| costs[*at].is_some_and(|cost| (LOWEST..0).contains(&cost))) {
        let length = tails.partition_point(|tail| costs[*tail] <= costs[at]);
        before[at] = length.checked_sub(1).map(|last| tails[last]);
        if length == tails.len() { tails.push(at) } else { tails[length] = at }
    }
    let mut run: Vec<_> = std::iter::successors(tails.last().copied(), |at| before[*at]).collect();
    run.reverse();
    run
}
