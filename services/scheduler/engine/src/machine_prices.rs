//! The present price of each kind of machine, in dollars an hour.

use rustc_hash::FxHashMap;
use tenon_model::{NodeClaim, NodeClassRef, keys};

use crate::Input;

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
        let price = listed.or_else(|| claim.price());
        price.filter(|price| price.is_finite() && *price > 0.0).map_or(0.0, |price| price + input.node_cost(claim))
    }
}
