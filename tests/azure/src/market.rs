//! Sizes, prices, quotas and images.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{LOCATION, State, text};

/// Each series: its name around the vCPUs, GiB and dollars for each vCPU, and its architecture.
const SERIES: [(&str, &str, i64, f64, &str); 6] = [
    ("D", "s_v5", 4, 0.048, "x64"),
    ("D", "s_v4", 4, 0.052, "x64"),
    ("D", "ps_v5", 4, 0.0385, "Arm64"),
    ("E", "s_v5", 8, 0.063, "x64"),
    ("F", "s_v2", 2, 0.0423, "x64"),
    // With a GPU, and cheaper than any other.
    ("NC", "as_T4_v3", 7, 0.01, "x64"),
];
const CPUS: [i64; 4] = [2, 4, 8, 16];
const SPOT_SHARE: f64 = 0.2;
const IMAGES: [&str; 5] =
    ["2404gen2containerd", "2404containerd", "2404gen2arm64containerd", "2204gen2containerd", "2204gen2TLcontainerd"];

fn family(letter: &str, end: &str) -> String {
    format!("standard{letter}{}Family", end.replace('_', ""))
}

pub fn skus() -> Vec<Value> {
    let sizes = SERIES.iter().flat_map(|&(letter, end, gibibytes, _, architecture)| {
        CPUS.map(|cpus| {
            let capabilities = [
                ("vCPUs", &*cpus.to_string()),
                ("MemoryGB", &(cpus * gibibytes).to_string()),
                ("CpuArchitectureType", architecture),
                ("HyperVGenerations", "V1,V2"),
                ("GPUs", if letter == "NC" { "1" } else { "0" }),
                ("MaxDataDiskCount", "8"),
                ("LowPriorityCapable", "True"),
                ("PremiumIO", "True"),
                ("AcceleratedNetworkingEnabled", "True"),
                ("EncryptionAtHostSupported", "True"),
                ("EphemeralOSDiskSupported", "True"),
                ("CachedDiskBytes", &(cpus * 25_000_000_000).to_string()),
            ]
            .map(|(name, value)| json!({"name": name, "value": value}));
            let ultra = json!({"Name": ["2"], "capabilities": [{"name": "UltraSSDAvailable", "value": "True"}]});
            json!({
                "resourceType": "virtualMachines",
                "name": format!("Standard_{letter}{cpus}{end}"),
                "family": family(letter, end),
                "locations": [LOCATION],
                "locationInfo": [{"location": LOCATION, "zones": ["2", "3", "1"], "zoneDetails": [ultra]}],
                "capabilities": capabilities,
                "restrictions": [],
            })
        })
    });
    sizes.chain([json!({"resourceType": "disks", "name": "Premium_LRS", "locations": [LOCATION]})]).collect()
}

/// With the rows that must be passed over.
pub fn prices() -> Vec<Value> {
    let mut rows = vec![];
    for (letter, end, _, each, _) in SERIES {
        for cpus in CPUS {
            for (product, meter, share) in [
                ("", "", 1.0),
                ("", " Spot", SPOT_SHARE),
                ("", " Low Priority", 0.1),
                (" Windows", "", 1.9),
                (" Cloud Services", "", 0.5),
            ] {
                let sku = format!("{letter}{cpus}{}{meter}", end.replace('_', " "));
                rows.push(json!({
                    "armSkuName": format!("Standard_{letter}{cpus}{end}"),
                    "productName": format!("Virtual Machines {letter}{end} Series{product}"),
                    "skuName": sku,
                    "meterName": sku,
                    "retailPrice": each * cpus as f64 * share,
                }));
            }
        }
    }
    rows
}

pub fn quotas() -> BTreeMap<String, (i64, i64)> {
    let families = SERIES.iter().map(|(letter, end, ..)| family(letter, end));
    families.chain(["cores".into(), "lowPriorityCores".into()]).map(|name| (name, (0, 1000))).collect()
}

pub fn capability<'a>(sku: &'a Value, name: &str) -> &'a str {
    sku["capabilities"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["name"] == name)
        .map_or("", |it| text(&it["value"]))
}

impl State {
    pub(crate) fn sku(&self, size: &Value) -> Option<&Value> {
        self.skus.iter().find(|sku| sku["name"] == *size)
    }

    /// The quotas that a VM draws on, and by how much.
    fn draw(&self, vm: &Value) -> (Vec<&str>, i64) {
        let Some(sku) = self.sku(&vm["properties"]["hardwareProfile"]["vmSize"]) else { return (vec![], 0) };
        let quotas = if vm["properties"]["priority"] == "Spot" {
            vec!["lowPriorityCores"]
        } else {
            vec!["cores", text(&sku["family"])]
        };
        (quotas, capability(sku, "vCPUs").parse().unwrap())
    }

    pub fn usage(&self, quota: &str) -> i64 {
        let draws = self.all("virtualMachines").into_iter().map(|vm| self.draw(vm));
        self.quotas[quota].0 + draws.filter(|(quotas, _)| quotas.contains(&quota)).map(|(_, cpus)| cpus).sum::<i64>()
    }

    pub(crate) fn usages(&self) -> Vec<Value> {
        let usage = |(name, (_, limit)): (&String, &(i64, i64))| {
            let title = if name == "cores" { "Total Regional vCPUs".into() } else { format!("{name} vCPUs") };
            json!({"unit": "Count", "currentValue": self.usage(name), "limit": limit, "name": {"value": name, "localizedValue": title}})
        };
        self.quotas.iter().map(usage).collect()
    }

    /// The error for a VM that a quota has no room for.
    pub(crate) fn over_quota(&self, vm: &Value) -> Option<Value> {
        let (quotas, cpus) = self.draw(vm);
        let quota = quotas
            .into_iter()
            .find(|quota| self.quotas.get(*quota).is_some_and(|it| self.usage(quota) + cpus > it.1))?;
        let name = match quota {
            "cores" => "Total Regional Cores".into(),
            "lowPriorityCores" => "LowPriorityCores".into(),
            family => format!("{family} Cores"),
        };
        let message = format!(
            "Operation could not be completed as it results in exceeding approved {name} quota. Location: {LOCATION}, \
             Current Limit: {}, Current Usage: {}, Additional Required: {cpus}.",
            self.quotas[quota].1,
            self.usage(quota)
        );
        Some(json!({"code": "OperationNotAllowed", "message": message}))
    }

    pub(crate) fn shared_images(&self) -> Vec<Value> {
        let image = |sku, version| json!({"os": "AKSUbuntu", "sku": sku, "version": version, "fullName": format!("AKSUbuntu-{sku}-{version}")});
        IMAGES.iter().flat_map(|sku| self.image_versions.iter().map(move |version| image(sku, version))).collect()
    }

    pub(crate) fn community_images(&self, definition: &str) -> Option<Vec<Value>> {
        let version =
            |(day, name)| json!({"name": name, "properties": {"publishedDate": format!("2026-10-{day:02}T00:00:00Z")}});
        IMAGES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(definition))
            .then(|| (1..).zip(&self.image_versions).map(version).collect())
    }
}
