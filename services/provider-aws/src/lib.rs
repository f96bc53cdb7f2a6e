//! The provider for EC2, which serves Karpenter's EC2NodeClass.
//!
//! `service` speaks the provider contract over the parts in `cloud`. `resolve` turns a class's selectors into its status,
//! `catalog` says what that status can launch, and `launch` buys it. Whatever replicas must agree on is in the class's
//! status and annotations, in a batch's recipe, or in EC2; what a replica remembers only saves calls and waiting.

mod api;
mod args;
mod capacity;
mod catalog;
mod class;
mod cloud;
mod cluster;
mod crd;
mod drift;
mod events;
mod images;
mod instances;
mod keys;
mod launch;
mod metrics;
mod network;
mod profiles;
mod resolve;
mod service;
mod sweep;
#[cfg(test)]
mod tests;
mod user_data;

use std::sync::Arc;

pub use args::Args;
pub use crd::crd;
use tenon_proto::provider::v1::provider_service_server::ProviderServiceServer;
use tenon_rpc::{MAX_MESSAGE_BYTES, Service};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

const DEFAULT_PORT: u16 = 7403;
/// At its finer levels the SDK logs whole requests, and so user data and session tokens. A bare level never reaches it.
const QUIET_SDK: &str = "aws_=warn";

/// Serves until SIGTERM or SIGINT.
pub async fn run(mut args: Args) -> anyhow::Result<()> {
    if args.service.log_level.contains('=') {
        args.service.log_level = format!("{},{QUIET_SDK}", args.service.log_level);
    }
    let mut service = Service::start("tenon-provider-aws", DEFAULT_PORT, &args.service)?;
    let price_file = args.settings.price_file.as_deref().map(catalog::read_price_file).transpose()?;
    let metrics = metrics::Metrics::register(service.registry());
    let api = api::Api::connect(args.settings.api_rate_share, metrics).await?;
    let cloud = Arc::new(cloud::Cloud::new(api, args.settings, price_file));

    let (readiness, sources) = (service.readiness(), cloud.catalogs.sources.clone());
    let _warming = AbortOnDropHandle::new(tokio::spawn(async move {
        sources.loaded().await;
        readiness.set(true);
    }));
    let provider = ProviderServiceServer::new(service::Provider(cloud))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    service.serve(Routes::new(provider)).await
}
