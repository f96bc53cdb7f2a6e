//! Manifests and tags that fit the fake account.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{self, merged};

use crate::{CLUSTER, ROLE, Tags};

/// An EC2NodeClass for AL2023. `spec` is merged in.
pub fn class(name: &str, spec: Value) -> Value {
    let ours = json!([{"tags": {"karpenter.sh/discovery": CLUSTER}}]);
    let usual = json!({
        "role": ROLE,
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": ours,
        "securityGroupSelectorTerms": ours,
    });
    json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": merged(usual, spec)})
}

pub fn class_ref(name: &str) -> Value {
    json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": name})
}

/// As [`objects::pool`], of the EC2NodeClass with the same name.
pub fn pool(name: &str, spec: Value) -> Value {
    objects::pool(name, merged(json!({"template": {"spec": {"nodeClassRef": class_ref(name)}}}), spec))
}

/// What Karpenter puts on all that it launches for a pool and a class called `name`.
pub fn ownership(cluster: &str, name: &str) -> Tags {
    tags(&[
        (&format!("kubernetes.io/cluster/{cluster}"), "owned"),
        ("eks:eks-cluster-name", cluster),
        (keys::NODE_POOL, name),
        ("karpenter.k8s.aws/ec2nodeclass", name),
    ])
}

pub fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect()
}
