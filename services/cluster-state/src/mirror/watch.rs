//! List, watch, and list again.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{
    Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use kube::api::{WatchEvent, WatchParams};
use kube::core::DeserializeGuard;
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use tenon_compat::{FeatureGates, Gate};
use tenon_core::Observed;
use tenon_k8s::compact::Compact;
use tenon_k8s::crds::{CapacityBuffer, Commitment, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::shared::Mirror;
use super::store::Store;
use crate::args::Extras;
use crate::error::{self, Error, Result};

/// The server ends each watch after this long. One that outlasts it by much has lost its connection.
const WATCH_SECONDS: u32 = 60;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
/// A full list mends whatever a watch has lost. A kind that is slow to list gets one less often.
const RELIST_INTERVAL: Duration = Duration::from_secs(600);
const RELIST_COST_FACTOR: u32 = 200;
/// How often a kind that need not be installed is looked for.
const ABSENT_KIND_POLL: Duration = Duration::from_secs(30);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);

/// Starts the watches that every replica needs. Those of node classes start with their providers.
pub fn watch_cluster(
    client: &Client,
    mirror: &Arc<Mirror>,
    gates: &FeatureGates,
    extras: &Extras,
    tasks: &mut JoinSet<()>,
) {
    fn start<K: Compact + Sync>(client: &Client, mirror: &Arc<Mirror>, tasks: &mut JoinSet<()>) {
        mirror.freshness.send_modify(|freshness| freshness.unsynced += 1);
        let store = Store::<K>::new(client, mirror);
        tasks.spawn(async move {
            let version = store.sync().await;
            store.mirror.freshness.send_modify(|freshness| freshness.unsynced -= 1);
            let report = |broken| {
                store
                    .mirror
                    .freshness
                    .send_modify(|all| all.broken = if broken { all.broken + 1 } else { all.broken - 1 });
            };
            store.follow(version, report).await;
        });
    }
    let default_spread = &extras.scheduler_config.default_spread;
    mirror.update(|state| {
        state.static_capacity = gates.is_on(Gate::StaticCapacity);
        state.default_spread.clone_from(default_spread);
    });
    if !default_spread.is_empty() {
        start::<Service>(client, mirror, tasks);
    }
    if extras.provisioning_requests {
        start::<ProvisioningRequest>(client, mirror, tasks);
    }
    if gates.is_on(Gate::NodeOverlay) {
        start::<NodeOverlay>(client, mirror, tasks);
    }
    if gates.is_on(Gate::CapacityBuffer) {
        start::<CapacityBuffer>(client, mirror, tasks);
    }
    start::<Commitment>(client, mirror, tasks);
    start::<NodePool>(client, mirror, tasks);
    start::<NodeClaim>(client, mirror, tasks);
    start::<Node>(client, mirror, tasks);
    start::<Pod>(client, mirror, tasks);
    start::<DaemonSet>(client, mirror, tasks);
    start::<Deployment>(client, mirror, tasks);
    start::<ReplicaSet>(client, mirror, tasks);
    start::<StatefulSet>(client, mirror, tasks);
    start::<ReplicationController>(client, mirror, tasks);
    start::<Namespace>(client, mirror, tasks);
    start::<PodDisruptionBudget>(client, mirror, tasks);
    start::<PersistentVolumeClaim>(client, mirror, tasks);
    start::<PersistentVolume>(client, mirror, tasks);
    start::<StorageClass>(client, mirror, tasks);
    start::<CSINode>(client, mirror, tasks);
    start::<VolumeAttachment>(client, mirror, tasks);
    start::<DeviceClass>(client, mirror, tasks);
    start::<ResourceSlice>(client, mirror, tasks);
    start::<ResourceClaim>(client, mirror, tasks);
    start::<ResourceClaimTemplate>(client, mirror, tasks);
}

impl<K: Resource + DeserializeOwned + Clone + Debug> Store<K> {
    /// Lists until it succeeds, and returns the resource version to watch from; `None` if an optional kind is not to be
    /// had, so that there are no such objects and nothing waits.
    pub async fn sync(&self) -> Option<String> {
        let mut delay = Duration::from_millis(100);
        loop {
            match self.list_all().await {
                Ok(version) => return Some(version),
                Err(error) if self.is_optional && error.code() == Some(404) => return None,
                // Objects that were read before would go stale unnoticed.
                Err(error)
                    if self.is_optional
                        && error.code() == Some(403)
                        && self.mirror.read().keys(self.kind).is_empty() =>
                {
                    tracing::warn!(%error, "going on without {}: apply this release's rights", self.describe(""));
                    return None;
                }
                Err(error) if error.code() == Some(404) => tracing::warn!(%error, "waiting for a CRD to be installed"),
                Err(error) => tracing::warn!(%error, "cannot list"),
            }
            sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
            delay = MAX_RETRY_DELAY.min(delay * 2);
        }
    }

    /// Keeps the mirror current for ever. `report` hears when that stops being so (true) and when it resumes (false).
    pub async fn follow(&self, mut listed: Option<String>, report: impl Fn(bool)) {
        let mut relist_at = Instant::now() + RELIST_INTERVAL.mul_f64(rand::random_range(1.0..1.5));
        loop {
            let Some(version) = &mut listed else {
                self.mirror.update(|state| state.keys(self.kind).iter().for_each(|key| state.remove(self.kind, key)));
                sleep(ABSENT_KIND_POLL).await;
                listed = self.sync().await;
                continue;
            };
            let watched = timeout(WATCH_DEADLINE, self.watch(version)).await;
            let failure = watched.unwrap_or_else(|_| Err(Error::Other("the connection went silent".into()))).err();
            if let Some(error) = &failure {
                tracing::warn!(%error, "the watch of {} broke", self.describe(""));
                report(true);
                sleep(Duration::from_millis(rand::random_range(100..500))).await;
            }
            // Listing after any failure costs more than resuming, but also covers a server whose history has changed.
            if failure.is_some() || Instant::now() > relist_at {
                let start = Instant::now();
                listed = self.sync().await;
                let cost = if failure.is_some() { Duration::ZERO } else { start.elapsed() * RELIST_COST_FACTOR };
                relist_at = Instant::now() + cost.clamp(RELIST_INTERVAL, RELIST_INTERVAL * 6);
            }
            if failure.is_some() {
                report(false);
            }
        }
    }

    async fn watch(&self, version: &mut String) -> Result<()> {
        let failed = |cause| error::kubernetes("watching", cause);
        let request = self.request(None).watch(&WatchParams::default().timeout(WATCH_SECONDS), version);
        let request = request.map_err(kube::Error::BuildRequest).map_err(failed)?;
        let start = Instant::now();
        let mut events = pin!(self.client.request_events::<DeserializeGuard<K>>(request).await.map_err(failed)?);
        while let Some(event) = events.try_next().await.map_err(failed)? {
            let observed = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => self.observed(object),
                WatchEvent::Deleted(object) => Observed { object: None, ..self.observed(object) },
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(failed(kube::Error::Api(status))),
            };
            *version = observed.version.to_string();
            self.mirror.update(|state| state.observe(observed, None));
        }
        // A server that ends every watch at once must not make us spin.
        sleep(Duration::from_millis(250).saturating_sub(start.elapsed())).await;
        Ok(())
    }
}
