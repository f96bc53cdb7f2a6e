//! For how long plans have had a workload's pending pods on nodes that are open to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::conditions::INITIALIZED;
use tenon_model::duration::between;
use tenon_model::timeouts::{PROVISION_RETRY, REJECTION, REJECTION_ON_NEW_NODE};
use tenon_model::{Key, Node, NodeClaim, Plan, Pod, PodRef, PodShape, matches};

use crate::state::State;

const PATIENCE_PER_POD: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Planned {
    made: Timestamp,
    plan: Arc<Plan>,
    stranded: BTreeSet<Key>,
    /// By workload and node: since when.
    clocks: BTreeMap<(Key, Key), Timestamp>,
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

impl Planned {
    pub fn replace(&mut self, plan: Arc<Plan>, now: Timestamp) {
        self.stranded = plan.unschedulable.iter().flat_map(|group| &group.pods).map(|pod| pod.key.clone()).collect();
        (self.plan, self.made) = (plan, now);
    }

    /// The pods that the last plan had no node for.
    pub fn stranded(&self) -> &BTreeSet<Key> {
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
        let mut coming: Vec<_> = self
            .plan
            .launches
            .iter()
            .flat_map(|launch| &launch.pods)
            .filter_map(pending)
            .map(|pod| &pod.shape)
            .collect();
        let mut placed = BTreeMap::<(Key, Key), (Arc<Node>, Option<Arc<NodeClaim>>, Vec<Arc<Pod>>)>::new();
        let mut count = 0;
        for placement in &self.plan.placements {
            let claim = placement.claim.as_ref().and_then(|name| state.claim(name));
            let node = placement.node.as_ref().and_then(|name| state.node(name));
            let node = node.or_else(|| state.node_of(claim.as_ref()?));
            for pod in placement.pods.iter().filter_map(pending) {
                count += 1;
                match node.as_ref().filter(|node| is_open(state, node, claim.as_deref(), pod)) {
                    Some(node) => {
                        let place = placed.entry((pod.workload().into(), node.name.clone()));
                        place.or_insert_with(|| (node.clone(), claim.clone(), vec![])).2.push(pod.clone());
                    }
                    None => coming.push(&pod.shape),
                }
            }
        }
        coming.sort_by_key(|shape| Arc::as_ptr(shape));
        coming.dedup_by_key(|shape| Arc::as_ptr(shape));
        placed.retain(|_, (.., pods)| !coming.iter().any(|other| depends_on(&pods[0].shape, other)));
        self.clocks.retain(|place, _| placed.contains_key(place));

        let patience = REJECTION + PATIENCE_PER_POD * count;
        let mut complaints: Vec<Complaint> = vec![];
        for (place, (node, claim, pods)) in placed {
            let since = *self.clocks.entry(place.clone()).or_insert(now);
            let initialized = claim.as_ref().and_then(|claim| claim.status.conditions.true_since(INITIALIZED));
            let promised = initialized.is_some_and(|time| between(time, now) < REJECTION_ON_NEW_NODE)
                && minds_others(&pods[0].shape);
            // A later plan must still have the pod there.
            if promised || between(since, now) < patience || between(since, self.made) < PROVISION_RETRY {
                continue;
            }
            match complaints.last_mut().filter(|last| last.workload == place.0) {
                Some(complaint) => {
                    complaint.pods.extend(pods);
                    complaint.nodes.push((node, claim));
                    complaint.since = complaint.since.max(since);
                }
                None => complaints.push(Complaint { workload: place.0, pods, nodes: vec![(node, claim)], since }),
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
    // kube-scheduler has chosen, and waits for a volume to be made, for a device, or for those that it has preempted to go.
    let mut volumes = pod.volume_claims.iter().filter_map(|key| state.cluster.volume_claims.get(key));
    let under_way = volumes.any(|it| it.volume.is_none() && it.selected_node.is_some())
        || pod
            .claim_keys()
            .filter_map(|key| state.cluster.resource_claims.get(&key))
            .any(|it| it.reserved_for.contains(&pod.reference()))
        || pod.nominated_node_name.iter().any(|node| state.pods_on(node).any(|other| other.deleted.is_some()));
    // The plan may be older than the last verdict.
    let judged = state.cluster.rejection_of(pod).is_some_and(|rejection| {
        let pool = claim.and_then(NodeClaim::pool);
        rejection.covers(node, claim) || rejection.pools_closed_to(pod).iter().any(|closed| Some(&**closed) == pool)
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
