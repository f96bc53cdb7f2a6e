//! Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
//!
//! ```text
//! Kubernetes ─ watch ─▶ mirror ─┬─▶ grpc: the state stream (every replica)
//!     ▲                   ▲     └─▶ executor ◀─▶ tenon-core (the leader)
//!     └─ writes, and their replies ─┘   └─▶ provider, records, metrics
//! ```
//!
//! This crate does the I/O, and `tenon-core` decides. Beside Karpenter there is no leader (`takeover`), and `shadow`
//! puts questions to the schedulers in its place. Kubernetes is the only durable store.

mod args;
pub mod clean_up;
pub mod doctor;
mod error;
mod executor;
mod grpc;
mod lease;
mod manifest;
mod metrics;
mod mirror;
mod provider;
mod records;
mod replica;
mod role;
mod shadow;
mod standby;
mod state_stream;
mod takeover;

use std::sync::Arc;

pub use args::Args;
use tenon_core::provider::ProviderId;
use tenon_rpc::Service;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::executor::Clients;
use crate::lease::Elector;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::provider::{Facts, Provider};
use crate::replica::Replica;
use crate::role::Role;
use crate::shadow::{Preview, Shadow};
use crate::standby::Standby;
use crate::takeover::Takeover;

const DEFAULT_PORT: u16 = 7400;

/// Runs the service until it is told to stop.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut service = Service::start("tenon-cluster-state", DEFAULT_PORT, &args.service)?;
    args.karpenter.report();
    args.feature_gates.report("cluster-state");
    let metrics = Metrics::register(service.registry());
    let mirror = Arc::new(Mirror::default());
    let watches = args.kube.client().await?;

    // Dropping the set ends these tasks.
    let mut tasks = JoinSet::new();
    mirror.update(|state| state.no_surge = !args.settings.surge);
    mirror::watch_cluster(&watches, &mirror, &args.feature_gates, &args.extras, &mut tasks);
    let mut providers = vec![];
    for addresses in args.providers.each() {
        let provider =
            Arc::new(Provider::new(ProviderId(providers.len()), service.channel(&addresses)?, metrics.calls.clone()));
        tasks.spawn(provider.clone().attach(watches.clone(), mirror.clone()));
        providers.push(provider);
    }
    tasks.spawn(metrics.clone().report(mirror.clone(), service.readiness()));
    let facts = Arc::new(Facts::new(args.kube.config().await?.cluster_url.to_string().trim_end_matches('/')));
    let preview = || Preview::new(providers.clone(), watches.clone(), facts.clone());
    let mut shadow = Shadow::new(mirror.clone(), preview(), args.shadow_interval, service.registry());
    let (role, roles) = watch::channel(Role::Follower);
    let routes = grpc::routes(mirror.clone(), roles, metrics.clone());
    if args.shadow {
        replica::announce(&metrics, Some(&Standby::Shadow));
        return tokio::select! {
            served = service.serve(routes) => served,
            never = shadow.run(|stage| drop(role.send_replace(Role::Standby(stage)))) => match never {},
        };
    }
    metrics.survey(service.registry(), &mirror, !args.disable_cluster_state_observability);

    // The Lease has a client of its own, so that no burst of writes can cost the leader its term.
    let lease_client = args.kube.client().await?;
    let namespace = args.leader_election_namespace.clone().filter(|namespace| !namespace.is_empty());
    let namespace = namespace.unwrap_or_else(|| lease_client.default_namespace().to_owned());
    let takeover = Takeover {
        is_asked: args.take_over,
        is_karpenter_unelected: args.karpenter.disables_election(),
        elector: Elector::new(lease_client.clone(), &namespace, &args.leader_election_name),
        client: lease_client,
        mirror: mirror.clone(),
        preview: preview().into(),
        clash: Arc::default(),
    };
    let clients = Clients::new(&args.kube).await?;
    let (settings, shutdown) = (args.core_settings(), service.shutdown());
    let replica = Replica { mirror, providers, facts, settings, metrics, clients, role, shutdown };
    tokio::join!(service.serve(routes), replica.run(takeover, shadow)).0
}
