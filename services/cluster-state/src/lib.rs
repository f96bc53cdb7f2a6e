//! Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
//!
//! ```text
//! Kubernetes ─ watch ─▶ mirror ─ observers ─┬─▶ grpc: the state stream (every replica)
//!     ▲                   ▲                 └─▶ leader: work, commits, pools, node classes
//!     └──── store ────────┘                       ├─ lifecycle: launch, join, steer, terminate, collect
//!        (writes, and their replies)              └─ disruption, evacuation: moves, and their pods
//! ```
//!
//! Beside Karpenter there is no leader (`takeover`), and `shadow` puts questions to the schedulers in its place.
//!
//! Kubernetes is the only durable store. Whatever the leader holds in memory only saves time, and ends with its term.

mod actors;
mod args;
mod conditions;
mod disruption;
mod distrust;
mod error;
mod evacuation;
mod events;
mod grpc;
mod leader;
mod lease;
mod lifecycle;
mod manifest;
mod metrics;
mod mirror;
mod provider;
mod records;
mod role;
mod shadow;
mod takeover;

use std::sync::Arc;

pub use args::Args;
use tenon_rpc::Service;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::leader::{Clients, Facts, Replica};
use crate::lease::Elector;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::provider::Provider;
use crate::shadow::{Preview, Shadow};
use crate::takeover::{Standby, Takeover};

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
    mirror::watch_cluster(&watches, &mirror, &args.feature_gates, &mut tasks);
    let mut providers = vec![];
    for addresses in args.providers.each() {
        let provider = Arc::new(Provider::new(service.channel(&addresses)?, metrics.calls.clone()));
        tasks.spawn(provider.clone().attach(watches.clone(), mirror.clone()));
        providers.push(provider);
    }
    tasks.spawn(metrics.clone().report(mirror.clone(), service.readiness()));
    let endpoint = leader::endpoint(&args.kube).await?;
    let preview = || Preview::new(providers.clone(), watches.clone(), Facts::new(&endpoint));
    let mut shadow = Shadow::new(mirror.clone(), preview(), args.shadow_interval, service.registry());
    let (role, roles) = watch::channel(role::Role::Follower);
    let routes = grpc::routes(mirror.clone(), roles);
    if args.shadow {
        role::announce(&metrics, Some(&Standby::Shadow));
        return tokio::select! {
            served = service.serve(routes) => served,
            never = shadow.run(&role) => match never {},
        };
    }
    metrics.survey(service.registry(), &mirror, &providers, !args.disable_cluster_state_observability);

    // The Lease has a client of its own, so that no burst of writes can cost the leader its term.
    let lease_client = args.kube.client().await?;
    let namespace = args.leader_election_namespace.filter(|namespace| !namespace.is_empty());
    let namespace = namespace.unwrap_or_else(|| lease_client.default_namespace().to_owned());
    let takeover = Takeover {
        is_asked: args.take_over,
        elector: Elector::new(lease_client.clone(), &namespace, &args.leader_election_name),
        client: lease_client,
        mirror: mirror.clone(),
        providers: providers.clone(),
        preview: preview().into(),
        clash: Arc::default(),
    };
    let clients = Clients::new(&args.kube).await?;
    let replica = Replica { mirror, providers, settings: args.settings, gates: args.feature_gates, metrics, clients };
    let shutdown = service.shutdown();
    tokio::join!(service.serve(routes), role::play(replica, takeover, shadow, role, shutdown)).0
}
