//! How the kubelet of a VM is started.

use std::collections::BTreeMap;

use tenon_model::{Labels, quantity};

use super::purchase::Purchase;
use crate::args::Settings;
use crate::catalog::types;
use crate::class::{Distro, Version};
use crate::names::{Subnet, label};
use crate::network::Network;

/// Every node image has it.
pub const PAUSE_IMAGE: &str = "mcr.microsoft.com/oss/kubernetes/pause:3.6";
const CLOUD_CONFIG: &str = "/etc/kubernetes/azure.json";

/// Where the image's scripts put what the kubelet reads.
const FILES: [(&str, &str); 6] = [
    ("kubeconfig", "/var/lib/kubelet/kubeconfig"),
    ("client-ca-file", "/etc/kubernetes/certs/ca.crt"),
    ("tls-cert-file", "/etc/kubernetes/certs/kubeletserver.crt"),
    ("tls-private-key-file", "/etc/kubernetes/certs/kubeletserver.key"),
    ("pod-manifest-path", "/etc/kubernetes/manifests"),
    ("resolv-conf", "/run/systemd/resolve/resolv.conf"),
];

/// Without these, flags default to an API that is open to all and a certificate that runs out.
const HARDENING: [(&str, &str); 7] = [
    ("anonymous-auth", "false"),
    ("authentication-token-webhook", "true"),
    ("authorization-mode", "Webhook"),
    ("read-only-port", "0"),
    ("rotate-certificates", "true"),
    ("protect-kernel-defaults", "true"),
    ("tls-min-version", "VersionTLS12"),
];

/// Forward secrecy and authenticated encryption.
fn cipher_suites() -> String {
    let ciphers = ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305"];
    ["RSA", "ECDSA"].map(|key| ciphers.map(|cipher| format!("TLS_ECDHE_{key}_WITH_{cipher}")).join(",")).join(",")
}

/// The release of the plugin that gets registry credentials. Older kubelets have it built in.
pub fn credential_provider(version: Version) -> Option<&'static str> {
    match version.1 {
        ..30 => None,
        30 => Some("1.30.12"),
        31 => Some("1.31.6"),
        32 => Some("1.32.5"),
        _ => Some("1.33.0"),
    }
}

/// By name, without the dashes. What is not here has the kubelet's default.
pub fn flags(settings: &Settings, purchase: &Purchase, version: Version) -> BTreeMap<&'static str, String> {
    let kept = types::reserved(settings, purchase.class, purchase.size);
    let memory = quantity::format("memory", kept.mebibytes << 20);
    let dns = [&settings.dns_service_ip, &purchase.order.cluster.dns_address].into_iter().find(|it| !it.is_empty());
    // A threshold that this flag leaves out is zero, not its default.
    let eviction = format!("memory.available<{}Mi,nodefs.available<10%,nodefs.inodesFree<5%", kept.eviction_mebibytes);
    let (minor, has_plugin) = (version.1, credential_provider(version).is_some());
    let when = |applies: bool, value: &str| applies.then(|| value.to_owned());
    let mut flags = vec![
        ("cloud-provider", Some("external".into())),
        ("cluster-domain", Some("cluster.local".into())),
        ("cluster-dns", Some(dns.map_or("10.0.0.10", String::as_str).into())),
        ("event-qps", Some("0".into())),
        ("tls-cipher-suites", Some(cipher_suites())),
        ("max-pods", Some(purchase.class.max_pods(settings).to_string())),
        ("kube-reserved", Some(format!("cpu={}m,memory={memory}", kept.millicores))),
        ("eviction-hard", Some(eviction)),
        ("register-with-taints", Some(purchase.taints().join(","))),
        ("keep-terminated-pod-volumes", when(minor < 31, "false")),
        ("cloud-config", when(minor < 34, CLOUD_CONFIG)),
        ("pod-infra-container-image", when(minor < 35, PAUSE_IMAGE)),
        ("image-credential-provider-config", when(has_plugin, "/var/lib/kubelet/credential-provider-config.yaml")),
        ("image-credential-provider-bin-dir", when(has_plugin, "/var/lib/kubelet/credential-provider")),
        ("feature-gates", when(!has_plugin, "DisableKubeletCloudCredentialProviders=false")),
        ("azure-container-registry-config", when(!has_plugin, CLOUD_CONFIG)),
    ];
    if let Some(kubelet) = &purchase.class.spec.kubelet {
        let sysctls = kubelet.allowed_unsafe_sysctls.as_ref().filter(|names| !names.is_empty());
        flags.extend([
            ("cpu-manager-policy", Some(kubelet.cpu_manager_policy.clone())),
            ("cpu-cfs-quota", Some(kubelet.cpu_cfs_quota.to_string())),
            ("topology-manager-policy", Some(kubelet.topology_manager_policy.clone())),
            // The CRD allows a K, which the kubelet would refuse.
            ("container-log-max-size", Some(kubelet.container_log_max_size.replace('K', "k").replace("ki", "Ki"))),
            ("container-log-max-files", Some(kubelet.container_log_max_files.to_string())),
            ("image-gc-high-threshold", kubelet.image_gc_high.map(|percent| percent.to_string())),
            ("image-gc-low-threshold", kubelet.image_gc_low.map(|percent| percent.to_string())),
            ("pod-max-pids", kubelet.pod_pids_limit.map(|limit| limit.to_string())),
            ("allowed-unsafe-sysctls", sysctls.map(|names| names.join(","))),
        ]);
    }
    let fixed = FILES.into_iter().chain(HARDENING).map(|(name, value)| (name, value.to_owned()));
    fixed.chain(flags.into_iter().filter_map(|(name, value)| Some((name, value?)))).collect()
}

/// With those by which AKS's DaemonSets and its network find a node.
pub fn labels(
    settings: &Settings,
    purchase: &Purchase,
    subnet: &Subnet,
    network: &Network,
    version: Version,
) -> Labels {
    let (class, overlay) = (purchase.class, settings.is_overlay());
    let effective =
        if class.distro() == Distro::Ubuntu2004 { "Ubuntu".into() } else { format!("{:?}", class.distro()) };
    let aks = [
        ("role", true, "agent"),
        ("kubelet-identity-client-id", true, &settings.kubelet_identity_client_id),
        ("os-sku-requested", true, &class.spec.image_family),
        ("os-sku-effective", true, &effective),
        ("localdns-state", true, "disabled"),
        ("ebpf-dataplane", settings.network_dataplane == "cilium", "cilium"),
        ("azure-cni-overlay", overlay, "true"),
        ("podnetwork-type", overlay, "overlay"),
        ("network-subnet", overlay, &subnet.name),
        ("nodenetwork-vnetguid", overlay, &network.vnet_guid),
        ("network-stateless-cni", overlay, if version >= Version(1, 34, 0) { "true" } else { "false" }),
    ];
    let aks = aks.into_iter().filter(|(_, applies, _)| *applies);
    aks.map(|(name, _, value)| (format!("{}{name}", label::AKS_PREFIX), value.to_owned()))
        .chain(purchase.node_labels())
        .collect()
}
