//! The catalogue file.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde_json::Value;
use tenon_catalog::{Saved, ec2};
use tenon_model::{
    CPU, Catalog, DevicePool, InstanceType, Labels, MEMORY, Offering, PODS, Reservation, Resources, keys, quantity,
};

use super::Description;

/// Every EC2 type in six zones takes under 5 MiB.
const MAX_FILE_MEBIBYTES: u64 = 64;
/// A requirement with several values stands for as many offerings.
const MAX_OFFERINGS_OF_A_TYPE: usize = 1000;
const MAX_DEVICES_OF_A_POOL: usize = 128;
const DEFAULT_PODS: i64 = 110;

#[derive(Deserialize)]
#[serde(expecting = "an instance type: an object with a name, resources and offerings")]
struct TypeEntry {
    name: String,
    architecture: Option<String>,
    #[serde(rename = "operatingSystems")]
    operating_systems: Option<Vec<String>>,
    resources: BTreeMap<String, Quantity>,
    offerings: Option<Vec<OfferingEntry>>,
    /// Each as the spec of a ResourceSlice.
    devices: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an offering: an object with a price and requirements")]
struct OfferingEntry {
    price: f64,
    reservation_capacity: Option<u32>,
    requirements: Option<Vec<RequirementEntry>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a requirement: an object with a key, an operator and values")]
struct RequirementEntry {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

const FIELDS: [&str; 12] = [
    "name",
    "architecture",
    "operatingSystems",
    "resources",
    "offerings",
    "devices",
    "price",
    "reservationCapacity",
    "requirements",
    "key",
    "operator",
    "values",
];

/// A catalogue file, read.
pub enum File {
    /// JSON, in the format of Karpenter's KWOK provider or as `tenon catalog` exports it.
    Listed(Catalog),
    /// A table of EC2's types, to which a node class's settings apply.
    Table(Vec<ec2::Row>),
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = tenon_table::read_text(path, MAX_FILE_MEBIBYTES)?;
            Ok::<_, anyhow::Error>(match text.trim_start().chars().next() {
                Some('[') => Self::Listed(parse(&text)?),
                Some('{') => Self::Listed(
                    Saved::read(&serde_json::from_str(&text).context("not valid JSON")?)
                        .context("expected a JSON array of instance types")?
                        .spec,
                ),
                _ => Self::Table(ec2::parse(&text).context("it is not JSON, and as a CSV file")?),
            })
        };
        read().with_context(|| format!("reading instance types from {}", path.display()))
    }

    /// `class` may be null.
    pub fn catalog(&self, class: &Value) -> Result<Catalog> {
        match self {
            Self::Listed(catalog) => Ok(catalog.clone()),
            Self::Table(rows) => ec2::catalog(rows, class),
        }
    }
}

pub fn load(path: &Path) -> Result<Catalog> {
    File::read(path)?.catalog(&Value::Null)
}

fn parse(json: &str) -> Result<Catalog> {
    let Value::Array(entries) = serde_json::from_str(json).context("not valid JSON")? else {
        bail!("expected a JSON array of instance types");
    };
    ensure!(!entries.is_empty(), "the list is empty");
    let (mut types, mut names) = (vec![], HashSet::new());
    for (index, mut entry) in entries.into_iter().enumerate() {
        respell_keys(&mut entry);
        let subject = match entry["name"].as_str() {
            Some(name) => format!("instance type {:?}", name.chars().take(64).collect::<String>()),
            None => format!("the instance type at index {index}"),
        };
        let instance_type = instance_type(entry).context(subject.clone())?;
        ensure!(names.insert(instance_type.name.clone()), "{subject} is there twice");
        types.push(instance_type);
    }
    Ok(super::catalog(types))
}

/// Go matches a struct's keys in any case, and Karpenter's own file mixes cases. Resources and devices stay as they are.
fn respell_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(respell_keys),
        Value::Object(fields) => {
            for (key, mut value) in std::mem::take(fields) {
                let Some(field) = FIELDS.iter().find(|field| field.eq_ignore_ascii_case(&key)) else { continue };
                if !["resources", "devices"].contains(field) {
                    respell_keys(&mut value);
                }
                fields.insert((*field).into(), value);
            }
        }
        _ => {}
    }
}

