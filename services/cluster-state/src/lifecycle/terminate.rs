//! Takes a machine down: taint, drain, wait for volumes, delete the instance, release the Node and the claim.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tenon_model::conditions::{DRAINED, INSTANCE_TERMINATING, VOLUMES_DETACHED};
use tenon_model::{Key, Kind, Node, NodeClaim, Object, Status, Taint, duration, keys};
use tenon_proto::provider::v1::{DeleteInstanceRequest, GetInstanceRequest, InstanceRef};

use super::drain::{self, Drain, Progress};
use super::{NodePatch, batch_record, collect, remaining, repair, reread, write_conditions};
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::{Error, Result};
use crate::evacuation::is_evacuated;
use crate::leader::Leader;
use crate::manifest::without_finalizer;
use crate::mirror::{Guard, State};
use crate::provider::Provider;

/// kube-scheduler may bind a pod for a moment after the taint is written, so a drain lasts at least this long.
const MIN_DRAIN: Duration = Duration::from_secs(5);
/// How long a claim outlasts its machine, so that the Node's other finalizers can see why the Node goes.
const OTHER_FINALIZERS: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_secs(5);

/// How far a node is from being safe to stop.
enum Stage {
    Draining(String),
    Detaching(String),
    /// With whether volumes were still attached when the time ran out.
    Clear {
        overdue: bool,
    },
}

pub async fn step(leader: &Leader, provider: &Provider, claim: Arc<NodeClaim>, turn: Turn) -> Result<Next> {
    repair::repair(leader, &claim).await?;
    let claim = stamp_deadline(leader, reread(leader, &claim)?).await?;
    let deadline = claim.termination_deadline();
    let instance = batch_record::instance_of(&leader.mirror.read(), &claim);
    let conditions = &claim.status.conditions;
    let mut edit = Edit::new(conditions, claim.generation);

    let mut node = leader.mirror.read().node_of(&claim);
    if node.is_none() && claim.is_launched() && !conditions.is_true(INSTANCE_TERMINATING) {
        // Until the claim names its Node, any that cannot be read may be it, and may run pods.
        let names: Vec<_> = match claim.status.node_name.as_str() {
            "" => leader.mirror.read().never_read(Kind::Node).cloned().collect(),
            name => vec![name.into()],
        };
        for name in names {
            leader.nodes.refresh(&name).await?;
        }
        node = leader.mirror.read().node_of(&claim);
    }
    if let Some(node) = node.filter(|_| !conditions.is_true(INSTANCE_TERMINATING)) {
        let began =
            conditions.get(DRAINED).map(|drained| drained.since).filter(|_| node.has_taint(&Taint::disrupted()));
        let too_soon = !conditions.is_true(DRAINED) && began.is_none_or(|began| remaining(began, MIN_DRAIN).is_some());
        let is_evacuated = is_evacuated(&leader.mirror.read(), &claim);
        let drain = Drain { since: claim.deleted.unwrap_or_default(), deadline, is_evacuated };
        match clear(leader, provider, &node, &instance, drain, too_soon, turn).await? {
            Stage::Draining(message) => {
                edit.set(DRAINED, Status::Unknown, "Draining", &message);
                write_conditions(leader, &claim, &edit).await?;
                return Ok(poll(&leader.mirror.read(), &node, began, deadline));
            }
            Stage::Detaching(message) => {
                edit.succeed(DRAINED);
                edit.set(VOLUMES_DETACHED, Status::Unknown, "AwaitingVolumeDetachment", &message);
                write_conditions(leader, &claim, &edit).await?;
                return Ok(Next::After(POLL));
            }
            Stage::Clear { overdue } => {
                edit.succeed(DRAINED);
                match overdue {
                    true => edit.set(VOLUMES_DETACHED, Status::False, "TerminationGracePeriodElapsed", ""),
                    false => edit.succeed(VOLUMES_DETACHED),
                }
            }
        }
    }

    let deleted = delete_instance(leader, provider, instance.clone()).await;
    let is_foreign = deleted.as_ref().is_err_and(is_foreign_id);
    if is_foreign {
        let message =
            format!("Its provider knows no such ID as {}, so that machine is left alone", instance.provider_id);
        leader.events.warning(claim.as_ref(), "ForeignProviderID", &message);
    }
    if !if is_foreign { delete_instance(leader, provider, by_claim(&claim)).await? } else { deleted? } {
        edit.succeed(INSTANCE_TERMINATING);
        write_conditions(leader, &claim, &edit).await?;
        return Ok(Next::After(POLL));
    }
    let nodes: Vec<_> = leader.mirror.read().nodes_with(&claim.status.provider_id).cloned().collect();
    for node in nodes {
        match is_foreign {
            true => NodePatch::new(&node).finalizer(false).send(&leader.nodes).await?,
            false => release(leader, node).await?,
        }
    }
    let claim = reread(leader, &claim)?;
    let is_held = |node: &Arc<Node>| node.deleted.is_some() && !node.finalizers.is_empty();
    let terminating = claim.status.conditions.true_since(INSTANCE_TERMINATING);
    if leader.mirror.read().nodes_with(&claim.status.provider_id).any(is_held)
        && terminating.is_none_or(|since| remaining(since, OTHER_FINALIZERS).is_some())
    {
        edit.succeed(INSTANCE_TERMINATING);
        write_conditions(leader, &claim, &edit).await?;
        return Ok(Next::After(POLL));
    }
    if batch_record::is_needed(&leader.mirror.read(), &claim) {
        return Ok(Next::After(POLL));
    }
    let patch = without_finalizer(&claim.finalizers, keys::FINALIZER);
    leader.claims.patch(&Object::NodeClaim(claim.clone()), Guard::Unchanged, patch).await?;
    leader.metrics.terminated(&claim);
    tracing::debug!(nodeclaim = %claim.name, "terminated");
    Ok(Next::WhenWoken)
}

