//! AL2023, whose nodeadm merges NodeConfigs in order. Tenon's comes last, and so wins.

use serde_json::{Map, Value, json};

use super::boot::{Boot, labels_flag};
use super::mime::{self, Part};

const NODE_CONFIG: &str = "application/node.eks.aws";

pub(super) fn render(boot: &Boot) -> Result<String, String> {
    let Boot { cluster, node, .. } = boot;
    let mut kubelet = json!(boot.kubelet);
    kubelet["registerWithTaints"] = (node.taints.iter())
        .map(|taint| json!({"key": taint.key, "value": taint.value, "effect": taint.effect.to_string()}))
        .collect();
    let mut spec = json!({
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.ca_bundle,
            "cidr": cluster.service_cidr,
        },
        "kubelet": {"config": kubelet, "flags": Vec::from_iter(labels_flag(node)?)},
    });
    if boot.class.uses_instance_store() {
        spec["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    // JSON is YAML in which no version of YAML can mistake a string, such as "no" or "1e3", for something else.
    let config = json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec});
    let mut parts = mime::split(boot.own, guess)?;
    parts.push(Part::new(NODE_CONFIG, &format!("{config:#}\n")));
    Ok(mime::join(&parts))
}

fn guess(text: &str) -> &'static str {
    let is_config = || {
        let documents = serde_saphyr::from_multiple::<Map<String, Value>>(text);
        documents.is_ok_and(|documents| documents.iter().any(|document| !document.is_empty()))
    };
    if text.starts_with("#cloud-config") {
        "text/cloud-config"
    } else if !text.starts_with("#!") && is_config() {
        NODE_CONFIG
    } else {
        mime::SHELL
    }
}
