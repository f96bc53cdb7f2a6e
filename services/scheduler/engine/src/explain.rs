//! Why a pod gets no node, in a user's words.
//!
//! For each pool, the rules are applied one after another to its offers, and the rule that leaves none is named.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenon_devices::DemandId;
use tenon_model::{
    Brake, CPU, Cause, NODES, NodeTerm, Requirement, SchedulerRejection, Unschedulable, cause, quantity,
};

use crate::bits::Bits;
use crate::snapshot::Class;
use crate::snapshot::amounts::fits;
use crate::snapshot::by_site::BySite;
use crate::snapshot::groups::{Members, Role, Rule};
use crate::snapshot::labels::{canonical, values_of};
use crate::snapshot::market::{KindCache, Offer, Pool};
use crate::snapshot::reach::Reach;
use crate::state::{Place, Rigor, State};

/// How many values or pools a reason spells out.
const MOST_LISTED: usize = 12;

pub(crate) fn explain(state: &State, mut pods: Vec<usize>) -> Vec<Unschedulable> {
    let snapshot = state.snapshot;
    pods.sort_unstable();
    let (mut by_class, mut by_reason) = (FxHashMap::default(), BTreeMap::<Vec<Cause>, Vec<_>>::new());
    for movable in pods.into_iter().map(|pod| &snapshot.pods[pod]) {
        let class = snapshot.bare(movable.class);
        let causes = match &movable.obstacle {
            Some(obstacle) => vec![Cause::clone(obstacle)],
            None => by_class.entry(class).or_insert_with(|| causes(state, &snapshot.classes[class])).clone(),
        };
        by_reason.entry(causes).or_default().push(movable.pod.reference());
    }
    let pools = snapshot.input.cluster.pools.len();
    let group = |(causes, pods): (Vec<Cause>, _)| {
        let mut parts: Vec<_> = causes.iter().map(Cause::to_string).collect();
        if causes.len() == MOST_LISTED && pools > MOST_LISTED {
            parts.push(format!("{} more pools cannot run it either", pools - MOST_LISTED));
        }
        Unschedulable { pods, reason: parts.join(". "), causes }
    };
    let mut groups: Vec<_> = by_reason.into_iter().map(group).collect();
    groups.sort_by(|a, b| a.reason.cmp(&b.reason));
    groups
}

fn causes(state: &State, class: &Class) -> Vec<Cause> {
    let market = &state.snapshot.market;
    let active = market.pools.iter().map(|pool| {
        let mut sites: Vec<_> = pool.sites_for(&state.snapshot.reaches[state.snapshot.fits[class.fit].reach]).collect();
        if sites.is_empty() {
            sites.extend(pool.sites.clone());
        }
        let offers = sites.into_iter().flat_map(|at| {
            let site = &market.sites[at];
            site.offers.iter().map(move |it| (at, it, true)).chain(site.withheld.iter().map(move |it| (at, it, false)))
        });
        let mut inquiry =
            Inquiry { state, class, pool, name: &pool.source.name, offers: offers.collect(), meant: false };
        let fallback = || {
            cause!(
                NoSuitableNode,
                "pool {pool} has no node that suits it and the pods around it",
                pool = pool.source.name
            )
        };
        let why = inquiry.run().err().unwrap_or_else(fallback);
        (inquiry.meant, why.with("pool", &pool.source.name))
    });
    // An event has room for only so much, and pools that the pod never asked for are the least of its troubles.
    let (meant, others): (Vec<_>, Vec<_>) = active.partition(|(meant, _)| *meant);
    let idle = market.idle_pools.iter().map(|(pool, cause)| {
        (true, cause.clone().reworded(|why| format!("pool {} {why}", pool.name)).with("pool", &pool.name))
    });
    let mut all: Vec<_> = meant.into_iter().chain(idle).chain(others).map(|(_, why)| why).take(MOST_LISTED).collect();
    all.extend(all.is_empty().then(|| cause!(NoNodePool, "no node has room for it, and there is no NodePool")));
    all
}

