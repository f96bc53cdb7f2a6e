//! The plan as it grows. Every move but a static pool's passes through [`Planner::commit`], whatever proposed it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::{
    Allowance, Cause, Code, Kept, Launch, Move, NodePool, PdbIndex, Placement, Plan, Reason, Removal, cause, keys,
};

use super::Clock;
use super::candidates::{self, Candidate, Roster, Welcome};
use super::payoff::{self, Appraisal};
use super::sketch::{self, Destination, Sketch};
use super::transit::{Flows, Journey, Transit};
use super::worth::Worth;
use crate::launch::{self, SPOT_CHOICE, Terms};
use crate::snapshot::Snapshot;
use crate::snapshot::groups::Rule;
use crate::snapshot::market::PREMIUM;
use crate::spare::Spare;
use crate::state::State;
use crate::{Input, provision};

pub(super) struct Planner<'s> {
    pub state: State<'s>,
    pub pools: Vec<&'s NodePool>,
    /// By host.
    pub candidates: Vec<Option<Candidate<'s>>>,
    pub appraisals: Vec<Appraisal>,
    pub worth: Worth<'s>,
    /// By pod: its class with the preferences that hold at present, which no consolidation gives up.
    pub preferences_held: Vec<usize>,
    pub transit: Transit<'s>,
    pub clock: Clock,
    welcome: Vec<Welcome>,
    spare: Spare,
    /// The topologies with a spread, and a domain that has no node yet. The cloud must not open it unasked.
    unopened: Vec<usize>,
    allowed: FxHashMap<(usize, Reason), Allowance>,
    /// By pool: a replacement that is still booting after its move was rolled back. The next would fare no better.
    overdue: FxHashMap<&'s str, &'s str>,
    /// By pool: how many nodes the moves so far remove, and how many of those are Ready.
    pub removed: Vec<usize>,
    removed_ready: Vec<usize>,
    moves: Vec<Move>,
}

/// Why a sketch makes no move.
#[derive(Debug)]
pub(super) enum NoMove {
    /// It saves too little, or gives up a preference.
    NotWorthIt,
    Held(Cause),
}

/// A move that a state has made, with what it leaves of the quotas.
struct Vetted {
    plan: Move,
    flows: Flows,
    quotas: Vec<i64>,
}

/// In which the pods of every managed node may move.
pub(super) fn snapshot(input: Input) -> Snapshot {
    let pdbs = PdbIndex::new(input.cluster);
    Snapshot::new(input, |pod, machine| match machine {
        Some(machine) if !machine.is_leaving() => machine.claim.is_some() && pod.is_reschedulable(),
        _ => provision::needs_node(input, &pdbs, pod, machine),
    })
}

impl<'s> Planner<'s> {
    pub fn new(snapshot: &'s Snapshot<'s>) -> Self {
        let mut clock = Clock { now: snapshot.input.now, recheck: None };
        let mut state = State::new(snapshot);
        provision::assign_waiting(&mut state, |_| 0);
        let Roster { candidates, welcome } = candidates::roster(&state, &mut clock);
        let pools: Vec<_> = snapshot.input.cluster.pools.values().map(|pool| &**pool).collect();
        let (mut worth, transit) = (Worth::new(snapshot), Transit::new(&state));
        let spreads = snapshot.groups.iter().filter(|group| matches!(group.rule, Rule::Spread { .. }));
        let has_gap = |at: &usize| snapshot.topologies[*at].possible.iter().any(|it| !transit.inhabited[*at].has(it));
        let mut unopened: Vec<_> = spreads.filter_map(|group| group.topology).filter(has_gap).collect();
        unopened.sort_unstable();
        unopened.dedup();
        let booting = snapshot.hosts.iter().filter_map(|host| host.machine.booting());
        let overdue = booting.filter(|claim| claim.is_unused_replacement() && !claim.is_leaving());
        Self {
            preferences_held: sketch::preferences_held(&mut state),
            appraisals: payoff::appraise(snapshot, &mut worth, &pools, &candidates),
            removed: vec![0; pools.len()],
            removed_ready: vec![0; pools.len()],
            allowed: FxHashMap::default(),
            overdue: overdue.filter_map(|claim| Some((claim.pool()?, &*claim.name))).collect(),
            moves: Vec::new(),
            spare: Spare::new(&state),
            state,
            pools,
            candidates,
            worth,
            transit,
            clock,
            welcome,
            unopened,
        }
    }