/// Terminates a deleted Node that holds our finalizer and has no claim: an orphan.
pub async fn step_without_claim(leader: Arc<Leader>, name: Key, turn: Turn) -> Result<Next> {
    let look = || {
        let state = leader.mirror.read();
        let ours = |node: &Arc<Node>| {
            node.deleted.is_some() && node.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER)
        };
        state.node(&name).filter(|node| ours(node) && state.claim_with(&node.provider_id).is_none())
    };
    let Some(node) = look() else { return Ok(Next::WhenWoken) };
    let Some(provider) = leader.providers.iter().find(|provider| provider.manages(&node)) else {
        return Ok(Next::WhenWoken);
    };
    let _turn = provider.steps.acquire().await;
    // Kubernetes deletes every Node whose owner is missing, as after a restore of etcd without the NodeClaims.
    if !collect::may_terminate_unclaimed(&leader, provider) {
        leader.events.warning(node.as_ref(), "OrphanBrake", collect::BRAKE_ADVICE);
        return Ok(Next::After(POLL));
    }
    let Some(node) = look() else { return Ok(Next::WhenWoken) };
    let instance = InstanceRef { provider_id: node.provider_id.clone(), ..InstanceRef::default() };
    let too_soon = !node.has_taint(&Taint::disrupted())
        || node.deleted.is_some_and(|deleted| remaining(deleted, MIN_DRAIN).is_some());
    let drain = Drain { since: node.deleted.unwrap_or_default(), ..Drain::default() };
    let stage = clear(&leader, provider, &node, &instance, drain, too_soon, turn).await?;
    if matches!(stage, Stage::Clear { .. }) && delete_instance(&leader, provider, instance).await? {
        release(&leader, node).await?;
        return Ok(Next::WhenWoken);
    }
    Ok(Next::After(POLL))
}

async fn stamp_deadline(leader: &Leader, claim: Arc<NodeClaim>) -> Result<Arc<NodeClaim>> {
    let (Some(deleted), Some(period)) = (claim.deleted, claim.spec.termination_grace_period) else { return Ok(claim) };
    if claim.annotations.contains_key(keys::TERMINATION_TIMESTAMP) || !claim.is_launched() {
        return Ok(claim);
    }
    let deadline = duration::after(deleted, period);
    let patch = json!({"metadata": {"annotations": {keys::TERMINATION_TIMESTAMP: deadline}}});
    leader.claims.patch(&Object::NodeClaim(claim.clone()), Guard::Unchanged, patch).await?;
    leader.events.normal(
        claim.as_ref(),
        "TerminationGracePeriodExpiring",
        &format!("All pods will be deleted by {deadline}"),
    );
    reread(leader, &claim)
}

