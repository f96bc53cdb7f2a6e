//! Packing for price: which nodes to buy for a batch, and which pods go on each.
//!
//! The problem here is local to each node. Topology has been settled by limiting each [`Lot`] to the sites of one
//! domain, which leaves room, labels, rules among the pods of one node, and quotas.
//!
//! 1. A linear programme prices each resource ([`prices`]), and so gives every pod a value in dollars.
//! 2. Nodes are chosen one at a time: a few promising offers are each filled ([`fill`]), and the one with the most
//!    value for its price is bought ([`build`]).
//! 3. While effort remains, a few nodes at a time are emptied and packed again ([`improve`]).
//!
//! A batch with few enough combinations is solved outright ([`exact`]).

mod build;
mod exact;
mod fill;
mod improve;
mod prices;
mod style;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub(crate) use self::prices::shares;
use self::style::Style;
use crate::bits::Bits;
use crate::random::Random;
use crate::snapshot::amounts::fits;
use crate::snapshot::by_site::BySite;
use crate::snapshot::market::{Offer, Order, Purchase};
use crate::snapshot::{Class, Snapshot};
use crate::state::Load;

/// Pods of one class that may go to the same sites.
#[derive(Debug, Clone)]
pub(crate) struct ClassPods {
    pub class: usize,
    pub sites: Bits,
    pub count: u32,
}

/// Sets of alike pods, each with a number of its pods.
pub(crate) type Contents = SmallVec<[(usize, u32); 8]>;

/// A node to buy.
#[derive(Debug, Clone)]
pub(crate) struct Bin {
    pub purchase: Purchase,
    pub contents: Contents,
}

/// Packs as many pods as `quotas` allow. Searches for up to `effort` steps, each some tens of nanoseconds.
pub(crate) fn pack(snapshot: &Snapshot, sets: &[ClassPods], quotas: &[i64], effort: u64) -> Vec<Bin> {
    let mut packer = Packer::new(snapshot, sets);
    let all: Contents = sets.iter().enumerate().map(|(index, set)| (index, set.count)).collect();
    if let Some(bins) = packer.exact(&all, quotas, (effort / 200) as usize) {
        return bins;
    }
    let bins = packer.search(&all, quotas, effort);
    packer.improve(bins, quotas, effort)
}

/// The same pods on nodes that cost no more. `quotas` are as they would be without `bins`.
pub(crate) fn repack(snapshot: &Snapshot, sets: &[ClassPods], bins: Vec<Bin>, quotas: &[i64], effort: u64) -> Vec<Bin> {
    let fresh = pack(snapshot, sets, quotas, effort);
    if pods(&fresh) == pods(&bins) && is_cheaper(cost(&fresh), cost(&bins)) {
        return fresh;
    }
    Packer::new(snapshot, sets).improve(bins, quotas, effort)
}

/// Dollars an hour, and nodes.
pub(crate) type Cost = (f64, usize);

/// At one price, fewer nodes are better.
pub(crate) fn is_cheaper(a: Cost, b: Cost) -> bool {
    if (a.0 - b.0).abs() <= 1e-10 * a.0.max(b.0) { a.1 < b.1 } else { a.0 < b.0 }
}

fn cost(bins: &[Bin]) -> Cost {
    (bins.iter().map(|bin| bin.purchase.price).sum(), bins.len())
}

fn pods(bins: &[Bin]) -> u32 {
    bins.iter().flat_map(|bin| &bin.contents).map(|(_, count)| count).sum()
}

/// Keeps ratios finite where an offer costs nothing.
pub(crate) const LOWEST_PRICE: f64 = 1e-9;

struct Packer<'p> {
    snapshot: &'p Snapshot<'p>,
    items: Vec<Item<'p>>,
    /// By site, the offers that some set accepts, with the most room for their price first.
    ranked: Vec<Rc<[Ranked]>>,
    /// By set, the pods that the packing in progress has yet to place.
    left: Vec<u32>,
    random: Random,
    steps: Cell<u64>,
}

/// A set as the search sees it.
struct Item<'p> {
    class: &'p Class,
    need: &'p [i64],
    kinds: &'p BySite<Bits>,
    sites: &'p Bits,
    /// Its requests at the batch's prices.
    size: f64,
    /// Its size at the best rate that it can get.
    worth: f64,
    /// Its worth, corrected for how well it has been found to pack.
    value: f64,
}

