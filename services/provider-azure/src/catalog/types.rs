//! A size as an instance type: its labels, resources and offerings.

use tenon_catalog::nvidia;
use tenon_model::{CPU, EPHEMERAL_STORAGE, InstanceType, MEMORY, Offering, PODS, Resources, keys};

use super::prices;
use super::size::Size;
use crate::args::{Mode, Settings};
use crate::class::{Class, ImageName};
use crate::names::label;

const MEBIBYTE: i64 = 1 << 20;

/// What the kubelet keeps from pods.
pub struct Reserved {
    pub millicores: i64,
    pub mebibytes: i64,
    pub eviction_mebibytes: i64,
}

/// The sum over brackets, each an upper end and a rate.
fn graded(amount: f64, brackets: &[(f64, f64)]) -> f64 {
    let starts = [0.0].into_iter().chain(brackets.iter().map(|(end, _)| *end));
    starts.zip(brackets).map(|(start, (end, rate))| (amount.min(*end) - start).max(0.0) * rate).sum()
}

pub fn reserved(settings: &Settings, class: &Class, size: &Size) -> Reserved {
    let millicores = graded(size.cpus as f64, &[(1.0, 60.0), (2.0, 40.0), (4.0, 20.0), (f64::MAX, 10.0)]) as i64;
    let (mebibytes, eviction_mebibytes) = match settings.provision_mode {
        // AKS's own rule since Kubernetes 1.29.
        Mode::Machines { .. } => ((20 * class.max_pods(settings) + 50).min((size.gibibytes * 256.0) as i64), 100),
        Mode::Scriptless => {
            let brackets = [(4.0, 0.25), (8.0, 0.2), (16.0, 0.1), (128.0, 0.06), (f64::MAX, 0.02)];
            ((1024.0 * graded(size.gibibytes, &brackets)) as i64, 750)
        }
    };
    Reserved { millicores, mebibytes, eviction_mebibytes }
}

/// `zone` is Azure's own name for it, such as `1`.
pub fn offering(settings: &Settings, size: &Size, zone: Option<&str>, spot: bool, ultra_ssd: bool) -> Offering {
    let (zone_label, priority) = (settings.zone_label(zone), if spot { "spot" } else { "regular" });
    let labels = [
        (keys::ZONE, zone_label.as_str()),
        // Not an alias of the zone: the disk driver calls no zone "", where the cloud controller says "0".
        (label::DISK_ZONE, if zone.is_some() { &zone_label } else { "" }),
        (label::PLACEMENT, if zone.is_some() { "zonal" } else { "regional" }),
        (keys::CAPACITY_TYPE, if spot { keys::SPOT } else { keys::ON_DEMAND }),
        (label::PRIORITY, priority),
        (label::SCALE_SET_PRIORITY, priority),
        (label::ULTRA_SSD, if ultra_ssd { "true" } else { "false" }),
    ];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    Offering { labels, price: prices::estimate(size, spot), available: true, reservation: None }
}

fn offerings(settings: &Settings, size: &Size) -> Vec<Offering> {
    let zones = size.zones.iter().map(|(zone, ultra)| (Some(zone.as_str()), *ultra));
    let mut offerings = vec![];
    for (zone, has_ultra) in zones.chain([(None, size.regional_ultra_ssd)]) {
        for (spot, ultra) in [(false, false), (true, false), (false, true), (true, true)] {
            if (size.spot || !spot) && (has_ultra || !ultra) {
                offerings.push(offering(settings, size, zone, spot, ultra));
            }
        }
    }
    offerings
}

