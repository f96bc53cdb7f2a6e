//! `tenon plan` and `tenon simulate` with pods that claim devices.

use serde_json::{Value, json};

use crate::support::*;

/// Five pods that each claim a GPU of at least 20 GiB.
const TRAIN: &str = include_str!("../data/gpus.yaml");

fn gpus(count: usize, memory: &str) -> Value {
    let gpu = |index| {
        let (attributes, capacity) = (json!({"type": {"string": "gpu"}}), json!({"memory": {"value": memory}}));
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": capacity})
    };
    json!({"driver": "gpu.nvidia.com", "devices": (0..count).map(gpu).collect::<Value>()})
}

fn with_gpus(command: &[&str], manifests: &str, objects: &[Value]) -> Ran {
    let kind = |name: &str, devices: Value, price: f64| {
        let zone = [is_in("topology.kubernetes.io/zone", &["a"]), is_in("karpenter.sh/capacity-type", &["on-demand"])];
        let offerings = json!([{"price": price, "requirements": zone}]);
        json!({"name": name, "resources": {"cpu": "16", "memory": "64Gi"}, "devices": [devices], "offerings": offerings})
    };
    let kinds =
        [("small", 4, "16Gi", 1.0), ("one", 1, "24Gi", 1.0), ("four", 4, "24Gi", 3.5), ("eight", 8, "24Gi", 7.0)];
    let catalog =
        file(json!(kinds.map(|(name, count, memory, price)| kind(name, gpus(count, memory), price))).to_string());
    let others = file(list(&[&[pool()], objects].concat()));
    run(
        tenon().args(command).args(["--instance-types", path(&catalog), "-o", "json", "-f", "-", path(&others)]),
        manifests,
    )
}

#[test]
fn claims_get_the_cheapest_types_that_meet_their_selectors() {
    let planned = with_gpus(&["plan"], TRAIN, &[]).json();
    assert_eq!(column(&planned, "launch", "instanceType"), ["four", "one"]);
    let simulated = with_gpus(&["simulate", "--duration", "2h"], TRAIN, &[]).json();
    assert_near(&simulated["cost"], 2.0 * 4.5, 0.1);
    assert_eq!(simulated["pendingPods"], 0);
}

#[test]
fn a_bad_selector_fails_only_its_own_pods() {
    let costly = "[1,2,3,4,5,6,7,8,9,10].all(a, true)";
    let costly = (0..5).fold(costly.to_owned(), |inner, _| costly.replace("true", &inner));
    for (selector, cause) in [("device.driver ==", "does not compile"), (&costly, "too costly")] {
        let line = TRAIN.lines().find(|line| line.contains("20Gi")).unwrap();
        let manifests = TRAIN.replace(line, &format!("                  expression: \"{selector}\""));
        let planned = with_gpus(&["plan"], &manifests, &[deployment("web", 1, "1")]).json();
        assert_eq!(column(&planned, "launch", "pods"), ["default/web-0"]);
        let first = &planned["unschedulable"][0];
        assert_eq!(first["causes"][0]["code"], "DeviceSelectorInvalid");
        assert!(first["reason"].as_str().unwrap().contains(cause), "{first}");
    }
}

#[test]
fn a_node_settles_on_the_gpus_that_its_pods_need() {
    let labels = json!({"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": "eight",
        "topology.kubernetes.io/zone": "a", "karpenter.sh/capacity-type": "on-demand", "karpenter.sh/initialized": "true"});
    let pool = json!({"nodeName": "large", "pool": {"name": "large", "generation": 1, "resourceSliceCount": 1}});
    let mut objects = vec![
        object("v1", "Node", "large", json!({"metadata": {"labels": labels}})),
        object("resource.k8s.io/v1", "ResourceSlice", "large", json!({"spec": with(gpus(8, "24Gi"), pool)})),
    ];
    let spec = json!({"nodeName": "large", "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
    let replica = |index| pod(&format!("train-{index}"), with(pod_spec("1"), spec.clone()));
    objects.extend((0..5).map(|index| with(replica(index), json!({"metadata": {"labels": {"app": "train"}}}))));
    let planned = with_gpus(&["plan"], TRAIN, &objects).json();
    assert_eq!(planned["pricePerHour"], json!({"before": 7.0, "after": 4.5, "settled": 4.5}));
}