struct Inquiry<'i> {
    state: &'i State<'i>,
    class: &'i Class,
    pool: &'i Pool<'i>,
    name: &'i str,
    /// What is still in the running: the site, the offer, and whether it is for sale.
    offers: Vec<(usize, &'i Offer<'i>, bool)>,
    /// The pool's taints and labels suit the pod.
    meant: bool,
}

impl<'i> Inquiry<'i> {
    fn run(&mut self) -> Result<(), Cause> {
        let (state, class, name) = (self.state, self.class, self.name);
        let snapshot = state.snapshot;
        let reach = &snapshot.reaches[snapshot.fits[class.fit].reach];
        if let Some(taint) = self.pool.source.spec.taints.iter().find(|taint| reach.is_barred_by(taint)) {
            return Err(cause!(TaintNotTolerated, "does not tolerate the taint {taint} of pool {name}", taint));
        }
        if self.offers.is_empty() {
            return Err(cause!(NoInstanceType, "no instance type meets the requirements of pool {name}"));
        }
        for terms in &reach.clauses {
            match &terms[..] {
                [term] if term.fields.is_empty() && !term.labels.is_empty() => {
                    term.labels.iter().try_for_each(|requirement| self.require(requirement))?;
                }
                _ => self.keep_matching(terms, |_| {
                    cause!(
                        SelectorNotMet,
                        "needs {selector}, which no new node of pool {name} has",
                        selector = alternatives(terms)
                    )
                })?,
            }
        }
        self.meant = true;
        if let Some(SchedulerRejection { message, retry, .. }) = reach.rejection_in(name) {
            return Err(cause!(
                SchedulerRejected,
                "kube-scheduler refused it a new node of pool {name} (it said \"{message}\"; next try at {retry:.0})",
                message,
                retry
            ));
        }
        if let Some(seen) = self.pool.undeclared_taints
            && let Some(taint) = seen.taints.iter().find(|taint| reach.is_barred_by(taint))
        {
            return Err(cause!(
                UndeclaredTaintExists,
                "does not tolerate the taint {taint}, which the last node of pool {name} joined with and kept, though \
                 the pool does not declare it (next try at {until:.0})",
                taint,
                until = seen.until
            ));
        }
        if let Some(Brake { message, until, .. }) = reach.brake_in(name) {
            return Err(cause!(
                PurchaseBraked,
                "pool {name} buys nothing more for it before {until:.0}, because {message}",
                until
            ));
        }
        let (market, sites) = (&snapshot.market, self.offers.iter().map(|(site, ..)| *site));
        if let Some((rule, found)) = market.too_few_places(self.pool, sites).filter(|_| !class.waives_min_values) {
            let (least, key) = (rule.least, rule.key);
            return Err(cause!(
                MinValuesNotMet,
                "pool {name} asks for {least} values of {key} (minValues); it can use only {found}",
                key,
                least,
                found
            ));
        }
        if let Some(demand) = class.demand {
            self.keep(|_, offer, _| market.holds(offer.stock, &[(demand, 1)], None), |it| it.lacks_devices(demand))?;
        }
        self.keep(
            |site, offer, _| snapshot.kinds(class.fit)[site].has(offer.kind),
            |_| {
                cause!(
                    DaemonSetConflict,
                    "its host ports or pod affinity rules conflict with the DaemonSets on every node of pool {name}"
                )
            },
        )?;
        self.keep(|_, offer, _| fits(&class.requests, &offer.room), Self::too_large)?;
        if let Some(role) = class
            .local
            .iter()
            .find(|role| role.obeys && role.rule == Rule::Together && !snapshot.has_daemons[role.group])
            && !state.local_allows(&Default::default(), Place::Site(0), class, Rigor::KnownDomains)
        {
            let pods = self.members(role);
            return Err(cause!(
                TopologyNotMet,
                "must share a node with {pods}; no such node has room, and a new one of pool {name} has no such pod"
            ));
        }
        let objection = |site: usize| state.wide_objection(Place::Site(site), class, Rigor::KnownDomains);
        self.keep(
            |site, _, _| objection(site).is_none(),
            |this| {
                let roles = this.offers.iter().filter_map(|(site, ..)| objection(*site));
                let roles: BTreeMap<_, _> = roles.map(|role| (role.group, role)).collect();
                let why = roles.values().map(|role| this.topology(role)).collect::<Vec<_>>().join(", and ");
                cause!(TopologyNotMet, "{why}")
            },
        )?;
        self.keep(
            |site, _, _| state.may_buy_at(site),
            |_| {
                cause!(
                    TopologyNotMet,
                    "a node of pool {name} would open a domain that upsets the topology spread of other pods"
                )
            },
        )?;
        self.keep(|_, _, for_sale| for_sale, Self::sold_out)?;
        let reserved = |site: usize| snapshot.market.sites[site].reservation;
        self.keep(
            |site, _, _| reserved(site).is_none_or(|quota| state.quotas[quota] > 0),
            |_| cause!(ReservationsUsedUp, "the capacity reservations of pool {name} that suit it are used up"),
        )?;
        for limit in &self.pool.limits {
            let left = state.quotas[limit.quota];
            self.keep(|_, offer, _| limit.charges[offer.kind] <= left, |this| {
                let (resource, most) = (limit.resource, this.pool.source.limits.get(limit.resource));
                let least = this.offers.iter().map(|(_, offer, _)| limit.charges[offer.kind]).min().unwrap_or(0);
                let [most, used, least] = [most, most.saturating_sub(left), least].map(|it| quantity::format(resource, it));
                match resource {
                    NODES => cause!(LimitReached, "pool {name} is at its limit of {most} nodes (limits.nodes), with {used} in use or planned", resource, limit = most, used),
                    _ => cause!(LimitReached, "pool {name} would exceed its limit of {most} {resource} (limits.{resource}): {used} in use or \
                         planned, and the smallest type that fits has {least}", resource, limit = most, used),
                }
            })?;
        }
        self.too_few_values()
    }

