//! Argo Rollouts that take their pods from a Deployment's template.

use anyhow::ensure;
use serde_json::Value;

use crate::manifest::Document;

/// Gives each such Rollout the template. One from a cluster whose Deployment is missing is dropped: its pods still count.
pub(super) fn resolve(documents: &mut Vec<Document>) -> anyhow::Result<()> {
    let lacks_template = |it: &Document| it.kind() == "Rollout" && it.value["spec"]["template"]["spec"].is_null();
    for mut rollout in documents.extract_if(.., |it| lacks_template(it)).collect::<Vec<_>>() {
        let reference = rollout.value["spec"]["workloadRef"].clone();
        let namespace = |it: &Document| it.text("/metadata/namespace").unwrap_or("default").to_owned();
        let is_named = |it: &&mut Document| {
            it.kind() == reference["kind"] && it.name() == reference["name"] && namespace(it) == namespace(&rollout)
        };
        let Some(source) = documents.iter_mut().rfind(is_named) else {
            ensure!(
                rollout.is_stored(),
                "{}: it has no spec.template, and what spec.workloadRef names is not in the input",
                rollout.label()
            );
            continue;
        };
        let template = source.value.get("template").unwrap_or(&source.value["spec"]["template"]).clone();
        let is_scaled_down = reference["scaleDown"].as_str().is_some_and(|it| it != "never") && !source.is_stored();
        if let Some(Value::Object(spec)) = source.value.get_mut("spec").filter(|_| is_scaled_down) {
            spec.insert("replicas".into(), 0.into());
        }
        rollout.value["spec"]["template"] = template;
        documents.push(rollout);
    }
    Ok(())
}
