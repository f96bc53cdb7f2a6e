//! Moves that save money.
//!
//! First [`selection`] chooses the nodes to keep all at once, on estimated prices. Then single nodes and pairs are tried
//! at real ones, for what estimates miss: a few large pods, coarse catalogues, affinity.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use tenon_model::Reason::{Empty, Underutilized};

use super::planner::{NoMove, Planner};
use super::selection::{self, Brief};
use super::sketch::{Sketch, Trial};
use super::transit::is_entangled;

/// Larger clusters are searched in parts of about this many nodes, so that the work grows only in step with them.
const DISTRICT: usize = 250;
/// What a pod on a new node is taken to cost, over its worth. The last stands for buying nothing if at all possible.
const MARKUPS: [f64; 3] = [1.0, 1.1, 4.0];
/// The steps of one search for nodes to keep: for each node of the district, and at most for the whole cluster.
const SEARCH_EFFORT: (u64, u64) = (1_000_000, 12_000_000);
/// The packer's steps for each pod.
const PACKING_EFFORT: usize = 1_000;
/// In one district, how many sets of one node, and how many of two, are given to the packer.
const PACKINGS: usize = 32;
/// Pairs are made of so many of the most wasteful nodes.
const PAIRED: usize = 12;
/// The steps of a first, quick search: for each node of the district.
const QUICK_EFFORT: u64 = 700;
/// A longer search follows if the quick one gains the first share of the district's price, and the longest at the second.
const WORTH_SEARCHING: (f64, f64) = (0.02, 0.1);

pub(super) fn remove_empty(planner: &mut Planner) {
    for host in 0..planner.candidates.len() {
        if planner.candidate(host, Empty).is_some() {
            let sketch = Sketch { hosts: vec![host], ..Sketch::default() };
            if let Err(NoMove::Held(why)) = planner.commit(&sketch, Empty) {
                planner.hold(host, Empty, why);
            }
        }
    }
}

pub(super) fn consolidate(planner: &mut Planner) {
    let (districts, snapshot) = (districts(planner), planner.state.snapshot);
    let requests = || snapshot.pods.iter().map(|pod| &snapshot.classes[pod.class].requests);
    let least: Vec<_> =
        (0..snapshot.dimensions.zero().len()).map(|at| requests().map(|it| it[at]).min().unwrap_or(0)).collect();
    for hosts in &districts {
        let effort = (SEARCH_EFFORT.0 * hosts.len() as u64).min(SEARCH_EFFORT.1 / districts.len() as u64);
        let roomy = hosts.iter().copied().filter(|host| has_room(planner, *host, &least)).collect();
        let mut district = District { planner, hosts, roomy, effort, tried: FxHashSet::default() };
        let stuck = district.all_at_once();
        district.one_by_one();
        district.in_pairs();
        district.postpone(&stuck);
    }
}

fn has_room(planner: &Planner, host: usize, need: &[i64]) -> bool {
    let mut amounts = need.iter().zip(&planner.state.nodes[host].load.used).zip(planner.state.room(host));
    amounts.all(|((need, used), room)| *need == 0 || *need <= room.saturating_sub(*used))
}

/// Candidates by pool, since pods tend to be tied to one. The nodes that only take pods are dealt out evenly.
fn districts(planner: &Planner) -> Vec<Vec<usize>> {
    let hosts = 0..planner.candidates.len();
    let pooled = hosts.clone().filter_map(|host| Some((planner.candidate(host, Underutilized)?.pool, host)));
    let mut pooled: Vec<_> = pooled.collect();
    pooled.sort_unstable();
    let is_spare =
        |it: &usize| planner.candidate(*it, Underutilized).is_none() && planner.takes_pods(*it, Underutilized);
    let spare: Vec<_> = hosts.filter(is_spare).collect();
    let size = pooled.len().div_ceil(pooled.len().div_ceil(DISTRICT).max(1)).max(1);
    let mut all: Vec<Vec<_>> = pooled.chunks(size).map(|it| it.iter().map(|(_, host)| *host).collect()).collect();
    let number = all.len();
    spare.into_iter().zip((0..number).cycle()).for_each(|(host, district)| all[district].push(host));
    all
}

