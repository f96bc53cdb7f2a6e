//! A VM size, from the Resource SKUs API and from what its name says.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::arm::{items, text};
use crate::class::{Class, Distro, ImageName};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Size {
    pub name: String,
    /// The name of its quota, such as `standardDSv5Family`.
    pub quota_family: String,
    pub parts: NameParts,
    pub cpus: i64,
    pub gibibytes: f64,
    pub gpu: Option<Gpu>,
    pub is_arm: bool,
    /// Hyper-V's, as `V1,V2`.
    pub generations: String,
    /// Those that the subscription may use, each with whether it has Ultra disks.
    pub zones: Vec<(String, bool)>,
    pub regional_ultra_ssd: bool,
    pub spot: bool,
    pub premium_storage: bool,
    pub accelerated_networking: bool,
    pub encryption_at_host: bool,
    pub trusted_launch: bool,
    pub data_disks: Option<u32>,
    /// Where an ephemeral OS disk may go, the fastest first, each with its bytes.
    pub ephemeral: Vec<(&'static str, i64)>,
}

/// `Standard_NC24ads_A100_v4` has the letters NC, the features ads, the accelerator A100 and the version 4.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct NameParts {
    pub letters: String,
    pub features: String,
    pub accelerator: Option<String>,
    pub version: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gpu {
    pub count: i64,
    pub is_nvidia: bool,
    /// The oldest Azure Linux that AKS supports it on, if any.
    azure_linux: Option<u8>,
}

impl NameParts {
    /// `None` for a name of another shape, such as that of a size with some vCPUs turned off.
    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("Standard_")?.split('_');
        let (letters, rest) =
            parts.next().and_then(|first| Some(first.split_at(first.find(|c: char| !c.is_ascii_uppercase())?)))?;
        let features =
            rest.strip_prefix(|c: char| c.is_ascii_digit())?.trim_start_matches(|c: char| c.is_ascii_digit());
        let is_plain = name.len() <= 63 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let version = |part: &str| part.strip_prefix('v')?.parse().ok();
        let is_accelerator = |part: &&str| part.starts_with(char::is_uppercase) && part.contains(char::is_numeric);
        (is_plain && !letters.is_empty()).then(|| Self {
            letters: letters.into(),
            features: features.into(),
            accelerator: parts.clone().find(is_accelerator).map(Into::into),
            version: parts.find_map(version),
        })
    }

    pub fn series(&self) -> String {
        format!(
            "{}{}{}",
            self.letters,
            self.features,
            self.version.map(|number| format!("_v{number}")).unwrap_or_default()
        )
    }

    /// As [`tenon_catalog::nvidia::template`] names it. The NC series have cards, and the ND series modules.
    pub fn gpu_model(&self) -> &str {
        match (self.letters.as_str(), self.accelerator.as_deref(), self.version) {
            ("NC", Some("A100"), _) => "a100-pcie",
            ("NC", Some("H100"), _) => "h100-pcie",
            ("NC", None, Some(3)) => "v100-pcie",
            ("ND", None, Some(2)) => "v100-32",
            ("ND", None, Some(4)) => "a100",
            ("ND", Some("A100"), _) => "a100-80",
            (_, accelerator, _) => accelerator.unwrap_or_default(),
        }
    }

    /// `None` for a GPU that AKS does not support.
    fn gpu(&self, count: i64) -> Option<Gpu> {
        let (is_nvidia, azure_linux) =
            match (self.letters.as_str(), self.accelerator.as_deref(), self.version.unwrap_or(1)) {
                ("NC", Some("T4"), _) | ("NC", None, 3) | ("ND", None, 2 | 3) => (true, Some(2)),
                ("NC" | "ND" | "NV", Some("A10" | "A100" | "H100" | "H200"), _) | ("ND", None, 4) => (true, Some(3)),
                ("NC" | "ND", Some("GB200" | "GB300" | "RTXPRO6000BSE"), _) => (true, None),
                ("NC", None, 1 | 2) | ("ND", None, 1) | ("NV", None, 1 | 3) => (true, None),
                ("NV", Some("V710"), _) | ("ND", Some("MI300X"), _) => (false, None),
                _ => return None,
            };
        Some(Gpu { count, is_nvidia, azure_linux })
    }
}

fn capabilities(of: &Value) -> HashMap<&str, &str> {
    items(&of["capabilities"]).map(|capability| (text(&capability["name"]), text(&capability["value"]))).collect()
}