#[derive(Clone, Copy)]
struct Ranked {
    offer: usize,
    /// Its room at the batch's prices.
    size: f64,
    /// Size for each dollar.
    rate: f64,
}

impl<'p> Packer<'p> {
    fn new(snapshot: &'p Snapshot<'p>, sets: &'p [ClassPods]) -> Self {
        let sites = &snapshot.market.sites;
        let mut demand = vec![0.0; snapshot.dimensions.zero().len()];
        let mut accepted = vec![Bits::default(); sites.len()];
        for set in sets {
            let class = &snapshot.classes[set.class];
            demand.iter_mut().zip(&class.requests).for_each(|(total, it)| *total += *it as f64 * f64::from(set.count));
            set.sites.iter().for_each(|site| accepted[site].unite(&snapshot.kinds(class.fit)[site]));
        }
        let offers = |site: usize| {
            let kinds = &accepted[site];
            sites[site].offers.iter().enumerate().filter(move |(_, offer)| kinds.has(offer.kind))
        };
        // Room beyond the whole batch is of no use.
        let coverage =
            |room: &'p [i64]| room.iter().zip(&demand).map(|(room, all)| (*room as f64).min(*all) / all.max(1.0));

        // Reservations run out, and a type too small for the average pod is cheap in vain: neither sets prices.
        let average = 1.0 / sets.iter().map(|set| f64::from(set.count)).sum::<f64>();
        let is_useful =
            |room: &[i64]| room.iter().zip(&demand).take(2).all(|(room, all)| *room as f64 >= all * average);
        let mut seen = FxHashSet::default();
        let distinct =
            (0..sites.len()).filter(|site| seen.insert((Arc::as_ptr(&sites[*site].offers), &accepted[*site])));
        let on_sale = distinct.filter(|site| !sites[*site].is_paid_for()).flat_map(offers);
        let mut rows = Vec::new();
        for (_, offer) in on_sale.filter(|(_, offer)| offer.price > LOWEST_PRICE && is_useful(&offer.room)) {
            rows.extend(coverage(&offer.room).map(|share| share / offer.price));
        }
        let mut shares = shares(&rows, demand.len());
        // A resource in excess still gets a small price, so that using it counts for something.
        let floor = shares.iter().sum::<f64>().max(LOWEST_PRICE) * 0.005;
        shares.iter_mut().for_each(|share| *share += floor);
        let size = |amounts: &'p [i64]| coverage(amounts).zip(&shares).map(|(part, share)| part * share).sum::<f64>();

        let rank = |site| {
            let entry = |(index, offer): (usize, &'p Offer)| {
                let size = size(&offer.room);
                Ranked { offer: index, size, rate: size / offer.price.max(LOWEST_PRICE) }
            };
            let mut ranked: Vec<_> = offers(site).map(entry).collect();
            ranked.sort_by(|a, b| b.rate.total_cmp(&a.rate));
            Rc::<[Ranked]>::from(ranked)
        };
        // Zones mostly share their offers.
        let mut known = FxHashMap::default();
        let shared = |site: usize| {
            known.entry((Arc::as_ptr(&sites[site].offers), &accepted[site])).or_insert_with(|| rank(site)).clone()
        };
        let ranked: Vec<_> = (0..sites.len()).map(shared).collect();
        let item = |set: &'p ClassPods| {
            let class = &snapshot.classes[set.class];
            let (kinds, size) = (snapshot.kinds(class.fit), size(&class.requests).max(f64::MIN_POSITIVE));
            let rates = set.sites.iter().filter(|site| !sites[*site].is_paid_for()).filter_map(|site| {
                let offer = |it: &Ranked| &sites[site].offers[it.offer];
                ranked[site].iter().find(|it| kinds[site].has(offer(it).kind) && fits(&class.requests, &offer(it).room))
            });
            let rate = rates.map(|it| it.rate).reduce(f64::max).unwrap_or(1.0).clamp(1e-6, 10.0);
            // Pods that can go anywhere are best kept for the gaps that the others leave.
            let worth = size / rate * (1.0 + 0.002 / set.sites.iter().count() as f64);
            Item { class, need: &class.requests, kinds, sites: &set.sites, size, worth, value: worth }
        };
        let items = sets.iter().map(item).collect();
        Self {
            snapshot,
            items,
            ranked,
            left: vec![0; sets.len()],
            random: Random(snapshot.input.seed),
            steps: Cell::new(0),
        }
    }

    /// Packs everything several times over, each time valuing pods by what they cost the time before.
    fn search(&mut self, all: &Contents, quotas: &[i64], effort: u64) -> Vec<Bin> {
        let total: u32 = all.iter().map(|(_, count)| count).sum();
        let mut style = Style::first(effort / u64::from(total.max(1)));
        let mut best = self.build(all, quotas, style);
        if pods(&best) < total {
            let thrifty = self.build(all, quotas, Style { spares_quotas: true, ..style });
            if self.is_better(&thrifty, &best) {
                (best, style.spares_quotas) = (thrifty, true);
            }
        }
        let pass = self.steps.get();
        let reaches_pod_limit =
            |bin: &Bin| i64::from(pods(std::slice::from_ref(bin))) == self.snapshot.market.offer(&bin.purchase).room[2];
        if best.len() > 2 && best.iter().any(reaches_pod_limit) {
            let sampled = self.build(all, quotas, Style { samples: true, offers: style.offers.max(8), ..style });
            if self.is_better(&sampled, &best) {
                (best, style.samples) = (sampled, true);
            }
        }
        let mut last = best.clone();
        for round in 0..40 {
            if self.steps.get() + pass > effort / 2 {
                break;
            }
            self.correct_values(&last);
            last = self.build(all, quotas, Style { shares_out: round % 2 == 1, ..style });
            if self.is_better(&last, &best) {
                best.clone_from(&last);
            }
        }
        self.items.iter_mut().for_each(|item| item.value = item.worth);
        best
    }

    fn is_better(&self, a: &[Bin], b: &[Bin]) -> bool {
        pods(a) > pods(b) || (pods(a) == pods(b) && is_cheaper(cost(a), cost(b)))
    }

    /// Pods that ended up on wasteful nodes gain value, so that they are placed earlier and in better company.
    fn correct_values(&mut self, bins: &[Bin]) {
        let mut paid = vec![(0.0, 0.0); self.items.len()];
        for bin in bins {
            let markup = (bin.purchase.price / self.worth(&bin.contents)).clamp(1.0, 3.0);
            for (set, count) in &bin.contents {
                paid[*set].0 += markup * f64::from(*count);
                paid[*set].1 += f64::from(*count);
            }
        }
        for (item, (markups, count)) in self.items.iter_mut().zip(paid).filter(|(_, (_, count))| *count > 0.0) {
            item.value += 0.3 * (item.worth * markups / count - item.value);
        }
    }

    fn worth(&self, contents: &[(usize, u32)]) -> f64 {
        contents.iter().map(|(set, count)| self.items[*set].worth * f64::from(*count)).sum()
    }

    fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps as u64);
    }

    /// What pods add up to, if they can share a node.
    fn load(&self, contents: &[(usize, u32)]) -> Option<Load> {
        let mut load = Load::new(self.snapshot.dimensions.zero());
        for (set, count) in contents {
            if load.headroom(self.items[*set].class) < *count {
                return None;
            }
            load.change(self.items[*set].class, false, *count as i32);
        }
        Some(load)
    }

    /// The cheapest node at a site for pods that add up to `load`, if it costs less than `ceiling`.
    fn cheapest_at(
        &self,
        site: usize,
        contents: &[(usize, u32)],
        load: &Load,
        quotas: &[i64],
        ceiling: f64,
    ) -> Option<Purchase> {
        let items = contents.iter().map(|(set, _)| &self.items[*set]);
        if !items.clone().all(|item| item.sites.has(site)) {
            return None;
        }
        let order = Order {
            need: &load.used,
            claims: &load.claims,
            quotas,
            waives_min_values: items.clone().any(|item| item.class.waives_min_values),
        };
        let found = self
            .snapshot
            .market
            .cheapest(site, order, ceiling, |kind| items.clone().all(|it| it.kinds[site].has(kind)));
        self.spend(4 + found.as_ref().map_or(self.ranked[site].len() / 2, |it| it.offer) / 4);
        found
    }

    /// The cheapest node anywhere for some pods, if it costs less than `ceiling`.
    fn cheapest(&self, contents: &[(usize, u32)], quotas: &[i64], ceiling: f64) -> Option<Purchase> {
        let load = self.load(contents)?;
        self.items[contents.first()?.0].sites.iter().fold(None, |best: Option<Purchase>, site| {
            let ceiling = best.as_ref().map_or(ceiling, |best| best.price);
            self.cheapest_at(site, contents, &load, quotas, ceiling).or(best)
        })
    }
}
