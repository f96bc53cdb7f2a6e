//! The spare room of pools whose demand swings: what is likely to be needed before a new node could join.
//!
//! It is topped up whenever nodes are bought for pods. It has no fixed place, so a move need only leave enough anywhere.

use std::collections::BTreeSet;
use std::ops::Range;

use tenon_model::{Cause, Headroom, Key, cause};

use crate::assign;
use crate::snapshot::amounts::Amounts;
use crate::state::State;

/// Buys what `slots` lack, in the pools that have bought the nodes `for_pods`. It pays to buy few nodes and large ones.
pub(crate) fn top_up(state: &mut State, for_pods: Range<usize>, mut slots: Vec<usize>, effort: fn(usize) -> u64) {
    if slots.is_empty() {
        return;
    }
    let (snapshot, before) = (state.snapshot, state.nodes.len());
    let pools = state.bought(for_pods.start).filter(|(node, _)| for_pods.contains(node));
    let buying: BTreeSet<_> =
        pools.map(|(_, it)| Headroom::key_of_spare(&snapshot.market.pool_of(it.site).source.name)).collect();
    slots.retain(|slot| {
        Headroom::parse_slot(&snapshot.pods[*slot].pod.key).is_some_and(|(room, _)| buying.contains(room))
    });
    if !slots.is_empty() {
        assign::assign(state, &slots, effort(slots.len()));
    }
    if state.nodes.len() > before {
        let pods = state.nodes[for_pods.start..].iter().map(|node| node.assignments.len()).sum();
        assign::repack(state, for_pods.start, effort(pods));
    }
}

pub(crate) struct Spare(Vec<Room>);

struct Room {
    pool: Key,
    hosts: Vec<usize>,
    /// The requests of a typical new pod, and for how many of them there must still be room.
    need: Amounts,
    pods: i64,
}

impl Spare {
    pub fn new(state: &State) -> Self {
        let (snapshot, mut all) = (state.snapshot, Vec::new());
        for room in snapshot.input.cluster.headroom.values() {
            let Some(pool) = room.spare_in() else { continue };
            let is_own =
                |host: &usize| snapshot.hosts[*host].machine.claim.is_some_and(|claim| claim.pool() == Some(pool));
            let (hosts, need) = (
                (0..snapshot.hosts.len()).filter(is_own).collect(),
                snapshot.dimensions.requests(&room.shape.requests),
            );
            let mut own = Room { pool: pool.into(), hosts, need, pods: 0 };
            own.pods = own.free(state).min(room.hosts.len() as i64);
            all.push(own);
        }
        Self(all)
    }

    /// Fails if a pool has less than it should, and less than it had.
    pub fn check(&self, state: &State) -> Result<(), Cause> {
        let Some(Room { pool, pods, .. }) = self.0.iter().find(|room| room.free(state) < room.pods) else {
            return Ok(());
        };
        Err(cause!(
            HoldsSpareRoom,
            "pool {pool} keeps room for {pods} pods, since so many often come before a node could join",
            pool,
            pods
        ))
    }
}

impl Room {
    fn free(&self, state: &State) -> i64 {
        let is_own = |node: &usize| {
            state.snapshot.market.pool_of(state.nodes[*node].purchase.as_ref().map_or(0, |it| it.site)).source.name
                == self.pool
        };
        let bought = (state.snapshot.hosts.len()..state.nodes.len()).filter(is_own);
        let holds = |node: usize| {
            let amounts = self.need.iter().zip(state.room(node)).zip(&state.nodes[node].load.used);
            amounts.filter_map(|((need, room), used)| (room - used).max(0).checked_div(*need)).min().unwrap_or(0)
        };
        self.hosts.iter().copied().chain(bought).filter(|node| state.nodes[*node].open).map(holds).sum()
    }
}
