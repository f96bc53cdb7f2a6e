//! The provider for AKS.
//!
//! `service` speaks the provider contract. `resolve` resolves AKSNodeClasses, `catalog` says what can be bought, `launch`
//! buys it, and `fleet` finds, watches and deletes what was bought. They reach Azure through `arm`, and read Kubernetes
//! through `cluster`. All that matters is kept on Azure's resources, so replicas share nothing and may restart at will.

mod args;
mod arm;
mod catalog;
mod class;
mod cluster;
mod crd;
mod environment;
mod fleet;
mod launch;
mod names;
mod network;
mod paths;
mod refusal;
mod resolve;
mod service;
mod tags;

use anyhow::Context;
pub use args::Args;
use clap::Parser;
pub use crd::crd;
use tenon_proto::provider::v1::provider_service_server::ProviderServiceServer;
use tenon_rpc::{MAX_MESSAGE_BYTES, Service};
use tonic::service::Routes;

use crate::environment::Environment;

const DEFAULT_PORT: u16 = 7404;

/// Tenon's provider for AKS.
#[derive(Parser)]
#[command(name = "tenon-provider-azure", version)]
struct Command {
    #[command(flatten)]
    args: Args,
}

/// The whole program.
#[tokio::main]
pub async fn main() -> anyhow::Result<()> {
    run(Command::parse().args).await
}

/// Serves until SIGTERM or SIGINT.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = Service::start("tenon-provider-azure", DEFAULT_PORT, &args.service)?;
    let settings = args.settings.checked()?;
    let environment = Environment::choose(&args.sign_in)?;
    environment.check(&settings)?;
    // First, because it installs the cryptography that every TLS client uses.
    let kube = args.kube.client().await?;
    let http = arm::http_client().context("setting up TLS; are the system's CA certificates installed?")?;
    let arm = arm::Arm::new(http.clone(), &environment, environment.credential(&args.sign_in, &http)?);
    let provider = ProviderServiceServer::new(service::Provider::start(settings, environment, arm, http, kube))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    // Ready even if Azure refuses us: the node classes are where users learn of that.
    service.readiness().set(true);
    service.serve(Routes::new(provider)).await
}
