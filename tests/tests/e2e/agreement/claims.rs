//! Random clusters with claims, and their DeviceClasses and ResourceClaims written as Kubernetes objects.

use std::sync::Arc;

use serde_json::{Value, json};
use tenon_engine::testing::{Scenario, random_cluster_with_edited_claims};
use tenon_model::{ClaimedDevices, DeviceChoice, DeviceClass, DevicePool, ResourceClaim};

use super::manifests::{metadata, node_selector};

/// Without `distinctAttribute`, which kube-scheduler 1.34.3 takes any two devices to meet.
pub fn random_cluster(seed: u64) -> Scenario {
    let mut scenario = with_simple_capacity(seed);
    for claim in scenario.cluster.claim_templates.values_mut().chain(scenario.cluster.resource_claims.values_mut()) {
        Arc::make_mut(&mut Arc::make_mut(claim).spec).constraints.retain(|it| !it.distinct);
    }
    scenario
}

/// kube-scheduler 1.34.3 holds a request's nth device against the capacity of the slice's nth, and panics if there is
/// none. So capacity is asked for only where those are alike: one device at a time, of alike devices or a single share.
fn with_simple_capacity(seed: u64) -> Scenario {
    if !seed.is_multiple_of(3) {
        let whole = |pool: &mut DevicePool| {
            for device in &mut pool.devices {
                device.shareable = false;
                device.capacity.iter_mut().for_each(|it| it.policy = None);
            }
        };
        return random_cluster_with_edited_claims(seed, whole, |request| request.capacity.clear());
    }
    let single = |pool: &mut DevicePool| {
        if pool.devices[0].shareable || !pool.counter_sets.is_empty() {
            pool.devices.truncate(1);
        }
    };
    random_cluster_with_edited_claims(seed, single, |request| request.count = request.count.map(|_| 1))
}

fn selectors(expressions: &[String]) -> Value {
    expressions.iter().map(|it| json!({"cel": {"expression": it}})).collect()
}

pub fn class(class: &DeviceClass) -> Value {
    let spec = json!({"selectors": selectors(&class.selectors), "extendedResourceName": class.extended_resource});
    json!({"metadata": {"name": class.name}, "spec": spec})
}

pub fn template(template: &ResourceClaim) -> Value {
    json!({"metadata": metadata(&template.key), "spec": {"spec": spec(&template.spec)}})
}

/// The name of the claim for a pod's extended resources ends in a dash, and its request's is the resource's.
fn legal(name: &str) -> String {
    name.replace(['.', '/'], "-").trim_end_matches('-').to_owned()
}

pub fn claim(claim: &ResourceClaim) -> Value {
    let mut object = json!({"metadata": metadata(&claim.key), "spec": spec(&claim.spec)});
    object["metadata"]["name"] = legal(object["metadata"]["name"].as_str().unwrap()).into();
    object
}

pub fn status(claim: &ResourceClaim) -> Option<Value> {
    let allocation = claim.allocation.as_ref()?;
    let results = allocation.devices.iter().enumerate().map(|(index, it)| {
        let share = (tenon_model::stable_hash(&*claim.key) >> 16, index);
        let share = (!it.consumed.is_empty()).then(|| format!("00000000-0000-4000-8{:03x}-{:012x}", share.1, share.0));
        json!({
            "request": legal(&claim.spec.requests[0].name),
            "driver": it.driver,
            "pool": it.pool,
            "device": it.device,
            "shareID": share,
            "consumedCapacity": share.is_some().then_some(&it.consumed),
        })
    });
    let users = claim.reserved_for.iter();
    Some(json!({"status": {
        "allocation": {"devices": {"results": results.collect::<Value>()}, "nodeSelector": node_selector(&allocation.node_terms)},
        "reservedFor": users.map(|it| json!({"resource": "pods", "name": it.key.split_once('/').unwrap().1, "uid": it.uid})).collect::<Value>(),
    }}))
}

fn spec(spec: &ClaimedDevices) -> Value {
    let requests = spec.requests.iter().map(|request| match &request.choices[..] {
        [only] if only.name.is_empty() => json!({"name": legal(&request.name), "exactly": choice(only)}),
        choices => json!({"name": request.name, "firstAvailable": choices.iter().map(choice).collect::<Value>()}),
    });
    let constraints =
        spec.constraints.iter().map(|it| json!({"requests": it.requests, "matchAttribute": it.attribute}));
    json!({"devices": {"requests": requests.collect::<Value>(), "constraints": constraints.collect::<Value>()}})
}

fn choice(choice: &DeviceChoice) -> Value {
    json!({
        "name": choice.name,
        "deviceClassName": choice.class,
        "selectors": selectors(&choice.selectors),
        "allocationMode": if choice.count.is_some() { "ExactCount" } else { "All" },
        "count": choice.count,
        "capacity": (!choice.capacity.is_empty()).then(|| json!({"requests": choice.capacity})),
    })
}
