use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::conditions::INITIALIZED;
use crate::{Cluster, Key, Node, NodeClaim, NodeTerm, Pod};

/// kube-scheduler has left a workload's pods pending beside nodes that they seem to fit, so it has a rule that Tenon
/// cannot see.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulerRejection {
    /// As [`Pod::workload`] gives it.
    pub workload: Key,
    /// Some of the nodes that its pods were planned for.
    pub nodes: Vec<Key>,
    /// kube-scheduler looks at every node, so none that was there by this time counts for them either.
    pub before: Timestamp,
    /// The pools whose new nodes were refused too.
    pub pools: Vec<Key>,
    /// The one pod for which the last of `pools` may be tried again.
    pub probe: Option<Key>,
    /// When the next such pod is chosen.
    pub retry: Timestamp,
    /// What a new node should be like, to differ from those refused. Alternatives, and only a preference.
    pub elsewhere: Vec<NodeTerm>,
    /// kube-scheduler's own words.
    pub message: String,
}

impl SchedulerRejection {
    pub fn covers(&self, node: &Node, claim: Option<&NodeClaim>) -> bool {
        let since = claim.map_or(Some(node.created), |claim| claim.status.conditions.true_since(INITIALIZED));
        since.is_some_and(|since| since <= self.before) || self.nodes.contains(&node.name)
    }

    pub fn pools_closed_to(&self, pod: &Pod) -> &[Key] {
        match self.pools.split_last() {
            Some((_, others)) if self.probe.as_ref() == Some(&pod.key) => others,
            _ => &self.pools,
        }
    }
}

impl Cluster {
    pub fn rejection_of(&self, pod: &Pod) -> Option<&SchedulerRejection> {
        if self.rejections.is_empty() { None } else { self.rejections.get(pod.workload().as_str()).map(|it| &**it) }
    }
}
