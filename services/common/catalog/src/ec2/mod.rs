//! A table of EC2's types, and the catalogue that it gives for an EC2NodeClass.

mod class;
mod table;

use anyhow::Result;
use serde_json::Value;
use tenon_model::{CPU, Catalog, EPHEMERAL_STORAGE, InstanceType, MEMORY, Offering, PODS, Resources, keys};

use self::class::Class;
pub use self::table::{Row, parse};
use crate::eks::{self, Name, label_value};
use crate::nvidia;

/// The share of a machine's memory that its kubelet never sees.
const MEMORY_OVERHEAD: f64 = 0.075;
/// Every other family has Nitro.
const XEN: &str = "c1 c3 c4 cc2 d2 f1 g2 g3 g3s h1 i2 i3 m1 m2 m3 m4 p2 p3 r3 r4 t1 t2 x1 x1e";
const LABEL_PREFIX: &str = "karpenter.k8s.aws/instance-";
const ZONE_ID: &str = "topology.k8s.aws/zone-id";

/// `class` is an EC2NodeClass, of which the zones, the kubelet's settings and the disk apply. It may be null.
pub fn catalog(rows: &[Row], class: &Value) -> Result<Catalog> {
    let class = Class::read(class)?;
    Ok(Catalog {
        instance_types: rows
            .iter()
            .filter(|row| !(class.is_windows() && row.is_arm))
            .map(|row| instance_type(row, &class))
            .collect(),
        well_known_labels: own_labels(&Row::default()).map(|(key, _)| key).collect(),
        label_aliases: [("topology.ebs.csi.aws.com/zone".into(), keys::ZONE.into())].into(),
        ..Catalog::default()
    })
}

fn instance_type(row: &Row, class: &Class) -> InstanceType {
    let addressable = row.interfaces.map_or(110, |(count, each)| eks::pods(count, each));
    let mut capacity = Resources::from_iter([
        (CPU, row.vcpus * 1000),
        (MEMORY, eks::memory(row.memory_mib, row.is_arm, MEMORY_OVERHEAD)),
        (PODS, class.pods(addressable, row.vcpus)),
        (EPHEMERAL_STORAGE, class.storage(row.nvme_gb)),
    ]);
    if row.gpus > 0 {
        let resource = match row.gpu_manufacturer.as_str() {
            "amd" => "amd.com/gpu",
            "habana" => "habana.ai/gaudi",
            _ => "nvidia.com/gpu",
        };
        capacity.set(resource, row.gpus);
    }
    let region = row.zones.first().and_then(|zone| zone.strip_suffix(|c: char| c.is_ascii_lowercase()));
    let common = [
        (keys::INSTANCE_TYPE, Some(&*row.name)),
        (keys::ARCH, Some(if row.is_arm { "arm64" } else { "amd64" })),
        (keys::OS, Some(if class.is_windows() { "windows" } else { "linux" })),
        (keys::REGION, region.filter(|it| it.ends_with(|c: char| c.is_ascii_digit()))),
    ];
    let labels =
        common.into_iter().map(|(key, value)| (key.to_owned(), value.map(str::to_owned))).chain(own_labels(row));
    // The table does not count their chips, which no ordinary pod should pay for.
    let is_accelerated =
        Name::parse(&row.name).is_some_and(|it| matches!(it.category, Some("inf" | "trn" | "dl" | "f" | "vt")));
    InstanceType {
        name: row.name.clone(),
        labels: labels.filter_map(|(key, value)| Some((key, vec![value?]))).collect(),
        devices: nvidia::template_on_ec2(
            &row.name,
            &row.gpu_name,
            if class.is_windows() { 0 } else { capacity.get("nvidia.com/gpu") },
        ),
        allocatable: class.allocatable(&capacity, addressable),
        capacity,
        offerings: offerings(row, class),
        last_resort: row.is_metal || row.gpus > 0 || is_accelerated,
        burstable: row.is_burstable,
        ..InstanceType::default()
    }
}

/// Those of the AWS provider's labels that follow from a row.
fn own_labels(row: &Row) -> impl Iterator<Item = (String, Option<String>)> {
    let name = Name::parse(&row.name);
    let (family, text) =
        (name.as_ref().map_or("", |it| it.family), |value: &str| Some(label_value(value)).filter(|it| !it.is_empty()));
    let is_amd = family.split('-').next().is_some_and(|it| {
        it.trim_start_matches(char::is_alphabetic).trim_start_matches(char::is_numeric).starts_with('a')
    });
    let counted = |count: i64| (count > 0).then(|| count.to_string());
    let labels = [
        ("category", name.as_ref().and_then(|it| text(it.category?))),
        ("generation", name.as_ref().and_then(|it| text(it.generation?))),
        ("family", text(family)),
        ("size", name.as_ref().and_then(|it| text(it.size))),
        ("capability-flex", Some(family.contains("-flex").to_string())),
        ("cpu", counted(row.vcpus)),
        (
            "cpu-manufacturer",
            text(if row.is_arm {
                "aws"
            } else if is_amd {
                "amd"
            } else {
                "intel"
            }),
        ),
        ("memory", counted(row.memory_mib)),
        (
            "hypervisor",
            text(if row.is_metal {
                ""
            } else if XEN.split(' ').any(|it| it == family) {
                "xen"
            } else {
                "nitro"
            }),
        ),
        ("local-nvme", counted(row.nvme_gb)),
        ("gpu-count", counted(row.gpus)),
        ("gpu-manufacturer", text(&row.gpu_manufacturer)),
        ("gpu-name", text(&row.gpu_name)),
    ];
    labels.into_iter().map(|(key, value)| (format!("{LABEL_PREFIX}{key}"), value))
}

/// Outside the class's zones they are listed but not for sale, so that a node there still has its price.
fn offerings(row: &Row, class: &Class) -> Vec<Offering> {
    let prices = [(keys::ON_DEMAND, row.on_demand), (keys::SPOT, row.spot)];
    let offering = |zone: &String, capacity_type: &str, price| {
        let (available, id) = class.zone(zone);
        let labels = [(keys::ZONE, Some(zone.as_str())), (keys::CAPACITY_TYPE, Some(capacity_type)), (ZONE_ID, id)];
        let labels = labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect();
        Offering { labels, price, available, reservation: None }
    };
    row.zones
        .iter()
        .flat_map(|zone| prices.iter().filter_map(move |(kind, price)| Some(offering(zone, kind, (*price)?))))
        .collect()
}
