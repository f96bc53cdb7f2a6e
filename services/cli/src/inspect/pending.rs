//! What a pod without a node is waiting for.

use std::collections::HashMap;

use tenon_k8s::records::{Group, PodReasons};
use tenon_model::{Cluster, NodeClaim, Pod};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Wait<'a> {
    Gated,
    /// A DaemonSet's pod, which has only one node to go to.
    OwnNode,
    /// This claim or node, which was not bought for it.
    Placed(&'a str),
    /// This claim.
    Bought(&'a str),
    NoNode(&'a Group),
    Untried,
    Unplanned,
}

/// The claims' annotations and the leader's reasons, by pod.
pub(super) struct Waits<'a> {
    bought: HashMap<&'a str, &'a NodeClaim>,
    placed: HashMap<&'a str, &'a Group>,
    unschedulable: HashMap<&'a str, &'a Group>,
}

pub(super) fn by_member(groups: &[Group]) -> HashMap<&str, &Group> {
    groups.iter().flat_map(|group| group.members.iter().map(move |member| (&**member, group))).collect()
}

impl<'a> Waits<'a> {
    pub(super) fn new(cluster: &'a Cluster, reasons: &'a PodReasons) -> Self {
        let mut claims: Vec<_> = cluster.claims.values().filter(|claim| !claim.is_leaving()).collect();
        claims.sort_by_key(|claim| claim.created);
        let bought = claims.into_iter().flat_map(|claim| claim.planned_pods().map(move |pod| (pod, &**claim)));
        Self {
            bought: bought.collect(),
            placed: by_member(&reasons.placed),
            unschedulable: by_member(&reasons.unschedulable),
        }
    }

    pub(super) fn of(&self, pod: &Pod) -> Wait<'a> {
        let key = &*pod.key;
        // A StatefulSet's pod has the name of an earlier one.
        let bought = self.bought.get(key).copied().filter(|claim| claim.created >= pod.created);
        match (bought, self.placed.get(key).copied(), self.unschedulable.get(key).copied()) {
            _ if pod.shape.gated => Wait::Gated,
            _ if pod.shape.belongs_to_node() => Wait::OwnNode,
            // The reasons lag behind the claims by some seconds.
            (Some(claim), None, _) if !claim.is_initialized() => Wait::Bought(&claim.name),
            (_, Some(host), _) => Wait::Placed(&host.text),
            (_, _, Some(group)) => Wait::NoNode(group),
            (Some(claim), ..) => Wait::Bought(&claim.name),
            _ if pod.unschedulable => Wait::Unplanned,
            _ => Wait::Untried,
        }
    }
}

impl<'a> Wait<'a> {
    /// The same for pods that wait for different nodes.
    pub(super) fn gist(self) -> &'a str {
        match self {
            Self::Gated => "a scheduling gate holds it back",
            Self::OwnNode => "a DaemonSet's pod, waiting for its own node",
            Self::Placed(_) => "fits a node that is there or on its way",
            Self::Bought(_) => "a node has been bought for it",
            Self::NoNode(group) => &group.text,
            Self::Untried => "kube-scheduler has not tried it yet",
            Self::Unplanned => "Tenon has not planned for it yet",
        }
    }
}
