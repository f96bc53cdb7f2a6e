//! What pods cost at best, in dollars an hour.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::candidates::Candidate;
use crate::pack::{LOWEST_PRICE, shares};
use crate::snapshot::Snapshot;
use crate::snapshot::amounts::{Dimensions, fits};
use crate::snapshot::market::Offer;

const PRICED: usize = Dimensions::USUAL.len();

/// What a pod costs on the type that suits it best, filled with its like.
pub(super) struct Worth<'s> {
    snapshot: &'s Snapshot<'s>,
    /// By fit: the offers that no other beats in both price and room.
    offers: FxHashMap<usize, Vec<&'s Offer<'s>>>,
    known: FxHashMap<(usize, &'s [i64]), Option<f64>>,
    /// What a dollar buys of the first [`PRICED`] resources, at each offer that no other beats in all of them.
    rates: Vec<[f64; PRICED]>,
}

impl<'s> Worth<'s> {
    pub fn new(snapshot: &'s Snapshot<'s>) -> Self {
        let (mut rates, mut last) = (Vec::<[f64; PRICED]>::new(), None);
        let covers = |a: &[f64; PRICED], b: &[f64; PRICED]| a.iter().zip(b).all(|(a, b)| a >= b);
        let sites = snapshot
            .market
            .sites
            .iter()
            .filter(|it| last.replace(Arc::as_ptr(&it.offers)) != Some(Arc::as_ptr(&it.offers)));
        for offer in sites.flat_map(|site| site.offers.iter().rev()) {
            let rate = std::array::from_fn(|at| offer.room[at] as f64 / offer.price.max(LOWEST_PRICE));
            if !rates.iter().any(|known| covers(known, &rate)) {
                rates.retain(|known| !covers(&rate, known));
                rates.push(rate);
            }
        }
        Self { snapshot, offers: FxHashMap::default(), known: FxHashMap::default(), rates }
    }

    /// What no new nodes for some pods can cost less than.
    pub fn floor(&self, pods: impl Iterator<Item = usize>) -> f64 {
        let mut demand = [0.0; PRICED];
        for requests in pods.map(|pod| &self.snapshot.classes[self.snapshot.pods[pod].class].requests) {
            demand.iter_mut().zip(requests).for_each(|(total, amount)| *total += *amount as f64);
        }
        let rows: Vec<_> = self
            .rates
            .iter()
            .flat_map(|rate| rate.iter().zip(&demand).map(|(rate, all)| rate / all.max(1.0)))
            .collect();
        shares(&rows, PRICED).iter().sum()
    }

    /// `None` if nothing for sale holds it.
    pub fn of(&mut self, class: usize) -> Option<f64> {
        let (snapshot, class) = (self.snapshot, &self.snapshot.classes[class]);
        *self.known.entry((class.fit, &class.requests)).or_insert_with(|| {
            let offers = self.offers.entry(class.fit).or_insert_with(|| best_offers(snapshot, class.fit));
            let holding = offers.iter().filter(|offer| fits(&class.requests, &offer.room));
            holding.map(|offer| offer.price * share(&class.requests, &offer.room)).reduce(f64::min)
        })
    }

    /// What a node's pods cost at best. One for which nothing is on sale counts for its share of the node.
    pub fn of_node(&mut self, host: usize, candidate: &Candidate) -> f64 {
        let snapshot = self.snapshot;
        let classes = candidate.pods.iter().map(|pod| snapshot.bare(snapshot.pods[*pod].class));
        let own = |class: usize| {
            candidate.price * share(&snapshot.classes[class].requests, &snapshot.hosts[host].outlook.room)
        };
        classes.map(|class| self.of(class).unwrap_or_else(|| own(class))).sum()
    }
}

/// The largest part of any resource of `room` that `need` takes.
pub(super) fn share(need: &[i64], room: &[i64]) -> f64 {
    need.iter().zip(room).map(|(need, room)| *need as f64 / (*room).max(1) as f64).fold(0.0, f64::max)
}

/// Of the heaviest pools that have any. Reservations run out, so they set no price.
fn best_offers<'s>(snapshot: &'s Snapshot<'s>, fit: usize) -> Vec<&'s Offer<'s>> {
    let market = &snapshot.market;
    let (mut all, mut weight) = (Vec::new(), None);
    for (at, kinds) in snapshot.kinds(fit).iter() {
        let site = &market.sites[at];
        if !site.is_paid_for() && weight.is_none_or(|weight| weight == market.weight(at)) {
            all.extend(site.offers.iter().filter(|offer| kinds.has(offer.kind)));
            weight = (!all.is_empty()).then(|| market.weight(at));
        }
    }
    all.sort_by(|a, b| a.price.total_cmp(&b.price));
    let mut best = Vec::<&Offer>::new();
    for offer in all {
        if !best.iter().rev().any(|cheaper| fits(&offer.room, &cheaper.room)) {
            best.push(offer);
        }
    }
    best
}
