//! What a leader shares with the next, with its schedulers and with its providers.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_proto::provider::v1::{Capability, HandshakeResponse};
use tenon_tests::objects::*;
use tenon_tests::provider_proxy::{ProviderProxy, RpcFate};
use tenon_tests::{Json, Role, Setup};

use crate::inspect::until_it_says;
use crate::setup;

#[tokio::test]
async fn a_sold_out_type_is_known_to_the_next_leader_and_to_a_snapshot() {
    let mut world = Setup { cluster_states: 2, ..setup() }.start().await;
    let sold_out = format!("{}=S", keys::INSTANCE_TYPE);
    world
        .add_pool("default", merged(never_consolidates(), only_types(&["S"])), &[("fault-no-capacity", &sold_out)])
        .await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    let snapshot = until_it_says(&world, "snapshot", &["tenon-memory", "unavailableOfferings\\\":[{"]).await;
    let file = world.plane.dir().join("snapshot.json");
    std::fs::write(&file, snapshot).unwrap();
    let plan = std::process::Command::new(setup().program)
        .args(["plan", "-o", "json", "-f"])
        .arg(&file)
        .arg("--instance-types")
        .arg(world.plane.dir().join("instance-types.json"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&plan.stdout).contains("\"OfferingsUnavailable\""), "{plan:?}");

    world.until("the refused claim has gone", |view| view.claims().is_empty()).await;
    let (leader, tried) = (world.services.leader().await, world.read(|view| view.ever("NodeClaim")));
    world.services.process(Role::ClusterState, leader).kill();
    let why =
        || world.services.metric(Role::ClusterState, 1 - leader, "tenon_unschedulable_pods", "OfferingsUnavailable");
    world.eventually("the next leader has planned for the pod", async || why().await == Some(1.0)).await;
    world.check("it did not try again", |view| view.ever("NodeClaim") == tried);
    let has_cause = |event: &&Value| {
        event.label("tenon.dev/cause") == "OfferingsUnavailable"
            && event.annotation("tenon.dev/causes").contains("\"pool\":\"default\"")
    };
    world.until("an event has the cause", |view| view.all("Event").iter().any(has_cause)).await;
}

#[tokio::test]
async fn with_eight_independent_pools_two_schedulers_both_get_work() {
    let world = Setup { schedulers: 2, ..setup() }.start().await;
    let names: Vec<_> = (0..8).map(|index| format!("team{index}")).collect();
    futures::future::join_all(names.iter().map(|name| world.add_pool(name, json!({}), &[]))).await;
    world.apply(names.iter().map(|name| deployment(name, 2, "1", &[in_pool(name)]))).await;
    world.until("every pod runs", |view| names.iter().all(|name| view.ready(name) == 2) && view.is_steady()).await;
    world.check("each pool has bought one node", |view| view.ever("NodeClaim") == 8);
    for index in 0..2 {
        let solves = world.services.metric(
            Role::Scheduler,
            index,
            "karpenter_scheduler_scheduling_duration_seconds_count",
            "provisioner",
        );
        assert!(solves.await > Some(0.0), "scheduler {index} planned for no pod");
    }
}

#[tokio::test]
async fn a_provider_that_comes_back_with_another_handshake_is_taken_at_its_word() {
    let mut world = setup().prepare().await;
    let proxy = ProviderProxy::start(&world.services.addresses(Role::Provider)).await;
    proxy.on_call(|method| match method {
        "Handshake" => {
            RpcFate::edit(|it: &mut HandshakeResponse| it.capabilities.retain(|it| *it != Capability::Drift as i32))
        }
        _ => RpcFate::Pass,
    });
    world.services.provider_override = Some(proxy.address().into());
    world.services.start();
    world.add_pool("default", never_consolidates(), &[]).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;
    world.apply([class("default", &[("image", "v2")])]).await;
    world.throughout(std::time::Duration::from_secs(3), "nothing drifts", |view| !view.claims()[0].is("Drifted")).await;

    proxy.on_call(|_| RpcFate::Pass);
    world.until("the node is replaced", |view| view.ever("NodeClaim") == 2).await;
}
