//! From a launched machine to a usable node: registration, initialisation, and their deadlines.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::ListParams;
use serde_json::json;
use tenon_model::conditions::{INITIALIZED, LAUNCHED, REGISTERED};
use tenon_model::{
    Key, Kind, Node, NodeClaim, NodePool, Object, ObservedTaints, PodShape, Status, Taint, duration, keys,
};
use tenon_proto::provider::v1::{Capability, RegisterInstanceRequest};
use tokio::time::{Instant, sleep};

use super::hold::keeps_daemon_out;
use super::{NodePatch, delete, remaining, repair, reread, warn_pods};
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::manifest::owner_reference;
use crate::mirror::{Guard, State};
use crate::provider::Provider;

pub(super) const READY_DEPENDS_ON: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];

/// A stage is written to the claim only once it has lasted this long: most are over sooner, and writes are dear.
const REPORT_AFTER: Duration = Duration::from_secs(5);
/// How long a taint that the pool does not declare may keep the claim's pods off.
const UNDECLARED_TAINT_TIMEOUT: Duration = Duration::from_secs(300);
const REREAD_INTERVAL: Duration = Duration::from_secs(10);
const UNDECLARED_TAINT: &str = "UndeclaredTaintExists";
const UPDATE_REFUSED: &str = "NodeUpdateRefused";
/// How long a pool's nodes are expected to have such a taint: four times as long for each in a row, up to the second.
const TAINT_MEMORY: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(3600));

