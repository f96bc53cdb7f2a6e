//! Drains, interruptions and orphans.

use std::time::Duration;

use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{Claim, CreateInstanceRequest, DeleteInstanceRequest, InstanceRef, NodeClass};
use tenon_rpc::Channel;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, Setup, View, World};

use crate::setup;

fn deleted_at(view: &View, app: &str) -> usize {
    view.first("Pod", |change| change.object.label("app") == app && (change.object.is_deleted() || change.gone))
        .unwrap()
}

#[tokio::test]
async fn a_drain_respects_budgets_protection_tiers_and_volumes() {
    let world = setup().start().await;
    world.add_pool("default", merged(never_consolidates(), only_types(&["L"])), &[]).await;
    let critical = json!({"spec": {"priorityClassName": "system-cluster-critical"}});
    world
        .apply([deployment("guarded", 1, "1", &[]), pdb("guarded", 1), workload("DaemonSet", "logs", "100m", &[])])
        .await;
    world.until_running("guarded", 1).await;
    let (claim, node) = (world.names("NodeClaim").remove(0), world.names("Node").remove(0));
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "data", "finalizers": ["example.com/attacher"]},
        "spec": {"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": "data"}},
    });
    let protected = bound_pod("protected", &node, "1", &[annotated(keys::DO_NOT_DISRUPT, "true")]);
    world
        .apply([protected, bound_pod("plain", &node, "1", &[]), bound_pod("dns", &node, "1", &[critical]), attachment])
        .await;
    world.until("all run", |view| ["protected", "plain", "dns", "logs"].iter().all(|app| view.ready(app) == 1)).await;

    world.delete("Node", &node).await;
    world
        .until("the drain says what holds it", |view| {
            view.pods("plain").is_empty()
                && view.has_event("Node", "FailedDraining", "PodDisruptionBudget default/guarded")
        })
        .await;
    world.check("the node is marked", |view| {
        view.get("Node", &node).has_taint(keys::DISRUPTED_TAINT) && view.get("NodeClaim", &claim).is_deleted()
    });
    world.delete("PodDisruptionBudget", "guarded").await;
    world
        .until("the protected pod is named", |view| view.has_event("Node", "FailedDraining", "default/protected"))
        .await;
    world.check("later tiers still run", |view| view.ready("protected") == 1 && view.ready("dns") == 1);
    world.patch("Pod", "protected", json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: null}}})).await;

    world.until("the volume is waited for", |view| view.has_event("Node", "AwaitingVolumeDetachment", "data")).await;
    world.check("tiers went in order", |view| {
        ["plain", "guarded", "protected", "logs", "dns"].map(|app| deleted_at(view, app)).is_sorted()
    });
    assert!(world.services.instances().await.iter().any(|instance| instance.provider_id.ends_with(&node)));
    world.delete("VolumeAttachment", "data").await;
    world.patch("VolumeAttachment", "data", json!({"metadata": {"finalizers": null}})).await;
    world
        .until("both have gone", |view| view.get("Node", &node).is_null() && view.get("NodeClaim", &claim).is_null())
        .await;
    world.until_running("guarded", 1).await;
}

#[tokio::test]
async fn a_termination_grace_period_ends_any_wait_and_an_interruption_replaces_the_node() {
    let world = setup().start().await;
    world
        .add_pool(
            "default",
            merged(never_consolidates(), json!({"template": {"spec": {"terminationGracePeriod": "10s"}}})),
            &[],
        )
        .await;
    let quick = json!({"spec": {"terminationGracePeriodSeconds": 2}});
    world
        .apply([deployment("stubborn", 1, "1", &[annotated(keys::DO_NOT_DISRUPT, "true"), quick]), pdb("stubborn", 1)])
        .await;
    world.until_running("stubborn", 1).await;
    let node = world.names("Node").remove(0);

    world.patch("Node", &node, annotated("tenon.dev/fault-interruption", "true")).await;
    world.until("the node has gone", |view| view.get("Node", &node).is_null()).await;
    world.until_running("stubborn", 1).await;
    world.until("the pod was told", |view| view.has_event("Pod", "Disrupted", "terminationGracePeriod")).await;
    world.check("one replacement came before the pod went", |view| {
        let replacement = view.first("Node", |change| change.added && change.object.name() != node);
        view.ever("Node") == 2 && replacement.unwrap() < deleted_at(view, "stubborn")
    });
    assert_eq!(
        world.services.metric(Role::ClusterState, 0, "karpenter_nodeclaims_disrupted_total", "interrupted").await,
        Some(1.0)
    );
}

