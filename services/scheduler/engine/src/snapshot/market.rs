//! What can be bought: pools, their sites, and the offers at each site.
//!
//! A new node is a site and an instance type. The site settles every label that is not simply a property of the type:
//! the pool, zone, capacity type, labels that the pool leaves open, and any label that is a topology key. So a site
//! lies in exactly one domain of each topology, and what a pod accepts at a site is a bitset of types.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_devices::{DemandId, Stock};
use tenon_model::{Catalog, Cause, Labels, NodePool, ObservedTaints, Offering, Requirement, keys};

use super::amounts::{Amounts, fits};
use super::devices::{Claims, Devices};
use super::labels::{UNNAMED, canonical};
use super::open_labels::{Chosen, VariantIndex};
use super::prepaid::Prepaid;
use super::reach::Reach;
use crate::bits::Bits;

/// How much dearer than the cheapest type an alternative on a claim may be.
pub(crate) const PREMIUM: f64 = 1.3;

#[derive(Debug, Default)]
pub(crate) struct Market<'a> {
    /// Those that can launch, the heaviest first.
    pub pools: Vec<Pool<'a>>,
    /// The others, each with the cause.
    pub idle_pools: Vec<(&'a NodePool, Cause)>,
    /// In the order of their pools.
    pub sites: Vec<Site<'a>>,
    /// All of each commitment, and what is left of each limit and each reservation.
    pub quotas: Vec<i64>,
    pub prepaid: Prepaid<'a>,
    /// `None` if no pod asks for any.
    pub devices: Option<Rc<Devices<'a>>>,
}

#[derive(Debug)]
pub(crate) struct Pool<'a> {
    pub source: &'a NodePool,
    pub catalog: &'a Catalog,
    /// Those of each variant in turn.
    pub sites: Range<usize>,
    pub sites_per_variant: usize,
    pub variants: VariantIndex<'a>,
    /// The labels that all of its nodes have.
    pub fixed: Labels,
    pub undeclared_taints: Option<&'a ObservedTaints>,
    /// The labels that its sites settle and the provider sets.
    pub site_keys: Vec<&'a str>,
    pub limits: Vec<Limit<'a>>,
    /// It is part of each offer's price.
    pub node_cost: f64,
    pub min_values: Vec<MinValues<'a>>,
    /// By type.
    pub allocatable: Vec<Amounts>,
    pub stocks: Vec<Stock>,
    /// The types that are bought only for pods which no other fits.
    pub last_resort: Bits,
    /// Those that come before them, but after all others: see [`lasting`](super::lasting).
    pub unsuitable: Bits,
}

#[derive(Debug)]
pub(crate) struct Limit<'a> {
    pub resource: &'a str,
    pub quota: usize,
    /// By type.
    pub charges: Vec<i64>,
}

#[derive(Debug)]
pub(crate) struct MinValues<'a> {
    pub key: &'a str,
    pub least: usize,
    /// By type, as indices.
    pub values: Vec<SmallVec<[usize; 2]>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Site<'a> {
    pub pool: usize,
    /// For each of the pool's `site_keys`.
    pub values: Vec<Option<&'a str>>,
    /// The values that Tenon picks for labels that the pool leaves open.
    pub chosen: Arc<Chosen<'a>>,
    /// The quota of the reservation that it draws on.
    pub reservation: Option<usize>,
    /// The quota of the commitment that it draws on.
    pub commitment: Option<usize>,
    /// What can be launched now, the cheapest first. Variants that run the same DaemonSets share the list.
    pub offers: Arc<Vec<Offer<'a>>>,
    /// What is sold out or closed, or too small for its DaemonSets.
    pub withheld: Arc<Vec<Offer<'a>>>,
    /// The types of both lists.
    pub kinds: Bits,
    /// For each DaemonSet, the types on which it runs.
    pub daemons: Vec<Bits>,
    /// The most room that any offer has, in each dimension.
    pub most_room: Amounts,
}

#[derive(Debug, Clone)]
pub(crate) struct Offer<'a> {
    /// The type's index in the catalogue.
    pub kind: usize,
    /// What it adds to the bill.
    pub price: f64,
    /// What it takes of its site's commitment.
    pub prepaid: i64,
    /// Allocatable, less DaemonSets.
    pub room: Amounts,
    /// Its devices, less those of DaemonSets.
    pub stock: Stock,
    pub source: &'a Offering,
}

impl Site<'_> {
    /// It runs out, and so says nothing of what pods cost.
    pub fn is_paid_for(&self) -> bool {
        self.reservation.is_some() || self.commitment.is_some()
    }

    pub fn is_spot(&self) -> bool {
        self.offers.first().or(self.withheld.first()).is_some_and(|it| it.source.capacity_type() == keys::SPOT)
    }
}

