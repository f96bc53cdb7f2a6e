//! What a leader undoes when it is told to stop.

use tenon_model::{Node, Taint};

use crate::actions::NodeEdit;
use crate::evacuation::surge;
use crate::step::{Next, Result, Step, caught};

/// Gives released pods back, and lifts the taints and cordons of steering and of moves: there may be no next leader, or
/// it may be Karpenter. A move keeps its record, so a Tenon that comes next goes on with it.
pub fn step(cx: &mut Step) -> Result<Next> {
    let (state, cluster) = (cx.state, &cx.state.cluster);
    let is_kept = |node: &Node| {
        node.deleted.is_none() && state.claim_with(&node.provider_id).is_some_and(|it| it.deleted.is_none())
    };
    let lifted = caught(cx.all(cluster.nodes.values(), |cx, node| {
        let mut edit = NodeEdit::new(node);
        if is_kept(node) {
            edit.untaint(&Taint::disrupted());
        }
        edit.release().untaint(&Taint::saved_for_move()).write(cx)
    }));
    let released = cluster.pods.values().filter(|pod| pod.is_active() && pod.shape.released.is_some());
    let returned = caught(cx.all(released, surge::give_back));
    if let Err(error) = lifted?.and(returned?) {
        tracing::warn!(%error, "stopping with marks left on nodes or pods");
    }
    Ok(Next::WhenWoken)
}