impl Size {
    /// `None` for a SKU that cannot be a node in `location`.
    pub fn read(sku: &Value, location: &str) -> Option<Self> {
        let is_here = |place: &Value| text(place).eq_ignore_ascii_case(location);
        let here = items(&sku["locationInfo"]).find(|info| is_here(&info["location"]))?;
        let restrictions = |kind: &'static str| {
            items(&sku["restrictions"]).filter(move |it| it["type"] == kind && items(&it["values"]).any(is_here))
        };
        let (name, can) = (text(&sku["name"]), capabilities(sku));
        let flag = |key| can.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let number =
            |key| can.get(key).and_then(|value| value.parse::<i64>().ok()).filter(|n| (1..1 << 50).contains(n));
        let parts = NameParts::parse(name)?;
        let (cpus, gibibytes) = (number("vCPUs")?, can.get("MemoryGB")?.parse::<f64>().ok()?);
        let is_usable = sku["resourceType"] == "virtualMachines"
            && restrictions("Location").next().is_none()
            && (2..100_000).contains(&cpus)
            && (3.5..1e6).contains(&gibibytes)
            // Confidential machines need other images, and Azure has retired these two isolated sizes.
            && !matches!(parts.letters.as_str(), "DC" | "EC")
            && !matches!(name, "Standard_E64i_v3" | "Standard_E64is_v3");
        if !is_usable {
            return None;
        }

