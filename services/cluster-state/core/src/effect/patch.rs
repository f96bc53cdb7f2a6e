use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};
use tenon_model::{ClaimStatus, Conditions, Controller, Key, Labels, PoolStatus, Released, Taint};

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
    /// Of a node class, a NodeOverlay or a CapacityBuffer. `fields` is a merge patch of the rest.
    Status {
        conditions: Conditions,
        fields: Map<String, Value>,
    },
    /// Sets a pod's `nominatedNodeName`.
    Nominate(Key),
    /// Takes a pod from its ReplicaSet, by removing its `pod-template-hash`, and ties it to the Deployment.
    Release {
        released: Released,
        deployment: Arc<Controller>,
    },
    /// Undoes that. `deployment` is a UID.
    GiveBack {
        template_hash: String,
        deployment: Option<Key>,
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
