//! Pools and node classes, as a running Tenon would find them.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::conditions::{NODE_CLASS_READY, READY, VALIDATION_SUCCEEDED};
use tenon_model::{Catalogs, Cluster, NodeClass, keys};

use super::nodes::true_since;
use crate::manifest::Notes;

/// Makes each valid pool that has a catalogue Ready, and its class.
pub(super) fn connect(cluster: &mut Cluster, catalogs: &Catalogs, notes: &mut Notes) {
    for pool in cluster.pools.values_mut().filter(|pool| pool.invalid.is_none()).map(Arc::make_mut) {
        let reference = pool.spec.node_class.clone();
        let Some(catalog) = catalogs.get(&reference) else { continue };
        let defined: HashSet<&str> = (catalog.instance_types.iter())
            .flat_map(|own| own.labels.keys().chain(own.offerings.iter().flat_map(|offering| offering.labels.keys())))
            .chain(&catalog.well_known_labels)
            .map(String::as_str)
            .chain(keys::WELL_KNOWN)
            .collect();
        pool.status.conditions = true_since(Timestamp::default(), &[VALIDATION_SUCCEEDED, NODE_CLASS_READY, READY]);

        // Such a label describes that cloud's machines. Here it can neither choose among types nor count them.
        let prefix = format!("{}/", reference.group);
        let is_foreign = |key: &str| key.starts_with(&prefix) && !defined.contains(key);
        let mut foreign = BTreeSet::new();
        for requirement in pool.spec.requirements.iter_mut().filter(|requirement| is_foreign(&requirement.key)) {
            requirement.min_values = None;
            foreign.insert(requirement.key.clone());
        }
        if !foreign.is_empty() {
            let keys = foreign.into_iter().collect::<Vec<_>>().join(", ");
            notes.add(format!(
                "NodePool {}: any type is taken to meet its requirements on labels that the catalogue lacks: {keys}",
                pool.name
            ));
        }

        let conditions = true_since(Timestamp::default(), &[READY]);
        let class = NodeClass { reference: reference.clone(), conditions, ..NodeClass::default() };
        cluster.node_classes.insert(reference.key(), Arc::new(class));
    }
}
