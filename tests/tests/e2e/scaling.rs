//! Pending pods get nodes, and empty nodes go, whatever befalls the services.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;
use tenon_model::keys;
use tenon_proto::cluster::v1::cluster_state_service_client::ClusterStateServiceClient;
use tenon_proto::cluster::v1::{Revision, SubmitPlanRequest, WatchStateRequest, WorkKind};
use tenon_proto::scheduler::v1::PreviewRequest;
use tenon_proto::scheduler::v1::scheduler_service_client::SchedulerServiceClient;
use tenon_rpc::Channel;
use tenon_tests::objects::*;
use tenon_tests::proxy::EventFate;
use tenon_tests::{Change, Json, Role, Setup, World};

use crate::setup;

async fn up_and_down(world: World) {
    let template = json!({"metadata": {"labels": {"team": "a"}, "annotations": {"note": "kept"}}});
    world
        .add_pool("default", json!({"template": template, "disruption": {"consolidationPolicy": "WhenEmpty"}}), &[])
        .await;
    world.apply([workload("DaemonSet", "logs", "100m", &[]), deployment("web", 12, "900m", &[])]).await;
    world.until_running("web", 12).await;
    world
        .until("the pool counts its nodes", |view| {
            view.get("NodePool", "default")["status"]["nodes"] == view.nodes().len()
        })
        .await;
    world.until("each node runs its daemon", |view| view.ready("logs") == view.nodes().len()).await;
    world.check("nodes carry what their claims say", |view| {
        view.claims().iter().all(|claim| {
            let node = view.get("Node", claim.node_name());
            (node.label("team"), node.annotation("note"), node.label(keys::INITIALIZED)) == ("a", "kept", "true")
                && node["metadata"]["ownerReferences"][0]["uid"] == claim["metadata"]["uid"]
                && node["metadata"]["finalizers"] == json!([keys::FINALIZER])
                && claim.label(keys::INSTANCE_TYPE) == node.label(keys::INSTANCE_TYPE)
        })
    });

    world.scale("web", 0).await;
    world.until("every Node and NodeClaim has gone", |view| view.is_empty()).await;
    assert_eq!(world.services.instances().await, []);
    world.delete("KWOKNodeClass", "default").await;
    world
        .until("the pool misses its class", |view| {
            view.get("NodePool", "default").condition("NodeClassReady")["reason"] == "NodeClassNotFound"
        })
        .await;
}

#[tokio::test]
async fn a_deployment_scales_up_and_to_zero() {
    up_and_down(setup().start().await).await;
}

#[cfg(feature = "shared")]
#[tokio::test]
async fn a_deployment_scales_up_and_to_zero_under_upstreams_crds() {
    let folder =
        std::path::PathBuf::from(std::env::var("TENON_SHARED").expect("set TENON_SHARED")).join("outside/crds");
    let read = |name| serde_saphyr::from_str(&std::fs::read_to_string(folder.join(name)).unwrap()).unwrap();
    let crds =
        ["karpenter.sh_nodepools.yaml", "karpenter.sh_nodeclaims.yaml", "karpenter.kwok.sh_kwoknodeclasses.yaml"]
            .map(read);
    up_and_down(Setup { crds: crds.into(), ..setup() }.start().await).await;
}

#[tokio::test]
async fn a_burst_converges_while_a_fifth_of_node_events_are_lost() {
    let (world, proxy) = setup().start_behind_proxy().await;
    let (mut random, dropped) = (StdRng::seed_from_u64(1), Arc::new(AtomicUsize::new(0)));
    let counter = dropped.clone();
    proxy.on_event(move |path, _| {
        if path.starts_with("/api/v1/nodes") && random.random_ratio(1, 5) {
            counter.fetch_add(1, Ordering::Relaxed);
            return EventFate::Drop;
        }
        EventFate::Pass
    });
    world.add_pool("default", only_types(&["S"]), &[("fault-boot-delay", "0s..2s")]).await;
    world.apply([deployment("burst", 100, "1500m", &[])]).await;
    world.until_running("burst", 100).await;
    world.check("exactly 100 were launched", |view| view.ever("Node") == 100 && view.ever("NodeClaim") == 100);
    assert!(dropped.load(Ordering::Relaxed) > 20);

    world.scale("burst", 0).await;
    world.until("every Node and NodeClaim has gone", |view| view.is_empty()).await;
}

