use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Requirement;
use super::overlay::without_min_values;
use super::schema::{self, rule};

/// What is covered, and what that costs.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenon.dev",
    version = "v1alpha1",
    kind = "Commitment",
    derive = "PartialEq",
    doc = "A Commitment is this cluster's share of reserved instances or of a savings plan.",
    printcolumn = r#"{"name": "Dollars an hour", "type": "number", "jsonPath": ".spec.dollarsPerHour"}"#,
    printcolumn = r#"{"name": "Expires", "type": "string", "jsonPath": ".spec.expires"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [rule(
    "[has(self.instances), has(self.vcpus), has(self.discountPercent)].exists_one(it, it)",
    "a commitment has exactly one of instances, vcpus and discountPercent",
)]))]
pub struct CommitmentSpec {
    /// Conditions on the labels of a machine, such as its family, type, zone or region. With none, any is covered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), transform = without_min_values)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub requirements: Vec<Requirement>,
    /// For a reservation of whole machines: how many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub instances: Option<i32>,
    /// For a reservation that covers any size of a family: how many vCPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub vcpus: Option<i32>,
    /// For a savings plan: how far its rates lie below list prices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 99))]
    pub discount_percent: Option<f64>,
    /// What is paid for it, used or not. Spread any payment up front over its term.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub dollars_per_hour: f64,
    /// When it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub expires: Option<jiff::Timestamp>,
}
