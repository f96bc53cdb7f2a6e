//! For how long plans have had a workload's pending pods on nodes that are open to them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::INITIALIZED;
use tenon_model::duration::between;
use tenon_model::{Key, Node, NodeClaim, Placement, Plan, Pod, PodRef, PodShape, matches};

use crate::mirror::State;

const PATIENCE: Duration = Duration::from_secs(30);
const PATIENCE_PER_POD: Duration = Duration::from_millis(10);
/// A plan this much later must still have the pod there.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// Plans leave a pod on the node that was bought for it for two minutes, without judging its spread or affinity again.
const PROMISE: Duration = Duration::from_secs(150);

#[derive(Default)]
pub struct Seats {
    made: Timestamp,
    placements: Vec<Placement>,
    launching: Vec<PodRef>,
    stranded: HashSet<Key>,
    /// By workload and node: since when.
    clocks: HashMap<(Key, Key), Timestamp>,
}

/// Pods of one workload that should have been bound by now.
pub struct Complaint {
    pub workload: Key,
    /// Never empty, nor is `nodes`.
    pub pods: Vec<Arc<Pod>>,
    pub nodes: Vec<(Arc<Node>, Option<Arc<NodeClaim>>)>,
    /// When the last of the nodes got its pods.
    pub since: Timestamp,
}

impl Seats {
    pub fn planned(&mut self, plan: &Plan, now: Timestamp) {
        self.made = now;
        self.placements.clone_from(&plan.placements);
        self.launching = plan.launches.iter().flat_map(|launch| &launch.pods).cloned().collect();
        self.stranded = plan.unschedulable.iter().flat_map(|group| &group.pods).map(|pod| pod.key.clone()).collect();
    }

    /// The pods that the last plan had no node for.
    pub fn stranded(&self) -> &HashSet<Key> {
        &self.stranded
    }

    pub fn are_watched(&self) -> bool {
        !self.clocks.is_empty()
    }

    /// A node that takes one replica has not refused the next yet.
    pub fn bound(&mut self, pod: &Pod) {
        if let Some(node) = pod.node_name.clone().filter(|_| self.are_watched()) {
            self.clocks.remove(&(pod.workload().into(), node));
        }
    }

    pub fn complaints(&mut self, state: &State, now: Timestamp) -> Vec<Complaint> {
        let pending = |pod: &PodRef| state.cluster.pods.get(&pod.key).filter(|it| it.uid == pod.uid && it.is_pending());
        let mut coming: Vec<_> = self.launching.iter().filter_map(pending).map(|pod| &pod.shape).collect();
        let mut seated = BTreeMap::<(Key, Key), (Arc<Node>, Option<Arc<NodeClaim>>, Vec<Arc<Pod>>)>::new();
        let mut count = 0;
        for placement in &self.placements {
            let claim = placement.claim.as_ref().and_then(|name| state.claim(name));
            let node = placement.node.as_ref().and_then(|name| state.node(name));
            let node = node.or_else(|| state.node_of(claim.as_ref()?));
            for pod in placement.pods.iter().filter_map(pending) {
                count += 1;
                match node.as_ref().filter(|node| is_open(state, node, claim.as_deref(), pod)) {
                    Some(node) => {
                        let seat = seated.entry((pod.workload().into(), node.name.clone()));
                        seat.or_insert_with(|| (node.clone(), claim.clone(), vec![])).2.push(pod.clone());
                    }
                    None => coming.push(&pod.shape),
                }
            }
        }
        coming.sort_by_key(|shape| Arc::as_ptr(shape));
        coming.dedup_by_key(|shape| Arc::as_ptr(shape));
        seated.retain(|_, (.., pods)| !coming.iter().any(|other| depends_on(&pods[0].shape, other)));
        self.clocks.retain(|seat, _| seated.contains_key(seat));

        let patience = PATIENCE + PATIENCE_PER_POD * count;
        let mut complaints: Vec<Complaint> = vec![];
        for (seat, (node, claim, pods)) in seated {
            let since = *self.clocks.entry(seat.clone()).or_insert(now);
            let initialized = claim.as_ref().and_then(|claim| claim.status.conditions.true_since(INITIALIZED));
            let promised = initialized.is_some_and(|time| between(time, now) < PROMISE) && minds_others(&pods[0].shape);
            if promised || between(since, now) < patience || between(since, self.made) < CONFIRMATION {
                continue;
            }
            match complaints.last_mut().filter(|last| last.workload == seat.0) {
                Some(complaint) => {
                    complaint.pods.extend(pods);
                    complaint.nodes.push((node, claim));
                    complaint.since = complaint.since.max(since);
                }
                None => complaints.push(Complaint { workload: seat.0, pods, nodes: vec![(node, claim)], since }),
            }
        }
        complaints
    }
}

/// Whether nothing that Tenon can see keeps a pod from being bound to a node this moment.
fn is_open(state: &State, node: &Node, claim: Option<&NodeClaim>, pod: &Pod) -> bool {
    let usable = node.ready
        && !node.cordoned
        && node.deleted.is_none()
        && claim.is_none_or(|claim| claim.is_initialized() && !claim.is_leaving());
    // kube-scheduler has chosen, and waits for a volume to be made or for those that it has preempted to go.
    let mut volumes = pod.volume_claims.iter().filter_map(|key| state.cluster.volume_claims.get(key));
    let under_way = volumes.any(|it| it.volume.is_none() && it.selected_node.is_some())
        || pod.nominated_node_name.iter().any(|node| state.pods_on(node).any(|other| other.deleted.is_some()));
    // The plan may be older than the last verdict.
    let judged = state.cluster.refusal_of(pod).is_some_and(|refusal| {
        let pool = claim.and_then(NodeClaim::pool);
        refusal.covers(node, claim) || refusal.pools_closed_to(pod).iter().any(|closed| Some(&**closed) == pool)
    });
    usable && !under_way && !judged && !node.taints.iter().any(|taint| pod.shape.is_barred_by(taint))
}

fn minds_others(shape: &PodShape) -> bool {
    !shape.affinity.is_empty() || shape.spread.iter().any(|spread| spread.required)
}

/// Whether a pod may have to wait until `other` is bound.
fn depends_on(shape: &PodShape, other: &PodShape) -> bool {
    let spreads = shape.spread.iter().filter(|spread| spread.required).map(|spread| &spread.selector);
    let selectors = spreads.chain(shape.affinity.iter().map(|term| &term.selector));
    selectors.flatten().any(|selector| matches(selector, &other.labels))
}
