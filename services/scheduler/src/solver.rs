//! Runs the engine off the async threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tenon_engine::{Input, Options};
use tenon_model::{Cluster, Plan, Scope};
use tenon_proto::cluster::v1::WorkKind;
use tonic::Status;

use crate::cache::Cache;
use crate::catalogs::Catalogues;

/// The same for every solve, so that replicas agree and an unchanged cluster gets an unchanged plan.
const SEED: u64 = 0;

type ByController<M> = Family<[(&'static str, &'static str); 1], M, fn() -> M>;

pub struct Solver {
    pub cache: Arc<Cache>,
    catalogues: Arc<Catalogues>,
    options: Options,
    durations: ByController<Histogram>,
}

impl Solver {
    pub fn new(cache: Arc<Cache>, catalogues: Arc<Catalogues>, options: Options, registry: &mut Registry) -> Self {
        let durations = ByController::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 16)));
        registry.register("karpenter_scheduler_scheduling_duration_seconds", "Time in the engine", durations.clone());
        Self { cache, catalogues, options, durations }
    }

    /// The plan for a scope, and what each pool's nodes cost.
    pub async fn solve(
        &self,
        kind: WorkKind,
        scope: Scope,
        cluster: Arc<Cluster>,
    ) -> Result<(Plan, BTreeMap<String, f64>), Status> {
        let (controller, engine): (_, fn(Input) -> Plan) = match kind {
            WorkKind::Provision => ("provisioner", tenon_engine::provision),
            WorkKind::Disrupt => ("disruption", tenon_engine::disrupt),
            WorkKind::Unspecified => return Err(Status::invalid_argument("kind: is not a known kind of work")),
        };
        let catalogs = self.catalogues.for_cluster(&cluster).await;
        let (options, span) =
            (self.options, tracing::info_span!("solve", pods = cluster.pods.len(), nodes = cluster.nodes.len()));
        let start = Instant::now();
        let solving = tokio::task::spawn_blocking(move || {
            span.in_scope(|| {
                let (catalogs, findings) = tenon_engine::apply_overlays(&cluster, catalogs);
                let input =
                    Input { cluster: &cluster, catalogs: &catalogs, now: Timestamp::now(), seed: SEED, options };
                let mut plan = engine(Input { cluster: &scope.narrow(cluster.clone()), ..input });
                scope.trim(&mut plan);
                plan.findings.extend(findings);
                (plan, tenon_engine::pool_prices(input))
            })
        });
        let solved = solving.await.map_err(|error| Status::internal(format!("the engine failed: {error}")))?;
        self.durations.get_or_create(&[("controller", controller)]).observe(start.elapsed().as_secs_f64());
        Ok(solved)
    }
}
