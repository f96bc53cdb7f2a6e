//! A provider whose machines are fake Nodes.
//!
//! The Kubernetes API is its cloud, so replicas share everything and need no leader. `service` speaks the provider
//! contract, `cloud` launches and terminates machines, and `kubelet` plays what would run on them.

pub mod catalog;
mod class;
mod cloud;
mod kubelet;
mod machine;
mod service;
mod slim;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenon_k8s::client::KubeArgs;
use tenon_model::{RepairPolicy, Status};
use tenon_proto::provider::v1::provider_service_server::ProviderServiceServer;
use tenon_rpc::{MAX_MESSAGE_BYTES, Service, ServiceArgs};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

const DEFAULT_PORT: u16 = 7402;

#[derive(clap::Args, Clone, Debug)]
pub struct Args {
    #[command(flatten)]
    pub service: ServiceArgs,

    #[command(flatten)]
    pub kube: KubeArgs,

    /// The catalogue: a CSV table of EC2's types, or JSON in the format of Karpenter's KWOK provider [default: its 144 types]
    #[arg(long, visible_alias = "instance-types-file-path", env = "INSTANCE_TYPES_FILE_PATH", value_name = "FILE")]
    pub instance_types: Option<PathBuf>,

    /// A kwok controller plays the kubelets; leave the built-in simulation off
    #[arg(long, env = "EXTERNAL_KWOK")]
    pub external_kwok: bool,

    /// How often to renew each node's Lease. Keep it well under kube-controller-manager's --node-monitor-grace-period
    #[arg(long, env = "NODE_LEASE_RENEW_SECONDS", value_name = "SECONDS", default_value_t = 25)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub node_lease_renew_seconds: u16,
}

/// Serves until SIGTERM or SIGINT.
/// Ten minutes of `Ready` False or Unknown.
pub fn repair_policies() -> Vec<RepairPolicy> {
    let policy = |status| RepairPolicy { condition: "Ready".into(), status, toleration: Duration::from_secs(600) };
    vec![policy(Status::False), policy(Status::Unknown)]
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let service = Service::start("tenon-provider-kwok", DEFAULT_PORT, &args.service)?;
    let catalog = args.instance_types.as_deref().map_or_else(|| Ok(catalog::default()), catalog::load)?;
    let kubelets = Arc::new(kubelet::Kubelets::new(args.kube.client().await?, &catalog, args.external_kwok));
    let cloud = Arc::new(cloud::Cloud::new(args.kube.client().await?, catalog, args.external_kwok));

    // With clients of their own, neither pods nor Leases wait behind a burst of launches.
    let simulation = kubelets.clone().run(cloud.clone(), args.kube.client().await?, args.node_lease_renew_seconds);
    let _simulation = AbortOnDropHandle::new(tokio::spawn(simulation));

    let provider = ProviderServiceServer::new(service::Provider::new(cloud, kubelets))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    service.readiness().set(true);
    service.serve(Routes::new(provider)).await
}
