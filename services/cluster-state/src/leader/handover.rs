//! What a leader undoes when it is told to stop.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use tenon_model::{Effect, Node, Taint, keys};

use crate::error::retry_stale;
use crate::lifecycle::NodePatch;
use crate::mirror::{Mirror, Store};

/// Well within the time for which the Lease outlasts the term.
const TIME_LIMIT: Duration = Duration::from_secs(4);
const CONCURRENT_WRITES: usize = 32;

/// Lifts the cordons and taints that only steer pods. The next leader may be Karpenter, which would leave them for ever.
pub async fn lift_marks(client: &Client, mirror: &Arc<Mirror>) {
    let (nodes, saved) = (&Store::new(client, mirror), &Taint::new(keys::SAVED_TAINT, Effect::PreferNoSchedule));
    let is_marked = |node: &&Arc<Node>| node.held || node.has_taint(saved);
    let marked: Vec<_> = mirror.read().cluster.nodes.values().filter(is_marked).map(|node| node.name.clone()).collect();
    let lifting = futures::stream::iter(marked).for_each_concurrent(CONCURRENT_WRITES, |name| async move {
        let lifted = retry_stale(|| async {
            let Some(node) = mirror.read().node(&name) else { return Ok(()) };
            NodePatch::new(&node).release().untaint(saved).send(nodes).await
        });
        if let Err(error) = lifted.await {
            tracing::warn!(%error, node = %name, "cannot lift a steering mark");
        }
    });
    if tokio::time::timeout(TIME_LIMIT, lifting).await.is_err() {
        tracing::warn!("stopping with steering marks left on nodes");
    }
}
