//! Writes a new node as a NodeClaim that leaves the cloud as much choice as is safe.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;
use tenon_model::{Choice, Labels, Launch, Operator, Requirement, Resources, keys};

use crate::bits::Bits;
use crate::snapshot::amounts::{Dimensions, fits};
use crate::snapshot::labels::canonical;
use crate::snapshot::market::{KindCache, Offer, PREMIUM, Pool, Purchase, Site};
use crate::snapshot::reach::Reach;
use crate::state::State;

/// EC2 Fleet takes no more.
const MOST_TYPES: usize = 60;
/// With fewer types to pick from, a spot node would be among the cheapest, and the soonest to be taken back.
pub(crate) const SPOT_CHOICE: usize = 15;
/// The CRD takes no more.
const MOST_REQUIREMENTS: usize = 100;

/// How much choice a launch leaves. Prices are multiples of that of the offer which it was planned as.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms<'t> {
    /// The dearest type to list.
    pub premium: f64,
    /// The dearest offering of any listed type to allow, in whichever zone and capacity type.
    pub cap: Option<f64>,
    pub most_types: usize,
    /// Topologies in which it must stay where it is, whatever its pods.
    pub pinned: &'t [usize],
}

impl Default for Terms<'_> {
    fn default() -> Self {
        Self { premium: PREMIUM, cap: None, most_types: MOST_TYPES, pinned: &[] }
    }
}

/// The launches for the new nodes from index `first` on. Larger alternatives draw on `spare`: what is left of the
/// quotas once every node has been paid for.
pub(crate) fn launches(state: &State, first: usize, terms: Terms, spare: &mut [i64]) -> Vec<Launch> {
    // It reads the whole log, and most moves launch nothing.
    let crowded = LazyCell::new(|| state.crowded_spreads());
    state
        .bought(first)
        .map(|(node, purchase)| Draft::new(state, node, purchase, terms, &crowded).launch(spare))
        .collect()
}

struct Draft<'d> {
    state: &'d State<'d>,
    node: usize,
    purchase: &'d Purchase,
    terms: Terms<'d>,
    pool: &'d Pool<'d>,
    site: &'d Site<'d>,
    fits: SmallVec<[usize; 4]>,
    /// The topologies in which it must stay where it is.
    pinned: SmallVec<[usize; 4]>,
    /// The nodes of spreads that it must not come to be among.
    shunned: Vec<&'d Reach<'d>>,
}

impl<'d> Draft<'d> {
    fn new(
        state: &'d State<'d>,
        node: usize,
        purchase: &'d Purchase,
        terms: Terms<'d>,
        crowded: &BTreeSet<usize>,
    ) -> Self {
        let (snapshot, market) = (state.snapshot, &state.snapshot.market);
        let (mut fits, mut pinned) = (SmallVec::new(), state.frozen_topologies().collect::<SmallVec<_>>());
        pinned.extend_from_slice(terms.pinned);
        for class in state.nodes[node].assignments.iter().map(|assignment| &snapshot.classes[assignment.class]) {
            fits.extend((!fits.contains(&class.fit)).then_some(class.fit));
            snapshot.topologies_of(class).for_each(|it| pinned.extend((!pinned.contains(&it)).then_some(it)));
        }
        let site = &market.sites[purchase.site];
        let reaches = crowded.iter().filter_map(|group| Some(&snapshot.reaches[snapshot.groups[*group].eligible?]));
        let is_outside =
            |it: &&Reach| !market.kinds_within(site, it, &mut KindCache::default()).has(market.offer(purchase).kind);
        Self {
            shunned: reaches.filter(is_outside).collect(),
            state,
            node,
            purchase,
            terms,
            pool: market.pool_of(purchase.site),
            site,
            fits,
            pinned,
        }
    }

