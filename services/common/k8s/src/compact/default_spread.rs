//! kube-scheduler's default topology spread: `--scheduler-config`, and the Services that say whose pods count together.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Service, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tenon_model::{self as model, Kind, Object, Spread};

use super::fields::{self, each, list};
use super::validate::{ensure, qualified_name};
use super::{Compact, Invalid, pod};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    pod_topology_spread: Option<PodTopologySpread>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodTopologySpread {
    default_constraints: Option<Vec<TopologySpreadConstraint>>,
}

/// The value of `--scheduler-config`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SchedulerConfig {
    /// Without selectors.
    pub default_spread: Vec<Spread>,
}

impl std::str::FromStr for SchedulerConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value: Option<serde_json::Value> =
            serde_saphyr::from_str(text).map_err(|error| format!("it is neither YAML nor JSON: {error}"))?;
        let Some(value) = value else { return Ok(Self::default()) };
        if value.is_string() {
            return Err("it takes the configuration itself, not the path of a file".to_owned());
        }
        let mut unknown = None;
        let config: Config =
            crate::decode(&value, |field| _ = unknown.get_or_insert(field)).map_err(|error| error.to_string())?;
        if let Some(field) = unknown {
            return Err(format!("{field}: is not known; there is only podTopologySpread.defaultConstraints"));
        }
        let (constraints, mut seen) = (config.pod_topology_spread.unwrap_or_default().default_constraints, Vec::new());
        let default_spread = each("podTopologySpread.defaultConstraints", list(&constraints), |it| {
            ensure(it.label_selector.is_none(), "labelSelector", "must not be set: each pod's is worked out")?;
            ensure(list(&it.match_label_keys).is_empty(), "matchLabelKeys", "must not be set")?;
            qualified_name("topologyKey", &it.topology_key)?;
            let pair = (&it.topology_key, &it.when_unsatisfiable);
            ensure(!seen.contains(&pair), "", "repeats a topologyKey with the same whenUnsatisfiable")?;
            seen.push(pair);
            pod::spread(it, &ObjectMeta::default())
        });
        Ok(Self { default_spread: default_spread.map_err(|error| error.to_string())? })
    }
}

impl Compact for Service {
    const KIND: Kind = Kind::Service;

    fn compact(&self) -> Result<Object, Invalid> {
        let selector = fields::all_of(self.spec.as_ref().and_then(|spec| spec.selector.as_ref()));
        Ok(Object::Service(Arc::new(model::Service { key: fields::namespaced_key(&self.metadata)?, selector })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "podTopologySpread:\n  defaultConstraints:\n  - {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}\n";

    #[test]
    fn yaml_and_json_read_alike() {
        let json = r#"{"podTopologySpread": {"defaultConstraints": [{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]}}"#;
        let [yaml, json, none] = [CONFIG, json, ""].map(|text| text.parse::<SchedulerConfig>().unwrap().default_spread);
        assert_eq!((yaml[0].max_skew, yaml[0].required, &yaml, none), (2, true, &json, vec![]));
    }

    #[test]
    fn an_error_names_the_field() {
        let again = format!("{CONFIG}{}\n", CONFIG.lines().last().unwrap());
        for (text, words) in [
            (CONFIG.replace("maxSkew: 2", "maxSkew: 0"), "defaultConstraints[0].maxSkew: is 0"),
            (CONFIG.replace("maxSkew", "maxSkews"), "defaultConstraints.0.maxSkews: is not known"),
            (CONFIG.replace("zone", "a b"), "[0].topologyKey"),
            (CONFIG.replace("DoNotSchedule", "Never"), "[0].whenUnsatisfiable"),
            (CONFIG.replace("{max", "{labelSelector: {}, max"), "[0].labelSelector"),
            (CONFIG.replace("{max", "{matchLabelKeys: [a], max"), "[0].matchLabelKeys"),
            (again, "[1]: repeats"),
            ("profiles: []".into(), "profiles: is not known"),
            ("/etc/scheduler.yaml".into(), "not the path"),
        ] {
            let error = text.parse::<SchedulerConfig>().unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
