//! What a node of each type will report as its capacity and as allocatable.

use tenon_catalog::eks::{self, WINDOWS_PODS};
use tenon_model::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources};

use super::shape::Shape;
use crate::args::Settings;
use crate::class::{Class, Family, TypeFacts, disk_bytes};
use crate::crd::Kubelet;
use crate::keys;

pub const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

/// `memory` is what real nodes of the type have reported, if any has.
pub fn capacity(
    shape: &Shape,
    class: &Class,
    kubelet: &Kubelet,
    settings: &Settings,
    memory: Option<i64>,
) -> Resources {
    let mut capacity = shape.devices.clone();
    capacity.set(CPU, shape.vcpus * 1000);
    capacity.set(
        MEMORY,
        memory.unwrap_or_else(|| eks::memory(shape.memory_mib, shape.is_arm(), settings.vm_memory_overhead_percent)),
    );
    capacity.set(PODS, pods(shape, class, kubelet, settings));
    capacity.set(EPHEMERAL_STORAGE, storage(shape, class));
    capacity.set(keys::POD_ENI, branch_interfaces(shape));
    let interfaces = &class.spec.network_interfaces;
    let efa_only = interfaces.iter().filter(|interface| interface.is_efa_only()).count() as i64;
    capacity.set(keys::EFA, if interfaces.is_empty() { shape.efas } else { efa_only });
    if class.family.is_windows() {
        capacity.set(keys::PRIVATE_IPV4, shape.ips_per_eni - 1);
    }
    capacity.0.retain(|_, amount| *amount > 0);
    capacity
}

pub fn allocatable(shape: &Shape, class: &Class, kubelet: &Kubelet, capacity: &Resources) -> Resources {
    // Amazon Linux reserves for as many pods as the interfaces could hold, whatever the kubelet's limit.
    let pods = match class.family {
        Family::Al2 | Family::Al2023 | Family::Custom => addressable_pods(shape, class, 0),
        Family::Bottlerocket | Family::Windows(_) => capacity.get(PODS),
    };
    eks::allocatable(capacity, pods, [&kubelet.kube_reserved, &kubelet.system_reserved, &kubelet.eviction_hard])
}

pub fn facts<'a>(shape: &'a Shape, class: &Class, settings: &Settings) -> TypeFacts<'a> {
    let Shape { ref name, vcpus, memory_mib, ips_per_eni, .. } = *shape;
    let enis = shape.cards.get(&shape.default_card).copied().unwrap_or(0);
    let max_pods = match class.family.is_windows() {
        true => WINDOWS_PODS,
        false => addressable_pods(shape, class, settings.reserved_enis.into()),
    };
    TypeFacts { name, vcpus, memory_mib, enis, ips_per_eni, max_pods }
}

fn pods(shape: &Shape, class: &Class, kubelet: &Kubelet, settings: &Settings) -> i64 {
    let pods = kubelet.pod_limit().map_or_else(|| facts(shape, class, settings).max_pods, i64::from);
    match kubelet.pods_per_core {
        Some(each @ 1..) if class.family != Family::Bottlerocket => pods.min(i64::from(each) * shape.vcpus),
        _ => pods,
    }
}

/// The VPC CNI uses the default card alone.
fn addressable_pods(shape: &Shape, class: &Class, reserved_enis: i64) -> i64 {
    let efa_only = class.spec.network_interfaces.iter().filter(|it| it.network_card_index == 0 && it.is_efa_only());
    let enis = shape.cards.get(&shape.default_card).unwrap_or(&0) - reserved_enis - efa_only.count() as i64;
    eks::pods(enis, shape.ips_per_eni)
}

fn storage(shape: &Shape, class: &Class) -> i64 {
    if let Some(gigabytes) = shape.instance_store_gb.filter(|_| class.uses_instance_store()) {
        return gigabytes.saturating_mul(1_000_000_000);
    }
    let (disks, default) = (&class.spec.block_device_mappings, class.family.default_disks().pop());
    let marked = disks.iter().find(|disk| disk.root_volume == Some(true));
    let usual = match &default {
        Some(default) => disks.iter().find(|disk| disk.device_name == default.device_name),
        None => disks.last(),
    };
    [marked, usual, default.as_ref()].into_iter().flatten().find_map(disk_bytes).unwrap_or(20 * GIB)
}

