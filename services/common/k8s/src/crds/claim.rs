use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::parts::default_expire_after;
use super::schema::{self, DURATION, DURATION_OR_NEVER, rule};
use super::{Condition, NodeClassRef, Quantities, Requirement, Taint};

/// The machine that was asked for. It never changes.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodeClaim",
    category = "karpenter",
    status = "NodeClaimStatus",
    derive = "PartialEq",
    doc = "A NodeClaim stands for one machine, from the request to launch it until it has terminated.",
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".metadata.labels.node\\.kubernetes\\.io/instance-type"}"#,
    printcolumn = r#"{"name": "Capacity", "type": "string", "jsonPath": ".metadata.labels.karpenter\\.sh/capacity-type"}"#,
    printcolumn = r#"{"name": "Zone", "type": "string", "jsonPath": ".metadata.labels.topology\\.kubernetes\\.io/zone"}"#,
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.nodeName"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "ImageID", "type": "string", "priority": 1, "jsonPath": ".status.imageID"}"#,
    printcolumn = r#"{"name": "ID", "type": "string", "priority": 1, "jsonPath": ".status.providerID"}"#,
    printcolumn = r#"{"name": "NodePool", "type": "string", "priority": 1, "jsonPath": ".metadata.labels.karpenter\\.sh/nodepool"}"#,
    printcolumn = r#"{"name": "NodeClass", "type": "string", "priority": 1, "jsonPath": ".spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name": "Drifted", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Drifted\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule("oldSelf == self", "a NodeClaim's spec cannot change")]))]
pub struct NodeClaimSpec {
    /// The provider's settings for the machine.
    pub node_class_ref: NodeClassRef,
    /// Conditions that the node meets. The provider chooses among the offerings that do.
    #[schemars(length(max = 100))]
    #[schemars(extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = schema::requirement_rules()))]
    pub requirements: Vec<Requirement>,
    /// The room that the node must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ClaimResources>,
    /// Taints for the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub taints: Option<Vec<Taint>>,
    /// Taints that the node starts with and something else removes. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub startup_taints: Option<Vec<Taint>>,
    /// The greatest age of the node, or Never.
    #[serde(default = "default_expire_after")]
    #[schemars(pattern(DURATION_OR_NEVER))]
    pub expire_after: String,
    /// How long a drain may take before pods are deleted whatever protects them. Without it, a drain waits for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub termination_grace_period: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimResources {
    /// What its pods and DaemonSets request together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub requests: Option<Quantities>,
}

/// The machine that was launched, and how far it has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeClaimStatus {
    /// The Node, once it has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The cloud's name for the machine, as in the Node's `spec.providerID`.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The image that it booted from.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The capacity that the provider expects the node to report.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub capacity: Option<Quantities>,
    /// The part of the capacity that pods can use.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub allocatable: Option<Quantities>,
    /// Ready sums up Launched, Registered and Initialized. The others follow disruption and termination.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = reasons_are_optional)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// When a pod, other than a DaemonSet's, last came to or left the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub last_pod_event_time: Option<Time>,
}

/// Older versions of Karpenter left a NodeClaim's conditions without reason and message.
fn reasons_are_optional(conditions: &mut Schema) {
    if let Some(required) = conditions.pointer_mut("/items/required") {
        *required = json!(["lastTransitionTime", "status", "type"]);
    }
    if let Some(reason) = conditions.pointer_mut("/items/properties/reason").and_then(|reason| reason.as_object_mut()) {
        reason.remove("minLength");
        reason.insert("pattern".into(), json!("^([A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?|)$"));
    }
}
