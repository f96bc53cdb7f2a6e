//! What an EC2NodeClass changes of a type.

use anyhow::{Result, ensure};
use serde_json::Value;
use tenon_model::{EPHEMERAL_STORAGE, Labels, PODS, Resources, quantity};

use crate::eks::{self, WINDOWS_PODS};

const DEFAULT_DISK: i64 = 20 << 30;
const NO_EXPRESSIONS: &str = "is no plain amount, and only the AWS provider works out expressions: use --from-cloud";

pub struct Class<'a> {
    object: &'a Value,
    /// In lower case, and perhaps with a version.
    family: String,
    /// `kubeReserved`, `systemReserved` and `evictionHard`.
    reserved: [Labels; 3],
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl<'a> Class<'a> {
    pub fn read(object: &'a Value) -> Result<Self> {
        let (spec, kubelet) = (&object["spec"], &object["spec"]["kubelet"]);
        let alias = || items(&spec["amiSelectorTerms"]).find_map(|term| term["alias"].as_str());
        for field in ["maxPods", "podsPerCore"] {
            ensure!(
                kubelet[field].is_null() || kubelet[field].is_u64(),
                "spec.kubelet.{field}: {} {NO_EXPRESSIONS}",
                kubelet[field]
            );
        }
        let mut reserved: [Labels; 3] = Default::default();
        for (field, amounts) in ["kubeReserved", "systemReserved", "evictionHard"].into_iter().zip(&mut reserved) {
            for (name, value) in kubelet[field].as_object().into_iter().flatten() {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                ensure!(
                    quantity::parse(name, text.trim_end_matches('%')).is_ok(),
                    "spec.kubelet.{field}.{name}: {value} {NO_EXPRESSIONS}"
                );
                amounts.insert(name.clone(), text);
            }
        }
        Ok(Self {
            object,
            family: spec["amiFamily"].as_str().or_else(alias).unwrap_or_default().to_lowercase(),
            reserved,
        })
    }

    pub fn is_windows(&self) -> bool {
        self.family.starts_with("windows")
    }

    fn is_bottlerocket(&self) -> bool {
        self.family.starts_with("bottlerocket")
    }

    pub fn pods(&self, addressable: i64, vcpus: i64) -> i64 {
        let kubelet = &self.object["spec"]["kubelet"];
        let pods = kubelet["maxPods"].as_i64().unwrap_or(if self.is_windows() { WINDOWS_PODS } else { addressable });
        let per_core = kubelet["podsPerCore"].as_i64().filter(|each| *each > 0 && !self.is_bottlerocket());
        per_core.map_or(pods, |each| pods.min(each.saturating_mul(vcpus)))
    }

    pub fn storage(&self, nvme_gb: i64) -> i64 {
        let spec = &self.object["spec"];
        let root = items(&spec["blockDeviceMappings"])
            .find(|disk| disk["rootVolume"] == true)
            .or(items(&spec["blockDeviceMappings"]).last());
        let size = root.and_then(|disk| quantity::parse(EPHEMERAL_STORAGE, disk["ebs"]["volumeSize"].as_str()?).ok());
        if spec["instanceStorePolicy"] == "RAID0" && nvme_gb > 0 {
            nvme_gb * 1_000_000_000
        } else {
            size.unwrap_or(DEFAULT_DISK)
        }
    }

    /// Amazon Linux keeps memory for as many pods as are `addressable`, whatever the kubelet's limit.
    pub fn allocatable(&self, capacity: &Resources, addressable: i64) -> Resources {
        let pods = if self.is_windows() || self.is_bottlerocket() { capacity.get(PODS) } else { addressable };
        eks::allocatable(capacity, pods, self.reserved.each_ref())
    }

    /// Whether it may launch in a zone, and that zone's ID. A class with no status may launch anywhere.
    pub fn zone(&self, name: &str) -> (bool, Option<&'a str>) {
        let subnets = &self.object["status"]["subnets"];
        let own = items(subnets).find(|subnet| subnet["zone"] == name);
        (own.is_some() || items(subnets).next().is_none(), own.and_then(|subnet| subnet["zoneID"].as_str()))
    }
}
