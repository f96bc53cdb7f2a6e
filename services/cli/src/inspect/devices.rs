//! How many devices each node has published, and how many of them are allocated.

use std::collections::BTreeMap;

use serde::Serialize;
use tenon_devices::Published;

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
        sum.allocated += devices.iter().filter(|it| pool.allocated.iter().any(|taken| taken.device == it.name)).count();
        sum.published += devices.len();
    }
    drivers
}
