//! How many devices each node has published, and how many of them are allocated.

use std::collections::BTreeMap;

use serde::Serialize;
use tenon_devices::{Published, PublishedPool};
use tenon_model::Device;

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Use {
    /// In whole or in part.
    pub(super) allocated: usize,
    pub(super) published: usize,
}

/// By driver.
pub(super) fn of_node(published: &Published, node: &str) -> BTreeMap<String, Use> {
    let mut drivers = BTreeMap::<_, Use>::new();
    for pool in published.on(node) {
        let (sum, devices) = (drivers.entry(pool.content.driver.clone()).or_default(), &pool.content.devices);
        sum.allocated += devices.iter().filter(|it| holders(pool, it) > 0).count();
        sum.published += devices.len();
    }
    drivers
}

/// A sentence for each device that several claims hold though it cannot be shared.
pub(super) fn conflicts(published: &Published, node: &str) -> Vec<String> {
    let devices = published.on(node).iter().flat_map(|pool| pool.content.devices.iter().map(move |it| (pool, it)));
    let conflicts = devices.filter(|(_, device)| !device.shareable).filter_map(|(pool, device)| {
        let (name, driver, claims) = (&device.name, &pool.content.driver, holders(pool, device));
        (claims > 1)
            .then(|| format!("Its device {name} of {driver} is allocated to {claims} claims, and serves only one."))
    });
    conflicts.collect()
}

fn holders(pool: &PublishedPool, device: &Device) -> usize {
    pool.allocated.iter().filter(|it| it.device == device.name).count()
}
