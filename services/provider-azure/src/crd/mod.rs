//! AKSNodeClass. The doc comments on its fields are what `kubectl explain` shows.

mod dns;
mod os;

use std::collections::BTreeMap;

pub use dns::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
pub use os::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_k8s::crds::Condition;
use tenon_k8s::crds::schema::rule;

const SUBNET_ID: &str = r"(?i)^/subscriptions/[^/]+/resourceGroups/[-a-z0-9_().]{0,89}[-a-z0-9_()]/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$";

/// The definition of AKSNodeClass. Its two versions have the same fields, so they need no conversion.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = tenon_k8s::crds::tidy(AksNodeClass::crd());
    let versions = &mut crd.spec.versions;
    for schema in versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        schema.required = None;
    }
    let mut old = versions[0].clone();
    (old.name, old.storage, old.deprecated) = ("v1alpha2".into(), false, Some(true));
    old.deprecation_warning = Some("karpenter.azure.com/v1alpha2 is deprecated; use v1beta1".into());
    versions.insert(0, old);
    crd
}

/// What the nodes look like.
#[derive(CustomResource, Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.azure.com",
    version = "v1beta1",
    kind = "AKSNodeClass",
    root = "AksNodeClass",
    plural = "aksnodeclasses",
    shortname = "aksnc",
    shortname = "aksncs",
    category = "karpenter",
    category = "nap",
    status = "Status",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "ImageFamily", "type": "string", "jsonPath": ".spec.imageFamily", "priority": 1}"#,
    doc = "An AKSNodeClass holds the settings of a pool's nodes that are particular to Azure."
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = spec_rules()))]
pub struct Spec {
    /// The nodes' subnet, which must be in the cluster's virtual network. Absent for the cluster's own.
    #[serde(rename = "vnetSubnetID")]
    #[schemars(pattern(SUBNET_ID))]
    pub vnet_subnet_id: Option<String>,
    /// The size of the OS disk. It is ephemeral on the sizes that have room for it.
    #[serde(rename = "osDiskSizeGB", default = "default_disk_size")]
    #[schemars(range(min = 30, max = 2048))]
    pub os_disk_size_gb: i32,
    /// The operating system. Ubuntu follows the version that AKS prefers.
    #[serde(default = "default_family")]
    #[schemars(extend("enum" = ["Ubuntu", "Ubuntu2204", "Ubuntu2404", "AzureLinux"]))]
    pub image_family: String,
    /// Whether to use images whose cryptography is validated under FIPS 140.
    #[schemars(extend("enum" = ["FIPS", "Disabled"]))]
    pub fips_mode: Option<String>,
    /// Tags for the nodes' resources. A change is applied to running nodes, and replaces none.
    #[schemars(extend("x-kubernetes-validations" = [
        rule("self.all(k, size(k) <= 512)", "a tag's key may have at most 512 characters"),
        rule("self.all(k, !k.matches('[<>%&?]'))", "a tag's key may not hold < > % & or ?"),
        rule(r"self.all(k, !k.contains('\\'))", "a tag's key may not hold a backslash"),
        rule("self.all(k, size(self[k]) <= 256)", "a tag's value may have at most 256 characters"),
    ]))]
    pub tags: Option<BTreeMap<String, String>>,
    /// The most pods on a node. Absent for 30 where pods take addresses from the subnet, and 250 elsewhere.
    #[schemars(range(min = 10, max = 250))]
    pub max_pods: Option<i32>,
    pub kubelet: Option<Kubelet>,
    pub security: Option<Security>,
    pub gpu: Option<Gpu>,
    pub artifact_streaming: Option<ArtifactStreaming>,
    #[serde(rename = "linuxOSConfig")]
    pub linux_os_config: Option<LinuxOsConfig>,
    #[serde(rename = "localDNS")]
    pub local_dns: Option<LocalDns>,
}

fn default_disk_size() -> i32 {
    128
}

fn default_family() -> String {
    "Ubuntu".into()
}

fn default_gpu_mode() -> String {
    "Driver".into()
}

fn spec_rules() -> Vec<Value> {
    let fips_on = |family| format!("has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == '{family}'");
    let on = |field| format!("has(self.security.trustedLaunch.{field}) && self.security.trustedLaunch.{field}");
    let trusted =
        format!("(has(self.security) && has(self.security.trustedLaunch) && ({} || {}))", on("vtpm"), on("secureBoot"));
    let swaps = "has(self.linuxOSConfig) && has(self.linuxOSConfig.swapFileSize)";
    vec![
        rule(&format!("!({})", fips_on("Ubuntu2404")), "Ubuntu2404 has no FIPS image"),
        rule(&format!("!({}) || {trusted}", fips_on("Ubuntu2204")), "FIPS on Ubuntu2204 needs security.trustedLaunch"),
        rule(
            &format!("!({} && {trusted})", fips_on("AzureLinux")),
            "FIPS on AzureLinux cannot have security.trustedLaunch",
        ),
        rule(
            &format!("!({swaps}) || (has(self.kubelet) && has(self.kubelet.failSwapOn) && !self.kubelet.failSwapOn)"),
            "linuxOSConfig.swapFileSize needs kubelet.failSwapOn: false",
        ),
    ]
}

/// Protection of the machines.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    /// Encrypt temporary disks and caches on the host. Only sizes that can are used.
    pub encryption_at_host: Option<bool>,
    pub trusted_launch: Option<TrustedLaunch>,
}

/// Either setting turns Trusted Launch on, which needs a size of generation 2.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrustedLaunch {
    /// Give the machine a virtual TPM.
    pub vtpm: Option<bool>,
    /// Boot only signed systems and drivers.
    pub secure_boot: Option<bool>,
}

/// For sizes with GPUs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Gpu {
    /// Driver installs NVIDIA's driver, and leaves out other makers' GPUs. None leaves drivers to you.
    #[serde(default = "default_gpu_mode")]
    #[schemars(extend("enum" = ["Driver", "None"]))]
    pub mode: String,
}

/// Starting containers before their images are wholly pulled.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ArtifactStreaming {
    /// Only amd64 sizes are used if so.
    pub enabled: Option<bool>,
}

/// What the class resolves to.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The images for new nodes. A size gets the first that suits it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// The version of new nodes. It never goes down.
    pub kubernetes_version: Option<String>,
    /// Whether new nodes run LocalDNS.
    #[serde(rename = "localDNSState")]
    #[schemars(extend("enum" = ["Enabled", "Disabled"]))]
    pub local_dns_state: Option<String>,
    /// Ready is true when all the others are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    /// The ID of a version in a gallery.
    pub id: String,
    /// The sizes that can boot it.
    pub requirements: Vec<ImageRequirement>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ImageRequirement {
    /// A label's key.
    pub key: String,
    /// How its value relates to `values`.
    pub operator: String,
    /// The values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Vec<String>,
}
