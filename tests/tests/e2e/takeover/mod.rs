//! From shadow mode through standby to a takeover of Karpenter's objects, and back.

mod karpenter;

use std::time::Duration;

use serde_json::{Value, json};
use tenon::control_plane::Options;
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, Setup, World};

use crate::monitoring::{unmet_needs, until_metric, until_page};

const CLAIMS: [&str; 3] = ["default-7xk2p", "default-b4m9q", "default-zt6wn"];
const BOOTING: &str = "default-h8c5r";

/// What any of Tenon's services has written or tried to, by the audit log.
fn writes(world: &World) -> Vec<String> {
    let log = std::fs::read_to_string(world.plane.audit_log()).unwrap_or_default();
    let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.map(|entry| format!("{} {}", entry["verb"], entry["requestURI"])).collect()
}

fn log(world: &World, service: &str) -> String {
    std::fs::read_to_string(world.plane.dir().join(format!("{service}-0.log"))).unwrap()
}

fn restart_without(world: &mut World, role: Role, variable: &str) {
    world.services.setup.env.retain(|(name, _)| *name != variable);
    world.services.process(role, 0).kill();
    world.services.start();
}

#[tokio::test]
async fn tenon_shadows_karpenter_stands_by_takes_over_and_hands_back() {
    let env = [
        ("SHADOW", "true"),
        ("SHADOW_INTERVAL", "1s"),
        ("TAKE_OVER", "true"),
        // The simulated kubelets would write as Tenon.
        ("EXTERNAL_KWOK", "true"),
        ("MEMORY_LIMIT", "1073741824"),
        ("FEATURE_GATES", "ReservedCapacity=true,Novelty=true,SpotToSpotConsolidation=false"),
    ];
    let setup = Setup {
        env: env.map(|(name, value)| (name, value.to_owned())).into(),
        cluster_state_flags: vec!["--enable-profiling", "--health-probe-port", "8081"],
        control_plane: Options { audit: true, ..Options::default() },
        // The audit log follows the harness's own user, not the chart's ServiceAccounts.
        chart: None,
        ..crate::setup()
    };
    let mut world = setup.prepare().await;

    // Three large nodes run one small pod each, and a fourth is booting for one more.
    karpenter::add_pool(&world, json!({"disruption": {"budgets": [{"nodes": "1"}]}})).await;
    for claim in CLAIMS {
        let node = karpenter::add_machine(&world, claim, "a", false).await;
        let template = [json!({"metadata": {"labels": {"app": "web"}}}), annotated(keys::SAFE_TO_EVICT, "true")];
        let pod = bound_pod(&format!("web-{claim}"), &node, "500m", &template);
        world.apply([pod]).await;
    }
    karpenter::add_machine(&world, BOOTING, "b", true).await;
    world.apply([deployment("api", 1, "500m", &[json!({"spec": {"nodeSelector": {keys::ZONE: "b"}}})])]).await;
    world.services.start();

    shadow(&world).await;
    stand_by(&mut world).await;
    take_over(&mut world).await;
    hand_back(&mut world).await;
}

