//! Writes down what happened and why, for the `tenon` command: events expire, and are dropped in a burst.
//!
//! Writes are batched, bounded and made only on a change. Nothing waits for them, and nothing is decided from them.

mod history;
mod reasons;

use std::sync::Arc;
use std::time::Duration;

pub use history::History;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{Patch, PatchParams};
pub use reasons::Reasons;
use serde_json::json;
use tenon_k8s::records::{CONTENT, LABEL, LEASE, NODE_REASONS, POD_REASONS, REASONS};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::leader::Leader;

/// Lets what belongs together gather into one write.
const GATHER: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(4);
/// etcd keeps every version for minutes, so a large record is rewritten less often.
const BYTES_A_SECOND: usize = 16 << 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// How long the history may hold up the next leader.
const LAST_WORDS: Duration = Duration::from_millis(500);
const PAGE: &str = "tenon.dev/page";

/// The ConfigMaps beside the Lease.
struct Shelf<'a> {
    api: Api<ConfigMap>,
    lease: &'a str,
}

#[derive(Default)]
struct Page {
    /// Counts the pages of the history, of which only the last few are kept.
    number: u64,
    content: String,
}

impl<'a> Shelf<'a> {
    fn of(leader: &'a Leader) -> Self {
        let (namespace, lease) = leader.term.lease_name();
        Self { api: Api::namespaced(leader.client.clone(), namespace), lease }
    }

    async fn read(&self, name: &str) -> kube::Result<Option<Page>> {
        Ok(self.api.get_opt(name).await?.map(|map| Page {
            number: map.metadata.annotations.and_then(|all| all.get(PAGE)?.parse().ok()).unwrap_or(0),
            content: map.data.and_then(|mut data| data.remove(CONTENT)).unwrap_or_default(),
        }))
    }

    async fn write(&self, name: &str, label: &str, page: &Page) -> kube::Result<()> {
        let annotations = json!({LEASE: self.lease, PAGE: page.number.to_string()});
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name, "labels": {LABEL: label}, "annotations": annotations},
            "data": {CONTENT: page.content},
        });
        self.api.patch(name, &PatchParams::apply("tenon").force(), &Patch::Apply(map)).await.map(drop)
    }

    /// `stored` remembers what is there, so that saying the same again costs no write. Returns the bytes written.
    async fn revise(&self, name: &str, stored: &mut Option<String>, content: String) -> kube::Result<usize> {
        let before = match stored.take() {
            Some(known) => known,
            None => self.read(name).await?.unwrap_or_default().content,
        };
        let (changed, page) = (before != content, Page { number: 0, content });
        if changed {
            self.write(name, REASONS, &page).await?;
        }
        Ok(stored.insert(page.content).len() * usize::from(changed))
    }
}

pub async fn keep(leader: Arc<Leader>) {
    let (shelf, history, reasons) = (Shelf::of(&leader), leader.events.history.clone(), &leader.reasons);
    let _subscription = leader.mirror.subscribe(move |state, change| history.observe(state, change));
    let history = async {
        // The last term may have left lines.
        leader.events.history.bell.notify_one();
        loop {
            due(&leader.events.history.bell).await;
            rest(&leader.events.history.bell, leader.events.history.flush(&shelf).await.map(|()| 0)).await;
        }
    };
    tokio::join!(
        history,
        revise(&shelf, POD_REASONS, &reasons.pods_changed, || reasons.of_pods(&leader.mirror.read())),
        revise(&shelf, NODE_REASONS, &reasons.nodes_changed, || reasons.of_nodes()),
    );
}

/// Saves the end of the history as the term ends, if it still may.
pub async fn close(leader: &Leader) {
    let _ = timeout(LAST_WORDS, leader.events.history.flush(&Shelf::of(leader))).await;
}

async fn revise(shelf: &Shelf<'_>, name: &str, bell: &Notify, content: impl Fn() -> String) {
    let mut stored = None;
    loop {
        due(bell).await;
        rest(bell, shelf.revise(name, &mut stored, content()).await).await;
    }
}

async fn due(bell: &Notify) {
    bell.notified().await;
    sleep(GATHER).await;
}

async fn rest(bell: &Notify, written: kube::Result<usize>) {
    match written {
        Ok(bytes) => sleep(PAUSE + Duration::from_secs((bytes / BYTES_A_SECOND) as u64)).await,
        Err(error) => {
            tracing::warn!(%error, "cannot write a ConfigMap, so tenon explain and tenon history will lag");
            sleep(PAUSE_AFTER_FAILURE).await;
            bell.notify_one();
        }
    }
}
