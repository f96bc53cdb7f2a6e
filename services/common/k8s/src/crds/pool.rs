use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_model::Labels;

use super::parts::default_expire_after;
use super::schema::{self, DURATION, DURATION_OR_NEVER, LABEL_VALUE, POOL_KEY_MESSAGE, reserved_key_rules, rule};
use super::{Condition, NodeClassRef, Quantities, Requirement, Taint};

/// Which nodes the pool may launch, how many, and when they may be taken away.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodePool",
    category = "karpenter",
    status = "NodePoolStatus",
    derive = "PartialEq",
    doc = "A NodePool describes nodes that may be launched for pending pods.",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"),
    printcolumn = r#"{"name": "NodeClass", "type": "string", "jsonPath": ".spec.template.spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "string", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Weight", "type": "integer", "priority": 1, "jsonPath": ".spec.weight"}"#,
    printcolumn = r#"{"name": "CPU", "type": "string", "priority": 1, "jsonPath": ".status.resources.cpu"}"#,
    printcolumn = r#"{"name": "Memory", "type": "string", "priority": 1, "jsonPath": ".status.resources.memory"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    rule("has(oldSelf.replicas) == has(self.replicas)", "replicas cannot be added to or removed from an existing pool"),
    rule(
        "!(has(self.replicas) && has(self.limits)) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
        "a pool with replicas can limit only nodes",
    ),
    rule("!(has(self.replicas) && has(self.weight))", "a pool with replicas cannot have a weight"),
]))]
pub struct NodePoolSpec {
    /// What each of the pool's NodeClaims is made from.
    pub template: Template,
    /// When and how fast nodes may be taken away.
    #[serde(default)]
    #[schemars(extend("default" = {"consolidateAfter": "0s"}))]
    pub disruption: Disruption,
    /// Caps on the total capacity of the pool's nodes, and under `nodes` on their number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub limits: Option<Quantities>,
    /// Heavier pools are tried first. A pool without a weight comes last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it asks for this many nodes, whatever pods there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// Copied to each NodeClaim and its Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each NodeClaim, before its pods narrow the requirements.
    pub spec: TemplateSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Labels for every node, which pods can select.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "template_labels")]
    pub labels: Option<Labels>,
    /// Annotations for every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "granular"))]
    pub annotations: Option<Labels>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// The provider's settings for the machines.
    #[schemars(extend("x-kubernetes-validations" = [
        rule("oldSelf.group == self.group", "the node class's group cannot change"),
        rule("oldSelf.kind == self.kind", "the node class's kind cannot change"),
    ]))]
    pub node_class_ref: NodeClassRef,
    /// Conditions that every node meets.
    #[schemars(length(max = 100), transform = forbid_pool_key)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = schema::requirement_rules()))]
    pub requirements: Vec<Requirement>,
    /// Taints for every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub taints: Option<Vec<Taint>>,
    /// Taints that a node starts with and something else removes. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub startup_taints: Option<Vec<Taint>>,
    /// The greatest age of a node, or Never.
    #[serde(default = "default_expire_after")]
    #[schemars(pattern(DURATION_OR_NEVER))]
    pub expire_after: String,
    /// How long a drain may take before pods are deleted whatever protects them. Without it, a drain waits for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub termination_grace_period: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Disruption {
    /// Which nodes may be removed or replaced to save money.
    #[schemars(extend("enum" = ["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]))]
    pub consolidation_policy: String,
    /// How long a node's pods must stay the same before it is consolidated, or Never.
    #[schemars(pattern(DURATION_OR_NEVER))]
    pub consolidate_after: String,
    /// Caps on how many nodes are disrupted at once. The smallest that applies counts.
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "atomic", "x-kubernetes-validations" = [
        rule("self.all(b, has(b.duration) == has(b.schedule))", "a budget has both a schedule and a duration, or neither"),
    ]))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidation_policy: "WhenEmptyOrUnderutilized".into(),
            consolidate_after: "0s".into(),
            budgets: vec![Budget::default()],
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["nodes"]))]
pub struct Budget {
    /// A number of nodes, or a percentage of the pool's, rounded up.
    #[schemars(pattern("^((100|[0-9]{1,2})%|[0-9]+)$"))]
    pub nodes: String,
    /// The reasons that it applies to; without any, all but Unhealthy, which stands for repairs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    #[schemars(extend("items" = {"type": "string", "enum": ["Underutilized", "Empty", "Drifted", "Unhealthy"]}))]
    pub reasons: Option<Vec<String>>,
    /// When it starts to apply, as a cron expression in UTC. Without one, it always applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(
        r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly))|((.+)\s(.+)\s(.+)\s(.+)\s(.+))$"
    ))]
    pub schedule: Option<String>,
    /// How long it applies each time, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^((([0-9]+(h|m))|([0-9]+h[0-9]+m))(0s)?)$"))]
    pub duration: Option<String>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: "10%".into(), reasons: None, schedule: None, duration: None }
    }
}

/// What the pool has, and whether it can launch more.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePoolStatus {
    /// The total capacity of its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::quantities")]
    pub resources: Option<Quantities>,
    /// How many nodes it has.
    pub nodes: i64,
    /// The generation of the node class that the conditions refer to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    /// Ready sums up ValidationSucceeded and NodeClassReady. NodeRegistrationHealthy says whether new nodes join.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Option<Vec<Condition>>,
}

fn template_labels(_: &mut SchemaGenerator) -> Schema {
    let mut rules = reserved_key_rules("key", |test| format!("self.all(key, {test})"));
    rules.push(rule("!('karpenter.sh/nodepool' in self)", POOL_KEY_MESSAGE));
    json_schema!({
        "type": "object",
        "maxProperties": 100,
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-map-type": "atomic",
        "x-kubernetes-validations": rules,
    })
}

/// A NodeClaim may require a pool; a pool may not.
fn forbid_pool_key(requirements: &mut Schema) {
    if let Some(Value::Array(rules)) = requirements.pointer_mut("/items/properties/key/x-kubernetes-validations") {
        rules.push(rule("self != 'karpenter.sh/nodepool'", POOL_KEY_MESSAGE));
    }
}
