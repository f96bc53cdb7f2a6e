//! The types that a class of pods may be bought.

use rustc_hash::FxHashMap;
use tenon_devices::DemandId;
use tenon_model::keys;

use super::market::{KindCache, Market, Order, Pool};
use super::reach::Reach;
use crate::bits::Bits;

/// A reach, the devices that one pod needs, and how the class stands to the DaemonSets of a new node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct FitSpec {
    pub reach: usize,
    pub demand: Option<DemandId>,
    pub shunned: Vec<usize>,
    /// One DaemonSet of each list must run there.
    pub sought: Vec<Vec<usize>>,
    pub waives_min_values: bool,
    pub avoids: Avoids,
}

/// The types that it is not bought, since others will do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Avoids {
    #[default]
    Nothing,
    /// Such as metal and accelerators.
    LastResort,
    /// Those too that do not suit a pool whose pods turn over.
    Unsuitable,
}

impl Avoids {
    fn has(self, pool: &Pool, kind: usize) -> bool {
        (self >= Self::LastResort && pool.last_resort.has(kind))
            || (self == Self::Unsuitable && pool.unsuitable.has(kind))
    }
}

impl FitSpec {
    /// The sites that have types for it, with those types.
    pub fn kinds(&self, market: &Market, reach: &Reach) -> Vec<(usize, Bits)> {
        let mut cache = KindCache::default();
        let of_pool = |pool| {
            let mut sites = market.within(pool, reach, &mut cache);
            if !self.waives_min_values && market.too_few_places(pool, sites.iter().map(|it| it.0)).is_some() {
                sites.clear();
            }
            for (at, kinds) in &mut sites {
                let running = &market.sites[*at].daemons;
                self.shunned.iter().for_each(|daemon| kinds.subtract(&running[*daemon]));
                for daemons in &self.sought {
                    kinds.intersect(&daemons.iter().flat_map(|daemon| running[*daemon].iter()).collect());
                }
                if let Some(demand) = self.demand {
                    let offers = market.sites[*at].offers.iter().chain(market.sites[*at].withheld.iter());
                    let holding =
                        offers.filter(|it| kinds.has(it.kind) && market.holds(it.stock, &[(demand, 1)], None));
                    *kinds = holding.map(|offer| offer.kind).collect();
                }
                // A reservation is paid for, whatever runs on it.
                if self.avoids > Avoids::Nothing && market.sites[*at].reservation.is_none() {
                    *kinds = kinds.iter().filter(|kind| !self.avoids.has(pool, *kind)).collect();
                }
            }
            sites
        };
        market.pools.iter().flat_map(of_pool).filter(|(_, it)| !it.is_empty()).collect()
    }
}

/// Finds out which pods need no type of last resort.
pub(super) struct OrdinaryTypes<'m> {
    market: &'m Market<'m>,
    /// Those that make a difference, the strictest first.
    levels: Vec<Avoids>,
    kinds: FxHashMap<FitSpec, Vec<(usize, Bits)>>,
}

impl<'m> OrdinaryTypes<'m> {
    pub fn new(market: &'m Market<'m>) -> Self {
        let any = |kinds: for<'p> fn(&'p Pool) -> &'p Bits| market.pools.iter().any(|pool| !kinds(pool).is_empty());
        let levels = [(Avoids::Unsuitable, any(|it| &it.unsuitable)), (Avoids::LastResort, any(|it| &it.last_resort))];
        Self {
            market,
            levels: levels.into_iter().filter(|it| it.1).map(|it| it.0).collect(),
            kinds: FxHashMap::default(),
        }
    }

    /// The most that a pod can do without.
    pub fn avoided(&mut self, spec: &FitSpec, reach: &Reach, requests: &[i64], by_zone: bool) -> Avoids {
        let mut levels = self.levels.clone().into_iter();
        levels.find(|avoids| self.will_do(*avoids, spec, reach, requests, by_zone)).unwrap_or_default()
    }

    /// Whether an ordinary type holds a pod, in a pool as heavy as any that could. For a pod that minds its zone, that
    /// must be so in each.
    fn will_do(&mut self, avoids: Avoids, spec: &FitSpec, reach: &Reach, requests: &[i64], by_zone: bool) -> bool {
        let market = self.market;
        let order =
            Order { need: requests, claims: &[], quotas: &market.quotas, waives_min_values: spec.waives_min_values };
        let (mut heaviest, mut is_served) = (FxHashMap::default(), FxHashMap::default());
        // The heaviest pools come first.
        for (at, kinds) in self.kinds.entry(spec.clone()).or_insert_with(|| spec.kinds(market, reach)).iter() {
            let zone = market.label(&market.sites[*at], keys::ZONE).flatten().filter(|_| by_zone);
            if is_served.get(&zone) == Some(&true) || heaviest.get(&zone).is_some_and(|it| *it > market.weight(*at)) {
                continue;
            }
            let holds = |is_allowed: &dyn Fn(usize) -> bool| {
                market.cheapest(*at, order, f64::INFINITY, |kind| kinds.has(kind) && is_allowed(kind)).is_some()
            };
            let is_ordinary = holds(&|kind| !avoids.has(market.pool_of(*at), kind));
            if is_ordinary || holds(&|_| true) {
                heaviest.insert(zone, market.weight(*at));
                is_served.insert(zone, is_ordinary);
            }
        }
        !is_served.is_empty() && is_served.values().all(|it| *it)
    }
}
