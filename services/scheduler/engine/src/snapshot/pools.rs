//! Turns pools and catalogues into a [`Market`].

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenon_model::conditions::READY;
use tenon_model::{
    Catalog, Cause, Conditions, InstanceType, Labels, NODES, NodePool, Offering, Operator, Requirement, Status, cause,
    keys,
};

use super::Basis;
use super::amounts::{PLENTY, add};
use super::labels::{EVENTUAL, canonical, combinations, values_of};
use super::lasting::unsuitable;
use super::limits::MOST_COMBINATIONS;
use super::market::{KindCache, Limit, Market, MinValues, Offer, Pool, Site};
use super::open_labels::{VariantIndex, variants};
use super::prepaid::Prepaid;
use crate::Input;
use crate::bits::Bits;
use crate::interner::Interner;

impl<'a> Market<'a> {
    /// `promised` names a reservation once for each claim that is about to draw on it.
    pub(super) fn new(basis: &Basis<'a>, promised: &[&str], prepaid: Prepaid<'a>) -> Self {
        let mut pools: Vec<_> = basis.input.cluster.pools.values().collect();
        pools.sort_by_key(|pool| Reverse(pool.weight));
        let quotas = prepaid.commitments.0.iter().map(|it| it.quantity).collect();
        let (mut market, mut reservations) =
            (Self { quotas, prepaid, devices: basis.devices.clone(), ..Self::default() }, FxHashMap::default());
        for pool in pools {
            match catalog_of(basis.input, pool) {
                Ok(catalog) => market.add_pool(basis, pool, catalog, &mut reservations),
                Err(cause) => market.idle_pools.push((pool, cause)),
            }
        }
        promised.iter().filter_map(|id| reservations.get(id)).for_each(|quota| market.quotas[*quota] -= 1);
        market
    }

    fn add_pool(
        &mut self,
        basis: &Basis<'a>,
        source: &'a NodePool,
        catalog: &'a Catalog,
        reservations: &mut FxHashMap<&'a str, usize>,
    ) {
        let (provided, site_keys) = provider_keys(basis, catalog);
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for requirement in &source.spec.requirements {
            rules.entry(canonical(catalog, &requirement.key)).or_default().push(requirement);
        }
        let fixed = fixed_labels(source);
        let (mut open, mut filters) = (Vec::new(), Vec::new());
        let mut possible = true;
        for (key, rules) in &rules {
            if let Some(value) = fixed.get(*key) {
                possible &= rules.iter().all(|rule| rule.allows(Some(value)));
            } else if provided.contains(key) {
                filters.extend(rules.iter().map(|rule| Requirement { key: (*key).to_owned(), ..(*rule).clone() }));
            } else {
                open.push((*key, &rules[..]));
            }
        }
        // A template label must agree with the machine's own, where it has one.
        let implied = fixed.iter().filter(|(key, _)| provided.contains(key.as_str()));
        filters.extend(implied.map(|(key, value)| Requirement::new(key, Operator::In, [value])));

        let (allocatable, stocks) =
            catalog.instance_types.iter().map(|it| basis.room_of(Some(&source.name), it)).unzip();
        let limits = self.limits(basis.input, source, catalog);
        let variants = variants(&basis.vocabulary, &open, basis.input.cluster.pools.len());
        self.pools.push(Pool {
            source,
            catalog,
            sites: self.sites.len()..self.sites.len(),
            sites_per_variant: 0,
            variants: VariantIndex::new(&variants),
            fixed: fixed.clone(),
            undeclared_taints: basis.input.cluster.undeclared_taints(source, basis.input.now),
            site_keys,
            limits,
            node_cost: source.node_cost().unwrap_or(0.0),
            min_values: rules.iter().filter_map(|(key, rules)| min_values(catalog, key, rules, &provided)).collect(),
            allocatable,
            stocks,
            unsuitable: Bits::default(),
            last_resort: last_resort(basis.input, source, catalog),
        });
        if !possible {
            return;
        }
        let bare = self.bare_sites(basis.input, &filters, &fixed, reservations);
        let (mut cache, mut known) = (KindCache::default(), FxHashMap::default());
        for chosen in variants.into_iter().map(Arc::new) {
            for (at, site) in bare.iter().enumerate() {
                let mut site = Site { chosen: chosen.clone(), ..site.clone() };
                site.daemons = basis.daemons.iter().map(|it| self.kinds_within(&site, &it.reach, &mut cache)).collect();
                let alike = known.entry((at, site.daemons.clone())).or_insert_with(|| net_of_daemons(basis, site));
                self.sites.push(Site { chosen: chosen.clone(), ..alike.clone() });
            }
        }
        let last = self.pools.len() - 1;
        (self.pools[last].sites.end, self.pools[last].sites_per_variant) = (self.sites.len(), bare.len());
        if let Some(turnover) = basis.input.cluster.turnover.get(&source.name) {
            let pool = &mut self.pools[last];
            pool.unsuitable = unsuitable(turnover, &self.sites[pool.sites.clone()][..bare.len()], &pool.allocatable);
        }
    }

