//! What EKS makes of an EC2 instance type: its labels, and the room that its kubelet reports.

use tenon_model::{CPU, EPHEMERAL_STORAGE, Labels, MEMORY, Resources, quantity};

const MIB: i64 = 1 << 20;
/// Graviton sets this aside for contiguous allocations.
const ARM_RESERVED_MIB: i64 = 64;
pub const WINDOWS_PODS: i64 = 110;

/// `u-6tb1.metal` is of category `u`, generation 1, family `u-6tb1` and size `metal`.
pub struct Name<'a> {
    pub category: Option<&'a str>,
    pub generation: Option<&'a str>,
    pub family: &'a str,
    pub size: &'a str,
}

impl<'a> Name<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (family, size) = name.split_once('.')?;
        let (category, rest) = family.split_at(family.find(|c: char| !c.is_ascii_lowercase()).unwrap_or(family.len()));
        let rest = rest.strip_prefix('-').and_then(|rest| rest.split_once("tb")).map_or(rest, |(_, after)| after);
        let generation = rest.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty());
        Some(Self { category: generation.map(|_| category), generation, family, size })
    }

    pub fn is_burstable(&self) -> bool {
        self.category == Some("t")
    }
}

/// Lower-kebab, and valid as a label whatever AWS names its next processor.
pub fn label_value(text: &str) -> String {
    let kebab = text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '.' { c.to_ascii_lowercase() } else { '-' });
    kebab.take(63).collect::<String>().trim_matches(['-', '.']).to_owned()
}

/// The bytes that a kubelet sees, if the share `overhead` is hidden from it.
pub fn memory(mebibytes: i64, is_arm: bool, overhead: f64) -> i64 {
    let mib = mebibytes - if is_arm { ARM_RESERVED_MIB } else { 0 };
    (mib - (mib as f64 * overhead).ceil() as i64) * MIB
}

/// The VPC CNI keeps each interface's first address. Two pods use the host's network.
pub fn pods(interfaces: i64, addresses_each: i64) -> i64 {
    if interfaces > 0 { interfaces.saturating_mul(addresses_each - 1).saturating_add(2) } else { 0 }
}

/// Memory is kept for so many `pods`. The settings are `kubeReserved`, `systemReserved` and `evictionHard`.
pub fn allocatable(capacity: &Resources, pods: i64, [kube, system, eviction]: [&Labels; 3]) -> Resources {
    let mut allocatable = capacity.clone();
    for (resource, default, signal) in [
        (CPU, reserved_millicores(capacity.get(CPU) / 1000), None),
        (MEMORY, pods.saturating_mul(11).saturating_add(255).saturating_mul(MIB), Some(("memory.available", "100Mi"))),
        (EPHEMERAL_STORAGE, 1 << 30, Some(("nodefs.available", "10%"))),
    ] {
        let total = capacity.get(resource);
        let parse = |text: &String| quantity::parse(resource, text).ok();
        let kept = [
            kube.get(resource).and_then(parse).unwrap_or(default),
            system.get(resource).and_then(parse).unwrap_or(0),
            signal
                .map_or(0, |(signal, default)| threshold(eviction.get(signal).map_or(default, String::as_str), total)),
        ];
        allocatable.set(resource, kept.into_iter().fold(total, |left, kept| left.saturating_sub(kept.max(0))).max(0));
    }
    allocatable
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: i64) -> i64 {
    let cores = |from: i64, to: i64| vcpus.clamp(from, to) - from;
    cores(0, 1) * 60 + cores(1, 2) * 10 + cores(2, 4) * 5 + cores(4, i64::MAX) * 5 / 2
}

/// To the kubelet, `100%` turns a signal off.
fn threshold(text: &str, total: i64) -> i64 {
    match text.strip_suffix('%').map(str::parse::<f64>) {
        Some(Ok(percent)) if percent < 100.0 => (total as f64 * percent / 100.0).ceil() as i64,
        Some(_) => 0,
        None => quantity::parse(MEMORY, text).unwrap_or(0),
    }
}
