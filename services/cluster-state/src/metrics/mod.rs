//! Prometheus metrics, under Karpenter's names where the meaning is the same.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use tenon_model::{NodeClaim, keys};
use tenon_rpc::Readiness;

use crate::mirror::Mirror;

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Metrics {
    synced: Gauge,
    nodes: Gauge,
    pub leader: Gauge,
    created: Family<Labels, Counter>,
    terminated: Family<Labels, Counter>,
    disrupted: Family<Labels, Counter>,
    evictions: Family<Labels, Counter>,
    brake: Family<Labels, Gauge>,
    pub rejections: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        Self {
            synced: add(registry, "karpenter_cluster_state_synced", "1 while every watch is live"),
            nodes: add(registry, "karpenter_cluster_state_node_count", "Nodes in the mirror"),
            leader: add(registry, "tenon_leader", "1 on the replica that holds the Lease"),
            created: add(registry, "karpenter_nodeclaims_created", "NodeClaims created"),
            terminated: add(registry, "karpenter_nodeclaims_terminated", "NodeClaims whose instance has gone"),
            disrupted: add(registry, "karpenter_nodeclaims_disrupted", "NodeClaims that Tenon deleted"),
            evictions: add(registry, "karpenter_pods_eviction_requests", "Calls to the Eviction API"),
            brake: add(registry, "tenon_orphan_brake", "1 while too much looks orphaned for any to be collected"),
            rejections: add(registry, "tenon_plan_rejections", "Launches and moves that no longer held at commit"),
        }
    }

    /// Keeps the gauges of the mirror, and the service's readiness, current.
    pub async fn report(self, mirror: Arc<Mirror>, readiness: Readiness) {
        mirror.wait_until(|freshness| freshness.is_synced()).await;
        readiness.set(true);
        loop {
            self.synced.set(mirror.freshness().is_live().into());
            self.nodes.set(mirror.read().cluster.nodes.len() as i64);
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    pub fn created(&self, pool: &str, reason: &str, min_values_relaxed: bool) {
        let labels = vec![
            ("reason", reason.into()),
            ("nodepool", pool.into()),
            ("min_values_relaxed", min_values_relaxed.to_string()),
        ];
        self.created.get_or_create(&labels).inc();
    }

    pub fn terminated(&self, claim: &NodeClaim) {
        let mut labels = claim_labels(claim);
        labels.push(("zone", label(claim, keys::ZONE)));
        self.terminated.get_or_create(&labels).inc();
    }

    pub fn disrupted(&self, claim: &NodeClaim, reason: &str) {
        let mut labels = claim_labels(claim);
        labels.push(("reason", reason.into()));
        self.disrupted.get_or_create(&labels).inc();
    }

    pub fn eviction(&self, code: u16) {
        self.evictions.get_or_create(&vec![("code", code.to_string())]).inc();
    }

    pub fn brake(&self, provider: &str, on: bool) {
        self.brake.get_or_create(&vec![("provider", provider.into())]).set(on.into());
    }
}

fn claim_labels(claim: &NodeClaim) -> Labels {
    vec![("nodepool", label(claim, keys::NODE_POOL)), ("capacity_type", label(claim, keys::CAPACITY_TYPE))]
}

fn label(claim: &NodeClaim, key: &str) -> String {
    claim.labels.get(key).cloned().unwrap_or_default()
}
