//! The instance types on sale: Karpenter's default ones, or those of a file in its KWOK provider's format.

mod file;

use std::collections::{BTreeMap, BTreeSet};

pub use file::{File, load};
use tenon_catalog::eks::Name;
use tenon_model::{
    CPU, Catalog, DevicePool, EPHEMERAL_STORAGE, InstanceType, MEMORY, Offering, PODS, Resources, keys, quantity,
};

pub const FAMILY_LABEL: &str = "karpenter.kwok.sh/instance-family";
pub const SIZE_LABEL: &str = "karpenter.kwok.sh/instance-size";
pub const CPU_LABEL: &str = "karpenter.kwok.sh/instance-cpu";
pub const MEMORY_LABEL: &str = "karpenter.kwok.sh/instance-memory";

const OVERHEAD: [(&str, i64); 2] = [(CPU, 100), (MEMORY, 10 << 20)];

/// The 144 types that Karpenter's KWOK provider has when it is given no file.
pub fn default() -> Catalog {
    let mut types = vec![];
    for cpus in [1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256] {
        for (family, gib_per_cpu) in [("c", 2), ("s", 4), ("m", 8)] {
            let memory = (cpus * gib_per_cpu) << 30;
            let pods = (cpus * 16).min(1024);
            let capacity = Resources::from_iter([
                (CPU, cpus * 1000),
                (MEMORY, memory),
                (PODS, pods),
                (EPHEMERAL_STORAGE, 20 << 30),
            ]);
            let offerings = default_offerings(0.025 * cpus as f64 + 0.001 * memory as f64 / 1e9);
            for (os, arch) in [("linux", "amd64"), ("linux", "arm64"), ("windows", "amd64"), ("windows", "arm64")] {
                types.push(instance_type(Description {
                    name: format!("{family}-{cpus}x-{arch}-{os}"),
                    architecture: arch.into(),
                    operating_systems: vec![os.into()],
                    memory_label: quantity::format(MEMORY, memory),
                    capacity: capacity.clone(),
                    offerings: offerings.clone(),
                    devices: Vec::new(),
                }));
            }
        }
    }
    catalog(types)
}

fn default_offerings(on_demand: f64) -> Vec<Offering> {
    let in_zone = |zone: char| {
        [(keys::SPOT, on_demand * 0.7), (keys::ON_DEMAND, on_demand)].map(|(capacity_type, price)| Offering {
            labels: [
                (keys::ZONE.into(), format!("test-zone-{zone}")),
                (keys::CAPACITY_TYPE.into(), capacity_type.into()),
            ]
            .into(),
            price,
            available: true,
            reservation: None,
        })
    };
    ('a'..='d').flat_map(in_zone).collect()
}

struct Description {
    name: String,
    architecture: String,
    operating_systems: Vec<String>,
    memory_label: String,
    capacity: Resources,
    offerings: Vec<Offering>,
    devices: Vec<DevicePool>,
}

fn instance_type(description: Description) -> InstanceType {
    let Description { name, architecture, operating_systems, memory_label, capacity, offerings, devices } = description;
    // Whole ones, so that Gt and Lt work on the label.
    let cpus = (capacity.get(CPU) / 1000).to_string();
    let single = [
        (keys::INSTANCE_TYPE, name.as_str()),
        (keys::ARCH, &architecture),
        (FAMILY_LABEL, family(&name)),
        (SIZE_LABEL, ec2_size(&name).unwrap_or(&cpus)),
        (CPU_LABEL, &cpus),
        (MEMORY_LABEL, &memory_label),
    ];
    let mut labels = BTreeMap::from(single.map(|(key, value)| (key.to_owned(), vec![value.to_owned()])));
    labels.insert(keys::OS.into(), operating_systems);

    let huge_pages =
        capacity.iter().filter(|(name, _)| name.starts_with("hugepages-")).map(|(_, bytes)| (MEMORY, bytes));
    let mut allocatable = capacity.clone();
    for (resource, kept) in OVERHEAD.into_iter().chain(huge_pages) {
        allocatable.set(resource, (allocatable.get(resource) - kept).max(0));
    }
    let kind = InstanceType { name, labels, capacity, allocatable, offerings, devices, ..InstanceType::default() };
    let burstable = Name::parse(&kind.name).is_some_and(|it| it.is_burstable()) || kind.name.starts_with("Standard_B");
    InstanceType { last_resort: kind.has_gpus() || kind.name.contains(".metal"), burstable, ..kind }
}

/// What comes before the first dot or dash, or else the first letter.
fn family(name: &str) -> &str {
    name.split_once(['.', '-']).map_or(name.get(..1).unwrap_or(name), |(family, _)| family)
}

/// The `2xlarge` of `m5.2xlarge`.
fn ec2_size(name: &str) -> Option<&str> {
    let (family, size) = name.split_once('.')?;
    let is_size = ["nano", "micro", "small", "medium", "large", "metal"].contains(&size)
        || size.trim_start_matches(|c: char| c.is_ascii_digit()) == "xlarge";
    (is_size && !family.contains('-')).then_some(size)
}

fn catalog(instance_types: Vec<InstanceType>) -> Catalog {
    let offerings = instance_types.iter().flat_map(|instance_type| &instance_type.offerings);
    let own: BTreeSet<_> = (offerings.flat_map(|offering| offering.labels.keys().map(String::as_str)))
        .chain([FAMILY_LABEL, SIZE_LABEL, CPU_LABEL, MEMORY_LABEL])
        .filter(|key| !keys::WELL_KNOWN.contains(key))
        .collect();
    Catalog { well_known_labels: own.into_iter().map(Into::into).collect(), instance_types, ..Catalog::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_catalogue_is_karpenters() {
        let types = default().instance_types;
        assert_eq!(types.len(), 144);
        let (first, spot, on_demand) = (&types[0], &types[0].offerings[0], &types[0].offerings[1]);
        assert_eq!((first.name.as_str(), first.offerings.len()), ("c-1x-amd64-linux", 8));
        assert_eq!(first.allocatable.to_string(), "cpu=900m,ephemeral-storage=20Gi,memory=2038Mi,pods=16");
        assert_eq!((spot.zone(), spot.capacity_type()), ("test-zone-a", "spot"));
        assert!((on_demand.price - 0.027147483648).abs() < 1e-15 && (spot.price - 0.0190032385536).abs() < 1e-15);
        assert_eq!(types[143].capacity.to_string(), "cpu=256,ephemeral-storage=20Gi,memory=2Ti,pods=1024");
    }

    #[test]
    fn family_and_size_come_from_the_name() {
        let names = ["m5.12xlarge", "m7i-flex.large", "n2-standard-4", "Standard_D2"];
        let expected = [("m5", Some("12xlarge")), ("m7i", None), ("n2", None), ("S", None)];
        assert_eq!(names.map(|name| (family(name), ec2_size(name))), expected);
    }
}
