//! Nodes, namespaces and PodDisruptionBudgets.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Node, NodeCondition};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_model::{self as model, Condition, Conditions, DoNotDisrupt, Kind, Object, Status, keys};

use super::fields::{self, annotation, each, list, resources, time};
use super::{Compact, Invalid};

impl Compact for Node {
    const KIND: Kind = Kind::Node;

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, spec, status) = (&self.metadata, self.spec.as_ref(), self.status.as_ref());
        let capacity = status.and_then(|status| status.capacity.as_ref());
        let allocatable = status.and_then(|status| status.allocatable.as_ref()).or(capacity);
        let conditions = status.map_or(&[][..], |status| list(&status.conditions));
        Ok(Object::Node(Arc::new(model::Node {
            name: fields::name(meta)?.into(),
            uid: fields::uid(meta),
            created: time(&meta.creation_timestamp).unwrap_or_default(),
            deleted: time(&meta.deletion_timestamp),
            finalizers: list(&meta.finalizers).to_vec(),
            labels: meta.labels.clone().unwrap_or_default(),
            provider_id: spec.and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
            taints: each("spec.taints", spec.map_or(&[], |spec| list(&spec.taints)), |taint| {
                fields::taint(&taint.key, &taint.value, &taint.effect)
            })?,
            cordoned: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
            held: annotation(meta, keys::STEERING_HOLD).is_some(),
            do_not_disrupt: DoNotDisrupt::read(annotation(meta, keys::DO_NOT_DISRUPT)) != DoNotDisrupt::No,
            ready: conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True"),
            conditions: Conditions(conditions.iter().filter_map(notable).collect()),
            capacity: resources("status.capacity", capacity)?,
            allocatable: resources("status.allocatable", allocatable)?,
        })))
    }
}

/// Every node has the others, and no repair policy would name them.
fn notable(condition: &NodeCondition) -> Option<Condition> {
    let status = match (condition.type_.as_str(), condition.status.as_str()) {
        ("Ready", "True") | ("MemoryPressure" | "DiskPressure" | "PIDPressure" | "NetworkUnavailable", "False") => {
            return None;
        }
        (_, "True") => Status::True,
        (_, "False") => Status::False,
        _ => Status::Unknown,
    };
    let since = time(&condition.last_transition_time).unwrap_or_default();
    Some(Condition { kind: condition.type_.clone(), status, since, ..Condition::default() })
}

impl Compact for Namespace {
    const KIND: Kind = Kind::Namespace;

    fn compact(&self) -> Result<Object, Invalid> {
        let name = fields::name(&self.metadata)?;
        let mut labels = self.metadata.labels.clone().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".into(), name.into());
        Ok(Object::Namespace(Arc::new(model::Namespace { name: name.into(), labels })))
    }
}

impl Compact for PodDisruptionBudget {
    const KIND: Kind = Kind::Pdb;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = self.spec.clone().unwrap_or_default();
        let is =
            |field: &Option<IntOrString>, text: &str| matches!(field, Some(IntOrString::String(own)) if own == text);
        // The Eviction API also refuses while the status is that of an earlier spec.
        let status = self
            .status
            .as_ref()
            .filter(|status| status.observed_generation.unwrap_or(0) >= self.metadata.generation.unwrap_or(0));
        Ok(Object::Pdb(Arc::new(model::Pdb {
            key: fields::namespaced_key(&self.metadata)?,
            selector: fields::selector("spec.selector", &spec.selector)?,
            disruptions_allowed: status.and_then(|status| status.disruptions_allowed).unwrap_or(0),
            never_allows: spec.max_unavailable == Some(IntOrString::Int(0))
                || is(&spec.max_unavailable, "0%")
                || is(&spec.min_available, "100%"),
            always_allows_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            is_met: status.is_some_and(|it| it.current_healthy >= it.desired_healthy && it.desired_healthy > Some(0)),
            is_relative: spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_))),
        })))
    }
}
