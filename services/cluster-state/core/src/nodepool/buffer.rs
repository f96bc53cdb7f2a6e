//! Sizes each CapacityBuffer from its template, remembers where its room is, and writes its status.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tenon_model::conditions::{PROVISIONING, READY_FOR_PROVISIONING};
use tenon_model::{Buffer, Cause, Headroom, Key, Kind, Object, Owner, PodShape, Status, cause};

use crate::conditions::Edit;
use crate::effect::{Call, Guard, Patch, PodSource};
use crate::memory::findings::Findings;
use crate::step::{Next, Result, Signal, Step, caught};

/// Sources are read one by one, since a watch of every workload would cost more than the few that are named.
const REREAD: Duration = Duration::from_secs(10);

pub fn step(cx: &mut Step, key: &Key, findings: &mut Findings) -> Result<Next> {
    let Some(buffer) = cx.state.cluster.buffers.get(key) else {
        findings.forget(Kind::Buffer, key);
        cx.forget(Kind::Headroom, key);
        return Ok(Next::WhenWoken);
    };
    // An answer is about one generation.
    if cx.is_first("edition", &buffer.generation.to_string().into()) && !cx.is_first("read", key) {
        return Ok(Next::NOW);
    }
    let source: Result<Option<PodSource>, _> = if buffer.invalid.is_some() {
        Ok(None)
    } else {
        caught(cx.ask(Call::ReadSource { namespace: buffer.namespace().into(), source: buffer.source.clone() }))?
    };
    let sized = match &source {
        Ok(source) => size(buffer, source.as_ref()),
        Err(error) => Err(cause!(ResolutionFailed, "{error}")),
    };
    // A source that could not be read may still be there, and so may the need for its room.
    if source.is_ok() {
        publish(cx, findings, sized.clone().unwrap_or_else(|_| buffer.no_headroom()));
    }
    let mut edit = Edit::new(&buffer.conditions, buffer.generation, cx.now);
    let mut fields =
        Map::from_iter(["replicas", "podTemplateRef", "podTemplateGeneration"].map(|it| (it.into(), Value::Null)));
    fields.insert("provisioningStrategy".into(), Buffer::STRATEGY.into());
    match sized {
        Err(cause) => {
            edit.set(READY_FOR_PROVISIONING, Status::False, cause.code.name(), &cause.message);
            edit.set(PROVISIONING, Status::False, "NotReadyForProvisioning", "");
        }
        Ok(headroom) => {
            let (Owner { kind, name }, slots) = (&buffer.source, headroom.hosts.len());
            let template = source.iter().flatten().map(|it| it.generation).find(|_| kind == "PodTemplate");
            // It has all that the other fields do, so they are written whenever they change.
            let generation = template.map_or_else(String::new, |generation| format!(", generation {generation}"));
            let message = format!("Room is kept for {slots} pods of {kind} {name}{generation}");
            edit.set(READY_FOR_PROVISIONING, Status::True, "Resolved", &message);
            fields["replicas"] = slots.into();
            if let Some(generation) = template {
                (fields["podTemplateRef"], fields["podTemplateGeneration"]) =
                    (json!({"name": name}), generation.into());
            }
            match findings.of(Kind::Buffer, key, buffer.generation) {
                _ if slots == 0 => edit.set(PROVISIONING, Status::False, "BufferEmpty", ""),
                Some(Ok(())) => edit.set(PROVISIONING, Status::True, "FitsExistingCapacity", ""),
                Some(Err(cause)) => edit.set(PROVISIONING, Status::False, cause.code.name(), &cause.message),
                None => {}
            }
        }
    }
    if edit.is_changed() {
        let patch = Patch::Status { conditions: edit.conditions(), fields };
        cx.patch(Object::Buffer(buffer.clone()), Guard::Unchanged, patch)?;
    }
    Ok(source.map(|_| Next::After(REREAD))?)
}

fn publish(cx: &mut Step, findings: &mut Findings, mut headroom: Headroom) {
    let old = cx.state.cluster.headroom.get(&headroom.buffer).cloned().unwrap_or_default();
    headroom.hosts.iter_mut().zip(&old.hosts).for_each(|(host, old)| host.clone_from(old));
    if headroom != *old {
        // What was found of the old size no longer holds.
        findings.forget(Kind::Buffer, &headroom.buffer);
        cx.remember(Object::Headroom(headroom.into()));
        cx.signal(Signal::Review);
    }
}

/// The room that a buffer keeps, or what its user must mend.
pub fn size(buffer: &Buffer, source: Option<&PodSource>) -> Result<Headroom, Cause> {
    let (Owner { kind, name }, namespace) = (&buffer.source, buffer.namespace());
    let missing = format!("There is no {kind} {name} in the namespace {namespace}");
    let sized = match (&buffer.invalid, source.map(|it| (&it.shape, it.replicas))) {
        (Some(why), _) => Err(why.clone()),
        (_, None) if kind == "PodTemplate" => return Err(cause!(PodTemplateNotFound, "{missing}", name)),
        (_, None) => return Err(cause!(ScalableRefNotFound, "{missing}", kind, name)),
        (_, Some((Err(why), _))) => Err(format!("the template of {kind} {name} cannot be read: {why}")),
        (_, Some((Ok(shape), replicas))) => buffer.headroom(PodShape::clone(shape), replicas),
    };
    sized.map_err(|why| cause!(ResolutionFailed, "{why}"))
}
