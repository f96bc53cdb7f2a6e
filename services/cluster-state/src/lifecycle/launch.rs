//! Buys a claim's machine.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_model::conditions::LAUNCHED;
use tenon_model::{NodeClaim, NodeClass, Object, Resources, Status, keys};
use tenon_proto::provider::v1::{CreateInstanceRequest, Failure, FailureClass, Instance};

use super::join::READY_DEPENDS_ON;
use super::{delete, remaining, reread, warn_pods, write_conditions};
use crate::actors::{Next, Turn};
use crate::conditions::{Edit, as_reason};
use crate::error::{Error, Result};
use crate::leader::{Leader, close, closed_offerings};
use crate::mirror::Guard;
use crate::provider::Provider;

/// After this many errors in a row, the pods are better off elsewhere.
const MAX_ATTEMPTS: u32 = 3;
/// Throttling is no fault of the pool's, and is waited out for this long.
const THROTTLED_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn step(leader: &Leader, provider: &Provider, claim: Arc<NodeClaim>, turn: Turn) -> Result<Next> {
    let node_class = match class_of(leader, &claim) {
        Ok(class) => class,
        Err(failure) => return give_up(leader, &claim, &failure).await,
    };
    let closed_offerings = closed_offerings(&leader.mirror.read(), &node_class.reference);
    let request = CreateInstanceRequest {
        claim: Some(claim.as_ref().into()),
        node_class: Some(node_class.as_ref().into()),
        cluster: Some(leader.facts.get(&leader.client).await),
        closed_offerings,
    };
    leader.term.check()?;
    let failure = match provider.client().create_instance(request).await.map(tonic::Response::into_inner) {
        Ok(reply) => {
            for failure in &reply.failures {
                leader.mirror.update(|state| close(state, &claim, failure, false));
            }
            match record(leader, &claim, reply.instance.unwrap_or_default()).await? {
                Ok(()) => return Ok(Next::WhenWoken),
                Err(failure) => failure,
            }
        }
        Err(status) => Failure::from_status(&status),
    };
    fail(leader, &claim, &failure, turn).await
}

pub(super) fn class_of(leader: &Leader, claim: &NodeClaim) -> Result<Arc<NodeClass>, Failure> {
    let class = &claim.spec.node_class;
    let found = leader.mirror.read().cluster.node_classes.get(&class.key()).cloned();
    found.filter(|class| class.deleted.is_none()).ok_or_else(|| {
        let message = format!("{class} does not exist, or is being deleted");
        Failure { class: FailureClass::NodeClassNotReady.into(), message, ..Failure::default() }
    })
}

/// Whether a failure promises that nothing was bought.
pub(super) fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.class(), FailureClass::Capacity | FailureClass::Quota | FailureClass::NodeClassNotReady)
}

/// Gives a claim up, or notes the failure on it and returns an error, which brings another attempt.
pub(super) async fn fail(leader: &Leader, claim: &NodeClaim, failure: &Failure, turn: Turn) -> Result<Next> {
    let retry = match failure.class() {
        FailureClass::Throttled => remaining(claim.created, THROTTLED_TIMEOUT).is_some(),
        _ => !is_refusal(failure) && turn.failures + 1 < MAX_ATTEMPTS,
    };
    if !retry {
        return give_up(leader, claim, failure).await;
    }
    let claim = reread(leader, claim)?;
    let mut edit = Edit::new(&claim.status.conditions, claim.generation);
    edit.set(LAUNCHED, Status::Unknown, &as_reason(&failure.reason, "LaunchFailed"), &failure.message);
    edit.sum_up(&READY_DEPENDS_ON);
    write_conditions(leader, &claim, &edit).await?;
    Err(Error::Other(format!("launching: {}", failure.message)))
}

