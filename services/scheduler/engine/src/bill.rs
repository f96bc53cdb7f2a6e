//! What a cluster's machines cost, once commitments are applied. Prices are in dollars an hour.

use rustc_hash::FxHashMap;
use tenon_model::{CPU, Commitment, Commitments, InstanceType, Labels, Needs, NodeClaim, NodeClassRef, keys};

use crate::Input;
use crate::snapshot::Machine;

#[derive(Debug, Default)]
pub struct Bill<'a> {
    pub machines: Vec<Charged<'a>>,
    /// Each with the share of it that is used.
    pub commitments: Vec<(&'a Commitment, f64)>,
}

#[derive(Debug)]
pub struct Charged<'a> {
    /// Its Node's, or until it has one its claim's.
    pub name: &'a str,
    pub labels: &'a Labels,
    pub claim: Option<&'a NodeClaim>,
    /// With its pool's cost for each node. `None` if it is not known.
    pub list_price: Option<f64>,
    /// What is not covered of that, and its part of the commitments that cover the rest.
    pub paid: f64,
}

impl<'a> Bill<'a> {
    /// Of the Nodes, managed or not, and the claims that have been launched.
    pub fn new(input: Input<'a>) -> Self {
        let machines =
            Machine::all(input.cluster).into_iter().filter_map(|Machine { node, claim }| match (node, claim) {
                (Some(node), _) => Some((&*node.name, &node.labels, claim)),
                (None, claim) => claim.filter(|it| it.is_launched()).map(|it| (&*it.name, &it.labels, claim)),
            });
        Self::of(input, machines)
    }

    /// Of some machines, each with its name and labels.
    pub fn of(input: Input<'a>, machines: impl Iterator<Item = (&'a str, &'a Labels, Option<&'a NodeClaim>)>) -> Self {
        let (mut meter, mut bill, mut metered) = (Meter::new(input), Self::default(), Vec::new());
        for (name, labels, claim) in machines {
            let (price, needs) = meter.read(labels, claim);
            let list_price = price.map(|price| price + claim.map_or(0.0, |claim| input.node_cost(claim)));
            bill.machines.push(Charged { name, labels, claim, list_price, paid: list_price.unwrap_or(0.0) });
            metered.push((price.unwrap_or(0.0), needs));
        }
        bill.commitments = meter.commitments.0.iter().map(|it| (*it, 0.0)).collect();
        for cover in meter.commitments.settle(metered.iter().map(|(_, needs)| needs)) {
            let (commitment, used) = &mut bill.commitments[cover.commitment];
            let part = cover.amount as f64 / commitment.quantity as f64;
            *used += part;
            bill.machines[cover.machine].paid += part * commitment.dollars() - cover.share * metered[cover.machine].0;
        }
        bill
    }

    /// What is paid for commitments that no machine uses.
    pub fn waste(&self) -> f64 {
        self.commitments.iter().fold(0.0, |sum, (it, used)| sum + it.dollars() * (1.0 - used).max(0.0))
    }

    pub fn total(&self) -> f64 {
        self.machines.iter().fold(self.waste(), |sum, it| sum + it.paid)
    }
}

/// Finds each machine's list price, and what it would take of commitments.
pub(crate) struct Meter<'a> {
    input: Input<'a>,
    pub commitments: Commitments<'a>,
    kinds: FxHashMap<(Option<Owner<'a>>, &'a str), Option<&'a InstanceType>>,
}

/// A node class and a pool.
type Owner<'a> = (&'a NodeClassRef, Option<&'a str>);

impl<'a> Meter<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { input, commitments: input.cluster.commitments_at(input.now), kinds: FxHashMap::default() }
    }

    /// From the claim's own catalogue, or else from any that has it.
    pub fn kind(&mut self, name: &'a str, claim: Option<&'a NodeClaim>) -> Option<&'a InstanceType> {
        let input = self.input;
        *self.kinds.entry((claim.map(|it| (&it.spec.node_class, it.pool())), name)).or_insert_with(|| {
            let own = claim.and_then(|claim| input.catalog_of(claim));
            own.into_iter()
                .chain(input.catalogs.values().map(|it| &**it))
                .find_map(|catalog| catalog.instance_type(name))
        })
    }

    /// The catalogue goes before the price that was recorded at launch, so that all prices come from one list.
    pub fn read(&mut self, labels: &'a Labels, claim: Option<&'a NodeClaim>) -> (Option<f64>, Needs) {
        let labels = claim.filter(|_| !labels.contains_key(keys::INSTANCE_TYPE)).map_or(labels, |it| &it.labels);
        let kind = labels.get(keys::INSTANCE_TYPE).and_then(|name| self.kind(name, claim));
        let price = kind.and_then(|kind| kind.price_of(labels)).or_else(|| claim?.price());
        let needs = kind.zip(price).map(|(kind, price)| self.needs(kind, labels, price));
        (price, needs.unwrap_or_default())
    }

    pub fn needs(&self, kind: &InstanceType, labels: &Labels, price: f64) -> Needs {
        self.commitments.needs(|key| kind.label(labels, key), kind.capacity.get(CPU), price)
    }
}
