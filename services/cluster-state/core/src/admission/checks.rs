//! What of a plan still holds. Nothing here writes, so `tenon plan` runs it too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::{Allowance, Cause, Headroom, Key, Launch, Move, NodeClaim, PodRef, Reason, Removal, cause};

use super::ledger::Ledger;
use crate::draft::Draft;
use crate::move_record::MoveRecord;
use crate::moves::Start;
use crate::moves::progress::{check_node, check_pods, lapse};
use crate::state::State;
use crate::steering::bulk;

/// Judges the launches of a plan for pending pods.
pub struct Demand<'a> {
    /// A move has begun since the plan was made, so its pods have replacements of which the plan may know nothing.
    overtaken: bool,
    /// The nodes of moves whose replacements are not created yet.
    starting: BTreeSet<&'a str>,
    /// The pods that are bound apart from their groups.
    strays: BTreeSet<&'a Key>,
}

impl<'a> Demand<'a> {
    pub fn new(state: &'a State, overtaken: bool, starting: impl Iterator<Item = &'a Start>) -> Self {
        let has_groups = state.pending_shapes().any(|shape| shape.needs_company_on_node());
        let split = if has_groups { state.cluster.split_groups(state.now) } else { vec![] };
        let starting = starting.flat_map(|it| &it.claims).map(|claim| &*claim.status.node_name).collect();
        Self { overtaken, starting, strays: split.into_iter().flat_map(|it| it.bound).map(|pod| &pod.key).collect() }
    }

    /// Refusing for one pod that has gone would starve a workload that churns, and half will do for a node.
    pub fn admit(&self, ledger: &mut Ledger, launch: &Launch) -> Result<Draft, Cause> {
        let (state, cluster) = (ledger.state, &ledger.state.cluster);
        let waits = |planned: &&PodRef| {
            cluster.pods.get(&planned.key).filter(|pod| pod.uid == planned.uid).is_some_and(|pod| {
                match &pod.node_name {
                    None => pod.is_waiting(),
                    Some(node) if self.overtaken || self.starting.contains(&**node) => self.strays.contains(&pod.key),
                    Some(node) => self.strays.contains(&pod.key) || (state.is_leaving(node) && pod.is_reschedulable()),
                }
            })
        };
        let is_kept = |slot: &&Key| {
            let exists =
                |(buffer, index)| cluster.headroom.get::<str>(buffer).is_some_and(|room| index < room.hosts.len());
            !self.overtaken && Headroom::parse_slot(slot).is_some_and(exists)
        };
        // Spare room is bought only beside pods, and counts only on a node that has nothing else.
        let slots = launch.slots.iter().filter(|slot| launch.pods.is_empty() || !Headroom::is_spare(slot));
        let waiting = launch.pods.iter().filter(waits).count() + slots.clone().filter(is_kept).count();
        let planned = launch.pods.len() + slots.count();
        match cluster.pools.get(&launch.pool).filter(|pool| pool.replicas.is_some()) {
            Some(pool) if ledger.lacking(pool) == 0 => Err(cause!(NoLongerNeeded, "the pool has its replicas")),
            None if waiting == 0 || waiting * 2 < planned => {
                Err(cause!(NoLongerNeeded, "only {waiting} of its {planned} pods still need a node", waiting, planned))
            }
            _ => ledger.admit(launch, &[]),
        }
    }
}

/// Pods that spread can use room in one zone only while the others have as much, so zones should come up together.
pub fn zone_by_zone<'a>(state: &State, launches: &'a [Launch]) -> Vec<&'a Launch> {
    let mut room_so_far = BTreeMap::new();
    let mut launches: Vec<_> = launches.iter().collect();
    launches.sort_by_cached_key(|launch| {
        let shapes = launch.pods.iter().filter_map(|pod| Some(&state.cluster.pods.get(&pod.key)?.shape));
        let room: i128 = shapes.filter(|shape| shape.wide_spread().is_some()).map(|shape| bulk(shape)).sum();
        let so_far = room_so_far.entry(&launch.expected.zone).or_insert(0);
        *so_far += room + 1;
        *so_far - room / 2
    });
    launches
}

/// Those of the claims that static pools still have too many of.
pub fn surplus(state: &State, removals: &[Removal]) -> Vec<Result<Arc<NodeClaim>, Cause>> {
    let mut left = BTreeMap::new();
    let mut is_spare = |claim: &Arc<NodeClaim>| {
        let Some(pool) = state.pool_of(claim).filter(|pool| state.provider_for(&pool.spec.node_class).is_some()) else {
            return false;
        };
        let left =
            left.entry(pool.name.clone()).or_insert_with(|| state.cluster.standing(&pool).map_or(0, |it| it.surplus));
        std::mem::replace(left, left.saturating_sub(1)) > 0
    };
    let check = |removal: &Removal| {
        let claim =
            state.claim(&removal.claim).filter(|it| it.uid == removal.claim_uid && !it.is_leaving() && state.is_live);
        let gone =
            || cause!(OutOfDate, "nodeclaim/{claim} is no longer known to be one too many", claim = removal.claim);
        claim.filter(&mut is_spare).ok_or_else(gone)
    };
    removals.iter().map(check).collect()
}

