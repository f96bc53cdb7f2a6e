//! Decides what to launch and what to remove: no I/O, no clock, no async. The same input gives the same plan.
//!
//! ```text
//! Input ─▶ snapshot ─▶ state ◀─▶ assign ─▶ pack
//!                        ├─▶ launch    new nodes, as NodeClaims
//!                        └─▶ explain   a reason for each pod that is left
//! ```
//!
//! `snapshot` compiles the input once and never changes. `state` says who sits where, and can undo any change.
//! `assign` finds places for a set of pods on a state, and `pack` chooses the nodes to buy for those that need one.
//! `provision` does that once, for the pods that wait; `disruption` does it in trials, for those of nodes that may go.
//! `headroom`, `requests` and `replicas` put CapacityBuffers, ProvisioningRequests and static pools to them as
//! placeholder pods.

mod assign;
mod bill;
mod bits;
mod bookings;
mod brief;
mod disruption;
mod explain;
mod headroom;
mod interner;
mod launch;
mod machine_prices;
mod on_demand;
mod overlay;
mod pack;
mod provision;
mod random;
mod regroup;
mod replicas;
mod requests;
mod scatter;
mod snapshot;
mod spare;
mod state;
pub mod testing;

use jiff::Timestamp;
use tenon_model::{Catalog, Catalogs, Cluster, NodeClaim};

pub use crate::bill::{Bill, Charged};
pub use crate::disruption::{Alternative, alternative, disrupt};
pub use crate::overlay::apply_overlays;
pub use crate::provision::provision;

#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    pub cluster: &'a Cluster,
    pub catalogs: &'a Catalogs,
    pub now: Timestamp,
    pub seed: u64,
    pub options: Options,
}

impl<'a> Input<'a> {
    fn catalog_of(&self, claim: &NodeClaim) -> Option<&'a Catalog> {
        Some(self.catalogs.get(&claim.spec.node_class)?.for_pool(claim.pool()))
    }

    fn node_cost(&self, claim: &NodeClaim) -> f64 {
        claim.pool().and_then(|pool| self.cluster.pools.get(pool)?.node_cost().ok()).unwrap_or(0.0)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Options {
    /// Karpenter's `--preference-policy Ignore`.
    pub ignore_preferences: bool,
    /// Karpenter's `--min-values-policy BestEffort`.
    pub best_effort_min_values: bool,
    /// Karpenter's feature gate `SpotToSpotConsolidation`.
    pub spot_to_spot: bool,
}