    fn launch(&self, spare: &mut [i64]) -> Launch {
        let snapshot = self.state.snapshot;
        let (kinds, varied) = self.kinds(spare);
        let listed: Bits = kinds.iter().copied().collect();
        let (narrowed, sites) = self.sites(&listed);
        let offers =
            sites.iter().filter_map(|site| snapshot.market.sites[*site].offers.iter().find(|it| listed.has(it.kind)));
        let own = snapshot.market.offer(self.purchase);
        let expected = offers.fold(own, |best, offer| if offer.price < best.price { offer } else { best });

        let types = &self.pool.catalog.instance_types;
        let mut max_capacity = types[own.kind].capacity.clone();
        kinds.iter().filter(|kind| **kind != own.kind).for_each(|kind| max_capacity.raise_to(&types[*kind].capacity));
        let mut pods: Vec<_> =
            self.state.nodes[self.node].assignments.iter().map(|assignment| assignment.pod).collect();
        pods.sort_unstable();
        let chosen = self.site.chosen.iter();
        let drivers = Some(Vec::from_iter(self.drivers(own)).join(",")).filter(|drivers| !drivers.is_empty());
        let drivers = drivers.map(|drivers| (keys::REQUESTED_DRIVERS.to_owned(), drivers));
        Launch {
            pool: self.pool.source.name.clone(),
            pool_generation: self.pool.source.generation,
            requirements: self.requirements(&kinds, narrowed, varied),
            labels: chosen.filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?))).collect(),
            requests: self.requests(own, &kinds),
            max_capacity,
            expected: Choice {
                instance_type: types[expected.kind].name.clone(),
                zone: expected.source.zone().to_owned(),
                capacity_type: expected.source.capacity_type().to_owned(),
                price: expected.source.price + self.pool.node_cost,
            },
            pods: pods.into_iter().map(|pod| snapshot.pods[pod].pod.reference()).collect(),
            slots: Vec::new(),
            min_values_relaxed: !varied || snapshot.market.too_few_places(self.pool, sites.iter().copied()).is_some(),
            annotations: self.overlay_annotations(&kinds).into_iter().chain(self.choice()).chain(drivers).collect(),
        }
    }

    /// What it was planned as, what that beat, and what would have been cheaper.
    fn choice(&self) -> impl Iterator<Item = (String, String)> {
        let (snapshot, market) = (self.state.snapshot, &self.state.snapshot.market);
        let name = |it: &Offer| &self.pool.catalog.instance_types[it.kind].name;
        let describe = |it: &Offer| format!("{} {} at ${:.3}/h", it.source.capacity_type(), name(it), it.source.price);
        let commitment = self.site.commitment.map(|at| market.prepaid.commitments.0[at].name.to_string());
        let mut text = format!("planned as {}", describe(market.offer(self.purchase)));
        text.extend(commitment.iter().map(|name| format!(", which commitment {name} pays for")));
        let next = self.site.offers[self.purchase.offer + 1..].iter().find(|it| self.runs_on(self.purchase.site, it));
        text.extend(next.map(|it| format!("; the next that holds its pods is {}", describe(it))));
        let sites = self
            .pool
            .sites_beside(self.purchase.site)
            .filter(|at| snapshot.same_domains(&self.pinned, *at, self.purchase.site));
        let is_missed = |at: usize, it: &Offer| it.price < self.purchase.price && self.runs_on(at, it);
        let missed = sites.flat_map(|at| market.sites[at].withheld.iter().filter(move |it| is_missed(at, it)));
        if let Some(cheapest) = missed.clone().min_by(|a, b| a.price.total_cmp(&b.price)) {
            text += &format!(
                "; {} cheaper offerings were sold out, from {} in {}",
                missed.count(),
                describe(cheapest),
                cheapest.source.zone()
            );
        }
        [(keys::CHOICE, Some(text)), (keys::COMMITMENT, commitment)]
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
    }

    fn overlay_annotations(&self, kinds: &[usize]) -> Labels {
        let (catalog, mut annotations) = (self.pool.catalog, Labels::new());
        let overlaid = || kinds.iter().filter_map(|kind| catalog.overlaid.get(kind));
        if overlaid().any(|it| !it.list_prices.is_empty()) {
            annotations.insert(keys::PRICE_OVERLAID.into(), "true".into());
        }
        let least = |name| kinds.iter().map(|kind| catalog.instance_types[*kind].allocatable.get(name)).min();
        let names = overlaid().flat_map(|it| &it.resources);
        let capacity: Resources = names.map(|name| (name, least(name).unwrap_or(0))).collect();
        if !capacity.is_empty() {
            annotations.insert(keys::CAPACITY_OVERLAID.into(), "true".into());
            annotations.insert(keys::OVERLAY_CAPACITY.into(), capacity.to_string());
        }
        annotations
    }

    /// Whether the provider, which knows of no overlay, would prefer an offer that is dearer than the planned one.
    fn is_decoy(&self, offer: &Offer) -> bool {
        let catalog = self.pool.catalog;
        let list_price = |offer: &Offer| {
            let at = catalog.instance_types[offer.kind].offerings.iter().position(|it| std::ptr::eq(it, offer.source));
            at.and_then(|at| catalog.overlaid.get(&offer.kind)?.list_prices.get(&at).copied())
                .unwrap_or(offer.source.price)
        };
        !catalog.overlaid.is_empty()
            && offer.price > self.purchase.price
            && list_price(offer) <= list_price(self.state.snapshot.market.offer(self.purchase))
    }

    fn runs_on(&self, site: usize, offer: &Offer) -> bool {
        let (load, market) = (&self.state.nodes[self.node].load, &self.state.snapshot.market);
        fits(&load.used, &offer.room)
            && self.fits.iter().all(|fit| self.state.snapshot.kinds(*fit)[site].has(offer.kind))
            && (load.claims.is_empty()
                || (market.holds(offer.stock, &load.claims, None)
                    && self.drivers(offer) == self.drivers(market.offer(self.purchase))))
    }

    /// The DRA drivers that its pods need on an offer. The claim names them before the cloud has picked a type.
    fn drivers(&self, offer: &Offer) -> BTreeSet<String> {
        let (kind, claims) = (&self.pool.catalog.instance_types[offer.kind], &self.state.nodes[self.node].load.claims);
        self.state.snapshot.market.devices.iter().flat_map(|it| it.drivers(offer.stock, kind, claims)).collect()
    }

    fn is_cheap_enough(&self, offer: &Offer) -> bool {
        self.terms.cap.is_none_or(|cap| offer.price <= self.purchase.price * cap) && !self.is_decoy(offer)
    }

    fn opens_no_domain(&self, site: usize, offer: &Offer) -> bool {
        let counts = |topology: usize| self.state.snapshot.topologies[topology].kinds[site].has(offer.kind);
        self.state.frozen_topologies().all(|topology| !counts(topology) || self.state.is_populated(topology, site))
            && !self.shunned.iter().any(|reach| {
                let market = &self.state.snapshot.market;
                market.kinds_within(&market.sites[site], reach, &mut KindCache::default()).has(offer.kind)
            })
    }

    /// The least that its pods would cost on demand, whether or not the pool allows that.
    fn on_demand_price(&self) -> f64 {
        let suitable = self.site.offers.iter().chain(self.site.withheld.iter());
        let suitable = suitable.filter(|offer| self.runs_on(self.purchase.site, offer));
        let offerings = suitable.flat_map(|offer| &self.pool.catalog.instance_types[offer.kind].offerings);
        let on_demand = offerings.filter(|it| it.available && it.capacity_type() == keys::ON_DEMAND);
        on_demand.map(|it| it.price + self.pool.node_cost).fold(f64::INFINITY, f64::min)
    }

    /// The types to list, and whether they meet `minValues`.
    fn kinds(&self, spare: &mut [i64]) -> (Vec<usize>, bool) {
        let market = &self.state.snapshot.market;
        self.purchase.draw(spare, -1);
        let usable = |it: &&Offer| self.runs_on(self.purchase.site, it) && market.can_afford(self.site, it, spare);
        let offers = &self.site.offers[self.purchase.offer..];
        let (mut kinds, mut varied) = (vec![offers[0].kind], true);
        if !self.pool.min_values.is_empty() {
            let (needed, enough) = self.pool.vary(offers.iter().filter(usable).map(|offer| offer.kind));
            kinds.extend(needed.into_iter().filter(|kind| *kind != offers[0].kind));
            varied = enough;
        }
        // A cost for each node would let in any prepaid type at all.
        let fixed = if self.site.commitment.is_some() { self.pool.node_cost } else { 0.0 };
        let (mut ceiling, mut least) = (fixed + (self.purchase.price - fixed) * self.terms.premium, 0);
        let within_premium = ceiling;
        if offers[0].source.capacity_type() == keys::SPOT {
            let cap = self.terms.cap.map_or(f64::INFINITY, |cap| self.purchase.price * cap);
            (ceiling, least) = (self.on_demand_price().min(cap), SPOT_CHOICE);
        }
        for offer in offers.iter().take_while(|offer| offer.price <= ceiling).filter(usable) {
            if kinds.len() < if offer.price <= within_premium { self.terms.most_types } else { least }
                && !kinds.contains(&offer.kind)
                && !self.is_decoy(offer)
                && self.opens_no_domain(self.purchase.site, offer)
            {
                kinds.push(offer.kind);
            }
        }
        for limit in &self.pool.limits {
            spare[limit.quota] -= kinds.iter().map(|kind| limit.charges[*kind]).max().unwrap_or(0);
        }
        self.site.reservation.iter().for_each(|quota| spare[*quota] -= 1);
        if let Some(quota) = self.site.commitment {
            spare[quota] -= offers.iter().filter(|it| kinds.contains(&it.kind)).map(|it| it.prepaid).max().unwrap_or(0);
        }
        (kinds, varied)
    }

    /// The requirements that keep the node away from sites that will not do, and the sites that remain.
    ///
    /// Requirements can only describe a product of values, so this starts from the node's own site and adds one value
    /// at a time for as long as the product holds no unfit site.
    fn sites(&self, listed: &Bits) -> (Vec<Requirement>, Vec<usize>) {
        let (snapshot, all) = (self.state.snapshot, &self.state.snapshot.market.sites);
        let (mut fit, mut unfit) = (Vec::new(), Vec::new());
        let beside = self.pool.sites_beside(self.purchase.site);
        // A site and its prepaid twins are one place to the cloud.
        let has_twin = |site: &Site| {
            all[beside.clone()].iter().any(|it| it.commitment == self.site.commitment && it.values == site.values)
        };
        let shuns_spot = !self.site.is_spot() && snapshot.floors.iter().any(|it| *it.pool == self.pool.source.name);
        for at in beside.clone() {
            let site = &all[at];
            if site.commitment != self.site.commitment && has_twin(site) {
                continue;
            }
            let count = listed.iter().filter(|kind| site.kinds.has(*kind)).count();
            let mut offers =
                site.offers.iter().chain(site.withheld.iter()).filter(|it| listed.has(it.kind)).take(count);
            let will_do = (site.reservation, site.commitment) == (self.site.reservation, self.site.commitment)
                && !(shuns_spot && site.is_spot())
                && snapshot.same_domains(&self.pinned, at, self.purchase.site)
                && offers.all(|offer| {
                    self.is_cheap_enough(offer) && self.runs_on(at, offer) && self.opens_no_domain(at, offer)
                });
            if count > 0 {
                if will_do || at == self.purchase.site { &mut fit } else { &mut unfit }.push(at);
            }
        }
        // An `In` list cannot allow a label's absence, so such a label is either absent or left open.
        let mut allowed: Vec<Option<Vec<Option<&str>>>> = self.site.values.iter().map(|it| Some(vec![*it])).collect();
        let admits = |allowed: &[Option<Vec<Option<&str>>>], site: &usize| {
            allowed
                .iter()
                .zip(&all[*site].values)
                .all(|(list, value)| list.as_ref().is_none_or(|it| it.contains(value)))
        };
        for key in 0..allowed.len() {
            let mut list = allowed[key].take().unwrap_or_default();
            let in_the_way: Vec<_> =
                unfit.iter().filter(|it| admits(&allowed, it)).map(|it| all[*it].values[key]).collect();
            if in_the_way.is_empty() {
                continue;
            }
            for value in fit.iter().map(|site| all[*site].values[key]) {
                if value.is_some() && list[0].is_some() && !list.contains(&value) && !in_the_way.contains(&value) {
                    list.push(value);
                }
            }
            allowed[key] = Some(list);
        }
        fit.retain(|site| admits(&allowed, site));
        let narrowed = self.pool.site_keys.iter().zip(allowed).filter_map(|(key, list)| Some(one_of(key, &list?)));
        (narrowed.collect(), fit)
    }

    fn requirements(&self, kinds: &[usize], mut narrowed: Vec<Requirement>, varied: bool) -> Vec<Requirement> {
        let (catalog, source) = (self.pool.catalog, self.pool.source);
        narrowed.retain(|requirement| requirement.key != keys::INSTANCE_TYPE);
        let names = kinds.iter().map(|kind| catalog.instance_types[*kind].name.as_str());
        narrowed.push(Requirement::new(keys::INSTANCE_TYPE, Operator::In, names));
        narrowed.extend(self.site.chosen.iter().map(|(key, value)| one_of(key, &[value.as_deref()])));
        // The provider reads requirements, not labels, so a template label that it also sets must be among them.
        for (key, value) in &source.labels {
            let provided = self.pool.site_keys.contains(&key.as_str())
                || catalog.instance_types[kinds[0]].labels.contains_key(key);
            if provided && key != keys::INSTANCE_TYPE {
                narrowed.retain(|requirement| requirement.key != *key);
                narrowed.push(one_of(key, &[Some(value)]));
            }
        }

        let mut all = Vec::new();
        for own in &source.spec.requirements {
            match narrowed.iter_mut().find(|narrow| narrow.key == canonical(catalog, &own.key)) {
                Some(narrow) if narrow.operator == Operator::In => {
                    narrow.min_values =
                        narrow.min_values.max(own.min_values.map(|it| it.min(narrow.values.len() as u32)));
                }
                Some(_) => {}
                None => all.push(own.clone()),
            }
        }
        if !varied {
            let reached = self.pool.min_values.iter().map(|rule| {
                let values: Bits = kinds.iter().flat_map(|kind| rule.values[*kind].iter().copied()).collect();
                (rule.key, values.iter().count().max(1) as u32)
            });
            let reached: BTreeMap<_, _> = reached.collect();
            for requirement in all.iter_mut().chain(&mut narrowed) {
                let most = reached.get(canonical(catalog, &requirement.key)).copied().unwrap_or(u32::MAX);
                requirement.min_values = requirement.min_values.map(|least| least.min(most));
            }
        }
        if all.len() + narrowed.len() > MOST_REQUIREMENTS {
            // The list of types implies what the pool asks of a type's own labels.
            let is_implied = |key: &str| {
                let single =
                    |kind: &usize| catalog.instance_types[*kind].labels.get(key).is_none_or(|it| it.len() == 1);
                !self.pool.site_keys.contains(&key) && kinds.iter().all(single)
            };
            all.retain(|own| own.min_values.is_some() || !is_implied(canonical(catalog, &own.key)));
            narrowed.retain(|narrow| !self.site.chosen.contains_key(narrow.key.as_str()));
        }
        all.append(&mut narrowed);
        all
    }

    fn requests(&self, offer: &Offer, kinds: &[usize]) -> Resources {
        let used = &self.state.nodes[self.node].load.used;
        let names = self.state.snapshot.dimensions.resources.iter().enumerate();
        let amounts =
            names.map(|(at, name)| (*name, used[at] + self.pool.allocatable[offer.kind][at] - offer.room[at]));
        // A provider refuses a type that lacks a resource, and one that devices stand for is not the type's.
        let is_listed = |name| {
            Dimensions::USUAL.contains(&name)
                || kinds.iter().all(|kind| self.pool.catalog.instance_types[*kind].allocatable.get(name) > 0)
        };
        amounts.filter(|(name, amount)| *amount > 0 && is_listed(name)).collect()
    }
}

fn one_of(key: &str, values: &[Option<&str>]) -> Requirement {
    let operator = if values.contains(&None) { Operator::DoesNotExist } else { Operator::In };
    Requirement::new(key, operator, values.iter().flatten().copied())
}
