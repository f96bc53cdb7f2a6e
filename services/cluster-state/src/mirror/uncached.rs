//! What is needed too seldom to be kept.

use std::sync::Arc;

use k8s_openapi::api::core::v1;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;
use tenon_core::effect::PodSource;
use tenon_k8s::compact::pod_shape;
use tenon_model::{Owner, Pod};

use crate::error::{self, Result};

pub async fn read_pod_source(
    client: &Client,
    namespace: &str,
    Owner { kind, name }: &Owner,
) -> Result<Option<PodSource>> {
    let is_template = kind == "PodTemplate";
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(if is_template { "" } else { "apps" }, "v1", kind));
    let found = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource).get_opt(name).await;
    Ok(found.map_err(|cause| error::kubernetes(format!("reading {kind} {name}"), cause))?.map(|source| {
        let fields = if is_template { &source.data } else { &source.data["spec"] };
        let template = v1::PodTemplateSpec::deserialize(&fields["template"]).map_err(|error| error.to_string());
        let shape = template.and_then(|it| {
            pod_shape(namespace, &it.metadata.unwrap_or_default(), &it.spec.unwrap_or_default())
                .map_err(|error| error.to_string())
        });
        PodSource {
            shape: shape.map(Arc::new),
            replicas: fields["replicas"].as_u64().and_then(|replicas| replicas.try_into().ok()).unwrap_or(0),
            generation: source.metadata.generation.unwrap_or(0),
        }
    }))
}

/// kube-scheduler's words, if the pod is still unbound and refused.
pub async fn read_scheduler_message(client: &Client, pod: &Pod) -> Result<Option<String>> {
    let read = Api::<v1::Pod>::namespaced(client.clone(), &pod.shape.namespace).get_opt(pod.name()).await;
    let read = read.map_err(|cause| error::kubernetes(format!("reading Pod {}", pod.key), cause))?;
    let unbound = read.filter(|it| it.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()));
    let mut conditions = unbound.and_then(|it| it.status?.conditions).into_iter().flatten();
    Ok(conditions.find(|it| it.type_ == "PodScheduled" && it.status != "True").map(|it| it.message.unwrap_or_default()))
}
