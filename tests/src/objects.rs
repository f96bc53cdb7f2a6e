//! Small manifests. [`merged`] adapts them.

use serde_json::{Value, json};
use tenon_model::keys;

pub const ZONES: [&str; 3] = ["a", "b", "c"];

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !base.is_object() {
        base = json!({});
    }
    for (key, value) in fields {
        base[&key] = merged(base[&key].take(), value);
    }
    base
}

/// An on-demand type in every zone, of which exactly `cpu` and `gibibytes` are allocatable.
pub fn instance_type(name: &str, cpu: u32, gibibytes: u32, price: f64) -> Value {
    json!({
        "name": name,
        "resources": {"cpu": format!("{}m", cpu * 1000 + 100), "memory": format!("{}Mi", gibibytes * 1024 + 10), "pods": "110"},
        "offerings": [offering(keys::ON_DEMAND, price)],
    })
}

pub fn offering(capacity_type: &str, price: f64) -> Value {
    json!({"price": price, "requirements": [is_in(keys::ZONE, &ZONES), is_in(keys::CAPACITY_TYPE, &[capacity_type])]})
}

pub fn small_medium_large() -> Vec<Value> {
    vec![instance_type("S", 2, 8, 0.1), instance_type("M", 4, 16, 0.2), instance_type("L", 8, 32, 0.4)]
}

pub fn is_in(key: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": "In", "values": values})
}

/// `faults` are the names and values of annotations under `tenon.dev/`.
pub fn class(name: &str, faults: &[(&str, &str)]) -> Value {
    let annotations: serde_json::Map<_, _> =
        faults.iter().map(|(key, value)| (format!("tenon.dev/{key}"), json!(value))).collect();
    json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": name, "annotations": annotations}})
}

/// A pool of the class with the same name, with nothing in the way of disruption. `spec` is merged in.
pub fn pool(name: &str, spec: Value) -> Value {
    let template = json!({
        "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": name},
        "requirements": [],
        "expireAfter": "Never",
    });
    let usual = json!({
        "template": {"spec": template},
        "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]},
        "limits": {"cpu": "400"},
    });
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": merged(usual, spec)})
}

/// For a pool's spec.
pub fn never_consolidates() -> Value {
    json!({"disruption": {"consolidateAfter": "Never"}})
}

/// For a pool's spec.
pub fn only_types(names: &[&str]) -> Value {
    json!({"template": {"spec": {"requirements": [is_in(keys::INSTANCE_TYPE, names)]}}})
}

/// For a pod template.
pub fn requesting(requests: Value) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "pause", "resources": {"requests": requests, "limits": requests}}]}})
}

/// For a pod template.
pub fn one_per_node(app: &str) -> Value {
    let term = json!({"topologyKey": keys::HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
}

/// For a pod template.
pub fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// For a pod template.
pub fn in_pool(name: &str) -> Value {
    json!({"spec": {"nodeSelector": {keys::NODE_POOL: name}}})
}

/// Pods labelled `app: name` that request `cpu`. Each of `template` is merged into their template.
pub fn workload(kind: &str, name: &str, cpu: &str, template: &[Value]) -> Value {
    let usual = merged(json!({"metadata": {"labels": {"app": name}}}), requesting(json!({"cpu": cpu})));
    let template = template.iter().cloned().fold(usual, merged);
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

pub fn deployment(name: &str, replicas: usize, cpu: &str, template: &[Value]) -> Value {
    merged(workload("Deployment", name, cpu, template), json!({"spec": {"replicas": replicas}}))
}

/// A pod without an owner, bound to `node` from the start.
pub fn bound_pod(name: &str, node: &str, cpu: &str, template: &[Value]) -> Value {
    let pod = workload("", name, cpu, template)["spec"]["template"].take();
    merged(
        pod,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": {"nodeName": node}}),
    )
}

pub fn pdb(app: &str, min_available: usize) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
    })
}

pub fn commitment(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tenon.dev/v1alpha1", "kind": "Commitment", "metadata": {"name": name}, "spec": spec})
}
