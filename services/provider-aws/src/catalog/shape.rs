//! Instance types as EC2 describes them, whatever the class.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{self as ec2, InstanceTypeInfo, LocationType};
use tenon_catalog::eks::{Name, label_value};
use tenon_model::keys::{ARCH, INSTANCE_TYPE};
use tenon_model::{Labels, Resources};
use tenon_provider_kit::digest;

use crate::api::{Api, Error, Result};
use crate::keys;

#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub name: String,
    pub labels: Labels,
    pub vcpus: i64,
    pub memory_mib: i64,
    /// GPUs and accelerators, by the name of their resource.
    pub devices: Resources,
    pub gpu_memory_mib: i64,
    pub instance_store_gb: Option<i64>,
    /// How many network interfaces fit on each card, by its index.
    pub cards: BTreeMap<i32, i64>,
    pub default_card: i32,
    pub ips_per_eni: i64,
    pub efas: i64,
    pub has_ena: bool,
    pub is_metal: bool,
    pub is_burstable: bool,
    pub can_nest: bool,
    pub sells_spot: bool,
    pub placement_strategies: Vec<String>,
    pub zones: BTreeSet<String>,
}

#[derive(Default)]
pub struct Shapes {
    pub by_name: BTreeMap<String, Shape>,
    pub digest: u64,
}

impl FromIterator<Shape> for Shapes {
    fn from_iter<I: IntoIterator<Item = Shape>>(shapes: I) -> Self {
        let by_name: BTreeMap<_, _> = shapes.into_iter().map(|shape| (shape.name.clone(), shape)).collect();
        Self { digest: digest(&format!("{by_name:?}")), by_name }
    }
}

impl Shapes {
    pub async fn load(api: &Api) -> Result<Self> {
        let types = api.list(
            "DescribeInstanceTypes",
            |token| api.ec2.describe_instance_types().max_results(100).set_next_token(token).send(),
            |page| (page.instance_types.map(|types| types.iter().filter_map(Shape::of).collect()), page.next_token),
        );
        let request = api.ec2.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
        let offerings = api.list(
            "DescribeInstanceTypeOfferings",
            |token| request.clone().max_results(1000).set_next_token(token).send(),
            |page| (page.instance_type_offerings, page.next_token),
        );
        let (types, offerings): (Vec<Shape>, _) = tokio::try_join!(types, offerings)?;
        if types.is_empty() || offerings.is_empty() {
            return Err(Error::local("EC2 lists no instance types"));
        }
        let mut zones = BTreeMap::<_, BTreeSet<_>>::new();
        for offering in offerings {
            let name = offering.instance_type.map(|name| name.to_string()).unwrap_or_default();
            zones.entry(name).or_default().extend(offering.location);
        }
        Ok(types
            .into_iter()
            .map(|shape| Shape { zones: zones.remove(&shape.name).unwrap_or_default(), ..shape })
            .collect())
    }
}

impl Shape {
    /// `None` for a type that Kubernetes does not run on, such as a Mac.
    pub fn of(info: &InstanceTypeInfo) -> Option<Self> {
        let arch = info.processor_info()?.supported_architectures().iter().find_map(|arch| kube_arch(arch.as_str()))?;
        info.supported_virtualization_types().iter().find(|kind| kind.as_str() == "hvm")?;
        let (processor, network) = (info.processor_info()?, info.network_info()?);
        let card =
            |card: &ec2::NetworkCardInfo| Some((card.network_card_index?, card.maximum_network_interfaces?.into()));
        let mut shape = Self {
            name: info.instance_type()?.to_string(),
            vcpus: info.v_cpu_info()?.default_v_cpus?.into(),
            memory_mib: info.memory_info()?.size_in_mib?,
            instance_store_gb: info.instance_storage_info().and_then(|store| store.total_size_in_gb),
            cards: network.network_cards().iter().filter_map(card).collect(),
            default_card: network.default_network_card_index.unwrap_or(0),
            ips_per_eni: network.ipv4_addresses_per_interface.unwrap_or(0).into(),
            efas: network.efa_info().and_then(|efa| efa.maximum_efa_interfaces).unwrap_or(0).into(),
            has_ena: network.ena_support != Some(ec2::EnaSupport::Unsupported),
            is_metal: info.bare_metal == Some(true),
            is_burstable: info.burstable_performance_supported == Some(true),
            can_nest: processor.supported_features().iter().any(|feature| feature.as_str() == "nested-virtualization"),
            sells_spot: info.supported_usage_classes().contains(&ec2::UsageClassType::Spot),
            placement_strategies: (info.placement_group_info().iter())
                .flat_map(|groups| groups.supported_strategies())
                .map(ToString::to_string)
                .collect(),
            ..Self::default()
        };
        shape.cards.entry(shape.default_card).or_insert(network.maximum_network_interfaces.unwrap_or(0).into());
        shape.label(ARCH, Some(arch));
        shape.label_name();
        shape.label_hardware(info);
        shape.count_gpus(info);
        shape.count_accelerators(info);
        Some(shape)
    }

