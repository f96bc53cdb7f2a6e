//! Which offerings would do for an order.

use tenon_model::{InstanceType, Labels, Offering, keys, stable_hash};

use super::purchase::Order;
use crate::catalog::{Catalog, Prices, Size, is_spot};
use crate::names::{REGIONAL, label};

/// Each label with the one value that a node of this order gets.
pub fn settled_labels(order: &Order, kind: &InstanceType, offering: &Offering) -> Labels {
    let settled = kind.labels.iter().filter_map(|(key, values)| {
        let is_allowed = |value: &&String| order.requirements.iter().all(|it| it.key != *key || it.allows(Some(value)));
        let stated = order.labels.get(key).filter(|value| values.contains(value));
        Some((key.clone(), stated.or(values.iter().find(is_allowed)).or(values.first())?.clone()))
    });
    settled.chain(offering.labels.clone()).collect()
}

/// The offerings that would do, the best first. Every replica finds the same order.
pub fn candidates<'a>(
    order: &Order,
    catalog: &'a Catalog,
    prices: &Prices,
) -> Vec<(&'a Size, &'a InstanceType, &'a Offering)> {
    let is_ours = |key: &str| label::WELL_KNOWN.contains(&key) || key == keys::WINDOWS_BUILD;
    let mut found = vec![];
    for (size, kind) in catalog.types().filter(|(_, kind)| order.requests.fits_in(&kind.allocatable)) {
        let fit = kind.offerings.iter().filter(|offering| kind.can_meet(offering, &order.requirements, is_ours));
        found.extend(fit.map(|offering| (size, kind, offering)));
    }
    found.sort_by_cached_key(|(size, kind, offering)| {
        // The bits of a positive number are in its own order.
        let price = prices.of(size, is_spot(offering)).to_bits();
        let has_ultra_ssd = offering.labels.get(label::ULTRA_SSD).is_some_and(|value| value == "true");
        let scatter = stable_hash(format!("{} {}", order.uid, offering.zone()));
        (
            kind.last_resort,
            price,
            has_ultra_ssd,
            !is_spot(offering),
            offering.zone() == REGIONAL,
            size.name.clone(),
            scatter,
        )
    });
    found
}
