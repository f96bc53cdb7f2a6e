//! Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
//!
//! ```text
//! Kubernetes ─ watch ─▶ mirror ─ observers ─┬─▶ grpc: the state stream (every replica)
//!     ▲                   ▲                 └─▶ leader: work, commits, pools, node classes
//!     └──── store ────────┘                       ├─ lifecycle: launch, join, steer, terminate, collect
//!        (writes, and their replies)              └─ disruption: moves
//! ```
//!
//! In shadow mode there is no leader, and `shadow` puts questions to the schedulers in its place.
//!
//! Kubernetes is the only durable store. Whatever the leader holds in memory only saves time, and ends with its term.

mod actors;
mod args;
mod conditions;
mod disruption;
mod distrust;
mod error;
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
mod shadow;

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
use crate::shadow::Shadow;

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
    mirror::watch_cluster(&watches, &mirror, &args.feature_gates, &mut tasks);
    let mut providers = vec![];
    for addresses in args.providers.each() {
        let provider = Arc::new(Provider::new(service.channel(&addresses)?, metrics.calls.clone()));
        tasks.spawn(provider.clone().attach(watches.clone(), mirror.clone()));
        providers.push(provider);
    }
    tasks.spawn(metrics.clone().report(mirror.clone(), service.readiness()));
    if args.shadow {
        let facts = Facts::new(&leader::endpoint(&args.kube).await?);
        let shadow = Shadow::new(mirror, providers, watches, facts, service.registry());
        return tokio::select! {
            served = service.serve(shadow.routes()) => served,
            never = shadow.run(args.shadow_interval) => match never {},
        };
    }
    metrics.survey(service.registry(), &mirror, &providers, !args.disable_cluster_state_observability);

    // The Lease has a client of its own, so that no burst of writes can cost the leader its term.
    let lease_client = args.kube.client().await?;
    let namespace = args.leader_election_namespace.filter(|namespace| !namespace.is_empty());
    let namespace = namespace.unwrap_or_else(|| lease_client.default_namespace().to_owned());
    let elector = Elector::new(lease_client, &namespace, &args.leader_election_name);
    let clients = Clients::new(&args.kube).await?;
    let (settings, gates) = (args.settings, args.feature_gates);
    let replica = Replica { mirror: mirror.clone(), providers, settings, gates, metrics, clients };
    let (announce, leader) = watch::channel(None);
    let shutdown = service.shutdown();
    let (served, ()) =
        tokio::join!(service.serve(grpc::routes(mirror, leader)), replica.lead(elector, announce, shutdown));
    served
}
