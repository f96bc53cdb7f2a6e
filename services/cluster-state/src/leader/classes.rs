//! A node class's status and finalizer, on its provider's behalf.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::DynamicObject;
use serde_json::{Map, Value, json};
use tenon_model::conditions::READY;
use tenon_model::{Key, NodeClass, Object, Resources, Status, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{
    Capability, FinalizeNodeClassRequest, NodeReport, ResolveNodeClassRequest, ResolveNodeClassResponse,
};

use super::Leader;
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::{Error, Result};
use crate::manifest::{with_finalizer, without_finalizer};
use crate::mirror::{Guard, State, Store};
use crate::provider::{Provider, api_resource};

const DEFAULT_RECHECK: Duration = Duration::from_secs(300);
/// Our own write wakes us, and a provider may answer differently every time.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);

pub async fn step(leader: Arc<Leader>, key: Key, _: Turn) -> Result<Next> {
    let Some(class) = leader.mirror.read().cluster.node_classes.get(&key).cloned() else {
        leader.drift.forget(&key);
        return Ok(Next::WhenWoken);
    };
    let Some(provider) = leader.provider_for(&class.reference) else { return Ok(Next::WhenWoken) };
    let Some(kind) = provider.kind_of(&class.reference) else { return Ok(Next::WhenWoken) };
    let store = Store::node_classes(&leader.client, &leader.mirror, api_resource(kind));
    let finalizer =
        if kind.finalizer.is_empty() { format!("{}/termination", kind.group) } else { kind.finalizer.clone() };
    let object = Object::NodeClass(class.clone());

    match (class.deleted.is_some(), class.finalizers.contains(&finalizer)) {
        (false, true) => return resolve(&leader, provider, &store, &class).await,
        (false, false) => store.patch(&object, Guard::Unchanged, with_finalizer(&class.finalizers, &finalizer)).await?,
        (true, true) => {
            if leader.mirror.read().cluster.claims.values().any(|claim| claim.spec.node_class == class.reference) {
                return Ok(Next::After(Duration::from_secs(30)));
            }
            if provider.handshake().is_some_and(|handshake| handshake.can(Capability::FinalizeNodeClass)) {
                leader.term.check()?;
                let request = FinalizeNodeClassRequest { node_class: Some(class.as_ref().into()) };
                provider
                    .client()
                    .finalize_node_class(request)
                    .await
                    .map_err(Error::provider("finalize a node class"))?;
            }
            store.patch(&object, Guard::Unchanged, without_finalizer(&class.finalizers, &finalizer)).await?;
        }
        (true, false) => {}
    }
    Ok(Next::WhenWoken)
}

async fn resolve(
    leader: &Leader,
    provider: &Provider,
    store: &Store<DynamicObject>,
    class: &Arc<NodeClass>,
) -> Result<Next> {
    let cluster = Some(leader.facts.get(&leader.client).await);
    leader.term.check()?;
    let reports = node_reports(&leader.mirror.read(), class);
    let request = ResolveNodeClassRequest { node_class: Some(class.as_ref().into()), cluster, reports };
    let resolved = provider
        .client()
        .resolve_node_class(request)
        .await
        .map_err(Error::provider("resolve a node class"))?
        .into_inner();
    let stored: Value = serde_json::from_str(&class.json).unwrap_or_default();
    let object = Object::NodeClass(class.clone());

    let mut written = false;
    if let Some(status) = status_patch(class, &stored["status"], &resolved)? {
        store.patch_status(&object, Guard::Unchanged, status).await?;
        written = true;
    } else if resolved.annotations.iter().any(|(key, value)| stored["metadata"]["annotations"][key] != **value) {
        store.patch(&object, Guard::Unchanged, json!({"metadata": {"annotations": resolved.annotations}})).await?;
        written = true;
    }
    if written {
        tokio::time::sleep(PAUSE_AFTER_WRITE).await;
    } else {
        leader.drift.ask(leader, provider, class).await?;
    }
    Ok(Next::After(
        Duration::from_wire(resolved.recheck_after)
            .unwrap_or(DEFAULT_RECHECK)
            .clamp(PAUSE_AFTER_WRITE, DEFAULT_RECHECK),
    ))
}

fn node_reports(state: &State, class: &NodeClass) -> Vec<NodeReport> {
    let mut least = BTreeMap::<_, Resources>::new();
    for claim in state.cluster.claims.values().filter(|claim| claim.spec.node_class == class.reference) {
        let node = state.node_of(claim).filter(|node| node.is_registered());
        let (Some(node), Some(instance_type)) = (node, claim.labels.get(keys::INSTANCE_TYPE)) else { continue };
        let least = least.entry((instance_type, &claim.status.image_id)).or_default();
        // Zero means that the kubelet or a device plugin has not counted yet.
        for (name, amount) in node.capacity.iter().filter(|(_, amount)| *amount > 0) {
            least.set(name, least.0.get(name).map_or(amount, |other| amount.min(*other)));
        }
    }
    let report = |((instance_type, image_id), capacity): ((&String, &String), Resources)| NodeReport {
        instance_type: instance_type.clone(),
        image_id: image_id.clone(),
        capacity: capacity.0,
    };
    least.into_iter().map(report).collect()
}

fn status_patch(class: &NodeClass, stored: &Value, resolved: &ResolveNodeClassResponse) -> Result<Option<Value>> {
    let bad_reply = |why| Error::Other(format!("the provider's status for {} {why}", class.reference));
    let mut status: Map<String, Value> = match resolved.status_json.as_str() {
        "" => Map::new(),
        text => serde_json::from_str(text).map_err(|error| bad_reply(format!("is no JSON object: {error}")))?,
    };
    if !resolved.conditions.iter().any(|condition| condition.r#type == READY) {
        return Err(bad_reply("has no Ready condition".into()));
    }
    let mut edit = Edit::new(&class.conditions, class.generation);
    for old in class.conditions.0.iter().filter(|old| !resolved.conditions.iter().any(|new| new.r#type == old.kind)) {
        edit.clear(&old.kind);
    }
    for condition in &resolved.conditions {
        let status = condition.status.map_or(Status::Unknown, |holds| if holds { Status::True } else { Status::False });
        edit.set(&condition.r#type, status, &condition.reason, &condition.message);
    }

    for key in stored.as_object().into_iter().flat_map(Map::keys) {
        status.entry(key).or_insert(Value::Null);
    }
    let changed = edit.is_changed() || status.iter().any(|(key, value)| key != "conditions" && stored[key] != *value);
    status.insert("conditions".into(), edit.to_json());
    Ok(changed.then_some(status.into()))
}
