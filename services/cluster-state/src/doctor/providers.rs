//! Asks providers what shadow mode would ask them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::Client;
use prometheus_client::registry::Registry;
use tenon_compat::FeatureGates;
use tenon_core::provider::ProviderId;
use tenon_rpc::Channel;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::finding::Finding;
use crate::metrics::Metrics;
use crate::mirror::{self, Mirror};
use crate::provider::{Facts, Provider};
use crate::shadow::{Preview, abridged};

const LISTING_TIME: Duration = Duration::from_secs(90);
const HANDSHAKE_TIME: Duration = Duration::from_secs(15);

pub async fn ask(
    client: &Client,
    endpoint: &str,
    channels: Vec<Channel>,
    gates: &FeatureGates,
) -> anyhow::Result<Vec<Finding>> {
    let (mirror, calls) = (Arc::<Mirror>::default(), Metrics::register(&mut Registry::default()).calls);
    let mut tasks = JoinSet::new();
    mirror::watch_cluster(client, &mirror, gates, &Default::default(), &mut tasks);
    let provider = |(id, channel)| Arc::new(Provider::new(ProviderId(id), channel, calls.clone()));
    let providers: Vec<_> = channels.into_iter().enumerate().map(provider).collect();
    for provider in &providers {
        tasks.spawn(provider.clone().attach(client.clone(), mirror.clone()));
    }
    let mut preview = Preview::new(providers, client.clone(), Arc::new(Facts::new(endpoint)));
    let listed = timeout(LISTING_TIME, mirror.wait_until(|freshness| freshness.is_live())).await;
    listed
        .ok()
        .context("the cluster's objects cannot all be listed: this takes Karpenter's CRDs, and rights to read")?;
    // One that stays silent shows as a pool without a provider.
    let _ = timeout(HANDSHAKE_TIME, preview.attached()).await;
    let mut cluster = mirror.read().cluster.clone();
    Ok(abridged(&preview.take_over(&mut cluster).await).into_iter().map(Finding::from).collect())
}
