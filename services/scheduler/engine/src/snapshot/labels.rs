//! The labels of nodes that do not exist yet.

use std::collections::{BTreeMap, BTreeSet};

use tenon_model::{Catalog, InstanceType, NodeTerm, Offering, Operator, PodShape, Requirement, keys};

use super::limits::{bounded, lightest_first};

/// The name and hostname of a node that has not joined. It is no valid label value, so no selector names it.
pub(crate) const UNNAMED: &str = "(new node)";

/// Labels that every managed node has once it is initialised.
pub(crate) const EVENTUAL: [(&str, &str); 3] =
    [(keys::REGISTERED, "true"), (keys::INITIALIZED, "true"), (keys::HOSTNAME, UNNAMED)];

/// The node labels that can make a difference to the pods in play. All others are left open.
#[derive(Debug, Default)]
pub(crate) struct Vocabulary<'a> {
    /// Each key, with the values that would meet some pod's requirement on it.
    pub wanted: BTreeMap<&'a str, BTreeSet<String>>,
    pub topology_keys: BTreeSet<&'a str>,
    /// The pods that ask for any label, each with what its volumes ask.
    pub askers: Vec<(&'a PodShape, Vec<&'a [NodeTerm]>)>,
}

impl<'a> Vocabulary<'a> {
    pub fn add_shape(&mut self, shape: &'a PodShape, volumes: &[&'a [NodeTerm]]) {
        let terms = shape.node_affinity.len() + shape.preferred_node_affinity.len() + volumes.len();
        self.askers.extend((terms + shape.node_selector.len() > 0).then(|| (shape, volumes.to_vec())));
        self.add_terms(volumes.iter().copied().flatten());
        for (key, value) in &shape.node_selector {
            self.wanted.entry(key).or_default().insert(value.clone());
        }
        self.add_terms(shape.node_affinity.iter().chain(shape.preferred_node_affinity.iter().map(|it| &it.term)));
        let preferred = [&shape.preferred_affinity, &shape.preferred_anti_affinity].map(|it| lightest_first(it));
        let terms = bounded(&shape.affinity).iter().chain(bounded(&shape.anti_affinity));
        let spread_keys = bounded(&shape.spread).iter().map(|spread| &spread.topology_key);
        let term_keys = terms.chain(preferred.into_iter().flatten()).map(|term| &term.topology_key);
        term_keys.chain(spread_keys).for_each(|key| self.add_topology_key(key));
    }

    pub fn add_topology_key(&mut self, key: &'a str) {
        if key != keys::HOSTNAME && self.topology_keys.insert(key) {
            self.wanted.entry(key).or_default();
        }
    }

    pub fn add_terms(&mut self, terms: impl IntoIterator<Item = &'a NodeTerm>) {
        for requirement in terms.into_iter().flat_map(|term| &term.labels) {
            self.wanted.entry(&requirement.key).or_default().extend(examples(requirement));
        }
    }
}

/// Values that meet a requirement.
pub(super) fn examples(requirement: &Requirement) -> Vec<String> {
    let step = match requirement.operator {
        Operator::In => return requirement.values.clone(),
        Operator::Exists => return vec!["any".to_owned()],
        Operator::NotIn | Operator::DoesNotExist => return Vec::new(),
        Operator::Gt => 1,
        Operator::Lt => -1,
        Operator::Gte | Operator::Lte => 0,
    };
    let bound = requirement.values.first().and_then(|value| value.parse::<i64>().ok());
    // A label's value cannot start with a minus sign.
    bound.map(|bound| bound.saturating_add(step).max(0).to_string()).into_iter().collect()
}

/// The key that `key` stands for on a catalogue's nodes.
pub(crate) fn canonical<'k>(catalog: &'k Catalog, key: &'k str) -> &'k str {
    catalog.label_aliases.get(key).map_or_else(|| keys::normalize(key), String::as_str)
}

/// The values that a label can take on a machine; none if the catalogue does not set it.
pub(crate) fn values_of<'c>(kind: &'c InstanceType, offering: &'c Offering, key: &str) -> &'c [String] {
    match offering.labels.get(key) {
        Some(value) => std::slice::from_ref(value),
        None => kind.labels.get(key).map_or(&[], Vec::as_slice),
    }
}

/// Every way to take one item from each list, up to `most` ways.
pub(crate) fn combinations<T: Clone>(lists: &[impl AsRef<[T]>], most: usize) -> impl Iterator<Item = Vec<T>> {
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.as_ref().len()));
    (0..count.min(most)).map(move |mut number| {
        let digit = |list: &[T]| {
            let item = list[number % list.len()].clone();
            number /= list.len();
            item
        };
        lists.iter().map(AsRef::as_ref).map(digit).collect()
    })
}