    /// Drops the offers that fail a test, or says why if that is all of them.
    fn keep(
        &mut self,
        test: impl Fn(usize, &Offer, bool) -> bool,
        why: impl FnOnce(&Self) -> Cause,
    ) -> Result<(), Cause> {
        if !self.offers.iter().any(|(site, offer, for_sale)| test(*site, offer, *for_sale)) {
            return Err(why(self));
        }
        self.offers.retain(|(site, offer, for_sale)| test(*site, offer, *for_sale));
        Ok(())
    }

    fn keep_matching(&mut self, terms: &[NodeTerm], why: impl FnOnce(&Self) -> Cause) -> Result<(), Cause> {
        let (market, mut cache) = (&self.state.snapshot.market, KindCache::default());
        let reach = Reach { clauses: vec![terms.to_vec()], ..Reach::default() };
        let kinds = BySite::new(market.within(self.pool, &reach, &mut cache), Bits::default());
        self.keep(|site, offer, _| kinds[site].has(offer.kind), why)
    }

    fn require(&mut self, requirement: &Requirement) -> Result<(), Cause> {
        self.keep_matching(&[NodeTerm { labels: vec![requirement.clone()], fields: Vec::new() }], |this| {
            match this.values(&requirement.key) {
                values if values.is_empty() => {
                    cause!(
                        SelectorNotMet,
                        "needs {requirement}; pool {pool} does not set that label",
                        selector = requirement,
                        pool = this.name
                    )
                }
                values => cause!(
                    SelectorNotMet,
                    "needs {requirement}; pool {pool} offers {values}",
                    selector = requirement,
                    pool = this.name,
                    values
                ),
            }
        })
    }

    /// The values that the remaining offers have for a label.
    fn values(&self, key: &str) -> String {
        let (market, catalog) = (&self.state.snapshot.market, self.pool.catalog);
        let value = |(site, offer, _): &(usize, &'i Offer, bool)| {
            let own = || values_of(&catalog.instance_types[offer.kind], offer.source, canonical(catalog, key)).first();
            market.label(&market.sites[*site], key).unwrap_or_else(|| own().map(String::as_str))
        };
        let values: BTreeSet<_> = self.offers.iter().filter_map(value).collect();
        let listed = values.iter().take(MOST_LISTED).copied().collect::<Vec<_>>().join(", ");
        if values.len() > MOST_LISTED { format!("{listed} and {} more", values.len() - MOST_LISTED) } else { listed }
    }