    pub fn is_arm(&self) -> bool {
        self.has(ARCH, "arm64")
    }

    pub fn has(&self, key: &str, value: &str) -> bool {
        self.labels.get(key).is_some_and(|own| own == value)
    }

    /// Metal, GPUs and accelerators are scarce, and slow to start.
    pub fn is_exotic(&self) -> bool {
        self.is_metal || self.devices.iter().any(|(_, count)| count > 0)
    }

    fn label(&mut self, key: &str, value: Option<impl ToString>) {
        self.labels.extend(value.map(|value| (key.to_owned(), label_value(&value.to_string()))));
    }

    fn label_name(&mut self) {
        let name = self.name.clone();
        self.labels.insert(INSTANCE_TYPE.into(), name.clone());
        let Some(Name { category, generation, family, size }) = Name::parse(&name) else { return };
        self.label(keys::CATEGORY, category);
        self.label(keys::GENERATION, generation);
        self.label(keys::FAMILY, Some(family));
        self.label(keys::SIZE, Some(size));
        self.label(keys::FLEX, Some(family.contains("-flex")));
    }

    fn label_hardware(&mut self, info: &InstanceTypeInfo) {
        let thousands = |amount: f64| (amount * 1000.0).round() as i64;
        let (processor, network) = (info.processor_info(), info.network_info());
        let ebs = info.ebs_info().filter(|ebs| ebs.ebs_optimized_support == Some(ec2::EbsOptimizedSupport::Default));
        let nvme = (info.instance_storage_info())
            .filter(|store| store.nvme_support != Some(ec2::EphemeralNvmeSupport::Unsupported));
        // Types without ENA promise no figure, though EC2 gives one.
        let cards = network.filter(|_| self.has_ena).map_or(&[][..], |network| network.network_cards());
        let bandwidth = cards.iter().filter_map(|card| card.baseline_bandwidth_in_gbps).reduce(|a, b| a + b);
        self.label(keys::CPU, Some(self.vcpus));
        self.label(keys::MEMORY, Some(self.memory_mib));
        self.label(keys::HYPERVISOR, Some(info.hypervisor().map_or("", |hypervisor| hypervisor.as_str())));
        self.label(keys::CPU_MANUFACTURER, processor.and_then(|processor| processor.manufacturer()));
        self.label(keys::CPU_CLOCK, processor.and_then(|it| it.sustained_clock_speed_in_ghz).map(thousands));
        self.label(keys::LOCAL_NVME, nvme.and_then(|store| store.total_size_in_gb));
        self.label(keys::EBS_BANDWIDTH, ebs.and_then(|ebs| ebs.ebs_optimized_info()?.maximum_bandwidth_in_mbps));
        self.label(keys::NETWORK_BANDWIDTH, bandwidth.map(thousands));
        let encrypts = network.and_then(|network| network.encryption_in_transit_supported);
        self.label(keys::ENCRYPTION_IN_TRANSIT, Some(encrypts.unwrap_or(false)));
    }

