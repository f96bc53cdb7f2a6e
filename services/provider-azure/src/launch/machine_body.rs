//! A machine as AKS takes it.

use serde_json::{Value, json};
use tenon_model::{duration, keys};

use super::purchase::Purchase;
use crate::args::Settings;
use crate::arm::pruned;
use crate::class::{Class, Distro, ImageName, mebibytes};
use crate::crd::{DnsOverride, Kubelet, LinuxOsConfig};
use crate::names::{label, tag};

/// AKS sets these itself, and refuses them from others.
const RESERVED_LABELS: [&str; 5] = ["agentpool", "storageprofile", "storagetier", "accelerator", keys::INSTANCE_TYPE];

pub fn body(settings: &Settings, purchase: &Purchase) -> Value {
    let Purchase { order, class, size, image, .. } = purchase;
    let (spec, distro) = (&class.spec, class.distro());
    let mut labels = purchase.node_labels();
    labels.retain(|key, _| !key.starts_with(label::AKS_PREFIX) && !RESERVED_LABELS.contains(&key.as_str()));
    let mut tags = purchase.tags(settings);
    tags.insert(tag::MACHINE_CLAIM.into(), order.name.clone());
    let os_sku = match distro {
        Distro::Ubuntu2204 if !class.is_fips() || spec.image_family != "Ubuntu" => "Ubuntu2204",
        Distro::Ubuntu2404 => "Ubuntu2404",
        other => other.os(),
    };
    pruned(json!({
        "zones": purchase.zones(),
        "properties": {
            // The specification calls it read-only, but AKS takes it, and its own choice would count as drift.
            "nodeImageVersion": ImageName::parse(image).map(|it| format!("AKS{}-{}-{}", distro.os(), it.definition, it.version)),
            "priority": if purchase.is_spot() { "Spot" } else { "Regular" },
            "mode": if purchase.is(label::MODE, "system") { "System" } else { "User" },
            "tags": tags,
            "network": {"vnetSubnetID": spec.vnet_subnet_id},
            "hardware": {
                "vmSize": size.name,
                "ultraSsdEnabled": purchase.is(label::ULTRA_SSD, "true"),
                "gpuProfile": size.gpu.map(|_| json!({"driver": if class.installs_gpu_driver() { "Install" } else { "None" }})),
            },
            "operatingSystem": {
                "osType": "Linux",
                "osSKU": os_sku,
                "osDiskSizeGB": spec.os_disk_size_gb,
                "osDiskType": if size.ephemeral_placement(class).is_some() { "Ephemeral" } else { "Managed" },
                "enableFIPS": class.is_fips(),
                "linuxProfile": spec.linux_os_config.as_ref().map(|config| json!({"linuxOSConfig": linux(config)})),
            },
            "kubernetes": {
                "orchestratorVersion": class.status.kubernetes_version,
                "maxPods": class.max_pods(settings),
                "nodeLabels": labels,
                // AKS would put back any of `nodeTaints` that is removed.
                "nodeInitializationTaints": purchase.taints(),
                "kubeletConfig": spec.kubelet.as_ref().map(kubelet),
                "artifactStreamingProfile": class.streams_artifacts().then(|| json!({"enabled": true})),
            },
            "security": {
                "sshAccess": "LocalUser",
                "enableEncryptionAtHost": class.encrypts_at_host(),
                "enableVTPM": class.has_vtpm(),
                "enableSecureBoot": class.has_secure_boot(),
            },
            "localDNSProfile": local_dns(class),
        },
    }))
}

fn kubelet(kubelet: &Kubelet) -> Value {
    json!({
        "cpuManagerPolicy": kubelet.cpu_manager_policy,
        "cpuCfsQuota": kubelet.cpu_cfs_quota,
        "cpuCfsQuotaPeriod": kubelet.cpu_cfs_quota_period,
        "imageGcHighThreshold": kubelet.image_gc_high,
        "imageGcLowThreshold": kubelet.image_gc_low,
        "topologyManagerPolicy": kubelet.topology_manager_policy,
        "allowedUnsafeSysctls": kubelet.allowed_unsafe_sysctls,
        "containerLogMaxSizeMB": mebibytes(&kubelet.container_log_max_size),
        "containerLogMaxFiles": kubelet.container_log_max_files,
        "podMaxPids": kubelet.pod_pids_limit.map(|limit| limit.clamp(-1, i32::MAX.into())),
        "failSwapOn": kubelet.fail_swap_on,
    })
}

fn linux(config: &LinuxOsConfig) -> Value {
    let arm_name = |name: &str| {
        let spellings =
            [("IPv4", "Ipv4"), ("IPLocal", "IpLocal"), ("TCP", "Tcp"), ("KeepaliveIntvl", "keepaliveIntvl")];
        spellings.iter().fold(name.to_owned(), |name, (ours, theirs)| name.replace(ours, theirs))
    };
    let sysctls = json!(config.sysctls);
    json!({
        "swapFileSizeMB": config.swap_file_size.as_deref().and_then(mebibytes),
        "transparentHugePageEnabled": config.transparent_huge_page_enabled,
        "transparentHugePageDefrag": config.transparent_huge_page_defrag,
        "sysctls": sysctls.as_object().map(|all| all.iter().map(|(name, value)| (arm_name(name), value.clone())).collect::<Value>()),
    })
}

fn local_dns(class: &Class) -> Option<Value> {
    let dns = class.spec.local_dns.as_ref()?;
    let seconds =
        |text: &str| duration::parse(text).map_or(i32::MAX, |time| time.as_secs().try_into().unwrap_or(i32::MAX));
    let zone = |it: &DnsOverride| {
        let settings = json!({
            "queryLogging": it.query_logging,
            "protocol": it.protocol,
            "forwardDestination": it.forward_destination,
            "forwardPolicy": it.forward_policy,
            "maxConcurrent": it.max_concurrent,
            "cacheDurationInSeconds": seconds(&it.cache_duration),
            "serveStaleDurationInSeconds": seconds(&it.serve_stale_duration),
            "serveStale": it.serve_stale,
        });
        (it.zone.clone(), settings)
    };
    let [vnet, kube] = [&dns.vnet_overrides, &dns.kube_overrides].map(|list| list.iter().map(zone).collect::<Value>());
    // Never Preferred, under which AKS might decide otherwise than the status says.
    let mode = if class.has_local_dns() { "Required" } else { "Disabled" };
    Some(json!({"mode": mode, "vnetDNSOverrides": vnet, "kubeDNSOverrides": kube}))
}
