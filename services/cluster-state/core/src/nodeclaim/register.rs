//! From a launched machine to a usable node: registration, initialisation, and their deadlines.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::conditions::{INITIALIZED, LAUNCHED, REGISTERED};
use tenon_model::{
    ClaimStatus, Kind, Node, NodeClaim, NodePool, Object, ObservedTaints, Status, Taint, duration, keys,
};

use super::repair;
use crate::actions::{NodeEdit, delete_claim, warn_pods, write_status};
use crate::conditions::{CLAIM_STAGES, Edit};
use crate::effect::{Call, CloudCall, Error, Guard, Listing, Metadata, Patch, changes};
use crate::provider::{Provider, Registration};
use crate::steering::hold::{keeps_daemon_out, should_hold};
use crate::steering::readiness::{Obstacle, UNDECLARED_TAINT, obstacle};
use crate::step::{Next, Outcome, Result, Step, caught};

/// A stage is written to the claim only once it has lasted this long: most are over sooner, and writes are dear.
const REPORT_AFTER: Duration = Duration::from_secs(5);
/// In a burst every stage is slow, and more writes would slow it further. So each claim that is booting adds this.
const REPORT_DELAY_EACH: Duration = Duration::from_millis(50);
/// How long a taint that the pool does not declare may keep the claim's pods off.
const UNDECLARED_TAINT_TIMEOUT: Duration = Duration::from_secs(300);
const REREAD_INTERVAL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(60);
const UPDATE_REFUSED: &str = "NodeUpdateRefused";
/// How long a pool's nodes are expected to have such a taint: four times as long for each in a row, up to the second.
const TAINT_MEMORY: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

pub fn step(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>, node: Option<&Arc<Node>>) -> Result<Next> {
    let namesakes = cx.state.nodes_with(&claim.status.provider_id).count();
    let node = match node {
        Some(node) if namesakes == 1 || *node.name == claim.status.node_name => node,
        Some(_) => return wait(cx, claim, None, ("MultipleNodesFound", "Several Nodes have this provider ID".into())),
        None => return wait(cx, claim, None, ("NodeNotFound", "Its Node has not joined the cluster".into())),
    };
    let soon = |next: Next| next.or_sooner(Next::After(REPORT_AFTER));
    if !node.is_registered() && provider.registers {
        match caught(run_hook(cx, provider, claim, node))? {
            Err(error @ Error::Provider { .. }) => {
                return wait(cx, claim, None, ("RegistrationHookPending", error.to_string())).map(soon);
            }
            hooked => hooked?,
        }
    }
    let holds = node.has_taint(&Taint::unregistered()) && !node.is_registered() && should_hold(cx, claim);
    let mut updated = caught(update_node(cx, claim, node, holds))?;
    // Steering is only a hint, and a policy may forbid its taint or cordon.
    if let Some(error) = updated.as_ref().err().filter(|error| holds && error.is_refusal()) {
        cx.warning(claim, "SteeringRefused", &format!("Its pods are not steered to it: {error}"));
        updated = caught(update_node(cx, claim, node, false))?;
    }
    match updated {
        Ok(None) => {}
        Ok(Some(obstacle)) => return wait(cx, claim, Some(node), obstacle),
        Err(error) if error.is_refusal() || cx.attempt.failures >= 2 => {
            let registered = Some(node).filter(|node| node.is_registered());
            return wait(cx, claim, registered, (UPDATE_REFUSED, error.to_string())).map(soon);
        }
        Err(error) => return Err(error.into()),
    }

    let mut edit = Edit::of(claim, cx.now);
    CLAIM_STAGES.iter().for_each(|kind| edit.succeed(kind));
    edit.sum_up(&CLAIM_STAGES);
    repair::check_consistency(cx, claim, node, &mut edit);
    let status =
        ClaimStatus { node_name: node.name.to_string(), conditions: edit.conditions(), ..claim.status.clone() };
    write_status(cx, claim, status, |cx| {
        cx.machine(claim, Outcome::Initialized);
        if !node.taints.iter().any(|taint| claim.is_undeclared_taint(taint)) {
            cx.forget(Kind::ObservedTaints, &claim.pool().unwrap_or_default().into());
        }
    })?;
    Ok(Next::WhenWoken)
}