/// What a claim waits for: a condition's reason and message.
type Obstacle = (&'static str, String);

pub async fn step(
    leader: &Leader,
    provider: &Provider,
    claim: Arc<NodeClaim>,
    node: Option<Arc<Node>>,
    turn: Turn,
) -> Result<Next> {
    let namesakes = leader.mirror.read().nodes_with(&claim.status.provider_id).count();
    let node = match node {
        Some(node) if namesakes == 1 || *node.name == claim.status.node_name => node,
        Some(_) => {
            return wait(
                leader,
                claim,
                None,
                ("MultipleNodesFound", "Several Nodes have this provider ID".into()),
                turn,
            )
            .await;
        }
        None => {
            return wait(leader, claim, None, ("NodeNotFound", "Its Node has not joined the cluster".into()), turn)
                .await;
        }
    };

    let mut claim = claim;
    if !node.is_registered() {
        claim = match run_hook(leader, provider, claim.clone(), &node).await {
            Err(error @ Error::Provider { .. }) => {
                let next = wait(leader, claim, None, ("RegistrationHookPending", error.to_string()), turn).await?;
                return Ok(next.or_sooner(Next::After(REPORT_AFTER)));
            }
            hooked => hooked?,
        };
    }
    let holds =
        node.has_taint(&Taint::unregistered()) && !node.is_registered() && leader.steering.should_hold(leader, &claim);
    let mut updated = update_node(leader, &claim, &node, holds).await;
    // Steering is only a hint, and a policy may forbid its taint or cordon.
    if let Some(error) = updated.as_ref().err().filter(|error| holds && error.is_refusal()) {
        leader.events.warning(claim.as_ref(), "SteeringRefused", &format!("Its pods are not steered to it: {error}"));
        updated = update_node(leader, &claim, &node, false).await;
    }
    match updated {
        Ok(None) => {}
        Ok(Some(obstacle)) => return wait(leader, claim, Some(&node), obstacle, turn).await,
        Err(error @ Error::Kubernetes { .. }) if error.is_refusal() || turn.failures >= 2 => {
            let (registered, obstacle) =
                (Some(&*node).filter(|it| it.is_registered()), (UPDATE_REFUSED, error.to_string()));
            return Ok(wait(leader, claim, registered, obstacle, turn).await?.or_sooner(Next::After(REPORT_AFTER)));
        }
        Err(error) => return Err(error),
    }

    let claim = reread(leader, &claim)?;
    let mut edit = Edit::new(&claim.status.conditions, claim.generation);
    READY_DEPENDS_ON.iter().for_each(|kind| edit.succeed(kind));
    edit.sum_up(&READY_DEPENDS_ON);
    repair::check_consistency(leader, &claim, &node, &mut edit);
    let status = json!({"nodeName": *node.name, "conditions": edit.to_json()});
    leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await?;
    leader.health.initialized(leader, &claim);
    if !node.taints.iter().any(|taint| claim.is_undeclared_taint(taint)) {
        claim
            .pool()
            .inspect(|pool| leader.mirror.update(|state| state.remove(Kind::ObservedTaints, &Key::from(*pool))));
    }
    leader.moves.wake_waiting(leader);
    tracing::debug!("initialized");
    Ok(Next::WhenWoken)
}

/// Registers the node if it is not, and initialises it unless something stands in the way.
async fn update_node(leader: &Leader, claim: &NodeClaim, node: &Arc<Node>, holds: bool) -> Result<Option<Obstacle>> {
    let mut patch = NodePatch::new(node);
    if !node.is_registered() {
        register(leader, claim, node, &mut patch);
    }
    let obstacle = {
        let state = leader.mirror.read();
        if holds {
            let labels = node.labels.clone().into_iter().chain(claim.labels.clone()).collect();
            patch.hold(keeps_daemon_out(&state, &node.name, &labels, patch.taints()));
        }
        obstacle(claim, node, patch.taints(), &awaited_shapes(leader, &state, claim)).filter(|_| !node.is_initialized())
    };
    if obstacle.is_none() {
        patch.label(keys::INITIALIZED, "true");
    }
    patch.send(&leader.nodes).await.map(|()| obstacle)
}

/// Those of the pods that are meant for a claim, and of the buffers whose room it is to hold.
pub(super) fn awaited_shapes(leader: &Leader, state: &State, claim: &NodeClaim) -> Vec<Arc<PodShape>> {
    let buffers = state.cluster.headroom.values().filter(|room| room.seats.contains(&claim.name));
    let pods = leader.nominations.meant_for(state, claim).into_iter().map(|pod| pod.shape.clone());
    pods.chain(buffers.map(|room| room.shape.clone())).collect()
}

async fn run_hook(leader: &Leader, provider: &Provider, claim: Arc<NodeClaim>, node: &Node) -> Result<Arc<NodeClaim>> {
    if !provider.handshake().is_some_and(|handshake| handshake.can(Capability::Register)) {
        return Ok(claim);
    }
    leader.term.check()?;
    let request = RegisterInstanceRequest {
        claim: Some(claim.as_ref().into()),
        provider_id: claim.status.provider_id.clone(),
        node_name: node.name.to_string(),
    };
    let added = provider
        .client()
        .register_instance(request)
        .await
        .map_err(Error::provider("register an instance"))?
        .into_inner();
    let is_new = |old: &tenon_model::Labels, new: &tenon_model::Labels| {
        new.iter().any(|(key, value)| old.get(key) != Some(value))
    };
    if is_new(&claim.labels, &added.labels) || is_new(&claim.annotations, &added.annotations) {
        let patch = json!({"metadata": {"labels": added.labels, "annotations": added.annotations}});
        leader.claims.patch(&Object::NodeClaim(claim.clone()), Guard::Same, patch).await?;
    }
    reread(leader, &claim)
}

fn register(leader: &Leader, claim: &NodeClaim, node: &Node, patch: &mut NodePatch) {
    for (key, value) in &claim.labels {
        patch.label(key, value);
    }
    for (key, value) in claim.annotations.iter().filter(|(key, _)| !key.starts_with("tenon.dev/")) {
        patch.annotate(key, value);
    }
    if node.labels.get(keys::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true") {
        for taint in claim.spec.taints.iter().chain(&claim.spec.startup_taints) {
            patch.taint(taint);
        }
    }
    if !node.has_taint(&Taint::unregistered()) {
        let message = "The Node joined without the karpenter.sh/unregistered taint, so pods could land before its labels and taints";
        leader.events.warning(claim, "UnregisteredTaintMissing", message);
    }
    patch.untaint(&Taint::unregistered()).label(keys::REGISTERED, "true").finalizer(true).own(owner_reference(
        "NodeClaim",
        &claim.name,
        &claim.uid,
    ));
}

/// The first thing that keeps a registered node from being initialised.
pub(super) fn obstacle(
    claim: &NodeClaim,
    node: &Node,
    taints: &[Taint],
    waiting: &[Arc<PodShape>],
) -> Option<Obstacle> {
    if !node.ready {
        return Some(("NodeNotReady", "Its Node is not Ready".into()));
    }
    if let Some(taint) = taints.iter().find(|taint| claim.is_startup_taint(taint)) {
        let reason = if taint.is_ephemeral() { "KnownEphemeralTaintsExist" } else { "StartupTaintsExist" };
        return Some((reason, format!("Its Node still has the taint {taint}")));
    }
    if let Some((name, _)) = claim.requests.iter().find(|(name, amount)| *amount > 0 && node.allocatable.get(name) == 0)
    {
        return Some(("ResourceNotRegistered", format!("Its Node does not advertise {name}")));
    }
    let bars = |taint: &&Taint| claim.is_boot_taint(taint) && waiting.iter().any(|shape| shape.is_barred_by(taint));
    let taint = taints.iter().find(bars)?;
    Some((
        UNDECLARED_TAINT,
        format!("Its Node has the taint {taint}, which is in neither the pool's taints nor its startupTaints"),
    ))
}

/// Reports what the claim waits for, and replaces it once its time is up. `node` is set once it is registered.
async fn wait(
    leader: &Leader,
    claim: Arc<NodeClaim>,
    node: Option<&Node>,
    obstacle: Obstacle,
    turn: Turn,
) -> Result<Next> {
    let claim = reread(leader, &claim)?;
    let (reason, message) = obstacle;
    let pool = leader.mirror.read().pool_of(&claim);
    let is_outdated = pool.is_some_and(|it| it.settings.get(keys::POOL_HASH) != claim.annotations.get(keys::POOL_HASH));
    // The edit may be what mends it.
    if reason == UNDECLARED_TAINT && is_outdated {
        return delete(leader, &claim, "drifted").await.map(|_| Next::WhenWoken);
    }
    let settings = &leader.settings;
    let launched = claim.status.conditions.true_since(LAUNCHED).unwrap_or(claim.created);
    let (since, timeout) = match node {
        None => (launched, settings.registration_timeout),
        Some(node) if reason == UNDECLARED_TAINT => {
            (node.created, settings.initialization_timeout.min(UNDECLARED_TAINT_TIMEOUT))
        }
        Some(node) => (node.created, settings.initialization_timeout),
    };
    let Some(left) = remaining(since, timeout) else {
        return time_out(leader, &claim, node, reason, &format!("{message} after {}", duration::format(timeout))).await;
    };
    if !turn.timed_out {
        return Ok(Next::After(left.min(REPORT_AFTER)));
    }

    if [UNDECLARED_TAINT, UPDATE_REFUSED].contains(&reason) {
        let message = format!("Waiting up to {} for nodeclaim/{}. {message}", duration::format(timeout), claim.name);
        leader.events.warning(claim.as_ref(), reason, &message);
        warn_pods(leader, &claim, reason, &message);
    }
    let mut edit = Edit::new(&claim.status.conditions, claim.generation);
    edit.succeed(LAUNCHED);
    if node.is_some() {
        edit.succeed(REGISTERED);
    }
    edit.set(if node.is_some() { INITIALIZED } else { REGISTERED }, Status::Unknown, reason, &message);
    edit.sum_up(&READY_DEPENDS_ON);
    if edit.is_changed() {
        let status = json!({"nodeName": node.map(|node| &*node.name), "conditions": edit.to_json()});
        leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await?;
    }
    Ok(Next::After(left.min(REREAD_INTERVAL * 6)))
}

async fn time_out(
    leader: &Leader,
    claim: &Arc<NodeClaim>,
    node: Option<&Node>,
    reason: &str,
    message: &str,
) -> Result<Next> {
    let before = leader.mirror.read().node_of(claim);
    read_booting_nodes(leader).await?;
    let pool = {
        let state = leader.mirror.read();
        if state.node_of(claim) != before {
            return Err(Error::Stale(format!("the Node of {}", claim.name)));
        }
        // A node that does useful work, and that no pod waits for, is better than none.
        let in_use = before.is_some_and(|node| state.pods_on(&node.name).any(|pod| pod.is_reschedulable()));
        if in_use && leader.nominations.waiting_for(&state, claim).is_empty() {
            return Ok(Next::After(REREAD_INTERVAL * 6));
        }
        state.pool_of(claim)
    };
    let (event, metric) = match node {
        None => ("RegistrationTimedOut", "registration_timeout"),
        Some(_) => ("InitializationTimedOut", "initialization_timeout"),
    };
    let message = format!("nodeclaim/{} ({}) failed. {message}", claim.name, claim.status.provider_id);
    warn_pods(leader, claim, event, &format!("Tenon looks for another machine, because {message}"));
    match (pool, node) {
        // Pods that tolerate the taint can still use the pool.
        (Some(pool), Some(node)) if reason == UNDECLARED_TAINT => {
            leader.mirror.update(|state| learn_taints(state, &pool, claim, node, Timestamp::now()));
            leader.events.warning(pool.as_ref(), reason, &message);
        }
        (pool, _) => pool.iter().for_each(|pool| leader.health.boot_failed(leader, pool, &message)),
    }
    if delete(leader, claim, metric).await? {
        leader.events.warning(claim.as_ref(), event, &message);
    }
    Ok(Next::WhenWoken)
}

fn learn_taints(state: &mut State, pool: &NodePool, claim: &NodeClaim, node: &Node, now: Timestamp) {
    // The nodes of one batch fail together, and count once.
    if state.cluster.undeclared_taints(pool, now).is_some() {
        return;
    }
    let template = state.cluster.template_of(pool);
    let count =
        state.cluster.observed_taints.get(&pool.name).filter(|it| it.template == template).map_or(0, |it| it.count);
    let until = duration::after(now, TAINT_MEMORY.0.saturating_mul(4u32.saturating_pow(count)).min(TAINT_MEMORY.1));
    let taints = node.taints.iter().filter(|taint| claim.is_undeclared_taint(taint)).cloned().collect();
    let observed = ObservedTaints { pool: pool.name.clone(), template, taints, until, count: count.saturating_add(1) };
    state.insert(Object::ObservedTaints(observed.into()));
}

/// Makes up for lost Node events. A Node cannot be asked for by provider ID, so this lists all that are not initialised.
pub async fn reread_booting_nodes(leader: Arc<Leader>) {
    loop {
        let start = Instant::now();
        let booting = |claim: &Arc<NodeClaim>| claim.is_launched() && !claim.is_initialized();
        let wanted = leader.mirror.read().cluster.claims.values().any(booting);
        if wanted && let Err(error) = read_booting_nodes(&leader).await {
            tracing::warn!(%error, "cannot read the booting nodes");
        }
        sleep((start.elapsed() * 10).clamp(REREAD_INTERVAL, REREAD_INTERVAL * 3)).await;
    }
}

async fn read_booting_nodes(leader: &Leader) -> Result<()> {
    // Absence from this list may only mean that a node has been initialised, so nothing is forgotten.
    leader.nodes.list_some(ListParams::default().labels(&format!("!{}", keys::INITIALIZED)), |_| vec![]).await
}