pub fn instance_type(settings: &Settings, class: &Class, size: &Size, image: &str) -> InstanceType {
    let (cpus, memory) = (Some(size.cpus.to_string()), Some(((size.gibibytes * 1024.0) as i64).to_string()));
    let maker = size.gpu.map(|gpu| if gpu.is_nvidia { "nvidia" } else { "amd" });
    let some = |text: &str| Some(text.to_owned());
    let labels = [
        (keys::INSTANCE_TYPE, some(&size.name)),
        (keys::ARCH, some(size.architecture())),
        (keys::OS, some("linux")),
        (keys::REGION, some(&settings.location)),
        (label::NAME, some(&size.name)),
        (label::FAMILY, some(&size.parts.letters[..1])),
        (label::SERIES, Some(size.parts.series())),
        (label::VERSION, Some(size.parts.version.unwrap_or(1).to_string())),
        (label::CPU, cpus.clone()),
        (label::AKS_CPU, cpus),
        (label::MEMORY, memory.clone()),
        (label::AKS_MEMORY, memory),
        (label::ACCELERATED_NETWORKING, Some(size.accelerated_networking.to_string())),
        (label::PREMIUM_STORAGE, Some(size.premium_storage.to_string())),
        (
            label::EPHEMERAL_OS_SIZE,
            size.ephemeral.iter().map(|(_, bytes)| bytes / 1_000_000_000).max().map(|room| room.to_string()),
        ),
        (label::GPU_COUNT, Some(size.gpu.map_or(0, |gpu| gpu.count).to_string())),
        (label::GPU_MANUFACTURER, maker.map(Into::into)),
        (label::GPU_NAME, size.gpu.and(size.parts.accelerator.clone())),
        (label::GENERATION, ImageName::parse(image).map(|image| image.generation().into())),
        (label::CLUSTER, Some(settings.cluster_label())),
        (label::OS_SKU, some(class.distro().os())),
        (label::FIPS, class.is_fips().then(|| "true".into())),
    ];
    let labels = labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), vec![value?])));

    let whole = size.gibibytes.floor() * 1024.0 * MEBIBYTE as f64;
    let disk = i64::from(class.spec.os_disk_size_gb) * 1_000_000_000;
    let mut capacity = Resources::from_iter([
        (CPU, size.cpus * 1000),
        (MEMORY, (whole - (whole * settings.vm_memory_overhead_percent).ceil()) as i64),
        (EPHEMERAL_STORAGE, disk),
        (PODS, class.max_pods(settings)),
    ]);
    if let Some((gpu, maker)) = size.gpu.zip(maker) {
        capacity.set(&format!("{maker}.com/gpu"), gpu.count);
    }
    let kept = reserved(settings, class, size);
    let mut allocatable = capacity.clone();
    let kept_memory = (kept.mebibytes + kept.eviction_mebibytes) * MEBIBYTE;
    allocatable.subtract(&Resources::from_iter([
        (CPU, kept.millicores),
        (MEMORY, kept_memory),
        (EPHEMERAL_STORAGE, disk / 10),
    ]));
    allocatable.0.values_mut().for_each(|amount| *amount = (*amount).max(0));
    InstanceType {
        name: size.name.clone(),
        // A node gets the first that its claim allows.
        labels: labels.chain([(label::MODE.into(), vec!["user".into(), "system".into()])]).collect(),
        capacity,
        allocatable,
        attach_limits: size.data_disks.map(|count| ("disk.csi.azure.com".into(), count)).into_iter().collect(),
        offerings: offerings(settings, size),
        last_resort: size.gpu.is_some(),
        burstable: size.parts.letters == "B",
        devices: nvidia::template(
            size.parts.gpu_model(),
            size.gpu.filter(|gpu| gpu.is_nvidia).map_or(0, |gpu| gpu.count),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::args::tests::settings;
    use crate::catalog::size::tests::size;
    use crate::class::tests::class;

    fn small(flags: &[&str], spec: serde_json::Value) -> InstanceType {
        instance_type(
            &settings(flags).unwrap(),
            &class(spec),
            &size("Standard_D2s_v5", 2, &[]),
            "AKSUbuntu-2404gen2containerd-1.2.3",
        )
    }

    #[test]
    fn allocatable_follows_the_rule_of_whoever_builds_the_node() {
        let ours = small(&[], json!({})).allocatable;
        assert_eq!(
            [CPU, MEMORY, EPHEMERAL_STORAGE, PODS].map(|it| ours.get(it)),
            [1900, 5_226_731_929, 115_200_000_000, 250]
        );
        let kept = |spec| {
            let kind = small(&["--provision-mode=aksmachineapi"], spec);
            (kind.capacity.get(MEMORY) - kind.allocatable.get(MEMORY)) / MEBIBYTE
        };
        assert_eq!([json!({}), json!({"maxPods": 30})].map(kept), [2048 + 100, 650 + 100]);
        assert_eq!(small(&["--network-plugin-mode="], json!({})).capacity.get(PODS), 30);
    }

    #[test]
    fn only_nvidias_gpus_have_a_device_template() {
        let memories = |name| {
            let kind = instance_type(&settings(&[]).unwrap(), &class(json!({})), &size(name, 48, &[("GPUs", "2")]), "");
            Vec::from_iter(kind.devices.iter().flat_map(|it| &it.devices).map(|it| it.capacity[0].value.to_string()))
        };
        assert_eq!(["Standard_NC48ads_A100_v4", "Standard_NV4ads_V710_v5"].map(memories), [vec!["80Gi"; 2], vec![]]);
    }

    #[test]
    fn there_is_a_regional_offering_and_ultra_disks_only_where_the_zone_has_them() {
        let offerings = small(&[], json!({})).offerings;
        let on_demand = offerings.iter().filter(|offering| offering.capacity_type() == keys::ON_DEMAND);
        let places: Vec<_> = on_demand
            .map(|it| [keys::ZONE, label::DISK_ZONE, label::ULTRA_SSD].map(|key| &*it.labels[key]).join(" "))
            .collect();
        let expected = [
            "eastus-1 eastus-1 false",
            "eastus-2 eastus-2 false",
            "eastus-2 eastus-2 true",
            "eastus-3 eastus-3 false",
            "0  false",
        ];
        assert_eq!((places, offerings.len()), (expected.map(String::from).into(), 10));
    }
}
