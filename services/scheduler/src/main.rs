use clap::Parser;

/// Leases work from cluster-state, solves it and submits plans.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    args: tenon_scheduler::Args,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tenon_scheduler::run(Command::parse().args).await
}
