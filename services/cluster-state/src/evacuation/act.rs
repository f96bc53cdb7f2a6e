//! The calls that take a step.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tenon_model::{Controller, Key, Kind, Object, Pod, Workload, duration};

use super::memory::Successor;
use super::step::{Action, Hindrance, Step};
use super::surge;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::lifecycle;

/// A refusal that the mirror did not foresee, by an admission webhook for one, is not repeated sooner.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
/// A PodDisruptionBudget's status reaches the mirror a moment after each eviction.
const BUDGET_PAUSE: Duration = Duration::from_secs(1);
const ENFORCED_PROFILE: &str = "pod-security.kubernetes.io/enforce";

/// Counts a step as taken from now on, and returns the future that takes it. `cause` is its move.
pub fn begin(leader: &Arc<Leader>, step: Step, cause: Option<Key>, saves: bool) -> impl Future<Output = ()> + use<> {
    let (successors, owners) = {
        let (state, mut memory) = (leader.mirror.read(), leader.evacuation.memory.lock());
        memory.busy.insert(step.pods[0].uid.clone(), step.clone());
        let counted = step.pods.iter().filter_map(|pod| Some(state.replicas(Workload::of(&pod.shape)?)));
        let unknown = counted.filter(|it| it.controller.is_none() && !it.workload.replaces_at_once());
        let owners =
            unknown.map(|it| Controller { key: it.workload.key(), replicas: it.wanted(), ..Default::default() });
        (memory.successors_of(&state, &step, cause.as_ref(), Timestamp::now()), owners.collect::<Vec<_>>())
    };
    let leader = leader.clone();
    async move {
        let outcome = take(&leader, &step, cause.as_ref(), saves).await;
        if outcome == Ok(true) && !owners.is_empty() {
            leader.mirror.update(|state| owners.into_iter().for_each(|it| state.insert(Object::OtherOwner(it.into()))));
        }
        end(&leader, &step, cause, successors, outcome);
    }
}

/// A hindrance, and how long to wait before trying again.
type Refusal = (Hindrance, Duration);

/// Returns whether the step was taken. It is not if things have changed.
async fn take(leader: &Leader, step: &Step, cause: Option<&Key>, saves: bool) -> Result<bool, Refusal> {
    if cause.is_some_and(|id| !leader.evacuation.memory.lock().moves.contains_key(id)) {
        return Ok(false);
    }
    if step.action == Action::Release {
        leader.moves.note_eviction(&step.pods[0], saves);
        return surge::release(leader, &step.pods[0]).await.map_err(|error| refusal(&step.pods[0], &error));
    }
    for pod in &step.pods {
        // Never on the watch's word alone: the pod may have been protected a moment ago.
        leader.pods.refresh(&pod.key).await.map_err(|error| refusal(pod, &error))?;
        let current = leader.mirror.read().cluster.pods.get(&pod.key).cloned();
        if !current.is_some_and(|it| it.uid == pod.uid && it.is_active() && it.hold(Timestamp::now()).is_none()) {
            return Ok(false);
        }
        if let Some(why) = security_objection(leader, pod).await {
            return Err((Hindrance::Hopeless(why), REFUSAL_PAUSE));
        }
    }
    for pod in &step.pods {
        if let Some(why) = step.no_surge.as_ref().filter(|_| leader.settings.surge) {
            let message = format!("Its successor cannot start first, because {why}");
            leader.events.warning(&pod.reference(), "SurgeSkipped", &message);
        }
        if pod.node_name.as_ref().is_some_and(|node| !leader.mirror.read().is_leaving(node)) {
            let message = "Its node has no room for the pods that must share it, so they start again on another";
            leader.events.warning(&pod.reference(), "Regrouping", message);
        }
        if pod.shape.released.is_none() {
            leader.moves.note_eviction(pod, saves);
        }
        lifecycle::evict(leader, pod).await.map_err(|error| refusal(pod, &error))?;
    }
    Ok(true)
}

fn refusal(pod: &Pod, error: &Error) -> Refusal {
    let pause =
        if error.api_status().is_some_and(|it| it.message.contains("budget")) { BUDGET_PAUSE } else { REFUSAL_PAUSE };
    (Hindrance::Protected(lifecycle::refusal_of(pod, error)), pause)
}

fn end(leader: &Leader, step: &Step, cause: Option<Key>, successors: Vec<Successor>, outcome: Result<bool, Refusal>) {
    let (mut memory, now) = (leader.evacuation.memory.lock(), Timestamp::now());
    memory.busy.remove(&step.pods[0].uid);
    match outcome {
        Ok(true) => {
            memory.successors.extend(successors);
            cause.iter().for_each(|id| _ = memory.moves.entry(id.clone()).and_modify(|time| *time = now));
        }
        Ok(false) => {}
        Err((hindrance, pause)) => {
            for pod in &step.pods {
                memory.refused.insert(pod.uid.clone(), duration::after(now, pause));
                memory.hinder(pod, hindrance.clone(), now);
            }
        }
    }
    cause.iter().for_each(|id| leader.move_actors.wake(id));
}

/// Whether its namespace has come to enforce a Pod Security profile that a pod fails, so that it would have no
/// successor. Kubernetes judges a running pod anew when an image changes, which a dry run does without effect.
async fn security_objection(leader: &Leader, pod: &Pod) -> Option<String> {
    let namespace = leader.mirror.read().cluster.namespaces.get(&*pod.shape.namespace).cloned()?;
    namespace
        .labels
        .get(ENFORCED_PROFILE)
        .filter(|profile| *profile != "privileged" && pod.shape.released.is_none())?;
    let patch = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "tenon-dry-run"}]);
    let error = leader.pods.try_patch(&pod.key, &patch).await.err()?;
    let said = &error.api_status().filter(|status| status.message.contains("violates PodSecurity"))?.message;
    Some(format!("pod {} would have no successor: {said}", pod.key))
}

/// Forgets the owners of other kinds that have all their pods again, or none, or have long been content without.
pub fn forget_owners(leader: &Leader) {
    let over: Vec<_> = {
        let state = leader.mirror.read();
        let is_over = |owner: &&Arc<Controller>| {
            let mut pods = state.pods_by_key(&owner.key).filter(|pod| !pod.terminal).peekable();
            pods.peek().is_none()
                || pods.filter(|pod| pod.is_active()).count() >= owner.replicas as usize
                || !leader.moves.has_lately_evicted(&owner.key)
        };
        state.cluster.other_owners.values().filter(is_over).map(|owner| owner.key.clone()).collect()
    };
    if !over.is_empty() {
        leader.mirror.update(|state| over.iter().for_each(|key| state.remove(Kind::OtherOwner, key)));
    }
}
