//! Patterns and pieces of schema that several fields share.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

pub const DURATION: &str = "^([0-9]+(s|m|h))+$";
pub const DURATION_OR_NEVER: &str = "^(([0-9]+(s|m|h))+|Never)$";
pub const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$";
pub const LABEL_VALUE: &str = "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";
pub const QUANTITY: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$";

/// A CEL rule.
pub fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

/// Rules against the label keys that users may not set. `for_each` turns a test of `key` into a test of the field.
pub fn reserved_key_rules(key: &str, for_each: fn(String) -> String) -> Vec<Value> {
    let outside_domain = format!(
        "!{key}.find('^[^/]+').endsWith('karpenter.sh') || {key} in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']"
    );
    vec![
        rule(&for_each(outside_domain), "keys under karpenter.sh are reserved, except karpenter.sh/capacity-type"),
        rule(&for_each(format!("{key} != 'kubernetes.io/hostname'")), "kubernetes.io/hostname is set by each node"),
    ]
}

pub const POOL_KEY_MESSAGE: &str = "karpenter.sh/nodepool is set from the pool's name";

pub fn bound_rule() -> Value {
    rule(
        "self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (size(r.values) == 1 && int(r.values[0]) >= 0))",
        "Gt, Lt, Gte and Lte take exactly one value, an integer of 0 or more",
    )
}

pub fn requirement_rules() -> Value {
    json!([
        rule("self.all(r, r.operator != 'In' || (has(r.values) && size(r.values) > 0))", "In needs at least one value"),
        bound_rule(),
        rule(
            "self.all(r, r.operator != 'In' || !has(r.minValues) || r.minValues <= size(r.values))",
            "minValues is larger than the number of values",
        ),
    ])
}

pub fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true, "pattern": QUANTITY}})
}

pub fn time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time"})
}
