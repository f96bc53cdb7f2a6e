use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSON};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use super::Condition;
use super::schema::DURATION;

/// How the fake machines behave.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[kube(
    group = "karpenter.kwok.sh",
    version = "v1alpha1",
    kind = "KWOKNodeClass",
    root = "KwokNodeClass",
    plural = "kwoknodeclasses",
    shortname = "kwoknc",
    shortname = "kwokncs",
    category = "karpenter",
    status = "KwokNodeClassStatus",
    derive = "PartialEq",
    doc = "A KWOKNodeClass holds the settings of the provider whose machines are fake Nodes."
)]
#[serde(rename_all = "camelCase")]
pub struct KwokNodeClassSpec {
    /// How long after its launch a machine's Node appears.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DURATION))]
    pub node_registration_delay: Option<String>,
}

/// Most classes have no `spec`. Serde accepts a missing field only from a type that asks for an `Option`.
impl<'de> Deserialize<'de> for KwokNodeClassSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            node_registration_delay: Option<String>,
        }
        let spec = Option::<Spec>::deserialize(deserializer)?;
        Ok(Self { node_registration_delay: spec.and_then(|spec| spec.node_registration_delay) })
    }
}

/// Whether machines can be launched from the class.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KwokNodeClassStatus {
    /// A class starts out Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Vec<Condition>>,
}

pub(super) fn definition() -> CustomResourceDefinition {
    let ready = json!({"conditions": [
        {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2024-01-01T01:01:01Z"},
    ]});
    let mut crd = KwokNodeClass::crd();
    for schema in super::schemas(&mut crd) {
        schema.required = None;
        if let Some(status) = schema.properties.as_mut().and_then(|properties| properties.get_mut("status")) {
            status.default = Some(JSON(ready.clone()));
        }
    }
    crd
}