    fn limits(&mut self, input: Input, pool: &'a NodePool, catalog: &Catalog) -> Vec<Limit<'a>> {
        let usage = if pool.limits.is_empty() { Default::default() } else { input.cluster.usage(&pool.name) };
        let limit = |(resource, most): (&'a str, i64)| {
            self.quotas.push(most.saturating_sub(usage.get(resource)));
            let kinds = catalog.instance_types.iter();
            let charges =
                kinds.map(|it| if resource == NODES { 1 } else { it.capacity.get(resource).clamp(0, PLENTY) });
            Limit { resource, quota: self.quotas.len() - 1, charges: charges.collect() }
        };
        pool.limits.iter().map(limit).collect()
    }

    /// The newest pool's offerings, grouped by the labels that the provider sets.
    fn bare_sites(
        &mut self,
        input: Input,
        filters: &[Requirement],
        fixed: &BTreeMap<String, String>,
        reservations: &mut FxHashMap<&'a str, usize>,
    ) -> Vec<Site<'a>> {
        let index = self.pools.len() - 1;
        let pool = &self.pools[index];
        let closed = input.cluster.unavailable_offerings.values();
        let closed: Vec<_> = closed.filter(|it| it.is_closed_to(&pool.source.spec.node_class, input.now)).collect();
        let (mut places, mut sites) = (Interner::default(), Vec::<Site>::new());
        for (kind, machine) in pool.catalog.instance_types.iter().enumerate() {
            for source in &machine.offerings {
                if !machine.can_meet(source, filters, |key| !fixed.contains_key(key)) {
                    continue;
                }
                let options = |key: &&str| -> SmallVec<[Option<&'a str>; 2]> {
                    let allowed = |value: &&String| filters.iter().all(|it| it.key != *key || it.allows(Some(value)));
                    match values_of(machine, source, key) {
                        [] => smallvec![None],
                        values => values.iter().filter(allowed).map(|value| Some(value.as_str())).collect(),
                    }
                };
                let options: SmallVec<[_; 4]> = pool.site_keys.iter().map(options).collect();
                let reservation = source.reservation.as_ref().map(|reservation| {
                    *reservations.entry(&reservation.id).or_insert_with(|| {
                        self.quotas.push(reservation.remaining.into());
                        self.quotas.len() - 1
                    })
                });
                let open = is_for_sale(source) && !closed.iter().any(|unavailable| unavailable.covers(machine, source));
                for values in combinations(&options, MOST_COMBINATIONS) {
                    let at = places.intern((values, reservation));
                    if at == sites.len() {
                        sites.push(Site { pool: index, values: places[at].0.clone(), reservation, ..Site::default() });
                    }
                    let site = &mut sites[at];
                    let offer = Offer {
                        kind,
                        price: source.price + pool.node_cost,
                        prepaid: 0,
                        room: pool.allocatable[kind].clone(),
                        stock: pool.stocks[kind],
                        source,
                    };
                    Arc::make_mut(if open { &mut site.offers } else { &mut site.withheld }).push(offer);
                    site.kinds.insert(kind);
                }
            }
        }
        sites.iter_mut().for_each(|site| Arc::make_mut(&mut site.offers).sort_by(|a, b| a.price.total_cmp(&b.price)));
        let twins: Vec<_> = sites.iter().flat_map(|site| self.prepaid.twins(pool, site)).collect();
        sites.extend(twins);
        sites
    }
}