fn instance_type(entry: Value) -> Result<InstanceType> {
    let entry: TypeEntry = serde_path_to_error::deserialize(entry).map_err(|error| anyhow!("{error}"))?;
    let mut capacity = Resources::from_iter([(PODS, DEFAULT_PODS)]);
    for (name, text) in &entry.resources {
        let field = || format!("resources.{}", name.escape_debug());
        let amount = quantity::parse(name, &text.0).with_context(field)?;
        ensure!(amount >= 0, "{}: {} is negative", field(), text.0);
        capacity.set(name, amount);
    }
    for resource in [CPU, MEMORY] {
        ensure!(capacity.get(resource) > 0, "resources.{resource} is missing or zero");
    }

    let mut offerings = vec![];
    for (index, offering) in entry.offerings.iter().flatten().enumerate() {
        offerings.extend(expand(offering, &entry.name).with_context(|| format!("offerings[{index}]"))?);
        ensure!(offerings.len() <= MAX_OFFERINGS_OF_A_TYPE, "has more than {MAX_OFFERINGS_OF_A_TYPE} offerings");
    }
    let architecture = entry.architecture.unwrap_or_else(|| "amd64".into());
    let operating_systems =
        entry.operating_systems.filter(|list| !list.is_empty()).unwrap_or_else(|| vec!["linux".into()]);
    label_value(&entry.name).context("name")?;
    label_value(&architecture).context("architecture")?;
    operating_systems.iter().try_for_each(|os| label_value(os)).context("operatingSystems")?;
    let devices = entry.devices.into_iter().flatten().enumerate();
    let devices = devices
        .map(|(index, spec)| device_pool(spec).with_context(|| format!("devices[{index}]")))
        .collect::<Result<_>>()?;
    Ok(super::instance_type(Description {
        devices,
        name: entry.name,
        architecture,
        operating_systems,
        memory_label: memory_label(&entry.resources[MEMORY].0, capacity.get(MEMORY)),
        capacity,
        offerings,
    }))
}

fn device_pool(spec: Value) -> Result<DevicePool> {
    let mut unknown = None;
    let spec = tenon_k8s::decode(&spec, |field| _ = unknown.get_or_insert(field));
    let pool = tenon_k8s::compact::device_pool(&spec.map_err(|error| anyhow!("{error}"))?)?;
    unknown.map_or(Ok(()), |field| Err(anyhow!("{field:?} is no field of a ResourceSlice's spec")))?;
    ensure!(
        pool.devices.len() <= MAX_DEVICES_OF_A_POOL,
        "has more than the {MAX_DEVICES_OF_A_POOL} devices that a slice holds"
    );
    pool.fault().map_or(Ok(pool), |fault| Err(anyhow!("{fault}")))
}

/// One offering for each combination of the requirements' values.
fn expand(entry: &OfferingEntry, type_name: &str) -> Result<Vec<Offering>> {
    ensure!(entry.price >= 0.0, "the price {} is negative", entry.price);
    let mut combinations = vec![Labels::new()];
    for RequirementEntry { key, operator, values } in entry.requirements.iter().flatten() {
        let values = values.as_deref().unwrap_or_default();
        ensure!(operator == "In" && !values.is_empty(), "the requirement on {key:?} needs the operator In and a value");
        values
            .iter()
            .try_for_each(|value| label_value(value))
            .with_context(|| format!("the requirement on {key:?}"))?;
        ensure!(
            combinations.len() * values.len() <= MAX_OFFERINGS_OF_A_TYPE,
            "stands for more than {MAX_OFFERINGS_OF_A_TYPE} offerings"
        );
        let with = |labels: &Labels, value: &String| {
            let mut labels = labels.clone();
            labels.insert(keys::normalize(key).to_owned(), value.clone());
            labels
        };
        combinations = combinations.iter().flat_map(|labels| values.iter().map(|value| with(labels, value))).collect();
    }
    for key in [keys::ZONE, keys::CAPACITY_TYPE] {
        ensure!(combinations[0].contains_key(key), "needs a requirement on {key}");
    }
    let known = [keys::ON_DEMAND, keys::SPOT, keys::RESERVED];
    for capacity_type in combinations.iter().map(|labels| labels[keys::CAPACITY_TYPE].as_str()) {
        ensure!(
            known.contains(&capacity_type),
            "the capacity type {capacity_type:?} is not one of {}",
            known.join(", ")
        );
    }
    let offering = |labels| {
        let mut offering = Offering { labels, price: entry.price, available: true, reservation: None };
        if offering.capacity_type() == keys::RESERVED {
            let named =
                offering.labels.iter().find(|(key, _)| key.ends_with("reservation-id")).map(|(_, id)| id.clone());
            let id = named.unwrap_or_else(|| format!("{type_name}/{}", offering.zone()));
            offering.reservation = Some(Reservation { id, remaining: entry.reservation_capacity.unwrap_or(0) });
        }
        offering
    };
    Ok(combinations.into_iter().map(offering).collect())
}

