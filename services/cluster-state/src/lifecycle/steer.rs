//! Steering: getting kube-scheduler to place pods as planned.
//!
//! A new node is [held](super::hold) when it registers, which keeps pods off. When its last other gate opens, its pods
//! get a `nominatedNodeName` and the hold is lifted. Nodes that open together go as one wave, because kube-scheduler
//! retries every pending pod each time that one opens, and clears the hints of those that fail.
//! All of this is a hint: if it fails, pods land elsewhere and the next plan deals with the rest.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::Client;
use serde_json::json;
use tenon_model::{Key, Node, NodeClaim, Object, Pod, PodShape};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::NodePatch;
use super::hints::{Open, hints};
use super::hold::{groups_on_their_way, keeps_daemon_out, waits_for_groups};
use super::join::{awaited_shapes, obstacle};
use crate::error::{Error, retry_stale};
use crate::leader::Leader;
use crate::mirror::{Guard, Mirror, State, Store};

/// A wave goes once no node has joined it for this long, or when its hints need all the time that is left.
const GATHER: Duration = Duration::from_millis(1500);
const TIME_PER_HINT: Duration = Duration::from_millis(3);
/// When hints stop, counted from the opening of a wave's first node. It leaves time to lift the holds within five seconds.
const HINT_DEADLINE: Duration = Duration::from_millis(4200);
/// How long a round of hints must stand, and how many rounds there may be.
const SETTLE: Duration = Duration::from_millis(200);
const MOST_ROUNDS: usize = 8;
const POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(2);
/// How long a node that is not open stays cordoned for a DaemonSet, before it is let go unsteered.
const LONGEST_CORDON: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 32;

pub struct Steering {
    pods: Store<v1::Pod>,
    nodes: Store<v1::Node>,
    bell: Notify,
    daemon_bell: Notify,
}

impl Steering {
    pub fn new(client: &Client, mirror: &Arc<Mirror>) -> Self {
        let (bell, daemon_bell) = Default::default();
        Self { pods: Store::new(client, mirror), nodes: Store::new(client, mirror), bell, daemon_bell }
    }

    pub fn wake(&self) {
        self.bell.notify_one();
        self.daemon_bell.notify_one();
    }

    /// Steering cannot matter when all pending pods are alike.
    pub fn should_hold(&self, leader: &Leader, claim: &NodeClaim) -> bool {
        let state = leader.mirror.read();
        leader.settings.steering
            && state.pending_shapes().len() > 1
            && !leader.nominations.waiting_for(&state, claim).is_empty()
    }
}

pub async fn steer(leader: Arc<Leader>) {
    tokio::join!(release_waves(&leader), admit_daemons(&leader));
}

async fn release_waves(leader: &Leader) {
    let mut open_since: HashMap<Key, Instant> = HashMap::new();
    let mut look = || {
        let (open, more_to_come) = survey(leader, &leader.mirror.read());
        let since = |node: &Node| (node.name.clone(), open_since.get(&node.name).copied().unwrap_or_else(Instant::now));
        open_since = open.iter().map(|open| since(&open.node)).collect();
        (open, more_to_come, open_since.values().copied().min().zip(open_since.values().copied().max()))
    };
    loop {
        match look() {
            (.., None) => drop(timeout(IDLE_POLL, leader.steering.bell.notified()).await),
            (wave, true, Some((first, last)))
                if last.elapsed() < GATHER && first.elapsed() + hinting_time(&wave) < HINT_DEADLINE => {}
            (wave, _, Some((first, _))) => {
                // The five seconds of a node that opens meanwhile run from then, not from the end of this wave.
                let mut releasing = pin!(release(leader, wave, first + HINT_DEADLINE));
                while timeout(POLL, &mut releasing).await.is_err() {
                    look();
                }
                continue;
            }
        }
        sleep(POLL).await;
    }
}

/// Swaps a held node's taint for a cordon while a DaemonSet needs in, and back if the node has longer to wait.
async fn admit_daemons(leader: &Leader) {
    let mut cordoned: HashMap<Key, Instant> = HashMap::new();
    loop {
        let held: Vec<_> = leader.mirror.read().cluster.nodes.values().filter(|it| it.is_steered()).cloned().collect();
        let since =
            |node: &Arc<Node>| (node.name.clone(), cordoned.get(&node.name).copied().unwrap_or_else(Instant::now));
        cordoned = held.iter().filter(|node| node.held).map(since).collect();
        let (cordoned, is_idle) = (&cordoned, held.is_empty());
        let swaps = futures::stream::iter(held).for_each_concurrent(CONCURRENCY, |node| async move {
            let needs_in = keeps_daemon_out(&leader.mirror.read(), &node.name, &node.labels, &node.taints);
            let mut patch = NodePatch::new(&node);
            match cordoned.get(&node.name) {
                None if needs_in => patch.hold(true),
                Some(since) if since.elapsed() > LONGEST_CORDON && needs_in => patch.release(),
                Some(since) if since.elapsed() > LONGEST_CORDON => patch.hold(false),
                _ => return,
            };
            if patch.send(&leader.steering.nodes).await.is_err_and(|error| error.is_refusal()) {
                lift(leader, &node.name).await;
            }
        });
        swaps.await;
        if is_idle {
            let _ = timeout(IDLE_POLL, leader.steering.daemon_bell.notified()).await;
        }
        sleep(POLL * 2).await;
    }
}

