use std::sync::Arc;

use tenon_model::{Cause, Key, Node, NodeClaim, NodePool, Plan, Pod, PodRef};

use super::error::Error;
use super::task::Task;
use crate::move_record::MoveRecord;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkKind {
    Provision,
    Disrupt,
}

/// For events, metrics, logs and the history. Nothing waits for one.
#[derive(Debug, Clone)]
pub enum Report {
    Event(Event),
    /// The latest plans of one kind for all pools, as one.
    Planned(WorkKind, Arc<Plan>),
    /// A lease is over, with the claims that its plan named and why the other parts were dropped.
    Committed {
        lease: Key,
        created: Vec<Key>,
        dropped: Vec<Cause>,
    },
    /// Each `reason` is a label of Karpenter's metrics.
    Created {
        claim: Arc<NodeClaim>,
        reason: &'static str,
    },
    /// Comes before the call, whose effect may be seen first.
    Deleting {
        claim: Arc<NodeClaim>,
        reason: &'static str,
    },
    Deleted {
        claim: Arc<NodeClaim>,
        reason: &'static str,
    },
    Repaired {
        claim: Arc<NodeClaim>,
        condition: String,
    },
    Terminated(Arc<NodeClaim>),
    /// With the claim of the pod's node.
    Evicted(Option<Arc<NodeClaim>>),
    MoveBegan {
        record: MoveRecord,
        claims: Vec<Arc<NodeClaim>>,
        pods: usize,
        saving: f64,
    },
    RolledBack {
        record: MoveRecord,
        cause: Cause,
    },
    MachineUnused {
        pool: Key,
    },
    OrphanBrake {
        provider: String,
        is_on: bool,
    },
    /// It will be repeated.
    StepFailed {
        task: Task,
        error: Error,
    },
    StepPanicked(Task),
}

/// A Kubernetes event. One that repeats is dropped, so a step may report it each time.
#[derive(Debug, Clone)]
pub struct Event {
    pub subject: Subject,
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    pub causes: Vec<Cause>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// For what happens to every pod or node: dropped when there are many.
    Routine,
    Normal,
    Warning,
}

#[derive(Debug, Clone)]
pub enum Subject {
    Pod(PodRef),
    Node(Arc<Node>),
    NodeClaim(Arc<NodeClaim>),
    NodePool(Arc<NodePool>),
}

impl From<&PodRef> for Subject {
    fn from(pod: &PodRef) -> Self {
        Self::Pod(pod.clone())
    }
}

impl From<&Arc<Pod>> for Subject {
    fn from(pod: &Arc<Pod>) -> Self {
        Self::Pod(pod.reference())
    }
}

impl From<&Arc<Node>> for Subject {
    fn from(node: &Arc<Node>) -> Self {
        Self::Node(node.clone())
    }
}

impl From<&Arc<NodeClaim>> for Subject {
    fn from(claim: &Arc<NodeClaim>) -> Self {
        Self::NodeClaim(claim.clone())
    }
}

impl From<&Arc<NodePool>> for Subject {
    fn from(pool: &Arc<NodePool>) -> Self {
        Self::NodePool(pool.clone())
    }
}
