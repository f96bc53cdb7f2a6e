//! The `tenon` command, and the local control plane that it shares with the tests.

mod catalog;
mod conformance;
pub mod control_plane;
mod convert;
mod crds;
mod doctor;
mod html;
mod input;
mod inspect;
mod manifest;
mod plan;
mod ports;
pub mod process;
mod serve;
mod simulate;
mod snapshot;
mod text;
mod up;

use std::process::ExitCode;

use clap::Parser;
pub use crds::install_missing_crds;
pub use ports::free_port;

/// A Kubernetes node autoscaler that reads Karpenter's objects
#[derive(Parser)]
#[command(name = "tenon", version)]
#[allow(clippy::large_enum_variant, reason = "there is one, for the life of the process")]
enum Command {
    /// Run the autoscaler until interrupted; with no flags, on a local cluster with a demonstration
    Up(up::Args),
    /// Show what would be launched and removed, and what that would save; needs no cluster
    Plan(plan::Args),
    /// Play changing demand on simulated time, and show the bill, the evictions and the waiting
    Simulate(simulate::Args),
    /// List or export the instance types and their prices, or draft Commitments
    Catalog(catalog::Args),
    /// Say why a pod is pending, why a node stays or goes, or what holds a pool up
    Explain(inspect::explain::Args),
    /// Show the timeline of launches and disruptions
    History(inspect::history::Args),
    /// Watch the nodes, their fill and price, and the pending pods
    Top(inspect::top::Args),
    /// Save a cluster, without secrets, as a file that `plan` replays
    Snapshot(snapshot::Args),
    /// Print v1beta1 pools and node classes as v1
    Convert(convert::Args),
    /// Check, with read-only rights, what would go wrong in a takeover from Karpenter
    Doctor(doctor::Args),
    /// Once Tenon has stopped, lift the taints, cordons and other marks that it has left
    CleanUp(tenon_cluster_state::clean_up::Args),
    /// Test a provider against the contract; needs no cluster, and asks before it launches machines
    Conformance(conformance::Args),
    /// Run one service
    #[command(subcommand)]
    Serve(serve::Service),
}

/// A fault in what the user gave, which has an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct BadInput(anyhow::Error);

impl BadInput {
    fn new(error: impl Into<anyhow::Error>) -> Self {
        Self(error.into())
    }
}

/// Runs the command line. It exits with 2 on bad input and with 1 on any other failure.
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Up(args) => block_on(up::run(args)),
        Command::Plan(args) => block_on(plan::run(args)),
        Command::Simulate(args) => block_on(simulate::run(args)),
        Command::Catalog(args) => block_on(catalog::run(args)),
        Command::Explain(args) => block_on(inspect::explain::run(args)),
        Command::History(args) => block_on(inspect::history::run(args)),
        Command::Top(args) => block_on(inspect::top::run(args)),
        Command::Snapshot(args) => block_on(snapshot::run(args)),
        Command::Convert(args) => convert::run(&args),
        Command::Doctor(args) => block_on(doctor::run(args)),
        Command::CleanUp(args) => block_on(tenon_cluster_state::clean_up::run(args)),
        Command::Conformance(args) => block_on(conformance::run(args)),
        Command::Serve(service) => serve::run(service),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    text::tell(&format!("error: {}", text::causes(&error)));
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
