//! From a launched machine to a usable node: registration, initialisation, and their deadlines.

use std::sync::Arc;
use std::time::Duration;

use kube::api::ListParams;
use serde_json::json;
use tenon_model::conditions::{INITIALIZED, LAUNCHED, REGISTERED};
use tenon_model::{Node, NodeClaim, Object, Pod, Status, Taint, duration, keys};
use tenon_proto::provider::v1::{Capability, RegisterInstanceRequest};
use tokio::time::{Instant, sleep};

use super::{NodePatch, delete, remaining, repair, reread, warn_pods};
use crate::actors::{Next, Turn};
use crate::conditions::Edit;
use crate::error::{Error, Result};
use crate::leader::Leader;
use crate::manifest::owner_reference;
use crate::mirror::Guard;
use crate::provider::Provider;

pub(super) const READY_DEPENDS_ON: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];

/// A stage is written to the claim only once it has lasted this long: most are over sooner, and writes are dear.
const REPORT_AFTER: Duration = Duration::from_secs(5);
/// How long a taint that the pool does not declare may keep the claim's pods off.
const UNDECLARED_TAINT_TIMEOUT: Duration = Duration::from_secs(300);
const REREAD_INTERVAL: Duration = Duration::from_secs(10);
const UNDECLARED_TAINT: &str = "UndeclaredTaintExists";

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
    let mut patch = NodePatch::new(&node);
    if !node.is_registered() {
        claim = match run_hook(leader, provider, claim.clone(), &node).await {
            Err(error @ Error::Provider { .. }) => {
                let next = wait(leader, claim, None, ("RegistrationHookPending", error.to_string()), turn).await?;
                return Ok(next.or_sooner(Next::After(REPORT_AFTER)));
            }
            hooked => hooked?,
        };
        register(leader, &claim, &node, &mut patch);
    }
    let waiting = leader.nominations.waiting_for(&leader.mirror.read(), &claim);
    let obstacle = obstacle(&claim, &node, patch.taints(), &waiting).filter(|_| !node.is_initialized());
    if let Some(obstacle) = obstacle {
        patch.send(&leader.nodes).await?;
        return wait(leader, claim, Some(&node), obstacle, turn).await;
    }

    patch.label(keys::INITIALIZED, "true").send(&leader.nodes).await?;
    let claim = reread(leader, &claim)?;
    let mut edit = Edit::new(&claim.status.conditions, claim.generation);
    READY_DEPENDS_ON.iter().for_each(|kind| edit.succeed(kind));
    edit.sum_up(&READY_DEPENDS_ON);
    repair::check_consistency(leader, &claim, &node, &mut edit);
    let status = json!({"nodeName": *node.name, "conditions": edit.to_json()});
    leader.claims.patch_status(&Object::NodeClaim(claim.clone()), Guard::Unchanged, status).await?;
    leader.health.initialized(leader, &claim);
    leader.moves.wake_waiting(leader);
    tracing::debug!("initialized");
    Ok(Next::WhenWoken)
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
    } else if leader.steering.should_hold(leader, claim) {
        patch.hold();
    }
    patch.untaint(&Taint::unregistered()).label(keys::REGISTERED, "true").finalizer(true).own(owner_reference(
        "NodeClaim",
        &claim.name,
        &claim.uid,
    ));
}

/// The first thing that keeps a registered node from being initialised.
pub(super) fn obstacle(claim: &NodeClaim, node: &Node, taints: &[Taint], waiting: &[Arc<Pod>]) -> Option<Obstacle> {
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
    let bars = |taint: &&Taint| claim.is_boot_taint(taint) && waiting.iter().any(|pod| pod.shape.is_barred_by(taint));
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
        return time_out(leader, &claim, node, &format!("{message} after {}", duration::format(timeout))).await;
    };
    if !turn.timed_out {
        return Ok(Next::After(left.min(REPORT_AFTER)));
    }

    if reason == UNDECLARED_TAINT {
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

async fn time_out(leader: &Leader, claim: &Arc<NodeClaim>, node: Option<&Node>, message: &str) -> Result<Next> {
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
    pool.iter().for_each(|pool| leader.health.boot_failed(leader, pool, &message));
    if delete(leader, claim, metric).await? {
        leader.events.warning(claim.as_ref(), event, &message);
    }
    Ok(Next::WhenWoken)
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