/// What a new node takes from quotas: each quota with an amount.
pub(crate) type Charge = SmallVec<[(usize, i64); 2]>;

/// The offer that a new node is bought as.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Purchase {
    pub site: usize,
    pub offer: usize,
    pub price: f64,
    pub charge: Charge,
}

impl Purchase {
    /// Takes its charge from `quotas`, or with `times` of -1 gives it back.
    pub fn draw(&self, quotas: &mut [i64], times: i64) {
        self.charge.iter().for_each(|(quota, amount)| quotas[*quota] -= amount * times);
    }

    pub fn is_within(&self, quotas: &[i64]) -> bool {
        self.charge.iter().all(|(quota, amount)| *amount <= quotas[*quota])
    }
}

/// What a new node must hold, and what it may take.
#[derive(Clone, Copy)]
pub(crate) struct Order<'o> {
    pub need: &'o [i64],
    /// Those of one pod alone may be left out, since its fit has only types that hold them.
    pub claims: &'o Claims,
    pub quotas: &'o [i64],
    pub waives_min_values: bool,
}

/// Remembers which types of a pool meet a requirement.
pub(crate) type KindCache = FxHashMap<(usize, Requirement), Bits>;

impl<'a> Market<'a> {
    pub fn pool_of(&self, site: usize) -> &Pool<'a> {
        &self.pools[self.sites[site].pool]
    }

    pub fn weight(&self, site: usize) -> i32 {
        self.pool_of(site).source.weight
    }

    pub fn offer(&self, purchase: &Purchase) -> &Offer<'a> {
        &self.sites[purchase.site].offers[purchase.offer]
    }

    /// Its price where no commitment covers it.
    pub fn list_price(&self, purchase: &Purchase) -> f64 {
        self.offer(purchase).source.price + self.pool_of(purchase.site).node_cost
    }

    /// The value of a label at a site; `None` if it depends on the type.
    pub fn label<'s>(&'s self, site: &'s Site, key: &str) -> Option<Option<&'s str>> {
        let pool = &self.pools[site.pool];
        let stable = canonical(pool.catalog, key);
        let fixed = pool.fixed.get(key).or_else(|| pool.fixed.get(stable)).map(|value| Some(value.as_str()));
        let provided = || pool.site_keys.iter().position(|own| *own == stable).map(|index| site.values[index]);
        fixed.or_else(provided).or_else(|| site.chosen.get(stable).map(Option::as_deref))
    }

    /// The types at a site whose nodes are within `reach`.
    pub fn kinds_within(&self, site: &Site, reach: &Reach, cache: &mut KindCache) -> Bits {
        let pool = &self.pools[site.pool];
        let undeclared = pool.undeclared_taints.iter().flat_map(|it| &it.taints);
        if pool.source.spec.taints.iter().chain(undeclared).any(|taint| reach.is_barred_by(taint))
            || reach.brake_in(&pool.source.name).is_some()
            || reach.rejection_in(&pool.source.name).is_some()
        {
            return Bits::default();
        }
        let mut kinds = site.kinds.clone();
        for terms in &reach.clauses {
            let mut any = Bits::default();
            for term in terms.iter().filter(|term| !(term.labels.is_empty() && term.fields.is_empty())) {
                let settled = |it: &Requirement| self.label(site, &it.key).is_none_or(|value| it.allows(value));
                if !term.fields.iter().all(|field| field.allows(Some(UNNAMED))) || !term.labels.iter().all(settled) {
                    continue;
                }
                let mut all = kinds.clone();
                for requirement in term.labels.iter().filter(|it| self.label(site, &it.key).is_none()) {
                    let known = cache.entry((site.pool, requirement.clone()));
                    all.intersect(known.or_insert_with(|| pool.kinds_meeting(requirement)));
                }
                any.unite(&all);
            }
            kinds = any;
        }
        kinds
    }

    /// The sites of a pool that have types within `reach`, in order and with those types.
    pub fn within(&self, pool: &Pool, reach: &Reach, cache: &mut KindCache) -> Vec<(usize, Bits)> {
        let sites = pool.sites_for(reach).map(|at| (at, self.kinds_within(&self.sites[at], reach, cache)));
        sites.filter(|(_, kinds)| !kinds.is_empty()).collect()
    }

    /// A pool's `minValues` for a label such as the zone that some of its sites fall short of, and how many they have.
    pub fn too_few_places<'p>(
        &self,
        pool: &'p Pool,
        sites: impl Iterator<Item = usize> + Clone,
    ) -> Option<(&'p MinValues<'p>, usize)> {
        pool.min_values.iter().find_map(|rule| {
            let at = pool.site_keys.iter().position(|key| *key == rule.key)?;
            let values: BTreeSet<_> = sites.clone().filter_map(|site| self.sites[site].values[at]).collect();
            (values.len() < rule.least).then_some((rule, values.len()))
        })
    }

    pub fn can_afford(&self, site: &Site, offer: &Offer, quotas: &[i64]) -> bool {
        site.reservation.is_none_or(|quota| quotas[quota] > 0)
            && site.commitment.is_none_or(|quota| offer.prepaid <= quotas[quota])
            && self.pools[site.pool].limits.iter().all(|limit| limit.charges[offer.kind] <= quotas[limit.quota])
    }

    /// Whether a node's devices hold some claims, and `more` as well.
    #[inline]
    pub fn holds(&self, stock: Stock, claims: &Claims, more: Option<(DemandId, u32)>) -> bool {
        (claims.is_empty() && more.is_none()) || self.devices.as_ref().is_some_and(|it| it.holds(stock, claims, more))
    }

    /// The cheapest way to fill an order at a site with a type that `accepts`, if it costs less than `ceiling`.
    pub fn cheapest(&self, at: usize, order: Order, ceiling: f64, accepts: impl Fn(usize) -> bool) -> Option<Purchase> {
        let (site, pool) = (&self.sites[at], self.pool_of(at));
        if !fits(order.need, &site.most_room) {
            return None;
        }
        let suits = |it: &Offer| {
            fits(order.need, &it.room)
                && accepts(it.kind)
                && self.can_afford(site, it, order.quotas)
                && self.holds(it.stock, order.claims, None)
        };
        let offer = site.offers.iter().take_while(|offer| offer.price < ceiling).position(suits)?;
        let mut listed: SmallVec<[usize; 8]> = SmallVec::from_elem(site.offers[offer].kind, 1);
        if !pool.min_values.is_empty() && !order.waives_min_values && site.reservation.is_none() {
            let (varied, enough) = pool.vary(site.offers[offer..].iter().filter(|it| suits(it)).map(|it| it.kind));
            listed = enough.then_some(varied)?;
        }
        let most = |limit: &Limit| listed.iter().map(|kind| limit.charges[*kind]).max().unwrap_or(0);
        let limits = pool.limits.iter().map(|limit| (limit.quota, most(limit)));
        let prepaid = site.commitment.map(|quota| (quota, site.offers[offer].prepaid));
        let charge = limits.chain(site.reservation.map(|quota| (quota, 1))).chain(prepaid).collect();
        Some(Purchase { site: at, offer, price: site.offers[offer].price, charge })
    }
}

