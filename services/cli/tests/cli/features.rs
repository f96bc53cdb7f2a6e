//! `tenon plan` with the features behind gates.

use serde_json::{Value, json};

use crate::support::*;

fn gated(gates: &str, objects: &[Value]) -> Value {
    run(plan_command().args(["-f", "-", "--feature-gates", gates]), list(objects)).json()
}

fn overlay(name: &str, kind: &str, spec: Value) -> Value {
    let requirements = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [kind]}]);
    object(
        "karpenter.sh/v1alpha1",
        "NodeOverlay",
        name,
        json!({"spec": with(json!({"requirements": requirements}), spec)}),
    )
}

fn buffer(spec: Value) -> Value {
    object("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", json!({"spec": spec}))
}

fn node(name: &str, rest: Value) -> Value {
    let labels = json!({"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "S",
        "topology.kubernetes.io/zone": "a", "karpenter.sh/capacity-type": "on-demand", "karpenter.sh/initialized": "true"});
    object("v1", "Node", name, with(json!({"metadata": {"labels": labels}}), rest))
}

fn has_note(plan: &Value, words: &str) -> bool {
    plan["notes"].as_array().unwrap().iter().any(|note| note.as_str().unwrap().contains(words))
}

#[test]
fn an_overlay_changes_the_choice_unless_its_gate_is_off_or_it_conflicts() {
    let (web, cheap) = (deployment("web", 1, "1"), overlay("cheap", "L", json!({"priceAdjustment": "-90%"})));
    let planned = plan(&[web.clone(), cheap.clone()]);
    assert_eq!(
        (column(&planned, "launch", "instanceType"), &planned["pricePerHour"]["after"]),
        (vec!["L".into()], &json!(0.037))
    );
    assert!(has_note(&planned, "needs the feature gate NodeOverlay"), "{planned}");
    assert_eq!(
        column(&gated("NodeOverlay=false", &[pool(), web.clone(), cheap.clone()]), "launch", "instanceType"),
        ["S"]
    );

    let planned = plan(&[web, cheap, overlay("dear", "L", json!({"price": "9"}))]);
    assert_eq!(column(&planned, "launch", "instanceType"), ["S"]);
    assert!(
        has_note(&planned, "NodeOverlay cheap: it is not applied: NodeOverlay dear has the same weight"),
        "{planned}"
    );

    for (spec, words) in [(json!({"price": "free"}), "spec.price"), (json!({"prize": "1"}), "did you mean price")] {
        plan_text(list(&[overlay("bad", "L", spec)])).refused(&["NodeOverlay bad", words]);
    }
}

#[test]
fn a_buffer_buys_headroom_and_keeps_an_empty_node() {
    let of_web =
        buffer(json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}, "percentage": 100}));
    let planned = plan(&[deployment("web", 2, "2"), of_web.clone()]);
    assert_eq!(column(&planned, "launch", "instanceType"), ["M", "M"]);
    assert_eq!([0, 1].map(|index| planned["launch"][index]["headroom"].clone()), [0, 2]);
    assert_eq!(column(&planned, "launch", "pods"), ["default/web-0", "default/web-1"]);
    assert!(has_note(&plan(&[of_web]), "the input has no Deployment web"));

    let template = object("v1", "PodTemplate", "large", json!({"template": {"spec": pod_spec("2")}}));
    let of_template = buffer(json!({"podTemplateRef": {"name": "large"}, "replicas": 1}));
    let planned = plan(&[template, of_template, node("a", json!({})), node("b", json!({}))]);
    assert_eq!((column(&planned, "remove", "reason"), &planned["launch"]), (vec!["Empty".into()], &json!([])));
    assert!(column(&planned, "keep", "reason")[0].contains("holds room for CapacityBuffer default/spare"), "{planned}");
}

#[test]
fn a_static_pool_grows_and_shrinks_to_its_replicas() {
    let fixed = |replicas: usize| with(pool(), json!({"spec": {"replicas": replicas, "limits": {"nodes": 3}}}));
    let grown = gated("", &[fixed(5), node("a", json!({}))]);
    assert_eq!((column(&grown, "launch", "instanceType"), &grown["remove"]), (vec!["S".into(); 2], &json!([])));
    assert!(has_note(&grown, "stays short of its replicas: pool default is at its limit of 3 nodes"), "{grown}");

    let busy = pod("web", with(pod_spec("1"), json!({"nodeName": "a"})));
    let shrunk = gated("", &[fixed(1), node("a", json!({})), node("b", json!({})), busy]);
    assert_eq!([column(&shrunk, "remove", "node"), column(&shrunk, "remove", "reason")], [["b"], ["ScaledDown"]]);
    assert_eq!(gated("StaticCapacity=false", &[fixed(2)])["launch"], json!([]));
}

#[test]
fn an_unhealthy_node_is_replaced_if_the_gate_is_on_and_the_brake_is_not() {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let sick = |name| node(name, json!({"status": {"conditions": [ready]}}));
    let one = [pool(), sick("a"), pod("web", with(pod_spec("1"), json!({"nodeName": "a"})))];
    let repaired = gated("NodeRepair=true", &one);
    assert_eq!(
        [column(&repaired, "remove", "reason"), column(&repaired, "launch", "pods")],
        [["Unhealthy"], ["default/web"]]
    );
    assert_eq!(gated("", &one)["remove"], json!([]));

    let braked = gated("NodeRepair=true", &[&one[..], &[sick("b")]].concat());
    assert!(
        !column(&braked, "remove", "reason").contains(&"Unhealthy".into()) && has_note(&braked, "2 of the 2 nodes"),
        "{braked}"
    );
}
