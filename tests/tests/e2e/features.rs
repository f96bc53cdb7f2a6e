//! What is behind Karpenter's feature gates: static pools, NodeOverlays, CapacityBuffers and node repair.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, View, World};

use crate::inspect::until_it_says;
use crate::setup;

const CALM: Duration = Duration::from_secs(15);

fn has_steady_nodes(view: &View, count: usize) -> bool {
    view.is_steady() && view.nodes().len() == count
}

async fn scale_pool(world: &World, replicas: usize) {
    let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
    world.api("NodePool").patch_scale("default", &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn a_static_pool_keeps_its_replicas_and_says_why_drift_waits_at_its_limit() {
    let world = setup().with_gate("StaticCapacity").start().await;
    let spec = json!({"replicas": 2, "disruption": {"budgets": [{"nodes": "1"}]}});
    let mut fixed = pool("default", spec);
    fixed["spec"]["limits"] = json!({"nodes": "2"});
    world.apply([class("default", &[]), fixed]).await;
    world.until("two nodes run, for no pod", |view| has_steady_nodes(view, 2)).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;

    let relabel = |value| {
        world.patch("NodePool", "default", json!({"spec": {"template": {"metadata": {"labels": {"v": value}}}}}))
    };
    let all_have =
        |value| move |view: &View| view.is_steady() && view.nodes().iter().all(|node| node.label("v") == value);
    relabel("2").await;
    let blocked = "has no room for a replacement within its limit of 2 nodes";
    world
        .until("the nodes are told why they stay", |view| view.has_event("NodeClaim", "DisruptionBlocked", blocked))
        .await;
    until_it_says(&world, "explain nodepool default", &["It is static", "limit of 2 nodes", "tenon.dev/delete-first"])
        .await;
    world.check("nothing has come or gone", |view| view.ever("NodeClaim") == 2 && has_steady_nodes(view, 2));

    world.patch("NodePool", "default", json!({"metadata": {"annotations": {keys::DELETE_FIRST: "true"}}})).await;
    world
        .until("both are replaced", |view| all_have("2")(view) && view.nodes().len() == 2 && view.ready("web") == 1)
        .await;
    let is_usable = |claim: &&Value| claim.is("Ready") && !claim.is_deleted();
    let mut has_begun = false;
    world.check_always("the limit and the budget held", |view| {
        let usable = view.claims().into_iter().filter(is_usable).count();
        has_begun |= usable == 2;
        view.claims().len() <= 2 && (usable >= 1 || !has_begun)
    });

    scale_pool(&world, 3).await;
    until_it_says(&world, "explain nodepool default", &["Short", "at its limit of 2 nodes", "Raise the pool's limits"])
        .await;
    world.patch("NodePool", "default", json!({"spec": {"limits": {"nodes": "3"}}})).await;
    world.until("a third runs", |view| has_steady_nodes(view, 3)).await;

    let pod = world.read(|view| view.pods("web")[0].name().to_owned());
    scale_pool(&world, 1).await;
    world
        .until("one is left", |view| {
            has_steady_nodes(view, 1) && view.get("NodePool", "default")["status"]["nodes"] == 1
        })
        .await;
    world.check("the empty ones went", |view| view.get("Pod", &pod).is("Ready") && view.ever("NodeClaim") == 5);

    // With room, the replacement comes first.
    let old = world.names("NodeClaim").remove(0);
    relabel("3").await;
    world
        .until("it is replaced", |view| all_have("3")(view) && view.nodes().len() == 1 && view.ready("web") == 1)
        .await;
    world.check("the new node was Ready before the old was deleted", |view| {
        let ready = view.first("NodeClaim", |it| it.object.label("v") == "3" && it.object.is("Ready"));
        ready < view.first("NodeClaim", |it| it.object.name() == old && it.object.is_deleted())
            && view.ever("NodeClaim") == 6
    });
}

fn overlay(name: &str, kind: &str, spec: Value) -> Value {
    let spec = merged(json!({"requirements": [is_in(keys::INSTANCE_TYPE, &[kind])]}), spec);
    json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn overlays_change_what_is_bought_by_weight_and_a_conflict_is_named() {
    let world = setup().with_gate("NodeOverlay").start().await;
    world.add_pool("default", json!({}), &[]).await;
    world
        .apply([
            overlay("discount", "L", json!({"priceAdjustment": "-90%", "weight": 10})),
            overlay("clash", "L", json!({"price": "9", "weight": 10})),
            overlay("light", "L", json!({"price": "9"})),
            overlay("fuse", "M", json!({"capacity": {"example.com/fuse": "2"}})),
        ])
        .await;
    world
        .until("each has its verdict", |view| {
            ["discount", "light", "fuse"].iter().all(|name| view.get("NodeOverlay", name).is("Ready"))
                && view.get("NodeOverlay", "clash").condition("ValidationSucceeded")["reason"] == "Conflict"
        })
        .await;
    until_it_says(
        &world,
        "explain nodeoverlay clash",
        &["NotApplied", "discount has the same weight", "different weights"],
    )
    .await;

    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;
    world.check("the largest type was the cheapest", |view| {
        view.types() == ["L"] && view.claims()[0].annotation(keys::PRICE_OVERLAID) == "true"
    });
    world.delete("NodeOverlay", "clash").await;
    world.delete("NodeOverlay", "discount").await;
    world
        .until("consolidation goes by the lighter overlay", |view| view.types() == ["S"] && view.ready("web") == 1)
        .await;

    world.apply([deployment("mounts", 1, "1", &[requesting(json!({"example.com/fuse": "1"}))])]).await;
    let joined = |view: &View| {
        view.nodes().iter().find(|it| it.label(keys::INSTANCE_TYPE) == "M").map(|it| it.name().to_owned())
    };
    world.until("the type with the overlaid resource joins", |view| joined(view).is_some()).await;
    // As its device plugin would.
    let fuses = json!({"example.com/fuse": "2"});
    let advertised = Patch::Merge(json!({"status": {"capacity": fuses, "allocatable": fuses}}));
    world.api("Node").patch_status(&world.read(joined).unwrap(), &PatchParams::default(), &advertised).await.unwrap();
    world.until("the pod runs", |view| view.ready("mounts") == 1).await;
    world.check("one node was bought for it", |view| view.ever("NodeClaim") == 3);
}

fn buffer(spec: Value) -> Value {
    let metadata = json!({"name": "spare", "namespace": "default"});
    json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn a_buffer_keeps_room_that_pods_take_and_that_is_then_bought_again() {
    let world = setup().with_gate("CapacityBuffer").start().await;
    world.add_pool("default", only_types(&["S"]), &[]).await;
    world.apply([buffer(json!({"podTemplateRef": {"name": "large"}, "replicas": 2}))]).await;
    until_it_says(&world, "explain capacitybuffer spare", &["NotReady", "no PodTemplate large", "Create what"]).await;

    let template = requesting(json!({"cpu": "1500m"}));
    world
        .apply([
            json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "large"}, "template": template}),
        ])
        .await;
    let is_filled = |view: &View, slots: usize, nodes| {
        let buffer = view.get("CapacityBuffer", "spare");
        buffer.is("Provisioning") && buffer["status"]["replicas"] == slots && has_steady_nodes(view, nodes)
    };
    world.until("two empty nodes hold the room", |view| is_filled(view, 2, 2)).await;
    let spare = world.names("Node");
    until_it_says(&world, &format!("explain node {}", spare[0]), &["holds room for CapacityBuffer default/spare"])
        .await;
    world.throughout(CALM, "they stay", |view| has_steady_nodes(view, 2) && view.all("Pod").is_empty()).await;

    world.apply([deployment("web", 1, "1500m", &[])]).await;
    world.until("the room is bought again", |view| is_filled(view, 2, 3) && view.ready("web") == 1).await;
    world.check("the pod waited for no node", |view| {
        spare.iter().any(|node| node == view.pods("web")[0].node_name()) && view.ever("NodeClaim") == 3
    });

    world
        .apply([buffer(
            json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}, "percentage": 50}),
        )])
        .await;
    world.until("it follows the workload", |view| is_filled(view, 1, 2)).await;
    world.delete("CapacityBuffer", "spare").await;
    world.until("the room is given up", |view| has_steady_nodes(view, 1) && view.ready("web") == 1).await;
    world.check("no other node was bought", |view| view.ever("NodeClaim") == 3);
}

