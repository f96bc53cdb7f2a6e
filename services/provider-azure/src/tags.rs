//! What a launch writes on a resource and a sweep keeps up to date.

use serde_json::{Value, json};
use tenon_model::Labels;
use tenon_provider_kit::digest;

pub fn tags_hash(user_tags: &Labels) -> String {
    format!("{:016x}", digest(user_tags))
}

/// A VM's `identity`, unless there are none.
pub fn identity(ids: &[String]) -> Option<Value> {
    let each: Value = ids.iter().map(|id| (id.clone(), json!({}))).collect();
    (!ids.is_empty()).then(|| json!({"type": "UserAssigned", "userAssignedIdentities": each}))
}
