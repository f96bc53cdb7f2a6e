//! The stateless service that leases work, solves it and submits plans.
//!
//! It has no credentials, and holds only what it can fetch again: a copy of the leader's state and the providers'
//! catalogues. Any replica can do any piece of work.

mod cache;
mod catalogs;
mod preview;
mod solver;
mod worker;

use std::sync::Arc;

use tenon_compat::{FeatureGates, Gate, OtherFlags};
use tenon_engine::Options;
use tenon_proto::cluster::v1::cluster_state_service_client::ClusterStateServiceClient;
use tenon_rpc::{Channel, MAX_MESSAGE_BYTES, ProviderArgs, Service, ServiceArgs};
use tokio::task::JoinSet;

use crate::cache::Cache;
use crate::catalogs::Catalogues;
use crate::solver::Solver;

const DEFAULT_PORT: u16 = 7401;
/// One for each kind of work, so that a long search for savings holds up no pending pod.
const WORKERS: usize = 2;

type ClusterState = ClusterStateServiceClient<Channel>;

#[derive(Debug, Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    service: ServiceArgs,
    /// The replicas of cluster-state
    #[arg(
        long,
        value_name = "ADDR[,ADDR]",
        env = "CLUSTER_STATE",
        value_delimiter = ',',
        default_value = "127.0.0.1:7400"
    )]
    cluster_state: Vec<String>,
    #[command(flatten)]
    providers: ProviderArgs,
    /// Whether pods' preferences may buy nodes
    #[arg(long, env = "PREFERENCE_POLICY", default_value = "Respect", value_parser = ["Respect", "Ignore"])]
    preference_policy: String,
    /// Whether minValues may be lowered when it cannot be met
    #[arg(long, env = "MIN_VALUES_POLICY", default_value = "Strict", value_parser = ["Strict", "BestEffort"])]
    min_values_policy: String,
    /// Karpenter's feature gates, of which SpotToSpotConsolidation is this service's
    #[arg(long, env = "FEATURE_GATES", value_name = "NAME=BOOL[,NAME=BOOL]", default_value = "")]
    feature_gates: FeatureGates,
    #[command(flatten)]
    karpenter: OtherFlags,
}

/// Runs the service until it is told to stop.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut service = Service::start("tenon-scheduler", DEFAULT_PORT, &args.service)?;
    let cluster_state =
        ClusterState::new(service.channel(&args.cluster_state)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
    args.karpenter.report();
    args.feature_gates.report("scheduler");
    let options = Options {
        ignore_preferences: args.preference_policy == "Ignore",
        best_effort_min_values: args.min_values_policy == "BestEffort",
        spot_to_spot: args.feature_gates.is_on(Gate::SpotToSpotConsolidation),
    };
    let cache = Arc::new(Cache::default());
    let catalogues = Arc::new(Catalogues::default());

    let mut tasks = JoinSet::new();
    tasks.spawn(cache.clone().follow(cluster_state.clone()));
    for addresses in args.providers.each() {
        tasks.spawn(catalogues.clone().follow(service.channel(&addresses)?, cache.clone()));
    }
    let solver = Arc::new(Solver::new(cache, catalogues, options, service.registry()));
    for _ in 0..WORKERS {
        tasks.spawn(worker::work(cluster_state.clone(), solver.clone()));
    }
    // Beside another autoscaler there is no leader to follow, and a roll-out must still complete.
    service.readiness().set(true);
    tokio::select! {
        served = service.serve(preview::routes(solver)) => served,
        Some(Err(error)) = tasks.join_next() => Err(anyhow::Error::new(error).context("a task died")),
    }
}
