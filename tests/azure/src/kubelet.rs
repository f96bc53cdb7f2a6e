//! What a machine or a VM registers once it has booted, by what was asked of Azure and not by what the provider predicts.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tenon_model::{CPU, EPHEMERAL_STORAGE, Labels, MEMORY, PODS, Resources, Taint, keys};
use tenon_tests::kubelets::Machine;

use crate::market::capability;
use crate::{LOCATION, State, provider_id, text};

const MEBIBYTE: i64 = 1 << 20;

fn pairs(text: &str, separator: char) -> Labels {
    text.split(separator)
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn taint(text: &str) -> Taint {
    let (name, effect) = text.rsplit_once(':').unwrap();
    let (key, value) = name.split_once('=').unwrap_or((name, ""));
    Taint { key: key.into(), value: value.into(), effect: effect.parse().unwrap() }
}

impl State {
    /// The script that a VM was given.
    pub fn script(&self, vm: &str) -> String {
        String::from_utf8(BASE64_STANDARD.decode(&self.custom_data[vm]).unwrap()).unwrap()
    }
}

/// `None` if it cannot join.
pub fn boot(state: &State, resource: &Value) -> Option<Machine> {
    let properties = &resource["properties"];
    let name = properties["resourceId"].as_str().unwrap_or(text(&resource["id"])).rsplit('/').next()?;
    let size = properties["hardware"].get("vmSize").unwrap_or(&properties["hardwareProfile"]["vmSize"]);
    let sku = state.sku(size)?;
    let [cpus, gibibytes] = ["vCPUs", "MemoryGB"].map(|name| capability(sku, name).parse::<i64>().unwrap());

    let (mut labels, taints, pods, reserved): (Labels, Vec<_>, i64, Resources) = if let Some(kubernetes) =
        properties.get("kubernetes")
    {
        let taints = kubernetes["nodeInitializationTaints"].as_array().into_iter().flatten().map(|it| taint(text(it)));
        let pods = kubernetes["maxPods"].as_i64().unwrap_or(250);
        let memory = ((20 * pods + 50).min(gibibytes * 256) + 100) * MEBIBYTE;
        let labels = serde_json::from_value(kubernetes["nodeLabels"].clone()).unwrap_or_default();
        (labels, taints.collect(), pods, Resources::from_iter([(CPU, 100), (MEMORY, memory)]))
    } else {
        let script = state.script(name);
        let lines = script.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('='));
        let variables: BTreeMap<_, _> = lines.map(|(name, value)| (name, value.trim_matches('\''))).collect();
        if *variables.get("TLS_BOOTSTRAP_TOKEN")? != state.bootstrap_token || variables["KUBE_CA_CRT"].is_empty() {
            return None;
        }
        let flags = pairs(variables["KUBELET_FLAGS"], ' ');
        let mut reserved: Resources = flags["--kube-reserved"].parse().unwrap();
        let memory = flags["--eviction-hard"].split(',').find_map(|signal| signal.strip_prefix("memory.available<"))?;
        reserved.add(&format!("memory={memory}").parse().unwrap());
        let taints = flags["--register-with-taints"].split(',').map(taint).collect();
        (pairs(variables["KUBELET_NODE_LABELS"], ','), taints, flags["--max-pods"].parse().unwrap(), reserved)
    };

    let zone = resource["zones"][0].as_str().map_or("0".into(), |zone| format!("{LOCATION}-{zone}"));
    let arch = if capability(sku, "CpuArchitectureType") == "Arm64" { "arm64" } else { "amd64" };
    let own = [
        (keys::ZONE, &*zone),
        (keys::REGION, LOCATION),
        (keys::INSTANCE_TYPE, text(size)),
        (keys::ARCH, arch),
        (keys::OS, "linux"),
    ];
    labels.extend(own.map(|(key, value)| (key.into(), value.into())));
    let memory = gibibytes * 1024 * MEBIBYTE / 100 * 96;
    let capacity =
        Resources::from_iter([(CPU, cpus * 1000), (MEMORY, memory), (PODS, pods), (EPHEMERAL_STORAGE, 120 << 30)]);
    let mut allocatable = capacity.clone();
    allocatable.subtract(&reserved);
    Some(Machine { name: name.into(), provider_id: provider_id(name), labels, taints, capacity, allocatable })
}
