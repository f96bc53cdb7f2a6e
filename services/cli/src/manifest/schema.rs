//! Finds misspelt fields in the kinds whose CRDs are Tenon's own.

use std::sync::LazyLock;

use anyhow::bail;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use serde_json::Value;

use super::Document;
use crate::text::nearest;

static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(tenon_k8s::crds::all);

/// Passes any other kind. The status is not checked: nobody types it, and a newer Karpenter may add to it.
pub(crate) fn ensure_known_fields(document: &Document) -> anyhow::Result<()> {
    let is_its = |crd: &&CustomResourceDefinition| {
        crd.spec.names.kind == document.kind()
            && document.api_version().is_none_or(|(group, _)| group == crd.spec.group)
    };
    let version = CRDS.iter().find(is_its).and_then(|crd| crd.spec.versions.first());
    let Some(schema) = version.and_then(|version| version.schema.as_ref()?.open_api_v3_schema.as_ref()) else {
        return Ok(());
    };
    let typed = |(key, _): &(&String, &Value)| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str());
    document
        .value
        .as_object()
        .into_iter()
        .flatten()
        .filter(typed)
        .try_for_each(|(key, value)| field("", key, value, schema))
}

fn field(parent: &str, key: &str, value: &Value, schema: &JSONSchemaProps) -> anyhow::Result<()> {
    let Some(known) = &schema.properties else { return Ok(()) };
    let path = if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") };
    let names = || known.keys().map(String::as_str);
    match (known.get(key), nearest(key, names())) {
        (Some(schema), _) => check(&path, value, schema),
        (None, Some(right)) => bail!("{path}: unknown field; did you mean {right}?"),
        (None, None) => bail!("{path}: unknown field; the fields here are {}", names().collect::<Vec<_>>().join(", ")),
    }
}

fn check(path: &str, value: &Value, schema: &JSONSchemaProps) -> anyhow::Result<()> {
    match (value, &schema.items) {
        (Value::Object(fields), _) => fields.iter().try_for_each(|(key, value)| field(path, key, value, schema)),
        (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(schema))) => {
            items.iter().enumerate().try_for_each(|(at, item)| check(&format!("{path}[{at}]"), item, schema))
        }
        _ => Ok(()),
    }
}
