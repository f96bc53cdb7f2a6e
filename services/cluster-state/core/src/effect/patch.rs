use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tenon_model::{ClaimStatus, Conditions, Key, Labels, PoolStatus, Released, Taint};

/// Labels or annotations to set, or with `None` to remove.
pub type Changes = BTreeMap<String, Option<String>>;

/// Those of `wanted` that `present` lacks, or has another value for.
pub fn changes(present: &Labels, wanted: impl IntoIterator<Item = (String, String)>) -> Changes {
    let new = wanted.into_iter().filter(|(key, value)| present.get(key) != Some(value));
    new.map(|(key, value)| (key, Some(value))).collect()
}

#[derive(Debug, Clone, PartialEq)]
pub enum Patch {
    Metadata(Metadata),
    Node(NodePatch),
    ClaimStatus(Box<ClaimStatus>),
    PoolStatus(PoolStatus),
    /// Of a node class, a NodeOverlay, a CapacityBuffer or a ProvisioningRequest. `fields` is a merge patch of the rest.
    Status {
        conditions: Conditions,
        fields: Map<String, Value>,
    },
    /// Sets a pod's `nominatedNodeName`.
    Nominate(Key),
    /// Sets a pod's `pod-deletion-cost` and marks it as Tenon's, or with `None` removes both.
    ScaleInCost(Option<i32>),
    /// Takes a pod out of its ReplicaSet's control, by removing its `pod-template-hash`. The set still owns it, and
    /// `owner` is its UID.
    Release {
        released: Released,
        owner: Key,
    },
    /// Undoes that.
    GiveBack {
        template_hash: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Metadata {
    pub labels: Changes,
    pub annotations: Changes,
    /// The whole list.
    pub finalizers: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodePatch {
    pub labels: Changes,
    pub annotations: Changes,
    /// Whether it is to have Karpenter's finalizer.
    pub finalizer: Option<bool>,
    /// The name and UID of its NodeClaim.
    pub owner: Option<(Key, Key)>,
    /// The whole list.
    pub taints: Option<Vec<Taint>>,
    pub cordoned: Option<bool>,
}

impl Patch {
    pub fn annotate<const N: usize>(annotations: [(&str, Option<String>); N]) -> Self {
        let annotations = annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Self::Metadata(Metadata { annotations, ..Metadata::default() })
    }

    /// Leaves an object that has `finalizers` with `finalizer`, or without. It needs [`Guard::Unchanged`].
    ///
    /// [`Guard::Unchanged`]: super::Guard::Unchanged
    pub fn finalizer(finalizers: &[String], finalizer: &str, present: bool) -> Self {
        let others = finalizers.iter().filter(|other| *other != finalizer).cloned();
        let finalizers = Some(others.chain(present.then(|| finalizer.to_owned())).collect());
        Self::Metadata(Metadata { finalizers, ..Metadata::default() })
    }

    pub fn is_of_status(&self) -> bool {
        matches!(self, Self::ClaimStatus(_) | Self::PoolStatus(_) | Self::Status { .. } | Self::Nominate(_))
    }
}
