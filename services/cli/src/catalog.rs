//! The catalogue that a command works with, and what existing nodes cost by it.

use std::path::Path;

use tenon_model::{Catalog, InstanceType, Labels, keys};

use crate::BadInput;

/// Volumes from the large clouds name their zone by these keys, which a cloud's own provider would declare.
const CSI_ZONE_KEYS: [&str; 3] =
    ["topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone", "topology.gke.io/zone"];

pub(crate) fn load(file: Option<&Path>) -> anyhow::Result<Catalog> {
    let mut catalog = match file {
        Some(file) => tenon_provider_kwok::catalog::load(file).map_err(BadInput::new)?,
        None => tenon_provider_kwok::catalog::default(),
    };
    catalog.label_aliases.extend(CSI_ZONE_KEYS.map(|key| (key.to_owned(), keys::ZONE.to_owned())));
    Ok(catalog)
}

pub(crate) fn instance_type<'a>(catalog: &'a Catalog, labels: &Labels) -> Option<&'a InstanceType> {
    let name = labels.get(keys::INSTANCE_TYPE)?;
    catalog.instance_types.iter().find(|instance_type| instance_type.name == *name)
}

/// Dollars an hour for a node with these labels. One that names no capacity type is on-demand, and one in a zone that
/// the catalogue lacks costs what the cheapest zone does.
pub(crate) fn price(catalog: &Catalog, labels: &Labels) -> Option<f64> {
    let capacity_type = labels.get(keys::CAPACITY_TYPE).map_or(keys::ON_DEMAND, String::as_str);
    let offerings = &instance_type(catalog, labels)?.offerings;
    let alike = offerings.iter().filter(|offering| offering.capacity_type() == capacity_type);
    let in_zone = alike.clone().find(|offering| offering.labels.get(keys::ZONE) == labels.get(keys::ZONE));
    in_zone.map(|offering| offering.price).or_else(|| alike.map(|offering| offering.price).reduce(f64::min))
}
