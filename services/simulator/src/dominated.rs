//! Instance types that no plan would choose. Without them, a long run takes a fraction of the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::{CPU, InstanceType, Labels, Object, PodShape, Requirement, keys};

use crate::scenario::{Happening, Scenario};

/// All that tells two types apart for a scenario, but for their room and their prices.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    millicores: i64,
    is_last_resort: [bool; 2],
    labels: Vec<Option<&'a Vec<String>>>,
}

/// By an offering's labels, and which of the pools and commitments it meets.
type Prices<'a> = BTreeMap<(&'a Labels, Vec<bool>), f64>;

impl Scenario {
    /// Drops each type for which another has as much room at no higher price, wherever it can be bought. It drops none
    /// where second choices count: for `minValues`, spot-to-spot moves, NodeOverlays, faults or edits of pools.
    pub fn drop_dominated_types(&mut self) {
        let mut rules = self.pools.iter().flat_map(|pool| &pool.spec.requirements);
        let is_plain = |it: &Happening| matches!(it, Happening::Scale(..) | Happening::RollOut(_));
        if rules.any(|it| it.min_values.is_some())
            || self.options.spot_to_spot
            || self.objects.iter().any(|it| matches!(it, Object::NodeOverlay(_)))
            || !self.script.iter().all(|(_, it)| is_plain(it))
        {
            return;
        }
        let mut shapes: Vec<_> = self.workloads.iter().map(|it| &it.shape).collect();
        let mut rules: Vec<&[Requirement]> = self.pools.iter().map(|it| &it.spec.requirements[..]).collect();
        for object in &self.objects {
            match object {
                Object::DaemonSet(set) => shapes.push(&set.shape),
                Object::Commitment(it) => rules.push(&it.requirements),
                _ => {}
            }
        }
        let fixed = self.pools.iter().flat_map(|it| it.labels.keys());
        let named: BTreeSet<_> =
            shapes.into_iter().flat_map(label_keys).chain(fixed).map(|it| keys::normalize(it)).collect();
        for catalog in self.catalogs.values_mut().map(Arc::make_mut) {
            let mut kept = BTreeMap::<Likeness, Vec<(&InstanceType, Prices)>>::new();
            for kind in &catalog.instance_types {
                let is_absent = |key: &str| catalog.well_known_labels.iter().any(|it| it == key);
                let offerings = kind.offerings.iter().filter(|it| it.available);
                let met = offerings.map(|it| {
                    (
                        (&it.labels, Vec::from_iter(rules.iter().map(|rule| kind.can_meet(it, rule, is_absent)))),
                        it.price,
                    )
                });
                let own =
                    (kind, Prices::from_iter(met.filter(|((_, met), _)| met[..self.pools.len()].contains(&true))));
                let likeness = Likeness {
                    millicores: kind.capacity.get(CPU),
                    is_last_resort: [kind.last_resort, kind.burstable],
                    labels: named.iter().map(|key| kind.labels.get(*key)).collect(),
                };
                let alike = kept.entry(likeness).or_default();
                if !own.1.is_empty() && !alike.iter().any(|other| dominates(other, &own)) {
                    alike.retain(|other| !dominates(&own, other));
                    alike.push(own);
                }
            }
            let names: BTreeSet<_> = kept.into_values().flatten().map(|(kind, _)| kind.name.clone()).collect();
            catalog.instance_types.retain(|kind| names.contains(&kind.name));
        }
    }
}

fn dominates((a, cheap): &(&InstanceType, Prices), (b, dear): &(&InstanceType, Prices)) -> bool {
    b.allocatable.fits_in(&a.allocatable)
        && (b.devices.is_empty() || b.devices == a.devices)
        && dear.iter().all(|(key, price)| cheap.get(key).is_some_and(|own| own <= price))
}

fn label_keys(shape: &PodShape) -> impl Iterator<Item = &String> {
    let nodes = shape.node_affinity.iter().chain(shape.preferred_node_affinity.iter().map(|it| &it.term));
    let preferred = shape.preferred_affinity.iter().chain(&shape.preferred_anti_affinity).map(|it| &it.term);
    let pods = shape.affinity.iter().chain(&shape.anti_affinity).chain(preferred);
    (shape.node_selector.keys().chain(nodes.flat_map(|it| &it.labels).map(|it| &it.key)))
        .chain(pods.map(|it| &it.topology_key))
        .chain(shape.spread.iter().map(|it| &it.topology_key))
}

#[cfg(test)]
mod tests {
    use tenon_engine::testing::{catalogs, instance_type, labels, node_class, one_of, pool, shape};

    use super::*;
    use crate::Workload;

    #[test]
    fn a_dearer_type_stays_only_if_it_is_larger_or_something_asks_for_it() {
        let kept = |edit: fn(&mut Scenario)| {
            let types = [("old", 8, 0.12), ("new", 8, 0.1), ("large", 16, 0.2)];
            let catalogs =
                catalogs(types.map(|(name, gibibytes, price)| instance_type(name, 2, gibibytes, price)).into());
            let mut scenario = Scenario { catalogs, pools: vec![pool("any")], ..Scenario::default() };
            edit(&mut scenario);
            scenario.drop_dominated_types();
            Vec::from_iter(scenario.catalogs[&node_class()].instance_types.iter().map(|it| it.name.clone()))
        };
        assert_eq!(kept(|_| {}), ["new", "large"]);
        assert_eq!(kept(|it| it.pools[0].spec.requirements = vec![one_of(keys::INSTANCE_TYPE, &["old"])]), ["old"]);
        let selecting = |it: &mut Scenario| {
            let shape = PodShape { node_selector: labels([(keys::INSTANCE_TYPE, "old")]), ..shape("web", 1, 1) };
            it.workloads.push(Workload { shape, ..Workload::default() });
        };
        assert_eq!(kept(selecting), ["old", "new", "large"]);
    }
}
