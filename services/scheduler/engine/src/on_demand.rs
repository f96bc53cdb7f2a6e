//! Keeps the least that a pool asks to have on demand. It buys no node for that alone: it makes spot nodes on-demand ones.

use tenon_model::{CPU, Key, MinOnDemand, NodeClaim, NodePool, keys};

use crate::snapshot::Machine;
use crate::snapshot::market::{Order, Purchase};
use crate::state::State;

#[derive(Debug)]
pub(crate) struct Floor<'a> {
    pub pool: &'a Key,
    least: MinOnDemand,
    /// Each of the pool's, with its millicores and whether it is spot.
    hosts: Vec<(usize, i64, bool)>,
}

/// One that is not launched counts as spot if it may be.
pub(crate) fn is_spot(claim: &NodeClaim) -> bool {
    let mut rules = claim.spec.requirements.iter().filter(|it| it.key == keys::CAPACITY_TYPE);
    claim
        .labels
        .get(keys::CAPACITY_TYPE)
        .map_or_else(|| rules.all(|it| it.allows(Some(keys::SPOT))), |it| it == keys::SPOT)
}

impl<'a> Floor<'a> {
    pub fn of(pool: &'a NodePool, machines: &[Machine]) -> Option<Self> {
        let least = pool.min_on_demand().ok()??;
        let claims = machines
            .iter()
            .enumerate()
            .filter_map(|(host, it)| Some((host, it.claim.filter(|it| it.pool() == Some(&pool.name))?)));
        Some(Self {
            pool: &pool.name,
            least,
            hosts: claims.map(|(host, it)| (host, it.charge().get(CPU), is_spot(it))).collect(),
        })
    }

    /// In nodes, or in millicores.
    pub fn shortfall(&self, state: &State) -> i64 {
        let hosts = self.hosts.iter().copied().filter(|(host, ..)| state.nodes[*host].open);
        let (mut all, mut on_demand) = (0i64, 0i64);
        for (_, millicores, is_spot) in hosts.chain(self.bought(state, state.snapshot.hosts.len())) {
            all = all.saturating_add(self.weight(millicores));
            on_demand = on_demand.saturating_add(if is_spot { 0 } else { self.weight(millicores) });
        }
        let least = match self.least {
            MinOnDemand::Nodes(count) => all.min(count.into()),
            MinOnDemand::Percent(percent) => all.saturating_mul(percent.into()) / 100,
        };
        (least - on_demand).max(0)
    }

    fn weight(&self, millicores: i64) -> i64 {
        if matches!(self.least, MinOnDemand::Nodes(_)) { 1 } else { millicores }
    }

    fn bought<'s>(&'s self, state: &'s State, first: usize) -> impl Iterator<Item = (usize, i64, bool)> + 's {
        let market = &state.snapshot.market;
        state.bought(first).filter(|(_, it)| market.pool_of(it.site).source.name == *self.pool).map(|(node, it)| {
            let offer = market.offer(it);
            (
                node,
                market.pool_of(it.site).catalog.instance_types[offer.kind].capacity.get(CPU),
                offer.source.capacity_type() == keys::SPOT,
            )
        })
    }
}

/// Changes as few of the new nodes from index `first` on as the floors need. What is not to be had on demand stays spot.
pub(crate) fn meet_floors(state: &mut State, first: usize) {
    for floor in &state.snapshot.floors {
        let mut spot: Vec<_> =
            floor.bought(state, first).filter(|it| it.2).map(|(node, millicores, _)| (millicores, node)).collect();
        spot.sort_unstable();
        while let (shortfall @ 1.., Some(largest)) = (floor.shortfall(state), spot.len().checked_sub(1)) {
            let enough = spot.partition_point(|(millicores, _)| floor.weight(*millicores) < shortfall);
            let (_, node) = spot.remove(enough.min(largest));
            on_demand(state, node).into_iter().for_each(|purchase| state.exchange(node, purchase));
        }
    }
}

/// The cheapest that holds a new node's pods in the same domains.
fn on_demand(state: &State, node: usize) -> Option<Purchase> {
    let (snapshot, market, own) = (state.snapshot, &state.snapshot.market, &state.nodes[node]);
    let (current, mut quotas) = (own.purchase.as_ref()?, state.quotas.clone());
    current.draw(&mut quotas, -1);
    let classes = || own.assignments.iter().map(|it| &snapshot.classes[it.class]);
    let pinned: Vec<_> =
        state.frozen_topologies().chain(classes().flat_map(|class| snapshot.topologies_of(class))).collect();
    let order = Order {
        need: &own.load.used,
        claims: &own.load.claims,
        quotas: &quotas,
        waives_min_values: classes().any(|it| it.waives_min_values),
    };
    let sites = market.pool_of(current.site).sites_beside(current.site);
    let sites = sites.filter(|at| !market.sites[*at].is_spot() && snapshot.same_domains(&pinned, *at, current.site));
    let cheapest =
        |at| market.cheapest(at, order, f64::INFINITY, |kind| classes().all(|it| snapshot.kinds(it.fit)[at].has(kind)));
    sites.filter_map(cheapest).min_by(|a, b| a.price.total_cmp(&b.price))
}
