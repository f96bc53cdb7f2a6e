//! How a class picks things in the account. The fields of a term must all match.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_k8s::crds::schema::rule;

use super::family::Family;
use crate::api::Tags;

fn tags(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {"type": "string"},
        "maxProperties": 20,
        "x-kubernetes-validations": [rule("self.all(k, k != '' && self[k] != '')", "a tag needs a key and a value")],
    })
}

fn has_any(fields: &[&str]) -> String {
    fields.iter().map(|field| format!("has(t.{field})")).collect::<Vec<_>>().join(" || ")
}

fn needs_one_of(fields: &[&str]) -> Value {
    rule(&format!("self.all(t, {})", has_any(fields)), &format!("a term needs one of {}", fields.join(", ")))
}

/// `quantifier` is `exists` to forbid any such term. With `all`, Karpenter admits one so long as another term is sound,
/// and so must we for its users' classes to apply.
fn stands_alone(quantifier: &str, field: &str, others: &[&str]) -> Value {
    rule(
        &format!("size(self) == 0 || !self.{quantifier}(t, has(t.{field}) && ({}))", has_any(others)),
        &format!("a term with {field} cannot also have {}", others.join(" or ")),
    )
}

fn not_empty() -> Value {
    rule("size(self) > 0", "at least one term is needed")
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SubnetTerm {
    /// Tags that the subnet has. The value `*` matches any.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[schemars(schema_with = "tags")]
    pub tags: Tags,
    /// The subnet's ID.
    #[schemars(pattern("subnet-[0-9a-z]+"))]
    pub id: Option<String>,
}

impl SubnetTerm {
    pub(super) fn rules() -> Vec<Value> {
        vec![not_empty(), needs_one_of(&["tags", "id"]), stands_alone("all", "id", &["tags"])]
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SecurityGroupTerm {
    /// Tags that the group has. The value `*` matches any.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[schemars(schema_with = "tags")]
    pub tags: Tags,
    /// The group's ID.
    #[schemars(pattern("sg-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The group's name, not its Name tag.
    pub name: Option<String>,
}

impl SecurityGroupTerm {
    pub(super) fn rules() -> Vec<Value> {
        vec![
            not_empty(),
            needs_one_of(&["tags", "id", "name"]),
            stands_alone("all", "id", &["tags", "name"]),
            stands_alone("all", "name", &["tags", "id"]),
        ]
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AmiTerm {
    /// An EKS-optimised AMI as `family@version`, such as `al2023@v20240807` or `bottlerocket@latest`. With `latest`,
    /// every new release drifts the nodes.
    #[schemars(length(max = 30), extend("x-kubernetes-validations" = alias_rules()))]
    pub alias: Option<String>,
    /// Tags that the AMI has. The value `*` matches any.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[schemars(schema_with = "tags")]
    pub tags: Tags,
    /// The AMI's ID.
    #[schemars(pattern("ami-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The AMI's name, in which `*` matches any text.
    pub name: Option<String>,
    /// An account's ID, `self`, `amazon` or `aws-marketplace`. With `name` it defaults to `self` and `amazon`.
    pub owner: Option<String>,
    /// The name or ARN of an SSM parameter that holds the AMI's ID.
    pub ssm_parameter: Option<String>,
}

impl AmiTerm {
    pub(super) fn rules() -> Vec<Value> {
        vec![
            needs_one_of(&["tags", "id", "name", "alias", "ssmParameter"]),
            stands_alone("exists", "id", &["alias", "tags", "name", "owner"]),
            stands_alone("exists", "alias", &["id", "tags", "name", "owner"]),
            rule("size(self) == 1 || !self.exists(t, has(t.alias))", "an alias must be the only term"),
        ]
    }
}

fn alias_rules() -> Vec<Value> {
    let families: Vec<_> = Family::aliased().map(Family::alias).collect();
    vec![
        rule(
            &format!("self.matches('^({})@.+$')", families.join("|")),
            &format!("an alias is family@version, where the family is one of {}", families.join(", ")),
        ),
        rule("!self.startsWith('windows') || self.matches('^[^@]+@latest$')", "Windows has only the version latest"),
    ]
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationTerm {
    /// Tags that the reservation has. The value `*` matches any.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    #[schemars(schema_with = "tags")]
    pub tags: Tags,
    /// The reservation's ID.
    #[schemars(pattern("^cr-[0-9a-z]+$"))]
    pub id: Option<String>,
    /// The account that owns it.
    #[serde(rename = "ownerID")]
    #[schemars(pattern("^[0-9]{12}$"))]
    pub owner_id: Option<String>,
    /// Whether it takes any matching instance, or only those that name it.
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: Option<String>,
}

impl ReservationTerm {
    pub(super) fn rules() -> Vec<Value> {
        vec![
            needs_one_of(&["tags", "id", "instanceMatchCriteria"]),
            stands_alone("all", "id", &["tags", "ownerID", "instanceMatchCriteria"]),
        ]
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rule("has(self.name) != has(self.id)", "set exactly one of name and id")]))]
pub struct PlacementGroupSelector {
    /// The group's name.
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// The group's ID.
    #[schemars(pattern("^pg-[0-9a-z]+$"))]
    pub id: Option<String>,
}
