//! Narrows an object to the fields in `fields.yaml`.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use super::{Document, Notes};
use crate::text::nearest;

/// The annotations that are kept, by prefix. Others may hold anything, the whole applied manifest included.
const ANNOTATIONS: [&str; 11] = [
    "karpenter.sh/",
    "tenon.dev/",
    tenon_model::keys::SAFE_TO_EVICT,
    tenon_model::keys::DELETION_COST,
    tenon_model::keys::CONSUMES_REQUEST[0],
    tenon_model::keys::CONSUMES_REQUEST[1],
    "kubernetes.io/config.mirror",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];

#[derive(Deserialize)]
#[serde(untagged)]
enum Keep {
    Leaf(Leaf),
    Only(HashMap<String, Keep>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Leaf {
    All,
    Flag,
    Annotations,
}

static KINDS: LazyLock<HashMap<String, Keep>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("fields.yaml")).expect("fields.yaml is valid"));

/// Drops every other field, and notes those that look like a slip for one that would have counted.
pub(crate) fn narrow(document: &mut Document, notes: &mut Notes) {
    let Some(keep) = KINDS.get(document.kind()) else { return };
    let label = (!document.is_stored()).then(|| document.label());
    let type_fields = ["apiVersion", "kind"].map(|key| (key, document.value[key].take()));
    let mut slip = |wrong: &str, right: &str| {
        if let Some(label) = &label {
            notes.add(format!("{label}: {wrong} is not a known field, and was ignored; did you mean {right}?"));
        }
    };
    apply(keep, &mut document.value, &mut slip);
    for (key, value) in type_fields.into_iter().filter(|(_, value)| !value.is_null()) {
        document.value[key] = value;
    }
}

fn apply(keep: &Keep, value: &mut Value, slip: &mut impl FnMut(&str, &str)) {
    match (keep, &mut *value) {
        (Keep::Only(_), Value::Array(items)) => items.iter_mut().for_each(|item| apply(keep, item, slip)),
        (Keep::Only(kept), Value::Object(fields)) => fields.retain(|key, field| match kept.get(key) {
            Some(keep) => {
                apply(keep, field, slip);
                !field.is_null()
            }
            None => {
                nearest(key, kept.keys().map(String::as_str)).inspect(|right| slip(key, right));
                false
            }
        }),
        (Keep::Leaf(Leaf::Annotations), Value::Object(annotations)) => {
            annotations.retain(|key, _| ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)));
        }
        // kubectl reads YAML 1.1, which has these spellings too.
        (Keep::Leaf(Leaf::Flag), Value::String(text)) => match text.to_ascii_lowercase().as_str() {
            "y" | "yes" | "on" | "true" => *value = true.into(),
            "n" | "no" | "off" | "false" => *value = false.into(),
            _ => {}
        },
        (Keep::Leaf(Leaf::All), _) => tidy(value),
        _ => {}
    }
}

/// As for kubectl, a key with nothing after it is absent, and `5.0` is an integer.
fn tidy(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| *float == f64::from(*float as i32)) {
                *value = (whole as i32).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.retain(|_, field| {
            tidy(field);
            !field.is_null()
        }),
        _ => {}
    }
}
