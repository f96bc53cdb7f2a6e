use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{self, rule};
use super::{Condition, Quantities, Requirement};

/// Which offerings to change, and how.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1alpha1",
    kind = "NodeOverlay",
    shortname = "overlays",
    category = "karpenter",
    status = "NodeOverlayStatus",
    derive = "PartialEq",
    doc = "A NodeOverlay corrects the prices or capacity that a provider lists.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Weight", "type": "integer", "priority": 1, "jsonPath": ".spec.weight"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    rule("!(has(self.price) && has(self.priceAdjustment))", "an overlay has a price or a priceAdjustment, not both"),
]))]
pub struct NodeOverlaySpec {
    /// Conditions on the labels of an instance type, its offering, and the pool that would launch it.
    #[schemars(length(max = 100), transform = without_min_values)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = [
        rule("self.all(r, r.operator != 'In' || size(r.values) > 0)", "In needs a value"),
        rule("self.all(r, r.operator != 'NotIn' || size(r.values) > 0)", "NotIn needs a value"),
        schema::bound_rule(),
    ]))]
    pub requirements: Vec<Requirement>,
    /// Dollars an hour, in place of the listed price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^\d+(\.\d+)?$"))]
    pub price: Option<String>,
    /// A signed amount or percentage to add to the listed price, such as -10% or +0.02.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([+-]\d*\.?\d+|\+\d*\.?\d+%|-\d{1,2}(\.\d+)?%|-100%)$"))]
    pub price_adjustment: Option<String>,
    /// Extended resources that the nodes will advertise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities", extend("x-kubernetes-validations" = [rule(
        "!self.exists(name, name in ['cpu', 'memory', 'ephemeral-storage', 'pods'])",
        "cpu, memory, ephemeral-storage and pods cannot be overlaid",
    )]))]
    pub capacity: Option<Quantities>,
    /// Where overlays meet, the heaviest counts. One without a weight is the lightest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

/// Whether the overlay is applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeOverlayStatus {
    /// Ready follows ValidationSucceeded, which is False for an invalid overlay and for the loser of a conflict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

pub(super) fn without_min_values(requirements: &mut Schema) {
    if let Some(Value::Object(fields)) = requirements.pointer_mut("/items/properties") {
        fields.remove("minValues");
    }
}
