//! ResourceSlices written out, for whoever plays a DRA driver.

use serde_json::{Map, Value, json};
use tenon_model::{Attribute, CounterSet, Device, DeviceCapacity, ResourceSlice};

/// In the form of Kubernetes 1.34, which wants counters in the same slice as the devices that draw on them.
pub fn manifest(slice: &ResourceSlice) -> Value {
    let counters = slice.content.counter_sets.iter().map(|set| json!({"name": set.name, "counters": counters(set)}));
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": slice.name},
        "spec": {
            "driver": slice.content.driver,
            "nodeName": slice.node,
            "pool": {"name": slice.pool, "generation": slice.generation, "resourceSliceCount": slice.slice_count},
            "devices": slice.content.devices.iter().map(device).collect::<Value>(),
            "sharedCounters": counters.collect::<Value>(),
        },
    })
}

fn device(device: &Device) -> Value {
    let attribute = |attribute: &Attribute| match attribute {
        Attribute::Unknown(text) => json!({"string": text}),
        known => json!(known),
    };
    let attributes: Map<_, _> = device.attributes.iter().map(|(name, it)| (name.clone(), attribute(it))).collect();
    let consumes = device.consumes.iter().map(|set| json!({"counterSet": set.name, "counters": counters(set)}));
    let taints = device.taints.iter().map(crate::crds::Taint::from);
    json!({
        "name": device.name,
        "attributes": attributes,
        "capacity": device.capacity.iter().map(|it| (it.name.clone(), capacity(it))).collect::<Map<_, _>>(),
        "allowMultipleAllocations": device.shareable.then_some(true),
        "consumesCounters": consumes.collect::<Value>(),
        "taints": taints.collect::<Vec<_>>(),
    })
}

fn capacity(capacity: &DeviceCapacity) -> Value {
    let policy = capacity.policy.as_ref().map(|it| {
        let range = it.min.map(|min| json!({"min": min, "max": it.max, "step": it.step}));
        json!({"default": it.default, "validValues": it.valid_values, "validRange": range})
    });
    json!({"value": capacity.value, "requestPolicy": policy})
}

fn counters(set: &CounterSet) -> Map<String, Value> {
    set.counters.iter().map(|(name, amount)| (name.clone(), json!({"value": amount}))).collect()
}
