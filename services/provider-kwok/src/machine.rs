//! A machine, as it is written down on its Node.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenon_model::{AttachLimits, Labels, keys};

use crate::slim;

pub const PROVIDER_ID_PREFIX: &str = "kwok://";
/// With the value `fake`, this marks the Nodes that a kwok controller plays.
pub const KWOK_NODE: &str = "kwok.x-k8s.io/node";
/// Holds the machine's [`Facts`].
pub const FACTS: &str = "tenon.dev/kwok-machine";
/// The machine has gone, though a finalizer may still hold its Node.
pub const TERMINATED: &str = "tenon.dev/kwok-terminated";
const CLASS_LABEL: &str = "karpenter.kwok.sh/kwoknodeclass";

/// What was settled at launch. Empty on the Nodes that Karpenter made.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub claim_uid: String,
    pub class: String,
    pub launched: Option<Timestamp>,
    pub image: String,
    pub price: f64,
    /// As promised, which a faulty machine's Node may fall short of.
    pub capacity: String,
    pub allocatable: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
}

/// What happens between launch and a working node. The end of time stands for never.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Boot {
    pub joins: Timestamp,
    pub ready: Timestamp,
    pub taints: Vec<BootTaint>,
    pub attach_limits: AttachLimits,
    /// When its DRA drivers publish, if it has devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publishes: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BootTaint {
    pub key: String,
    pub effect: String,
    pub until: Timestamp,
}

impl Facts {
    pub fn of(node: &slim::Node) -> Self {
        node.annotations().get(FACTS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Machine {
    pub name: String,
    pub labels: Labels,
    pub facts: Facts,
    pub launched: Timestamp,
    pub terminated: bool,
}

impl Machine {
    /// `None` for a Node that neither Tenon nor Karpenter launched, even if it is a fake one.
    pub fn of(node: &slim::Node) -> Option<Self> {
        let (name, labels) = (node.name_any(), node.labels());
        let is_launched = node.annotations().contains_key(FACTS)
            || labels.contains_key(keys::NODE_POOL)
            || labels.contains_key(CLASS_LABEL);
        if !is_launched || node.spec.provider_id.strip_prefix(PROVIDER_ID_PREFIX) != Some(&name) {
            return None;
        }
        let facts = Facts::of(node);
        Some(Self {
            name,
            labels: labels.clone(),
            launched: facts.launched.or(node.creation_timestamp().map(|time| time.0)).unwrap_or_default(),
            facts,
            terminated: node.annotations().contains_key(TERMINATED),
        })
    }
}

/// The name of a claim's Node. The API server refuses a second of that name, which makes a launch idempotent.
pub fn name_for(claim_name: &str, claim_uid: &str) -> String {
    // It is also the value of the hostname label, which may have 63 characters.
    let stem: String = claim_name.chars().take(47).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    format!("kwok-{stem}-{:010x}", tenon_model::stable_hash(claim_uid) >> 24)
}

/// A made-up address, away from the usual range of Services.
pub fn address(identity: &str) -> String {
    let [a, b, c, ..] = tenon_model::stable_hash(identity).to_le_bytes();
    format!("10.{}.{b}.{}", a | 128, c % 254 + 1)
}

/// The time in the whole seconds that the API keeps.
pub fn api_time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The conditions that a kubelet reports.
pub fn node_conditions(ready: bool, now: Timestamp) -> Value {
    let now = api_time(now);
    let condition = |kind: &str, holds: bool, reason: &str| {
        let status = if holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "reason": reason, "message": "", "lastHeartbeatTime": now, "lastTransitionTime": now})
    };
    json!([
        condition("Ready", ready, if ready { "KubeletReady" } else { "KubeletNotReady" }),
        condition("MemoryPressure", false, "KubeletHasSufficientMemory"),
        condition("DiskPressure", false, "KubeletHasNoDiskPressure"),
        condition("PIDPressure", false, "KubeletHasSufficientPID"),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_depends_on_the_uid_and_fits_a_label() {
        assert_eq!(name_for("default-x7k2p", "abc"), "kwok-default-x7k2p-ba7816bf8f");
        assert_eq!(name_for(&"a.".repeat(120), "abc").len(), 63);
    }
}
