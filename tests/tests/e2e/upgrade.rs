//! Objects as the last release leaves them in mid-launch and in mid-move. Their text must never change.

use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_tests::objects::*;
use tenon_tests::{Json, PATIENCE, Role, World};

use crate::setup;

/// A claim that has been created and not launched.
fn claim(world: &World, name: &str, pods: &str) -> Value {
    let hash = world.read(|view| view.get("NodePool", "default").annotation("karpenter.sh/nodepool-hash").to_owned());
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": name,
            "finalizers": ["karpenter.sh/termination"],
            "labels": {"karpenter.sh/nodepool": "default", "karpenter.kwok.sh/kwoknodeclass": "default"},
            "annotations": {
                "karpenter.sh/nodeclaim-min-values-relaxed": "false",
                "karpenter.sh/nodepool-hash": hash,
                "karpenter.sh/nodepool-hash-version": "tenon-1",
                "tenon.dev/max-capacity": "cpu=2100m,memory=8202Mi,pods=110",
                "tenon.dev/planned-pods": pods,
            },
        },
        "spec": {
            "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
            "requirements": [is_in("node.kubernetes.io/instance-type", &["S"])],
            "resources": {"requests": {"cpu": "2", "pods": "1"}},
            "expireAfter": "Never",
        },
    })
}

#[tokio::test]
async fn a_launch_and_a_move_of_the_last_release_are_carried_on() {
    let mut world = setup().start().await;
    world.add_pool("default", only_types(&["L"]), &[]).await;
    world.apply([deployment("web", 1, "2", &[])]).await;
    world.until_running("web", 1).await;
    world.services.process(Role::ClusterState, 0).terminate(PATIENCE).await;
    world.patch("NodePool", "default", json!({"spec": only_types(&["S", "L"])})).await;
    let (old, pod) = world.read(|view| (view.claims()[0].clone(), view.pods("web")[0].clone()));
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();

    let record = format!(
        r#"{{"claims":["{}"],"id":"00c0ffee0001","reason":"Underutilized","replacements":["default-moved"],"started":"{now}"}}"#,
        old.name()
    );
    let annotations = json!({"tenon.dev/disruption": record, "tenon.dev/planned-moves": format!("default/{}=default-moved", pod.name())});
    world.patch("NodeClaim", old.name(), json!({"metadata": {"annotations": annotations}})).await;
    let mut conditions = old["status"]["conditions"].as_array().unwrap().clone();
    conditions.push(json!({"type": "DisruptionReason", "status": "True", "reason": "Underutilized", "message": "Underutilized", "lastTransitionTime": now}));
    let status = Patch::Merge(json!({"status": {"conditions": conditions}}));
    world.api("NodeClaim").patch_status(old.name(), &PatchParams::default(), &status).await.unwrap();
    world
        .patch(
            "Node",
            old.node_name(),
            json!({"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}),
        )
        .await;
    let set = pod["metadata"]["ownerReferences"][0]["name"].as_str().unwrap();
    let released = json!({"tenon.dev/released": format!("{set} {now} {}", now + SignedDuration::from_mins(10))});
    world
        .patch("Pod", pod.name(), json!({"metadata": {"labels": {"pod-template-hash": null}, "annotations": released}}))
        .await;

    world.apply([deployment("api", 1, "2", &[])]).await;
    world.until("both new pods exist", |view| view.pods("api").len() == 1 && view.pods("web").len() == 2).await;
    let pending = world.read(|view| format!("default/{}", view.pods("api")[0].name()));
    world
        .apply([
            claim(&world, "default-moved", &format!("default/{}", pod.name())),
            claim(&world, "default-fresh", &pending),
        ])
        .await;

    world.services.start();
    world.until("the old node has gone", |view| view.get("NodeClaim", old.name()).is_null()).await;
    world.until_running("api", 1).await;
    world.until_running("web", 1).await;
    assert_eq!(world.names("NodeClaim"), ["default-fresh", "default-moved"]);
    world.check("the move was finished, and nothing more was bought", |view| {
        view.events("NodeClaim", "DisruptionRolledBack").is_empty() && view.ever("NodeClaim") == 3
    });
    let mut has_run = false;
    world.check_always("web served", |view| {
        has_run |= view.ready("web") > 0;
        !has_run || view.ready("web") > 0
    });
}
