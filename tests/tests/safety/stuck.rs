//! One object stops nothing else, and no wait is silent or endless.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kube::api::PostParams;
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Json;
use tenon_tests::objects::*;
use tenon_tests::proxy::Fate;

use crate::case::*;

cases!(
    a_preference_that_no_label_can_hold_is_dropped,
    a_quota_can_run_out_twice,
    a_policy_refuses_tenons_taints,
    a_policy_refuses_cordons,
    a_policy_refuses_the_deletion_of_claims,
    a_policy_refuses_the_taint_that_begins_a_move,
    a_claim_with_a_foreign_provider_id_can_be_deleted,
    a_daemon_set_under_a_budget_holds_no_drain,
    a_scale_down_ends_the_wait_for_a_successor,
    slow_pods_in_one_pool_do_not_hold_up_another,
);

const REFUSAL: &str = "not on this cluster";

async fn a_preference_that_no_label_can_hold_is_dropped(case: Case) {
    case.pool(
        json!({"template": {"spec": {"requirements": [{"key": "example.com/team", "operator": "Exists"}]}}}),
        &[],
    )
    .await;
    let wish = json!({"weight": 1, "preference": {"matchExpressions": [is_in("example.com/team", &["data science"])]}});
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}});
    case.apply([case.workload("Deployment", 1, "1", &[json!({"spec": {"affinity": affinity}})])]).await;
    case.until_running(&case.name, 1).await;
}

async fn a_quota_can_run_out_twice(case: Case) {
    case.pool(only_types(&["S"]), &[("fault-vcpu-quota", "3")]).await;
    case.apply([case.workload("Deployment", 1, "1500m", &[])]).await;
    case.until_running(&case.name, 1).await;
    for (replicas, quota) in [(2, "6"), (3, "9")] {
        let before = case.read(|view| view.ever("NodeClaim"));
        case.scale(&case.name, replicas).await;
        case.until("a launch is refused", |view| view.ever("NodeClaim") > before && view.claims().len() < replicas)
            .await;
        case.set_faults(&[("fault-vcpu-quota", quota)]).await;
        case.until_running(&case.name, replicas).await;
    }
}

/// Refuses an operation on the case's objects of a resource where `forbidden` is true, once this returns.
async fn refuse(case: &Case, operation: &str, resource: &str, forbidden: &str) {
    let rule = |operation, resource| json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]});
    let own = format!("request.name.contains('{}')", case.name);
    let expression = format!("!({own} && (request.resource.resource == 'configmaps' || ({forbidden})))");
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule(operation, resource), rule("CREATE", "configmaps")]},
        "validations": [{"expression": expression, "message": REFUSAL}],
    });
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": case.name}, "spec": spec});
    let binding = json!({"policyName": case.name, "validationActions": ["Deny"]});
    case.apply([object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)])
        .await;

    let probe = serde_json::from_value(json!({"metadata": {"name": case.name}})).unwrap();
    let (api, dry_run) = (case.api("ConfigMap"), PostParams { dry_run: true, ..PostParams::default() });
    case.eventually("the policy is in force", async || api.create(&dry_run, &probe).await.is_err()).await;
}

fn has_taint_from(prefix: &str) -> String {
    format!("has(object.spec.taints) && object.spec.taints.exists(it, it.key.startsWith('{prefix}'))")
}

async fn a_policy_refuses_tenons_taints(case: Case) {
    case.run(only_types(&["S"]), [case.workload("Deployment", 3, "1500m", &[])], 3).await;
    refuse(&case, "UPDATE", "nodes", &has_taint_from("tenon.dev/")).await;
    case.until_gone(&case.drift(Some("2")).await, 3).await;
    case.until_said(REFUSAL).await;
}

async fn a_policy_refuses_cordons(case: Case) {
    refuse(&case, "UPDATE", "nodes", "has(object.spec.unschedulable) && object.spec.unschedulable").await;
    let startup =
        json!({"template": {"spec": {"startupTaints": [{"key": "example.com/booting", "effect": "NoSchedule"}]}}});
    let patient = json!({"spec": {"tolerations": [{"key": "example.com/booting", "operator": "Exists"}]}});
    let apps =
        [("five", "5"), ("two", "2")].map(|(app, cpu)| deployment(&case.named(app), 2, cpu, &[in_pool(&case.name)]));
    case.apply([workload("DaemonSet", &case.named("agent"), "0", &[in_pool(&case.name), patient])]).await;
    case.apply(apps).await;
    case.pool(merged(only_types(&["L"]), startup), &[("fault-boot-delay", "3s")]).await;
    case.until_running(&case.named("five"), 2).await;
    case.until_running(&case.named("two"), 2).await;
}

async fn lift_policy(case: &Case) {
    case.until_said(REFUSAL).await;
    case.delete("ValidatingAdmissionPolicyBinding", &case.name).await;
}

async fn a_policy_refuses_the_deletion_of_claims(case: Case) {
    case.run(json!({}), [case.workload("Deployment", 1, "1", &[])], 1).await;
    refuse(&case, "DELETE", "nodeclaims", "true").await;
    case.scale(&case.name, 0).await;
    case.loosen().await;
    lift_policy(&case).await;
    case.until("the node has gone", |view| view.is_empty()).await;
}

