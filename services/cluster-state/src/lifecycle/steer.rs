//! Steering: getting kube-scheduler to place pods as planned.
//!
//! A new node is cordoned when it registers, which lets its DaemonSets start and keeps other pods off. When its last
//! other gate opens, its pods get a `nominatedNodeName` and the cordon is lifted. Nodes that open together go as one
//! wave, because kube-scheduler retries every pending pod at each uncordon and clears the hints of those that fail.
//! All of this is a hint: if it fails, pods land elsewhere and the next plan deals with the rest.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1;
use kube::Client;
use serde_json::json;
use tenon_model::{Key, Node, NodeClaim, Object, Pod};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::NodePatch;
use super::hints::{Open, hints};
use super::join::obstacle;
use crate::error::{Error, retry_stale};
use crate::leader::Leader;
use crate::mirror::{Guard, Mirror, State, Store};

/// A wave goes once no node has joined it for this long, or when its hints need all the time that is left.
const GATHER: Duration = Duration::from_millis(1500);
const TIME_PER_HINT: Duration = Duration::from_millis(3);
/// When hints stop, counted from the opening of a wave's first node. It leaves time to lift the cordons within five seconds.
const HINT_DEADLINE: Duration = Duration::from_millis(4200);
/// How long a round of hints must stand, and how many rounds there may be.
const SETTLE: Duration = Duration::from_millis(200);
const MOST_ROUNDS: usize = 8;
const POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_secs(10);
const CONCURRENCY: usize = 32;

pub struct Steering {
    pods: Store<v1::Pod>,
    nodes: Store<v1::Node>,
    bell: Notify,
}

impl Steering {
    pub fn new(client: &Client, mirror: &Arc<Mirror>) -> Self {
        Self { pods: Store::new(client, mirror), nodes: Store::new(client, mirror), bell: Notify::new() }
    }

    pub fn wake(&self) {
        self.bell.notify_one();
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
    let mut open_since: HashMap<Key, Instant> = HashMap::new();
    let mut look = || {
        let (open, more_to_come) = survey(&leader, &leader.mirror.read());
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
                let mut releasing = pin!(release(&leader, wave, first + HINT_DEADLINE));
                while timeout(POLL, &mut releasing).await.is_err() {
                    look();
                }
                continue;
            }
        }
        sleep(POLL).await;
    }
}

fn hinting_time(wave: &[Open]) -> Duration {
    POLL * 3 + TIME_PER_HINT * wave.iter().map(|open| open.pods.len() as u32).sum::<u32>()
}

/// The held nodes that are open, and whether other nodes are still on their way.
fn survey(leader: &Leader, state: &State) -> (Vec<Open>, bool) {
    let mut open = vec![];
    let mut more_to_come = false;
    for node in state.cluster.nodes.values().filter(|node| node.held) {
        let claim = state.claim_with(&node.provider_id).filter(|_| leader.settings.steering);
        let mut pods = claim.as_ref().map(|claim| leader.nominations.waiting_for(state, claim)).unwrap_or_default();
        if claim.as_ref().is_none_or(|claim| is_open(state, claim, node, &pods)) {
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

/// Whether only our cordon keeps some pod off the node. A pod that tolerates the boot taints may be the one to remove them.
fn is_open(state: &State, claim: &NodeClaim, node: &Node, waiting: &[Arc<Pod>]) -> bool {
    let gates: Vec<_> = node.taints.iter().filter(|taint| claim.is_boot_taint(taint)).collect();
    let impatient = |shape: &Arc<tenon_model::PodShape>| {
        !gates.iter().any(|taint| shape.is_barred_by(taint)) && shape.selects(&node.name, &node.labels)
    };
    node.is_initialized()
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
    let nodes = &leader.steering.nodes;
    let hints = hints(&leader.mirror.read(), &wave);
    let complete = timeout_at(deadline, hint(leader, &hints)).await.is_ok();
    tracing::debug!(nodes = wave.len(), hints = hints.len(), complete, "releasing a wave");

    if !hints.is_empty() {
        leader.work.let_pods_land();
    }
    let lift = async |name: &Key| {
        let lifted = retry_stale(|| async {
            let Some(node) = leader.mirror.read().node(name) else { return Ok(()) };
            NodePatch::new(&node).release().send(nodes).await
        });
        if let Err(error) = lifted.await {
            tracing::warn!(%error, node = %name, "cannot lift a cordon yet");
            sleep(GATHER).await;
        }
    };
    let lifts: Vec<_> = wave.iter().map(|open| lift(&open.node.name)).collect();
    futures::stream::iter(lifts).buffer_unordered(CONCURRENCY).count().await;
}