/// What the moves so far have used up.
#[derive(Default, Clone)]
pub struct Tally {
    /// By pool: how many nodes go that its budgets do not count yet, and how many of them are Ready.
    used: BTreeMap<Key, (usize, usize)>,
    allowed: BTreeMap<(Key, Reason), Allowance>,
    leaving: BTreeSet<Key>,
    receiving: BTreeSet<Key>,
}

impl Tally {
    pub fn new<'a>(state: &State, starting: impl Iterator<Item = &'a Start>) -> Self {
        let mut tally = Self::default();
        // The pods of moves that are under way need their room still.
        let under_way =
            state.cluster.claims.values().filter(|it| it.deleted.is_none()).flat_map(|it| it.planned_moves());
        tally.receiving.extend(under_way.map(|(_, destination)| Key::from(destination)));
        for start in starting {
            tally.receiving.extend(start.plan.placements.iter().filter_map(|it| it.host()).cloned());
            tally.leaving.extend(start.record.claims.iter().cloned());
            let unmarked =
                start.claims.iter().filter_map(|claim| state.current(claim)).filter(|claim| !claim.is_leaving());
            unmarked.for_each(|claim| _ = tally.count(state, &claim));
        }
        tally
    }

    fn count(&mut self, state: &State, claim: &NodeClaim) -> (usize, usize) {
        let used = self.used.entry(claim.pool().unwrap_or_default().into()).or_default();
        *used = (used.0 + 1, used.1 + usize::from(state.node_of(claim).is_some_and(|node| node.ready)));
        *used
    }

    /// Returns the claims that a move removes, and its replacements. It uses up nothing if it fails.
    pub fn admit(&mut self, ledger: &mut Ledger, plan: &Move) -> Result<(Vec<Arc<NodeClaim>>, Vec<Draft>), Cause> {
        let (state, mut trial, mut drafts) = (ledger.state, self.clone(), vec![]);
        if !state.is_live || plan.removals.is_empty() {
            return Err(cause!(OutOfDate, "the view of the cluster is stale, or the move removes nothing"));
        }
        let claims =
            plan.removals.iter().map(|removal| trial.remove(state, plan, removal)).collect::<Result<_, _>>()?;
        for placement in &plan.placements {
            let (name, node) =
                (placement.host().cloned().unwrap_or_default(), placement.node.as_ref().and_then(|it| state.node(it)));
            let is_open = node.is_some_and(|node| node.ready && node.deleted.is_none());
            if !is_open || trial.leaving.contains(&name) || state.claim(&name).is_some_and(|claim| claim.is_leaving()) {
                return Err(cause!(NodeGone, "its destination {node} is no longer there to take pods", node = name));
            }
            trial.receiving.insert(name);
        }
        for launch in &plan.launches {
            let draft = ledger.admit(launch, &drafts);
            drafts.push(draft.inspect_err(|_| drafts.iter().for_each(|draft| ledger.withdraw(draft)))?);
        }
        *self = trial;
        Ok((claims, drafts))
    }

    fn remove(&mut self, state: &State, plan: &Move, removal: &Removal) -> Result<Arc<NodeClaim>, Cause> {
        let name = &removal.claim;
        let claim = state.claim(name).filter(|claim| claim.uid == removal.claim_uid && claim.is_initialized());
        let claim =
            claim.filter(|it| !it.is_leaving() && MoveRecord::on(it).is_none() && self.leaving.insert(name.clone()));
        let claim = claim.ok_or_else(|| cause!(NodeGone, "nodeclaim/{claim} has gone or is going", claim = name))?;
        if state.provider_for(&claim.spec.node_class).is_none() {
            return Err(cause!(NoProvider, "the provider of nodeclaim/{claim} has not answered", claim = name));
        }
        if self.receiving.contains(name) || !state.waiting_for(&claim).is_empty() {
            return Err(cause!(PodsArriving, "pods are on their way to nodeclaim/{claim}", claim = name));
        }
        check_node(state, &claim, plan.reason)?;
        let pool = lapse(state, &claim, plan.reason)?;
        check_pods(state, &claim, plan)?;

        let (nodes, ready_nodes) = self.count(state, &claim);
        let allowed = self.allowed.entry((pool.name.clone(), plan.reason));
        if !allowed.or_insert_with(|| state.cluster.allowance(&pool, plan.reason, state.now)).admits(nodes, ready_nodes)
        {
            return Err(cause!(NodeBudgetSpent, "the budgets of pool {pool} allow no more", pool = pool.name));
        }
        Ok(claim)
    }
}
