//! Takes a machine down: taint, drain, wait for volumes, delete the instance, release the Node and the claim.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::{DRAINED, INSTANCE_TERMINATING, VOLUMES_DETACHED};
use tenon_model::{Key, Kind, Node, NodeClaim, Object, Status, Taint, duration, keys};

use super::drain::{self, Drain, Progress};
use super::{batch_record, orphans, repair};
use crate::actions::{NodeEdit, write_conditions};
use crate::conditions::Edit;
use crate::effect::{Answer, Call, CloudCall, Guard, Patch, Report};
use crate::evacuation::Evacuation;
use crate::provider::{InstanceRef, Provider};
use crate::state::State;
use crate::step::{Next, Result, Step, caught};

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

/// A machine on its way out.
struct Machine<'a> {
    provider: &'a Provider,
    instance: InstanceRef,
    evacuation: &'a Evacuation,
}

pub fn step(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>, evacuation: &Evacuation) -> Result<Next> {
    repair::repair(cx, provider, claim)?;
    stamp_deadline(cx, claim)?;
    let (state, conditions) = (cx.state, &claim.status.conditions);
    let machine = Machine { provider, instance: batch_record::instance_of(state, claim), evacuation };
    let mut edit = Edit::of(claim, cx.now);
    if !conditions.is_true(INSTANCE_TERMINATING)
        && !machine.is_deleted(cx)
        && let Some(next) = empty(cx, &machine, claim, &mut edit)?
    {
        return write_conditions(cx, claim, &edit).map(|()| next);
    }

    let (is_gone, is_foreign) = match caught(machine.delete(cx))? {
        Err(error) if error.is_foreign_id() => {
            let id = &machine.instance.provider_id;
            cx.warning(
                claim,
                "ForeignProviderID",
                &format!("Its provider knows no such ID as {id}, so that machine is left alone"),
            );
            (cx.cloud(provider, CloudCall::Delete(InstanceRef::by_claim(claim)))?, true)
        }
        is_gone => (is_gone?, false),
    };
    let nodes = || state.nodes_with(&claim.status.provider_id);
    if is_gone {
        cx.all(
            nodes(),
            |cx, node| if is_foreign { NodeEdit::new(node).finalizer(false).write(cx) } else { release(cx, node) },
        )?;
    }
    let is_held = nodes().any(|node| node.deleted.is_some() && !node.finalizers.is_empty())
        && conditions.true_since(INSTANCE_TERMINATING).is_none_or(|since| cx.since(since) < OTHER_FINALIZERS);
    if !is_gone || is_held {
        edit.succeed(INSTANCE_TERMINATING);
        return write_conditions(cx, claim, &edit).map(|()| Next::After(POLL));
    }
    if batch_record::is_needed(state, claim) {
        return Ok(Next::After(POLL));
    }
    let (object, patch) =
        (Object::NodeClaim(claim.clone()), Patch::finalizer(&claim.finalizers, keys::FINALIZER, false));
    cx.ask_then::<()>(Call::Patch { object, guard: Guard::Unchanged, patch }, |cx| {
        cx.report(Report::Terminated(claim.clone()))
    })?;
    Ok(Next::WhenWoken)
}

/// Makes a claim's node safe to stop, and notes in `edit` how far that is. Returns when to look again, unless it is.
fn empty(cx: &mut Step, machine: &Machine, claim: &Arc<NodeClaim>, edit: &mut Edit) -> Result<Option<Next>> {
    let (state, conditions) = (cx.state, &claim.status.conditions);
    let Some(node) = state.node_of(claim) else {
        // Until the claim names its Node, any that cannot be read may be it, and may run pods.
        let names: Vec<Key> = match claim.status.node_name.as_str() {
            "" => state.never_read(Kind::Node).filter(|_| claim.is_launched()).cloned().collect(),
            name => vec![name.into()],
        };
        return cx.all(names, |cx, name| cx.call(Call::Read(Kind::Node, name))).map(|()| None);
    };
    let began = conditions.get(DRAINED).map(|drained| drained.since).filter(|_| node.has_taint(&Taint::disrupted()));
    let too_soon = !conditions.is_true(DRAINED) && began.is_none_or(|began| cx.since(began) < MIN_DRAIN);
    let (since, deadline) = (claim.deleted.unwrap_or_default(), claim.termination_deadline());
    match machine.clear(cx, &node, Drain { since, deadline, is_evacuated: state.is_evacuated(claim) }, too_soon)? {
        Stage::Draining(message) => {
            edit.set(DRAINED, Status::Unknown, "Draining", &message);
            return Ok(Some(poll(cx, &node, began, deadline)));
        }
        Stage::Detaching(message) => {
            edit.succeed(DRAINED);
            edit.set(VOLUMES_DETACHED, Status::Unknown, "AwaitingVolumeDetachment", &message);
            return Ok(Some(Next::After(POLL)));
        }
        Stage::Clear { overdue: true } => {
            edit.set(VOLUMES_DETACHED, Status::False, "TerminationGracePeriodElapsed", "")
        }
        Stage::Clear { overdue: false } => edit.succeed(VOLUMES_DETACHED),
    }
    edit.succeed(DRAINED);
    Ok(None)
}

