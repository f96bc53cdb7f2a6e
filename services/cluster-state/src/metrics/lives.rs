//! How nodes come and go.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tenon_core::Change;
use tenon_model::conditions::{INSTANCE_TERMINATING, REGISTERED};
use tenon_model::{NodeClaim, Object, keys};

use super::by_pool::ByPool;
use super::series::{Histograms, Labels, add, add_as, label, seconds_since};
use super::summary::Summary;

const LIFETIME_HOURS: [f64; 14] = [0.25, 0.5, 1., 2., 4., 8., 12., 24., 48., 72., 120., 240., 480., 720.];

pub(super) struct Lives {
    pools: Arc<ByPool>,
    created: Family<Labels, Counter>,
    drained: Family<Labels, Counter>,
    terminated: Family<Labels, Counter>,
    lifetime: Histograms,
    node_termination: Arc<Summary>,
    claim_termination: Histograms,
    instance_termination: Histograms,
}

impl Lives {
    pub fn register(registry: &mut Registry, pools: &Arc<ByPool>) -> Self {
        let doubling = || Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 12)));
        let hours = Histograms::new_with_constructor(|| Histogram::new(LIFETIME_HOURS.map(|hours| hours * 3600.0)));
        Self {
            pools: pools.clone(),
            created: pools.track(add(registry, "karpenter_nodes_created", "Nodes registered")),
            drained: pools.track(add(registry, "karpenter_nodes_drained", "Nodes drained")),
            terminated: pools.track(add(registry, "karpenter_nodes_terminated", "Nodes terminated")),
            lifetime: pools.track(add_as(
                registry,
                "karpenter_nodes_lifetime_duration_seconds",
                "The age of nodes that went",
                hours,
            )),
            node_termination: pools.track(Summary::register(
                registry,
                "karpenter_nodes_termination_duration_seconds",
                "From the deletion of a node's claim until the node had gone",
            )),
            claim_termination: pools.track(add_as(
                registry,
                "karpenter_nodeclaims_termination_duration_seconds",
                "From the deletion of a claim until it had gone",
                doubling(),
            )),
            instance_termination: pools.track(add_as(
                registry,
                "karpenter_nodeclaims_instance_termination_duration_seconds",
                "From the first call to delete an instance until it had gone",
                doubling(),
            )),
        }
    }

    pub fn note(&self, change: &Change) {
        if let (Some(Object::NodeClaim(old)), Some(Object::NodeClaim(new))) = (&change.old, &change.new)
            && new.status.conditions.is_true(REGISTERED)
            && !old.status.conditions.is_true(REGISTERED)
        {
            self.created.get_or_create(&self.pool_and_zone(new)).inc();
        }
    }

    pub fn terminated(&self, claim: &NodeClaim) {
        let pool = self.pools.labels(claim.pool().unwrap_or_default(), []);
        let (conditions, took) = (&claim.status.conditions, claim.deleted.map_or(0.0, seconds_since));
        self.claim_termination.get_or_create(&pool).observe(took);
        if claim.is_launched() {
            // An instance that went at the first call never had the condition.
            let took = conditions.true_since(INSTANCE_TERMINATING).map_or(0.0, seconds_since);
            self.instance_termination.get_or_create(&pool).observe(took);
        }
        if let Some(registered) = conditions.true_since(REGISTERED) {
            self.drained.get_or_create(&pool).inc();
            self.terminated.get_or_create(&self.pool_and_zone(claim)).inc();
            self.lifetime.get_or_create(&pool).observe(seconds_since(registered));
            self.node_termination.observe(pool, took);
        }
    }

    fn pool_and_zone(&self, claim: &NodeClaim) -> Labels {
        self.pools.labels(claim.pool().unwrap_or_default(), [("zone", label(claim, keys::ZONE))])
    }
}
