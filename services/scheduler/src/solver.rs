//! Runs the engine off the async threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tenon_engine::{Bill, Input, Options};
use tenon_model::{Cluster, Plan, Scope};
use tenon_proto::cluster::v1::{Spending, WorkKind};
use tonic::Status;

use crate::cache::Cache;
use crate::catalogs::Catalogues;

/// The same for every solve, so that replicas agree and an unchanged cluster gets an unchanged plan.
const SEED: u64 = 0;

type ByController<M> = Family<[(&'static str, &'static str); 1], M, fn() -> M>;

#[derive(Default)]
pub struct Prices {
    /// At list prices.
    pub by_pool: BTreeMap<String, f64>,
    pub spending: Spending,
}

impl Prices {
    fn of(bill: &Bill) -> Self {
        let mut prices = Self::default();
        for (machine, pool) in bill.machines.iter().filter_map(|it| Some((it, it.claim?.pool().unwrap_or_default()))) {
            *prices.by_pool.entry(pool.to_owned()).or_default() += machine.list_price.unwrap_or(0.0);
            *prices.spending.pool_paid.entry(pool.to_owned()).or_default() += machine.paid;
        }
        prices.spending.commitment_use =
            bill.commitments.iter().map(|(it, used)| (it.name.to_string(), *used)).collect();
        prices
    }
}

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
    pub async fn solve(&self, kind: WorkKind, scope: Scope, cluster: Arc<Cluster>) -> Result<(Plan, Prices), Status> {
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
                (plan, Prices::of(&Bill::new(input)))
            })
        });
        let solved = solving.await.map_err(|error| Status::internal(format!("the engine failed: {error}")))?;
        self.durations.get_or_create(&[("controller", controller)]).observe(start.elapsed().as_secs_f64());
        Ok(solved)
    }
}
