//! What nodes, pods and evictions cost, all in dollars an hour.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenon_model::{ConsolidationPolicy, NodeClaim, NodeClassRef, NodePool, Pod, keys};

use super::candidates::Candidate;
use crate::Input;
use crate::snapshot::Snapshot;
use crate::snapshot::amounts::fits;
use crate::snapshot::market::Offer;

/// Evicting a pod must save this much of what the pod itself costs to run,
const OWN_SHARE: f64 = 0.01;
/// and this much of what its pool's average pod does,
const AVERAGE_SHARE: f64 = 0.2;
/// though no more than this much of its node's price: a node with few pods is cheap to replace.
const NODE_SHARE: f64 = 0.015;
/// In all, removing a node must save between these shares of its price.
const MIN_SAVING: (f64, f64) = (0.02, 0.25);
/// In a pool that keeps growing back, savings do not last. Each recent rebound, up to so many, makes an eviction cost
/// this much of the average pod.
const REBOUND_SHARE: (usize, f64) = (3, 0.4);
/// Under `Balanced`, the least share of a pool's price to be saved for each share of its pods.
const BALANCE: f64 = 0.5;

/// The present price of each kind of machine.
#[derive(Default)]
pub(crate) struct Prices<'a>(FxHashMap<Machine<'a>, Option<f64>>);

/// A node class, a pool, and an offering's type, zone and capacity type.
type Machine<'a> = (&'a NodeClassRef, Option<&'a str>, [Option<&'a String>; 3]);

impl<'a> Prices<'a> {
    /// If the catalogue no longer has a claim's offering, its price at launch; failing that, zero.
    pub fn of(&mut self, input: Input, claim: &'a NodeClaim) -> f64 {
        let labels = [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE].map(|key| claim.labels.get(key));
        let listed = *self.0.entry((&claim.spec.node_class, claim.pool(), labels)).or_insert_with(|| {
            let kinds = &input.catalog_of(claim)?.instance_types;
            let offerings = kinds.iter().find(|kind| Some(&kind.name) == labels[0])?.offerings.iter();
            let own =
                offerings.filter(|it| [it.labels.get(keys::ZONE), it.labels.get(keys::CAPACITY_TYPE)] == labels[1..]);
            own.map(|offering| offering.price).reduce(f64::min)
        });
        let price = listed.or_else(|| claim.annotations.get(keys::PRICE)?.parse().ok());
        price.filter(|price| price.is_finite() && *price > 0.0).unwrap_or(0.0)
    }
}

/// What each pool's launched claims cost now.
pub fn pool_prices(input: Input) -> BTreeMap<String, f64> {
    let (mut prices, mut sums) = (Prices::default(), BTreeMap::<String, f64>::new());
    for claim in input.cluster.claims.values().filter(|claim| claim.is_launched()) {
        *sums.entry(claim.pool().unwrap_or_default().to_owned()).or_default() += prices.of(input, claim);
    }
    sums
}

/// What a pod costs on the type that suits it best, filled with its like.
pub(super) struct Worth<'s> {
    snapshot: &'s Snapshot<'s>,
    /// By fit: the offers that no other beats in both price and room.
    offers: FxHashMap<usize, Vec<&'s Offer<'s>>>,
    known: FxHashMap<(usize, &'s [i64]), Option<f64>>,
}

impl<'s> Worth<'s> {
    pub fn new(snapshot: &'s Snapshot<'s>) -> Self {
        Self { snapshot, offers: FxHashMap::default(), known: FxHashMap::default() }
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
        if site.reservation.is_none() && weight.is_none_or(|weight| weight == market.weight(at)) {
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

/// What is known of a node when it comes to saving money.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Appraisal {
    /// What its pods cost at best.
    pub worth: f64,
    /// How much it hurts to evict them, at about one for each.
    pub disruption_cost: f64,
    /// What removing it must save.
    pub min_saving: f64,
}

/// By host.
pub(super) fn appraise(worth: &mut Worth, pools: &[&NodePool], candidates: &[Option<Candidate>]) -> Vec<Appraisal> {
    let snapshot = worth.snapshot;
    let mut all = vec![Appraisal::default(); candidates.len()];
    let present = || candidates.iter().enumerate().filter_map(|(host, it)| Some((host, it.as_ref()?)));
    let rebounds: Vec<_> = pools.iter().map(|pool| pool.recent_rebounds(snapshot.input.now).count()).collect();
    // By pool: price, worth and disruption cost.
    let mut totals = vec![(0.0, 0.0, 0.0); pools.len()];
    for (host, candidate) in present() {
        let disruption_cost =
            1.0 + candidate.pods.iter().map(|pod| disruption_cost(snapshot.pods[*pod].pod)).sum::<f64>();
        all[host] = Appraisal { worth: worth.of_node(host, candidate), disruption_cost, min_saving: 0.0 };
        let total = &mut totals[candidate.pool];
        *total = (total.0 + candidate.price, total.1 + all[host].worth, total.2 + disruption_cost);
    }
    for (host, candidate) in present() {
        let (own, (price, worth, disruption_cost)) = (&mut all[host], totals[candidate.pool]);
        let part = own.disruption_cost / disruption_cost;
        let evictions = (AVERAGE_SHARE * worth * part).min(NODE_SHARE * candidate.price * own.disruption_cost);
        let min_saving = OWN_SHARE * own.worth + evictions;
        own.min_saving = min_saving.clamp(MIN_SAVING.0 * candidate.price, MIN_SAVING.1 * candidate.price);
        let rebounds = rebounds[candidate.pool].min(REBOUND_SHARE.0) as f64;
        own.min_saving = own.min_saving.max(rebounds * REBOUND_SHARE.1 * worth * part);
        if pools[candidate.pool].consolidation_policy == ConsolidationPolicy::Balanced {
            own.min_saving = own.min_saving.max(BALANCE * price * part);
        }
    }
    all
}

/// Karpenter's disruption cost, so that `pod-deletion-cost` and priority mean the same.
fn disruption_cost(pod: &Pod) -> f64 {
    let (deletion_cost, priority) = (f64::from(pod.shape.deletion_cost), f64::from(pod.shape.priority));
    (1.0 + deletion_cost / f64::from(1 << 27) + priority / f64::from(1 << 25)).clamp(0.0, 10.0)
}
