//! Objects as Karpenter v1.14.1 and its KWOK provider leave them.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{self, is_in, merged};
use tenon_tests::{Json, World};

pub const LEASE: &str = "karpenter-leader-election";
pub const HASH_VERSION: &str = "v3";

fn hash() -> Value {
    json!({keys::POOL_HASH: "4279542316851417391", keys::POOL_HASH_VERSION: HASH_VERSION})
}

pub fn condition(kind: &str, status: &str, reason: &str) -> Value {
    let since = format!("{:.0}", Timestamp::now() - Duration::from_secs(3600));
    json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": since, "observedGeneration": 1})
}

fn holding(kinds: &[&str]) -> Vec<Value> {
    kinds.iter().map(|kind| condition(kind, "True", kind)).collect()
}

pub async fn set_status(world: &World, kind: &str, name: &str, status: Value) {
    let patch = Patch::Merge(json!({"status": status}));
    world.api(kind).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}

async fn owner(world: &World, kind: &str, name: &str) -> Value {
    let uid = world.api(kind).get(name).await.unwrap().metadata.uid;
    json!([{"apiVersion": "karpenter.sh/v1", "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true}])
}

/// Held for so long that the test need not renew it, or else given up as client-go does.
pub fn lease(held: bool) -> Value {
    let (holder, seconds) = if held { ("karpenter-5d8f7c9b4-x2x7k_0d9e6a52", 3600) } else { ("", 1) };
    let now = format!("{:.6}", Timestamp::now());
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": LEASE},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds, "acquireTime": now, "renewTime": now, "leaseTransitions": 3},
    })
}

/// The pool `default` and its class.
pub async fn add_pool(world: &World, spec: Value) {
    let spec = merged(json!({"template": {"spec": {"expireAfter": "720h"}}}), spec);
    let pool = merged(objects::pool("default", spec), json!({"metadata": {"annotations": hash()}}));
    world.apply([objects::class("default", &[]), pool]).await;
    set_status(world, "KWOKNodeClass", "default", json!({"conditions": holding(&["Ready"])})).await;
    let conditions = holding(&["ValidationSucceeded", "NodeClassReady", "NodeRegistrationHealthy", "Ready"]);
    set_status(world, "NodePool", "default", json!({"conditions": conditions, "nodeClassObservedGeneration": 1})).await;
}

/// A claim of the type L and its Node, whose name it returns. One that is booting has not been registered yet.
pub async fn add_machine(world: &World, name: &str, zone: &str, booting: bool) -> String {
    let node = format!("kwok-{name}-wolfbright-2748931065");
    let provider_id = format!("kwok://{node}");
    let labels = json!({
        keys::NODE_POOL: "default",
        keys::INSTANCE_TYPE: "L",
        keys::CAPACITY_TYPE: keys::ON_DEMAND,
        keys::ZONE: zone,
        keys::ARCH: "amd64",
        keys::OS: "linux",
        keys::HOSTNAME: name,
        "karpenter.kwok.sh/kwoknodeclass": "default",
        "eks-node-viewer/instance-price": "0.400000",
        "kwok-partition": "a",
        "kwok.x-k8s.io/node": "fake",
    });
    let annotations = merged(hash(), json!({keys::MIN_VALUES_RELAXED: "false", "kwok.x-k8s.io/node": "fake"}));
    // That provider reports a claim's requests as its capacity.
    let requests = json!({"cpu": "500m", "pods": "1"});
    let room = json!({"capacity": requests, "allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}});
    let metadata = json!({"labels": labels, "annotations": annotations});

    let owned = json!({"name": name, "finalizers": [keys::FINALIZER], "ownerReferences": owner(world, "NodePool", "default").await});
    let spec = json!({
        "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
        "requirements": [is_in(keys::NODE_POOL, &["default"]), is_in(keys::INSTANCE_TYPE, &["L"])],
        "resources": {"requests": requests},
        "expireAfter": "720h",
    });
    let (joined, node_status) = if booting {
        (
            json!({"spec": {"taints": [{"key": keys::UNREGISTERED_TAINT, "effect": "NoExecute"}]}}),
            json!({"phase": "Pending"}),
        )
    } else {
        let labels = json!({keys::REGISTERED: "true", keys::INITIALIZED: "true"});
        let conditions = json!([{"type": "Ready", "status": "True", "reason": "KubeletReady"}]);
        (json!({"metadata": {"labels": labels, "finalizers": [keys::FINALIZER]}}), json!({"conditions": conditions}))
    };
    let manifest = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": merged(metadata.clone(), json!({"name": node})),
        "spec": {"providerID": provider_id},
        "status": merged(room.clone(), node_status),
    });
    let manifest = serde_json::from_value(merged(manifest, joined)).unwrap();
    world.api("Node").create(&Default::default(), &manifest).await.unwrap();
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": merged(metadata, owned), "spec": spec});
    world.apply([claim]).await;

    let status = if booting {
        let waiting = [
            ("Registered", "NodeNotFound"),
            ("Initialized", "AwaitingReconciliation"),
            ("Ready", "ReconcilingDependents"),
        ];
        let waiting = waiting.map(|(kind, reason)| condition(kind, "Unknown", reason));
        json!({"conditions": ([holding(&["Launched"]), waiting.into()].concat())})
    } else {
        world
            .patch("Node", &node, json!({"metadata": {"ownerReferences": owner(world, "NodeClaim", name).await}}))
            .await;
        json!({"nodeName": node, "conditions": holding(&["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready"])})
    };
    set_status(world, "NodeClaim", name, merged(merged(room, status), json!({"providerID": provider_id}))).await;
    node
}

/// The marks of a disruption that Karpenter has begun. The rest of it is only in its memory.
pub async fn begin_disruption(world: &World, claim: &str) {
    let stored = json!(world.api("NodeClaim").get(claim).await.unwrap());
    let mut conditions = stored["status"]["conditions"].as_array().unwrap().clone();
    conditions.push(condition("DisruptionReason", "True", "Underutilized"));
    set_status(world, "NodeClaim", claim, json!({"conditions": conditions})).await;
    let taints = json!([{"key": keys::DISRUPTED_TAINT, "effect": "NoSchedule"}]);
    world.patch("Node", stored.node_name(), json!({"spec": {"taints": taints}})).await;
}
