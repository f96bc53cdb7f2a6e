//! Deployments, ReplicaSets, StatefulSets and ReplicationControllers.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentStrategy, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{PodTemplateSpec, ReplicationController};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_model::{Controller, Kind, Object, PodShape, Requirement, keys};

use super::fields::{self, list, text};
use super::{Compact, Invalid, pod_shape};

const FAILURE: &str = "ReplicaFailure";
const DEFAULT_PERCENT: u64 = 25;

/// What all four kinds have.
pub fn controller(
    meta: &ObjectMeta,
    replicas: Option<i32>,
    template: Option<&PodTemplateSpec>,
) -> Result<Controller, Invalid> {
    Ok(Controller {
        key: fields::namespaced_key(meta)?,
        uid: fields::uid(meta),
        replicas: if meta.deletion_timestamp.is_some() { 0 } else { replicas.unwrap_or(1).try_into().unwrap_or(0) },
        names_node: template.and_then(|it| text(&it.spec.as_ref()?.node_name)).is_some(),
        ..Controller::default()
    })
}

/// Adds a Deployment's strategy, rounded as its controller does.
pub fn with_strategy(deployment: Controller, strategy: Option<&DeploymentStrategy>) -> Controller {
    if strategy.and_then(|it| text(&it.type_)) == Some("Recreate") {
        return Controller { no_surge: Some("its Deployment's strategy is Recreate".into()), ..deployment };
    }
    let update = strategy.and_then(|it| it.rolling_update.as_ref());
    let hundredths = |amount: Option<&IntOrString>| match amount {
        None => DEFAULT_PERCENT * u64::from(deployment.replicas),
        Some(IntOrString::Int(count)) => u64::try_from(*count).unwrap_or(0) * 100,
        Some(IntOrString::String(text)) => {
            u64::from(text.trim_end_matches('%').parse::<u32>().unwrap_or(0)) * u64::from(deployment.replicas)
        }
    };
    let max_surge = hundredths(update.and_then(|it| it.max_surge.as_ref())).div_ceil(100);
    let max_unavailable = hundredths(update.and_then(|it| it.max_unavailable.as_ref())) / 100;
    Controller {
        max_surge: max_surge.try_into().unwrap_or(u32::MAX),
        max_unavailable: max_unavailable.try_into().unwrap_or(u32::MAX),
        no_surge: (max_surge == 0).then(|| "its Deployment has maxSurge: 0".into()),
        ..deployment
    }
}

fn next_pod(meta: &ObjectMeta, template: Option<&PodTemplateSpec>) -> Result<Option<Arc<PodShape>>, Invalid> {
    let Some(spec) = template.and_then(|it| it.spec.as_ref()) else { return Ok(None) };
    let shape = pod_shape(fields::namespace(meta), &ObjectMeta::default(), spec);
    Ok(Some(Arc::new(shape.map_err(|error| error.under("spec.template"))?)))
}

fn selector(selector: &LabelSelector) -> Result<Vec<Requirement>, Invalid> {
    fields::selector("spec.selector", &Some(selector.clone())).map(Option::unwrap_or_default)
}

/// Without the name of the pod that was refused, which differs at each attempt.
fn failure(message: &Option<String>) -> String {
    let message = message.as_deref().unwrap_or_default();
    message.split_once(" is forbidden: ").map_or(message, |(_, cause)| cause).to_owned()
}

impl Compact for Deployment {
    const KIND: Kind = Kind::Deployment;

    fn compact(&self) -> Result<Object, Invalid> {
        let common = controller(&self.metadata, self.spec.replicas, Some(&self.spec.template))?;
        Ok(Object::Deployment(Arc::new(with_strategy(common, self.spec.strategy.as_ref()))))
    }
}

impl Compact for ReplicaSet {
    const KIND: Kind = Kind::ReplicaSet;

    fn compact(&self) -> Result<Object, Invalid> {
        let meta = &self.metadata;
        let owner = list(&meta.owner_references).iter().find(|owner| owner.kind == "Deployment");
        let mut conditions = self.status.iter().flat_map(|status| list(&status.conditions));
        Ok(Object::ReplicaSet(Arc::new(Controller {
            failure: conditions
                .find(|it| text(&it.type_) == Some(FAILURE) && text(&it.status) == Some("True"))
                .map(|it| failure(&it.message)),
            selector: selector(&self.spec.selector)?,
            deployment: owner.map(|owner| owner.name.clone()),
            template_hash: meta.labels.as_ref().and_then(|labels| labels.get(keys::TEMPLATE_HASH)).cloned(),
            next_pod: next_pod(meta, self.spec.template.as_ref().filter(|_| owner.is_none()))?,
            ..controller(meta, self.spec.replicas, self.spec.template.as_ref())?
        })))
    }
}

impl Compact for ReplicationController {
    const KIND: Kind = Kind::ReplicationController;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = self.spec.as_ref().ok_or_else(|| Invalid::new("spec", "is missing"))?;
        let mut conditions = self.status.iter().flat_map(|status| list(&status.conditions));
        Ok(Object::ReplicationController(Arc::new(Controller {
            failure: conditions.find(|it| it.type_ == FAILURE && it.status == "True").map(|it| failure(&it.message)),
            next_pod: next_pod(&self.metadata, spec.template.as_ref())?,
            selector: fields::all_of(
                spec.selector.as_ref().or_else(|| spec.template.as_ref()?.metadata.as_ref()?.labels.as_ref()),
            ),
            ..controller(&self.metadata, spec.replicas, spec.template.as_ref())?
        })))
    }
}

impl Compact for StatefulSet {
    const KIND: Kind = Kind::StatefulSet;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = &self.spec;
        let first = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0).unsigned_abs();
        let is_staged = spec.update_strategy.as_ref().and_then(|it| text(&it.type_)) == Some("OnDelete")
            && self.status.as_ref().is_none_or(|it| it.updated_replicas.unwrap_or(0) < it.replicas);
        Ok(Object::StatefulSet(Arc::new(Controller {
            next_pod: next_pod(&self.metadata, is_staged.then_some(&spec.template))?,
            selector: selector(&spec.selector)?,
            ordered_from: (text(&spec.pod_management_policy) != Some("Parallel")).then_some(first),
            ..controller(&self.metadata, spec.replicas, Some(&spec.template))?
        })))
    }
}
