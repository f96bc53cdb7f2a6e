//! Buys a claim's machine.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::{LAUNCHED, READY};
use tenon_model::{ClaimStatus, NodeClaim, NodeClass, Object, Status, keys};

use crate::actions::{delete_claim, warn_pods, write_conditions, write_status};
use crate::conditions::{CLAIM_STAGES, Edit};
use crate::effect::{CloudCall, Error, Guard, Metadata, Patch, changes};
use crate::memory::offerings::{close, closed};
use crate::provider::{Failure, FailureClass, Instance, Launched, Provider};
use crate::state::State;
use crate::step::{Next, Outcome, Result, Step, caught};
use crate::text::as_reason;

/// After this many errors in a row, the pods are better off elsewhere.
const MAX_ATTEMPTS: u32 = 3;
/// Throttling is no fault of the pool's, and is waited out for this long.
const THROTTLED_TIMEOUT: Duration = Duration::from_secs(300);

pub fn step(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>) -> Result<Next> {
    let class = match class_of(cx.state, claim) {
        Ok(class) => class,
        Err(failure) => return give_up(cx, claim, &failure).map(|()| Next::WhenWoken),
    };
    let create = CloudCall::Create { claim: claim.clone(), closed: closed(cx.state, &class.reference), class };
    match caught(cx.cloud::<Launched>(provider, create))? {
        Ok(Launched { mut instances, failures }) => {
            if cx.is_first("close", &claim.uid) {
                failures.iter().for_each(|failure| close(cx, claim, failure, false));
            }
            record(cx, claim, &instances.pop().unwrap_or_default())?;
        }
        Err(error) => fail(cx, claim, &error.into_failure())?,
    }
    Ok(Next::WhenWoken)
}

pub fn class_of(state: &State, claim: &NodeClaim) -> Result<Arc<NodeClass>, Failure> {
    let class = &claim.spec.node_class;
    let unready = |why: &str| Err(Failure::new(FailureClass::NodeClassNotReady, format!("{class} {why}")));
    let Some(found) = state.cluster.node_classes.get(&class.key()).filter(|class| class.deleted.is_none()) else {
        return unready("does not exist, or is being deleted");
    };
    match found.conditions.get(READY).filter(|ready| ready.status == Status::False) {
        Some(ready) => unready(&format!("is not Ready: {}", ready.message)),
        None => Ok(found.clone()),
    }
}

/// Gives a claim up, or notes the failure on it and fails, which brings another attempt.
pub fn fail(cx: &mut Step, claim: &Arc<NodeClaim>, failure: &Failure) -> Result {
    let retry = match failure.class {
        FailureClass::Throttled => cx.since(claim.created) < THROTTLED_TIMEOUT,
        _ => !failure.is_refusal() && cx.attempt.failures + 1 < MAX_ATTEMPTS,
    };
    if !retry {
        return give_up(cx, claim, failure);
    }
    let mut edit = Edit::of(claim, cx.now);
    edit.set(LAUNCHED, Status::Unknown, &as_reason(&failure.reason, "LaunchFailed"), &failure.message);
    edit.sum_up(&CLAIM_STAGES);
    write_conditions(cx, claim, &edit)?;
    Err(Error::Other(format!("launching: {}", failure.message)).into())
}

/// Stores what was bought, unless the provider's answer is unusable.
pub fn record(cx: &mut Step, claim: &Arc<NodeClaim>, instance: &Instance) -> Result {
    let flaw = match flaw(cx.state, instance, claim) {
        Some(flaw) => flaw,
        None => match caught(write(cx, claim, instance))? {
            Err(error) if error.code() == Some(422) => error.to_string(),
            written => return Ok(written?),
        },
    };
    fail(cx, claim, &Failure::new(FailureClass::Other, format!("the provider's instance cannot be used: {flaw}")))
}

