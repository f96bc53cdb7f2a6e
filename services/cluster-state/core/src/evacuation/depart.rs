//! The calls of one departure.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Cause, Key, Kind, Object, Pod, cause, duration};

use super::departure::{Action, Departure, Hindrance};
use super::memory::{Evacuation, Underway};
use super::surge;
use crate::actions::{evict, eviction_refusal};
use crate::effect::{Call, Task};
use crate::memory::evictions::Evictions;
use crate::step::{Next, Result, Step, caught};

/// A refusal that the state did not foretell, by an admission webhook for one, is not repeated sooner.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
/// A PodDisruptionBudget's status reaches the state a moment after each eviction.
const BUDGET_PAUSE: Duration = Duration::from_secs(1);
const ENFORCED_PROFILE: &str = "pod-security.kubernetes.io/enforce";

enum Outcome {
    Departed,
    /// Things have changed.
    Dropped,
    /// With how long to wait before trying again.
    Refused(Hindrance, Duration),
}

pub fn step(cx: &mut Step, uid: &Key, memory: &mut Evacuation, evictions: &mut Evictions) -> Result<Next> {
    let Some(departure) = memory.busy.get(uid).map(|it| it.departure.clone()) else { return Ok(Next::WhenWoken) };
    let outcome = match caught(depart(cx, &departure, memory, evictions))? {
        Ok(outcome) => outcome,
        Err(error) => {
            // Until it is known whether they have gone, they count as gone, and their fellows stay.
            if error.leaves_doubt() {
                cx.all(&departure.pods, |cx, pod| cx.call(Call::Read(Kind::Pod, pod.key.clone())))?;
            }
            let is_budget = error.api_message().is_some_and(|message| message.contains("budget"));
            let cause = eviction_refusal(&departure.pods[0], &error);
            Outcome::Refused(Hindrance::Protected(cause), if is_budget { BUDGET_PAUSE } else { REFUSAL_PAUSE })
        }
    };
    match (outcome, memory.busy.remove(uid)) {
        (Outcome::Departed, Some(Underway { successors, owners, .. })) => {
            memory.successors.extend(successors);
            owners.into_iter().for_each(|owner| cx.remember(Object::OtherOwner(owner.into())));
            departure
                .of_move
                .iter()
                .for_each(|id| _ = memory.moves.entry(id.clone()).and_modify(|time| *time = cx.now));
        }
        (Outcome::Refused(hindrance, pause), _) => {
            for pod in &departure.pods {
                memory.refused.insert(pod.uid.clone(), duration::after(cx.now, pause));
                memory.hinder(pod, hindrance.clone(), cx.now);
            }
        }
        _ => {}
    }
    departure.of_move.into_iter().for_each(|id| cx.wake(Task::Move(id)));
    cx.wake(Task::Evacuation);
    Ok(Next::WhenWoken)
}

fn depart(cx: &mut Step, departure: &Departure, memory: &mut Evacuation, evictions: &mut Evictions) -> Result<Outcome> {
    let (state, first) = (cx.state, &departure.pods[0]);
    let has_begun = cx.has_patched(Kind::Pod, &first.key) || cx.answer_to(&Call::Evict(first.clone())).is_some();
    if !has_begun && departure.of_move.as_ref().is_some_and(|id| !memory.moves.contains_key(id)) {
        return Ok(Outcome::Dropped);
    }
    if departure.action == Action::Release {
        evictions.note_eviction(first, departure.saves, cx.now);
        if !has_begun {
            surge::release(cx, first, memory)?;
        }
        return Ok(if has_begun { Outcome::Departed } else { Outcome::Dropped });
    }
    for pod in departure.pods.iter().filter(|_| !has_begun) {
        // Never on the watch's word alone: the pod may have been protected a moment ago.
        cx.call(Call::Read(Kind::Pod, pod.key.clone()))?;
        if !state.cluster.pods.get(&pod.key).is_some_and(|it| {
            it.uid == pod.uid && it.is_active() && it.hold(cx.now).is_none() && (pod.ready || it == pod)
        }) {
            return Ok(Outcome::Dropped);
        }
        if let Some(cause) = security_objection(cx, pod)? {
            return Ok(Outcome::Refused(Hindrance::Hopeless(cause), REFUSAL_PAUSE));
        }
    }
    for pod in &departure.pods {
        if let Some(why) = departure.no_surge.as_ref().filter(|_| cx.settings.surge) {
            let cause = cause!(SurgeImpossible, "Its successor cannot start first, because {why}", pod = pod.key);
            cx.warn_of(pod, "SurgeSkipped", "", &cause);
        }
        if pod.node_name.as_ref().is_some_and(|node| !state.is_leaving(node)) {
            cx.warning(
                pod,
                "Regrouping",
                "Its node has no room for the pods that must share it, so they start again on another",
            );
        }
        if pod.shape.released.is_none() {
            evictions.note_eviction(pod, departure.saves, cx.now);
        }
        evict(cx, pod)?;
    }
    Ok(Outcome::Departed)
}

/// Whether its namespace has come to enforce a Pod Security profile that a pod fails, so that it would have no successor.
fn security_objection(cx: &mut Step, pod: &Arc<Pod>) -> Result<Option<Cause>> {
    let profile = cx.state.cluster.namespaces.get(&*pod.shape.namespace).and_then(|it| it.labels.get(ENFORCED_PROFILE));
    if profile.is_none_or(|profile| profile == "privileged") || pod.shape.released.is_some() {
        return Ok(None);
    }
    let error = caught(cx.call(Call::TryAdmission(pod.clone())))?.err();
    let said = error.as_ref().and_then(|error| error.api_message()).filter(|it| it.contains("violates PodSecurity"));
    Ok(said.map(|error| cause!(SuccessorFailed, "pod {pod} would have no successor: {error}", pod = pod.key, error)))
}