async fn shadow(world: &World) {
    let is = |wanted: f64| move |value: f64| (value - wanted).abs() < 1e-6;
    until_metric(world, "tenon_shadow_price_per_hour", "default", is(1.6)).await;
    until_metric(world, "tenon_shadow_launch_price_per_hour", "\"tenon\"", is(0.1)).await;
    until_metric(world, "tenon_shadow_launch_price_per_hour", "\"other\"", is(0.4)).await;
    // The budget lets one node go at a time, but in the end one is enough for the three pods.
    until_metric(world, "tenon_shadow_removals", "next", is(1.0)).await;
    until_metric(world, "tenon_shadow_saving_per_hour", "eventually", |saving| saving > 0.79).await;
    until_metric(world, "tenon_shadow_obstacles", "", is(0.0)).await;
    let page = until_page(world, Role::ClusterState).await;
    assert_eq!(unmet_needs(&page, |metric| metric.starts_with("tenon_shadow_")), [""; 0]);
    assert!(!page.contains("karpenter_nodepools_usage"), "Karpenter's dashboards would count this twice");

    let set_image = |image: Value| {
        world.patch("KWOKNodeClass", "default", json!({"metadata": {"annotations": {"tenon.dev/image": image}}}))
    };
    set_image("v2".into()).await;
    until_metric(world, "tenon_shadow_obstacles", "NewDrift", is(3.0)).await;
    set_image(Value::Null).await;
    until_metric(world, "tenon_shadow_obstacles", "", is(0.0)).await;

    let (state, scheduler) = (log(world, "ClusterState"), log(world, "Scheduler"));
    let report = ["would launch S (on-demand, b, $0.100/h)", "would remove kwok-default-", "would drift: ImageDrift"];
    for words in report.into_iter().chain(["--enable-profiling", "--health-probe-port", "MEMORY_LIMIT"]) {
        assert!(state.contains(words), "{words:?} is not in\n{state}");
    }
    assert!(scheduler.contains("Novelty=true") && !scheduler.contains("ReservedCapacity"), "{scheduler}");
    assert_eq!(writes(world), [""; 0]);
    assert!(world.api("Lease").get_opt(karpenter::LEASE).await.unwrap().is_none());
}

async fn stand_by(world: &mut World) {
    world.apply([karpenter::lease(true)]).await;
    world.patch("NodePool", "default", json!({"spec": never_consolidates()})).await;
    karpenter::begin_disruption(world, CLAIMS[0]).await;
    restart_without(world, Role::ClusterState, "SHADOW");
    until_metric(world, "karpenter_cluster_state_synced", "", |synced| synced == 1.0).await;
    world.throughout(Duration::from_secs(5), "no node is bought", |view| view.claims().len() == 4).await;
    assert_eq!(writes(world), [""; 0]);
}

async fn take_over(world: &mut World) {
    restart_without(world, Role::Provider, "EXTERNAL_KWOK");
    world.apply([karpenter::lease(false)]).await;
    // So the booting claim has been finished, and the disruption called off.
    world.until_running("api", 1).await;
    world
        .until("everything bears Tenon's hash, and no node a taint", |view| {
            let is_ours = |object: &&Value| object.annotation(keys::POOL_HASH_VERSION) != karpenter::HASH_VERSION;
            view.claims().iter().chain(&view.all("NodePool")).all(is_ours)
                && view.nodes().iter().all(|node| !node.has_taint(keys::DISRUPTED_TAINT))
        })
        .await;
    until_metric(world, "karpenter_nodepools_cost_total", "default", |price| (price - 1.6).abs() < 1e-6).await;
    world.throughout(Duration::from_secs(5), "the pods stay", |view| view.pods("web").len() == 3).await;
    world.check("no node has been bought", |view| view.ever("NodeClaim") == 4 && view.ever("Node") == 4);
    world.check_always("no claim drifts or goes", |view| {
        view.claims().iter().all(|it| !it.is("Drifted") && !it.is_deleted())
    });
    assert!(writes(world).iter().any(|write| write.contains("nodeclaims")), "the audit log sees nothing");
}

/// Karpenter knows nothing of steering's hold, so one that is left would stay for ever.
async fn hand_back(world: &mut World) {
    world.services.process(Role::Provider, 0).kill();
    let node = karpenter::add_machine(world, "default-m2v8d", "c", true).await;
    let hold = json!({"metadata": {"annotations": {keys::STEERING_HOLD: "true"}}, "spec": {"unschedulable": true}});
    world.patch("Node", &node, hold).await;
    world.until("Tenon has seen the node", |view| view.get("Node", &node).label(keys::REGISTERED) == "true").await;

    world.services.process(Role::ClusterState, 0).terminate(Duration::from_secs(120)).await;
    let node = json!(world.api("Node").get(&node).await.unwrap());
    let lease = json!(world.api("Lease").get(karpenter::LEASE).await.unwrap());
    assert!(node["spec"]["unschedulable"].is_null() && !node.has_taint(keys::STEERING_HOLD), "{}", world.report());
    assert_eq!(lease["spec"]["holderIdentity"], "", "{}", world.report());
}
