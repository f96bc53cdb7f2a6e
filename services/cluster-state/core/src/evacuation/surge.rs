//! Successor first: a Deployment's pod keeps serving until its successor is Ready.
//!
//! Without its `pod-template-hash` label a pod is let go by its ReplicaSet, which starts another, while Services still
//! select it. The same write marks it with a deadline, so that any leader can finish or undo the job. The set
//! stays its owner, so that it is collected with that even if no leader is left.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Key, Kind, Object, Pod, Released, Workload, cause, duration};

use super::departure::{Hindrance, Setback};
use super::memory::Evacuation;
use crate::conditions::whole_seconds;
use crate::effect::{Call, Guard, Patch};
use crate::move_record::MoveRecord;
use crate::state::State;
use crate::step::{Next, Result, Signal, Step, caught};

const POLL: Duration = Duration::from_secs(1);

/// Lets go of a pod, unless it has changed or that is not allowed.
pub(super) fn release(cx: &mut Step, pod: &Arc<Pod>, memory: &mut Evacuation) -> Result {
    let workload = Workload::of(&pod.shape).filter(|_| cx.state.cluster.pods.get(&pod.key) == Some(pod));
    let Some(replicas) = workload.map(|workload| cx.state.replicas(workload)) else { return Ok(()) };
    let Some(owner) = replicas.controller.map(|it| it.uid.clone()) else { return Ok(()) };
    let (since, replica_set) = (whole_seconds(cx.now), replicas.workload.name.to_owned());
    let until = duration::after(since, cx.settings.surge_timeout);
    let patch =
        Patch::Release { released: Released { replica_set, since, until, serving: Some(replicas.serving()) }, owner };
    let call = Call::Patch { object: Object::Pod(pod.clone()), guard: Guard::Unchanged, patch };
    let message = "Its node is going away. It is evicted once its successor is Ready";
    match caught(cx.ask_then::<()>(call, |cx| cx.routine(pod, "SurgeStarted", message)))? {
        Err(error) if error.is_refusal() => {
            let setback = Setback::NoSurge(format!("the API server does not let Tenon release it: {error}"));
            memory.setbacks.insert(replicas.workload.key(), (setback, cx.now));
            Ok(())
        }
        released => Ok(released?),
    }
}

/// What becomes of a released pod.
#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Waits,
    /// Its ReplicaSet has gone, and would have taken it along.
    Deleted,
    /// Its node stays, or its ReplicaSet wants no pods.
    Returned,
    /// It is returned, because its successor cannot be made.
    NotMade {
        why: String,
        for_quota: bool,
    },
    /// It is returned, because its time is up.
    Overdue,
}

fn fate(state: &State, pod: &Pod, workload: Workload, until: Timestamp) -> Fate {
    let (replicas, now) = (state.replicas(workload), state.now);
    let claim = pod.node_name.as_ref().and_then(|node| state.claim_on(node));
    let is_leaving =
        claim.is_some_and(|it| it.deleted.map_or(MoveRecord::on(&it).is_some(), |_| state.is_evacuated(&it)));
    match replicas.controller.filter(|set| set.template_hash.is_some()) {
        None => Fate::Deleted,
        Some(set) if set.replicas == 0 || !is_leaving => Fate::Returned,
        Some(_) if replicas.has_successor(pod) && now < until => Fate::Waits,
        Some(set) => match &set.failure {
            Some(why) => Fate::NotMade { why: why.clone(), for_quota: replicas.is_over_quota() },
            None if now >= until => Fate::Overdue,
            None => Fate::Waits,
        },
    }
}

/// Watches over a released pod until it is evicted or given back.
pub fn step(cx: &mut Step, key: &Key, memory: &mut Evacuation) -> Result<Next> {
    let state = cx.state;
    let Some(pod) = state.cluster.pods.get(key).filter(|pod| pod.deleted.is_none()) else { return Ok(Next::WhenWoken) };
    let Some((released, workload)) = pod.shape.released.as_ref().zip(Workload::of(&pod.shape)) else {
        return Ok(Next::WhenWoken);
    };
    let failure = match fate(state, pod, workload, released.until) {
        Fate::Waits => return Ok(Next::After(POLL)),
        Fate::Deleted => {
            cx.call(Call::Read(Kind::ReplicaSet, format!("{}/{}", workload.namespace, workload.name).into()))?;
            let delete = Call::Delete { object: Object::Pod(pod.clone()), guard: Guard::Same, grace_seconds: None };
            return cx.call(delete).map(|()| Next::WhenWoken);
        }
        Fate::Returned => None,
        Fate::NotMade { why, for_quota: true } => {
            memory.setbacks.insert(workload.key(), (Setback::NoSurge(why), cx.now));
            None
        }
        Fate::NotMade { why, .. } => Some(cause!(
            SuccessorFailed,
            "the successor of pod {pod} could not be made: {error}",
            pod = key,
            error = why
        )),
        Fate::Overdue => match memory.hindrance(pod) {
            Some(Hindrance::Protected(cause)) => Some(cause.clone()),
            _ => Some(cause!(SuccessorFailed, "the successor of pod {pod} did not become Ready", pod = key)),
        },
    };
    if let Some(cause) = failure {
        cx.warn_of(pod, "SurgeFailed", "It stays, because ", &cause);
        let claim = pod.node_name.as_ref().and_then(|node| state.claim_on(node));
        match claim.filter(|claim| claim.deleted.is_none()).and_then(|claim| MoveRecord::on(&claim)) {
            Some(record) => cx.signal(Signal::MoveFailed(record.id, cause)),
            None => drop(memory.setbacks.insert(workload.key(), (Setback::NoSuccessor(cause), cx.now))),
        }
    }
    giving_back(state, pod).map_or(Ok(()), |call| cx.call(call)).map(|()| Next::WhenWoken)
}

/// The ReplicaSet adopts it again, and removes whichever pod it then has too many of: one that is not Ready first.
pub fn giving_back(state: &State, pod: &Arc<Pod>) -> Option<Call> {
    let replicas = state.replicas(Workload::of(&pod.shape)?);
    let template_hash = replicas.controller?.template_hash.clone()?;
    let patch = Patch::GiveBack { template_hash };
    Some(Call::Patch { object: Object::Pod(pod.clone()), guard: Guard::Same, patch })
}