struct District<'d, 's> {
    planner: &'d mut Planner<'s>,
    hosts: &'d [usize],
    /// Those of them that have room for some pod.
    roomy: Vec<usize>,
    effort: u64,
    /// The classes for which nodes were bought in vain, each with the most that those could cost.
    tried: FxHashSet<(Vec<usize>, u64)>,
}

impl District<'_, '_> {
    /// Those that may go, the most waste for each evicted pod first.
    fn candidates(&self) -> Vec<usize> {
        let planner = &*self.planner;
        let waste = |host: usize| {
            (planner.saving(host) - planner.appraisals[host].worth) / (1.0 + planner.appraisals[host].disruption_cost)
        };
        let mut hosts: Vec<_> =
            self.hosts.iter().copied().filter(|it| planner.candidate(*it, Underutilized).is_some()).collect();
        hosts.retain(|host| planner.saving(*host) > 0.0);
        hosts.sort_by(|a, b| waste(*b).total_cmp(&waste(*a)));
        hosts
    }

    fn destinations(&self, without: &[usize]) -> Vec<usize> {
        let open = self.roomy.iter().copied().filter(|host| self.planner.takes_pods(*host, Underutilized));
        open.filter(|host| !without.contains(host)).collect()
    }

    /// Returns the nodes that should go but found no move within the budgets.
    fn all_at_once(&mut self) -> Vec<usize> {
        let planner = &*self.planner;
        let is_free = |pod: &usize| !is_entangled(planner.state.snapshot, planner.preferences_held[*pod]);
        let mut removable = self.candidates();
        removable.retain(|host| planner.candidates[*host].iter().all(|it| it.pods.iter().all(is_free)));
        let Some((parts, all)) = self.best_of(&removable, &self.destinations(&[])) else { return Vec::new() };
        let within = self.within_budgets(&all);
        if within.len() == all.len() {
            self.commit_all(parts);
            return Vec::new();
        }
        // Only nodes that stay in the end take pods, so that later waves evict none of them again.
        match self.best_of(&within, &self.destinations(&all)) {
            Some((parts, _)) => self.commit_all(parts),
            None if within.is_empty() => {}
            None => return all,
        }
        self.postpone(&all);
        Vec::new()
    }

    fn postpone(&mut self, hosts: &[usize]) {
        for host in hosts {
            let Some(pool) = self.planner.candidate(*host, Underutilized).map(|it| it.pool) else { continue };
            let why = self.planner.over_budget(pool, Underutilized);
            self.planner.hold(*host, Underutilized, why);
        }
    }

    /// The first of `hosts` that the budgets let go.
    fn within_budgets(&mut self, hosts: &[usize]) -> Vec<usize> {
        let (mut taken, mut within) = (vec![0; self.planner.pools.len()], Vec::new());
        for host in hosts {
            let Some(pool) = self.planner.candidate(*host, Underutilized).map(|it| it.pool) else { continue };
            taken[pool] += 1;
            within.extend((taken[pool] <= self.planner.allowance(pool, Underutilized)).then_some(*host));
        }
        within
    }

    /// The moves that gain most among several searches, and their hosts in the order of `removable`.
    fn best_of(&mut self, removable: &[usize], destinations: &[usize]) -> Option<(Vec<Sketch>, Vec<usize>)> {
        let quick =
            self.search(removable, destinations, self.effort.min(QUICK_EFFORT * (self.hosts.len() as u64).max(30)));
        let share = quick.0
            / self.hosts.iter().flat_map(|host| &self.planner.candidates[*host]).map(|it| it.price).sum::<f64>();
        let effort = (self.effort as f64 * (share / WORTH_SEARCHING.1).min(1.0).powi(2)) as u64;
        let long = (share > WORTH_SEARCHING.0).then(|| self.search(removable, destinations, effort));
        let (_, parts) = long.filter(|long| long.0 > quick.0).unwrap_or(quick);
        let hosts: BTreeSet<_> = parts.iter().flat_map(|part| &part.hosts).collect();
        let hosts: Vec<_> = removable.iter().copied().filter(|host| hosts.contains(host)).collect();
        (!hosts.is_empty()).then_some((parts, hosts))
    }

