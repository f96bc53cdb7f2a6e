//! Parts of Kubernetes objects, as JSON.

use serde_json::{Value, json};
use tenon_model::Taint;

/// Annotations may take 256 KiB together. The lists that we keep in them are hints, and may be cut short.
const MAX_LIST_BYTES: usize = 64 << 10;

/// As many items as an annotation should hold, comma-separated.
pub fn join_within<S: AsRef<str>>(items: impl Iterator<Item = S>) -> String {
    let mut text = String::new();
    for item in items {
        if text.len() + item.as_ref().len() >= MAX_LIST_BYTES {
            break;
        }
        text.extend([if text.is_empty() { "" } else { "," }, item.as_ref()]);
    }
    text
}

pub fn owner_reference(kind: &str, name: &str, uid: &str) -> Value {
    json!({"apiVersion": "karpenter.sh/v1", "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
}

pub fn taints_json(taints: &[Taint]) -> Value {
    let value = |taint: &Taint| Some(taint.value.clone()).filter(|value| !value.is_empty());
    taints
        .iter()
        .map(|taint| json!({"key": taint.key, "value": value(taint), "effect": taint.effect.to_string()}))
        .collect()
}

/// A merge patch that leaves an object with `finalizers`, less `finalizer`. It must be guarded by the resource version.
pub fn without_finalizer(finalizers: &[String], finalizer: &str) -> Value {
    json!({"metadata": {"finalizers": finalizers.iter().filter(|other| *other != finalizer).collect::<Vec<_>>()}})
}

/// As [`without_finalizer`], but adding it.
pub fn with_finalizer(finalizers: &[String], finalizer: &str) -> Value {
    json!({"metadata": {"finalizers": finalizers.iter().map(String::as_str).chain([finalizer]).collect::<Vec<_>>()}})
}