/// A machine that the cloud has and Kubernetes knows nothing of.
async fn make_orphan(world: &World, name: &str, class: &str) {
    let json = world.read(|view| view.get("KWOKNodeClass", class).to_string());
    let node_class =
        NodeClass { group: "karpenter.kwok.sh".into(), kind: "KWOKNodeClass".into(), name: class.into(), json };
    let claim = Claim {
        uid: format!("uid-{name}"),
        name: name.into(),
        labels: [(keys::NODE_POOL.into(), "default".into())].into(),
        ..Claim::default()
    };
    let request = CreateInstanceRequest { claim: Some(claim), node_class: Some(node_class), ..Default::default() };
    provider(world).create_instance(request).await.unwrap();
}

fn provider(world: &World) -> ProviderServiceClient<Channel> {
    ProviderServiceClient::new(Channel::new(&world.services.addresses(Role::Provider)).unwrap())
}

#[tokio::test]
async fn orphans_are_drained_and_collected_unless_there_are_too_many() {
    let world = Setup { cluster_state_flags: vec!["--orphan-grace-period=3s"], ..setup() }.start().await;
    world.add_pool("default", never_consolidates(), &[]).await;
    world.add_pool("silent", never_consolidates(), &[("fault-never-joins", "true")]).await;
    world.apply([deployment("web", 1, "1", &[in_pool("default")])]).await;
    world.until_running("web", 1).await;
    let kept = world.names("Node");

    make_orphan(&world, "unseen", "silent").await;
    make_orphan(&world, "joined", "default").await;
    world.until("the orphan has a Node", |view| view.nodes().len() == 2).await;
    let node = world.names("Node").into_iter().find(|name| name.contains("joined")).unwrap();
    let unregistered = json!({"spec": {"tolerations": [{"key": keys::UNREGISTERED_TAINT, "operator": "Exists"}]}});
    world.apply([bound_pod("lodger", &node, "100m", &[unregistered])]).await;
    world
        .until("its pod was evicted, and it has gone", |view| {
            view.has_event("Pod", "Evicted", "") && view.nodes().len() == 1
        })
        .await;
    assert_eq!((world.services.instances().await.len(), world.names("Node")), (1, kept));

    // The reverse: a claim whose machine has gone without a trace.
    world.apply([deployment("hopeful", 1, "1", &[in_pool("silent")])]).await;
    let launched = |view: &View| {
        view.claims()
            .into_iter()
            .find(|claim| claim.label(keys::NODE_POOL) == "silent" && claim.is("Launched"))
            .cloned()
    };
    world.until("it is launched", |view| launched(view).is_some()).await;
    world.scale("hopeful", 0).await;
    let provider_id = world.read(launched).unwrap()["status"]["providerID"].as_str().unwrap().to_owned();
    provider(&world)
        .delete_instance(DeleteInstanceRequest { instance: Some(InstanceRef { provider_id, ..Default::default() }) })
        .await
        .unwrap();
    world
        .until("its claim is collected", |view| {
            view.claims().len() == 1 && view.has_event("NodeClaim", "InstanceGone", "")
        })
        .await;

    futures::future::join_all(["a", "b", "c", "d", "e", "f"].map(|name| make_orphan(&world, name, "default"))).await;
    world
        .until("the brake is on", |view| view.has_event("NodePool", "OrphanBrake", "instances have no NodeClaim"))
        .await;
    let left = world.names("Node").len();
    world
        .throughout(Duration::from_secs(7), "no more is collected", |view| {
            view.nodes().iter().filter(|node| !node.is_deleted()).count() >= left - 2 && left > 4
        })
        .await;
    assert_eq!(world.services.metric(Role::ClusterState, 0, "tenon_orphan_brake", "").await, Some(1.0));
}
