//! Manifests become the pods that Kubernetes would make of them.

use serde_json::{Value, json};

use crate::support::*;

fn types(objects: &[Value]) -> Vec<String> {
    column(&plan(objects), "launch", "instanceType")
}

#[test]
fn the_json_has_the_fixed_keys() {
    let plan = plan(&[pod("web", pod_spec("1")), pod("big", pod_spec("500"))]);
    let launch = json!({"nodePool": "default", "instanceType": "S", "capacityType": "on-demand", "pricePerHour": 0.1, "pods": ["default/web"], "headroom": 0});
    assert_eq!(plan["launch"], json!([with(launch, json!({"zone": plan["launch"][0]["zone"].as_str().unwrap()}))]));
    assert_eq!((&plan["place"], &plan["remove"]), (&json!([]), &json!([])));
    assert_eq!(column(&plan, "unschedulable", "pod"), ["default/big"]);
    assert!(column(&plan, "unschedulable", "reason")[0].contains("500"));
    assert_eq!(plan["pricePerHour"], json!({"before": 0.0, "after": 0.1, "settled": 0.1}));
    assert!(plan["solveSeconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn the_table_gives_the_nodes_the_reasons_and_the_monthly_difference() {
    let table = run(tenon().args(["plan", "--instance-types", CATALOG, "-f", "-"]), SHOP).succeeded().stdout;
    for part in
        ["Launch 2 nodes for 6 pods", "No node for 1 pod\n  shop/train-0\n", "$0.470 after: $343.10 more a month"]
    {
        assert!(table.contains(part), "{table}");
    }
}

#[test]
fn each_kind_stands_for_its_replicas() {
    let of = |kind, name, spec| workload(kind, name, pod_spec("100m"), spec);
    let complete = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    let plan = plan(&[
        of("Deployment", "one", json!({})),
        of("Deployment", "none", json!({"replicas": 0})),
        of("ReplicaSet", "set", json!({"replicas": 2})),
        of("StatefulSet", "db", json!({"replicas": 2, "ordinals": {"start": 5}})),
        of("Deployment", "job", json!({})),
        with(of("Job", "job", json!({"parallelism": 5, "completions": 6})), json!({"status": {"succeeded": 4}})),
        of("Job", "paused", json!({"suspend": true})),
        with(of("Job", "done", json!({})), complete),
        pod("gated", with(pod_spec("1"), json!({"schedulingGates": [{"name": "queue"}]}))),
    ]);
    let expected = ["db-5", "db-6", "job-0", "job-1", "job-2", "one-0", "set-0", "set-1"];
    assert_eq!(column(&plan, "launch", "pods"), expected.map(|name| format!("default/{name}")));
}

#[test]
fn a_daemon_set_takes_room_but_launches_nothing() {
    let agent = workload("DaemonSet", "agent", pod_spec("1500m"), json!({}));
    assert!(types(std::slice::from_ref(&agent)).is_empty());
    assert_eq!(types(&[agent, pod("web", pod_spec("1"))]), ["M"]);
}

#[test]
fn a_limit_range_fills_in_only_what_its_own_namespace_leaves_out() {
    let range = object(
        "v1",
        "LimitRange",
        "range",
        json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": 3}}]}}),
    );
    let asking = |resources| pod("web", json!({"containers": [{"name": "main", "resources": resources}]}));
    assert_eq!(types(&[asking(json!({})), range.clone()]), ["M"]);
    assert_eq!(types(&[asking(json!({"limits": {"cpu": 1}})), range.clone()]), ["S"]);
    assert_eq!(types(&[with(asking(json!({})), json!({"metadata": {"namespace": "other"}})), range]), ["S"]);
}

#[test]
fn a_runtime_class_adds_overhead_and_a_selector() {
    let class = json!({"overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"nodeSelector": {"topology.kubernetes.io/zone": "b"}}});
    let sandboxed =
        workload("Deployment", "web", with(pod_spec("1500m"), json!({"runtimeClassName": "vm"})), json!({}));
    let plan = plan(&[sandboxed, object("node.k8s.io/v1", "RuntimeClass", "vm", class)]);
    assert_eq!((&plan["launch"][0]["instanceType"], &plan["launch"][0]["zone"]), (&json!("M"), &json!("b")));
}

#[test]
fn under_a_limit_the_higher_priority_class_gets_the_node() {
    for urgent in ["a", "b"] {
        let pods = ["a", "b"].map(|name| {
            let class = if name == urgent { "urgent" } else { "" };
            pod(name, with(pod_spec("8"), json!({"priorityClassName": class})))
        });
        let class = object("scheduling.k8s.io/v1", "PriorityClass", "urgent", json!({"value": 1000}));
        let one_node = with(pool(), json!({"spec": {"limits": {"nodes": 1}}}));
        let plan = plan_text(list(&[&[one_node, class][..], &pods].concat())).json();
        assert_eq!(column(&plan, "launch", "pods"), [format!("default/{urgent}")]);
    }
}

#[test]
fn claim_templates_use_the_default_class_and_reuse_claims_that_exist() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let class = json!({
        "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "disk",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}],
    });
    let spec = json!({"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}]});
    let set = workload("StatefulSet", "db", pod_spec("1"), spec);
    let plan = plan(&[
        set.clone(),
        object("storage.k8s.io/v1", "StorageClass", "disk", class),
        object("v1", "PersistentVolumeClaim", "data-db-0", json!({"spec": {"volumeName": "old"}})),
        object(
            "v1",
            "PersistentVolume",
            "old",
            json!({"metadata": {"labels": {ZONE: "a"}}, "spec": {"csi": {"driver": "disk"}}}),
        ),
    ]);
    let mut zones: Vec<_> =
        plan["launch"].as_array().unwrap().iter().map(|l| format!("{} {}", l["pods"], l["zone"])).collect();
    zones.sort();
    assert_eq!(zones, [r#"["default/db-0"] "a""#, r#"["default/db-1"] "b""#]);

    let alone = crate::support::plan(&[set]);
    assert_eq!(column(&alone, "launch", "pods").len(), 2);
    assert!(alone["notes"][0].as_str().unwrap().contains("no StorageClass"));
}

#[test]
fn a_clouds_pool_uses_the_catalogue_and_says_what_it_ignored() {
    let spec = json!({
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"},
        "requirements": [{"key": "karpenter.k8s.aws/instance-family", "operator": "Exists", "minValues": 5}],
    });
    let pool = with(pool(), json!({"spec": {"template": {"spec": spec}}}));
    let ran = plan_text(list(&[pool, pod("web", pod_spec("1"))]));
    assert!(ran.stderr.contains("the catalogue lacks: karpenter.k8s.aws/instance-family"), "{ran:?}");
    assert_eq!(column(&ran.json(), "launch", "instanceType"), ["S"]);
}

#[test]
fn replicas_are_limited_far_above_real_use() {
    assert_eq!(column(&plan(&[deployment("web", 100_000, "100m")]), "launch", "pods").len(), 100_000);
    plan_text(list(&[deployment("web", 2_000_000_000, "1")])).refused(&["Deployment web", "limit of 1000000"]);
}
