//! Successor first: a Deployment's pod keeps serving until its successor is Ready.
//!
//! Without its `pod-template-hash` label a pod is let go by its ReplicaSet, which starts another, while Services still
//! select it. The same write marks it with a deadline, so that any leader can finish or undo the job, and ties it to
//! its Deployment, so that it is collected with that even if no leader is left.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde_json::{Value, json};
use tenon_model::{Key, Object, Pod, Workload, duration, keys};

use super::is_evacuated;
use super::step::Setback;
use crate::actors::{Next, Turn};
use crate::conditions;
use crate::disruption::Record;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::mirror::{Guard, Mirror, State, Store};

const POLL: Duration = Duration::from_secs(1);

/// Lets go of a pod. Returns whether it did.
pub(super) async fn release(leader: &Leader, pod: &Arc<Pod>) -> Result<bool> {
    let Some(workload) = Workload::of(&pod.shape) else { return Ok(false) };
    let since = conditions::now();
    let until = duration::after(since, leader.settings.surge_timeout);
    let patch = {
        let state = leader.mirror.read();
        let replicas = state.replicas(workload);
        let Some(deployment) = replicas.deployment else { return Ok(false) };
        let name = deployment.key.split_once('/').unwrap_or_default().1;
        json!({"metadata": {
            "labels": {keys::TEMPLATE_HASH: Value::Null},
            "annotations": {keys::RELEASED: format!("{} {since} {until} {}", workload.name, replicas.serving())},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": *deployment.uid}],
        }})
    };
    match leader.pods.patch(&Object::Pod(pod.clone()), Guard::Unchanged, patch).await {
        Ok(()) => {
            let message = "Its node is going away. It is evicted once its successor is Ready";
            leader.events.routine(&pod.reference(), "SurgeStarted", message);
            Ok(true)
        }
        Err(Error::Stale(_)) => Ok(false),
        Err(error) if error.is_refusal() => {
            set_back(
                leader,
                workload,
                Setback::NoSurge(format!("the API server does not let Tenon release it: {error}")),
            );
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

fn set_back(leader: &Leader, workload: Workload, setback: Setback) {
    leader.evacuation.memory.lock().setbacks.insert(workload.key(), (setback, Timestamp::now()));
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

fn fate(state: &State, pod: &Pod, workload: Workload, until: Timestamp, now: Timestamp) -> Fate {
    let replicas = state.replicas(workload);
    let claim = pod.node_name.as_ref().and_then(|node| state.claim_on(node));
    let is_leaving = claim.is_some_and(|it| it.deleted.map_or(Record::on(&it).is_some(), |_| is_evacuated(state, &it)));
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
pub async fn step(leader: Arc<Leader>, key: Key, _: Turn) -> Result<Next> {
    let found = leader.mirror.read().cluster.pods.get(&key).filter(|pod| pod.deleted.is_none()).cloned();
    let Some(pod) = found else { return Ok(Next::WhenWoken) };
    let Some((released, workload)) = pod.shape.released.as_ref().zip(Workload::of(&pod.shape)) else {
        return Ok(Next::WhenWoken);
    };
    let judge = || fate(&leader.mirror.read(), &pod, workload, released.until, Timestamp::now());
    if judge() == Fate::Deleted {
        let sets = Store::<k8s_openapi::api::apps::v1::ReplicaSet>::new(&leader.client, &leader.mirror);
        sets.refresh(&format!("{}/{}", workload.namespace, workload.name).into()).await?;
    }
    let failure = match judge() {
        Fate::Waits => return Ok(Next::After(POLL)),
        Fate::Deleted => {
            return leader.pods.delete(&Object::Pod(pod.clone()), Guard::Same, None).await.map(|()| Next::WhenWoken);
        }
        Fate::Returned => None,
        Fate::NotMade { why, for_quota: true } => {
            set_back(&leader, workload, Setback::NoSurge(why));
            None
        }
        Fate::NotMade { why, .. } => Some(format!("the successor of pod {key} could not be made: {why}")),
        Fate::Overdue => match leader.evacuation.hindrance(&pod) {
            Some(super::Hindrance::Protected(why)) => Some(why),
            _ => Some(format!("the successor of pod {key} did not become Ready")),
        },
    };
    if let Some(why) = failure {
        leader.events.warning(&pod.reference(), "SurgeFailed", &format!("It stays, because {why}"));
        let claim = pod.node_name.as_ref().and_then(|node| leader.mirror.read().claim_on(node));
        match claim.filter(|claim| claim.deleted.is_none()).and_then(|claim| Record::on(&claim)) {
            Some(record) => leader.moves.fail(&leader, &record.id, why),
            None => set_back(&leader, workload, Setback::NoSuccessor(why)),
        }
    }
    give_back(&leader.mirror, &leader.pods, &pod).await.map(|()| Next::WhenWoken)
}

/// The ReplicaSet adopts it again, and removes whichever pod it then has too many of: one that is not Ready first.
pub async fn give_back(mirror: &Mirror, pods: &Store<v1::Pod>, pod: &Arc<Pod>) -> Result<()> {
    let patch = Workload::of(&pod.shape).and_then(|workload| {
        let state = mirror.read();
        let replicas = state.replicas(workload);
        let owner = replicas.deployment.map(|it| json!({"$patch": "delete", "uid": *it.uid}));
        Some(json!({"metadata": {
            "labels": {keys::TEMPLATE_HASH: replicas.controller?.template_hash.as_ref()?},
            "annotations": {keys::RELEASED: Value::Null},
            "ownerReferences": Vec::from_iter(owner),
        }}))
    });
    match patch {
        Some(patch) => pods.patch(&Object::Pod(pod.clone()), Guard::Same, patch).await,
        None => Ok(()),
    }
}
