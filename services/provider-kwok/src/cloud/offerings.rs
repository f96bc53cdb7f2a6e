//! Which offerings a claim allows.

use std::collections::HashMap;

use tenon_model::{Catalog, InstanceType, Labels, Offering, Operator, Requirement, keys};

use super::order::Order;

pub struct Offerings {
    pub catalog: Catalog,
    index_by_name: HashMap<String, usize>,
}

#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub instance_type: &'a InstanceType,
    pub offering: &'a Offering,
}

impl Offerings {
    pub fn new(catalog: Catalog) -> Self {
        let names = catalog.instance_types.iter().map(|instance_type| instance_type.name.clone());
        Self { index_by_name: names.zip(0..).collect(), catalog }
    }

    /// Whether the catalogue, and not a pool, says what value a label has.
    pub fn decides(&self, key: &str) -> bool {
        key != keys::NODE_POOL
            && (keys::WELL_KNOWN.contains(&key) || self.catalog.well_known_labels.iter().any(|own| own == key))
    }

    /// The cheapest first. Among equals the claim's UID decides, which spreads machines over the zones.
    pub fn allowed(&self, order: &Order) -> Vec<Choice<'_>> {
        // Looking up the hundreds of types that a claim lists is far cheaper than searching the list for each.
        let mut requirements = order.requirements.clone();
        let listed = requirements.iter().position(|r| r.key == keys::INSTANCE_TYPE && r.operator == Operator::In);
        let types: Vec<_> = match listed.map(|at| requirements.remove(at)) {
            Some(listed) => (listed.values.iter())
                .filter_map(|name| Some(&self.catalog.instance_types[*self.index_by_name.get(name)?]))
                .collect(),
            None => self.catalog.instance_types.iter().collect(),
        };
        let is_absent = |key: &str| self.decides(key) && !order.labels.contains_key(key);
        let mut choices: Vec<_> = (types.into_iter())
            .filter(|instance_type| order.requests.fits_in(&instance_type.allocatable))
            .flat_map(|instance_type| {
                instance_type.offerings.iter().map(move |offering| Choice { instance_type, offering })
            })
            .filter(|choice| choice.instance_type.can_meet(choice.offering, &requirements, is_absent))
            .filter(|choice| !order.closed.iter().any(|closed| choice.is_among(closed)))
            .collect();
        choices.sort_by(|a, b| a.offering.price.total_cmp(&b.offering.price));
        let seed = tenon_model::stable_hash(&order.uid) as usize;
        for equals in choices
            .chunk_by_mut(|a, b| a.offering.price == b.offering.price && std::ptr::eq(a.instance_type, b.instance_type))
        {
            equals.rotate_left(seed % equals.len());
        }
        choices
    }
}

impl Choice<'_> {
    pub fn is_among(&self, selector: &[Requirement]) -> bool {
        self.instance_type.can_meet(self.offering, selector, |_| true)
    }

    /// Every label of the type and offering, each with one value that meets the requirements.
    pub fn labels(&self, requirements: &[Requirement]) -> Labels {
        let of_type = self.instance_type.labels.iter().filter_map(|(key, values)| {
            let on_key = || requirements.iter().filter(|requirement| requirement.key == *key);
            let value = values.iter().find(|value| on_key().all(|requirement| requirement.allows(Some(value))))?;
            Some((key.clone(), value.clone()))
        });
        of_type.chain(self.offering.labels.clone()).collect()
    }

    /// Selects this offering alone.
    pub fn selector(&self) -> Vec<Requirement> {
        let labels = self.offering.labels.iter().map(|(key, value)| (key.as_str(), value));
        let labels = labels.chain([(keys::INSTANCE_TYPE, &self.instance_type.name)]);
        labels.map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect()
    }
}