/// The API server would refuse a Node with any other.
fn label_value(text: &str) -> Result<()> {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    let is_valid = text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c));
    ensure!(is_valid, "{:?} cannot be a label's value", text.chars().take(64).collect::<String>());
    Ok(())
}

/// Kubernetes' canonical spelling, which keeps to the binary or decimal units that the quantity came in.
fn memory_label(written: &str, bytes: i64) -> String {
    if written.ends_with('i') {
        return quantity::format(MEMORY, bytes);
    }
    let units = [(15, "P"), (12, "T"), (9, "G"), (6, "M"), (3, "k")].map(|(power, unit)| (10i64.pow(power), unit));
    let (size, unit) = units.into_iter().find(|(size, _)| bytes % size == 0).unwrap_or((1, ""));
    format!("{}{unit}", bytes / size)
}

#[cfg(test)]
mod tests {
    use super::super::MEMORY_LABEL;
    use super::*;

    const FILE: &str = r#"[{
        "Name": "m5.large", "ARCHITECTURE": "arm64", "operatingsystems": null,
        "devices": [{"driver": "gpu.example.com", "devices": [{"name": "gpu-0", "capacity": {"memory": {"value": "40Gi"}}}]}],
        "resources": {"cpu": 2, "memory": "8192Mi", "hugepages-2Mi": "1Gi"},
        "offerings": [{"Price": 0.1, "Available": false, "ReservationCapacity": 3, "Requirements": [
            {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a", "b"]},
            {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["reserved"]},
            {"key": "example.com/rack", "operator": "In", "values": ["1"]}
        ]}]
    }]"#;

    #[test]
    fn reads_a_file_from_windows_with_keys_in_any_case() {
        let catalog = parse(&FILE.replace('\n', "\r\n")).unwrap();
        let only = &catalog.instance_types[0];
        assert_eq!(only.allocatable.to_string(), "cpu=1900m,hugepages-2Mi=1Gi,memory=7158Mi,pods=110");
        assert_eq!(
            [keys::ARCH, keys::OS, MEMORY_LABEL].map(|key| only.labels[key].concat()),
            ["arm64", "linux", "8Gi"]
        );
        assert_eq!(
            only.offerings.iter().map(|o| (o.zone(), o.available)).collect::<Vec<_>>(),
            [("a", true), ("b", true)]
        );
        assert_eq!(only.offerings[1].reservation, Some(Reservation { id: "m5.large/b".into(), remaining: 3 }));
        assert!(catalog.well_known_labels.contains(&"example.com/rack".into()));
    }

    #[test]
    fn an_error_names_the_type_the_field_and_the_cause() {
        for (from, to, message) in [
            ("8192Mi", "8GB", "resources.memory: \"8GB\" is not a quantity"),
            ("0.1", "\"0.1\"", "offerings[0].price: invalid type: string"),
            ("\"Price\"", "\"Prize\"", "offerings[0]: missing field `price`"),
            ("topology.kubernetes.io/zone", "zone", "offerings[0]: needs a requirement on topology.kubernetes.io/zone"),
            ("\"reserved\"", "\"Spot\"", "offerings[0]: the capacity type \"Spot\" is not one of"),
            ("40Gi", "40GB", "devices[0]: devices[0].capacity.memory.value: \"40GB\" is not a quantity"),
            ("\"capacity\"", "\"capacities\"", "devices[0]: \"devices.0.capacities\" is no field"),
            ("gpu.example.com", "", "devices[0]: has no driver"),
            ("\"cpu\"", "\"cpus\"", "resources.cpu is missing"),
        ] {
            let error = format!("{:#}", parse(&FILE.replace(from, to)).unwrap_err());
            assert!(error.starts_with(&format!("instance type \"m5.large\": {message}")), "{error}");
        }
        for file in ["", "{}", "[]", "[1]", &"[".repeat(100_000), &FILE.replace("m5.large", "a b")] {
            assert!(parse(file).is_err());
        }
    }
}
