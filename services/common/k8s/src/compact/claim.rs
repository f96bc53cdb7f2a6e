//! NodeClaims and node classes.

use std::sync::Arc;
use std::time::Duration;

use kube::api::DynamicObject;
use serde::Deserialize;
use tenon_model::{self as model, ClaimSpec, ClaimStatus, Kind, Object, Requirement, Taint, duration, keys};

use super::fields::{self, each, list, resources, time};
use super::{Compact, Invalid};
use crate::crds::{self, NodeClaim};

impl Compact for NodeClaim {
    const KIND: Kind = Kind::NodeClaim;

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, spec) = (&self.metadata, &self.spec);
        let requests = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref());
        Ok(Object::NodeClaim(Arc::new(model::NodeClaim {
            name: fields::name(meta)?.into(),
            uid: fields::uid(meta),
            generation: meta.generation.unwrap_or(0),
            created: time(&meta.creation_timestamp).unwrap_or_default(),
            deleted: time(&meta.deletion_timestamp),
            finalizers: list(&meta.finalizers).to_vec(),
            labels: meta.labels.clone().unwrap_or_default(),
            annotations: meta.annotations.clone().unwrap_or_default(),
            spec: ClaimSpec {
                node_class: class_reference(&spec.node_class_ref),
                requirements: each("spec.requirements", &spec.requirements, requirement)?,
                taints: each("spec.taints", list(&spec.taints), taint)?,
                startup_taints: each("spec.startupTaints", list(&spec.startup_taints), taint)?,
                expire_after: period_or_never("spec.expireAfter", &spec.expire_after)?,
                termination_grace_period: period("spec.terminationGracePeriod", &spec.termination_grace_period)?,
            },
            requests: resources("spec.resources.requests", requests)?,
            status: self.status.as_ref().map(status).transpose()?.unwrap_or_default(),
        })))
    }
}

fn status(status: &crds::NodeClaimStatus) -> Result<ClaimStatus, Invalid> {
    Ok(ClaimStatus {
        provider_id: status.provider_id.clone().unwrap_or_default(),
        node_name: status.node_name.clone().unwrap_or_default(),
        image_id: status.image_id.clone().unwrap_or_default(),
        capacity: resources("status.capacity", status.capacity.as_ref())?,
        allocatable: resources("status.allocatable", status.allocatable.as_ref())?,
        conditions: fields::conditions(list(&status.conditions)),
        last_pod_event: time(&status.last_pod_event_time),
    })
}

pub(super) fn class_reference(class: &crds::NodeClassRef) -> model::NodeClassRef {
    model::NodeClassRef { group: class.group.clone(), kind: class.kind.clone(), name: class.name.clone() }
}

pub(super) fn requirement(requirement: &crds::Requirement) -> Result<Requirement, Invalid> {
    let min_values = requirement.min_values.map(|count| match count {
        1.. => Ok(count.try_into().unwrap_or(u32::MAX)),
        _ => Err(Invalid::new("minValues", format_args!("is {count}, but must be at least 1"))),
    });
    Ok(Requirement {
        key: keys::normalize(&requirement.key).to_owned(),
        operator: fields::parse("operator", &requirement.operator)?,
        values: list(&requirement.values).to_vec(),
        min_values: min_values.transpose()?,
    })
}

pub(super) fn taint(taint: &crds::Taint) -> Result<Taint, Invalid> {
    fields::taint(&taint.key, &taint.value, &taint.effect)
}

pub(super) fn period(path: &str, text: &Option<String>) -> Result<Option<Duration>, Invalid> {
    text.as_deref().map(duration::parse).transpose().map_err(|cause| Invalid::new(path, cause))
}

pub(super) fn period_or_never(path: &str, text: &str) -> Result<Option<Duration>, Invalid> {
    duration::parse_or_never(text).map_err(|cause| Invalid::new(path, format_args!("{cause}, nor Never")))
}

/// Reads a node class of any provider. The items of a list do not say what they are, hence `group` and `kind`.
pub fn node_class(object: &DynamicObject, group: &str, kind: &str) -> Result<model::NodeClass, Invalid> {
    let meta = &object.metadata;
    let conditions = Option::<Vec<crds::Condition>>::deserialize(&object.data["status"]["conditions"])
        .map_err(|cause| Invalid::new("status.conditions", cause))?;
    let mut whole = object.clone();
    (whole.metadata.managed_fields, whole.metadata.resource_version) = (None, None);
    Ok(model::NodeClass {
        reference: model::NodeClassRef { group: group.into(), kind: kind.into(), name: fields::name(meta)?.into() },
        uid: fields::uid(meta),
        generation: meta.generation.unwrap_or(0),
        deleted: time(&meta.deletion_timestamp),
        finalizers: list(&meta.finalizers).to_vec(),
        conditions: fields::conditions(list(&conditions)),
        json: serde_json::to_string(&whole).map_err(|cause| Invalid::new("spec", cause))?,
    })
}
