//! What the kinds have in common.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_model as model;

use super::schema::{self, QUALIFIED_NAME, reserved_key_rules, rule};

pub type Quantities = BTreeMap<String, Quantity>;

/// Amounts as the API spells them.
pub fn quantities(resources: &model::Resources) -> Quantities {
    resources.quantities().into_iter().map(|(name, text)| (name, Quantity(text))).collect()
}

pub(super) fn default_expire_after() -> String {
    "720h".into()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassRef {
    /// The node class's API group, without a version.
    #[schemars(pattern("^[^/]*$"), extend("x-kubernetes-validations" = [rule("size(self) > 0", "a group is needed")]))]
    pub group: String,
    /// The node class's kind, which picks the provider.
    #[schemars(extend("x-kubernetes-validations" = [rule("size(self) > 0", "a kind is needed")]))]
    pub kind: String,
    /// The node class's name.
    #[schemars(extend("x-kubernetes-validations" = [rule("size(self) > 0", "a name is needed")]))]
    pub name: String,
}

/// A condition on one of the node's labels.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
    #[schemars(extend("x-kubernetes-validations" = reserved_key_rules("self", |test| test)))]
    pub key: String,
    /// How the label's value relates to `values`.
    #[schemars(extend("enum" = model::Operator::ALL.map(|operator| operator.to_string())))]
    pub operator: String,
    /// A list for In and NotIn, one integer for Gt, Lt, Gte and Lte, and nothing for Exists and DoesNotExist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Option<Vec<String>>,
    /// How many values of this label the instance types offered to the cloud must cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The key that a toleration names.
    #[schemars(length(min = 1), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// The value that a toleration may name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(QUALIFIED_NAME))]
    pub value: Option<String>,
    /// What happens to pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// When it was put on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub time_added: Option<Time>,
}

/// One aspect of the object's state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["lastTransitionTime", "message", "reason", "status", "type"]))]
pub struct Condition {
    /// The aspect, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(max = 316), pattern(QUALIFIED_NAME))]
    pub type_: String,
    /// Whether it holds.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// Why, as one word for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024), pattern("^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"))]
    pub reason: Option<String>,
    /// Why, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32768))]
    pub message: Option<String>,
    /// When `status` last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub last_transition_time: Option<Time>,
    /// The object's generation when this was worked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

impl From<&model::NodeClassRef> for NodeClassRef {
    fn from(class: &model::NodeClassRef) -> Self {
        Self { group: class.group.clone(), kind: class.kind.clone(), name: class.name.clone() }
    }
}

impl From<&model::Requirement> for Requirement {
    fn from(requirement: &model::Requirement) -> Self {
        Self {
            key: requirement.key.clone(),
            operator: requirement.operator.to_string(),
            values: (!requirement.values.is_empty()).then(|| requirement.values.clone()),
            min_values: requirement.min_values.map(Into::into),
        }
    }
}

impl From<&model::Taint> for Taint {
    fn from(taint: &model::Taint) -> Self {
        let value = (!taint.value.is_empty()).then(|| taint.value.clone());
        Self { key: taint.key.clone(), value, effect: taint.effect.to_string(), time_added: None }
    }
}

impl From<&model::Condition> for Condition {
    fn from(condition: &model::Condition) -> Self {
        Self {
            type_: condition.kind.clone(),
            status: format!("{:?}", condition.status),
            reason: Some(condition.reason.clone()),
            message: Some(condition.message.clone()),
            last_transition_time: Some(Time(condition.since)),
            observed_generation: Some(condition.observed_generation),
        }
    }
}