    /// The candidate on a host, if it may still go for a reason.
    pub fn candidate(&self, host: usize, reason: Reason) -> Option<&Candidate<'s>> {
        self.candidates[host].as_ref().filter(|candidate| candidate.may_go_for(reason))
    }

    pub fn takes_pods(&self, host: usize, reason: Reason) -> bool {
        self.welcome[host] >= if reason == Reason::Underutilized { Welcome::All } else { Welcome::Displaced }
    }

    /// How many more of a pool's Ready nodes may go for a reason.
    pub fn allowance(&mut self, pool: usize, reason: Reason) -> usize {
        self.left(pool, reason).ready_nodes
    }

    fn left(&mut self, pool: usize, reason: Reason) -> Allowance {
        let input = self.state.snapshot.input;
        let allowed = self.allowed.entry((pool, reason));
        let allowed = allowed.or_insert_with(|| input.cluster.allowance(self.pools[pool], reason, input.now));
        let nodes = allowed.nodes.saturating_sub(self.removed[pool]);
        Allowance { nodes, ready_nodes: allowed.ready_nodes.saturating_sub(self.removed_ready[pool]).min(nodes) }
    }

    /// Why a move is too much for a pool's budgets.
    pub fn over_budget(&mut self, pool: usize, reason: Reason) -> Cause {
        let (allowance, pool) = (self.allowance(pool, reason), self.pools[pool]);
        let budgets = format!("the disruption budgets of pool {}", pool.name);
        match pool.budget_fault() {
            Some(fault) => cause!(
                InvalidObject,
                "{budgets} allow nothing until this is mended: {fault}",
                pool = pool.name,
                error = fault
            ),
            None if allowance > 0 => {
                cause!(
                    NodeBudgetSpent,
                    "the saving needs more nodes to go at once than the {allowance} that {budgets} allow now",
                    pool = pool.name
                )
            }
            None if pool.hourly_allowance(self.clock.now) == Some(0) => {
                cause!(
                    HourlyCapReached,
                    "pool {pool} has had all the disruptions that {annotation} allows",
                    pool = pool.name,
                    annotation = keys::DISRUPTIONS_PER_HOUR
                )
            }
            None => cause!(
                NodeBudgetSpent,
                "{budgets} allow no more now; nodes that are leaving or NotReady count against them",
                pool = pool.name
            ),
        }
    }

    pub fn hold(&mut self, host: usize, reason: Reason, why: Cause) {
        self.candidates[host].iter_mut().for_each(|candidate| candidate.hold(reason, why.clone()));
    }

    /// What removing a host saves, net of its evictions.
    pub fn saving(&self, host: usize) -> f64 {
        self.candidates[host].as_ref().map_or(0.0, |it| it.price - self.appraisals[host].evictions)
    }

    /// What the replacements of some hosts may cost at most, if the move is to pay.
    pub fn ceiling(&self, hosts: &[usize]) -> f64 {
        hosts.iter().map(|host| self.saving(*host) / (1.0 + self.appraisals[*host].overlap)).sum()
    }

    /// Whether [`Planner::commit`] would take a sketch.
    pub fn would_take(&mut self, sketch: &Sketch, reason: Reason) -> bool {
        let mark = self.state.mark();
        let vetted = self.vet(sketch, reason);
        self.state.undo(mark);
        vetted.is_ok()
    }

    pub fn commit(&mut self, sketch: &Sketch, reason: Reason) -> Result<(), NoMove> {
        let mark = self.state.mark();
        let vetted = self
            .vet(sketch, reason)
            .and_then(|vetted| self.check_budgets(&sketch.hosts, reason).map(|()| vetted).map_err(NoMove::Held));
        let Vetted { plan, flows, quotas } = vetted.inspect_err(|_| drop(self.state.undo(mark)))?;
        self.transit.commit(&flows);
        self.state.quotas = quotas;
        sketch.hosts.iter().for_each(|host| self.retire(*host));
        for trip in &sketch.trips {
            let Destination::Host(host) = trip.to else { continue };
            if let Some(candidate) = self.candidates[host].as_mut().filter(|it| !it.reasons.is_empty()) {
                candidate.reasons.clear();
                candidate.verdict = (None, candidates::pods_arriving());
            }
        }
        self.moves.push(plan);
        Ok(())
    }

    /// Adds a move whose pods are given no places here. The caller has checked the budget.
    pub fn commit_unassigned(&mut self, host: usize, reason: Reason, launch: Option<Launch>) {
        let removals = self.removals(&Sketch { hosts: vec![host], ..Sketch::default() });
        let saving =
            removals.iter().map(|it| it.price).sum::<f64>() - launch.as_ref().map_or(0.0, |it| it.expected.price);
        self.moves.push(Move {
            reason,
            removals,
            launches: launch.into_iter().collect(),
            placements: Vec::new(),
            saving,
        });
        self.retire(host);
    }

    pub fn launches_in(&self, pool: &str) -> usize {
        self.moves.iter().flat_map(|it| &it.launches).filter(|launch| *launch.pool == *pool).count()
    }

    fn retire(&mut self, host: usize) {
        self.welcome[host] = Welcome::None;
        if let Some(candidate) = self.candidates[host].take() {
            self.removed[candidate.pool] += 1;
            self.removed_ready[candidate.pool] += usize::from(candidate.node.ready);
        }
    }

    pub fn finish(mut self) -> Plan {
        let cluster = self.state.snapshot.input.cluster;
        let changes = self.pools.iter().filter_map(|pool| pool.next_budget_change(self.clock.now));
        let lapses = cluster
            .unavailable_offerings
            .values()
            .map(|it| it.until)
            .chain(cluster.backoffs.values().map(|it| it.until));
        let brakes = cluster.brakes.values().map(|it| it.until);
        let lapses = lapses.chain(brakes).chain(cluster.observed_taints.values().map(|it| it.until));
        for time in changes.chain(lapses).collect::<Vec<_>>() {
            self.clock.is_before(time);
        }
        let moving: FxHashSet<_> = self.moves.iter().flat_map(|it| &it.removals).map(|it| &it.claim).collect();
        for (candidate, appraisal) in self.candidates.iter_mut().zip(&self.appraisals) {
            if let Some(it) = candidate.as_mut().filter(|it| it.verdict.1.code == Code::NoSaving) {
                it.verdict.1 = appraisal.no_saving(it);
            }
        }
        let mut verdicts: FxHashMap<_, _> =
            self.candidates.into_iter().flatten().map(|it| (&it.claim.name, it.verdict)).collect();
        let staying = cluster.claims.values().filter(|it| it.is_initialized() && !it.is_leaving());
        let kept = staying.filter(|claim| !moving.contains(&claim.name)).filter_map(|claim| {
            let pool = claim.pool()?;
            let (wanted, cause) = verdicts.remove(&claim.name).unwrap_or_else(|| match cluster.pools.get(pool) {
                Some(_) => (None, cause!(NodeGone, "its Node is gone or being deleted")),
                None => (None, cause!(PoolDeleted, "its pool {pool} is gone or cannot be read", pool)),
            });
            Some(Kept { claim: claim.name.clone(), wanted, cause })
        });
        let kept = kept.collect();
        Plan { moves: self.moves, kept, recheck: self.clock.recheck, ..Plan::default() }
    }

    pub fn check_budgets(&mut self, hosts: &[usize], reason: Reason) -> Result<(), Cause> {
        let mut by_pool = BTreeMap::<_, (usize, usize)>::new();
        for candidate in hosts.iter().flat_map(|host| &self.candidates[*host]) {
            let (nodes, ready) = by_pool.entry(candidate.pool).or_default();
            (*nodes, *ready) = (*nodes + 1, *ready + usize::from(candidate.node.ready));
        }
        let exceeded = by_pool.into_iter().find(|(pool, (all, ready))| !self.left(*pool, reason).admits(*all, *ready));
        exceeded.map_or(Ok(()), |(pool, _)| Err(self.over_budget(pool, reason)))
    }

    /// Why a pool launches no replacement now.
    pub fn may_launch_in(&self, pool: &str) -> Result<(), Cause> {
        let backoff = self.state.snapshot.input.cluster.backoffs.get(pool).filter(|it| self.clock.now < it.until);
        match (backoff, self.overdue.get(pool)) {
            (Some(it), _) => Err(cause!(
                PoolBackingOff,
                "pool {pool} launches no replacement before {until}: {error}",
                pool,
                until = it.until,
                error = it.message
            )),
            (_, Some(claim)) => Err(cause!(
                ReplacementNotReady,
                "pool {pool} launches no replacement while nodeclaim/{claim} is not ready",
                pool,
                claim
            )),
            _ => Ok(()),
        }
    }

    /// Makes the move on the state, which the caller must undo unless it keeps the move.
    fn vet(&mut self, sketch: &Sketch, reason: Reason) -> Result<Vetted, NoMove> {
        let (snapshot, first) = (self.state.snapshot, self.state.nodes.len());
        let preferences = |class| snapshot.levels(class).count();
        let is_worse = |trip: &sketch::Trip| preferences(trip.class) < preferences(self.preferences_held[trip.pod]);
        if reason == Reason::Underutilized
            && (sketch.price() > self.ceiling(&sketch.hosts) || sketch.trips.iter().any(is_worse))
        {
            return Err(NoMove::NotWorthIt);
        }
        let covered = snapshot.market.prepaid.covered(&self.state);
        let shortfalls: Vec<_> = snapshot.floors.iter().map(|floor| floor.shortfall(&self.state)).collect();
        sketch.hosts.iter().for_each(|host| drop(self.state.vacate(*host)));
        for purchase in &sketch.purchases {
            let pool = &snapshot.market.pool_of(purchase.site).source.name;
            self.may_launch_in(pool).map_err(NoMove::Held)?;
            if !purchase.is_within(&self.state.quotas) {
                return Err(NoMove::Held(cause!(
                    LimitReached,
                    "the limits of pool {pool} leave no room for a replacement",
                    pool
                )));
            }
            self.state.buy(purchase.clone());
        }
        let saving = self.list_saving(sketch) + snapshot.market.prepaid.covered(&self.state) - covered;
        // Nodes that would each save their price alone may together leave a commitment unused.
        if reason == Reason::Underutilized
            && saving <= sketch.hosts.iter().map(|host| self.appraisals[*host].evictions).sum()
        {
            return Err(NoMove::NotWorthIt);
        }
        self.check_floors(sketch, reason, &shortfalls).map_err(NoMove::Held)?;
        let mut journeys = Vec::with_capacity(sketch.trips.len());
        for trip in &sketch.trips {
            let to = match trip.to {
                Destination::Host(host) => host,
                Destination::New(index) => first + index,
            };
            self.state.assign(to, trip.pod, trip.class);
            journeys.push(Journey { class: &snapshot.classes[snapshot.bare(trip.class)], from: trip.from, to });
        }
        let flows = self.transit.check(&self.state, &journeys).ok_or_else(|| match reason {
            Reason::Underutilized => NoMove::NotWorthIt,
            _ => NoMove::Held(cause!(
                TopologyNotMet,
                "the affinity or topology spread of its pods would keep them Pending while their fellows still run"
            )),
        })?;
        if matches!(reason, Reason::Empty | Reason::Underutilized) {
            self.spare.check(&self.state).map_err(NoMove::Held)?;
        }
        for journey in &journeys {
            if snapshot.topologies_of(journey.class).any(|topology| self.unopened.contains(&topology)) {
                self.state.freeze(journey.class);
            }
        }
        let mut quotas = self.state.quotas.clone();
        let launches = self.launches(sketch, reason, first, &mut quotas)?;
        let plan =
            Move { reason, removals: self.removals(sketch), launches, placements: self.placements(sketch), saving };
        Ok(Vetted { plan, flows, quotas })
    }

    fn list_saving(&self, sketch: &Sketch) -> f64 {
        let old = sketch.hosts.iter().flat_map(|host| &self.candidates[*host]).map(|it| it.list_price);
        old.sum::<f64>() - sketch.purchases.iter().map(|it| self.state.snapshot.market.list_price(it)).sum::<f64>()
    }

    /// Fails if a move that need not be made leaves a pool shorter of on-demand capacity than it was `before`.
    fn check_floors(&self, sketch: &Sketch, reason: Reason, before: &[i64]) -> Result<(), Cause> {
        for (floor, before) in self.state.snapshot.floors.iter().zip(before).filter(|_| !reason.is_obligatory()) {
            let (pool, annotation, now) = (floor.pool, keys::MIN_ON_DEMAND, floor.shortfall(&self.state));
            let is_own =
                sketch.hosts.iter().flat_map(|host| &self.candidates[*host]).any(|it| it.claim.pool() == Some(pool));
            if now > *before || (reason == Reason::OnDemandShort && is_own && now == *before) {
                return Err(cause!(
                    HoldsOnDemand,
                    "no move was found that gives pool {pool} the on-demand capacity which {annotation} asks for",
                    pool,
                    annotation
                ));
            }
        }
        Ok(())
    }

    fn launches(
        &self,
        sketch: &Sketch,
        reason: Reason,
        first: usize,
        spare: &mut [i64],
    ) -> Result<Vec<Launch>, NoMove> {
        let (snapshot, market) = (self.state.snapshot, &self.state.snapshot.market);
        let mut terms = Terms { pinned: &self.unopened, ..Terms::default() };
        if reason != Reason::Underutilized {
            return Ok(launch::launches(&self.state, first, terms, spare));
        }
        let old = sketch.hosts.iter().flat_map(|host| &self.candidates[*host]).map(|it| &it.claim.spec.node_class);
        let new = sketch.purchases.iter().map(|it| &market.pool_of(it.site).source.spec.node_class);
        let is_estimated = |class: &&_| snapshot.input.catalogs.get(*class).is_some_and(|it| it.prices_estimated);
        if let Some(class) = old.chain(new).find(is_estimated).filter(|_| !sketch.purchases.is_empty()) {
            return Err(NoMove::Held(cause!(
                PricesEstimated,
                "a replacement seems cheaper, but the prices of {class} are only estimates",
                class
            )));
        }
        let is_spot = |it: &Candidate| it.claim.labels.get(keys::CAPACITY_TYPE).is_some_and(|it| it == keys::SPOT);
        let spot_to_spot = sketch.hosts.iter().flat_map(|host| &self.candidates[*host]).all(is_spot)
            && sketch.purchases.iter().any(|it| market.offer(it).source.capacity_type() == keys::SPOT);
        if spot_to_spot && !snapshot.input.options.spot_to_spot {
            let why = "a cheaper spot node could replace it, but the feature gate SpotToSpotConsolidation is off";
            return Err(NoMove::Held(cause!(SpotToSpotRestricted, "{why}")));
        }
        // Each replacement gets its share of the margin, so the move pays even if all come at their dearest.
        let margin = (self.ceiling(&sketch.hosts) / sketch.price().max(f64::MIN_POSITIVE)).clamp(1.0, f64::MAX);
        let needs_choice = spot_to_spot && sketch.hosts.len() == 1;
        (terms.premium, terms.cap) = (margin.min(PREMIUM), Some(margin));
        if needs_choice {
            (terms.premium, terms.most_types) = (margin, SPOT_CHOICE);
        }
        let launches = launch::launches(&self.state, first, terms, spare);
        for (launch, purchase) in launches.iter().zip(&sketch.purchases) {
            let types = &market.pool_of(purchase.site).catalog.instance_types;
            let listed =
                launch.requirements.iter().find(|it| it.key == keys::INSTANCE_TYPE).map_or(&[][..], |it| &it.values);
            // minValues can put a dearer type on the list.
            let mut dear = market.sites[purchase.site].offers.iter().filter(|it| it.price > purchase.price * margin);
            if !market.pool_of(purchase.site).min_values.is_empty()
                && dear.any(|it| listed.contains(&types[it.kind].name))
            {
                return Err(NoMove::NotWorthIt);
            }
            if needs_choice && listed.len() < SPOT_CHOICE {
                return Err(NoMove::Held(cause!(
                    SpotToSpotRestricted,
                    "replacing one spot node by another takes {SPOT_CHOICE} cheaper types to pick from, not {types}",
                    types = listed.len()
                )));
            }
        }
        Ok(launches)
    }

    fn removals(&self, sketch: &Sketch) -> Vec<Removal> {
        let removal = |candidate: &Candidate| Removal {
            claim: candidate.claim.name.clone(),
            claim_uid: candidate.claim.uid.clone(),
            node: candidate.node.name.clone(),
            price: candidate.list_price,
            pods: candidate.pods.iter().map(|pod| self.state.snapshot.pods[*pod].pod.reference()).collect(),
        };
        sketch.hosts.iter().flat_map(|host| &self.candidates[*host]).map(removal).collect()
    }

    fn placements(&self, sketch: &Sketch) -> Vec<Placement> {
        let (snapshot, mut by_host) = (self.state.snapshot, BTreeMap::<_, Vec<_>>::new());
        for trip in &sketch.trips {
            if let Destination::Host(host) = trip.to {
                by_host.entry(host).or_default().push(snapshot.pods[trip.pod].pod.reference());
            }
        }
        let placement = |(host, mut pods): (usize, Vec<_>)| {
            let machine = snapshot.hosts[host].machine;
            pods.sort_unstable();
            Placement {
                node: machine.node.map(|it| it.name.clone()),
                claim: machine.claim.map(|it| it.name.clone()),
                pods,
                slots: Vec::new(),
            }
        };
        by_host.into_iter().map(placement).collect()
    }
}
