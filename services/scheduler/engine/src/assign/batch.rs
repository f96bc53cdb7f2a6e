//! Placing pods by the batch: settle each pod's domains first, then leave the nodes to the packer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::vacancies::Vacancies;
use super::{Queue, is_tethered, until_stuck};
use crate::bits::Bits;
use crate::pack::{self, Bin, ClassPods};
use crate::snapshot::Snapshot;
use crate::snapshot::groups::Rule;
use crate::state::{Load, Place, Rigor, State};

/// Sites that lie in the same domains, as far as one class can tell, and where a node could hold one of its pods.
struct Cell {
    sites: Bits,
    /// The site of the heaviest pool with the cheapest such node.
    site: usize,
    price: f64,
    pods: Vec<usize>,
}

/// Pods that wait for a node at any of some sites.
struct Consignment {
    class: usize,
    sites: Bits,
    pods: Vec<usize>,
}

/// Places what it can and leaves the rest in `queues`. Returns `false`, and a state that must be undone, if a quota
/// ran out for pods on which the spread or affinity of others was built.
pub(super) fn batch(state: &mut State, queues: &mut Vec<Queue>, effort: u64) -> bool {
    let snapshot = state.snapshot;
    let (mut waiting, mut pull) = (Vec::new(), vec![0.0; snapshot.market.sites.len()]);
    until_stuck(queues, |queue| assign(state, queue, &mut pull, &mut waiting));
    for (consignment, site) in &waiting {
        state.pledge(consignment.class, Place::Site(*site), -(consignment.pods.len() as i32));
    }
    let mut waiting: Vec<_> = waiting.into_iter().map(|(consignment, _)| consignment).collect();
    for tier in tiers(snapshot) {
        let mut members = Vec::new();
        let mut sets = Vec::new();
        for consignment in waiting.iter_mut().filter(|it| !it.pods.is_empty()) {
            let mut sites = consignment.sites.clone();
            sites.intersect(&tier);
            if !sites.is_empty() {
                sets.push(ClassPods { class: consignment.class, sites, count: consignment.pods.len() as u32 });
                members.push(&mut consignment.pods);
            }
        }
        if !sets.is_empty() {
            let bins = pack::pack(snapshot, &sets, &state.quotas, effort);
            buy(state, &sets, bins, |set| members[set].pop());
        }
    }
    for left in waiting.into_iter().filter(|it| !it.pods.is_empty()) {
        if snapshot.classes[left.class].wide.iter().any(|role| role.counted && role.rule != Rule::Apart) {
            return false;
        }
        queues.push(Queue { class: left.class, pods: left.pods });
    }
    true
}

/// Packs the pods of the new nodes from index `first` on again, each within its domains and its pool's weight.
pub(crate) fn repack(state: &mut State, first: usize, effort: u64) {
    let snapshot = state.snapshot;
    for tier in tiers(snapshot) {
        let is_loose = |node: usize| {
            !state.nodes[node].assignments.iter().any(|assignment| is_tethered(&snapshot.classes[assignment.class]))
        };
        let nodes = state
            .bought(first)
            .filter(|(node, purchase)| tier.has(purchase.site) && state.may_buy_at(purchase.site) && is_loose(*node));
        let nodes: Vec<_> = nodes.map(|(node, purchase)| (node, purchase.clone())).collect();
        let (mut sets, mut members, mut bins) = (Vec::new(), Vec::<Vec<usize>>::new(), Vec::new());
        let (mut by_site, mut by_sites, mut quotas) =
            (FxHashMap::default(), FxHashMap::default(), state.quotas.clone());
        for (node, purchase) in &nodes {
            let mut contents = BTreeMap::<usize, u32>::new();
            for assignment in &state.nodes[*node].assignments {
                let set = *by_site.entry((assignment.class, purchase.site)).or_insert_with(|| {
                    let class = &snapshot.classes[assignment.class];
                    let pinned: Vec<_> = snapshot.topologies_of(class).collect();
                    let suitable = snapshot.kinds(class.fit).sites().iter().copied().filter(|site| tier.has(*site));
                    let alike = suitable.filter(|site| snapshot.same_domains(&pinned, *site, purchase.site));
                    let sites: Bits = alike.filter(|site| state.may_buy_at(*site)).collect();
                    *by_sites.entry((assignment.class, sites.clone())).or_insert_with(|| {
                        sets.push(ClassPods { class: assignment.class, sites, count: 0 });
                        members.push(Vec::new());
                        sets.len() - 1
                    })
                });
                sets[set].count += 1;
                members[set].push(assignment.pod);
                *contents.entry(set).or_default() += 1;
            }
            purchase.draw(&mut quotas, -1);
            bins.push(Bin { purchase: purchase.clone(), contents: contents.into_iter().collect() });
        }
        if !sets.is_empty() {
            let bins = pack::repack(snapshot, &sets, bins, &quotas, effort);
            nodes.iter().for_each(|(node, _)| drop(state.vacate(*node)));
            buy(state, &sets, bins, |set| members[set].pop());
        }
    }
}