/// No API gives this limit. Most Nitro types have a total by size, which their ordinary interfaces count against.
fn branch_interfaces(shape: &Shape) -> i64 {
    if shape.is_burstable || shape.has(keys::HYPERVISOR, "xen") {
        return 0;
    }
    match shape.name.as_str() {
        "i4i.large" | "u-6tb1.56xlarge" | "u-6tb1.112xlarge" => return 0,
        "g5.xlarge" => return 4,
        "i3en.large" => return 5,
        "i4i.xlarge" | "u-3tb1.56xlarge" => return 6,
        "x2iedn.xlarge" => return 11,
        "i3en.xlarge" => return 12,
        "g5.2xlarge" | "trn1.2xlarge" => return 17,
        "i8ge.3xlarge" => return 25,
        "i4i.2xlarge" => return 26,
        "i7ie.2xlarge" | "i7ie.3xlarge" | "i8ge.2xlarge" | "x2iedn.2xlarge" => return 27,
        "i3en.2xlarge" => return 28,
        "g5.4xlarge" => return 34,
        "i4i.4xlarge" => return 52,
        _ => {}
    }
    // A flex type has the total of the size below it.
    let total = match if shape.has(keys::FLEX, "true") { shape.vcpus / 2 } else { shape.vcpus } {
        ..=1 => 6,
        2..=3 => 12,
        4..=7 => 22,
        8..=15 => 42,
        16..=63 => 62,
        _ => 122,
    };
    total - shape.cards.values().sum::<i64>()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn allocatable_of(shape: &Shape, spec: Value, flags: &[&str]) -> Resources {
        let class = Class::example(spec);
        let settings = Settings::parse(flags).unwrap();
        let kubelet = class.kubelet_for(&facts(shape, &class, &settings)).unwrap();
        allocatable(shape, &class, &kubelet, &capacity(shape, &class, &kubelet, &settings, None))
    }

    fn m5_large() -> Shape {
        Shape::example("m5.large", "amd64", 2, 8192, 3, 10)
    }

    #[test]
    fn the_defaults_give_karpenters_published_figures() {
        assert_eq!(
            allocatable_of(&m5_large(), json!({}), &[]).to_string(),
            "cpu=1930m,ephemeral-storage=17Gi,memory=6903Mi,pods=29,vpc.amazonaws.com/pod-eni=9"
        );
        let m6g_large = Shape::example("m6g.large", "arm64", 2, 8192, 3, 10);
        assert_eq!(allocatable_of(&m6g_large, json!({}), &[]).get(MEMORY), 6844 * MIB);
    }

    #[test]
    fn cheap_types_are_not_given_branch_interfaces_that_they_lack() {
        let types = [("m7i-flex.large", 2, 3), ("c7i-flex.xlarge", 4, 4), ("g5.xlarge", 4, 4), ("i4i.large", 2, 3)];
        let branches = |(name, vcpus, enis)| branch_interfaces(&Shape::example(name, "amd64", vcpus, 8192, enis, 10));
        assert_eq!(types.map(branches), [3, 8, 4, 0]);
    }

    #[test]
    fn each_setting_moves_what_it_should() {
        let disk = |name, size, root| json!({"deviceName": name, "ebs": {"volumeSize": size}, "rootVolume": root});
        let shape = Shape { instance_store_gb: Some(100), ..m5_large() };
        for (spec, flags, expected) in [
            (json!({"kubelet": {"maxPods": 110}}), &[][..], "memory=6903Mi,pods=110"),
            (json!({"kubelet": {"maxPods": 110}, "amiFamily": "Bottlerocket"}), &[], "memory=6012Mi,pods=110"),
            (json!({"kubelet": {"podsPerCore": 4}}), &[], "pods=8"),
            (json!({"kubelet": {"podsPerCore": 4}, "amiFamily": "Bottlerocket"}), &[], "pods=29"),
            (json!({}), &["--reserved-enis=1"], "memory=6903Mi,pods=20"),
            (json!({}), &["--reserved-enis=3"], "pods=0"),
            (json!({}), &["--vm-memory-overhead-percent=0"], "memory=7518Mi"),
            (json!({"kubelet": {"kubeReserved": {"cpu": "200m"}, "systemReserved": {"cpu": "1"}}}), &[], "cpu=800m"),
            (json!({"kubelet": {"systemReserved": {"memory": "1Ei"}}}), &[], "memory=0"),
            (json!({"kubelet": {"evictionHard": {"memory.available": "100%"}}}), &[], "memory=7003Mi"),
            (json!({"kubelet": {"evictionHard": {"nodefs.available": "25%"}}}), &[], "ephemeral-storage=14Gi"),
            (json!({"kubelet": {"evictionSoft": {"memory.available": "1Gi"}}}), &[], "memory=6903Mi"),
            (json!({"kubelet": {"maxPods": "min(110, default_enis * (ips_per_eni - 1))"}}), &[], "pods=27"),
            (json!({"kubelet": {"kubeReserved": {"cpu": "max(60, vcpus * 101)"}}}), &[], "cpu=1790m"),
            (json!({"kubelet": {"maxPods": 10, "kubeReserved": {"memory": "max_pods * 10"}}}), &[], "memory=7365Mi"),
            (json!({"instanceStorePolicy": "RAID0"}), &[], "ephemeral-storage=88926258176"),
            (json!({"blockDeviceMappings": [disk("/dev/xvdb", "100Gi", false)]}), &[], "ephemeral-storage=17Gi"),
            (json!({"blockDeviceMappings": [disk("/dev/xvdb", "100Gi", true)]}), &[], "ephemeral-storage=89Gi"),
            (
                json!({"amiFamily": "Windows2022"}),
                &[],
                "ephemeral-storage=44Gi,pods=110,vpc.amazonaws.com/PrivateIPv4Address=9",
            ),
        ] {
            let found = allocatable_of(&shape, spec.clone(), flags);
            let expected: Resources = expected.parse().unwrap();
            assert!(expected.iter().all(|(name, amount)| found.get(name) == amount), "{spec} {flags:?}: {found}");
        }
    }
}
