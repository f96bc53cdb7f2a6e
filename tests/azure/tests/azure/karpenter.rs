//! What Karpenter leaves behind, in Azure and in Kubernetes.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::{Labels, Resources, keys};
use tenon_tests::World;
use tenon_tests::kubelets::Machine;
use tenon_tests::objects::{is_in, merged, never_consolidates};
use tenon_tests_azure::objects::{self, IMAGE_VERSION};
use tenon_tests_azure::{Azure, LOCATION, POOL, machine_id, nic_id, provider_id, vm_id};

pub const CLASS_HASH: &str = "5678901234567890123";
const LONG_AGO: &str = "2026-01-01T00:00:00Z";
const SIZE: &str = "Standard_D2s_v5";

fn image(is_machine: bool) -> String {
    let gallery = "/CommunityGalleries/AKSUbuntu-38d80f77-467a-481f-a8d4-09b6d4220bd2";
    match is_machine {
        true => format!("AKSUbuntu-2404gen2containerd-{IMAGE_VERSION}"),
        false => format!("{gallery}/images/2404gen2containerd/versions/{IMAGE_VERSION}"),
    }
}

fn class_hash(hash: &str) -> Value {
    json!({"karpenter.azure.com/aksnodeclass-hash": hash, "karpenter.azure.com/aksnodeclass-hash-version": "v3"})
}

fn pool_hash() -> Value {
    json!({keys::POOL_HASH: "1234567890123456789", keys::POOL_HASH_VERSION: "v3"})
}

pub fn tags() -> Value {
    json!({"karpenter.azure.com_cluster": "test", "karpenter.sh_nodepool": "old", "compute.aks.billing": "linux"})
}

/// A machine or a plain VM for a claim of the pool `old`. Returns the VM's name.
pub fn instance(azure: &Azure, claim: &str, is_machine: bool) -> String {
    let name = if is_machine { format!("aks-{POOL}-{claim}-12345678-vm") } else { format!("aks-{claim}") };
    let (mut state, mut tags) = (azure.state(), tags());
    let mut properties =
        json!({"provisioningState": "Succeeded", "timeCreated": LONG_AGO, "hardwareProfile": {"vmSize": SIZE}});
    if is_machine {
        tags["karpenter.azure.com_aksmachine_nodeclaim"] = claim.into();
        let machine = json!({
            "provisioningState": "Succeeded", "resourceId": vm_id(&name), "tags": tags, "eTag": "v0",
            "hardware": {"vmSize": SIZE}, "nodeImageVersion": image(true),
            "status": {"creationTimestamp": LONG_AGO, "driftAction": "Synced", "vmState": "Running"},
        });
        state.insert(json!({"id": machine_id(claim), "zones": ["1"], "properties": machine}));
    } else {
        state.insert(json!({"id": nic_id(&name), "tags": tags, "properties": {}}));
        properties["storageProfile"] = json!({"imageReference": {"communityGalleryImageId": image(false)}});
        properties["networkProfile"] =
            json!({"networkInterfaces": [{"id": nic_id(&name), "properties": {"deleteOption": "Delete"}}]});
    }
    state.insert(
        json!({"id": vm_id(&name), "location": LOCATION, "zones": ["1"], "tags": tags, "properties": properties}),
    );
    name
}

/// The class `default`, and the pool `old`, which takes no pods and gives up no nodes.
pub async fn class_and_pool(world: &World) {
    let mut spec = merged(never_consolidates(), json!({"disruption": {"budgets": [{"nodes": "0"}]}}));
    spec["limits"] = json!({"cpu": "0"});
    let pool = objects::pool("old", &[is_in("karpenter.azure.com/sku-family", &["D"])], spec);
    world.apply([objects::class("default", json!({})), pool]).await;
    world.patch("AKSNodeClass", "default", json!({"metadata": {"annotations": class_hash(CLASS_HASH)}})).await;
    world.patch("NodePool", "old", json!({"metadata": {"annotations": pool_hash()}})).await;
}

/// An instance with its Node and its NodeClaim.
pub async fn node(world: &World, azure: &Azure, claim: &str, is_machine: bool, hash: &str) {
    let name = instance(azure, claim, is_machine);
    let labels = json!({
        keys::NODE_POOL: "old", keys::INSTANCE_TYPE: SIZE, keys::ZONE: "eastus-1", keys::CAPACITY_TYPE: keys::ON_DEMAND,
        keys::ARCH: "amd64", "karpenter.azure.com/aksnodeclass": "default", "karpenter.azure.com/sku-family": "D",
    });
    let mut annotations = merged(class_hash(hash), pool_hash());
    if is_machine {
        annotations["karpenter.azure.com/aks-machine-resource-id"] = machine_id(claim).into();
    }
    let object = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": claim, "labels": labels, "annotations": annotations, "finalizers": [keys::FINALIZER]},
        "spec": {"nodeClassRef": objects::class_ref("default"), "requirements": [], "expireAfter": "Never"},
    });
    world.apply([object]).await;

    let room: Resources = "cpu=1900m,memory=5Gi,pods=250".parse().unwrap();
    let now = format!("{:.0}", Timestamp::now());
    let conditions = ["Launched", "Registered", "Initialized", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": now}));
    let status = json!({"status": {
        "providerID": provider_id(&name), "nodeName": name, "imageID": image(is_machine), "conditions": conditions,
        "capacity": room.quantities(), "allocatable": room.quantities(),
    }});
    world.api("NodeClaim").patch_status(claim, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();

    let labels: Labels =
        serde_json::from_value(merged(labels, json!({keys::REGISTERED: "true", keys::INITIALIZED: "true"}))).unwrap();
    let (provider_id, capacity) = (provider_id(&name), room.clone());
    azure
        .state()
        .kubelets
        .insert(name.clone(), Machine { name, provider_id, labels, taints: vec![], capacity, allocatable: room });
}
