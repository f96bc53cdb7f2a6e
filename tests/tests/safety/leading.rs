//! Tenon leads only when it should, and leaves nothing behind.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, Setup, World};

use crate::case::*;

const LEASE: &str = "karpenter-leader-election";

/// Without the chart, whose Lease is in a namespace of its own.
fn setup() -> Setup {
    Setup { chart: None, ..crate::setup() }
}

/// Held by Karpenter for so long that the test need not renew it, or else given up as client-go does.
async fn set_lease(world: &World, namespace: &str, held: bool) {
    let (holder, seconds) = if held { ("karpenter-5d8f7c9b4-x2x7k_0d9e6a52", 3600) } else { ("", 1) };
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": format!("{:.6}", Timestamp::now())});
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": spec});
    let api = kube::Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(world.client.clone(), namespace);
    api.patch(LEASE, &PatchParams::apply("karpenter").force(), &Patch::Apply(lease)).await.unwrap();
}

/// Adds a pool and a pod that needs a node.
async fn add_work(world: &World) {
    world.apply([class("default", &[]), pool("default", json!({})), deployment("web", 1, "1", &[])]).await;
}

async fn stands_by(world: &World, reason: &str) {
    world.until_above_zero("karpenter_cluster_state_synced", "").await;
    let claims = world.read(|view| view.ever("NodeClaim"));
    world.throughout(seconds(10), "nothing is bought", |view| view.ever("NodeClaim") == claims).await;
    world.until_above_zero("tenon_standby", reason).await;
    assert_eq!(world.services.metric(Role::ClusterState, 0, "tenon_leader", "").await, Some(0.0));
}

fn ask_to_take_over(world: &mut World) {
    world.services.setup.cluster_state_flags.push("--take-over");
    world.services.process(Role::ClusterState, 0).kill();
    world.services.start();
}

#[tokio::test]
async fn it_takes_over_only_when_asked_and_when_every_pool_has_a_provider() {
    let mut world = setup().prepare().await;
    set_lease(&world, "default", true).await;
    add_work(&world).await;
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    world.apply([pool("aws", json!({"template": {"spec": {"nodeClassRef": class}}}))]).await;
    world.services.start();
    // Karpenter restarts.
    set_lease(&world, "default", false).await;
    stands_by(&world, "not_asked").await;

    ask_to_take_over(&mut world);
    stands_by(&world, "not_ready").await;
    world.delete("NodePool", "aws").await;
    world.until_running("web", 1).await;
}

#[tokio::test]
async fn it_stands_by_and_says_so_while_karpenter_holds_a_lease_elsewhere() {
    let mut world = setup().prepare().await;
    set_lease(&world, "kube-system", true).await;
    add_work(&world).await;
    world.services.start();
    stands_by(&world, "karpenter_acts").await;

    let mut explain = tokio::process::Command::new(setup().program);
    explain.env_clear().args(["explain", "pod", &world.names("Pod")[0], "--kubeconfig"]).arg(world.plane.kubeconfig());
    let said = String::from_utf8(explain.output().await.unwrap().stdout).unwrap();
    assert!(said.contains("kube-system/karpenter-leader-election") && said.contains("Tenon would buy"), "{said}");

    set_lease(&world, "kube-system", false).await;
    ask_to_take_over(&mut world);
    world.until_running("web", 1).await;

    // Karpenter comes back, and the Lease that Tenon holds does not stop it.
    set_lease(&world, "kube-system", true).await;
    world.until_above_zero("tenon_standby", "karpenter_acts").await;
    world.scale("web", 5).await;
    stands_by(&world, "karpenter_acts").await;
}

#[tokio::test]
async fn it_stands_by_beside_a_karpenter_without_an_election() {
    let mut world = setup().prepare().await;
    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/name": "karpenter"}}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "system", "annotations": {"kwok.x-k8s.io/node": "fake"}}});
    world
        .eventually("pods can be made", async || {
            let pod =
                serde_json::from_value(bound_pod("karpenter", "system", "0", std::slice::from_ref(&labels))).unwrap();
            world.api("Pod").create(&Default::default(), &pod).await.is_ok()
        })
        .await;
    world.apply([node]).await;
    add_work(&world).await;
    world.services.start();
    stands_by(&world, "not_asked").await;
    ask_to_take_over(&mut world);
    stands_by(&world, "karpenter_acts").await;
    world.delete("Pod", "karpenter").await;
    world.until("it leads", |view| view.ready("web") == 1).await;
}

#[tokio::test]
async fn a_users_cordon_stays_and_a_clean_stop_leaves_nothing() {
    let mut world = setup().start().await;
    let startup =
        json!({"template": {"spec": {"startupTaints": [{"key": "example.com/booting", "effect": "NoSchedule"}]}}});
    let template = [annotated(keys::SURGE, "true"), in_pool("default")];
    world.apply([deployment("five", 2, "5", &template), deployment("two", 2, "2", &template)]).await;
    world.until("all are pending", |view| view.all("Pod").len() == 4).await;
    let spec = [only_types(&["L"]), startup].into_iter().fold(never_consolidates(), merged);
    world.add_pool("default", spec, &[("fault-boot-delay", "8s")]).await;
    world
        .until("a node is booting", |view| view.nodes().first().is_some_and(|it| it.label(keys::REGISTERED) == "true"))
        .await;
    let cordoned = world.names("Node").remove(0);
    world.patch("Node", &cordoned, json!({"spec": {"unschedulable": true}})).await;
    world.until_running("five", 2).await;
    world.until_running("two", 2).await;
    world.check("the cordon stays", |view| view.get("Node", &cordoned)["spec"]["unschedulable"] == true);

    world.add_pool("other", never_consolidates(), &[]).await;
    let template = [annotated(keys::SURGE, "true"), in_pool("other"), fault("ready-delay", "10s")];
    world.apply([deployment("web", 1, "1", &template)]).await;
    world.until_running("web", 1).await;
    world.patch("NodePool", "other", json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})).await;
    world.until("a successor starts", |view| view.pods("web").len() == 2).await;
    world.services.process(Role::ClusterState, 0).terminate(seconds(120)).await;
    world.delete("Deployment", "web").await;
    let is_ours =
        |taint: &Value| ["tenon.dev/", "karpenter.sh/"].iter().any(|it| taint["key"].as_str().unwrap().starts_with(it));
    world
        .until("no pod and no taint is left", |view| {
            let mut taints = view.nodes().into_iter().filter_map(|node| node["spec"]["taints"].as_array()).flatten();
            view.pods("web").is_empty() && !taints.any(is_ours)
        })
        .await;
}