/// Registers the node if it is not, and initialises it unless something stands in the way.
fn update_node(cx: &mut Step, claim: &Arc<NodeClaim>, node: &Arc<Node>, holds: bool) -> Result<Option<Obstacle>> {
    let mut edit = NodeEdit::new(node);
    if !node.is_registered() {
        register(cx, claim, node, &mut edit);
    }
    if holds {
        let labels = node.labels.clone().into_iter().chain(claim.labels.clone()).collect();
        edit.hold(keeps_daemon_out(cx.state, &node.name, &labels, edit.taints()));
    }
    let obstacle = obstacle(cx.state, claim, node, edit.taints()).filter(|_| !node.is_initialized());
    if obstacle.is_none() {
        edit.label(keys::INITIALIZED, "true");
    }
    edit.write(cx).map(|()| obstacle)
}

fn run_hook(cx: &mut Step, provider: &Provider, claim: &Arc<NodeClaim>, node: &Node) -> Result {
    let added: Registration =
        cx.cloud(provider, CloudCall::Register { claim: claim.clone(), node: node.name.clone() })?;
    let (labels, annotations) = (changes(&claim.labels, added.labels), changes(&claim.annotations, added.annotations));
    if labels.is_empty() && annotations.is_empty() {
        return Ok(());
    }
    cx.patch(
        Object::NodeClaim(claim.clone()),
        Guard::Same,
        Patch::Metadata(Metadata { labels, annotations, finalizers: None }),
    )
}

fn register(cx: &mut Step, claim: &Arc<NodeClaim>, node: &Node, edit: &mut NodeEdit) {
    for (key, value) in &claim.labels {
        edit.label(key, value);
    }
    for (key, value) in claim.annotations.iter().filter(|(key, _)| !key.starts_with("tenon.dev/")) {
        edit.annotate(key, value);
    }
    if node.labels.get(keys::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true") {
        for taint in claim.spec.taints.iter().chain(&claim.spec.startup_taints) {
            edit.taint(taint);
        }
    }
    if !node.has_taint(&Taint::unregistered()) {
        let message = "The Node joined without the karpenter.sh/unregistered taint, so pods could land before its labels and taints";
        cx.warning(claim, "UnregisteredTaintMissing", message);
    }
    edit.untaint(&Taint::unregistered()).label(keys::REGISTERED, "true").finalizer(true).own(&claim.name, &claim.uid);
}

/// Reports what the claim waits for, and replaces it once its time is up. `node` is set once it is registered.
fn wait(cx: &mut Step, claim: &Arc<NodeClaim>, node: Option<&Arc<Node>>, (reason, message): Obstacle) -> Result<Next> {
    let (settings, pool) = (cx.settings, cx.state.pool_of(claim));
    let is_outdated = pool.is_some_and(|it| it.settings.get(keys::POOL_HASH) != claim.annotations.get(keys::POOL_HASH));
    // The edit may be what mends it.
    if reason == UNDECLARED_TAINT && is_outdated {
        return delete_claim(cx, claim, "drifted", |_| {}).map(|()| Next::WhenWoken);
    }
    let (since, timeout) = match node {
        None => (claim.status.conditions.true_since(LAUNCHED).unwrap_or(claim.created), settings.registration_timeout),
        Some(node) if reason == UNDECLARED_TAINT => {
            (node.created, settings.initialization_timeout.min(UNDECLARED_TAINT_TIMEOUT))
        }
        Some(node) => (node.created, settings.initialization_timeout),
    };
    let Some(left) = cx.remaining(since, timeout) else {
        return time_out(cx, claim, node, reason, &format!("{message} after {}", duration::format(timeout)));
    };
    if !cx.attempt.timed_out {
        return Ok(Next::After(left.min(POLL).min(REPORT_AFTER + REPORT_DELAY_EACH * cx.state.booting)));
    }

    if [UNDECLARED_TAINT, UPDATE_REFUSED].contains(&reason) {
        let message = format!("Waiting up to {} for nodeclaim/{}. {message}", duration::format(timeout), claim.name);
        cx.warning(claim, reason, &message);
        warn_pods(cx, claim, reason, &message);
    }
    let mut edit = Edit::of(claim, cx.now);
    edit.succeed(LAUNCHED);
    if node.is_some() {
        edit.succeed(REGISTERED);
    }
    edit.set(if node.is_some() { INITIALIZED } else { REGISTERED }, Status::Unknown, reason, &message);
    edit.sum_up(&CLAIM_STAGES);
    let node_name = node.map_or_else(String::new, |node| node.name.to_string());
    write_status(cx, claim, ClaimStatus { node_name, conditions: edit.conditions(), ..claim.status.clone() }, |_| {})?;
    Ok(Next::After(left.min(POLL)))
}