    fn lacks_devices(&self, demand: DemandId) -> Cause {
        let (pool, mut nearest) = (self.name, None::<(usize, _, _)>);
        let Some(devices) = &self.state.snapshot.market.devices else { return Cause::default() };
        for (_, offer, _) in &self.offers {
            let kind = &self.pool.catalog.instance_types[offer.kind];
            match devices.refusal(offer.stock, demand) {
                Ok((found, _)) if nearest.as_ref().is_some_and(|(most, ..)| found <= *most) => {}
                Ok((found, words)) => nearest = Some((found, words, kind)),
                Err(error) => {
                    let kind = &kind.name;
                    return cause!(DeviceSelectorInvalid, "on type {kind} of pool {pool}, {error}", error);
                }
            }
        }
        let Some((found, words, kind)) = nearest else { return Cause::default() };
        let source = if devices.learnt(Some(pool), kind).is_empty() { "" } else { ", by what its last node published" };
        match found {
            0 => {
                cause!(DevicesNotOffered, "no type in pool {pool} has the devices that it claims: at best one {words}")
            }
            _ => cause!(
                DevicesNotOffered,
                "no type in pool {pool} has the devices that it claims: {kind} {words}{source}",
                kind = kind.name
            ),
        }
    }

    fn too_large(&self) -> Cause {
        let (dimensions, need, name) = (&self.state.snapshot.dimensions, &self.class.requests, self.name);
        let need = &need[..need.len() - dimensions.devices.len()];
        let number = |at: usize, amount: i64| match dimensions.resources.get(at) {
            Some(resource) => quantity::format(resource, amount.max(0)),
            None => amount.to_string(),
        };
        let amount = |at: usize| match dimensions.resources.get(at) {
            Some(&CPU) => format!("{} CPU", number(at, need[at])),
            Some(resource) => format!("{} {resource}", number(at, need[at])),
            None => format!("{} volumes of {} attached", need[at], dimensions.drivers[at - dimensions.resources.len()]),
        };
        for (at, needed) in need.iter().enumerate() {
            let largest = self.offers.iter().map(|(_, offer, _)| offer).max_by_key(|offer| offer.room[at]);
            if let Some(largest) = largest.filter(|largest| largest.room[at] < *needed) {
                let (allocatable, kind) = (self.pool.allocatable[largest.kind][at], largest.kind);
                let listed =
                    dimensions.resources.get(at).map(|it| self.pool.catalog.instance_types[kind].allocatable.get(it));
                let after = [
                    if largest.room[at] < allocatable { " after DaemonSets" } else { "" },
                    if Some(allocatable) < listed { ", by what the pool's nodes have had for pods" } else { "" },
                ]
                .concat();
                return match largest.room[at] {
                    _ if *needed == 0 => cause!(PodTooLarge, "the DaemonSets do not fit on any type in pool {name}"),
                    0 if after.is_empty() => {
                        cause!(
                            PodTooLarge,
                            "needs {request}; no type in pool {name} that suits it has any",
                            request = amount(at)
                        )
                    }
                    room => {
                        cause!(
                            PodTooLarge,
                            "needs {request}; the largest type in pool {name} has {largest}{after}",
                            request = amount(at),
                            largest = number(at, room)
                        )
                    }
                };
            }
        }
        let scarce = (0..need.len()).filter(|at| self.offers.iter().any(|(_, offer, _)| offer.room[*at] < need[*at]));
        cause!(
            PodTooLarge,
            "needs {request}; no type in pool {name} has all of that",
            request = scarce.map(amount).collect::<Vec<_>>().join(" and ")
        )
    }