fn last_resort(input: Input, pool: &NodePool, catalog: &Catalog) -> Bits {
    let known = input.cluster.unavailable_offerings.values();
    let failing: Vec<_> =
        known.filter(|it| it.last_resort && it.applies_to(&pool.spec.node_class, input.now)).collect();
    let asked = burstable_labels(pool, catalog);
    let is_asked_for =
        |kind: &InstanceType| asked.iter().any(|(key, value)| kind.label(&Labels::new(), key) == Some(value));
    let kinds = catalog.instance_types.iter().enumerate().filter(|(_, kind)| {
        kind.last_resort
            || (kind.burstable && !is_asked_for(kind))
            || failing.iter().any(|it| kind.offerings.iter().any(|offering| it.covers(kind, offering)))
    });
    kinds.map(|(index, _)| index).collect()
}

/// The labels by which a pool asks for burstable types: those that it names, and that no other type has.
fn burstable_labels<'a>(pool: &'a NodePool, catalog: &Catalog) -> Vec<(&'a str, &'a str)> {
    let listed = pool.spec.requirements.iter().filter(|it| it.operator == Operator::In);
    let named = listed.flat_map(|it| it.values.iter().map(|value| (&it.key, value))).chain(&pool.labels);
    let is_ordinary = |key: &str, value: &String| {
        catalog
            .instance_types
            .iter()
            .any(|kind| !kind.burstable && kind.labels.get(key).is_some_and(|own| own.contains(value)))
    };
    let has_any = catalog.instance_types.iter().any(|kind| kind.burstable);
    let named = named.take_while(|_| has_any).map(|(key, value)| (keys::normalize(key), value));
    named.filter(|(key, value)| !is_ordinary(key, value)).map(|(key, value)| (key, value.as_str())).collect()
}

fn net_of_daemons<'a>(basis: &Basis, mut site: Site<'a>) -> Site<'a> {
    let (offers, withheld) = (Arc::make_mut(&mut site.offers), Arc::make_mut(&mut site.withheld));
    for offer in offers.iter_mut().chain(withheld.iter_mut()) {
        for (daemon, _) in basis.daemons.iter().zip(&site.daemons).filter(|(_, kinds)| kinds.has(offer.kind)) {
            add(&mut offer.room, &daemon.requests, -1);
            if let Some((devices, demand)) = basis.devices.as_ref().zip(daemon.demand) {
                offer.stock = devices.after(offer.stock, demand);
                devices.free(&basis.dimensions, &[offer.stock]).for_each(|(at, free)| offer.room[at] = free);
            }
        }
    }
    withheld.extend(offers.extract_if(.., |offer| offer.room.iter().any(|room| *room < 0)));
    site.most_room = basis.dimensions.zero();
    for offer in offers {
        site.most_room.iter_mut().zip(&offer.room).for_each(|(most, room)| *most = (*most).max(*room));
    }
    site
}

fn is_for_sale(offering: &Offering) -> bool {
    offering.available && offering.price.is_finite() && offering.price >= 0.0
}

