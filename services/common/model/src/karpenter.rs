//! Signs that Karpenter runs in a cluster.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Cluster, Pod, duration};

pub const LEASE_NAME: &str = "karpenter-leader-election";
/// A Lease that has stood still for longer says nothing of who runs the cluster.
const RECENT: Duration = Duration::from_secs(3600);

/// A Lease that elects an autoscaler's leader.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Election {
    /// `namespace/name`.
    pub key: String,
    /// Who has it, or had it last.
    pub holder: Holder,
    /// Empty once it has been released.
    pub identity: String,
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Tenon,
    Other,
}

impl Election {
    pub fn is_held(&self, now: Timestamp) -> bool {
        !self.identity.is_empty() && self.renewed.is_some_and(|time| now < duration::after(time, self.duration))
    }

    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.is_held(now) || self.renewed.is_some_and(|time| now < duration::after(time, RECENT))
    }
}

impl fmt::Display for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity.as_str() {
            "" => write!(f, "Lease {} was Karpenter's until lately", self.key),
            identity => write!(f, "Lease {} is Karpenter's (held by {identity})", self.key),
        }
    }
}

/// One of Karpenter's own pods, by the labels of its chart: one that runs, if any does.
pub fn controller(cluster: &Cluster) -> Option<&Arc<Pod>> {
    let is_named = |pod: &Pod, key: &str| pod.shape.labels.get(key).is_some_and(|name| name == "karpenter");
    let pods = cluster.pods.values().filter(|pod| !pod.terminal);
    pods.filter(|pod| is_named(pod, "app.kubernetes.io/name") || is_named(pod, "app")).max_by_key(|pod| pod.running)
}
