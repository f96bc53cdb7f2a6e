//! What a node must know to join the cluster: from the flags, else from cluster-state, else from EKS.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_eks::types::Cluster as EksCluster;
use base64::prelude::*;
use tenon_proto::provider::v1::ClusterFacts;
use tenon_provider_kit::Cache;

use crate::api::{Api, Error, Result};
use crate::args::Settings;
use crate::class::{Class, Family};

const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub name: String,
    pub endpoint: String,
    /// Base64 of PEM.
    pub ca_bundle: String,
    pub service_cidr: String,
    pub dns_address: Option<IpAddr>,
}

impl Cluster {
    pub fn is_ipv6(&self) -> bool {
        self.dns_address.is_some_and(|address| address.is_ipv6())
    }
}

pub async fn describe(api: &Api, name: &str) -> Result<EksCluster> {
    let reply = api.call("DescribeCluster", api.eks.describe_cluster().name(name).send()).await?;
    reply.cluster.ok_or_else(|| Error::local(format!("EKS did not describe the cluster {name}")))
}

pub struct Eks {
    api: Arc<Api>,
    settings: Arc<Settings>,
    described: Cache<EksCluster>,
}

impl Eks {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self { described: Cache::default(), api, settings }
    }

    /// EKS is asked only for what the class's family needs and nobody else knows, so other clusters can do without it.
    pub async fn cluster(&self, class: &Class, facts: &ClusterFacts) -> Result<Cluster> {
        let mut cluster = Cluster {
            name: self.settings.cluster_name.clone(),
            endpoint: self.settings.cluster_endpoint.clone(),
            ca_bundle: self.ca_bundle(facts),
            service_cidr: self.settings.service_cidr.clone(),
            dns_address: facts.dns_address.parse().ok(),
        };
        let needs_bootstrap = class.family != Family::Custom;
        if needs_bootstrap && cluster.endpoint.is_empty() {
            cluster.endpoint = self.ask_eks("--cluster-endpoint", |eks| eks.endpoint()).await?;
        }
        if needs_bootstrap && cluster.ca_bundle.is_empty() {
            cluster.ca_bundle = self.ask_eks("--cluster-ca-bundle", |eks| eks.certificate_authority()?.data()).await?;
        }
        if class.family == Family::Al2023 && cluster.service_cidr.is_empty() {
            cluster.service_cidr = self.ask_eks("--service-cidr", service_cidr).await?;
        }
        Ok(cluster)
    }

    /// Empty if neither the flag nor cluster-state gives it.
    pub fn ca_bundle(&self, facts: &ClusterFacts) -> String {
        match self.settings.cluster_ca_bundle.as_str() {
            "" => BASE64_STANDARD.encode(&facts.ca_bundle),
            given => given.to_owned(),
        }
    }

    /// The 34 of Kubernetes 1.34.
    pub async fn minor_version(&self, facts: &ClusterFacts) -> Result<u32> {
        let version = match facts.kubernetes_version.as_str() {
            known if !known.is_empty() && !self.settings.eks_control_plane => known.to_owned(),
            // Not from the cache: replicas that disagreed would choose different AMIs by turns.
            _ => describe(&self.api, &self.settings.cluster_name).await?.version.unwrap_or_default(),
        };
        let minor = version.split(['.', '-', '+']).nth(1).and_then(|minor| minor.parse().ok());
        minor.ok_or_else(|| Error::local(format!("{version:?} is not a version of Kubernetes")))
    }

    async fn ask_eks(&self, flag: &str, fact: fn(&EksCluster) -> Option<&str>) -> Result<String> {
        let described: Result<Arc<EksCluster>> =
            self.described.get_or_stale("", LIFETIME, describe(&self.api, &self.settings.cluster_name)).await;
        let found = described.and_then(|eks| fact(&eks).map(str::to_owned).ok_or(Error::local("EKS does not say")));
        found.map_err(|error| Error { message: format!("{error}; {flag} can stand in for EKS"), ..error })
    }
}

fn service_cidr(eks: &EksCluster) -> Option<&str> {
    let network = eks.kubernetes_network_config()?;
    network.service_ipv4_cidr().or(network.service_ipv6_cidr())
}
