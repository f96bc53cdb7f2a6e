//! Hashes that replicas agree on.

use serde_json::Value;
use tenon_model::stable_hash;

/// # Panics
/// If `content` has a map whose keys are not strings.
pub fn digest(content: &impl serde::Serialize) -> u64 {
    stable_hash(serde_json::to_vec(content).expect("every map that is hashed has string keys"))
}

/// A spec as text to hash for drift. Order does not count, and what is unset adds nothing, so that a new field drifts no
/// node. Stored hashes depend on how `key` writes a field's name.
pub fn canonical(value: &Value, key: fn(&str) -> String) -> String {
    let mut parts: Vec<_> = match value {
        Value::Null => vec![],
        Value::Array(items) => items.iter().map(|item| canonical(item, key)).collect(),
        Value::Object(fields) => (fields.iter().map(|(name, value)| (name, canonical(value, key))))
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!("{}:{text}", key(name)))
            .collect(),
        scalar => return scalar.to_string(),
    };
    parts.sort();
    if parts.is_empty() { String::new() } else { format!("({})", parts.join(",")) }
}