/// Stores what was bought. The inner error is the provider's fault.
pub(super) async fn record(leader: &Leader, claim: &NodeClaim, instance: Instance) -> Result<Result<(), Failure>> {
    let unusable = |why: String| {
        Ok(Err(Failure { message: format!("the provider's instance cannot be used: {why}"), ..Failure::default() }))
    };
    if let Some(flaw) = flaw(&instance, claim) {
        return unusable(flaw);
    }
    let Instance { provider_id, mut labels, annotations, capacity, allocatable, image_id, price, .. } = instance;
    if let Some(other) = leader.mirror.read().claim_with(&provider_id).filter(|other| other.uid != claim.uid) {
        return unusable(format!("{provider_id} belongs to NodeClaim {}", other.name));
    }
    labels.retain(|key, _| !claim.labels.contains_key(key));
    let mut annotations = json!(annotations);
    annotations[keys::PRICE] = if price > 0.0 { price.to_string().into() } else { Value::Null };
    // Its pods count on what overlays give it from now on, not only once a device plugin has started.
    let [capacity, allocatable] = [capacity, allocatable].map(|amounts| {
        let mut amounts = Resources(amounts);
        amounts.raise_to(&claim.overlay_capacity());
        amounts.quantities()
    });
    let metadata = json!({"metadata": {"labels": labels, "annotations": annotations}});
    // Labels first: whoever sees a provider ID may rely on them.
    let written = async {
        leader.claims.patch(&Object::NodeClaim(reread(leader, claim)?), Guard::Same, metadata).await?;
        let claim = reread(leader, claim)?;
        let mut edit = Edit::new(&claim.status.conditions, claim.generation);
        edit.succeed(LAUNCHED);
        edit.sum_up(&READY_DEPENDS_ON);
        let status = json!({
            "providerID": provider_id,
            "imageID": Some(image_id).filter(|id| !id.is_empty()),
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": edit.to_json(),
        });
        leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await
    };
    match written.await {
        Err(error) if error.code() == Some(422) => return unusable(error.to_string()),
        written => written?,
    }
    leader.health.launched(leader, claim);
    tracing::debug!(nodeclaim = %claim.name, provider_id, "launched");
    Ok(Ok(()))
}

/// Limits are counted in a claim's capacity, and a machine that two claims share would go with either.
fn flaw(instance: &Instance, claim: &NodeClaim) -> Option<String> {
    let Instance { provider_id, claim_uid, capacity, allocatable, .. } = instance;
    if provider_id.is_empty() || capacity.is_empty() || allocatable.is_empty() {
        return Some("it lacks a provider ID, a capacity or anything allocatable".into());
    }
    if !claim_uid.is_empty() && *claim_uid != *claim.uid {
        return Some(format!("{provider_id} was launched for another claim, {claim_uid}"));
    }
    let (name, amount) = capacity.iter().chain(allocatable).find(|(_, amount)| **amount < 0)?;
    Some(format!("it has {amount} of {name}"))
}

/// Remembers the failure, so that the next plan goes round it, and deletes the claim. Termination asks the provider to
/// delete by the claim's UID, so nothing leaks if a machine was bought after all.
pub(super) async fn give_up(leader: &Leader, claim: &NodeClaim, failure: &Failure) -> Result<Next> {
    leader.mirror.update(|state| close(state, claim, failure, true));
    let pool = leader.mirror.read().pool_of(claim);
    let (event, metric) = match failure.class() {
        FailureClass::Capacity | FailureClass::Quota => {
            if failure.class() == FailureClass::Quota {
                leader.health.over_quota(leader, claim);
            }
            pool.iter()
                .for_each(|pool| leader.events.warning(pool.as_ref(), "InsufficientCapacityError", &failure.message));
            ("InsufficientCapacityError", "insufficient_capacity")
        }
        other => {
            pool.iter().for_each(|pool| leader.health.launch_failed(leader, pool, &failure.message));
            if other == FailureClass::NodeClassNotReady {
                ("NodeClassNotReady", "nodeclass_not_ready")
            } else {
                ("LaunchFailed", "launch_failed")
            }
        }
    };
    let pool = claim.pool().unwrap_or_default();
    let message =
        format!("A machine for pool {pool} could not be launched, so Tenon looks for another: {}", failure.message);
    warn_pods(leader, claim, event, &message);
    if delete(leader, claim, metric).await? {
        leader.events.warning(claim, event, &failure.message);
    }
    Ok(Next::WhenWoken)
}
