//! Random clusters whose types have devices, and whose pods claim them in every way that Tenon models.

use std::sync::Arc;

use tenon_model::*;

use super::claims::*;
use super::random_cluster::{Dice, random_cluster};
use super::scenario::*;
use crate::random::Random;

const NICS: &str = "nic.example.com";
const ROOT: &str = "resource.kubernetes.io/pcieRoot";
/// The class [`GPUS`] backs it.
const RESOURCE: &str = "example.com/accelerator";

/// [`random_cluster`], with devices on most types and claims in most workloads.
pub fn random_cluster_with_claims(seed: u64) -> Scenario {
    random_cluster_with_edited_claims(seed, |_| {}, |_| {})
}

/// The same, with each pool of devices and each request edited before any is allocated.
pub fn random_cluster_with_edited_claims(
    seed: u64,
    of_pool: fn(&mut DevicePool),
    of_request: fn(&mut DeviceChoice),
) -> Scenario {
    let (mut scenario, mut dice) = (random_cluster(seed), Dice(Random(!seed)));
    for catalog in scenario.catalogs.values_mut().map(Arc::make_mut) {
        catalog.instance_types.iter_mut().for_each(|kind| kind.devices = dice.devices());
        catalog.instance_types.iter_mut().flat_map(|kind| &mut kind.devices).for_each(of_pool);
    }
    let kinds = scenario.catalogs[&node_class()].instance_types.clone();
    for node in scenario.cluster.nodes.clone().values() {
        let kind = kinds.iter().filter(|kind| kind.name == node.labels[keys::INSTANCE_TYPE]);
        kind.for_each(|kind| scenario.publish(&node.name, &kind.devices));
    }
    let [gpus, nics] = [GPUS, NICS].map(|driver| device_class(driver, &format!("device.driver == '{driver}'")));
    for class in [DeviceClass { extended_resource: Some(RESOURCE.into()), ..gpus }, nics] {
        scenario.cluster.insert(Object::DeviceClass(class.into()));
    }
    let mut pods: Vec<_> =
        scenario.cluster.pods.extract_if(.., |_, pod| !pod.shape.belongs_to_node()).map(|it| it.1).collect();
    pods.sort_by_key(|pod| pod.shape.labels["app"].clone());
    for replicas in pods.chunk_by(|a, b| a.shape == b.shape) {
        let mut shape = PodShape::clone(&replicas[0].shape);
        if dice.chance(10) {
            let mut request = super::gpus(dice.pick(&[1, 2]), None);
            of_request(&mut request);
            shape.requests.set(RESOURCE, request.count.unwrap_or(1).into());
        } else {
            for _ in 0..dice.pick(&[0, 1, 1, 1, 1, 2]) {
                let mut claim = dice.claim();
                claim.requests.iter_mut().flat_map(|it| &mut it.choices).for_each(of_request);
                shape = scenario.with_claim(shape, claim, dice.chance(12));
            }
        }
        let shape = Arc::new(shape);
        for pod in replicas.iter().map(|pod| Pod { shape: shape.clone(), ..Pod::clone(pod) }) {
            if !pod.node_name.clone().is_some_and(|node| scenario.bind_pod(pod.clone(), &node)) {
                scenario.add_pod(Pod { node_name: None, unschedulable: true, ready: false, ..pod });
            }
        }
    }
    scenario
}

impl Dice {
    fn devices(&mut self) -> Vec<DevicePool> {
        let on_root = |mut device: Device, root: usize| {
            device.attributes.insert(ROOT.into(), Attribute::Unknown(root.to_string()));
            device
        };
        let whole = |count, gibibytes| (0..count).map(move |index| on_root(gpu(index, "whole", gibibytes), index / 2));
        let devices: Vec<_> = match self.0.below(8) {
            0 => return Vec::new(),
            1 | 2 => return vec![partitioned_gpus(self.between(1, 2))],
            3 | 4 => {
                let step = Some(Amount::whole(8 * GI));
                let policy =
                    self.maybe(50, |_| RequestPolicy { default: step, min: step, step, ..RequestPolicy::default() });
                let share = |mut device: Device| {
                    (device.shareable, device.capacity[0].policy) = (true, policy.clone());
                    device
                };
                whole(self.between(1, 2), 40).map(share).collect()
            }
            _ => whole(self.pick(&[1, 2, 4, 8]), self.pick(&[16, 40, 80])).collect(),
        };
        let nics = (0..self.pick(&[0, 0, 1, 2]))
            .map(|at| on_root(Device { name: format!("nic-{at}"), ..Device::default() }, at));
        let pools = [(GPUS, devices), (NICS, nics.collect())].into_iter().filter(|(_, devices)| !devices.is_empty());
        pools.map(|(driver, devices)| DevicePool { driver: driver.into(), devices, counter_sets: Vec::new() }).collect()
    }

    fn choice(&mut self) -> DeviceChoice {
        let selectors = [
            "GPU.model == 'whole'",
            "GPU.model == 'half'",
            "cel.bind(gpu, GPU, gpu.model in ['half', 'quarter'])",
            "device.capacity['gpu.example.com'].memory.compareTo(quantity('30Gi')) >= 0",
        ];
        let mut choice = gpus(self.pick(&[1, 1, 1, 1, 2, 4]), self.maybe(45, |dice| dice.pick(&selectors)));
        choice.capacity.extend(self.maybe(25, |dice| ("memory".into(), Amount::whole(dice.pick(&[5, 10, 20]) * GI))));
        choice
    }

    fn claim(&mut self) -> ClaimedDevices {
        let on_roots = |distinct| vec![DeviceConstraint { requests: Vec::new(), attribute: ROOT.into(), distinct }];
        let nic = DeviceChoice { class: NICS.into(), ..gpus(1, None) };
        match self.0.below(12) {
            0 => claiming([DeviceChoice { count: None, ..gpus(1, Some("GPU.model == 'whole'")) }]),
            1 => ClaimedDevices { constraints: on_roots(false), ..claiming([self.choice(), nic]) },
            2 => ClaimedDevices { constraints: on_roots(self.chance(40)), ..claiming([gpus(1, None), gpus(1, None)]) },
            3 | 4 => {
                let choices =
                    ["first", "second"].map(|name| DeviceChoice { name: name.into(), ..self.choice() }).into();
                ClaimedDevices {
                    requests: vec![DeviceRequest { name: "gpu".into(), choices }],
                    ..ClaimedDevices::default()
                }
            }
            _ => claiming([self.choice()]),
        }
    }
}