fn hinting_time(wave: &[Open]) -> Duration {
    POLL * 3 + TIME_PER_HINT * wave.iter().map(|open| open.pods.len() as u32).sum::<u32>()
}

/// The held nodes that are open, and whether other nodes are still on their way.
fn survey(leader: &Leader, state: &State) -> (Vec<Open>, bool) {
    let mut open = vec![];
    let mut more_to_come = false;
    let (groups, now) = (groups_on_their_way(state), Timestamp::now());
    for node in state.cluster.nodes.values().filter(|node| node.is_steered()) {
        let claim = state.claim_with(&node.provider_id).filter(|_| leader.settings.steering);
        let mut pods = claim.as_ref().map(|claim| leader.nominations.waiting_for(state, claim)).unwrap_or_default();
        if claim.as_ref().is_none_or(|it| {
            is_open(state, it, node, &awaited_shapes(leader, state, it)) && !waits_for_groups(state, it, &groups, now)
        }) {
            let planned =
                claim.iter().flat_map(|claim| claim.planned_pods()).filter_map(|key| state.cluster.pods.get(key));
            pods.extend(planned.filter(|pod| pod.node_name.is_some()).cloned());
            open.push(Open { node: node.clone(), pods });
        }
    }
    if !open.is_empty() {
        more_to_come = state.cluster.claims.values().any(|claim| !claim.is_initialized() && !claim.is_leaving());
    }
    (open, more_to_come)
}

/// Whether only our hold keeps some pod off the node. A pod that tolerates the boot taints may be the one to remove them.
fn is_open(state: &State, claim: &NodeClaim, node: &Node, waiting: &[Arc<PodShape>]) -> bool {
    let gates: Vec<_> = node.taints.iter().filter(|taint| claim.is_boot_taint(taint)).collect();
    let impatient = |shape: &Arc<PodShape>| {
        !gates.iter().any(|taint| shape.is_barred_by(taint)) && shape.selects(&node.name, &node.labels)
    };
    claim.is_leaving()
        || node.is_initialized()
        || obstacle(claim, node, &node.taints, waiting).is_none()
        || state.pending_shapes().any(impatient)
}

/// The change that opens a node also makes kube-scheduler try every pending pod again, and each attempt clears a hint or
/// makes its write stale. So hints are given until they stay.
async fn hint(leader: &Leader, hints: &[(Arc<Pod>, Key)]) {
    // The field is kube-scheduler's own, so it is set only where it is empty.
    let unsteered = |pod: &Pod| {
        let current = leader.mirror.read().cluster.pods.get(&pod.key).cloned();
        current.filter(|pod| pod.is_waiting() && pod.nominated_node_name.is_none())
    };
    let write = async |(pod, node): &(Arc<Pod>, Key)| {
        let Some(pod) = unsteered(pod).map(Object::Pod) else { return false };
        match leader.steering.pods.patch_status(&pod, Guard::Unchanged, json!({"nominatedNodeName": **node})).await {
            Ok(()) | Err(Error::Stale(_)) => true,
            Err(error) => {
                tracing::debug!(%error, "a pod goes unsteered");
                false
            }
        }
    };
    for _ in 0..MOST_ROUNDS {
        let writes: Vec<_> = hints.iter().map(&write).collect();
        let written: Vec<_> = futures::stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
        if !written.contains(&true) {
            return;
        }
        sleep(SETTLE).await;
    }
}

async fn release(leader: &Leader, wave: Vec<Open>, deadline: Instant) {
    let hints = hints(&leader.mirror.read(), &wave);
    let complete = timeout_at(deadline, hint(leader, &hints)).await.is_ok();
    tracing::debug!(nodes = wave.len(), hints = hints.len(), complete, "releasing a wave");

    if !hints.is_empty() {
        leader.work.let_pods_land();
    }
    let lifts: Vec<_> = wave.iter().map(|open| lift(leader, &open.node.name)).collect();
    futures::stream::iter(lifts).buffer_unordered(CONCURRENCY).count().await;
}

async fn lift(leader: &Leader, name: &Key) {
    let lifted = retry_stale(|| async {
        let Some(node) = leader.mirror.read().node(name) else { return Ok(()) };
        NodePatch::new(&node).release().send(&leader.steering.nodes).await
    });
    if let Err(error) = lifted.await {
        let node = leader.mirror.read().node(name);
        let message = format!("Its steering hold cannot be lifted, and keeps pods off: {error}");
        node.inspect(|node| leader.events.warning(node.as_ref(), "ReconcileFailed", &message));
        sleep(GATHER).await;
    }
}