async fn clear(
    leader: &Leader,
    provider: &Provider,
    node: &Arc<Node>,
    instance: &InstanceRef,
    drain: Drain,
    too_soon: bool,
    turn: Turn,
) -> Result<Stage> {
    if !node.ready && is_gone(provider, instance.clone()).await.unwrap_or(false) {
        return Ok(Stage::Clear { overdue: false });
    }
    let mut patch = NodePatch::new(node);
    patch.taint(&Taint::disrupted()).label(keys::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter").send(&leader.nodes).await?;

    match drain::step(leader, &node.name, drain, turn.timed_out).await? {
        Progress::Waiting { pods, blocker: Some(blocker) } => {
            leader.events.warning(node.as_ref(), "FailedDraining", &format!("{pods} pods are left, and {blocker}"));
            return Ok(Stage::Draining(blocker));
        }
        Progress::Done if !too_soon => {}
        _ => return Ok(Stage::Draining(String::new())),
    }

    let attached = attached_volumes(&leader.mirror.read(), node, drain);
    let overdue = drain.deadline.is_some_and(|deadline| Timestamp::now() >= deadline);
    if attached.is_empty() || overdue {
        return Ok(Stage::Clear { overdue: !attached.is_empty() });
    }
    let message = format!("Waiting for volumes to detach: {}", attached.join(", "));
    leader.events.normal(node.as_ref(), "AwaitingVolumeDetachment", &message);
    Ok(Stage::Detaching(message))
}

/// Stopping a machine under an attached volume can keep it from its next pod for minutes.
fn attached_volumes(state: &State, node: &Node, drain: Drain) -> Vec<Key> {
    let staying =
        state.pods_on(&node.name).filter(|pod| !drain.takes(&state.cluster, pod, Timestamp::now()) && !pod.terminal);
    let claims = staying.flat_map(|pod| &pod.volume_claims).filter_map(|key| state.cluster.volume_claims.get(key));
    let in_use: HashSet<_> = claims.filter_map(|claim| claim.volume.as_ref()).collect();
    let attachments = state.cluster.attachments.values().filter(|attachment| attachment.node == node.name);
    attachments.filter_map(|attachment| attachment.volume.clone()).filter(|volume| !in_use.contains(volume)).collect()
}

/// Wakes for the end of the shortest drain, and for the last moment of each pod.
fn poll(state: &State, node: &Node, began: Option<Timestamp>, deadline: Option<Timestamp>) -> Next {
    let left = deadline.map(|deadline| duration::between(Timestamp::now(), deadline));
    let last_moments =
        state.pods_on(&node.name).filter_map(|pod| left?.checked_sub(pod.shape.termination_grace_period));
    Next::After(last_moments.chain(began.and_then(|began| remaining(began, MIN_DRAIN))).fold(POLL, Duration::min))
}

/// Whether a provider has said that an ID is not of its form.
pub(super) fn is_foreign_id(error: &Error) -> bool {
    matches!(error, Error::Provider { cause, .. } if cause.code() == tonic::Code::InvalidArgument)
}

/// Whatever the provider has launched for a claim.
pub(super) fn by_claim(claim: &NodeClaim) -> InstanceRef {
    InstanceRef { provider_id: String::new(), ..claim.into() }
}

pub(super) async fn is_gone(provider: &Provider, instance: InstanceRef) -> Result<bool> {
    let reply = provider.client().get_instance(GetInstanceRequest { instance: Some(instance) }).await;
    reply
        .map(|reply| reply.get_ref().gone && reply.get_ref().instance.is_none())
        .map_err(Error::provider("read an instance"))
}

/// Returns whether it is gone.
pub(super) async fn delete_instance(leader: &Leader, provider: &Provider, instance: InstanceRef) -> Result<bool> {
    leader.term.check()?;
    let reply = provider.client().delete_instance(DeleteInstanceRequest { instance: Some(instance) }).await;
    reply.map(|reply| reply.get_ref().gone).map_err(Error::provider("delete an instance"))
}

async fn release(leader: &Leader, node: Arc<Node>) -> Result<()> {
    let current = || leader.mirror.read().node(&node.name).filter(|current| current.uid == node.uid);
    if let Some(node) = current() {
        NodePatch::new(&node).finalizer(false).send(&leader.nodes).await?;
    }
    match current() {
        Some(node) if node.deleted.is_none() => leader.nodes.delete(&Object::Node(node), Guard::Same, None).await,
        _ => Ok(()),
    }
}
