use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Budget, Conditions, Key, Labels, Requirement, Resources, Taint};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodePool {
    pub name: Key,
    pub uid: Key,
    pub generation: i64,
    pub deleted: Option<Timestamp>,
    /// The pool's own annotations under `tenon.dev/` and `karpenter.sh/`.
    pub settings: Labels,
    /// The template's labels.
    pub labels: Labels,
    /// The template's annotations.
    pub annotations: Labels,
    pub spec: ClaimSpec,
    /// Zero when unset.
    pub weight: i32,
    /// Caps on the capacity of the pool's nodes, and under [`NODES`](crate::NODES) on their number.
    pub limits: Resources,
    /// Set on a static pool.
    pub replicas: Option<u32>,
    pub consolidation_policy: ConsolidationPolicy,
    /// `None` for `Never`.
    pub consolidate_after: Option<Duration>,
    pub budgets: Vec<Budget>,
    /// Why the pool fails the checks that its schema cannot express. Such a pool launches nothing.
    pub invalid: Option<String>,
    /// What is wrong under `spec.disruption`. Such a pool launches, but disrupts nothing.
    pub invalid_disruption: Option<String>,
    /// Karpenter was the last to write its drift hash.
    pub stamped_by_karpenter: bool,
    pub status: PoolStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PoolStatus {
    pub conditions: Conditions,
    pub resources: Resources,
    pub nodes: i64,
    pub node_class_observed_generation: i64,
}

/// A pool whose machines keep failing. It launches nothing until `until`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backoff {
    pub pool: Key,
    pub until: Timestamp,
    /// The last failure.
    pub message: String,
}

/// What a pool's template and a NodeClaim's spec have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClaimSpec {
    pub node_class: NodeClassRef,
    pub requirements: Vec<Requirement>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// `None` for `Never`.
    pub expire_after: Option<Duration>,
    pub termination_grace_period: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl NodeClassRef {
    /// The label that marks a node as managed, such as `karpenter.kwok.sh/kwoknodeclass`. Its value is the name.
    pub fn label_key(&self) -> String {
        format!("{}/{}", self.group, self.kind.to_lowercase())
    }

    /// Its key in [`Cluster::node_classes`](crate::Cluster::node_classes): `group/kind/name`.
    pub fn key(&self) -> Key {
        format!("{}/{}/{}", self.group, self.kind, self.name).into()
    }
}

impl fmt::Display for NodeClassRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A node class of any provider. Only that provider understands its spec.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeClass {
    pub reference: NodeClassRef,
    pub uid: Key,
    pub generation: i64,
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub conditions: Conditions,
    /// The whole object, less `managedFields` and `resourceVersion`.
    pub json: String,
}
