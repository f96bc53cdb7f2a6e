//! A pool's settings that bear on what it buys.

use crate::{NodePool, keys};

/// The least of a pool that is not spot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MinOnDemand {
    Nodes(u32),
    /// Of its CPU.
    Percent(u32),
}

impl NodePool {
    /// Dollars an hour that each node costs besides its machine.
    pub fn node_cost(&self) -> Result<f64, String> {
        let Some(text) = self.settings.get(keys::NODE_COST) else { return Ok(0.0) };
        let cost = text.trim().parse().ok().filter(|cost| (0.0..=10_000.0).contains(cost));
        cost.ok_or_else(|| format!("annotation {}: {text:?} is not dollars an hour, such as 0.011", keys::NODE_COST))
    }

    pub fn min_on_demand(&self) -> Result<Option<MinOnDemand>, String> {
        let Some(text) = self.settings.get(keys::MIN_ON_DEMAND) else { return Ok(None) };
        let least = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| *it <= 100).map(MinOnDemand::Percent),
            None => text.trim().parse().ok().map(MinOnDemand::Nodes),
        };
        least.map(Some).ok_or_else(|| {
            format!(
                "annotation {}: {text:?} is neither a count of nodes nor a percentage up to 100%",
                keys::MIN_ON_DEMAND
            )
        })
    }
}
