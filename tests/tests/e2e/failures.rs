//! Clouds that refuse, and machines that never become nodes.

use std::time::Duration;

use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::GetCatalogResponse;
use tenon_tests::objects::*;
use tenon_tests::provider_proxy::{ProviderProxy, RpcFate};
use tenon_tests::proxy::Fate;
use tenon_tests::{Json, Role, Setup, View};

use crate::setup;

fn pool_of<'a>(view: &'a View, app: &str) -> &'a str {
    view.get("Node", view.pods(app)[0].node_name()).label(keys::NODE_POOL)
}

#[tokio::test]
async fn sold_out_spot_falls_back_and_a_quota_is_named_on_the_pods() {
    let both = json!({"offerings": [offering(keys::ON_DEMAND, 0.1), offering(keys::SPOT, 0.03)]});
    let world = Setup { instance_types: vec![merged(instance_type("S", 2, 8, 0.1), both)], ..setup() }.start().await;
    world
        .add_pool(
            "default",
            never_consolidates(),
            &[("fault-no-capacity", "karpenter.sh/capacity-type=spot"), ("fault-vcpu-quota", "7")],
        )
        .await;
    world.apply([deployment("web", 6, "2", &[])]).await;
    world
        .until("the others are told", |view| {
            view.has_event("Pod", "FailedScheduling", "quota") && view.ready("web") > 0 && view.is_steady()
        })
        .await;
    world.check("what runs is on demand", |view| {
        view.nodes().iter().all(|node| node.label(keys::CAPACITY_TYPE) == keys::ON_DEMAND)
    });
    let claims = world.read(|view| view.ever("NodeClaim"));
    // The quota is tried again once a minute, with one claim.
    world.throughout(Duration::from_secs(12), "claims do not churn", |view| view.ever("NodeClaim") <= claims + 1).await;
}

#[tokio::test]
async fn a_broken_preferred_pool_falls_back() {
    let world = Setup { cluster_state_flags: vec!["--registration-timeout=8s"], ..setup() }.start().await;
    let weighing = |weight: u32, team: &str| {
        merged(never_consolidates(), json!({"weight": weight, "template": {"metadata": {"labels": {team: "yes"}}}}))
    };
    world.add_pool("erring", weighing(100, "a"), &[("fault-create-error", "the cloud is on fire")]).await;
    world.add_pool("silent", weighing(100, "b"), &[("fault-never-joins", "true")]).await;
    // One each: on a shared node, one pod could follow the other before its own pool has failed twice.
    world.add_pool("second-a", weighing(10, "a"), &[]).await;
    world.add_pool("second-b", weighing(10, "b"), &[]).await;
    world
        .apply(["a", "b"].map(|team| deployment(team, 1, "2", &[json!({"spec": {"nodeSelector": {team: "yes"}}})])))
        .await;

    world.until("both run", |view| view.ready("a") + view.ready("b") == 2).await;
    world.check("on the second pools", |view| pool_of(view, "a") == "second-a" && pool_of(view, "b") == "second-b");
    world
        .until("pods and pools say why", |view| {
            view.has_event("Pod", "LaunchFailed", "the cloud is on fire")
                && view.has_event("Pod", "RegistrationTimedOut", "has not joined")
                && ["erring", "silent"]
                    .iter()
                    .all(|pool| view.get("NodePool", pool).condition("NodeRegistrationHealthy")["status"] == "False")
        })
        .await;
    world.until("the failed claims have gone", View::is_steady).await;
    assert_eq!(world.services.instances().await.len(), world.names("Node").len());
}

#[tokio::test]
async fn a_node_that_never_initialises_is_replaced_and_an_undeclared_taint_is_waited_for() {
    let gpu = merged(instance_type("G", 4, 16, 1.0), json!({"resources": {"nvidia.com/gpu": "1"}}));
    let flags = vec!["--initialization-timeout=25s"];
    let world = Setup { instance_types: vec![gpu], cluster_state_flags: flags, ..setup() }.start().await;
    world
        .add_pool(
            "gpu",
            never_consolidates(),
            &[("fault-missing-resources", "nvidia.com/gpu"), ("fault-first-machines", "1")],
        )
        .await;
    world
        .add_pool(
            "slow",
            never_consolidates(),
            &[("fault-boot-taints", "example.com/agent:NoSchedule"), ("fault-startup-taint-delay", "15s")],
        )
        .await;
    world
        .apply([
            deployment("train", 1, "1", &[in_pool("gpu"), requesting(json!({"nvidia.com/gpu": "1"}))]),
            deployment("web", 1, "1", &[in_pool("slow")]),
        ])
        .await;

    world.until("both run", |view| view.ready("train") + view.ready("web") == 2 && view.is_steady()).await;
    world.check("only the broken node was bought twice", |view| view.ever("Node") == 3);
    world.check("the pods were told", |view| {
        view.has_event("Pod", "InitializationTimedOut", "nvidia.com/gpu")
            && view.has_event("Pod", "UndeclaredTaintExists", "example.com/agent")
    });
}

#[tokio::test]
async fn a_crash_or_an_error_after_the_launch_buys_no_second_machine() {
    let (mut world, proxy) = setup().start_behind_proxy().await;
    world.add_pool("default", never_consolidates(), &[("fault-error-after-create", "lost the reply")]).await;
    proxy.on_call(|call| {
        if call.body.contains("providerID") { Fate::HoldRequest(Box::pin(std::future::pending())) } else { Fate::Pass }
    });
    world.apply([deployment("web", 1, "1", &[])]).await;
    world
        .until("the machine is bought but not recorded", |view| {
            view.claims().iter().any(|claim| !claim.label(keys::INSTANCE_TYPE).is_empty())
        })
        .await;
    world.services.process(Role::ClusterState, 0).kill();
    proxy.on_call(|_| Fate::Pass);
    world.services.start();

    world.until_running("web", 1).await;
    world.check("it was adopted", |view| view.ever("Node") == 1 && view.ever("NodeClaim") == 1);
    world.scale("web", 0).await;
    world.until("its pod has gone", |view| view.pods("web").is_empty()).await;
    world.delete("NodeClaim", &world.names("NodeClaim")[0]).await;
    world.until("all has gone", View::is_empty).await;
    assert_eq!(world.services.instances().await, []);
}

/// Nothing in the cluster changes when a catalogue does.
#[tokio::test]
async fn a_drifted_node_that_waits_for_an_offering_goes_soon_after_there_is_one() {
    let mut world = setup().start().await;
    let proxy = ProviderProxy::start(&world.services.addresses(Role::Provider)).await;
    world.add_pool("default", never_consolidates(), &[]).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;

    let sold_out = || {
        RpcFate::edit(|reply: &mut GetCatalogResponse| {
            *reply = GetCatalogResponse { revision: "empty".into(), instance_types: vec![], prices_estimated: false }
        })
    };
    proxy.on_call(move |method| if method == "GetCatalog" { sold_out() } else { RpcFate::Pass });
    world.services.provider_override = Some(proxy.address().to_owned());
    world.services.process(Role::Scheduler, 0).kill();
    world.services.start();
    world.patch("NodePool", "default", json!({"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})).await;
    world.until("the node is held", |view| view.has_event("NodeClaim", "DisruptionBlocked", "Drifted, but")).await;
    world.throughout(Duration::from_secs(15), "nothing is bought", |view| view.ever("NodeClaim") == 1).await;

    proxy.on_call(|_| RpcFate::Pass);
    world
        .until("it is replaced", |view| view.ready("web") == 1 && view.nodes().iter().all(|it| it.label("v") == "2"))
        .await;
}
