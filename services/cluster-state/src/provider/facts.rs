//! What providers are told about the cluster.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{Api, Client};
use tenon_proto::provider::v1::ClusterFacts;
use tokio::sync::Mutex;
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_secs(300);

pub struct Facts(Mutex<(ClusterFacts, Option<Instant>)>);

impl Facts {
    pub fn new(endpoint: &str) -> Self {
        Self(Mutex::new((ClusterFacts { endpoint: endpoint.to_owned(), ..ClusterFacts::default() }, None)))
    }

    /// A fact that cannot be read keeps its last value.
    pub async fn get(&self, client: &Client) -> ClusterFacts {
        let (facts, read) = &mut *self.0.lock().await;
        if read.is_none_or(|read| read.elapsed() > LIFETIME) {
            let maps = Api::<ConfigMap>::default_namespaced(client.clone());
            let services = Api::<Service>::namespaced(client.clone(), "kube-system");
            let (version, ca, dns) = tokio::join!(
                client.apiserver_version(),
                maps.get_opt("kube-root-ca.crt"),
                services.get_opt("kube-dns")
            );
            *read = version.is_ok().then(Instant::now);
            for (fact, value) in [
                (&mut facts.kubernetes_version, version.map(|version| Some(version.git_version))),
                (&mut facts.ca_bundle, ca.map(|map| map?.data?.remove("ca.crt"))),
                (&mut facts.dns_address, dns.map(|service| service?.spec?.cluster_ip)),
            ] {
                match value {
                    Ok(value) => *fact = value.unwrap_or_default(),
                    Err(error) => tracing::warn!(%error, "cannot read a fact about the cluster"),
                }
            }
        }
        facts.clone()
    }
}
