//! Whether a pod may join a node or a domain: kube-scheduler's filters, on counts.

use super::{Load, Place, State};
use crate::snapshot::Class;
use crate::snapshot::groups::{Domain, Members, Role, Rule, Topology};
use crate::snapshot::market::{KindCache, Order, PREMIUM};

/// How much a place may take for granted. Each step is tried only for pods that the one before left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rigor {
    /// The place holds whichever pod is bound last, and whichever nodes join.
    AnyOrder,
    /// Spread counts only domains that have a node, and pods with a spread constraint are bound first.
    KnownDomains,
    /// Also, no other node joins, so spread over nodes may start from the emptiest one rather than from zero.
    KnownNodes,
}

impl State<'_> {
    /// Whether a node as it is has the labels, taints, room and devices for one more pod of a class.
    pub fn has_room(&self, node: usize, class: &Class) -> bool {
        let own = &self.nodes[node];
        let holds = |need: &[i64]| {
            need.iter()
                .zip(&own.load.used)
                .zip(self.room(node))
                .all(|((need, used), room)| *need == 0 || *need <= room.saturating_sub(*used))
        };
        own.open
            && if self.snapshot.dimensions.drivers.is_empty() {
                holds(&class.requests)
            } else {
                holds(&own.load.extra(class))
            }
            && match &own.purchase {
                None => self.snapshot.suits(class, node),
                // Room on the type that is expected says nothing of the others that minValues asks for.
                Some(it) => {
                    self.snapshot.market.pool_of(it.site).min_values.is_empty()
                        && self.snapshot.kinds(class.fit)[it.site].has(self.snapshot.market.offer(it).kind)
                }
            }
            && self.has_devices(node, class)
    }

    #[inline]
    pub fn has_devices(&self, node: usize, class: &Class) -> bool {
        let (own, market) = (&self.nodes[node], &self.snapshot.market);
        class.demand.is_none_or(|demand| match &own.purchase {
            Some(purchase) => market.holds(market.offer(purchase).stock, &own.load.claims, Some((demand, 1))),
            None => self.snapshot.host_holds(node, &own.load.claims, demand),
        })
    }

    /// Whether the pods of a node, which add up to `load`, let a pod of a class join them.
    pub fn local_allows(&self, load: &Load, place: Place, class: &Class, rigor: Rigor) -> bool {
        (rigor > Rigor::AnyOrder || load.headroom(class) > 0)
            && class.local.iter().all(|role| {
                let tally = load.tally(role.group);
                match role.rule {
                    Rule::Apart => !tally.repels(role),
                    Rule::Together if role.obeys => tally.members > 0 || self.needs_no_company(class, role, place),
                    Rule::Spread { max_skew, min_domains } if role.obeys => {
                        let excess = (tally.members + u32::from(role.counted)).saturating_sub(max_skew);
                        excess == 0
                            || (rigor == Rigor::KnownNodes && self.all_nodes_have(role.group, excess, min_domains))
                    }
                    _ => true,
                }
            })
    }

    /// Whether anti-affinity or a host port keeps a class off a node.
    pub fn repels(&self, node: usize, class: &Class) -> bool {
        let in_domain = |(role, topology): (&Role, usize)| match self.domain(topology, self.place(node)) {
            Domain::In(domain) => role.rule == Rule::Apart && self.tallies[role.group][domain as usize].repels(role),
            _ => false,
        };
        class.local.iter().any(|role| role.rule == Rule::Apart && self.nodes[node].load.tally(role.group).repels(role))
            || class.wide.iter().zip(self.snapshot.topologies_of(class)).any(in_domain)
    }

    /// The first of a class's roles that keeps it out of a place's domains.
    pub fn wide_objection<'c>(&self, place: Place, class: &'c Class, rigor: Rigor) -> Option<&'c Role> {
        let mut roles = class.wide.iter().zip(self.snapshot.topologies_of(class));
        let allows = |role: &Role, topology: usize| {
            let domain = match self.domain(topology, place) {
                Domain::In(domain) => domain as usize,
                Domain::Outside => return !role.obeys || role.rule == Rule::Apart,
                Domain::Unknown => return !role.obeys && self.tallies[role.group].iter().all(|it| it.insisting == 0),
            };
            let tally = self.tallies[role.group][domain];
            match role.rule {
                Rule::Apart => !tally.repels(role),
                Rule::Together if role.obeys => tally.members > 0 || self.needs_no_company(class, role, place),
                Rule::Spread { max_skew, min_domains }
                    if role.obeys || (tally.insisting > 0 && rigor == Rigor::AnyOrder) =>
                {
                    let least = self.least(role.group, topology, domain, min_domains, rigor);
                    tally.members + u32::from(role.counted) <= least.saturating_add(max_skew)
                }
                _ => true,
            }
        };
        roles.find(|(role, topology)| !allows(role, *topology)).map(|(role, _)| role)
    }

    /// How many members a place's domains have in the spreads of a class.
    pub fn crowding(&self, place: Place, class: &Class) -> u32 {
        let roles = class.wide.iter().zip(self.snapshot.topologies_of(class));
        let members = |(role, topology): (&Role, usize)| match (role.rule, self.domain(topology, place)) {
            (Rule::Spread { .. }, Domain::In(domain)) if role.counted => {
                self.tallies[role.group][domain as usize].members
            }
            _ => 0,
        };
        roles.map(members).sum()
    }

    /// What a new node for one pod of the class must hold, within the quotas that are left.
    pub fn order_for<'o>(&'o self, class: &'o Class) -> Order<'o> {
        Order { need: &class.requests, claims: &[], quotas: &self.quotas, waives_min_values: class.waives_min_values }
    }

    /// Whether a node at this site would leave every frozen topology with the domains that it has.
    pub fn may_buy_at(&self, site: usize) -> bool {
        self.frozen_topologies().all(|topology| self.is_populated(topology, site))
    }

    /// Whether a site's domain has a node, or the site is in none.
    pub fn is_populated(&self, topology: usize, site: usize) -> bool {
        match self.domain(topology, Place::Site(site)) {
            Domain::In(domain) => self.populations[topology][domain as usize] > 0,
            _ => true,
        }
    }

    /// The fewest members in any domain that counts, `own` included.
    fn least(&self, group: usize, topology: usize, own: usize, min_domains: u32, rigor: Rigor) -> u32 {
        let Topology { possible, impending, .. } = &self.snapshot.topologies[topology];
        let may_grow = rigor == Rigor::AnyOrder && self.frozen[topology] == 0;
        let (mut domains, mut least) = (0, u32::MAX);
        for (domain, (tally, nodes)) in self.tallies[group].iter().zip(&self.populations[topology]).enumerate() {
            if *nodes > 0 || domain == own || impending.has(domain) || (may_grow && possible.has(domain)) {
                domains += 1;
                least = least.min(tally.members);
            }
        }
        if domains < min_domains { 0 } else { least }
    }

    /// A new node brings its DaemonSets along, and the first pod of a set that selects itself may go anywhere.
    fn needs_no_company(&self, class: &Class, role: &Role, place: Place) -> bool {
        let groups = &self.snapshot.groups;
        let members: &Members = &groups[role.group].members;
        let mut terms = class.local.iter().chain(&class.wide).filter(|it| it.obeys && it.rule == Rule::Together);
        (self.snapshot.has_daemons[role.group] && matches!(place, Place::Site(_)))
            || (role.counted && terms.all(|it| self.totals[it.group] == 0 || groups[it.group].members != *members))
    }

    /// Whether at least `min_domains` nodes count for a spread over nodes, and each has at least `members`.
    fn all_nodes_have(&self, group: usize, members: u32, min_domains: u32) -> bool {
        let snapshot = self.snapshot;
        let Some(reach) = snapshot.groups[group].eligible.map(|reach| &snapshot.reaches[reach]) else { return false };
        let mut cache = KindCache::default();
        let mut counts = |node: &usize| {
            let Some(purchase) = &self.nodes[*node].purchase else { return snapshot.hosts[*node].may_be_within(reach) };
            let (market, site) = (&snapshot.market, &snapshot.market.sites[purchase.site]);
            let (kinds, varied) =
                (market.kinds_within(site, reach, &mut cache), !market.pools[site.pool].min_values.is_empty());
            let mut listable =
                site.offers[purchase.offer..].iter().take_while(|it| varied || it.price <= purchase.price * PREMIUM);
            listable.any(|offer| kinds.has(offer.kind))
        };
        let open = (0..self.nodes.len()).filter(|node| self.nodes[*node].open);
        !open.clone().filter(|node| self.nodes[*node].load.tally(group).members < members).any(|node| counts(&node))
            && open.filter(counts).take(min_domains as usize).count() == min_domains as usize
    }
}
