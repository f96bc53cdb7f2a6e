//! When the records are written: in batches, and only on a change.

use std::sync::Arc;
use std::time::Duration;

use tenon_k8s::records::{NODE_REASONS, POD_REASONS, REASONS};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::history::History;
use super::reasons::Reasons;
use super::shelf::Shelf;
use crate::mirror::Mirror;

/// Lets what belongs together gather into one write.
const GATHER: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(4);
/// etcd keeps every version for minutes, so a large record is rewritten less often.
const BYTES_A_SECOND: usize = 16 << 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub async fn keep(shelf: Shelf, mirror: Arc<Mirror>, history: Arc<History>, reasons: Arc<Reasons>) {
    let observer = history.clone();
    let _subscription = mirror.subscribe(move |state, change| observer.observe(state, change));
    let pages = async {
        // The last term may have left lines.
        history.bell.notify_one();
        loop {
            due(&history.bell).await;
            rest(&history.bell, history.flush(&shelf).await.map(|()| 0)).await;
        }
    };
    tokio::join!(
        pages,
        revise(&shelf, POD_REASONS, &reasons.pods_changed, || reasons.of_pods(&mirror.read())),
        revise(&shelf, NODE_REASONS, &reasons.nodes_changed, || reasons.of_nodes()),
    );
}

async fn revise(shelf: &Shelf, name: &str, bell: &Notify, content: impl Fn() -> String) {
    let mut stored = None;
    loop {
        due(bell).await;
        rest(bell, shelf.revise(name, REASONS, &mut stored, content()).await).await;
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
