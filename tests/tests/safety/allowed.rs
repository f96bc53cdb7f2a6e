//! What Kubernetes would run or evict, Tenon does not block.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Json;
use tenon_tests::objects::*;

use crate::buying::on_each_node;
use crate::case::*;

cases!(
    a_crashing_pod_is_not_held_by_a_budget_that_is_met,
    a_broken_node_does_not_stop_an_empty_pool_from_shrinking,
    groups_that_must_share_a_node_all_run,
    a_group_leaves_a_drifted_node_together,
    a_group_that_was_split_is_started_over,
    a_node_is_tried_for_a_volume_that_an_agent_makes,
    nodes_are_not_tried_without_end_for_a_volume_that_nothing_makes,
);

async fn a_crashing_pod_is_not_held_by_a_budget_that_is_met(case: Case) {
    let replicas = case.workload("Deployment", 2, "1", &[one_per_node(&case.name)]);
    case.run(json!({}), [replicas, pdb(&case.name, 1)], 2).await;
    case.patch("Pod", &case.names("Pod")[0], fault("ready-delay", "Never")).await;
    case.until("one is unready", |view| view.ready(&case.name) == 1).await;
    case.until_gone(&case.drift(Some("2")).await, 2).await;
    case.check_kept(1, 2);
}

async fn a_broken_node_does_not_stop_an_empty_pool_from_shrinking(case: Case) {
    let spec = json!({"disruption": {"budgets": [{"nodes": "10%"}]}});
    case.run(spec, [case.workload("Deployment", 3, "1", &[one_per_node(&case.name)])], 3).await;
    case.scale(&case.name, 0).await;
    case.until("the pods have gone", |view| view.all("Pod").is_empty()).await;
    let broken = case.names("Node").remove(0);
    case.patch("Node", &broken, fault("not-ready", "true")).await;
    case.until("it is NotReady", |view| !view.get("Node", &broken).is("Ready")).await;
    case.loosen().await;
    case.until("every node has gone", |view| view.is_empty()).await;
}

fn group(case: &Case, app: &str, cpu: &str) -> Value {
    let term = json!({"topologyKey": keys::HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    deployment(app, 3, cpu, &[in_pool(&case.name), json!({"spec": {"affinity": affinity}})])
}

async fn groups_that_must_share_a_node_all_run(case: Case) {
    let sizes = ["500m", "1", "1200m", "2", "2500m"];
    case.apply(sizes.map(|cpu| group(&case, &case.named(cpu), cpu))).await;
    case.until("all are pending", |view| view.all("Pod").len() == 15).await;
    case.pool(never_consolidates(), &[("fault-boot-delay", "2s..12s")]).await;
    case.until("all run", |view| sizes.iter().all(|cpu| view.ready(&case.named(cpu)) == 3)).await;
}

async fn a_group_leaves_a_drifted_node_together(case: Case) {
    case.run(json!({}), [group(&case, &case.name, "1")], 3).await;
    case.until_gone(&case.drift(Some("2")).await, 3).await;
}

async fn a_group_that_was_split_is_started_over(case: Case) {
    let first = case.named("first");
    case.pool(never_consolidates(), &[]).await;
    case.apply([deployment(&first, 1, "500m", &[in_pool(&case.name)])]).await;
    case.until_running(&first, 1).await;
    // kube-scheduler binds one of them to the room that is left there.
    case.apply([group(&case, &case.name, "1")]).await;
    case.until_running(&case.name, 3).await;
}

fn on_local_disks(case: &Case) -> [Value; 2] {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": case.name},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": case.name, "resources": {"requests": {"storage": "1Gi"}}});
    let claims = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}});
    [class, merged(case.workload("StatefulSet", 1, "1", &[]), claims)]
}

async fn a_node_is_tried_for_a_volume_that_an_agent_makes(case: Case) {
    case.pool(json!({}), &[("fault-boot-delay", "5s")]).await;
    case.apply(on_local_disks(&case)).await;
    let make_volume = async |node: Value| {
        let here = json!({"matchExpressions": [is_in(keys::HOSTNAME, &[node.label(keys::HOSTNAME)])]});
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "storageClassName": case.name, "capacity": {"storage": "1Gi"},
            "local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        });
        case.apply([
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": node.name()}, "spec": spec}),
        ])
        .await;
    };
    on_each_node(&case, |view| view.ready(&case.name) == 1, make_volume).await;
    case.check("one node was bought", |view| view.ever("NodeClaim") == 1);
}

async fn nodes_are_not_tried_without_end_for_a_volume_that_nothing_makes(case: Case) {
    case.pool(json!({}), &[]).await;
    case.apply(on_local_disks(&case)).await;
    case.until("one is tried", |view| view.ever("NodeClaim") > 0).await;
    case.throughout(seconds(75), "few more are", |view| view.ever("NodeClaim") <= 3).await;
}
