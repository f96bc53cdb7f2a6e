//! What a leader undoes when it is told to stop.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Client;
use tenon_model::{Node, Taint};

use crate::error::retry_stale;
use crate::evacuation::surge;
use crate::lifecycle::NodePatch;
use crate::mirror::{Mirror, Store};

/// Well within the time for which the Lease outlasts the term.
const TIME_LIMIT: Duration = Duration::from_secs(4);
const CONCURRENT_WRITES: usize = 32;

/// Gives released pods back, and lifts the taints and cordons of steering and of moves: there may be no next leader, or
/// it may be Karpenter. A move keeps its record, so a Tenon that comes next goes on with it.
pub async fn lift_marks(client: &Client, mirror: &Arc<Mirror>) {
    let (nodes, pods) = (&Store::new(client, mirror), &Store::new(client, mirror));
    let is_moving = |node: &Node| {
        let is_kept = mirror.read().claim_with(&node.provider_id).is_some_and(|claim| claim.deleted.is_none());
        is_kept && node.deleted.is_none() && node.has_taint(&Taint::disrupted())
    };
    let (all, released): (Vec<_>, Vec<_>) = {
        let cluster = &mirror.read().cluster;
        let released = cluster.pods.values().filter(|pod| pod.is_active() && pod.shape.released.is_some());
        (cluster.nodes.values().cloned().collect(), released.cloned().collect())
    };
    let marked =
        all.into_iter().filter(|it| it.is_steered() || it.has_taint(&Taint::saved_for_move()) || is_moving(it));
    let lifting = futures::stream::iter(marked).for_each_concurrent(CONCURRENT_WRITES, |node| async move {
        let lifted = retry_stale(|| async {
            let Some(node) = mirror.read().node(&node.name) else { return Ok(()) };
            let mut patch = NodePatch::new(&node);
            if is_moving(&node) {
                patch.untaint(&Taint::disrupted());
            }
            patch.release().untaint(&Taint::saved_for_move()).send(nodes).await
        });
        if let Err(error) = lifted.await {
            tracing::warn!(%error, node = %node.name, "cannot lift a mark");
        }
    });
    let returning = futures::stream::iter(released).for_each_concurrent(CONCURRENT_WRITES, |pod| async move {
        if let Err(error) = surge::give_back(mirror, pods, &pod).await {
            tracing::warn!(%error, pod = %pod.key, "cannot give a pod back to its ReplicaSet");
        }
    });
    if tokio::time::timeout(TIME_LIMIT, futures::future::join(lifting, returning)).await.is_err() {
        tracing::warn!("stopping with marks left on nodes or pods");
    }
}