/// The sites of pools of equal weight, the heaviest first.
fn tiers(snapshot: &Snapshot) -> impl Iterator<Item = Bits> {
    let tiers = snapshot.market.pools.chunk_by(|a, b| a.source.weight == b.source.weight);
    tiers.map(|pools| pools.iter().flat_map(|pool| pool.sites.clone()).collect())
}

fn buy(state: &mut State, sets: &[ClassPods], bins: Vec<Bin>, mut next_pod: impl FnMut(usize) -> Option<usize>) {
    for bin in bins {
        let node = state.buy(bin.purchase);
        for (set, count) in bin.contents {
            (0..count).filter_map(|_| next_pod(set)).for_each(|pod| state.assign(node, pod, sets[set].class));
        }
    }
}

/// Gives each pod of a queue a place on a node that there is, or else a cell, where it is counted from then on.
fn assign(state: &mut State, queue: &mut Queue, pull: &mut [f64], waiting: &mut Vec<(Consignment, usize)>) {
    let snapshot = state.snapshot;
    let mut vacancies = Vacancies::new(state, queue.class, Rigor::AnyOrder);
    let mut cells: Vec<Option<Vec<Cell>>> = vacancies.levels.iter().map(|_| None).collect();
    'pods: while let Some(&pod) = queue.pods.last() {
        if let Some((node, class)) = vacancies.running(state) {
            state.assign(node, pod, class);
            queue.pods.pop();
            continue;
        }
        for (level, cells) in cells.iter_mut().enumerate() {
            let id = vacancies.levels[level];
            let class = &snapshot.classes[id];
            if let Some(node) = vacancies.coming(state, level) {
                state.assign(node, pod, id);
                queue.pods.pop();
                continue 'pods;
            }
            let cells = cells.get_or_insert_with(|| cells_of(state, id));
            let allowed = cells
                .iter_mut()
                .filter(|it| state.wide_objection(Place::Site(it.site), class, Rigor::AnyOrder).is_none());
            let rank =
                |it: &Cell| (Reverse(snapshot.market.weight(it.site)), state.crowding(Place::Site(it.site), class));
            // Between equals, go where other pods are bound for, and may share a node.
            let order = |a: &Cell, b: &Cell| a.price.total_cmp(&b.price).then(pull[b.site].total_cmp(&pull[a.site]));
            if let Some(cell) = allowed.min_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| order(a, b))) {
                state.pledge(id, Place::Site(cell.site), 1);
                cell.pods.extend(queue.pods.pop());
                continue 'pods;
            }
        }
        break;
    }
    for (class, cells) in vacancies.levels.iter().zip(cells) {
        for Cell { sites, site, mut pods, .. } in cells.into_iter().flatten().filter(|cell| !cell.pods.is_empty()) {
            let share = pods.len() as f64 / sites.iter().count() as f64;
            sites.iter().for_each(|site| pull[site] += share);
            pods.reverse();
            waiting.push((Consignment { class: *class, sites, pods }, site));
        }
    }
}

fn cells_of(state: &State, class: usize) -> Vec<Cell> {
    let (snapshot, market, class) = (state.snapshot, &state.snapshot.market, &state.snapshot.classes[class]);
    let mut cells = Vec::<Cell>::new();
    if !state.local_allows(&Load::default(), Place::Site(0), class, Rigor::AnyOrder) {
        return cells;
    }
    let pinned: SmallVec<[usize; 4]> = snapshot.topologies_of(class).collect();
    let order = state.order_for(class);
    for (site, kinds) in snapshot.kinds(class.fit).iter() {
        let usable = state.may_buy_at(site);
        let Some(node) = usable.then(|| market.cheapest(site, order, f64::INFINITY, |kind| kinds.has(kind))).flatten()
        else {
            continue;
        };
        match cells.iter_mut().find(|cell| snapshot.same_domains(&pinned, cell.site, site)) {
            Some(cell) => {
                cell.sites.insert(site);
                if node.price < cell.price && market.weight(site) == market.weight(cell.site) {
                    (cell.site, cell.price) = (site, node.price);
                }
            }
            None => cells.push(Cell { sites: [site].into_iter().collect(), site, price: node.price, pods: Vec::new() }),
        }
    }
    cells
}
