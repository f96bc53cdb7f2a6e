//! A NodePool's status.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_model::conditions::{
    NODE_CLASS_READY, NODE_REGISTRATION_HEALTHY, READY, SHORT_OF_REPLICAS, VALIDATION_SUCCEEDED,
};
use tenon_model::{
    CPU, EPHEMERAL_STORAGE, Key, Kind, Labels, MEMORY, NODES, NodeClass, Object, PODS, Resources, Status,
};

use super::Leader;
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::disruption::pool_hash_annotations;
use crate::error::Result;
use crate::mirror::Guard;

/// Every change to a claim wakes its pool, and nobody needs the sums that often.
const PAUSE: Duration = Duration::from_secs(2);

pub async fn step(leader: Arc<Leader>, name: Key, _: Turn) -> Result<Next> {
    let found = {
        let cluster = &leader.mirror.read().cluster;
        cluster.pools.get(&name).map(|pool| {
            (pool.clone(), cluster.node_classes.get(&pool.spec.node_class.key()).cloned(), cluster.usage(&name))
        })
    };
    let Some((pool, class, usage)) = found else {
        leader.health.forget(&name);
        leader.findings.forget(Kind::NodePool, &name);
        leader.mirror.update(|state| state.remove(Kind::Backoff, &name));
        return Ok(Next::WhenWoken);
    };
    if leader.provider_for(&pool.spec.node_class).is_none() {
        return Ok(Next::WhenWoken);
    }

    let hash = pool_hash_annotations(&pool);
    if pool.invalid.is_none() && hash.iter().any(|(key, value)| pool.settings.get(key) != Some(value)) {
        let patch = json!({"metadata": {"annotations": Labels::from(hash)}});
        leader.pools.patch(&Object::NodePool(pool), Guard::Unchanged, patch).await?;
        return Ok(Next::After(Duration::ZERO));
    }
    if let Some(fault) = pool.budget_fault() {
        leader.events.warning(
            pool.as_ref(),
            "DisruptionBlocked",
            &format!("No node is disrupted until this is mended: {fault}"),
        );
    }

    let mut edit = Edit::new(&pool.status.conditions, pool.generation);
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
    match leader.health.verdict(&leader, &pool) {
        Some(Ok(())) => edit.succeed(NODE_REGISTRATION_HEALTHY),
        Some(Err((reason, message))) => edit.set(NODE_REGISTRATION_HEALTHY, Status::False, reason, &message),
        // An earlier leader's verdict stands until there is news.
        None if stored.is_some() => {}
        None => edit.set(NODE_REGISTRATION_HEALTHY, Status::Unknown, "AwaitingReconciliation", ""),
    }
    let is_short = leader.mirror.read().cluster.standing(&pool).is_some_and(|standing| standing.lacking > 0);
    match leader.findings.of(Kind::NodePool, &name, pool.generation) {
        Some(Err(fault)) if is_short => {
            edit.set(SHORT_OF_REPLICAS, Status::True, &fault.reason, &fault.message);
            leader.events.warning(pool.as_ref(), "ShortOfReplicas", &fault.message);
        }
        None if is_short => {}
        _ => edit.clear(SHORT_OF_REPLICAS),
    }
    edit.sum_up(&[VALIDATION_SUCCEEDED, NODE_CLASS_READY]);

    let mut resources: Resources =
        [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, NODES].map(|name| (name, 0)).into_iter().collect();
    resources.add(&usage);
    if edit.is_changed()
        || resources != pool.status.resources
        || class_generation != pool.status.node_class_observed_generation
    {
        // A merge patch keeps a key unless it is given as null.
        let mut amounts: serde_json::Map<_, _> =
            pool.status.resources.iter().map(|(name, _)| (name.to_owned(), Value::Null)).collect();
        amounts.extend(resources.quantities().into_iter().map(|(name, amount)| (name, amount.into())));
        let status = json!({
            "conditions": edit.to_json(),
            "resources": amounts,
            "nodes": resources.get(NODES),
            "nodeClassObservedGeneration": class_generation,
        });
        leader.pools.patch_status(&Object::NodePool(pool.clone()), Guard::Unchanged, status).await?;
    }
    if !usage.is_empty() {
        tokio::time::sleep(PAUSE).await;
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
