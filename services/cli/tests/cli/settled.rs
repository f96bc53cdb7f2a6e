//! Where a cluster would end up, and what holds it back.

use serde_json::{Value, json};

use crate::support::*;

/// Six pods that take six m5.2xlarge, where one c6i.2xlarge would do.
fn wasteful(pool: Value) -> Vec<Value> {
    let name = pool["metadata"]["name"].as_str().unwrap().to_owned();
    let nodes = (0..6).flat_map(|index| ec2_node(&format!("{name}{index}"), &name, "m5.2xlarge", &name, 1));
    nodes.chain([pool]).collect()
}

fn with_budget(name: &str, budget: Value) -> Value {
    with(ec2_pool(name), json!({"spec": {"disruption": {"consolidateAfter": "1h", "budgets": [budget]}}}))
}

fn hold<'a>(plan: &'a Value, words: &str) -> &'a Value {
    let mut holds = plan["settled"]["heldBack"].as_array().unwrap().iter();
    holds
        .find(|it| it["message"].as_str().unwrap().contains(words))
        .unwrap_or_else(|| panic!("{words}: {}", plan["settled"]))
}

#[test]
fn budgets_that_open_only_slow_it_down_and_each_lasting_hold_has_its_cost() {
    let by_day = json!({"nodes": "0", "schedule": "0 0 * * *", "duration": "23h59m"});
    let pdb = json!({"spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}});
    let objects = [
        wasteful(with_budget("slow", by_day)),
        wasteful(with_budget("closed", json!({"nodes": "0"}))),
        wasteful(ec2_pool("guarded")),
        vec![object("policy/v1", "PodDisruptionBudget", "strict", pdb)],
    ];
    let plan = plan_on_ec2(&objects.concat());
    let (before, best, settled) = (6.0 * 0.384, 0.34, &plan["settled"]);
    assert_near(&plan["pricePerHour"]["before"], 3.0 * before, 1e-6);
    assert_near(&plan["pricePerHour"]["settled"], 2.0 * before + best, 1e-6);
    assert_near(&settled["savingPerMonth"], (before - best) * 730.0, 1e-3);
    assert_near(&settled["savingPercent"], 100.0 * (before - best) / (3.0 * before), 1e-3);
    assert_eq!(column(settled, "pools", "nodePool"), ["closed", "guarded", "slow"]);
    assert_eq!(settled["pools"][2]["before"]["instanceTypes"], json!({"m5.2xlarge": 6}));
    assert_eq!(settled["evictions"], 6);
    for (words, code) in
        [("pool closed has a disruption budget of 0", "NodeBudgetSpent"), ("default/strict", "DisruptionBudgetSpent")]
    {
        assert_eq!((&hold(&plan, words)["code"], &hold(&plan, words)["nodes"]), (&json!(code), &json!(6)));
        assert_near(&hold(&plan, words)["costPerMonth"], (before - best) * 730.0, 1e-3);
    }
    assert_near(
        &hold(&plan, "pool slow requires karpenter.sh/capacity-type")["costPerMonth"],
        0.6 * best * 730.0,
        1e-3,
    );
}

#[test]
fn new_nodes_make_room_for_daemon_sets_that_only_their_pods_show() {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "2", "controller": true}]}});
    let agent = |index| {
        with(
            pod(&format!("agent{index}"), with(pod_spec("3"), json!({"nodeName": format!("main{index}")}))),
            owner.clone(),
        )
    };
    let plan = plan_on_ec2(&[wasteful(ec2_pool("main")), (0..6).map(agent).collect()].concat());
    assert_near(&plan["pricePerHour"]["settled"], 0.72, 0.05);
}

#[test]
fn what_is_prepaid_is_filled_first_and_paid_for_once() {
    let family = is_in("karpenter.k8s.aws/instance-family", &["m5"]);
    let spec = json!({"spec": {"requirements": [family], "vcpus": 8, "dollarsPerHour": 0.2}});
    let commitment = object("tenon.dev/v1alpha1", "Commitment", "m5", spec);
    let plan = plan_on_ec2(&[wasteful(ec2_pool("main")), vec![commitment.clone()]].concat());
    assert_near(&plan["pricePerHour"]["before"], 0.2 + 5.0 * 0.384, 1e-6);
    assert_near(&plan["pricePerHour"]["settled"], 0.2, 1e-6);
    assert_eq!(plan["settled"]["commitments"][0]["usedSettled"], 1.0);
    let twice = with(commitment, json!({"spec": {"instances": 1}}));
    on(&[twice], &["plan"]).refused(&["Commitment m5", "exactly one of"]);
}

#[test]
fn a_rollout_and_an_autoscalers_minimum_stand_for_their_pods() {
    let of_argo = |it: Value| with(it, json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}));
    let reference =
        json!({"workloadRef": {"kind": "Deployment", "name": "api", "scaleDown": "onsuccess"}, "replicas": 2});
    let autoscaler = |kind: &str, name: &str, least: u32| {
        let spec = json!({"scaleTargetRef": {"kind": kind, "name": name}, "minReplicas": least, "maxReplicas": 9});
        object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": spec}))
    };
    let referring = of_argo(object("", "", "api", json!({"spec": reference})));
    let plan = plan(&[
        of_argo(with(deployment("canary", 1, "1"), json!({"spec": {"strategy": {"canary": {"steps": []}}}}))),
        autoscaler("Rollout", "canary", 2),
        referring.clone(),
        deployment("api", 5, "1"),
        deployment("web", 1, "1"),
        autoscaler("Deployment", "web", 3),
        deployment("off", 0, "1"),
        autoscaler("Deployment", "off", 3),
    ]);
    let expected = ["api-0", "api-1", "canary-0", "canary-1", "web-0", "web-1", "web-2"];
    assert_eq!(
        (column(&plan, "launch", "pods"), &plan["notes"]),
        (expected.map(|it| format!("default/{it}")).into(), &json!([]))
    );
    on(&[referring], &["plan"]).refused(&["Rollout api", "spec.workloadRef"]);
}

#[test]
fn a_page_needs_no_network_and_keeps_names_as_text() {
    let name = "<script>alert('x')</script>";
    let objects = [wasteful(ec2_pool("main")), vec![object("v1", name, "odd", json!({}))]].concat();
    for line in [&["plan"][..], &["simulate", "--duration", "10m"]] {
        let page = on(&objects, &[line, &["--instance-types", EC2, "-o", "html"]].concat()).succeeded().stdout;
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("//"), "{page}");
        assert!(page.contains(if line[0] == "plan" { "$1,434 less a month (85%)" } else { "<svg" }), "{page}");
    }
}

#[test]
fn a_capacity_reservation_is_counted_on_only_once() {
    let offering = |capacity_type: &str, price: f64| {
        let requirements = [
            is_in("topology.kubernetes.io/zone", &["us-east-1a"]),
            is_in("karpenter.sh/capacity-type", &[capacity_type]),
        ];
        json!({"price": price, "requirements": requirements})
    };
    let offerings = [offering("on-demand", 1.0), with(offering("reserved", 0.1), json!({"reservationCapacity": 1}))];
    let catalog = file(
        json!([{"name": "S", "resources": {"cpu": "2100m", "memory": "8Gi"}, "offerings": offerings}]).to_string(),
    );
    let nodes = (0..3).flat_map(|index| ec2_node(&format!("node{index}"), "default", "S", "web", 2));
    let plan =
        on(&Vec::from_iter(nodes.chain([pool()])), &["plan", "--instance-types", path(&catalog), "-o", "json"]).json();
    assert_near(&plan["pricePerHour"]["settled"], 2.1, 1e-6);
}