fn time_out(
    cx: &mut Step,
    claim: &Arc<NodeClaim>,
    node: Option<&Arc<Node>>,
    reason: &str,
    message: &str,
) -> Result<Next> {
    let state = cx.state;
    // The watch may have missed that it is ready.
    cx.call(Call::List(Listing::BootingNodes))?;
    // A node that does useful work, and that no pod waits for, is better than none.
    let in_use = state.node_of(claim).is_some_and(|node| state.pods_on(&node.name).any(|pod| pod.is_reschedulable()));
    if in_use && state.meant_for(claim).is_empty() {
        return Ok(Next::After(POLL));
    }
    // Once it is initialised, plans take its taints as they are, and look elsewhere for the other pods.
    if let (Some(node), Some(pool)) = (node.filter(|_| in_use && reason == UNDECLARED_TAINT), state.pool_of(claim)) {
        learn_taints(cx, &pool, claim, node);
        cx.warning(&pool, reason, &format!("nodeclaim/{} is kept for the pods that it runs. {message}", claim.name));
        return NodeEdit::new(node).label(keys::INITIALIZED, "true").write(cx).map(|()| Next::NOW);
    }
    let (event, metric) = match node {
        None => ("RegistrationTimedOut", "registration_timeout"),
        Some(_) => ("InitializationTimedOut", "initialization_timeout"),
    };
    let message = format!("nodeclaim/{} ({}) failed. {message}", claim.name, claim.status.provider_id);
    if cx.is_first("time out", &claim.uid) {
        warn_pods(cx, claim, event, &format!("Tenon looks for another machine, because {message}"));
        match (state.pool_of(claim), node) {
            // Pods that tolerate the taint can still use the pool.
            (Some(pool), Some(node)) if reason == UNDECLARED_TAINT => {
                learn_taints(cx, &pool, claim, node);
                cx.warning(&pool, reason, &message);
            }
            _ => cx.machine(claim, Outcome::BootFailed(message.clone())),
        }
    }
    delete_claim(cx, claim, metric, |cx| cx.warning(claim, event, &message)).map(|()| Next::WhenWoken)
}

fn learn_taints(cx: &mut Step, pool: &NodePool, claim: &NodeClaim, node: &Node) {
    let cluster = &cx.state.cluster;
    // The nodes of one batch fail together, and count once.
    if cluster.undeclared_taints(pool, cx.now).is_some() {
        return;
    }
    let template = cluster.template_of(pool);
    let count = cluster.observed_taints.get(&pool.name).filter(|it| it.template == template).map_or(0, |it| it.count);
    let until = duration::after(cx.now, TAINT_MEMORY.0.saturating_mul(4u32.saturating_pow(count)).min(TAINT_MEMORY.1));
    let taints = node.taints.iter().filter(|taint| claim.is_undeclared_taint(taint)).cloned().collect();
    let observed = ObservedTaints { pool: pool.name.clone(), template, taints, until, count: count.saturating_add(1) };
    cx.remember(Object::ObservedTaints(observed.into()));
}

/// Makes up for lost Node events. A Node cannot be asked for by provider ID, so this lists all that are not initialised.
pub fn reread_booting_nodes(cx: &mut Step) -> Result<Next> {
    let booting = cx.state.cluster.claims.values().filter(|claim| !claim.is_initialized());
    let Some(oldest) = booting.filter_map(|claim| claim.status.conditions.true_since(LAUNCHED)).min() else {
        return Ok(Next::WhenWoken);
    };
    if cx.since(oldest) >= REREAD_INTERVAL {
        cx.call(Call::List(Listing::BootingNodes))?;
    }
    cx.rest = (cx.since(cx.attempt.began) * 10).clamp(REREAD_INTERVAL, REREAD_INTERVAL * 3);
    Ok(Next::NOW)
}
