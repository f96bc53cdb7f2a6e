//! Devices and claims in a few lines.

use std::sync::Arc;

use tenon_model::*;

use super::scenario::*;

/// The name of a driver, and of the DeviceClass for all its devices.
pub const GPUS: &str = "gpu.example.com";

pub fn device_class(name: &str, selector: &str) -> DeviceClass {
    DeviceClass { name: name.into(), selectors: vec![selector.to_owned()], ..DeviceClass::default() }
}

/// A whole GPU of a `model`, with a capacity `memory`.
pub fn gpu(index: usize, model: &str, gibibytes: i64) -> Device {
    Device {
        name: format!("gpu-{index}"),
        attributes: [("model".to_owned(), Attribute::String(model.into()))].into(),
        capacity: vec![DeviceCapacity { name: "memory".into(), value: Amount::whole(gibibytes * GI), policy: None }],
        ..Device::default()
    }
}

/// GPUs that can each be had whole, or as halves or quarters, by the attribute `model`.
pub fn partitioned_gpus(count: usize) -> DevicePool {
    let quarters = |gpu, range: std::ops::Range<usize>| CounterSet {
        name: format!("gpu-{gpu}"),
        counters: range.map(|at| (format!("quarter-{at}"), Amount::whole(1))).collect(),
    };
    let parts = [("whole", 4), ("half", 2), ("quarter", 1)]
        .map(|(model, size)| (0..4).step_by(size).map(move |at| (model, at, size)));
    let devices = (0..count).flat_map(|index| {
        parts.clone().into_iter().flatten().map(move |(model, at, size)| Device {
            name: format!("gpu-{index}-{model}-{at}"),
            consumes: vec![quarters(index, at..at + size)],
            ..gpu(index, model, 10 * size as i64)
        })
    });
    DevicePool {
        driver: GPUS.into(),
        devices: devices.collect(),
        counter_sets: (0..count).map(|it| quarters(it, 0..4)).collect(),
    }
}

/// With 8 CPUs and 64 GiB for each of its GPUs of 40 GiB.
pub fn gpu_type(name: &str, gpus: usize, price: f64) -> InstanceType {
    let devices = (0..gpus).map(|index| gpu(index, "whole", 40)).collect();
    let devices = vec![DevicePool { driver: GPUS.into(), devices, counter_sets: Vec::new() }];
    InstanceType { devices, last_resort: true, ..instance_type(name, 8 * gpus as i64, 64 * gpus as i64, price) }
}

/// So many devices of the class [`GPUS`]. `GPU` in a selector stands for the driver's attributes.
pub fn gpus(count: u32, selector: Option<&str>) -> DeviceChoice {
    let selectors = selector.map(|it| it.replace("GPU", &format!("device.attributes['{GPUS}']"))).into_iter().collect();
    DeviceChoice { class: GPUS.into(), count: Some(count), selectors, ..DeviceChoice::default() }
}

/// With a request for each choice.
pub fn claiming(choices: impl IntoIterator<Item = DeviceChoice>) -> ClaimedDevices {
    let request = |(index, choice)| DeviceRequest { name: format!("request-{index}"), choices: vec![choice] };
    ClaimedDevices { requests: choices.into_iter().enumerate().map(request).collect(), ..ClaimedDevices::default() }
}

impl Scenario {
    /// Gives pods a claim each from a new template, or with `shared` one for all. Adds the class [`GPUS`].
    pub fn with_claim(&mut self, mut shape: PodShape, spec: ClaimedDevices, shared: bool) -> PodShape {
        let class = || Arc::new(device_class(GPUS, &format!("device.driver == '{GPUS}'")));
        self.cluster.device_classes.entry(GPUS.into()).or_insert_with(class);
        let name = format!("claim-{}", shape.resource_claims.len());
        let key: Key = format!("{}/{}-{name}", shape.namespace, shape.labels["app"]).into();
        let claim = Arc::new(ResourceClaim { key: key.clone(), spec: spec.into(), ..ResourceClaim::default() });
        self.cluster.insert(if shared { Object::ResourceClaim(claim) } else { Object::ResourceClaimTemplate(claim) });
        shape.resource_claims.push(PodClaim { name, source: key, is_template: !shared });
        shape
    }

    /// Plays the drivers of a node.
    pub fn publish(&mut self, node: &str, template: &[DevicePool]) {
        self.cluster
            .slices
            .extend(ResourceSlice::of_node(&node.into(), template).map(|it| (it.name.clone(), it.into())));
    }

    /// Binds a pod to a node and allocates its claims there. Does neither, and says so, if they do not fit.
    pub fn bind_pod(&mut self, pod: Pod, node: &Key) -> bool {
        let mut pod = Pod { node_name: Some(node.clone()), unschedulable: false, ..pod };
        if self.cluster.uses_devices(&pod.shape) {
            let Some((claiming, claims)) = tenon_devices::allocate(&self.cluster, &pod, node) else { return false };
            self.cluster.resource_claims.extend(claims.into_iter().map(|claim| (claim.key.clone(), claim.into())));
            pod = claiming;
        }
        self.add_pod(pod);
        true
    }
}
