//! Inputs that describe a running cluster.

use serde_json::{Value, json};

use crate::support::*;

fn node(name: &str) -> Value {
    let labels = json!({
        "karpenter.sh/nodepool": "default",
        "karpenter.sh/capacity-type": "on-demand",
        "node.kubernetes.io/instance-type": "S",
        "topology.kubernetes.io/zone": "a",
    });
    object("v1", "Node", name, json!({"metadata": {"labels": labels}}))
}

fn replica(name: &str, node: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9f", "uid": "1", "controller": true});
    let metadata = json!({"labels": {"app": "web"}, "ownerReferences": [owner]});
    with(pod(name, with(pod_spec("1"), json!({"nodeName": node}))), json!({"metadata": metadata}))
}

/// One full node.
fn running() -> Vec<Value> {
    let stored = with(deployment("web", 2, "1"), json!({"metadata": {"uid": "2"}}));
    vec![node("n1"), stored, replica("web-5d9f-a", "n1"), replica("web-5d9f-b", "n1")]
}

#[test]
fn a_workload_whose_pods_are_there_adds_none() {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "2"}]}});
    let set = with(workload("ReplicaSet", "web-5d9f", pod_spec("1"), json!({"replicas": 2})), owner);
    let without_owners = running().into_iter().map(|object| with(object, json!({"metadata": {"ownerReferences": []}})));
    for objects in [running(), [running(), vec![set.clone()]].concat(), without_owners.collect()] {
        let plan = plan(&objects);
        assert_eq!((&plan["launch"], &plan["remove"]), (&json!([]), &json!([])));
        assert_eq!(plan["pricePerHour"], json!({"before": 0.1, "after": 0.1, "settled": 0.1}));
    }
    assert_eq!(column(&plan(&[deployment("web", 2, "1"), set]), "launch", "pods").len(), 2);
}

#[test]
fn a_manifest_is_applied_over_the_dump_whichever_comes_first() {
    let applied = |manifest| plan(&[vec![manifest], running()].concat());
    let scaled = applied(deployment("web", 5, "1"));
    assert_eq!((column(&scaled, "launch", "pods").len(), &scaled["place"]), (3, &json!([])));

    let resized = applied(deployment("web", 2, "2"));
    assert_eq!((column(&resized, "launch", "pods").len(), column(&resized, "place", "pods").len()), (1, 1));

    assert_eq!(column(&applied(deployment("web", 0, "1")), "remove", "node"), ["n1"]);
}

#[test]
fn a_node_labelled_with_a_pool_stands_for_its_claim() {
    let unmanaged = with(node("mine"), json!({"metadata": {"labels": {"karpenter.sh/nodepool": "elsewhere"}}}));
    let plan = plan(&[node("idle"), unmanaged]);
    assert_eq!(column(&plan, "remove", "node"), ["idle"]);
    assert_eq!(column(&plan, "remove", "reason"), ["Empty"]);
    assert_eq!(plan["pricePerHour"], json!({"before": 0.2, "after": 0.1, "settled": 0.1}));
}

#[test]
fn half_empty_nodes_are_merged_and_the_one_that_stays_says_why() {
    let plan = plan(&[node("n1"), node("n2"), replica("web-5d9f-a", "n1"), replica("web-5d9f-b", "n2")]);
    assert_eq!(column(&plan, "remove", "reason"), ["Underutilized"]);
    assert_eq!(column(&plan, "keep", "node"), column(&plan, "place", "node"));
    assert_eq!(column(&plan, "keep", "reason"), ["pods are on their way to it"]);
    assert_eq!(plan["pricePerHour"], json!({"before": 0.2, "after": 0.1, "settled": 0.1}));
}

#[test]
fn a_node_that_takes_a_pending_pod_is_not_also_removed() {
    let plan = plan(&[node("idle"), pod("web", pod_spec("1"))]);
    assert_eq!(plan["place"], json!([{"node": "idle", "pods": ["default/web"]}]));
    assert_eq!((&plan["launch"], &plan["remove"]), (&json!([]), &json!([])));
}

#[test]
fn what_a_dump_written_by_hand_leaves_out_is_filled_in() {
    let sized = with(node("n1"), json!({"status": {"allocatable": {"cpu": 2}}}));
    let owner = json!({"metadata": {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d9f"}]}});
    let hashed = json!({"template": {"metadata": {"labels": {"pod-template-hash": "5d9f"}}}});
    let set = workload("ReplicaSet", "web-5d9f", pod_spec("1"), hashed);
    let plan = plan(&[sized, deployment("web", 1, "1"), set, with(pod("a", pod_spec("1")), owner)]);
    assert_eq!((&plan["place"], &plan["launch"]), (&json!([{"node": "n1", "pods": ["default/a"]}]), &json!([])));
}

#[test]
fn the_items_of_a_typed_list_need_no_kind() {
    let pods =
        json!({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "web"}, "spec": pod_spec("1")}]});
    assert_eq!(column(&plan(&[pods]), "launch", "pods"), ["default/web"]);
}

#[test]
fn an_ephemeral_volume_pins_no_pod_to_its_zone() {
    let zone = "topology.kubernetes.io/zone";
    let class = json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    let mut objects = vec![object("storage.k8s.io/v1", "StorageClass", "disk", class)];
    for name in ["a", "b"] {
        let volumes =
            json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}}}]);
        let term = json!({"matchExpressions": [{"key": zone, "operator": "In", "values": [name]}]});
        let claim = json!({"spec": {"storageClassName": "disk", "volumeName": name}});
        let volume = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
        objects.extend([
            with(node(name), json!({"metadata": {"labels": {zone: name}}})),
            with(replica(&format!("web-{name}"), name), json!({"spec": {"volumes": volumes}})),
            object("v1", "PersistentVolumeClaim", &format!("web-{name}-scratch"), claim),
            object("v1", "PersistentVolume", name, volume),
        ]);
    }
    assert_eq!(plan(&objects)["pricePerHour"], json!({"before": 0.2, "after": 0.1, "settled": 0.1}));
}