    /// With what the moves gain.
    fn search(&mut self, removable: &[usize], destinations: &[usize], effort: u64) -> (f64, Vec<Sketch>) {
        let (mut best, mut seen) = ((0.0, Vec::new()), Vec::new());
        for markup in MARKUPS.into_iter().filter(|_| !removable.is_empty()) {
            let choice = selection::choose(self.planner, Brief { removable, destinations, markup, effort });
            if choice.removed.is_empty() {
                break;
            }
            if seen.contains(&choice) {
                continue;
            }
            let planner = &mut *self.planner;
            let mut trial = Trial::begin(&mut planner.state, &planner.preferences_held, &choice.removed);
            trial.assign(&choice.incoming);
            trial.buy((PACKING_EFFORT * trial.left.len()).min(effort as usize / 4) as u64 + 20_000);
            let mut parts = trial.end().map(|sketch| sketch.split(&planner.state)).unwrap_or_default();
            parts.retain(|part| planner.would_take(part, Underutilized));
            let gain = parts.iter().map(|part| planner.ceiling(&part.hosts) - part.price()).sum();
            if gain > best.0 {
                best = (gain, parts);
            }
            seen.push(choice);
        }
        best
    }

    fn commit_all(&mut self, mut parts: Vec<Sketch>) {
        let planner = &*self.planner;
        let merit = |it: &Sketch| (planner.ceiling(&it.hosts) - it.price()) / it.trips.len() as f64;
        parts.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        parts.iter().for_each(|part| drop(self.commit(part)));
    }

    fn commit(&mut self, sketch: &Sketch) -> Result<(), NoMove> {
        self.planner.commit(sketch, Underutilized).inspect_err(|refusal| {
            if let NoMove::Held(why) = refusal {
                sketch.hosts.iter().for_each(|host| self.planner.hold(*host, Underutilized, why.clone()));
            }
        })
    }

    fn one_by_one(&mut self) {
        let mut packings = PACKINGS;
        for host in self.candidates() {
            self.attempt(&[host], &mut packings);
        }
    }

    fn in_pairs(&mut self) {
        let (hosts, mut packings) = (self.candidates(), PACKINGS);
        let pool = |host: usize| self.planner.candidates[host].as_ref().map(|it| it.pool);
        let pairs = (0..hosts.len().min(PAIRED)).flat_map(|second| (0..second).map(move |first| [first, second]));
        let mut pairs: Vec<_> = pairs.map(|pair| pair.map(|at| hosts[at])).collect();
        pairs.sort_by_key(|[a, b]| pool(*a) != pool(*b));
        for pair in pairs {
            self.attempt(&pair, &mut packings);
        }
    }

    /// Counts `packings` down when it buys in vain.
    fn attempt(&mut self, hosts: &[usize], packings: &mut usize) {
        let is_open = |it: &usize| {
            self.planner.candidate(*it, Underutilized).is_some_and(|it| it.verdict.0 != Some(Underutilized))
        };
        if !hosts.iter().all(is_open) {
            return;
        }
        let (mut destinations, planner) = (self.destinations(hosts), &mut *self.planner);
        destinations
            .retain(|host| planner.candidates[*host].as_ref().is_none_or(|it| it.verdict.0 != Some(Underutilized)));
        let ceiling = planner.ceiling(hosts);
        let mut trial = Trial::begin(&mut planner.state, &planner.preferences_held, hosts);
        trial.fill(&destinations);
        let key = (trial.left.iter().map(|pod| planner.preferences_held[*pod]).collect(), ceiling.to_bits());
        let is_open = !trial.left.is_empty() && *packings > 0 && !self.tried.contains(&key);
        let buys = is_open && planner.worth.floor(trial.left.iter().copied()) <= ceiling;
        if buys {
            trial.buy((PACKING_EFFORT * trial.left.len()).min(self.effort as usize / 100) as u64 + 4_000);
        }
        let parts = trial.end().map(|sketch| sketch.split(&planner.state)).unwrap_or_default();
        let outcomes: Vec<_> = parts.iter().map(|part| self.commit(part)).collect();
        if buys && !outcomes.iter().any(Result::is_ok) {
            *packings -= 1;
            self.tried.extend((!matches!(outcomes[..], [Err(NoMove::Held(_))])).then_some(key));
        }
    }
}
