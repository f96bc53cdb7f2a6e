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

    let none = json!({"spec": {"disruption": {"budgets": [{"nodes": "0", "reasons": ["Unhealthy"]}]}}});
    let held = gated("NodeRepair=true", &[&[with(pool(), none)], &one[1..]].concat());
    assert!(held["remove"] == json!([]) && has_note(&held, "budgets for Unhealthy"), "{held}");
}

#[test]
fn a_provisioning_request_gets_all_its_nodes_or_none() {
    let template = object("v1", "PodTemplate", "worker", json!({"template": {"spec": pod_spec("7")}}));
    let spec = json!({
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{"count": 8, "podTemplateRef": {"name": "worker"}}],
    });
    let request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "train", json!({"spec": spec}));
    let within = |nodes: u32| {
        let limited = with(pool(), json!({"spec": {"limits": {"nodes": nodes.to_string()}}}));
        let planned = gated("CapacityBuffer=false", &[limited, template.clone(), request.clone()]);
        (column(&planned, "launch", "instanceType").len(), planned["provisioningRequests"][0].clone())
    };
    let [(bought, met), (none, unmet)] = [8, 7].map(within);
    assert_eq!((bought, &met["met"], none, &unmet["met"]), (8, &json!(true), 0, &json!(false)));
    assert!(unmet["reason"].as_str().unwrap().contains("no room for 1 of its 8 pods"), "{unmet}");
    assert!(has_note(&plan(&[request]), "no PodTemplate worker"));
}

#[test]
fn the_schedulers_default_spread_counts_for_pods_without_their_own() {
    let spread =
        json!({"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"});
    let config = json!({"podTopologySpread": {"defaultConstraints": [spread]}}).to_string();
    let zones = |config: &str, objects: &[Value]| {
        let ran =
            run(plan_command().args(["-f", "-", "--scheduler-config", config]), list(&[&[pool()], objects].concat()));
        column(&ran.json(), "launch", "zone")
    };
    let web = [deployment("web", 2, "100m")];
    assert_eq!((zones("", &web).len(), zones(&config, &web)), (1, vec!["a".into(), "b".into()]));
    let bare = ["x", "y"].map(|name| with(pod(name, pod_spec("100m")), json!({"metadata": {"labels": {"app": "db"}}})));
    let service = object("v1", "Service", "db", json!({"spec": {"selector": {"app": "db"}}}));
    assert_eq!([zones(&config, &bare).len(), zones(&config, &[&bare[..], &[service]].concat()).len()], [1, 2]);
}