    fn sold_out(&self) -> Cause {
        let (input, types) = (self.state.snapshot.input, &self.pool.catalog.instance_types);
        let closed = input.cluster.unavailable_offerings.values().filter(|unavailable| {
            unavailable.is_closed_to(&self.pool.source.spec.node_class, input.now)
                && self.offers.iter().any(|(_, offer, _)| unavailable.covers(&types[offer.kind], offer.source))
        });
        let unavailable = closed.min_by_key(|unavailable| unavailable.until).map(|unavailable| {
            format!(" (the cloud said \"{}\"; next try at {:.0})", unavailable.message, unavailable.until)
        });
        let shortages = self.pool.catalog.shortages.iter().map(|shortage| {
            let covers = |offer: &Offer| types[offer.kind].can_meet(offer.source, &shortage.scope, |_| true);
            (self.offers.iter().filter(|(_, offer, _)| covers(offer)).count(), shortage)
        });
        let widest = shortages.filter(|(covered, _)| *covered > 0).max_by_key(|(covered, _)| *covered);
        let said = unavailable.or(widest.map(|(_, shortage)| format!(" ({})", shortage.message))).unwrap_or_default();
        cause!(
            OfferingsUnavailable,
            "every offering of pool {pool} that suits it is unavailable{said}",
            pool = self.name
        )
    }

    fn too_few_values(&self) -> Result<(), Cause> {
        for rule in &self.pool.min_values {
            let at_site = self.offers.chunk_by(|a, b| a.0 == b.0).map(|offers| {
                let values: Bits = offers.iter().flat_map(|(_, it, _)| rule.values[it.kind].iter().copied()).collect();
                values.iter().count()
            });
            let (found, name, least, key) = (at_site.max().unwrap_or(0), self.name, rule.least, rule.key);
            if found < least {
                let within = if self.pool.limits.is_empty() { "" } else { " and are within its limits" };
                return Err(cause!(
                    MinValuesNotMet,
                    "pool {name} asks for {least} values of {key} (minValues); the types that fit{within} have {found}",
                    key,
                    least,
                    found
                ));
            }
        }
        Ok(())
    }

    fn topology(&self, role: &Role) -> String {
        let snapshot = self.state.snapshot;
        let key = snapshot.groups[role.group].topology.map_or("", |topology| snapshot.topologies[topology].key);
        let (name, pods, values) = (self.name, self.members(role), self.values(key));
        match role.rule {
            _ if values.is_empty() => {
                format!("needs a node with the topology label {key}, which pool {name} does not set")
            }
            Rule::Spread { max_skew, min_domains } => {
                let domains = if min_domains > 1 { format!(" with minDomains {min_domains}") } else { String::new() };
                format!(
                    "spreading {pods} over {key} would exceed maxSkew {max_skew}{domains} where pool {name} can launch ({values})"
                )
            }
            Rule::Apart if role.obeys => {
                format!("its anti-affinity to {pods} rules out each {key} where pool {name} can launch ({values})")
            }
            Rule::Apart => {
                format!(
                    "other pods' anti-affinity to {pods} rules out each {key} where pool {name} can launch ({values})"
                )
            }
            _ => format!("must share a {key} with {pods}, and there are none where pool {name} can launch ({values})"),
        }
    }

    fn members(&self, role: &Role) -> String {
        let requirements: Vec<_> = match self.state.snapshot.groups[role.group].members {
            Members::Live(_, selector) => selector.iter().flatten().collect(),
            Members::Matching(terms) => terms.iter().flat_map(|term| term.selector.iter().flatten()).collect(),
            Members::Clashing(port) => return format!("pods that use host port {}", port.port),
            Members::Claiming(claim) => return format!("the other pods that use ResourceClaim {claim}"),
            Members::Mounting(claim) => return format!("the other pods that mount {claim}"),
        };
        if requirements.is_empty() { "any pods".to_owned() } else { format!("pods with {}", all_of(requirements)) }
    }
}

fn all_of<'r>(requirements: impl IntoIterator<Item = &'r Requirement>) -> String {
    requirements.into_iter().map(Requirement::to_string).collect::<Vec<_>>().join(" and ")
}

fn alternatives(terms: &[NodeTerm]) -> String {
    let term = |term: &NodeTerm| match all_of(term.labels.iter().chain(&term.fields)) {
        text if text.is_empty() => "a match for an empty node selector term".to_owned(),
        text => text,
    };
    terms.iter().take(MOST_LISTED).map(term).collect::<Vec<_>>().join(" or ")
}
