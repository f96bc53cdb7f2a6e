use clap::Parser;

/// Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
#[derive(Parser)]
#[command(version, after_help = "`clean-up` lifts what a leader has left on nodes and pods, and ends.")]
struct Command {
    #[command(flatten)]
    args: tenon_cluster_state::Args,
}

/// Lifts what a leader has left on nodes and pods.
#[derive(Parser)]
struct CleanUpCommand {
    #[command(flatten)]
    args: tenon_cluster_state::clean_up::Args,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match std::env::args_os().nth(1) {
        Some(first) if first == "clean-up" => {
            tenon_cluster_state::clean_up::run(CleanUpCommand::parse_from(std::env::args_os().skip(1)).args).await
        }
        _ => tenon_cluster_state::run(Command::parse().args).await,
    }
}
