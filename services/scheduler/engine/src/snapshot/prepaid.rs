//! Commitments, as quotas on which both the hosts and new nodes draw.
//!
//! What a commitment has room for costs nothing more. So each site has a twin for each commitment that covers some of
//! its offers, with those offers at next to nothing.

use std::sync::Arc;

use tenon_model::{CPU, Commitments, Needs, NodeClaim, Offering, Operator, keys};

use super::hosts::Machine;
use super::market::{Charge, Offer, Pool, Purchase, Site};
use crate::Input;
use crate::bill::Meter;
use crate::state::State;

/// What is left of a prepaid offer's price. It keeps the packing tight, and each commitment ahead of the next.
const TOKEN_SHARE: f64 = 1e-4;

/// Each commitment's quota has the same index as the commitment.
#[derive(Debug, Default)]
pub(crate) struct Prepaid<'a> {
    pub commitments: Commitments<'a>,
    /// By host. Empty if there are no commitments.
    hosts: Vec<Metered>,
}

#[derive(Debug, Default)]
struct Metered {
    price: f64,
    needs: Needs,
    /// What finds no room is charged to the last commitment that could cover it, whose quota is then negative.
    charge: Charge,
}

impl<'a> Prepaid<'a> {
    pub(super) fn new(input: Input<'a>, machines: &[Machine<'a>]) -> Self {
        let mut meter = Meter::new(input);
        let mut read = |machine: &Machine<'a>| match (machine.node, machine.claim) {
            (Some(node), claim) => meter.read(&node.labels, claim),
            (None, Some(claim)) if claim.is_launched() => meter.read(&claim.labels, Some(claim)),
            (None, claim) => claim.and_then(|claim| foresee(&mut meter, claim)).unwrap_or_default(),
        };
        let hosts = machines.iter().take_while(|_| !input.cluster.commitments.is_empty()).map(&mut read);
        let mut hosts: Vec<_> =
            hosts.map(|(price, needs)| Metered { price: price.unwrap_or(0.0), needs, charge: Charge::new() }).collect();
        // Those that leave come last, so that what they free is not what another would take over.
        let mut order: Vec<_> = (0..hosts.len()).collect();
        order.sort_by_key(|host| machines[*host].is_leaving());
        let mut uncovered = vec![1.0; hosts.len()];
        for cover in meter.commitments.settle(order.iter().map(|host| &hosts[*host].needs)) {
            hosts[order[cover.machine]].charge.push((cover.commitment, cover.amount));
            uncovered[order[cover.machine]] -= cover.share;
        }
        for (host, share) in hosts.iter_mut().zip(uncovered) {
            host.charge.extend(host.needs.last().map(|(last, whole)| (*last, (share * *whole as f64).round() as i64)));
        }
        Self { commitments: meter.commitments, hosts }
    }

    pub fn charge_of(&self, host: usize) -> &[(usize, i64)] {
        self.hosts.get(host).map_or(&[], |it| &it.charge)
    }

    /// The twins of one of a pool's sites.
    pub(super) fn twins(&self, pool: &Pool<'a>, site: &Site<'a>) -> Vec<Site<'a>> {
        let mut twins = vec![Vec::new(); self.commitments.0.len()];
        for offer in site.offers.iter().take_while(|_| !self.commitments.0.is_empty() && site.reservation.is_none()) {
            for (commitment, prepaid) in self.needs_of(pool, offer) {
                let price = pool.node_cost
                    + offer.source.price * TOKEN_SHARE * (1.0 + commitment as f64 / self.commitments.0.len() as f64);
                twins[commitment].push(Offer { price, prepaid, ..offer.clone() });
            }
        }
        let twin = |(commitment, offers): (usize, Vec<Offer<'a>>)| Site {
            commitment: Some(commitment),
            kinds: offers.iter().map(|offer| offer.kind).collect(),
            offers: Arc::new(offers),
            withheld: Arc::default(),
            ..site.clone()
        };
        twins.into_iter().enumerate().filter(|(_, offers)| !offers.is_empty()).map(twin).collect()
    }

    fn needs_of(&self, pool: &Pool, offer: &Offer) -> Needs {
        let (kind, Offering { labels, price, .. }) = (&pool.catalog.instance_types[offer.kind], offer.source);
        let label = |key: &str| kind.label(labels, key).or_else(|| pool.fixed.get(key).map(String::as_str));
        self.commitments.needs(label, kind.capacity.get(CPU), *price)
    }

    /// The part of a host's list price that its going alone would not save, and the commitment that pays for it.
    pub fn sunk(&self, state: &State, host: usize) -> Option<(f64, &'a str)> {
        let own = self.hosts.get(host)?;
        let (last, whole) = *own.needs.last()?;
        let beyond = (-state.quotas[last]).clamp(0, whole) as f64 / whole as f64;
        Some((own.price * (1.0 - beyond), &self.commitments.0[own.charge[0].0].name))
    }

    /// The list price of all that is covered of a state's nodes.
    pub fn covered(&self, state: &State) -> f64 {
        if self.commitments.0.is_empty() {
            return 0.0;
        }
        let market = &state.snapshot.market;
        let meter =
            |it: &Purchase| (market.offer(it).source.price, self.needs_of(market.pool_of(it.site), market.offer(it)));
        let bought: Vec<_> = state.bought(self.hosts.len()).map(|(_, purchase)| meter(purchase)).collect();
        let hosts =
            self.hosts.iter().zip(&state.nodes).filter(|(_, node)| node.open).map(|(it, _)| (it.price, &it.needs));
        let all: Vec<_> = hosts.chain(bought.iter().map(|(price, needs)| (*price, needs))).collect();
        let covers = self.commitments.settle(all.iter().map(|(_, needs)| *needs));
        covers.iter().fold(0.0, |sum, cover| sum + cover.share * all[cover.machine].0)
    }
}

/// A claim that is not launched counts as the type that it was planned as, which is the first that it lists.
fn foresee<'a>(meter: &mut Meter<'a>, claim: &'a NodeClaim) -> Option<(Option<f64>, Needs)> {
    let rules = &claim.spec.requirements;
    let listed = rules.iter().find(|it| it.key == keys::INSTANCE_TYPE && it.operator == Operator::In)?;
    let kind = meter.kind(listed.values.first()?, Some(claim))?;
    let allowed = kind.offerings.iter().filter(|it| it.available && kind.can_meet(it, rules, |_| false));
    let offering = allowed.min_by(|a, b| a.price.total_cmp(&b.price))?;
    Some((Some(offering.price), meter.needs(kind, &offering.labels, offering.price)))
}
