//! The kubelet's settings, under the names of its own configuration file.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use tenon_k8s::crds::schema::{QUANTITY, rule};

pub type Amounts = BTreeMap<String, String>;

pub const LONGEST_EXPRESSION: usize = 512;
const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
        "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent",
    ),
    rule(
        "!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)",
        "each signal of evictionSoft needs an evictionSoftGracePeriod",
    ),
    rule(
        "!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)",
        "each signal of evictionSoftGracePeriod needs an evictionSoft",
    ),
]))]
pub struct Kubelet {
    /// The DNS servers that pods use. The default is the address of the kube-dns Service.
    #[serde(default, rename = "clusterDNS", skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node, or a CEL expression for that. The default is what its network interfaces can address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "pod_limit")]
    pub max_pods: Option<IntOrString>,
    /// The most pods for each vCPU. Bottlerocket ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    /// What is kept for the operating system, as quantities or CEL expressions.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(schema_with = "reserved")]
    pub system_reserved: Amounts,
    /// What is kept for the kubelet and the container runtime, as quantities or CEL expressions.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(schema_with = "reserved")]
    pub kube_reserved: Amounts,
    /// By signal, the quantity or percentage below which pods are evicted at once.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(schema_with = "thresholds")]
    pub eviction_hard: Amounts,
    /// By signal, the quantity or percentage below which pods are evicted after a grace period.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(schema_with = "thresholds")]
    pub eviction_soft: Amounts,
    /// By signal, that grace period.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    #[schemars(schema_with = "periods")]
    pub eviction_soft_grace_period: Amounts,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// The disk usage at which unused images start to be removed.
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// The disk usage at which that stops.
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub further: BTreeMap<String, serde_json::Value>,
}

impl Kubelet {
    /// `None` also for an expression.
    pub fn pod_limit(&self) -> Option<i32> {
        if let Some(IntOrString::Int(pods)) = self.max_pods { Some(pods) } else { None }
    }
}

fn pod_limit(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0, "maxLength": LONGEST_EXPRESSION})
}

fn map_of(keys: &[&str], pattern: &str) -> Schema {
    let allowed = rule(&format!("self.all(k, k in {keys:?})"), &format!("the keys can be {}", keys.join(", ")));
    json_schema!({
        "type": "object",
        "additionalProperties": {"type": "string", "pattern": pattern},
        "maxProperties": keys.len(),
        "x-kubernetes-validations": [allowed],
    })
}

fn unsigned_quantity() -> String {
    QUANTITY.replacen(r"(\+|-)?", r"\+?", 1)
}

fn reserved(_: &mut SchemaGenerator) -> Schema {
    map_of(&RESERVABLE, &format!("^[^-][\\s\\S]{{0,{}}}$", LONGEST_EXPRESSION - 1))
}

fn thresholds(_: &mut SchemaGenerator) -> Schema {
    map_of(&SIGNALS, &format!(r"^([0-9]{{1,2}}(\.[0-9]{{1,2}})?|100(\.0{{1,2}})?)%$|{}", unsigned_quantity()))
}

fn periods(_: &mut SchemaGenerator) -> Schema {
    map_of(&SIGNALS, r"^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$")
}