#[tokio::test]
async fn killing_any_replica_in_mid_burst_launches_no_extra_instance_and_leaks_none() {
    const BURST: usize = 30;
    let mut world = Setup { schedulers: 3, cluster_states: 2, providers: 2, ..setup() }.start().await;
    world.add_pool("default", merged(only_types(&["S"]), json!({"limits": {"cpu": "1000"}})), &[]).await;
    world.apply([deployment("burst", 0, "1500m", &[])]).await;
    let leader = world.services.leader().await;
    let mut victims = vec![(Role::ClusterState, 1 - leader), (Role::ClusterState, leader)];
    victims.extend([
        (Role::Provider, 0),
        (Role::Provider, 1),
        (Role::Scheduler, 0),
        (Role::Scheduler, 1),
        (Role::Scheduler, 2),
    ]);

    let mut total = 0;
    for (role, index) in victims {
        world.scale("burst", total + BURST).await;
        // A scheduler's part ends with the commit, so it dies at the first claim; the others die among the launches.
        let under_way = if role == Role::Scheduler { "NodeClaim" } else { "Node" };
        world.until("the burst is under way", |view| view.ever(under_way) > total).await;
        world.services.process(role, index).kill();
        total += BURST;
        world.until_running("burst", total).await;
        world.check(&format!("{total} were launched despite {role:?} {index}"), |view| {
            view.ever("Node") == total && view.ever("NodeClaim") == total
        });
        assert_eq!(world.services.instances().await.len(), total);
        world.services.start();
    }
}

#[tokio::test]
async fn services_start_in_any_order_and_a_follower_serves_only_reads() {
    let mut world = Setup { cluster_states: 2, ..setup() }.start().await;
    world.services.process(Role::Provider, 0).kill();
    world
        .apply([
            class("default", &[]),
            pool("default", json!({})),
            deployment("web", 1, "1", &[]),
            deployment("huge", 1, "500", &[]),
        ])
        .await;
    let leader = world.services.leader().await;
    world.services.start();
    world.until_running("web", 1).await;
    world.until("the huge pod is told why", |view| view.has_event("Pod", "FailedScheduling", "500")).await;

    let replicas = world.services.addresses(Role::ClusterState);
    let client = |index: usize| ClusterStateServiceClient::new(Channel::new(&replicas[index..=index]).unwrap());
    let mut parts =
        client(1 - leader).watch_state(WatchStateRequest { leader_only: false }).await.unwrap().into_inner();
    let snapshot = parts.message().await.unwrap().unwrap();
    assert!(!snapshot.upserts.is_empty() && snapshot.revision.unwrap().epoch == 0);
    let unleased = SubmitPlanRequest {
        lease_id: "none".into(),
        revision: Some(Revision::default()),
        plan: Some(Default::default()),
        ..Default::default()
    };
    assert_eq!(client(leader).submit_plan(unleased).await.unwrap_err().code(), tonic::Code::Aborted);

    let mut scheduler = SchedulerServiceClient::new(Channel::new(&world.services.addresses(Role::Scheduler)).unwrap());
    let preview =
        scheduler.preview(PreviewRequest { kind: WorkKind::Provision.into(), objects: vec![] }).await.unwrap();
    assert!(preview.into_inner().plan.unwrap().unschedulable[0].pods[0].key.starts_with("default/huge-"));
}