impl Pool<'_> {
    /// Its sites, less some that are out of `reach`.
    pub fn sites_for(&self, reach: &Reach) -> impl Iterator<Item = usize> {
        self.variants.within(reach).into_iter().flat_map(|variant| self.sites_of(variant))
    }

    /// The sites with the same chosen labels as one.
    pub fn sites_beside(&self, site: usize) -> Range<usize> {
        self.sites_of((site - self.sites.start) / self.sites_per_variant)
    }

    fn sites_of(&self, variant: usize) -> Range<usize> {
        let start = self.sites.start + variant * self.sites_per_variant;
        start..start + self.sites_per_variant
    }

    fn kinds_meeting(&self, requirement: &Requirement) -> Bits {
        let key = canonical(self.catalog, &requirement.key);
        let kinds = self.catalog.instance_types.iter().enumerate();
        let meeting = kinds.filter(|(_, kind)| {
            requirement.allows(kind.labels.get(key).and_then(|values| values.first()).map(String::as_str))
        });
        meeting.map(|(index, _)| index).collect()
    }

    /// Those of `kinds` that bring `minValues` closer, and whether they are enough.
    pub fn vary(&self, kinds: impl Iterator<Item = usize>) -> (SmallVec<[usize; 8]>, bool) {
        let mut seen = vec![(Bits::default(), 0); self.min_values.len()];
        let mut listed = SmallVec::new();
        for kind in kinds {
            let mut helps = listed.is_empty();
            for (rule, (values, count)) in self.min_values.iter().zip(&mut seen) {
                for value in &rule.values[kind] {
                    if *count < rule.least && !values.has(*value) {
                        values.insert(*value);
                        *count += 1;
                        helps = true;
                    }
                }
            }
            listed.extend(helps.then_some(kind));
            if self.min_values.iter().zip(&seen).all(|(rule, (_, count))| *count >= rule.least) {
                return (listed, true);
            }
        }
        (listed, false)
    }
}
