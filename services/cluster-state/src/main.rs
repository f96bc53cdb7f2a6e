use clap::Parser;

/// Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    args: tenon_cluster_state::Args,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tenon_cluster_state::run(Command::parse().args).await
}
