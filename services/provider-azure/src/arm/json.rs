//! Replies stay JSON values: their fields come and go between versions, and are often null.

use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Drops the fields that are null, so that a body can be written with `Option`s.
pub fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, pruned(value))).collect()
        }
        Value::Array(values) => values.into_iter().map(pruned).collect(),
        other => other,
    }
}
