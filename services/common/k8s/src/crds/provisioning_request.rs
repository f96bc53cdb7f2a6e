use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_model::Labels;

use super::schema::rule;
use super::{Condition, TemplateRef};

/// Which pods need room, all at once.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.x-k8s.io",
    version = "v1",
    kind = "ProvisioningRequest",
    namespaced,
    shortname = "provreq",
    shortname = "provreqs",
    status = "ProvisioningRequestStatus",
    derive = "PartialEq",
    doc = "A ProvisioningRequest asks for room for all the pods of a job, or for none.",
    printcolumn = r#"{"name": "Provisioned", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Provisioned\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Provisioned\")].reason"}"#,
    printcolumn = r#"{"name": "Failed", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Failed\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule("self == oldSelf", "a request's spec cannot change")]))]
pub struct ProvisioningRequestSpec {
    /// Tenon serves check-capacity.autoscaling.x-k8s.io and best-effort-atomic-scale-up.autoscaling.x-k8s.io.
    #[schemars(length(max = 253))]
    pub provisioning_class_name: String,
    /// Tenon reads noRetry, ValidUntilSeconds and processorInstance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = 100))]
    pub parameters: Option<Labels>,
    /// The kinds of pod.
    #[schemars(length(min = 1, max = 32))]
    pub pod_sets: Vec<PodSet>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// A PodTemplate in the same namespace.
    pub pod_template_ref: TemplateRef,
    /// How many such pods there are.
    #[schemars(range(min = 1))]
    pub count: i32,
}

/// Whether the room is there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProvisioningRequestStatus {
    /// Accepted, Provisioned, Failed and BookingExpired.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
    /// For other autoscalers' classes. Tenon writes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_class_details: Option<Labels>,
}