        let barred: Vec<_> = restrictions("Zone").flat_map(|it| items(&it["restrictionInfo"]["zones"])).collect();
        let has_ultra = |zone: &str| {
            items(&here["zoneDetails"]).any(|detail| {
                items(&detail["name"]).chain(items(&detail["Name"])).any(|name| name == zone)
                    && capabilities(detail).get("UltraSSDAvailable") == Some(&"True")
            })
        };
        let zones: BTreeSet<_> = items(&here["zones"]).filter(|zone| !barred.contains(zone)).map(text).collect();
        // Older sizes do not say, and have no NVMe disk.
        let places = can.get("SupportedEphemeralOSDiskPlacements").unwrap_or(&"CacheDisk,ResourceDisk");
        let mebibytes = |key| number(key).map(|count| count.saturating_mul(1 << 20));
        let disks = [
            ("NvmeDisk", mebibytes("NvmeDiskSizeInMiB")),
            ("CacheDisk", number("CachedDiskBytes")),
            ("ResourceDisk", mebibytes("MaxResourceVolumeMB")),
        ];
        let disks = disks.into_iter().filter(|(place, _)| flag("EphemeralOSDiskSupported") && places.contains(place));
        let generations = can.get("HyperVGenerations").unwrap_or(&"V1").to_string();
        Some(Self {
            name: name.into(),
            quota_family: text(&sku["family"]).into(),
            cpus,
            gibibytes,
            gpu: match number("GPUs") {
                Some(count) => Some(parts.gpu(count)?),
                None => None,
            },
            parts,
            is_arm: can.get("CpuArchitectureType").is_some_and(|kind| kind.eq_ignore_ascii_case("arm64")),
            zones: zones.into_iter().map(|zone| (zone.to_owned(), has_ultra(zone))).collect(),
            regional_ultra_ssd: flag("UltraSSDAvailable"),
            spot: flag("LowPriorityCapable"),
            premium_storage: flag("PremiumIO"),
            accelerated_networking: flag("AcceleratedNetworkingEnabled"),
            encryption_at_host: flag("EncryptionAtHostSupported"),
            trusted_launch: generations.contains("V2") && !flag("TrustedLaunchDisabled"),
            generations,
            data_disks: number("MaxDataDiskCount").and_then(|count| count.try_into().ok()),
            ephemeral: disks.filter_map(|(place, bytes)| Some((place, bytes?))).collect(),
        })
    }

    pub fn architecture(&self) -> &'static str {
        if self.is_arm { "arm64" } else { "amd64" }
    }

    /// The ID of the first of a class's images that it can boot.
    pub fn image_in<'a>(&self, class: &'a Class) -> Option<&'a str> {
        let boots = |image: ImageName| {
            image.architecture() == self.architecture() && self.generations.contains(image.generation())
        };
        class.status.images.iter().map(|image| image.id.as_str()).find(|id| ImageName::parse(id).is_some_and(boots))
    }

    pub fn suits(&self, class: &Class) -> bool {
        let is_supported = |gpu: Gpu| {
            (gpu.is_nvidia || !class.installs_gpu_driver())
                && match class.distro() {
                    Distro::AzureLinux2 => gpu.azure_linux == Some(2),
                    Distro::AzureLinux3 => gpu.azure_linux.is_some(),
                    _ => true,
                }
        };
        self.gpu.is_none_or(is_supported)
            && (self.encryption_at_host || !class.encrypts_at_host())
            && (self.trusted_launch || !class.is_trusted_launch())
            && (self.cpus >= 4 || !class.has_local_dns())
            && !(self.is_arm && class.streams_artifacts())
    }

    /// Where the class's OS disk goes if it can be ephemeral.
    pub fn ephemeral_placement(&self, class: &Class) -> Option<&'static str> {
        // Azure takes `osDiskSizeGB` as GiB, and keeps one more for Trusted Launch's state.
        let needed = (i64::from(class.spec.os_disk_size_gb) + i64::from(class.is_trusted_launch())) << 30;
        self.ephemeral.iter().find(|(_, bytes)| *bytes >= needed).map(|(place, _)| *place)
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;
    use crate::class::tests::class;

    fn sku(name: &str, cpus: i64, more: &[(&str, &str)]) -> Value {
        let (cpus, memory) = (cpus.to_string(), (cpus * 4).to_string());
        let usual =
            [("vCPUs", &*cpus), ("MemoryGB", &memory), ("HyperVGenerations", "V1,V2"), ("LowPriorityCapable", "True")];
        let capabilities: Vec<_> =
            usual.iter().chain(more).map(|(name, value)| json!({"name": name, "value": value})).collect();
        let ultra =
            json!({"Name": ["2"], "name": null, "capabilities": [{"name": "UltraSSDAvailable", "value": "True"}]});
        json!({
            "resourceType": "virtualMachines", "name": name, "family": format!("family{}", &name[9..10]),
            "capabilities": capabilities, "restrictions": null,
            "locationInfo": [{"location": "EastUS", "zones": ["3", "1", "2"], "zoneDetails": [ultra]}],
        })
    }

    /// With 4 GiB a vCPU, in a quota family named for its first letter.
    pub fn size(name: &str, cpus: i64, more: &[(&str, &str)]) -> Size {
        Size::read(&sku(name, cpus, more), "eastus").unwrap()
    }

    #[test]
    fn names_give_series_and_accelerators() {
        let parts = |name| NameParts::parse(name).map(|parts| (parts.series(), parts.accelerator));
        assert_eq!(parts("Standard_D4pls_v6"), Some(("Dpls_v6".into(), None)));
        assert_eq!(parts("Standard_F4s"), Some(("Fs".into(), None)));
        assert_eq!(parts("Standard_ND128isr_NDR_GB200_v6"), Some(("NDisr_v6".into(), Some("GB200".into()))));
        assert_eq!(["Standard_E8-2s_v5", "Basic_A2", "Standard_", "Standard_D"].map(parts), [None, None, None, None]);
    }

    #[test]
    fn what_cannot_be_a_node_is_left_out() {
        let mut barred = sku("Standard_D2s_v5", 2, &[]);
        barred["restrictions"] = json!([{"type": "Location", "values": ["eastus"]}]);
        let others = [
            sku("Standard_B1ms", 1, &[]),
            sku("Standard_DC2s_v3", 2, &[]),
            sku("Standard_NV4as_v4", 4, &[("GPUs", "1")]),
        ];
        for sku in others.into_iter().chain([barred, json!({}), sku("Standard_D2s_v5", 2, &[("MemoryGB", "NaN")])]) {
            assert_eq!(Size::read(&sku, "eastus"), None);
        }
    }

    #[test]
    fn restricted_zones_are_left_out() {
        let mut sku = sku("Standard_D2s_v5", 2, &[]);
        sku["restrictions"] = json!([{"type": "Zone", "values": ["eastus"], "restrictionInfo": {"zones": ["1"]}}]);
        assert_eq!(Size::read(&sku, "eastus").unwrap().zones, [("2".into(), true), ("3".into(), false)]);
    }

    #[test]
    fn a_class_narrows_the_sizes() {
        let gpu = |name| size(name, 4, &[("GPUs", "1")]);
        let (amd, old) = (gpu("Standard_NV4ads_V710_v5"), gpu("Standard_NV12s_v3"));
        let first = size("Standard_D2_v2", 2, &[("HyperVGenerations", "V1")]);
        assert!(!amd.suits(&class(json!({}))) && amd.suits(&class(json!({"gpu": {"mode": "None"}}))));
        assert!(old.suits(&class(json!({}))) && !old.suits(&class(json!({"imageFamily": "AzureLinux"}))));
        assert!(first.suits(&class(json!({}))));
        assert!(!first.suits(&class(json!({"security": {"trustedLaunch": {"vtpm": true}}}))));
        assert!(!first.suits(&class(json!({"security": {"encryptionAtHost": true}}))));
    }

    #[test]
    fn an_os_disk_goes_on_the_first_supported_disk_that_has_its_gibibytes() {
        let placement = |places, spec| {
            let disks = [
                ("EphemeralOSDiskSupported", "True"),
                ("SupportedEphemeralOSDiskPlacements", places),
                ("CachedDiskBytes", "80530636800"),
                ("MaxResourceVolumeMB", "153600"),
            ];
            size("Standard_D4s_v3", 4, &disks).ephemeral_placement(&class(spec))
        };
        let (both, disk) = ("ResourceDisk,CacheDisk", |size| json!({"osDiskSizeGB": size}));
        let expected = [Some("CacheDisk"), Some("ResourceDisk"), Some("ResourceDisk"), None];
        assert_eq!([75, 80, 150, 160].map(|size| placement(both, disk(size))), expected);
        assert_eq!(placement("ResourceDisk", disk(30)), Some("ResourceDisk"));
        assert_eq!(placement(both, json!({"osDiskSizeGB": 150, "security": {"trustedLaunch": {"vtpm": true}}})), None);
    }
}
