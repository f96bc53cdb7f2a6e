//! No work is thrown away to save money.

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Json;
use tenon_tests::objects::*;

use crate::case::*;

cases!(
    a_pod_without_an_owner_holds_its_node,
    a_job_holds_its_node_until_it_ends,
    a_job_holds_a_drifted_node,
    a_job_holds_an_expired_node,
    a_new_daemon_set_does_not_override_the_pools_policy,
    protected_pods_stay_until_their_nodes_expire,
    a_protection_that_cannot_be_read_holds_and_is_reported,
    safe_to_evict_false_holds_a_node,
    safe_to_evict_true_frees_a_pod_without_an_owner,
);

async fn a_pod_without_an_owner_holds_its_node(case: Case) {
    case.run_oversized([case.pod("bare", "1", &[])], 1).await;
    case.loosen().await;
    case.stays_because("has no owner").await;
    case.check("no machine was bought for it", |view| view.ever("NodeClaim") == 1);
}

async fn a_job_holds_its_node_until_it_ends(case: Case) {
    case.run_oversized([case.job("1")], 1).await;
    case.loosen().await;
    case.stays_because("runs to completion").await;
    let done = kube::api::Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    case.api("Pod").patch_status(&case.names("Pod")[0], &Default::default(), &done).await.unwrap();
    case.until("its node has gone", |view| view.is_empty()).await;
}

async fn a_job_holds_a_drifted_node(case: Case) {
    case.run(json!({}), [case.job("1")], 1).await;
    case.drift(Some("2")).await;
    case.stays_because("runs to completion").await;
}

async fn a_job_holds_an_expired_node(case: Case) {
    case.run(json!({"template": {"spec": {"expireAfter": "40s"}}}), [case.job("1")], 1).await;
    case.until("it has expired", |view| view.claims().iter().any(|claim| claim.is_deleted())).await;
    case.stays_because("runs to completion").await;
    case.check("no machine was bought for it", |view| view.ever("NodeClaim") == 1);
}

async fn a_new_daemon_set_does_not_override_the_pools_policy(case: Case) {
    case.run(json!({"disruption": {"consolidationPolicy": "WhenEmpty"}}), [case.job("2")], 1).await;
    case.apply([workload("DaemonSet", &case.named("agent"), "500m", &[in_pool(&case.name)])]).await;
    case.until("its pod waits", |view| view.pods(&case.named("agent")).len() == 1).await;
    case.throughout(seconds(30), "the Job runs", |view| view.ready(&case.name) == 1 && view.ever("NodeClaim") == 1)
        .await;
}

async fn protected_pods_stay_until_their_nodes_expire(case: Case) {
    let template = json!({"spec": {"expireAfter": "90s", "terminationGracePeriod": "10s"}});
    let spec = json!({"template": template, "disruption": {"budgets": [{"nodes": "10%"}]}});
    let protected = [annotated(keys::DO_NOT_DISRUPT, "true"), one_per_node(&case.name)];
    case.run(spec, [case.workload("Deployment", 10, "1", &protected)], 10).await;
    let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    let oldest = case.read(|view| view.claims().iter().map(|it| time(&it["metadata"]["creationTimestamp"])).min());
    case.until("a pod is stopped", |view| view.first("Pod", |it| it.object.is_deleted()).is_some()).await;
    assert!(Timestamp::now() >= oldest.unwrap() + seconds(90), "that was before any node expired\n{}", case.report());
}

async fn a_protection_that_cannot_be_read_holds_and_is_reported(case: Case) {
    case.run_oversized([case.workload("Deployment", 1, "1", &[annotated(keys::DO_NOT_DISRUPT, "7d")])], 1).await;
    case.loosen().await;
    case.stays_because("InvalidDoNotDisrupt").await;
}

async fn safe_to_evict_false_holds_a_node(case: Case) {
    case.run_oversized([case.workload("Deployment", 1, "1", &[annotated(keys::SAFE_TO_EVICT, "false")])], 1).await;
    case.loosen().await;
    case.stays_because("not safe to evict").await;
}

async fn safe_to_evict_true_frees_a_pod_without_an_owner(case: Case) {
    case.run_oversized([case.pod("bare", "1", &[annotated(keys::SAFE_TO_EVICT, "true")])], 1).await;
    case.loosen().await;
    case.until("it and its node have gone", |view| view.all("Pod").is_empty() && view.is_empty()).await;
}
