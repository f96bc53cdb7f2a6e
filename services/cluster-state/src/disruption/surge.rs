//! Successor first: a Deployment's pod keeps serving until its successor is Ready.
//!
//! Without its `pod-template-hash` label a pod is let go by its ReplicaSet, which starts another, while Services still
//! select it. The same write marks it with a deadline, so that any leader can finish or undo the job.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tenon_model::{Key, Object, Pod, Released, duration, keys};

use super::Record;
use super::replicas::Workload;
use crate::actors::{Next, Turn};
use crate::conditions;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::mirror::{Guard, State};

const HASH_LABEL: &str = "pod-template-hash";
const POLL: Duration = Duration::from_secs(2);

/// Lets go of a pod. Returns `false` if it cannot have a successor first and may be evicted as any other.
pub(super) async fn release(leader: &Leader, pod: &Arc<Pod>, record: &Record) -> Result<bool> {
    let name = pod.shape.owner.as_ref().map(|owner| owner.name.as_str()).unwrap_or_default();
    let since = conditions::now();
    let until = duration::after(since, leader.settings.surge_timeout);
    let patch = json!({"metadata": {"labels": {HASH_LABEL: Value::Null}, "annotations": {keys::RELEASED: format!("{name} {since} {until}")}}});
    let why = match objection(leader, pod, name).await? {
        Some(why) => why,
        None => match leader.pods.patch(&Object::Pod(pod.clone()), Guard::Unchanged, patch).await {
            Err(error) if error.code() == Some(403) => "Tenon has not been given the right to patch pods".into(),
            Err(error) => return Err(error),
            Ok(()) => {
                leader.events.normal(
                    &pod.reference(),
                    "SurgeStarted",
                    "Its node is going away. It is evicted once its successor is Ready",
                );
                return Ok(true);
            }
        },
    };
    leader.events.warning(
        &pod.reference(),
        "SurgeSkipped",
        &format!("Its successor cannot start first, because {why}"),
    );
    let blocker = leader.mirror.read().cluster.eviction_blocker(pod, Timestamp::now());
    if let Some(blocker) = &blocker {
        fail(leader, &record.id, format!("{blocker}, and its successor cannot start first: {why}"));
    }
    Ok(blocker.is_some())
}

async fn objection(leader: &Leader, pod: &Pod, replica_set: &str) -> Result<Option<String>> {
    let exclusive = {
        let claims = &leader.mirror.read().cluster.volume_claims;
        // A generic ephemeral volume is named after its pod, and the successor gets its own.
        let shared = pod.volume_claims.iter().filter(|key| !key.starts_with(&*pod.key));
        shared.into_iter().find(|key| claims.get(*key).is_none_or(|claim| !claim.many_nodes)).cloned()
    };
    if let Some(claim) = exclusive {
        return Ok(Some(format!("its volume {claim} attaches to one node at a time")));
    }
    let set = read::<ReplicaSet>(leader, pod, replica_set).await?;
    let owner = set.iter().flat_map(|set| set.owner_references()).find(|owner| owner.kind == "Deployment");
    let deployment = match owner.filter(|_| pod.shape.labels.contains_key(HASH_LABEL)) {
        Some(owner) => read::<Deployment>(leader, pod, &owner.name).await?,
        None => None,
    };
    let Some(deployment) = deployment else { return Ok(Some("it is no Deployment's pod".into())) };
    let strategy = deployment.spec.strategy.unwrap_or_default();
    Ok(match strategy.rolling_update.and_then(|update| update.max_surge) {
        _ if strategy.type_.as_deref() == Some("Recreate") => Some("its Deployment's strategy is Recreate".into()),
        Some(IntOrString::Int(0)) => Some("its Deployment has maxSurge: 0".into()),
        Some(IntOrString::String(percent)) if percent == "0%" => Some("its Deployment has maxSurge: 0%".into()),
        _ => None,
    })
}

/// Whether the ReplicaSet has made up for a released pod, with all of its pods Ready.
pub(super) fn has_successor(state: &State, workload: &Workload, released: &Pod) -> bool {
    let pods: Vec<_> = workload.pods(state).filter(|pod| pod.is_active()).collect();
    let since = released.shape.released.as_ref().map(|released| released.since);
    pods.iter().all(|pod| pod.ready) && pods.iter().any(|pod| Some(pod.created) >= since)
}

/// One pod of a workload at a time.
pub(super) fn is_under_way(state: &State, workload: &Workload) -> bool {
    workload.released(state).next().is_some()
}

/// Watches over a released pod until it is evicted or given back.
pub async fn step(leader: Arc<Leader>, key: Key, _: Turn) -> Result<Next> {
    let (pod, claim) = {
        let state = leader.mirror.read();
        let Some(pod) = state.cluster.pods.get(&key).filter(|pod| pod.deleted.is_none()).cloned() else {
            return Ok(Next::WhenWoken);
        };
        let claim = pod.node_name.as_ref().and_then(|node| state.claim_on(node));
        (pod, claim)
    };
    let Some(Released { replica_set, until, .. }) = &pod.shape.released else { return Ok(Next::WhenWoken) };
    let set =
        read::<ReplicaSet>(&leader, &pod, replica_set).await?.filter(|set| set.metadata.deletion_timestamp.is_none());
    let Some((set, hash)) = set.and_then(|set| set.labels().get(HASH_LABEL).cloned().map(|hash| (set, hash))) else {
        // Its Deployment has gone, and would have taken it along.
        return leader.pods.delete(&Object::Pod(pod), Guard::Same, None).await.map(|()| Next::WhenWoken);
    };
    let record = claim.as_ref().and_then(|claim| Record::on(claim));
    let wanted = set.spec.replicas != Some(0);
    let overdue = Timestamp::now() >= *until;
    if wanted && record.is_some() && !overdue {
        return Ok(Next::After(POLL));
    }
    if let Some(record) = record.filter(|_| overdue) {
        leader.events.warning(&pod.reference(), "SurgeFailed", "Its successor did not become Ready, so it stays");
        fail(&leader, &record.id, format!("the successor of pod {key} did not become Ready"));
    }
    // The ReplicaSet adopts it again, and removes whichever pod it then has too many of: one that is not Ready first.
    let patch = json!({"metadata": {"labels": {HASH_LABEL: hash}, "annotations": {keys::RELEASED: Value::Null}}});
    leader.pods.patch(&Object::Pod(pod), Guard::Same, patch).await?;
    Ok(Next::WhenWoken)
}

fn fail(leader: &Leader, id: &Key, why: String) {
    let mut memory = leader.moves.memory.lock();
    memory.evacuating.remove(id);
    memory.failed.insert(id.clone(), why);
    leader.move_actors.wake(id);
}

async fn read<K>(leader: &Leader, pod: &Pod, name: &str) -> Result<Option<K>>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>
        + serde::de::DeserializeOwned
        + Clone
        + std::fmt::Debug,
{
    let found = Api::<K>::namespaced(leader.client.clone(), &pod.shape.namespace).get_opt(name).await;
    found.map_err(|cause| Error::Kubernetes {
        operation: format!("reading {} {name}", K::kind(&())),
        cause: cause.into(),
    })
}
