//! The heartbeats without which kube-controller-manager would call the nodes unreachable.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use tenon_model::duration;

use super::nodes::FakeNode;
use super::worklist::Worklist;

const WORKERS: usize = 16;
/// Joining counts as a heartbeat, so a burst of new nodes need not also write Leases.
const FIRST_RENEWAL_AFTER: Duration = Duration::from_secs(5);

/// Renews each node's Lease once in `period` seconds, for ever. Nodes are spread over the period by their names.
pub async fn renew(nodes: &Worklist<FakeNode>, client: Client, period: u16) {
    let api = Api::namespaced(client, "kube-node-lease");
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for second in (0..u32::from(period)).cycle() {
        ticks.tick().await;
        let now = Timestamp::now();
        let due = nodes.collect(|node| {
            let slot = node.name.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            let is_due =
                slot % u32::from(period) == second && duration::between(node.created, now) >= FIRST_RENEWAL_AFTER;
            is_due.then(|| node.clone())
        });
        futures::stream::iter(due).for_each_concurrent(WORKERS, |node| renew_one(&api, node, period)).await;
    }
}

async fn renew_one(api: &Api<Lease>, node: Arc<FakeNode>, period: u16) {
    let spec = LeaseSpec {
        holder_identity: Some(node.name.clone()),
        lease_duration_seconds: Some(i32::from(period) * 2),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    };
    let lease = Patch::Apply(Lease { metadata: node.owned_metadata(), spec: Some(spec) });
    if let Err(error) = api.patch(&node.name, &PatchParams::apply("tenon-kwok").force(), &lease).await {
        tracing::warn!(node = node.name, %error, "renewing a node's Lease failed");
    }
}