async fn a_policy_refuses_the_taint_that_begins_a_move(case: Case) {
    case.run(json!({}), [case.workload("Deployment", 1, "1", &[])], 1).await;
    refuse(&case, "UPDATE", "nodes", &has_taint_from(keys::DISRUPTED_TAINT)).await;
    case.drift(Some("2")).await;
    case.stays_because(REFUSAL).await;
    case.check("nothing was bought", |view| view.ever("NodeClaim") == 1);
}

async fn a_claim_with_a_foreign_provider_id_can_be_deleted(case: Case) {
    case.run(json!({}), [case.workload("Deployment", 1, "1", &[])], 1).await;
    case.scale(&case.name, 0).await;
    let (claim, foreign) = (case.names("NodeClaim").remove(0), json!({"status": {"providerID": "other:///a/b"}}));
    case.api("NodeClaim").patch_status(&claim, &Default::default(), &kube::api::Patch::Merge(foreign)).await.unwrap();
    case.delete("NodeClaim", &claim).await;
    case.until("it has gone", |view| view.claims().is_empty()).await;
}

async fn a_daemon_set_under_a_budget_holds_no_drain(case: Case) {
    let agent = case.named("agent");
    let budget = merged(pdb(&agent, 0), json!({"spec": {"minAvailable": Value::Null, "maxUnavailable": 1}}));
    let objects = [
        workload("DaemonSet", &agent, "100m", &[in_pool(&case.name)]),
        budget,
        case.workload("Deployment", 1, "1", &[]),
    ];
    case.run(json!({}), objects, 1).await;
    case.until_running(&agent, 1).await;
    case.until_gone(&case.drift(Some("2")).await, 1).await;
}

async fn a_scale_down_ends_the_wait_for_a_successor(case: Case) {
    let template = [annotated(keys::SURGE, "true"), fault("ready-delay", "15s")];
    case.run_oversized([case.workload("Deployment", 2, "500m", &template)], 2).await;
    case.loosen().await;
    case.until("a successor starts", |view| view.pods(&case.name).len() > 2).await;
    case.scale(&case.name, 1).await;
    case.until_shrunk(1).await;
    case.check_kept(1, 2);
    case.check("no surge failed", |view| !has_said(view, "SurgeFailed"));
}

async fn slow_pods_in_one_pool_do_not_hold_up_another(case: Case) {
    let slow = case.named("slow");
    let template = [in_pool(&slow), fault("stop-delay", "25s")];
    case.add_pool(&slow, merged(never_consolidates(), only_types(&["S"])), &[]).await;
    case.apply((0..30).map(|index| workload("StatefulSet", &format!("{slow}-{index}"), "1500m", &template))).await;
    case.run(json!({}), [case.workload("StatefulSet", 1, "1", &[])], 1).await;
    case.until("all run", |view| {
        view.all("Pod").iter().filter(|pod| pod.is("Ready")).count() == 31 && view.is_steady()
    })
    .await;

    case.patch("NodePool", &slow, json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})).await;
    case.until("the slow pods begin to stop", |view| view.all("Pod").iter().any(|pod| pod.is_deleted())).await;
    case.drift(Some("2")).await;
    let stop = |view: &tenon_tests::View| {
        view.first("Pod", |it| it.object.label("app") == case.name && it.object.is_deleted())
    };
    case.until("the other pool's pod goes", |view| stop(view).is_some()).await;
    case.check("it waited for few of them", |view| {
        let is_replacement = |it: &Value| it.label(keys::NODE_POOL) == case.name && it.label("revision") == "2";
        let could_go = view.first("NodeClaim", |it| is_replacement(&it.object) && it.object.is("Initialized")).unwrap();
        let between = view.history().take(stop(view).unwrap()).skip(could_go);
        between.filter(|it| it.kind == "Pod" && it.added).count() <= 8
            && view.history().take(stop(view).unwrap()).filter(|it| it.kind == "Pod" && it.gone).count() < 20
    });
}

#[tokio::test]
async fn a_refused_eviction_and_an_unreadable_pod_hold_up_no_other_pool() {
    let (world, proxy) = crate::setup().start_behind_proxy().await;
    let tries = Arc::new(AtomicUsize::new(0));
    let counter = tries.clone();
    proxy.on_call(move |call| {
        let is_refused = call.path.contains("/pods/guarded-") && call.path.contains("/eviction");
        counter.fetch_add(usize::from(is_refused), Ordering::Relaxed);
        if is_refused { Fate::Refuse(409) } else { Fate::Pass }
    });
    for pool in ["guarded", "other"] {
        world.add_pool(pool, never_consolidates(), &[]).await;
        world.apply([workload("StatefulSet", pool, "1", &[in_pool(pool)])]).await;
        world.until_running(pool, 1).await;
    }
    let edit = json!({"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}});
    world.patch("NodePool", "guarded", edit.clone()).await;
    world
        .until("the refusal is reported", |view| {
            has_said(view, "an injected fault") || tries.load(Ordering::Relaxed) > 30
        })
        .await;
    world.throughout(seconds(20), "it is not asked without pause", |_| tries.load(Ordering::Relaxed) <= 30).await;

    world.apply([deployment("huge", 1, &"9".repeat(70), &[])]).await;
    world.until("its pod is pending", |view| view.pods("huge").len() == 1).await;
    let old = world.read(|view| view.pods("other")[0].node_name().to_owned());
    world.patch("NodePool", "other", edit).await;
    world
        .until("the other pool's node is replaced", |view| view.get("Node", &old).is_null() && view.ready("other") == 1)
        .await;
}