/// Terminates a deleted Node that holds our finalizer and has no claim: an orphan.
pub fn step_unclaimed(cx: &mut Step, name: &Key, evacuation: &Evacuation) -> Result<Next> {
    let state = cx.state;
    let is_ours = |node: &Arc<Node>| node.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER);
    let node = state.node(name).filter(|node| is_ours(node) && state.claim_with(&node.provider_id).is_none());
    let Some((deleted, node)) = node.and_then(|node| Some((node.deleted?, node))) else { return Ok(Next::WhenWoken) };
    let Some(provider) = state.providers.values().find(|it| it.manages(&node)) else { return Ok(Next::WhenWoken) };
    // Kubernetes deletes every Node whose owner is missing, as after a restore of etcd without the NodeClaims.
    if !orphans::may_terminate_unclaimed(cx, provider) {
        cx.warning(&node, "OrphanBrake", orphans::BRAKE_ADVICE);
        return Ok(Next::After(POLL));
    }
    let machine = Machine { provider, instance: InstanceRef::by_id(&node.provider_id), evacuation };
    let too_soon = cx.has_patched(Kind::Node, name) || cx.since(deleted) < MIN_DRAIN;
    let stage = machine.clear(cx, &node, Drain { since: deleted, ..Drain::default() }, too_soon)?;
    if matches!(stage, Stage::Clear { .. }) && machine.delete(cx)? {
        release(cx, &node)?;
    }
    Ok(Next::After(POLL))
}

fn stamp_deadline(cx: &mut Step, claim: &Arc<NodeClaim>) -> Result {
    let (Some(deleted), Some(period)) = (claim.deleted, claim.spec.termination_grace_period) else { return Ok(()) };
    if claim.annotations.contains_key(keys::TERMINATION_TIMESTAMP) || !claim.is_launched() {
        return Ok(());
    }
    let deadline = duration::after(deleted, period);
    let patch = Patch::annotate([(keys::TERMINATION_TIMESTAMP, Some(deadline.to_string()))]);
    cx.ask_then(Call::Patch { object: Object::NodeClaim(claim.clone()), guard: Guard::Unchanged, patch }, |cx| {
        cx.normal(claim, "TerminationGracePeriodExpiring", &format!("All pods will be deleted by {deadline}"));
    })
}

impl Machine<'_> {
    /// Returns whether it is gone.
    fn delete(&self, cx: &mut Step) -> Result<bool> {
        cx.cloud(self.provider, CloudCall::Delete(self.instance.clone()))
    }

    fn is_deleted(&self, cx: &Step) -> bool {
        cx.answer_to(&Call::Cloud(self.provider.id, CloudCall::Delete(self.instance.clone())))
            == Some(&Answer::IsGone(true))
    }

    fn clear(&self, cx: &mut Step, node: &Arc<Node>, drain: Drain, too_soon: bool) -> Result<Stage> {
        if !node.ready && caught(cx.cloud(self.provider, CloudCall::Get(self.instance.clone())))? == Ok(true) {
            return Ok(Stage::Clear { overdue: false });
        }
        NodeEdit::new(node)
            .taint(&Taint::disrupted())
            .label(keys::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter")
            .write(cx)?;
        match drain::step(cx, &node.name, drain, self.evacuation)? {
            Progress::Waiting { pods, blocker: Some(blocker) } => {
                cx.warn_of(node, "FailedDraining", &format!("{pods} pods are left, and "), &blocker);
                return Ok(Stage::Draining(blocker.message));
            }
            Progress::Done if !too_soon => {}
            _ => return Ok(Stage::Draining(String::new())),
        }
        let attached = attached_volumes(cx.state, node, drain);
        if attached.is_empty() || drain.deadline.is_some_and(|deadline| cx.now >= deadline) {
            return Ok(Stage::Clear { overdue: !attached.is_empty() });
        }
        let message = format!("Waiting for volumes to detach: {}", attached.join(", "));
        cx.normal(node, "AwaitingVolumeDetachment", &message);
        Ok(Stage::Detaching(message))
    }
}

/// Stopping a machine under an attached volume can keep it from its next pod for minutes.
fn attached_volumes(state: &State, node: &Node, drain: Drain) -> Vec<Key> {
    let staying = state.pods_on(&node.name).filter(|pod| !drain.takes(state, pod) && !pod.terminal);
    let claims = staying.flat_map(|pod| &pod.volume_claims).filter_map(|key| state.cluster.volume_claims.get(key));
    let in_use: BTreeSet<_> = claims.filter_map(|claim| claim.volume.as_ref()).collect();
    let attachments = state.cluster.attachments.values().filter(|attachment| attachment.node == node.name);
    attachments.filter_map(|attachment| attachment.volume.clone()).filter(|volume| !in_use.contains(volume)).collect()
}

/// Wakes for the end of the shortest drain, and for the last moment of each pod.
fn poll(cx: &Step, node: &Node, began: Option<Timestamp>, deadline: Option<Timestamp>) -> Next {
    let left = deadline.map(|deadline| duration::between(cx.now, deadline));
    let last_moments =
        cx.state.pods_on(&node.name).filter_map(|pod| left?.checked_sub(pod.shape.termination_grace_period));
    let times = last_moments.chain(began.and_then(|began| cx.remaining(began, MIN_DRAIN)));
    Next::After(times.filter(|time| !time.is_zero()).fold(POLL, Duration::min))
}

fn release(cx: &mut Step, node: &Arc<Node>) -> Result {
    NodeEdit::new(node).finalizer(false).write(cx)?;
    if node.deleted.is_some() {
        return Ok(());
    }
    cx.call(Call::Delete { object: Object::Node(node.clone()), guard: Guard::Same, grace_seconds: None })
}