#[tokio::test]
async fn limits_hold_and_a_gated_pod_waits_for_its_gate() {
    let world = setup().start().await;
    world.add_pool("default", merged(never_consolidates(), json!({"limits": {"nodes": "3"}})), &[]).await;
    let mut gated =
        bound_pod("gated", "", "2", &[json!({"spec": {"schedulingGates": [{"name": "example.com/queue"}]}})]);
    gated["spec"]["nodeName"].take();
    world.apply([gated, deployment("huge", 1, "500", &[])]).await;
    let refused =
        json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
    world.api("Pod").patch_status("gated", &Default::default(), &kube::api::Patch::Merge(refused)).await.unwrap();
    world.scale("huge", 2).await;
    world
        .until("a plan has seen all three", |view| {
            view.events("Pod", "FailedScheduling").iter().filter(|it| it.contains("pool default")).count() == 2
        })
        .await;
    world.check("nothing was launched", |view| view.is_empty());
    world.patch("Pod", "gated", json!({"spec": {"schedulingGates": null}})).await;
    world.until_running("gated", 1).await;

    world.apply([deployment("apart", 10, "1", &[one_per_node("apart")])]).await;
    world
        .until("the rest are told of the limit", |view| {
            view.ready("apart") == 2
                && view.events("Pod", "FailedScheduling").iter().filter(|it| it.contains("limit")).count() >= 8
        })
        .await;
    world.check("there were never more than three", |view| view.ever("NodeClaim") == 3);
}

#[tokio::test]
async fn nodes_that_boot_behind_a_taint_are_held_until_their_pods_are_steered() {
    let world = setup().start().await;
    let startup =
        json!({"template": {"spec": {"startupTaints": [{"key": "example.com/booting", "effect": "NoSchedule"}]}}});
    let spec = [only_types(&["L"]), startup].into_iter().fold(never_consolidates(), merged);
    world
        .apply([deployment("five", 6, "5", &[]), deployment("two", 6, "2", &[]), deployment("one", 6, "1", &[])])
        .await;
    world
        .until("all are pending", |view| {
            view.all("Pod").iter().filter(|pod| pod.condition("PodScheduled")["status"] == "False").count() == 18
        })
        .await;
    // All open in one wave. A node that opens just as another is let go can make kube-scheduler clear the hints.
    world.add_pool("default", spec, &[("fault-boot-delay", "5s")]).await;
    world
        .until("all run", |view| ["five", "two", "one"].iter().all(|app| view.ready(app) == 6) && view.is_steady())
        .await;
    world.check("the pods fill the six nodes that were planned", |view| view.ever("NodeClaim") == 6);
    world.check("a node was held, had a pod hinted to it, and was then released", |view| {
        view.nodes().into_iter().map(Json::name).any(|node| {
            let is_held = |it: &Change| it.object.has_taint(keys::STEERING_HOLD);
            let steps = [
                view.first("Node", |it| {
                    it.object.name() == node && is_held(it) && it.object.has_taint("example.com/booting")
                }),
                view.first("Pod", |it| it.object["status"]["nominatedNodeName"] == node),
                view.first("Node", |it| {
                    it.object.name() == node && !is_held(it) && !it.object.has_taint("example.com/booting")
                }),
                view.first("Pod", |it| it.object.node_name() == node),
            ];
            steps[0].is_some() && steps.is_sorted()
        })
    });
    world.check("no cordon is left", |view| view.nodes().iter().all(|node| node["spec"]["unschedulable"].is_null()));
}

#[tokio::test]
async fn pods_are_spread_by_kube_schedulers_defaults() {
    let spread = json!([{"maxSkew": 1, "topologyKey": keys::ZONE, "whenUnsatisfiable": "DoNotSchedule"}]);
    let args = json!({"defaultingType": "List", "defaultConstraints": spread});
    let mut setup = setup();
    setup.control_plane.scheduler_config =
        Some(json!({"profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}]}).to_string());
    let config = json!({"podTopologySpread": {"defaultConstraints": spread}}).to_string();
    match &mut setup.chart {
        Some(chart) => chart.values["clusterState"]["env"] = json!({"SCHEDULER_CONFIG": config}),
        None => setup.env.push(("SCHEDULER_CONFIG", config)),
    }
    let world = setup.start().await;
    world.add_pool("default", never_consolidates(), &[]).await;
    world.apply([deployment("web", 3, "100m", &[])]).await;
    world.until_running("web", 3).await;
    world.check("a node was bought in each zone", |view| {
        view.ever("NodeClaim") == 3
            && ZONES.iter().all(|zone| view.nodes().iter().any(|it| it.label(keys::ZONE) == *zone))
    });
}
