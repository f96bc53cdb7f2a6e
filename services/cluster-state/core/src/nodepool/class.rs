//! A node class's status, finalizer and drift, on its provider's behalf.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tenon_model::conditions::READY;
use tenon_model::{Key, Kind, NodeClaim, NodeClass, Object, Resources, keys};

use crate::conditions::Edit;
use crate::drift::{self, Drift};
use crate::effect::{Changes, CloudCall, Error, Guard, Metadata, Patch, Task};
use crate::provider::{DriftReport, NodeReport, Provider, ResolvedClass};
use crate::state::State;
use crate::step::{Next, Result, Step};

const DEFAULT_RECHECK: Duration = Duration::from_secs(300);
/// Our own write wakes us, and a provider may answer differently every time.
const PAUSE_AFTER_WRITE: Duration = Duration::from_secs(1);
const CLAIMS_POLL: Duration = Duration::from_secs(30);

pub fn step(cx: &mut Step, key: &Key, drift: &mut Drift) -> Result<Next> {
    let cluster = &cx.state.cluster;
    let Some(class) = cluster.node_classes.get(key) else {
        drift.0.remove(key);
        return Ok(Next::WhenWoken);
    };
    let Some(provider) = cx.state.provider_for(&class.reference) else { return Ok(Next::WhenWoken) };
    let own = provider.kind_of(&class.reference).map(|kind| kind.finalizer.clone()).filter(|name| !name.is_empty());
    let finalizer = own.unwrap_or_else(|| format!("{}/termination", class.reference.group));
    let is_wanted = class.deleted.is_none();

    match (is_wanted, class.finalizers.contains(&finalizer)) {
        (true, true) => return resolve(cx, provider, class, drift),
        (false, false) => return Ok(Next::WhenWoken),
        (false, true) if cluster.claims.values().any(|claim| claim.spec.node_class == class.reference) => {
            return Ok(Next::After(CLAIMS_POLL));
        }
        (false, true) if provider.finalizes => cx.cloud(provider, CloudCall::FinalizeClass(class.clone()))?,
        _ => {}
    }
    let patch = Patch::finalizer(&class.finalizers, &finalizer, is_wanted);
    cx.patch(Object::NodeClass(class.clone()), Guard::Unchanged, patch).map(|()| Next::WhenWoken)
}

fn resolve(cx: &mut Step, provider: &Provider, class: &Arc<NodeClass>, drift: &mut Drift) -> Result<Next> {
    // An answer is about one generation.
    let edition = Key::from(format!("{} {}", class.uid, class.generation));
    if cx.is_first("edition", &edition) && !cx.is_first("resolve", &class.reference.key()) {
        return Ok(Next::NOW);
    }
    let (reports, pools) = (node_reports(cx.state, class), cx.state.cluster.requirements_of_pools(&class.reference));
    let resolved: ResolvedClass =
        cx.cloud(provider, CloudCall::ResolveClass { class: class.clone(), reports, pools })?;
    let (stored, object) =
        (serde_json::from_str::<Value>(&class.json).unwrap_or_default(), Object::NodeClass(class.clone()));
    if let Some(patch) = status_patch(cx, class, &stored["status"], &resolved)? {
        cx.patch(object.clone(), Guard::Unchanged, patch)?;
    }
    let new = resolved.annotations.iter().filter(|(key, value)| stored["metadata"]["annotations"][key] != **value);
    let annotations: Changes = new.map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
    if !annotations.is_empty() {
        cx.patch(object, Guard::Unchanged, Patch::Metadata(Metadata { annotations, ..Metadata::default() }))?;
    }
    if cx.has_patched(Kind::NodeClass, &class.reference.key()) {
        cx.rest = PAUSE_AFTER_WRITE;
    }
    // A class that is half resolved would make every node look wrong.
    if class.conditions.is_true(READY) {
        check_drift(cx, provider, class, drift)?;
    }
    Ok(Next::After(resolved.recheck_after.unwrap_or(DEFAULT_RECHECK).clamp(PAUSE_AFTER_WRITE, DEFAULT_RECHECK)))
}

/// Asks the provider about every claim of a node class.
fn check_drift(cx: &mut Step, provider: &Provider, class: &Arc<NodeClass>, drift: &mut Drift) -> Result {
    let own = cx.state.cluster.claims.values().filter(|it| it.spec.node_class == class.reference && it.is_launched());
    let (claims, mut report, mut sold) = (own.cloned().collect::<Vec<_>>(), DriftReport::default(), BTreeSet::new());
    if provider.checks_drift && !claims.is_empty() {
        report = cx.cloud(provider, CloudCall::CheckDrift { class: class.clone(), claims: claims.clone() })?;
    }
    if drift::needs_types(&claims, cx.now) {
        sold = cx.cloud(provider, CloudCall::ListTypes(class.clone()))?;
    }
    let relabels = claims.iter().filter_map(|claim| Some((claim, report.relabels.get(&claim.status.provider_id)?)));
    for error in
        cx.each(relabels, |cx, (claim, labels)| relabel(cx, claim, labels))?.into_iter().filter_map(Result::err)
    {
        tracing::warn!(%error, "cannot correct labels before the next check for drift");
    }
    let reasons = drift::reasons(&claims, &report, &sold, cx.now);
    let before = drift.0.insert(class.reference.key(), reasons.clone());
    let changed = claims.iter().filter(|it| before.as_ref().is_none_or(|old| old.get(&it.uid) != reasons.get(&it.uid)));
    changed.for_each(|claim| cx.wake(Task::NodeClaim(claim.name.clone())));
    Ok(())
}

/// Corrects labels that have stopped being true.
fn relabel(cx: &mut Step, claim: &Arc<NodeClaim>, labels: &Changes) -> Result {
    let patch = Patch::Metadata(Metadata { labels: labels.clone(), ..Metadata::default() });
    // The Node first: the provider goes by the claim's labels, and stops asking once those are right.
    if let Some(node) = cx.state.node_of(claim) {
        cx.patch(Object::Node(node), Guard::Same, patch.clone())?;
    }
    cx.patch(Object::NodeClaim(claim.clone()), Guard::Same, patch)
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
        capacity,
    };
    least.into_iter().map(report).collect()
}

fn status_patch(
    cx: &Step,
    class: &NodeClass,
    stored: &Value,
    resolved: &ResolvedClass,
) -> Result<Option<Patch>, Error> {
    let bad_reply = |why| Error::Other(format!("the provider's status for {} {why}", class.reference));
    let mut status: Map<String, Value> = match resolved.status_json.as_str() {
        "" => Map::new(),
        text => serde_json::from_str(text).map_err(|error| bad_reply(format!("is no JSON object: {error}")))?,
    };
    if !resolved.conditions.iter().any(|condition| condition.kind == READY) {
        return Err(bad_reply("has no Ready condition".into()));
    }
    let mut edit = Edit::new(&class.conditions, class.generation, cx.now);
    for old in class.conditions.0.iter().filter(|old| !resolved.conditions.iter().any(|new| new.kind == old.kind)) {
        edit.clear(&old.kind);
    }
    for condition in &resolved.conditions {
        edit.set(&condition.kind, condition.status, &condition.reason, &condition.message);
    }

    for key in stored.as_object().into_iter().flat_map(Map::keys) {
        status.entry(key).or_insert(Value::Null);
    }
    status.remove("conditions");
    let changed = edit.is_changed() || status.iter().any(|(key, value)| stored[key] != *value);
    Ok(changed.then(|| Patch::Status { conditions: edit.conditions(), fields: status }))
}