    fn count_gpus(&mut self, info: &InstanceTypeInfo) {
        let Some(all) = info.gpu_info() else { return };
        self.gpu_memory_mib = all.total_gpu_memory_in_mib.unwrap_or(0).into();
        for gpu in all.gpus() {
            let resource = match gpu.manufacturer() {
                Some("NVIDIA") => keys::NVIDIA_GPU,
                Some("AMD") => keys::AMD_GPU,
                Some("Habana") => keys::GAUDI,
                _ => continue,
            };
            self.devices.set(resource, self.devices.get(resource) + i64::from(gpu.count.unwrap_or(0)));
        }
        if let [gpu] = all.gpus() {
            self.label(keys::GPU_NAME, gpu.name());
            self.label(keys::GPU_MANUFACTURER, gpu.manufacturer());
            self.label(keys::GPU_COUNT, Some(gpu.count.unwrap_or(0)));
            self.label(keys::GPU_MEMORY, gpu.memory_info().and_then(|memory| memory.size_in_mib));
        }
    }

    fn count_accelerators(&mut self, info: &InstanceTypeInfo) {
        let neurons = info.neuron_info().map_or(&[][..], |neuron| neuron.neuron_devices());
        for device in neurons {
            let count = i64::from(device.count.unwrap_or(0));
            let cores = i64::from(device.core_info().and_then(|cores| cores.count).unwrap_or(0));
            self.devices.add(&[(keys::NEURON, count), (keys::NEURON_CORE, count * cores)].into_iter().collect());
        }
        let others = info.inference_accelerator_info().map_or(&[][..], |others| others.accelerators());
        let (name, maker, count) = match (neurons, others) {
            ([device], _) => (device.name(), Some("aws"), device.count),
            ([], [device]) => (device.name(), device.manufacturer(), device.count),
            _ => return,
        };
        self.label(keys::ACCELERATOR_NAME, name);
        self.label(keys::ACCELERATOR_MANUFACTURER, maker);
        self.label(keys::ACCELERATOR_COUNT, count);
    }
}

pub fn kube_arch(ec2_arch: &str) -> Option<&'static str> {
    match ec2_arch {
        "x86_64" => Some("amd64"),
        "arm64" => Some("arm64"),
        _ => None,
    }
}

#[cfg(test)]
impl Shape {
    /// A Nitro type that is sold in zones `a` and `b`.
    pub fn example(name: &str, arch: &str, vcpus: i64, memory_mib: i64, enis: i64, ips_per_eni: i64) -> Self {
        let mut shape = Self {
            name: name.into(),
            vcpus,
            memory_mib,
            cards: [(0, enis)].into(),
            ips_per_eni,
            has_ena: true,
            sells_spot: true,
            zones: ["a".into(), "b".into()].into(),
            ..Self::default()
        };
        shape.label(ARCH, Some(arch));
        shape.label(keys::HYPERVISOR, Some("nitro"));
        shape.label(keys::CPU, Some(vcpus));
        shape.label_name();
        shape
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_category_generation_family_and_size() {
        for (name, expected) in [
            ("m7i-flex.large", "m 7 m7i-flex large true"),
            ("u-6tb1.metal", "u 1 u-6tb1 metal false"),
            ("u7in-16tb.224xlarge", "u 7 u7in-16tb 224xlarge false"),
            ("trn1n.32xlarge", "trn 1 trn1n 32xlarge false"),
            ("c7i.metal-24xl", "c 7 c7i metal-24xl false"),
        ] {
            let labels = Shape::example(name, "amd64", 2, 1024, 3, 10).labels;
            let parts = [keys::CATEGORY, keys::GENERATION, keys::FAMILY, keys::SIZE, keys::FLEX];
            assert_eq!(parts.map(|key| labels[key].as_str()).join(" "), expected);
        }
        assert_eq!(label_value("Radeon Pro V520 (8 GB)"), "radeon-pro-v520--8-gb");
    }
}