fn write(cx: &mut Step, claim: &Arc<NodeClaim>, instance: &Instance) -> Result {
    let mut labels = changes(&claim.labels, instance.labels.clone());
    labels.retain(|key, _| !claim.labels.contains_key(key));
    let price = (instance.price > 0.0).then(|| (keys::PRICE.to_owned(), instance.price.to_string()));
    let own = instance.annotations.clone().into_iter().filter(|(key, _)| key != keys::PRICE);
    let metadata = Metadata { labels, annotations: changes(&claim.annotations, own.chain(price)), finalizers: None };
    // Labels first: whoever sees a provider ID may rely on them.
    if metadata != Metadata::default() {
        cx.patch(Object::NodeClaim(claim.clone()), Guard::Same, Patch::Metadata(metadata))?;
    }
    // Its pods count on what overlays give it from now on, not only once a device plugin has started.
    let [capacity, allocatable] = [&instance.capacity, &instance.allocatable].map(|amounts| {
        let mut amounts = amounts.clone();
        amounts.raise_to(&claim.overlay_capacity());
        amounts
    });
    let mut edit = Edit::of(claim, cx.now);
    edit.succeed(LAUNCHED);
    edit.sum_up(&CLAIM_STAGES);
    let (provider_id, image_id, conditions) =
        (instance.provider_id.clone(), instance.image_id.clone(), edit.conditions());
    let status = ClaimStatus { provider_id, image_id, capacity, allocatable, conditions, ..claim.status.clone() };
    write_status(cx, claim, status, |cx| cx.machine(claim, Outcome::Launched))
}

/// Limits are counted in a claim's capacity, and a machine that two claims share would go with either.
fn flaw(state: &State, instance: &Instance, claim: &NodeClaim) -> Option<String> {
    let Instance { provider_id, claim_uid, capacity, allocatable, .. } = instance;
    if provider_id.is_empty() || capacity.is_empty() || allocatable.is_empty() {
        return Some("it lacks a provider ID, a capacity or anything allocatable".into());
    }
    if !claim_uid.is_empty() && *claim_uid != claim.uid {
        return Some(format!("{provider_id} was launched for another claim, {claim_uid}"));
    }
    if let Some(other) = state.claim_with(provider_id).filter(|other| other.uid != claim.uid) {
        return Some(format!("{provider_id} belongs to NodeClaim {}", other.name));
    }
    let (name, amount) = capacity.iter().chain(allocatable.iter()).find(|(_, amount)| *amount < 0)?;
    Some(format!("it has {amount} of {name}"))
}

/// Remembers the failure, so that the next plan goes round it, and deletes the claim. Termination asks the provider to
/// delete by the claim's UID, so nothing leaks if a machine was bought after all.
pub fn give_up(cx: &mut Step, claim: &Arc<NodeClaim>, failure: &Failure) -> Result {
    let (event, metric) = match failure.class {
        FailureClass::Capacity | FailureClass::Quota => ("InsufficientCapacityError", "insufficient_capacity"),
        FailureClass::NodeClassNotReady => ("NodeClassNotReady", "nodeclass_not_ready"),
        FailureClass::Throttled | FailureClass::Refused | FailureClass::Other => ("LaunchFailed", "launch_failed"),
    };
    if cx.is_first("give up", &claim.uid) {
        close(cx, claim, failure, true);
        match failure.class {
            FailureClass::Capacity | FailureClass::Quota => {
                cx.state.pool_of(claim).inspect(|pool| cx.warning(pool, event, &failure.message));
            }
            FailureClass::Refused => {
                let offerings = failure.offerings.iter().flatten().map(ToString::to_string).collect();
                cx.machine(claim, Outcome::Refused { offerings, message: failure.message.clone() });
            }
            _ => cx.machine(claim, Outcome::LaunchFailed(failure.message.clone())),
        }
        if failure.class == FailureClass::Quota {
            cx.machine(claim, Outcome::OverQuota);
        }
        let (pool, why) = (claim.pool().unwrap_or_default(), &failure.message);
        let message = format!("A machine for pool {pool} could not be launched, so Tenon looks for another: {why}");
        warn_pods(cx, claim, event, &message);
    }
    delete_claim(cx, claim, metric, |cx| cx.warning(claim, event, &failure.message))
}
