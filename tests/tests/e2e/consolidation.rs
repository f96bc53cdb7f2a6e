//! Emptiness and consolidation.

use std::time::Duration;

use futures::FutureExt;
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::proxy::{EventFate, Fate};
use tenon_tests::{Json, Setup, View, World};
use tokio::sync::oneshot;

use crate::setup;

async fn allow_consolidation(world: &World, pool: &str) {
    world.patch("NodePool", pool, json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
}

/// Gives each workload a node of its own, one after the other, and returns the nodes.
async fn one_node_each(world: &World, workloads: &[Value]) -> Vec<String> {
    let mut nodes: Vec<String> = vec![];
    for workload in workloads {
        world.apply([workload.clone()]).await;
        world.until_running(workload.name(), 1).await;
        nodes.push(world.read(|view| view.pods(workload.name())[0].node_name().to_owned()));
        world.patch("Node", &nodes[nodes.len() - 1], json!({"spec": {"unschedulable": true}})).await;
    }
    for node in &nodes {
        world.patch("Node", node, json!({"spec": {"unschedulable": null}})).await;
    }
    nodes
}

fn was_ever_unschedulable(view: &View, after: usize) -> bool {
    view.history()
        .skip(after)
        .any(|change| change.kind == "Pod" && change.object.condition("PodScheduled")["status"] == "False")
}

#[tokio::test]
async fn a_dear_node_is_split_into_cheap_ones() {
    let gpu = |name, cpu, memory, gpus: u32, price| {
        merged(instance_type(name, cpu, memory, price), json!({"resources": {"nvidia.com/gpu": gpus.to_string()}}))
    };
    let world =
        Setup { instance_types: vec![gpu("G1", 4, 16, 1, 1.0), gpu("G4", 48, 192, 4, 5.7)], ..setup() }.start().await;
    world.add_pool("default", merged(never_consolidates(), only_types(&["G4"])), &[]).await;
    world
        .apply([deployment(
            "train",
            2,
            "2",
            &[requesting(json!({"cpu": "2", "memory": "13Gi", "nvidia.com/gpu": "1"}))],
        )])
        .await;
    world.until_running("train", 2).await;
    world.check("one dear node runs both", |view| view.types() == ["G4"]);

    let start = world.read(|view| view.history().count());
    world.patch("NodePool", "default", json!({"spec": only_types(&["G1", "G4"])})).await;
    allow_consolidation(&world, "default").await;
    world
        .until("two cheap nodes do", |view| {
            view.types() == ["G1", "G1"] && view.ready("train") == 2 && view.is_steady()
        })
        .await;
    world.check("no pod waited and no node was wasted", |view| {
        !was_ever_unschedulable(view, start) && view.ever("Node") == 3
    });
}

#[tokio::test]
async fn a_scale_down_empties_nodes_with_no_eviction_and_a_users_costs_win() {
    let world = setup().start().await;
    world.add_pool("default", only_types(&["M"]), &[]).await;
    // In several zones, each would keep a pod for as long as it could.
    world.apply([deployment("web", 12, "1", &[json!({"spec": {"nodeSelector": {keys::ZONE: "a"}}})])]).await;
    world.until_running("web", 12).await;
    let steered =
        |view: &View| view.pods("web").iter().filter(|pod| !pod.annotation(keys::SCALE_IN_COST).is_empty()).count();
    world.until("most pods have a cost", |view| steered(view) == 7 && view.is_steady()).await;

    let nodes = world.names("Node").len();
    world.scale("web", 12 - 12 / nodes).await;
    world.until("one node has gone", |view| view.nodes().len() == nodes - 1 && view.is_steady()).await;
    world.check("no pod was made again", |view| view.ever("Pod") == 12);

    let pod = world.read(|view| {
        view.pods("web").iter().find(|it| !it.annotation(keys::SCALE_IN_COST).is_empty()).unwrap().name().to_owned()
    });
    world.patch("Pod", &pod, annotated(keys::DELETION_COST, "-3")).await;
    let costs =
        |view: &View| view.pods("web").iter().map(|pod| pod.annotation(keys::DELETION_COST)).collect::<String>();
    world.until("only the user's cost is left", |view| costs(view) == "-3").await;
}

#[tokio::test]
async fn an_obvious_merge_is_found_past_a_node_that_cannot_move() {
    let instance_types =
        vec![instance_type("X", 8, 32, 0.33), instance_type("Y", 8, 64, 0.43), instance_type("Z", 8, 32, 1.0)];
    let world = Setup { instance_types, ..setup() }.start().await;
    let either = json!({"template": {"spec": {"requirements": [is_in(keys::INSTANCE_TYPE, &["X", "Y"]), is_in(keys::CAPACITY_TYPE, &["spot", "on-demand"])]}}});
    world.add_pool("p", merged(never_consolidates(), either), &[]).await;
    world
        .add_pool(
            "q",
            merged(
                only_types(&["Z"]),
                json!({"template": {"spec": {"taints": [{"key": "q", "effect": "NoSchedule"}]}}}),
            ),
            &[],
        )
        .await;
    world
        .apply([deployment(
            "stuck",
            1,
            "8",
            &[in_pool("q"), json!({"spec": {"tolerations": [{"key": "q", "operator": "Exists"}]}})],
        )])
        .await;
    let heavy = |name| deployment(name, 1, "3", &[in_pool("p"), requesting(json!({"cpu": "3", "memory": "25Gi"}))]);
    one_node_each(&world, &[heavy("left"), heavy("right")]).await;
    world.until("each has its node", |view| view.types() == ["X", "X", "Z"] && view.is_steady()).await;

    allow_consolidation(&world, "p").await;
    world
        .until("they are merged", |view| {
            view.types() == ["Y", "Z"] && view.ready("left") + view.ready("right") == 2 && view.is_steady()
        })
        .await;
    world.check("one node was bought for it", |view| view.ever("Node") == 4);
    world
        .until("the other node says why it stays", |view| !view.events("NodeClaim", "Unconsolidatable").is_empty())
        .await;
}

#[tokio::test]
async fn a_tight_move_survives_kube_schedulers_own_choices() {
    let world = setup().start().await;
    world.add_pool("default", merged(never_consolidates(), only_types(&["L"])), &[]).await;
    let pinned = |name, cpu| deployment(name, 1, cpu, &[annotated(keys::DO_NOT_DISRUPT, "true")]);
    let nodes =
        one_node_each(&world, &[pinned("first", "4"), pinned("second", "6"), deployment("small", 1, "2", &[])]).await;
    let cordon = async |value: Value| {
        for node in &nodes[..2] {
            world.patch("Node", node, json!({"spec": {"unschedulable": value}})).await;
        }
    };
    cordon(json!(true)).await;
    world.apply([workload("StatefulSet", "slow", "4", &[annotated("tenon.dev/fault-stop-delay", "10s")])]).await;
    world.until_running("slow", 1).await;
    cordon(Value::Null).await;

    // Left to itself, kube-scheduler would put the small pod on the emptier node, which the slow one needs.
    allow_consolidation(&world, "default").await;
    world
        .until("two nodes run all", |view| {
            view.nodes().len() == 2 && view.ready("slow") + view.ready("small") == 2 && view.is_steady()
        })
        .await;
    world.check("nothing was bought back", |view| view.ever("Node") == 3);
    world.until("no taint is left", |view| view.nodes().iter().all(|node| !node.has_taint(keys::SAVED_TAINT))).await;
}

#[tokio::test]
async fn a_protected_pod_that_lands_just_before_the_taint_calls_the_move_off() {
    let (world, proxy) = setup().start_behind_proxy().await;
    let spec = json!({"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "3s"}, "template": {"spec": {"terminationGracePeriod": "2m"}}});
    world.add_pool("default", spec, &[]).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;
    let node = world.names("Node").remove(0);

    let ((held, is_held), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
    let mut gate = Some((held, released));
    proxy.on_call(move |call| match gate.take_if(|_| call.body.contains(keys::DISRUPTED_TAINT)) {
        Some((held, released)) => held.send(()).map_or(Fate::Pass, |()| Fate::HoldRequest(released.map(drop).boxed())),
        None => Fate::Pass,
    });
    // Only a fresh read can show the pod.
    proxy.on_event(|_, event| if event.contains("precious") { EventFate::Drop } else { EventFate::Pass });
    world.scale("web", 0).await;
    is_held.await.unwrap();
    world.apply([bound_pod("precious", &node, "1", &[annotated(keys::DO_NOT_DISRUPT, "true")])]).await;
    release.send(()).unwrap();

    world
        .until("it is rolled back", |view| view.has_event("NodeClaim", "DisruptionRolledBack", "default/precious"))
        .await;
    world
        .until("the marks have gone", |view| {
            !view.get("Node", &node).has_taint(keys::DISRUPTED_TAINT) && view.is_steady()
        })
        .await;
    world.check("it had been tainted", |view| {
        view.first("Node", |change| change.object.has_taint(keys::DISRUPTED_TAINT)).is_some()
    });
    world.check_always("the claim stays", |view| view.claims().iter().all(|claim| !claim.is_deleted()));
}

#[tokio::test]
async fn budgets_and_the_hourly_cap_pace_the_removal_of_empty_nodes() {
    let world = setup().start().await;
    world
        .add_pool("default", merged(only_types(&["S"]), json!({"disruption": {"budgets": [{"nodes": "1"}]}})), &[])
        .await;
    world.patch("NodePool", "default", annotated(keys::DISRUPTIONS_PER_HOUR, "2")).await;
    world.apply([deployment("web", 4, "2", &[])]).await;
    world.until_running("web", 4).await;
    world.scale("web", 0).await;

    world.until("two have gone", |view| view.nodes().len() == 2 && view.is_steady()).await;
    world.until("the others say why they stay", |view| view.has_event("NodeClaim", "DisruptionBlocked", "hour")).await;
    world.throughout(Duration::from_secs(5), "they do stay", View::is_steady).await;
    world.check_always("one went at a time", |view| {
        view.claims().iter().filter(|claim| claim.is("DisruptionReason") && !claim.is("InstanceTerminating")).count()
            <= 1
    });
}
