//! What the metrics have in common.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use tenon_model::NodeClaim;

pub type Labels = Vec<(&'static str, String)>;
pub type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

/// Each bound is also one of Karpenter's, so that a query for one finds it.
pub const SECONDS: [f64; 19] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1., 2., 3., 5., 10., 15., 20., 30., 40., 60., 120., 150., 300., 600.];

pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add_as(registry, name, help, M::default())
}

pub fn add_as<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

pub fn label(claim: &NodeClaim, key: &str) -> String {
    claim.labels.get(key).cloned().unwrap_or_default()
}

pub fn seconds_since(time: jiff::Timestamp) -> f64 {
    tenon_model::duration::between(time, jiff::Timestamp::now()).as_secs_f64()
}