/// The pool's catalogue, or why the pool launches nothing.
fn catalog_of<'a>(input: Input<'a>, pool: &NodePool) -> Result<&'a Catalog, Cause> {
    let class = &pool.spec.node_class;
    let detail = |conditions: &Conditions| match conditions.get(READY) {
        Some(ready) if !ready.message.is_empty() => format!(" ({})", ready.message),
        _ => String::new(),
    };
    if pool.deleted.is_some() {
        return Err(cause!(PoolDeleted, "is being deleted"));
    }
    if let Some(error) = &pool.invalid {
        return Err(cause!(PoolInvalid, "is invalid ({error})", error));
    }
    if pool.replicas.is_some() {
        return Err(cause!(PoolStatic, "is static (it sets replicas)"));
    }
    match input.cluster.node_classes.get(&class.key()) {
        Some(found) if found.deleted.is_some() => {
            return Err(cause!(NodeClassNotReady, "uses {class}, which is being deleted", class));
        }
        Some(found) if !found.conditions.is_true(READY) => {
            return Err(cause!(NodeClassNotReady, "uses {class}, which is not Ready", class)
                .reworded(|it| format!("{it}{}", detail(&found.conditions))));
        }
        _ => {}
    }
    if pool.status.conditions.get(READY).is_some_and(|ready| ready.status == Status::False) {
        return Err(cause!(NodeClassNotReady, "is not Ready", class)
            .reworded(|it| format!("{it}{}", detail(&pool.status.conditions))));
    }
    if let Some(backoff) = input.cluster.backoffs.get(&pool.name).filter(|backoff| input.now < backoff.until) {
        return Err(cause!(
            PoolBackingOff,
            "is backing off until {until:.0} ({error})",
            until = backoff.until,
            error = backoff.message
        ));
    }
    let catalog = input.catalogs.get(class).map(|catalog| catalog.for_pool(Some(&pool.name)));
    catalog.ok_or_else(|| cause!(NoProvider, "uses {class}, for which no provider has given instance types", class))
}

fn fixed_labels(pool: &NodePool) -> BTreeMap<String, String> {
    let mut labels = pool.labels.clone();
    labels.extend(EVENTUAL.map(|(key, value)| (key.to_owned(), value.to_owned())));
    labels.insert(keys::NODE_POOL.to_owned(), pool.name.to_string());
    labels.insert(pool.spec.node_class.label_key(), pool.spec.node_class.name.clone());
    labels
}

/// All labels that the provider decides, and those among them that a site must settle.
fn provider_keys<'a>(basis: &Basis<'a>, catalog: &'a Catalog) -> (BTreeSet<&'a str>, Vec<&'a str>) {
    let stable = |key: &&'a str| canonical(catalog, key);
    let wanted: BTreeSet<_> = basis.vocabulary.wanted.keys().map(stable).collect();
    let topology: BTreeSet<_> = basis.vocabulary.topology_keys.iter().map(stable).collect();
    let mut provided: BTreeSet<_> = catalog.well_known_labels.iter().map(String::as_str).collect();
    let mut site_keys = BTreeSet::new();
    for kind in &catalog.instance_types {
        site_keys.extend(kind.offerings.iter().flat_map(|offering| offering.labels.keys()).map(String::as_str));
        for (key, values) in &kind.labels {
            provided.insert(key);
            if topology.contains(key.as_str()) || (values.len() > 1 && wanted.contains(key.as_str())) {
                site_keys.insert(key);
            }
        }
    }
    provided.extend(site_keys.iter().chain(&keys::WELL_KNOWN));
    (provided, site_keys.into_iter().collect())
}

fn min_values<'a>(
    catalog: &Catalog,
    key: &'a str,
    rules: &[&Requirement],
    provided: &BTreeSet<&str>,
) -> Option<MinValues<'a>> {
    let least = rules.iter().filter_map(|rule| rule.min_values).max().filter(|_| provided.contains(key))? as usize;
    let mut known = Interner::default();
    let values = catalog.instance_types.iter().map(|kind| {
        let all = kind.offerings.iter().flat_map(|offering| values_of(kind, offering, key));
        let allowed: BTreeSet<_> = all.filter(|value| rules.iter().all(|rule| rule.allows(Some(value)))).collect();
        allowed.into_iter().map(|value| known.intern(value)).collect()
    });
    Some(MinValues { key, least, values: values.collect() })
}
