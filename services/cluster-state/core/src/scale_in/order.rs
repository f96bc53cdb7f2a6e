//! In which order nodes are best emptied.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{Key, Pod, Reason, keys, read_flag};

use crate::state::State;
use crate::steering::{bulk, bulk_of};

/// What a pod that scale-in will not take away counts for, and one that holds its node. Others count for up to one.
const STAYS: f64 = 1.0;
const HOLDS: f64 = 4.0;
/// A node keeps its place until it belongs this many times further ahead or behind. Every change costs writes.
const INERTIA: f64 = 2.7;
/// The nodes that are being emptied may be this many times as large as the pool's free room.
const EMPTYING: f64 = 1.2;

/// Dollars an hour for each unit of bulk, for a node that another autoscaler has bought.
const USUAL_PRICE: f64 = 3e-5;

/// A ReplicaSet and its running pods.
pub struct Set<'a> {
    pub key: &'a Key,
    pub pods: Vec<&'a Arc<Pod>>,
    /// No pod has a cost of a user's. Tenon's would otherwise come between those.
    pub is_ours: bool,
}

pub fn replica_sets(state: &State) -> Vec<Set<'_>> {
    let workloads = state.workloads().filter(|key| key.split('/').nth(1) == Some("ReplicaSet"));
    let sets = workloads.map(|key| {
        let runs = |pod: &&Arc<Pod>| pod.is_active() && pod.running && pod.shape.released.is_none();
        let pods: Vec<_> = state.pods_by_key(key).filter(runs).collect();
        Set { key, is_ours: pods.iter().all(|pod| !pod.shape.has_deletion_cost), pods }
    });
    let mut sets: Vec<_> = sets.collect();
    sets.sort_unstable_by_key(|set| set.key);
    sets
}

/// By Node: its place, lower for those that should go sooner. One that is not here is not to go.
#[derive(Default)]
pub struct Order(FxHashMap<Key, usize>);

struct Node<'a> {
    name: &'a Key,
    /// The sets that have pods on it, each with how many and with what one weighs.
    pods: Vec<(usize, u32, f64)>,
    /// The weight of its other pods.
    fixed: f64,
    size: f64,
}

impl Order {
    pub fn place(&self, node: &str) -> Option<usize> {
        self.0.get(node).copied()
    }

    /// The first nodes of each pool whose pods turn over, as far as its others have room to spare for them.
    pub fn emptying(&self, state: &State) -> BTreeSet<Key> {
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        for (node, place) in self
            .0
            .iter()
            .filter(|(name, _)| !state.is_leaving(name))
            .filter_map(|it| Some((state.cluster.nodes.get(it.0)?, *it.1)))
        {
            let pool =
                node.labels.get(keys::NODE_POOL).filter(|pool| state.cluster.turnover.contains_key(pool.as_str()));
            pool.into_iter().for_each(|pool| by_pool.entry(pool).or_default().push((place, &node.name, node)));
        }
        let mut all = BTreeSet::new();
        for mut nodes in by_pool.into_values() {
            nodes.sort_unstable_by_key(|(place, name, _)| (*place, *name));
            let mut free = EMPTYING * nodes.iter().map(|it| bulk_of(&state.free_room(it.2)) as f64).sum::<f64>();
            for (_, name, node) in nodes {
                free -= bulk_of(&node.allocatable) as f64;
                all.extend((free > 0.0).then(|| name.clone()));
            }
        }
        all
    }

    /// Takes nodes one by one: next the one whose pods are gone after the least fall in demand, for its size.
    pub fn update(&mut self, state: &State, sets: &[Set]) {
        let nodes = nodes(state, sets);
        let mut taken = vec![0; sets.len()];
        let effort = |node: &Node, taken: &[u32]| {
            let depth = |(set, pods, weight): &(usize, u32, f64)| {
                weight * f64::from(*pods) * f64::from(taken[*set] + pods) / sets[*set].pods.len() as f64
            };
            ((node.fixed + node.pods.iter().map(depth).sum::<f64>()) / node.size).to_bits()
        };
        let mut queue: BinaryHeap<_> =
            nodes.iter().enumerate().map(|(at, node)| Reverse((effort(node, &taken), at))).collect();
        let mut places = FxHashMap::default();
        while let Some(Reverse((known, at))) = queue.pop() {
            let (node, now) = (&nodes[at], effort(&nodes[at], &taken));
            if now > known {
                queue.push(Reverse((now, at)));
                continue;
            }
            node.pods.iter().for_each(|(set, pods, _)| taken[*set] += pods);
            let place = places.len() + 1;
            let is_near = |old: &usize| (1.0 / INERTIA..INERTIA).contains(&(*old as f64 / place as f64));
            places.insert(node.name.clone(), self.place(node.name).filter(is_near).unwrap_or(place));
        }
        self.0 = places;
    }
}

fn nodes<'a>(state: &'a State, sets: &[Set]) -> Vec<Node<'a>> {
    let steered = sets.iter().enumerate().filter(|(_, set)| set.is_ours);
    let set_of: FxHashMap<_, _> =
        steered.flat_map(|(at, set)| set.pods.iter().map(move |pod| (Arc::as_ptr(&pod.shape), at))).collect();
    let total: f64 =
        sets.iter().flat_map(|set| set.pods.first().map(|pod| bulk(&pod.shape) as f64 * set.pods.len() as f64)).sum();
    let mean = total / sets.iter().map(|set| set.pods.len()).sum::<usize>().max(1) as f64;
    let mut all = Vec::new();
    for claim in state.cluster.claims.values() {
        let (Some(pool), Some(node)) = (state.pool_of(claim), state.cluster.nodes.get(&*claim.status.node_name)) else {
            continue;
        };
        let is_wanted = pool.settings.get(keys::STEER_SCALE_IN).is_none_or(|flag| read_flag(flag) == Some(true));
        if !is_wanted || pool.keeps(claim, Reason::Empty).is_some() || node.do_not_disrupt {
            continue;
        }
        let size = if claim.is_leaving() {
            f64::INFINITY
        } else {
            claim.price().unwrap_or(bulk_of(&node.allocatable) as f64 * USUAL_PRICE).max(1e-9)
        };
        let mut own = Node { name: &node.name, pods: vec![], fixed: 0.0, size };
        for pod in state.pods_on(&node.name).filter(|pod| pod.is_active() && pod.is_reschedulable()) {
            // Both its eviction and its room count.
            let weight = mean + bulk(&pod.shape) as f64;
            match set_of.get(&Arc::as_ptr(&pod.shape)) {
                Some(set) => match own.pods.iter_mut().find(|it| it.0 == *set) {
                    Some(entry) => entry.1 += 1,
                    None => own.pods.push((*set, 1, weight)),
                },
                None => own.fixed += weight * if pod.hold(state.now).is_some() { HOLDS } else { STAYS },
            }
        }
        all.push(own);
    }
    all
}
