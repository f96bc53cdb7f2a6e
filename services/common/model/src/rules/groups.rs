//! Pods that must share a node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Cluster, Key, Labels, Pod, PodShape, PodTerm, Replicas, Resources, Workload, duration, keys, matches};

/// Pods that were created this close together were meant to start together.
const SAME_BATCH: Duration = Duration::from_secs(30);
/// After this long a pod has settled in, and is not evicted for fellows that have yet to start.
const NEWLY_STARTED: Duration = Duration::from_secs(900);

impl PodShape {
    pub fn needs_company_on_node(&self) -> bool {
        self.affinity.iter().any(|term| term.topology_key == keys::HOSTNAME)
    }
}

impl Pod {
    /// Whether [`Cluster::tied_with`] may find others.
    pub fn may_be_tied(&self) -> bool {
        !self.volume_claims.is_empty() || self.lasting_claims().next().is_some() || self.shape.needs_company_on_node()
    }
}

/// Pods of which the first to be bound took a node with no room for the others, which may run nowhere else.
#[derive(Debug, Clone, PartialEq)]
pub struct SplitGroup<'a> {
    /// All on one node, and all free to be evicted.
    pub bound: Vec<&'a Arc<Pod>>,
    pub pending: Vec<&'a Arc<Pod>>,
}

impl Cluster {
    pub fn term_selects(&self, term: &PodTerm, shape: &PodShape) -> bool {
        let selected = |selector| match self.namespaces.get(shape.namespace.as_str()) {
            Some(namespace) => matches(selector, &namespace.labels),
            None => matches(selector, &Labels::from([("kubernetes.io/metadata.name".into(), shape.namespace.clone())])),
        };
        term.selector.as_deref().is_some_and(|selector| matches(selector, &shape.labels))
            && (term.namespaces.contains(&shape.namespace) || term.namespace_selector.as_deref().is_some_and(selected))
    }

    /// Whether `other` meets the required affinity of a pod. kube-scheduler asks one pod to match all the terms.
    pub fn is_company(&self, shape: &PodShape, other: &PodShape) -> bool {
        !shape.affinity.is_empty() && shape.affinity.iter().all(|term| self.term_selects(term, other))
    }

    /// The pods, `pod` among them, of which none can run elsewhere while another stays: by their affinity for each
    /// other, a volume that attaches to one node, or a ResourceClaim. `neighbours` are those of its node.
    pub fn tied_with<'a>(&'a self, pod: &'a Arc<Pod>, neighbours: &[&'a Arc<Pod>]) -> Vec<&'a Arc<Pod>> {
        let shares_volume = |a: &Pod, b: &Pod| self.single_node_claims(a).any(|key| b.volume_claims.contains(key));
        let shares_devices = |a: &Pod, b: &Pod| a.lasting_claims().any(|key| b.lasting_claims().any(|it| it == key));
        let follows = |a: &Pod, b: &Pod| a.shape.needs_company_on_node() && self.is_company(&a.shape, &b.shape);
        let is_tie = |a: &Pod, b: &Pod| {
            let elsewhere = |it: &Arc<Pod>| {
                it.is_active() && it.node_name.is_some() && it.node_name != a.node_name && follows(a, it)
            };
            shares_volume(a, b)
                || shares_devices(a, b)
                || (follows(a, b) && follows(b, a) && !self.pods_in(&a.shape.namespace).any(elsewhere))
        };
        let mut tied = vec![pod];
        let mut next = usize::from(!pod.may_be_tied());
        while let Some(&member) = tied.get(next) {
            for &other in neighbours.iter().filter(|it| it.is_active() && it.is_reschedulable()) {
                if !tied.iter().any(|known| known.key == other.key) && is_tie(member, other) {
                    tied.push(other);
                }
            }
            next += 1;
        }
        tied
    }

    /// The groups that can start only if their first pods are evicted again.
    pub fn split_groups(&self, now: Timestamp) -> Vec<SplitGroup<'_>> {
        let mut by_shape = BTreeMap::<_, Vec<_>>::new();
        for pod in self.pods.values().filter(|pod| pod.is_pending() && pod.shape.needs_company_on_node()) {
            let selectors: Vec<_> = pod.shape.affinity.iter().map(|term| &term.selector).collect();
            by_shape.entry((&pod.shape.namespace, selectors)).or_default().push(pod);
        }
        let mut groups = BTreeMap::<&Key, SplitGroup>::new();
        for pending in by_shape.into_values() {
            let shape = &pending[0].shape;
            let company = |it: &&Arc<Pod>| it.node_name.is_some() && !it.terminal && self.is_company(shape, &it.shape);
            let bound: Vec<_> = self.pods_in(&shape.namespace).filter(company).collect();
            if let Some(&first) = bound.first() {
                groups.entry(&first.key).or_insert(SplitGroup { bound, pending: vec![] }).pending.extend(pending);
            }
        }
        groups.into_values().filter(|group| self.may_start_over(group, now) && self.lacks_room(group)).collect()
    }

    fn may_start_over(&self, group: &SplitGroup, now: Timestamp) -> bool {
        let waiting_since = group.pending.iter().map(|pod| pod.created).min().unwrap_or(now);
        group.bound.iter().all(|pod| {
            let replicas = Workload::of(&pod.shape).map(|workload| Replicas::new(self, workload));
            pod.is_active()
                && pod.node_name == group.bound[0].node_name
                && waiting_since <= duration::after(pod.created, SAME_BATCH)
                && pod.started.is_none_or(|started| now < duration::after(started, NEWLY_STARTED))
                && replicas.is_some_and(|replicas| replicas.dead_end(pod).is_none())
                && self.move_blocker(pod, now).is_none()
        })
    }

    fn lacks_room(&self, group: &SplitGroup) -> bool {
        let name = &group.bound[0].node_name;
        let Some(node) = name.as_ref().and_then(|name| self.nodes.get(name)) else { return false };
        let mut free: Resources = node.allocatable.clone();
        let there = self.pods.values().filter(|pod| pod.node_name == *name && pod.is_active());
        there.for_each(|pod| free.subtract(&pod.shape.requests));
        !group.pending.iter().any(|pod| pod.shape.requests.fits_in(&free))
    }
}
