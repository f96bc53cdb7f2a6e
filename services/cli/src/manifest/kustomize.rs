//! Tells kustomize's inputs from whole objects. Read as they are, they would give a wrong plan.

use anyhow::bail;
use serde_json::Value;

use super::Document;

pub(crate) const ADVICE: &str = "render it first: kubectl kustomize FOLDER | tenon plan -f -";
pub(super) const KIND: &str = "Kustomization";
/// The fields that add objects, or change what they ask for.
const REWRITES: [&str; 9] = [
    "bases",
    "components",
    "helmCharts",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "replacements",
    "replicas",
    "transformers",
];
const SELECTING: [&str; 4] = ["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"];

pub(super) fn is_json_patch(value: &Value) -> bool {
    value[0].get("op").is_some() && value[0].get("path").is_some()
}

pub(crate) fn ensure_whole(document: &Document) -> anyhow::Result<()> {
    let (kind, value) = (document.kind(), &document.value);
    let is_elsewhere = |path: &str| path.starts_with("..") || path.contains("://");
    let mut resources = value["resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if kind == KIND
        && let Some(field) = REWRITES.into_iter().find(|field| !value[field].is_null())
    {
        bail!("{field}: only kustomize can apply these; {ADVICE}");
    }
    if let Some(path) = resources.find(|path| kind == KIND && is_elsewhere(path)) {
        bail!("resources: {path} is outside the folder; {ADVICE}");
    }
    let has_pods = SELECTING.contains(&kind) || ["Job", "ReplicationController"].contains(&kind);
    let is_ours = document.api_version().is_none_or(|(group, _)| ["", "apps", "batch"].contains(&group));
    if has_pods && is_ours && value["spec"]["template"]["spec"]["containers"].is_null() {
        bail!("spec.template.spec.containers: is missing. If this is a kustomize patch, {ADVICE}");
    }
    Ok(())
}

/// Whether a workload has so little that it would rather be laid over another of its name than replace it.
pub(crate) fn may_be_patch(document: &Document) -> bool {
    let spec = &document.value["spec"];
    SELECTING.contains(&document.kind())
        && spec["selector"].is_null()
        && spec["template"]["metadata"]["labels"].is_null()
}
