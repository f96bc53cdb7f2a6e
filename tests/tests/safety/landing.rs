//! A pod is evicted only when it has somewhere to go.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Json;
use tenon_tests::objects::*;

use crate::case::*;

cases!(
    new_nodes_have_a_taint_that_the_pool_does_not_declare,
    an_expired_node_waits_for_a_node_that_its_pod_can_use,
    the_replacement_is_cordoned_and_the_cloud_is_sold_out,
    the_replacement_loses_a_label_that_the_pod_selects,
    another_pod_takes_the_room_on_the_replacement,
    a_template_names_its_node,
    the_next_pod_of_a_set_would_fit_nowhere,
    pods_that_tolerate_everything_hold_a_node_that_is_only_too_large,
    pods_that_tolerate_everything_outlive_a_drift,
    a_move_ends_when_its_edit_is_undone,
    a_move_ends_when_its_budget_closes,
);

const UNDECLARED: (&str, &str) = ("fault-boot-taints", "example.com/agent:NoSchedule");
const SLOW_BOOT: (&str, &str) = ("fault-boot-delay", "20s");

/// Runs one pod that no successor can start beside, lets its node drift, and returns the booting replacement.
async fn begin_replacement(case: &Case, template: &[Value]) -> String {
    case.run(only_types(&["S"]), [case.workload("StatefulSet", 1, "1500m", template)], 1).await;
    let old = case.names("Node").remove(0);
    case.set_faults(&[SLOW_BOOT]).await;
    case.drift(Some("2")).await;
    let new = case.next_node(&old).await;
    case.until("Tenon has seen it", |view| view.get("Node", &new).label(keys::REGISTERED) == "true").await;
    new
}

async fn new_nodes_have_a_taint_that_the_pool_does_not_declare(case: Case) {
    case.run(json!({}), [case.workload("Deployment", 1, "1", &[])], 1).await;
    case.set_faults(&[UNDECLARED]).await;
    case.drift(Some("2")).await;
    case.stays_because("example.com/agent").await;
}

async fn an_expired_node_waits_for_a_node_that_its_pod_can_use(case: Case) {
    let spec = json!({"template": {"spec": {"expireAfter": "45s"}}});
    case.run(spec, [case.workload("StatefulSet", 1, "1", &[])], 1).await;
    case.set_faults(&[UNDECLARED]).await;
    case.until("it has expired", |view| view.claims().iter().any(|claim| claim.is_deleted())).await;
    case.stays_because("example.com/agent").await;
}

async fn the_replacement_is_cordoned_and_the_cloud_is_sold_out(case: Case) {
    let new = begin_replacement(&case, &[]).await;
    case.set_faults(&[("fault-no-capacity", "*")]).await;
    case.patch("Node", &new, json!({"spec": {"unschedulable": true}})).await;
    case.stays_because("is cordoned").await;
}

async fn the_replacement_loses_a_label_that_the_pod_selects(case: Case) {
    let new = begin_replacement(&case, &[json!({"spec": {"nodeSelector": {keys::OS: "linux"}}})]).await;
    case.set_faults(&[("fault-no-capacity", "*")]).await;
    case.patch("Node", &new, json!({"metadata": {"labels": {keys::OS: "other", "beta.kubernetes.io/os": "other"}}}))
        .await;
    case.stays_because("lacks the labels").await;
}

async fn another_pod_takes_the_room_on_the_replacement(case: Case) {
    let new = begin_replacement(&case, &[]).await;
    let (old, first) =
        case.read(|view| (view.pods(&case.name)[0].node_name().to_owned(), view.pods(&case.name)[0].clone()));
    let patient = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    case.apply([bound_pod(&case.named("other"), &new, "1500m", &[patient])]).await;
    case.until("the old node has gone", |view| view.get("Node", &old).is_null()).await;
    case.until_running(&case.name, 1).await;
    case.check_always("its successor found a node at once", |view| {
        let mut successors =
            view.pods(&case.name).into_iter().filter(|it| it["metadata"]["uid"] != first["metadata"]["uid"]);
        successors.all(|pod| pod.condition("PodScheduled")["status"] != "False")
    });
}

async fn a_template_names_its_node(case: Case) {
    case.pool(merged(never_consolidates(), only_types(&["L"])), &[]).await;
    let first = case.named("first");
    case.apply([deployment(&first, 1, "1", &[in_pool(&case.name)])]).await;
    case.until_running(&first, 1).await;
    let pinned = json!({"spec": {"nodeName": case.names("Node")[0]}});
    case.apply([case.workload("Deployment", 1, "1", &[pinned])]).await;
    case.until_running(&case.name, 1).await;
    case.scale(&first, 0).await;
    case.loosen().await;
    case.stays_because("sets nodeName").await;
}

async fn the_next_pod_of_a_set_would_fit_nowhere(case: Case) {
    let set = |cpu| {
        merged(case.workload("StatefulSet", 1, cpu, &[]), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
    };
    case.run(json!({}), [set("1")], 1).await;
    case.apply([set("100")]).await;
    case.drift(Some("2")).await;
    case.stays_because("now asks for more").await;
}

fn tolerant(case: &Case) -> [Value; 2] {
    let everything = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    [case.workload("Deployment", 2, "500m", &[everything, fault("ready-delay", "2s")]), pdb(&case.name, 1)]
}

async fn pods_that_tolerate_everything_hold_a_node_that_is_only_too_large(case: Case) {
    case.run_oversized(tolerant(&case), 2).await;
    case.loosen().await;
    case.stays_because("tolerates").await;
}

async fn pods_that_tolerate_everything_outlive_a_drift(case: Case) {
    case.run_oversized(tolerant(&case), 2).await;
    let old = case.drift(Some("2")).await;
    case.until("the node has gone, or stays for a reason", |view| {
        view.get("NodeClaim", &old[0]).is_null() || has_said(view, "has come to the node")
    })
    .await;
    case.until("both run", |view| view.ready(&case.name) == 2).await;
    case.check_kept(1, 2);
    case.check_always("no pod is left on a node that has gone", |view| {
        view.pods(&case.name)
            .iter()
            .all(|pod| pod.node_name().is_empty() || !view.get("Node", pod.node_name()).is_null())
    });
}

async fn a_move_ends_when_its_edit_is_undone(case: Case) {
    begin_replacement(&case, &[]).await;
    case.drift(None).await;
    case.stays_because("no longer drifted").await;
    case.until("one node is left", |view| view.is_steady() && view.nodes().len() == 1).await;
    case.check_kept(1, 1);
}

async fn a_move_ends_when_its_budget_closes(case: Case) {
    begin_replacement(&case, &[]).await;
    case.edit_pool(json!({"disruption": {"budgets": [{"nodes": "0"}]}})).await;
    case.stays_because("allow nothing").await;
}
