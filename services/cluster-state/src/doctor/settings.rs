//! A program's settings, as its pod's spec gives them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use tenon_compat::FeatureGates;
use tenon_model::karpenter::LEASE_NAME;

/// By the name of their variable. One that comes from a Secret or a ConfigMap is empty.
#[derive(Debug, Default)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn of(spec: Option<&PodSpec>) -> Self {
        let mut settings = BTreeMap::new();
        for container in spec.iter().flat_map(|spec| &spec.containers) {
            let variables = container.env.iter().flatten();
            settings.extend(variables.map(|it| (it.name.clone(), it.value.clone().unwrap_or_default())));
            let mut words = container.command.iter().chain(&container.args).flatten().peekable();
            while let Some(word) = words.next() {
                let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
                let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                    (flag, words.next_if(|next| !next.starts_with('-')).map_or("true", String::as_str))
                });
                settings.insert(name.to_uppercase().replace('-', "_"), value.to_owned());
            }
        }
        Self(settings)
    }

    pub fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn gates(&self) -> FeatureGates {
        self.get("FEATURE_GATES").and_then(|gates| gates.parse().ok()).unwrap_or_default()
    }

    /// `namespace/name`, for a program that runs in `namespace`.
    pub fn lease(&self, namespace: &str) -> String {
        let name = self.get("LEADER_ELECTION_NAME").unwrap_or(LEASE_NAME);
        format!("{}/{name}", self.get("LEADER_ELECTION_NAMESPACE").unwrap_or(namespace))
    }
}
