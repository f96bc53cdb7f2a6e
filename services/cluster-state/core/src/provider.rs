//! What providers say. The contract in `proto/tenon/provider` describes each field.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Condition, Key, Labels, Node, NodeClaim, NodeClassRef, RepairPolicy, Requirement, Resources, keys};

/// A provider's place among those that cluster-state was given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProviderId(pub usize);

/// One provider, by its latest handshake.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Provider {
    pub id: ProviderId,
    pub name: String,
    pub kinds: Vec<ClassKind>,
    pub well_known_labels: Vec<String>,
    pub label_aliases: Labels,
    pub repairs: Vec<RepairPolicy>,
    pub batches: bool,
    pub checks_drift: bool,
    pub registers: bool,
    pub finalizes: bool,
    pub sweeps: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClassKind {
    pub group: String,
    pub kind: String,
    /// Empty for `group/termination`.
    pub finalizer: String,
}

impl ClassKind {
    pub fn of(class: &NodeClassRef) -> Self {
        Self { group: class.group.clone(), kind: class.kind.clone(), finalizer: String::new() }
    }
}

impl Provider {
    pub fn kind_of(&self, class: &NodeClassRef) -> Option<&ClassKind> {
        self.kinds.iter().find(|kind| kind.group == class.group && kind.kind == class.kind)
    }

    pub fn serves(&self, class: &NodeClassRef) -> bool {
        self.kind_of(class).is_some()
    }

    /// The key that a label's key stands for.
    pub fn canonical<'a>(&'a self, key: &'a str) -> &'a str {
        self.label_aliases.get(key).map_or_else(|| keys::normalize(key), String::as_str)
    }

    /// The labels that mark a Node as this provider's.
    pub fn class_label_keys(&self) -> impl Iterator<Item = String> {
        let class =
            |it: &ClassKind| NodeClassRef { group: it.group.clone(), kind: it.kind.clone(), name: String::new() };
        self.kinds.iter().map(move |kind| class(kind).label_key())
    }

    pub fn manages(&self, node: &Node) -> bool {
        self.class_label_keys().any(|key| node.labels.contains_key(&key))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Instance {
    pub provider_id: String,
    pub claim_uid: Key,
    pub is_terminating: bool,
    pub created: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub image_id: String,
    pub price: f64,
}

/// Names a machine, by its ID or by what it was bought for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InstanceRef {
    pub provider_id: String,
    pub claim_uid: Key,
    pub claim_name: Key,
    pub batch: Option<Batch>,
}

impl InstanceRef {
    pub fn by_id(provider_id: &str) -> Self {
        Self { provider_id: provider_id.to_owned(), ..Self::default() }
    }

    /// Whatever the provider has launched for a claim.
    pub fn by_claim(claim: &NodeClaim) -> Self {
        Self { claim_uid: claim.uid.clone(), claim_name: claim.name.clone(), ..Self::default() }
    }

    pub fn of(claim: &NodeClaim) -> Self {
        Self { provider_id: claim.status.provider_id.clone(), ..Self::by_claim(claim) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    pub id: String,
    pub claim_uids: Vec<Key>,
    pub recipe: Vec<u8>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FailureClass {
    #[default]
    Other,
    Capacity,
    Quota,
    Throttled,
    /// These offerings will never do for this node class.
    Refused,
    NodeClassNotReady,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Failure {
    pub class: FailureClass,
    pub reason: String,
    pub message: String,
    /// Each selects offerings that are not to be tried for a while.
    pub offerings: Vec<Vec<Requirement>>,
    pub retry_after: Option<Duration>,
    pub node_class_only: bool,
}

impl Failure {
    pub fn new(class: FailureClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), ..Self::default() }
    }

    /// Whether it promises that nothing was bought.
    pub fn is_refusal(&self) -> bool {
        !matches!(self.class, FailureClass::Other | FailureClass::Throttled)
    }
}

/// What came of a launch, of one machine or of a batch.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Launched {
    pub instances: Vec<Instance>,
    pub failures: Vec<Failure>,
}

/// The least that the nodes of one type and image have had.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeReport {
    pub instance_type: String,
    pub image_id: String,
    pub capacity: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResolvedClass {
    pub status_json: String,
    /// Without times.
    pub conditions: Vec<Condition>,
    pub annotations: Labels,
    pub recheck_after: Option<Duration>,
}

/// Both by provider ID.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DriftReport {
    pub reasons: Labels,
    /// The labels to set, or with `None` to remove.
    pub relabels: BTreeMap<String, BTreeMap<String, Option<String>>>,
}

/// What a provider adds to a claim as its Node joins.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Registration {
    pub labels: Labels,
    pub annotations: Labels,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NoticeKind {
    #[default]
    Information,
    Interruption,
    MachineFailed,
    LaunchFailed,
}

/// One of a provider's events.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notice {
    pub id: Key,
    pub kind: NoticeKind,
    pub instance: InstanceRef,
    pub reason: String,
    pub message: String,
    pub failure: Failure,
    pub deadline: Option<Timestamp>,
    /// In place of `instance`: the last part of a provider ID.
    pub instance_id: String,
    /// The offerings that have the machine's own values of these are closed too.
    pub close_by_labels: Vec<String>,
}
