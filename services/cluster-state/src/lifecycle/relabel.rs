//! Corrects labels that a provider says have stopped being true.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use tenon_model::{NodeClaim, Object};
use tenon_proto::provider::v1::Relabel;

use crate::error::Result;
use crate::leader::Leader;
use crate::mirror::Guard;

/// `relabels` is by provider ID. One that fails comes again with the next check for drift.
pub async fn relabel(leader: &Leader, claims: &[Arc<NodeClaim>], relabels: &BTreeMap<String, Relabel>) {
    for claim in claims {
        if let Some(change) = relabels.get(&claim.status.provider_id)
            && let Err(error) = apply(leader, claim, change).await
        {
            tracing::warn!(%error, nodeclaim = %claim.name, "cannot correct labels yet");
        }
    }
}

async fn apply(leader: &Leader, claim: &Arc<NodeClaim>, change: &Relabel) -> Result<()> {
    let mut labels: Map<_, _> = change.remove.iter().map(|key| (key.clone(), Value::Null)).collect();
    labels.extend(change.set.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
    let patch = json!({"metadata": {"labels": labels}});
    leader.term.check()?;
    // The Node first: the provider goes by the claim's labels, and stops asking once those are right.
    let node = leader.mirror.read().node_of(claim);
    if let Some(node) = node {
        leader.nodes.patch(&Object::Node(node), Guard::Same, patch.clone()).await?;
    }
    leader.claims.patch(&Object::NodeClaim(claim.clone()), Guard::Same, patch).await
}
