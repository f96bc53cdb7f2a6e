//! A move never takes a workload below what it can survive.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Json;
use tenon_tests::objects::*;

use crate::case::*;

cases!(
    a_pod_that_is_stopping_does_not_count,
    a_stateful_set_keeps_its_quorum,
    a_stateful_set_keeps_its_quorum_when_all_its_nodes_drift,
    a_budget_lets_a_set_lose_more_than_one,
    an_ordered_set_keeps_the_pods_after_an_unready_one,
    no_pod_goes_whose_successor_would_be_refused,
    a_replication_controller_loses_one_at_a_time,
    an_operator_loses_one_at_a_time,
    replicas_that_share_a_volume_hold_a_node_that_is_only_too_large,
    replicas_that_share_a_volume_leave_a_drifted_node_together,
    a_deployment_of_one_starts_its_successor_first,
    a_deployment_can_turn_that_off,
);

fn slow_start() -> Value {
    fault("ready-delay", "3s")
}

async fn shrinks_keeping(case: &Case, objects: impl IntoIterator<Item = Value>, least: usize, replicas: usize) {
    case.run_oversized(objects, replicas).await;
    case.loosen().await;
    case.until_shrunk(replicas).await;
    case.check_kept(least, replicas);
}

async fn a_pod_that_is_stopping_does_not_count(case: Case) {
    shrinks_keeping(&case, [case.workload("StatefulSet", 2, "500m", &[fault("stop-delay", "25s")])], 1, 2).await;
}

async fn a_stateful_set_keeps_its_quorum(case: Case) {
    shrinks_keeping(&case, [case.workload("StatefulSet", 3, "500m", &[slow_start()])], 2, 3).await;
}

async fn a_stateful_set_keeps_its_quorum_when_all_its_nodes_drift(case: Case) {
    case.run(json!({}), [case.workload("StatefulSet", 3, "500m", &[slow_start(), one_per_node(&case.name)])], 3).await;
    case.until_gone(&case.drift(Some("2")).await, 3).await;
    case.check_kept(2, 3);
}

async fn a_budget_lets_a_set_lose_more_than_one(case: Case) {
    let set = case.workload("StatefulSet", 4, "400m", &[fault("ready-delay", "15s")]);
    shrinks_keeping(
        &case,
        [merged(set, json!({"spec": {"podManagementPolicy": "Parallel"}})), pdb(&case.name, 2)],
        2,
        4,
    )
    .await;
    let (mut has_run, mut least) = (false, 4);
    case.read(|view| {
        view.replay(|past| {
            has_run |= past.ready(&case.name) == 4;
            least = if has_run { least.min(past.ready(&case.name)) } else { least };
        });
    });
    assert_eq!(least, 2);
}

async fn an_ordered_set_keeps_the_pods_after_an_unready_one(case: Case) {
    case.run_oversized([case.workload("StatefulSet", 3, "500m", &[])], 3).await;
    case.patch("Pod", &case.named("0"), fault("ready-delay", "Never")).await;
    case.until("the first is unready", |view| view.ready(&case.name) == 2).await;
    case.loosen().await;
    case.stays_because("the pods before it").await;
}

async fn no_pod_goes_whose_successor_would_be_refused(case: Case) {
    case.run_oversized([case.workload("Deployment", 3, "500m", &[json!({"spec": {"hostPID": true}})])], 3).await;
    // The other cases' pods meet this profile.
    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    case.patch("Namespace", "default", enforce).await;
    case.loosen().await;
    case.stays_because("PodSecurity").await;
}

async fn a_replication_controller_loses_one_at_a_time(case: Case) {
    let mut set = case.workload("ReplicationController", 3, "500m", &[slow_start()]);
    (set["apiVersion"], set["spec"]["selector"]) = (json!("v1"), json!({"app": case.name}));
    shrinks_keeping(&case, [set], 2, 3).await;
}

async fn an_operator_loses_one_at_a_time(case: Case) {
    let template = case.workload("", 1, "1", &[])["spec"]["template"].take();
    case.apply([
        json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": case.name}, "template": template}),
    ])
    .await;
    let uid = case.api("PodTemplate").get(&case.name).await.unwrap().metadata.uid;
    let owner = json!({"apiVersion": "v1", "kind": "PodTemplate", "name": case.name, "uid": uid, "controller": true});
    let template = [slow_start(), json!({"metadata": {"ownerReferences": [owner]}})];
    let pod = |index: usize| case.pod(&index.to_string(), "500m", &template);
    case.run_oversized((0..3).map(pod), 3).await;
    case.loosen().await;
    for index in 3..6 {
        case.until("a pod is missing", |view| view.ever("Pod") == index && view.pods(&case.name).len() < 3).await;
        case.apply([pod(index)]).await;
    }
    case.until_shrunk(3).await;
    case.check_kept(2, 3);
}

fn sharing_a_volume(case: &Case) -> [Value; 3] {
    let (metadata, size) = (json!({"name": case.name}), json!({"storage": "1Gi"}));
    let spec = |more| merged(json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ""}), more);
    let volume = spec(json!({"capacity": size, "nfs": {"server": "example.com", "path": "/"}}));
    let claim = spec(json!({"resources": {"requests": size}, "volumeName": case.name}));
    let mount = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": case.name}}]}});
    [
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}),
        case.workload("Deployment", 2, "500m", &[mount]),
    ]
}

async fn replicas_that_share_a_volume_hold_a_node_that_is_only_too_large(case: Case) {
    case.run_oversized(sharing_a_volume(&case), 2).await;
    case.loosen().await;
    case.stays_because("move together").await;
}

async fn replicas_that_share_a_volume_leave_a_drifted_node_together(case: Case) {
    case.run_oversized(sharing_a_volume(&case), 2).await;
    case.until_gone(&case.drift(Some("2")).await, 2).await;
    case.check("they share a node again", |view| view.nodes().len() == 1 && view.ever("Pod") == 4);
}

async fn a_deployment_of_one_starts_its_successor_first(case: Case) {
    shrinks_keeping(&case, [case.workload("Deployment", 1, "1", &[slow_start()])], 1, 1).await;
}

async fn a_deployment_can_turn_that_off(case: Case) {
    shrinks_keeping(&case, [case.workload("Deployment", 1, "1", &[annotated(keys::SURGE, "false")])], 0, 1).await;
    case.check_always("no pod was released", |view| {
        view.all("Pod").iter().all(|it| it.annotation(keys::RELEASED).is_empty())
    });
}
