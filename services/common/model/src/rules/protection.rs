//! Pods that hold their node, whatever their fellows and budgets.

use std::time::Duration;

use jiff::Timestamp;

use crate::conditions::DISRUPTION_REASON;
use crate::{Cause, Cluster, Node, NodeClaim, Pod, PodShape, Reason, Taint, cause, duration, keys, pdb_refusal};

/// These can own a pod, so that it is collected with them, but make none.
const PASSIVE_OWNERS: [&str; 5] = ["Pod", "ConfigMap", "Secret", "Service", "PersistentVolumeClaim"];

/// The annotation `karpenter.sh/do-not-disrupt`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum DoNotDisrupt {
    #[default]
    No,
    Always,
    /// For this long after the pod starts.
    For(Duration),
    /// Its writer meant to protect something, and we cannot tell for how long.
    Unreadable,
}

impl DoNotDisrupt {
    pub fn read(value: Option<&str>) -> Self {
        match value.map(|text| (read_flag(text), duration::parse(text))) {
            None | Some((Some(false), _) | (_, Ok(Duration::ZERO))) => Self::No,
            Some((Some(true), _)) => Self::Always,
            Some((_, Ok(period))) => Self::For(period),
            Some(_) => Self::Unreadable,
        }
    }
}

/// An annotation that is `true` or `false`.
pub fn read_flag(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

impl PodShape {
    /// Whether it does a piece of work and ends, so that an eviction throws that work away.
    pub fn is_task(&self) -> bool {
        self.runs_once || self.is_owned_by("Job")
    }

    /// Whether nothing would make another in its place.
    fn is_unique(&self) -> bool {
        self.released.is_none() && self.owner.as_ref().is_none_or(|owner| PASSIVE_OWNERS.contains(&&*owner.kind))
    }

    /// Whether no taint keeps its successor off the node that it is leaving.
    pub fn may_return(&self) -> bool {
        !self.belongs_to_node() && self.tolerates(&Taint::disrupted())
    }
}

impl Pod {
    /// When a `karpenter.sh/do-not-disrupt` with a duration runs out.
    pub fn protected_until(&self) -> Option<Timestamp> {
        let DoNotDisrupt::For(period) = self.shape.do_not_disrupt else { return None };
        Some(duration::after(self.started?, period))
    }

    /// Whether `karpenter.sh/do-not-disrupt` protects it at `now`.
    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.is_active()
            && self.shape.do_not_disrupt != DoNotDisrupt::No
            && self.protected_until().is_none_or(|until| now < until)
    }

    /// Why it holds its node against any drain, even one that a user asked for.
    pub fn annotated_hold(&self, now: Timestamp) -> Option<Cause> {
        self.is_protected(now).then(|| {
            let detail = match self.protected_until() {
                Some(until) => format!(" until {until}"),
                None if self.shape.do_not_disrupt == DoNotDisrupt::Unreadable => {
                    ", which protects it for good because its value is not true, false or a duration such as 168h"
                        .into()
                }
                None => String::new(),
            };
            let annotation = keys::DO_NOT_DISRUPT;
            cause!(DoNotDisrupt, "pod {pod} has the annotation {annotation}{detail}", pod = self.key)
        })
    }

    /// Why it holds its node against what Tenon does of its own accord.
    pub fn hold(&self, now: Timestamp) -> Option<Cause> {
        let (pod, shape, annotation) = (&self.key, &self.shape, keys::SAFE_TO_EVICT);
        self.annotated_hold(now).or_else(|| match shape.safe_to_evict {
            _ if !self.is_active() || shape.belongs_to_node() => None,
            Some(true) => None,
            Some(false) => {
                Some(cause!(NotSafeToEvict, "pod {pod} is not safe to evict, by its annotation {annotation}", pod))
            }
            None if shape.is_unique() => Some(cause!(NoOwner, "pod {pod} has no owner that would recreate it", pod)),
            None => shape
                .is_task()
                .then(|| cause!(RunsToCompletion, "pod {pod} runs to completion, and would lose its work", pod)),
        })
    }
}

impl Node {
    /// Why it stays, whatever its pods.
    pub fn hold(&self) -> Option<Cause> {
        let annotation = keys::DO_NOT_DISRUPT;
        self.do_not_disrupt.then(|| cause!(DoNotDisrupt, "its Node has the annotation {annotation}", node = self.name))
    }
}

impl NodeClaim {
    /// Whether a move for this reason goes ahead, in the end, whatever holds the node's pods. An expiring node has
    /// until its deadline, so nothing is forced before then.
    pub fn is_forced(&self, reason: Reason) -> bool {
        reason == Reason::Drifted && self.spec.termination_grace_period.is_some()
    }

    /// Whether it was Tenon that chose to delete it, after a move or on expiry, while its machine could run on.
    pub fn is_retired(&self) -> bool {
        let is_chosen = self.status.conditions.is_true(DISRUPTION_REASON);
        let is_urgent = self.annotations.contains_key(keys::INTERRUPTED);
        !is_urgent && self.deleted.is_some_and(|deleted| is_chosen || self.expiry().is_some_and(|it| it <= deleted))
    }
}

impl Cluster {
    /// Why a pod would not be evicted now from a node that a user has deleted.
    pub fn eviction_blocker(&self, pod: &Pod, now: Timestamp) -> Option<Cause> {
        pod.annotated_hold(now).or_else(|| pdb_refusal(pod, &self.pdbs_of(&pod.shape), 0))
    }

    /// Why a move would not evict a pod now, its fellows aside.
    pub fn move_blocker(&self, pod: &Pod, now: Timestamp) -> Option<Cause> {
        pod.hold(now).or_else(|| self.eviction_blocker(pod, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Owner;

    #[test]
    fn a_value_that_cannot_be_read_protects() {
        use DoNotDisrupt::*;
        let read = ["true", "True", "false", "0s", "90s", "7d", "yes", ""].map(|text| DoNotDisrupt::read(Some(text)));
        assert_eq!(read, [Always, Always, No, No, For(Duration::from_secs(90)), Unreadable, Unreadable, Unreadable]);
    }

    #[test]
    fn work_that_would_be_lost_holds_its_node_unless_it_says_otherwise() {
        let holds = |kind: Option<&str>, runs_once, safe_to_evict| {
            let owner = kind.map(|kind| Owner { kind: kind.into(), name: "it".into() });
            let shape = PodShape { owner, runs_once, safe_to_evict, ..PodShape::default() };
            Pod { shape: shape.into(), ..Pod::default() }.hold(Timestamp::UNIX_EPOCH).is_some()
        };
        for (kind, runs_once) in [(None, false), (Some("Pod"), false), (Some("Job"), false), (Some("Workflow"), true)] {
            assert_eq!([None, Some(true)].map(|safe| holds(kind, runs_once, safe)), [true, false], "{kind:?}");
        }
        assert_eq!([None, Some(false)].map(|safe| holds(Some("ReplicaSet"), false, safe)), [false, true]);
        assert!(!holds(Some("DaemonSet"), false, Some(false)));
    }
}
