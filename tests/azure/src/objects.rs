//! Manifests and resources that fit the fake subscription.

use serde_json::{Value, json};
use tenon_tests::objects::{self, merged};

use crate::{LOCATION, POOL, cluster_id, in_node_group, subnet_id};

/// The provider's name in Kubernetes.
pub const USER: &str = "tenon-provider-azure";
/// The newest at first.
pub const IMAGE_VERSION: &str = "202609.10.0";

pub fn class(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "karpenter.azure.com/v1beta1", "kind": "AKSNodeClass", "metadata": {"name": name}, "spec": spec})
}

pub fn class_ref(name: &str) -> Value {
    json!({"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": name})
}

/// As [`objects::pool`], of the AKSNodeClass `default`.
pub fn pool(name: &str, requirements: &[Value], spec: Value) -> Value {
    let template = json!({"spec": {"nodeClassRef": class_ref("default"), "requirements": requirements}});
    objects::pool(name, merged(json!({"template": template}), spec))
}

/// Always under one name, so that a new one replaces the old.
pub fn bootstrap_token(token: &str) -> Value {
    let (id, secret) = token.split_once('.').unwrap();
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "bootstrap-token-abcdef", "namespace": "kube-system"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
    })
}

pub(crate) fn rights() -> Vec<Value> {
    let rule = |resource, verbs: &[&str]| json!({"apiGroups": [""], "resources": [resource], "verbs": verbs});
    let window = merged(rule("configmaps", &["get"]), json!({"resourceNames": ["upcoming-maintenance-window"]}));
    let roles = [
        ("ClusterRole", json!({"name": USER}), json!([rule("nodes", &["list", "watch"])])),
        ("Role", json!({"name": USER, "namespace": "kube-system"}), json!([rule("secrets", &["list"]), window])),
    ];
    let with_binding = |(kind, metadata, rules)| {
        let (group, version) = ("rbac.authorization.k8s.io", "rbac.authorization.k8s.io/v1");
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": kind, "name": USER},
            "subjects": [{"apiGroup": group, "kind": "User", "name": USER}],
        });
        [json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}), binding]
    };
    roles.into_iter().flat_map(with_binding).collect()
}

/// What AKS makes with a cluster, and its pool for machines.
pub(crate) fn cluster_resources() -> Vec<Value> {
    let network = |rest: &str| in_node_group(&format!("Microsoft.Network/{rest}"));
    let backend = |name| json!({"name": name, "id": network(&format!("loadBalancers/kubernetes/backendAddressPools/{name}")), "properties": {}});
    let backends = ["kubernetes", "aksOutboundBackendPool", "kubernetes-ipv6"].map(backend);
    vec![
        json!({"id": cluster_id(), "location": LOCATION, "properties": {"provisioningState": "Succeeded"}}),
        json!({"id": format!("{}/agentPools/{POOL}", cluster_id()), "properties": {"mode": "Machines"}}),
        json!({"id": network("virtualNetworks/aks-vnet-12345678"), "properties": {"resourceGuid": "00000000-0000-0000-0000-00000000000c"}}),
        json!({"id": subnet_id(), "properties": {"addressPrefix": "10.224.0.0/16"}}),
        json!({"id": network("networkSecurityGroups/aks-agentpool-12345678-nsg"), "properties": {}}),
        json!({"id": network("loadBalancers/kubernetes"), "properties": {"backendAddressPools": backends}}),
    ]
}