async fn sicken(world: &World, node: &str) {
    world.patch("Node", node, json!({"metadata": {"annotations": {"tenon.dev/fault-not-ready": "true"}}})).await;
    world.until("the node is NotReady", |view| !view.get("Node", node).is("Ready")).await;
}

/// As if its kubelet had said so an hour ago.
async fn backdate(world: &World, node: &str) {
    let since = jiff::Timestamp::now() - Duration::from_secs(3600);
    let ready = json!({"status": {"conditions": [{"type": "Ready", "lastTransitionTime": format!("{since:.0}")}]}});
    world.api("Node").patch_status(node, &PatchParams::default(), &Patch::Strategic(ready)).await.unwrap();
}

#[tokio::test]
async fn an_unhealthy_node_is_replaced_unless_much_of_its_pool_is_and_a_short_one_is_named() {
    let world = setup().with_gate("NodeRepair").start().await;
    world.add_pool("default", merged(only_types(&["S"]), never_consolidates()), &[]).await;
    world.apply([deployment("web", 3, "1500m", &[annotated(keys::DO_NOT_DISRUPT, "true")])]).await;
    world.until_running("web", 3).await;
    let [first, second, third] = world.names("Node").try_into().unwrap();

    sicken(&world, &first).await;
    until_it_says(&world, &format!("explain node {first}"), &["Ready=False", "is replaced if that lasts"]).await;
    sicken(&world, &second).await;
    backdate(&world, &first).await;
    let brake = "2 of the 3 nodes of pool default are unhealthy";
    world.until("the brake is on", |view| view.has_event("NodePool", "NodeRepairBlocked", brake)).await;
    until_it_says(&world, &format!("explain node {first}"), &[brake, "a cause that the nodes share"]).await;
    world.check_always("no claim was deleted", |view| view.claims().iter().all(|claim| !claim.is_deleted()));

    world.patch("Node", &second, json!({"metadata": {"annotations": {"tenon.dev/fault-not-ready": null}}})).await;
    world
        .until("the first is replaced, though its pod is protected", |view| {
            view.get("Node", &first).is_null() && has_steady_nodes(view, 3) && view.ready("web") == 3
        })
        .await;
    world.check("and no other", |view| view.ever("NodeClaim") == 4);
    until_it_says(&world, &format!("explain node {first}"), &["Tenon deleted it (Unhealthy)"]).await;

    let halved = Patch::Merge(json!({"status": {"capacity": {"cpu": "1"}}}));
    world.api("Node").patch_status(&third, &PatchParams::default(), &halved).await.unwrap();
    let short = "1 cpu where 2100m was expected";
    world.until("the shortfall is named", |view| view.has_event("NodeClaim", "FailedConsistencyCheck", short)).await;
    until_it_says(&world, &format!("explain node {third}"), &[short]).await;
}
