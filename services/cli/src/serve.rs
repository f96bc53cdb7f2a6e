//! `tenon serve`: one service in this process, so that a single installed program can be any of them.

#[derive(clap::Subcommand)]
pub(crate) enum Service {
    /// Decide what to launch and what to remove
    Scheduler(tenon_scheduler::Args),
    /// Watch Kubernetes, commit plans and run the NodeClaim lifecycle
    ClusterState(tenon_cluster_state::Args),
    /// Provide simulated nodes
    ProviderKwok(tenon_provider_kwok::Args),
    /// Issue and renew the other services' certificates
    Certificates(tenon_certificates::Args),
}

pub(crate) fn run(service: Service) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = match service {
        Service::Scheduler(args) => runtime.block_on(tenon_scheduler::run(args)),
        Service::ClusterState(args) => runtime.block_on(tenon_cluster_state::run(args)),
        Service::ProviderKwok(args) => runtime.block_on(tenon_provider_kwok::run(args)),
        Service::Certificates(args) => runtime.block_on(tenon_certificates::run(args)),
    };
    // A solve in progress is of no use to anyone now.
    runtime.shutdown_background();
    result
}
