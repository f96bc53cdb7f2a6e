//! Sizes each CapacityBuffer from its template, remembers where its room is, and writes its status.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;
use tenon_k8s::compact::pod_shape;
use tenon_k8s::crds::CapacityBuffer;
use tenon_model::conditions::{PROVISIONING, READY_FOR_PROVISIONING};
use tenon_model::{Buffer, Fault, Headroom, Key, Kind, Object, Owner, Status};

use super::Leader;
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::{Error, Result};
use crate::mirror::{Guard, Store};

/// Sources are read one by one, since a watch of every workload would cost more than the few that are named.
const REREAD: Duration = Duration::from_secs(10);

pub struct Sizing {
    pub headroom: Headroom,
    /// The generation of the source, if that is a PodTemplate.
    template: Option<i64>,
}

pub async fn step(leader: Arc<Leader>, key: Key, _: Turn) -> Result<Next> {
    let Some(buffer) = leader.mirror.read().cluster.buffers.get(&key).cloned() else {
        leader.findings.forget(Kind::Buffer, &key);
        leader.mirror.update(|state| state.remove(Kind::Headroom, &key));
        return Ok(Next::WhenWoken);
    };
    let mut edit = Edit::new(&buffer.conditions, buffer.generation);
    let (sized, outcome) = match size(&leader.client, &buffer).await {
        Ok(sized) => (sized, Ok(Next::After(REREAD))),
        Err(error) => (Err(Fault::new("ResolutionFailed", error.to_string())), Err(error)),
    };
    // A source that could not be read may still be there, and so may the need for its room.
    if outcome.is_ok() {
        publish(&leader, sized.as_ref().map_or_else(|_| buffer.no_headroom(), |it| it.headroom.clone()));
    }
    let mut status = json!({"provisioningStrategy": Buffer::STRATEGY, "replicas": null, "podTemplateRef": null, "podTemplateGeneration": null});
    match sized {
        Err(fault) => {
            edit.set(READY_FOR_PROVISIONING, Status::False, &fault.reason, &fault.message);
            edit.set(PROVISIONING, Status::False, "NotReadyForProvisioning", "");
        }
        Ok(Sizing { headroom, template }) => {
            let (Owner { kind, name }, slots) = (&buffer.source, headroom.seats.len());
            // It has all that the other fields do, so they are written whenever they change.
            let generation = template.map_or_else(String::new, |generation| format!(", generation {generation}"));
            let message = format!("Room is kept for {slots} pods of {kind} {name}{generation}");
            edit.set(READY_FOR_PROVISIONING, Status::True, "Resolved", &message);
            status["replicas"] = slots.into();
            if let Some(generation) = template {
                (status["podTemplateRef"], status["podTemplateGeneration"]) =
                    (json!({"name": name}), generation.into());
            }
            match leader.findings.of(Kind::Buffer, &key, buffer.generation) {
                _ if slots == 0 => edit.set(PROVISIONING, Status::False, "BufferEmpty", ""),
                Some(Ok(())) => edit.set(PROVISIONING, Status::True, "FitsExistingCapacity", ""),
                Some(Err(fault)) => edit.set(PROVISIONING, Status::False, &fault.reason, &fault.message),
                None => {}
            }
        }
    }
    if edit.is_changed() {
        status["conditions"] = edit.to_json();
        let store = Store::<CapacityBuffer>::new(&leader.client, &leader.mirror);
        store.patch_status(&Object::Buffer(buffer.clone()), Guard::Unchanged, status).await?;
    }
    outcome
}

fn publish(leader: &Leader, mut headroom: Headroom) {
    leader.mirror.update(|state| {
        let old = state.cluster.headroom.get(&headroom.buffer).cloned().unwrap_or_default();
        headroom.seats.iter_mut().zip(&old.seats).for_each(|(seat, old)| seat.clone_from(old));
        if headroom != *old {
            // What was found of the old size no longer holds.
            leader.findings.forget(Kind::Buffer, &headroom.buffer);
            state.insert(Object::Headroom(headroom.into()));
            leader.work.review();
        }
    });
}

/// It only reads. The inner error is for the user to mend.
pub async fn size(client: &Client, buffer: &Buffer) -> Result<Result<Sizing, Fault>> {
    let failed = |why: String| Fault::new("ResolutionFailed", why);
    if let Some(why) = &buffer.invalid {
        return Ok(Err(failed(why.clone())));
    }
    let (Owner { kind, name }, (namespace, _)) = (&buffer.source, buffer.key.split_once('/').unwrap_or_default());
    let is_template = kind == "PodTemplate";
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(if is_template { "" } else { "apps" }, "v1", kind));
    let found = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource).get_opt(name).await;
    let found = found
        .map_err(|cause| Error::Kubernetes { operation: format!("reading {kind} {name}"), cause: cause.into() })?;
    let Some(source) = found else {
        let reason = if is_template { "PodTemplateNotFound" } else { "ScalableRefNotFound" };
        return Ok(Err(Fault::new(reason, format!("There is no {kind} {name} in the namespace {namespace}"))));
    };
    let fields = if is_template { &source.data } else { &source.data["spec"] };
    let scale = fields["replicas"].as_u64().and_then(|replicas| replicas.try_into().ok()).unwrap_or(0);
    let shape = PodTemplateSpec::deserialize(&fields["template"]).map_err(|error| error.to_string()).and_then(|it| {
        pod_shape(namespace, &it.metadata.unwrap_or_default(), &it.spec.unwrap_or_default())
            .map_err(|it| it.to_string())
    });
    let shape = shape.map_err(|why| format!("the template of {kind} {name} cannot be read: {why}"));
    let template = is_template.then(|| source.metadata.generation.unwrap_or(0));
    Ok(shape
        .and_then(|shape| buffer.headroom(shape, scale))
        .map(|headroom| Sizing { headroom, template })
        .map_err(failed))
}

/// Notes the host of each slot.
pub fn seat<'a>(leader: &Leader, seats: impl IntoIterator<Item = (&'a Key, &'a [Key])>) {
    let seats: Vec<_> =
        seats.into_iter().flat_map(|(host, slots)| slots.iter().map(move |slot| (slot, host))).collect();
    if !seats.is_empty() {
        leader.mirror.update(|state| {
            state.cluster.reseated(seats).into_iter().for_each(|room| state.insert(Object::Headroom(room.into())));
        });
    }
}
