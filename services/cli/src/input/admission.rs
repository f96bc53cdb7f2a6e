//! What the API server adds to a pod as it is created.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::{LimitRange, PodSpec};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use tenon_k8s::crds::Quantities;
use tenon_model::quantity;

use crate::manifest::{Document, Notes, namespace};

#[derive(Default)]
pub(super) struct Admission {
    /// By namespace, and then by the LimitRange's name.
    default_requests: BTreeMap<String, BTreeMap<String, Quantities>>,
    priority_classes: BTreeMap<String, Priority>,
    runtime_classes: BTreeMap<String, RuntimeClass>,
}

struct Priority {
    value: i32,
    is_default: bool,
}

impl Admission {
    /// Takes a LimitRange, PriorityClass or RuntimeClass.
    pub(super) fn add(&mut self, document: &Document, notes: &mut Notes) -> anyhow::Result<()> {
        let name = document.name().to_owned();
        match document.kind() {
            "LimitRange" => {
                let range: LimitRange = document.decode(notes)?;
                let ranges = self.default_requests.entry(namespace(&range.metadata.namespace).to_owned()).or_default();
                ranges.insert(name, default_requests(range).context("spec.limits")?);
            }
            "PriorityClass" => {
                let class: PriorityClass = document.decode(notes)?;
                let value = class.value.unwrap_or(0);
                self.priority_classes.insert(name, Priority { value, is_default: class.global_default == Some(true) });
            }
            _ => {
                let class: RuntimeClass = document.decode(notes)?;
                let overhead = class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.as_ref());
                overhead.map(ensure_quantities).transpose().context("overhead.podFixed")?;
                self.runtime_classes.insert(name, class);
            }
        }
        Ok(())
    }

    pub(super) fn admit(&self, namespace: &str, spec: &mut PodSpec, notes: &mut Notes) {
        self.fill_requests(namespace, spec);
        self.fill_priority(spec, notes);
        self.apply_runtime_class(spec, notes);
    }

    /// A container's own limit stands for a missing request before any default does.
    fn fill_requests(&self, namespace: &str, spec: &mut PodSpec) {
        let defaults = self.default_requests.get(namespace).into_iter().flat_map(BTreeMap::values).flatten();
        for (resource, amount) in defaults {
            for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
                let own = container.resources.get_or_insert_default();
                if !own.limits.as_ref().is_some_and(|limits| limits.contains_key(resource)) {
                    own.requests.get_or_insert_default().entry(resource.clone()).or_insert_with(|| amount.clone());
                }
            }
        }
    }

    fn fill_priority(&self, spec: &mut PodSpec, notes: &mut Notes) {
        spec.priority = spec.priority.or_else(|| match spec.priority_class_name.as_deref() {
            None | Some("") => self.priority_classes.values().filter(|c| c.is_default).map(|c| c.value).min(),
            Some(name) => {
                let class = self.priority_classes.get(name);
                if class.is_none() && !name.starts_with("system-") {
                    notes.add(format!("PriorityClass {name} is not in the input, so its pods have priority 0"));
                }
                class.map(|class| class.value)
            }
        });
    }

    fn apply_runtime_class(&self, spec: &mut PodSpec, notes: &mut Notes) {
        let Some(name) = spec.runtime_class_name.as_deref().filter(|name| !name.is_empty()) else { return };
        let Some(class) = self.runtime_classes.get(name) else {
            return notes.add(format!("RuntimeClass {name} is not in the input, so its overhead is not counted"));
        };
        spec.overhead = spec.overhead.take().or_else(|| class.overhead.as_ref()?.pod_fixed.clone());
        let scheduling = class.scheduling.clone().unwrap_or_default();
        spec.node_selector.get_or_insert_default().extend(scheduling.node_selector.into_iter().flatten());
        spec.tolerations.get_or_insert_default().extend(scheduling.tolerations.into_iter().flatten());
    }
}

/// The API server completes a LimitRange too: `defaultRequest` falls back on `default`, then `max`, then `min`.
fn default_requests(range: LimitRange) -> anyhow::Result<Quantities> {
    let mut requests = Quantities::new();
    for item in range.spec.into_iter().flat_map(|spec| spec.limits).filter(|item| item.type_ == "Container") {
        requests.extend([item.min, item.max, item.default, item.default_request].into_iter().flatten().flatten());
    }
    ensure_quantities(&requests).map(|()| requests)
}

/// Checked here so that a fault is blamed on this object, and not on the first pod that it reaches.
fn ensure_quantities(quantities: &Quantities) -> anyhow::Result<()> {
    quantities
        .iter()
        .try_for_each(|(name, text)| quantity::parse(name, &text.0).map(drop).with_context(|| name.clone()))
}
