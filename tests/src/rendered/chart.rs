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
    /// In the namespace of the kustomize manifests.
    pub fn with(values: Value) -> Self {
        Self { namespace: "tenon", values }
    }

    /// If `TENON_E2E_RENDERED` is 1. Tests look for the Lease in `default`, and some need the optional rights.
    pub(crate) fn from_environment() -> Option<Self> {
        let values = json!({"lease": {"namespace": "default"}, "surge": true, "azure": {"readBootstrapTokens": true}});
        std::env::var("TENON_E2E_RENDERED").is_ok_and(|on| on == "1").then_some(Self { namespace: "default", values })
    }

    /// `verb` is `template`, `install` or `upgrade`.
    pub fn helm(&self, verb: &str) -> Command {
        let mut helm = Self::bare_helm();
        helm.args([verb, "tenon"]).arg(repository().join("deploy/chart")).args(["--namespace", self.namespace]);
        for (key, value) in self.values.as_object().into_iter().flatten() {
            helm.args(["--set-json", &format!("{key}={value}")]);
        }
        helm
    }

    pub fn bare_helm() -> Command {
        Command::new(program("helm", "kubernetes-helm=4.2"))
    }

    pub fn objects(&self) -> Vec<Value> {
        serde_saphyr::from_multiple(&output(&mut self.helm("template"))).unwrap()
    }
}
