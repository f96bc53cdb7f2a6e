//! A NodePool's status.

use std::time::Duration;

use tenon_model::conditions::{
    NODE_CLASS_READY, NODE_REGISTRATION_HEALTHY, READY, SHORT_OF_REPLICAS, VALIDATION_SUCCEEDED,
};
use tenon_model::{
    CPU, EPHEMERAL_STORAGE, Key, Kind, MEMORY, NODES, NodeClass, Object, PODS, PoolStatus, Resources, Status, cause,
};

use crate::conditions::Edit;
use crate::drift::pool_hash_annotations;
use crate::effect::{Guard, Metadata, Patch, changes};
use crate::memory::findings::Findings;
use crate::memory::health::Health;
use crate::step::{Next, Result, Step};

/// Every change to a claim wakes its pool, and nobody needs the sums that often.
const PAUSE: Duration = Duration::from_secs(2);

pub fn step(cx: &mut Step, name: &Key, health: &mut Health, findings: &mut Findings) -> Result<Next> {
    let cluster = &cx.state.cluster;
    let Some(pool) = cluster.pools.get(name) else {
        health.0.remove(name);
        findings.forget(Kind::NodePool, name);
        cx.forget(Kind::Backoff, name);
        return Ok(Next::WhenWoken);
    };
    if cx.state.provider_for(&pool.spec.node_class).is_none() {
        return Ok(Next::WhenWoken);
    }
    let (class, usage) = (cluster.node_classes.get(&pool.spec.node_class.key()).cloned(), cluster.usage(name));

    let annotations = changes(&pool.settings, pool_hash_annotations(pool));
    if pool.invalid.is_none() && !annotations.is_empty() {
        let patch = Patch::Metadata(Metadata { annotations, ..Metadata::default() });
        cx.patch(Object::NodePool(pool.clone()), Guard::Unchanged, patch)?;
    }
    if let Some(error) = pool.budget_fault() {
        let cause = cause!(InvalidObject, "{error}", pool = name, error);
        cx.warn_of(pool, "DisruptionBlocked", "No node is disrupted until this is mended: ", &cause);
    }

    let mut edit = Edit::new(&pool.status.conditions, pool.generation, cx.now);
    match &pool.invalid {
        Some(why) => edit.set(VALIDATION_SUCCEEDED, Status::False, "NodePoolValidationFailed", why),
        None => edit.succeed(VALIDATION_SUCCEEDED),
    }
    let (status, reason, message) = class_readiness(class.as_deref());
    edit.set(NODE_CLASS_READY, status, reason, message);
    let class_generation = class.as_ref().map_or(0, |class| class.generation);
    let stored = pool.status.conditions.get(NODE_REGISTRATION_HEALTHY).filter(|condition| {
        condition.observed_generation == pool.generation
            && pool.status.node_class_observed_generation == class_generation
    });
    match health.verdict(cx, pool) {
        Some(Ok(())) => edit.succeed(NODE_REGISTRATION_HEALTHY),
        Some(Err((reason, message))) => edit.set(NODE_REGISTRATION_HEALTHY, Status::False, &reason, &message),
        // An earlier leader's verdict stands until there is news.
        None if stored.is_some() => {}
        None => edit.set(NODE_REGISTRATION_HEALTHY, Status::Unknown, "AwaitingReconciliation", ""),
    }
    let is_short = cluster.standing(pool).is_some_and(|standing| standing.lacking > 0);
    match findings.of(Kind::NodePool, name, pool.generation) {
        Some(Err(fault)) if is_short => {
            edit.set(SHORT_OF_REPLICAS, Status::True, fault.code.name(), &fault.message);
            cx.warn_of(pool, "ShortOfReplicas", "", fault);
        }
        None if is_short => {}
        _ => edit.clear(SHORT_OF_REPLICAS),
    }
    edit.sum_up(&[VALIDATION_SUCCEEDED, NODE_CLASS_READY]);

    let mut resources: Resources =
        [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, NODES].map(|name| (name, 0)).into_iter().collect();
    resources.add(&usage);
    let (conditions, nodes) = (edit.conditions(), resources.get(NODES));
    let status = PoolStatus { conditions, resources, nodes, node_class_observed_generation: class_generation };
    // In a burst the sums have changed again by the time of each reply.
    if status != pool.status && !cx.has_patched(Kind::NodePool, name) {
        cx.patch(Object::NodePool(pool.clone()), Guard::Unchanged, Patch::PoolStatus(status))?;
    }
    if !usage.is_empty() {
        cx.rest = PAUSE;
    }
    Ok(Next::WhenWoken)
}

fn class_readiness(class: Option<&NodeClass>) -> (Status, &str, &str) {
    let Some(class) = class else {
        return (Status::False, "NodeClassNotFound", "The node class does not exist");
    };
    match class.conditions.get(READY) {
        _ if class.deleted.is_some() => (Status::False, "NodeClassTerminating", "The node class is being deleted"),
        Some(ready) if ready.status == Status::True => (Status::True, NODE_CLASS_READY, ""),
        Some(ready) if ready.status == Status::False => (Status::False, &ready.reason, &ready.message),
        _ => (Status::False, "NodeClassReadinessUnknown", "The provider has not resolved the node class yet"),
    }
}
