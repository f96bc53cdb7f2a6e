//! Tenon never buys without end.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, View};

use crate::case::*;

cases!(
    static_pods_are_learnt,
    less_room_than_the_catalogue_says_is_learnt,
    a_taint_that_the_pool_does_not_declare_is_learnt,
    a_deleted_claim_whose_pod_cannot_leave_gets_one_replacement,
    an_expired_node_whose_pod_cannot_leave_gets_one_replacement,
    machines_that_expire_before_they_boot_are_braked,
    machines_that_something_else_removes_are_braked,
    nothing_is_bought_for_a_surge_that_the_strategy_forbids,
);

const UNDECLARED: (&str, &str) = ("fault-boot-taints", "example.com/agent:NoSchedule");

/// Calls `act` once with each Node as it registers, until `is_done`.
pub async fn on_each_node(case: &Case, is_done: impl Fn(&View) -> bool, act: impl AsyncFn(Value)) {
    let mut seen = BTreeSet::new();
    while !case.read(&is_done) {
        let new = |view: &View| {
            let mut registered = view.nodes().into_iter().filter(|node| node.label(keys::REGISTERED) == "true");
            registered.find(|node| !seen.contains(node.name())).cloned()
        };
        case.until("a node registers, or the case is done", |view| new(view).is_some() || is_done(view)).await;
        if let Some(node) = case.read(new) {
            seen.insert(node.name().to_owned());
            act(node).await;
        }
    }
}

/// A pod that would fit the smallest type, were it not for what `spoil` does to every node.
async fn gets_a_larger_node(case: &Case, spoil: impl AsyncFn(Value)) {
    case.pool(json!({}), &[("fault-boot-delay", "10s")]).await;
    case.apply([case.workload("Deployment", 1, "1800m", &[])]).await;
    on_each_node(case, |view| view.ready(&case.name) == 1 || view.ever("NodeClaim") > 3, spoil).await;
    case.check("it runs on the next size up, after two others at most", |view| {
        let node = view.get("Node", view.pods(&case.name)[0].node_name());
        node.label(keys::INSTANCE_TYPE) == "M" && view.ever("NodeClaim") <= 3
    });
    case.until("only that node is left", |view| view.types() == ["M"] && view.claims().len() == 1).await;
    case.throughout(seconds(20), "it is not traded for a smaller one", |view| view.claims().len() == 1).await;
}

async fn static_pods_are_learnt(case: Case) {
    gets_a_larger_node(&case, async |node| {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node["metadata"]["uid"], "controller": true});
        let mirror = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"tolerations": [{"operator": "Exists"}]}});
        let template = [annotated("kubernetes.io/config.mirror", "1"), mirror];
        case.apply([bound_pod(&format!("proxy-{}", node.name()), node.name(), "300m", &template)]).await;
    })
    .await;
}

async fn less_room_than_the_catalogue_says_is_learnt(case: Case) {
    gets_a_larger_node(&case, async |node| {
        let cpu = if node.label(keys::INSTANCE_TYPE) == "S" { "1700m" } else { "3700m" };
        let less = kube::api::Patch::Merge(json!({"status": {"allocatable": {"cpu": cpu}}}));
        case.api("Node").patch_status(node.name(), &Default::default(), &less).await.unwrap();
    })
    .await;
}

async fn a_taint_that_the_pool_does_not_declare_is_learnt(case: Case) {
    case.pool(json!({}), &[UNDECLARED]).await;
    case.apply([case.workload("Deployment", 1, "1", &[])]).await;
    case.until_said("example.com/agent").await;
    case.throughout(seconds(45), "two nodes at most were bought", |view| view.ever("NodeClaim") <= 2).await;
    case.set_faults(&[]).await;
    case.drift(Some("2")).await;
    case.until("an edit of the pool gets it a node", |view| view.ready(&case.name) == 1).await;
}

async fn a_deleted_claim_whose_pod_cannot_leave_gets_one_replacement(case: Case) {
    case.pool(json!({}), &[]).await;
    case.apply([case.workload("Deployment", 1, "1", &[]), pdb(&case.name, 1)]).await;
    case.until_running(&case.name, 1).await;
    case.set_faults(&[UNDECLARED]).await;
    case.delete("NodeClaim", &case.names("NodeClaim")[0]).await;
    case.throughout(seconds(90), "one more was bought at most", |view| view.ever("NodeClaim") <= 2).await;
    case.check("an event says why", |view| has_said(view, "PodDisruptionBudget"));
}

async fn an_expired_node_whose_pod_cannot_leave_gets_one_replacement(case: Case) {
    case.pool(json!({"template": {"spec": {"expireAfter": "30s"}}}), &[]).await;
    case.apply([case.workload("StatefulSet", 1, "1", &[]), pdb(&case.name, 1)]).await;
    case.until("it has expired", |view| view.claims().iter().any(|claim| claim.is_deleted())).await;
    case.throughout(seconds(80), "one more was bought at most", |view| view.ever("NodeClaim") <= 2).await;
    case.check_kept(1, 1);
}

async fn is_braked(case: &Case) {
    case.until("a brake is on, or is overdue", |view| has_said(view, "PurchaseBrake") || view.ever("NodeClaim") > 2)
        .await;
    case.throughout(seconds(60), "the next purchase waits", |view| view.ever("NodeClaim") <= 3).await;
    case.whole.until_above_zero("tenon_unused_machines_total", &case.name).await;
    case.whole.until_above_zero("tenon_purchase_brakes", "").await;
}

async fn machines_that_expire_before_they_boot_are_braked(case: Case) {
    case.pool(json!({"template": {"spec": {"expireAfter": "10s"}}}), &[("fault-boot-delay", "30s")]).await;
    case.apply([case.workload("Deployment", 1, "1", &[])]).await;
    is_braked(&case).await;
}

async fn machines_that_something_else_removes_are_braked(case: Case) {
    case.pool(json!({}), &[("fault-boot-delay", "30s")]).await;
    case.apply([case.workload("Deployment", 1, "1", &[])]).await;
    let removing = on_each_node(&case, |_| false, async |node| case.delete("Node", node.name()).await);
    tokio::select! {
        () = removing => {}
        () = is_braked(&case) => {}
    }
}

async fn nothing_is_bought_for_a_surge_that_the_strategy_forbids(case: Case) {
    let recreate =
        merged(case.workload("Deployment", 1, "1", &[]), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    case.run(json!({}), [recreate, pdb(&case.name, 1)], 1).await;
    case.patch("NodePool", &case.name, annotated(keys::SURGE, "true")).await;
    case.drift(Some("2")).await;
    case.stays_because("PodDisruptionBudget").await;
    case.check("nothing was bought", |view| view.ever("NodeClaim") == 1);
}
