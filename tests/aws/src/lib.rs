//! A fake AWS account on loopback: moto, behind a layer for what moto lacks.

mod account;
mod images;
mod instance;
mod layer;
mod market;
mod moto;
pub mod objects;
mod wire;

use std::process::ExitCode;

pub use account::{Aws, Inventory};
use clap::Parser;
pub use instance::{Instance, Kubelet};
pub use layer::{Call, Fleet, Launch};
pub use wire::Tags;

pub const CLUSTER: &str = "test";
pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
/// For nodes.
pub const ROLE: &str = "KarpenterNodeRole-test";

/// The whole of a program that is the AWS provider.
pub fn provider_main() -> ExitCode {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: tenon_provider_aws::Args,
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let Err(error) = runtime.block_on(tenon_provider_aws::run(Command::parse().args)) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
