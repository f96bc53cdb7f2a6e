//! How long pods last, and what it is worth to leave them alone.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::conditions::INITIALIZED;
use crate::{ConsolidationPolicy, Key, NodeClaim, NodePool, PodShape, Resources, Workload, duration, keys};

const EVICTION_COST: Duration = Duration::from_secs(10 * 60);
/// In a pool that has just come to rest, this asks for half of a pod's price, as Karpenter's `Balanced` does.
const BALANCED_EVICTION_COST: Duration = Duration::from_secs(60 * 60);
/// A node that took longer to start was held up by something that the next will hardly meet.
const LONGEST_BOOT: Duration = Duration::from_secs(900);

/// A pool whose pods keep coming and going, evictions aside. Kubernetes does not store it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Turnover {
    pub pool: Key,
    /// How long its pods last on average, in seconds.
    pub lifetime: u32,
    /// The same by [`PodShape::family`], for those that last less long.
    pub by_family: BTreeMap<String, u32>,
    /// The CPU, memory and pods that they ask for in all.
    pub requests: Resources,
}

impl Turnover {
    /// In seconds, and no longer than that of the pool's pods.
    pub fn lifetime_of(&self, shape: &PodShape) -> u32 {
        let own = Some(&self.by_family).filter(|all| !all.is_empty()).and_then(|all| all.get(&shape.family()));
        own.copied().unwrap_or(self.lifetime).max(1)
    }
}

impl PodShape {
    /// `namespace/name` of its Deployment or other owner, less the number that tells a CronJob's Jobs apart.
    pub fn family(&self) -> String {
        let name = match (Workload::of(self), &self.owner) {
            (Some(workload), _) => workload.deployment(self).unwrap_or(workload.name),
            (None, Some(owner)) => owner.name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-'),
            (None, None) => "",
        };
        format!("{}/{name}", self.namespace)
    }
}

impl NodePool {
    /// An eviction is taken to cost as much as running the pool's average pod for this long.
    pub fn eviction_cost(&self) -> Result<Duration, String> {
        match self.settings.get(keys::EVICTION_COST) {
            Some(text) => duration::parse(text).map_err(|error| format!("annotation {}: {error}", keys::EVICTION_COST)),
            None if self.consolidation_policy == ConsolidationPolicy::Balanced => Ok(BALANCED_EVICTION_COST),
            None => Ok(EVICTION_COST),
        }
    }
}

/// What nine in ten of some claims needed at most, from their creation until they could take pods.
pub fn boot_time<'a>(claims: impl Iterator<Item = &'a NodeClaim>) -> Duration {
    let time = |it: &NodeClaim| Some(duration::between(it.created, it.status.conditions.true_since(INITIALIZED)?));
    let mut times: Vec<_> = claims.filter_map(time).collect();
    times.sort_unstable();
    times.get(times.len() * 9 / 10).map_or(Duration::ZERO, |time| LONGEST_BOOT.min(*time))
}
