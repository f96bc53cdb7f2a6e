//! The Helm chart, and the objects that it renders.

use std::process::Command;

use serde_json::{Value, json};

use crate::tools::{output, program, repository};

/// The chart as somebody installs it.
#[derive(Clone)]
pub struct Chart {
    pub namespace: &'static str,
    pub values: Value,
}

impl Chart {
    /// In the namespace of the kustomize manifests, with their sources of settings, and with KWOK unless told otherwise.
    pub fn with(mut values: Value) -> Self {
        values.as_object_mut().unwrap().entry("providers").or_insert(json!(["kwok"]));
        for cloud in ["aws", "azure"] {
            let source = json!({"configMapRef": {"name": format!("tenon-provider-{cloud}"), "optional": true}});
            values[cloud]["envFrom"] = json!([source]);
        }
        Self { namespace: "tenon", values }
    }

    /// If `TENON_E2E_RENDERED` is 1. Tests look for the Lease in `default`, and some need the optional rights.
    pub(crate) fn from_environment() -> Option<Self> {
        let values = json!({"lease": {"namespace": "default"}, "surge": true, "azure": {"readBootstrapTokens": true}});
        std::env::var("TENON_E2E_RENDERED")
            .is_ok_and(|on| on == "1")
            .then(|| Self { namespace: "default", ..Self::with(values) })
    }

    /// `verb` is `template`, `install` or `upgrade`.
    pub fn helm(&self, verb: &str) -> Command {
        let mut helm = Self::bare_helm();
        helm.args([verb, "tenon"]).arg(repository().join("deploy/chart")).args(["--namespace", self.namespace]);
        for (key, value) in self.values.as_object().into_iter().flatten() {
            helm.args(["--set-json", &format!("{key}={value}")]);
        }
        helm.args((verb == "template").then_some("--no-hooks"));
        helm
    }

    pub fn bare_helm() -> Command {
        Command::new(program("helm", "kubernetes-helm=4.2"))
    }

    pub fn objects(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&output(&mut self.helm("template"))).unwrap()
    }
}
