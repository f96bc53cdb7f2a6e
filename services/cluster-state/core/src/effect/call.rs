use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_model::{Key, Kind, NodeClaim, NodeClass, Object, Owner, Pod, PodShape, Requirement};

use super::error::Error;
use super::patch::Patch;
use crate::provider::{
    Batch, DriftReport, Instance, InstanceRef, Launched, NodeReport, ProviderId, Registration, ResolvedClass,
};
use crate::state::State;

/// What must still be true of an object for a write to it to go through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// It is as the step saw it.
    Unchanged,
    /// It is the same object, by its UID. For writes that depend on nothing else.
    Same,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Precondition {
    Uid(Key),
    Version(u64),
}

impl Guard {
    /// An unready pod may go where a Ready one may not, so it must not have become Ready meanwhile.
    pub fn for_eviction(pod: &Pod) -> Self {
        if pod.ready { Self::Same } else { Self::Unchanged }
    }

    /// `None` if the state has moved on from the object.
    pub fn precondition(self, state: &State, object: &Object) -> Option<Precondition> {
        match (self, object) {
            (Self::Same, Object::Pod(pod)) => Some(Precondition::Uid(pod.uid.clone())),
            (Self::Same, Object::Node(node)) => Some(Precondition::Uid(node.uid.clone())),
            (Self::Same, Object::NodeClaim(claim)) => Some(Precondition::Uid(claim.uid.clone())),
            _ => state.version_of(object).map(Precondition::Version),
        }
    }
}

/// Something with a reply. What the API server says of an object is in the state before the reply is given.
#[derive(Debug, Clone)]
pub enum Call {
    /// `pool` is the UID of its owner.
    Create {
        claim: Arc<NodeClaim>,
        pool: Key,
    },
    Patch {
        object: Object,
        guard: Guard,
        patch: Patch,
    },
    /// `grace_seconds` is for pods.
    Delete {
        object: Object,
        guard: Guard,
        grace_seconds: Option<u64>,
    },
    Evict(Arc<Pod>),
    /// Uncached.
    Read(Kind, Key),
    List(Listing),
    /// Asks, by a dry run, whether a pod would be admitted anew.
    TryAdmission(Arc<Pod>),
    /// Gives kube-scheduler's words, if the pod is still unbound and refused.
    ReadSchedulerMessage(Arc<Pod>),
    /// Gives the [`PodSource`], if it exists.
    ReadSource {
        namespace: String,
        source: Owner,
    },
    /// Gives the text of the last [`Call::SaveMemory`], if any.
    LoadMemory,
    SaveMemory(String),
    /// A compare-and-swap, which a deposed leader fails.
    RenewLease,
    Cloud(ProviderId, CloudCall),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Listing {
    Claims,
    Nodes,
    /// Those that are not initialised.
    BootingNodes,
    PodsOn(Key),
}

/// `closed` selects the offerings that must not be launched.
#[derive(Debug, Clone)]
pub enum CloudCall {
    ResolveClass {
        class: Arc<NodeClass>,
        reports: Vec<NodeReport>,
        /// What each of its pools allows.
        pools: Vec<Vec<Requirement>>,
    },
    FinalizeClass(Arc<NodeClass>),
    CheckDrift {
        class: Arc<NodeClass>,
        claims: Vec<Arc<NodeClaim>>,
    },
    /// Gives the names of the class's instance types.
    ListTypes(Arc<NodeClass>),
    Create {
        claim: Arc<NodeClaim>,
        class: Arc<NodeClass>,
        closed: Vec<Vec<Requirement>>,
    },
    /// Gives a recipe.
    PrepareBatch {
        claims: Vec<Arc<NodeClaim>>,
        class: Arc<NodeClass>,
        closed: Vec<Vec<Requirement>>,
    },
    CreateBatch {
        batch: Batch,
        claim: Arc<NodeClaim>,
        class: Arc<NodeClass>,
    },
    Register {
        claim: Arc<NodeClaim>,
        node: Key,
    },
    /// Gives whether it is gone, as does [`CloudCall::Delete`].
    Get(InstanceRef),
    Delete(InstanceRef),
    List,
    Acknowledge(Key),
    Sweep {
        classes: Vec<Arc<NodeClass>>,
        claims: Vec<Arc<NodeClaim>>,
    },
}

/// The PodTemplate or workload that a CapacityBuffer or a ProvisioningRequest names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodSource {
    /// Or why it cannot be read.
    pub shape: Result<Arc<PodShape>, String>,
    pub replicas: u32,
    pub generation: i64,
}

pub type Reply = Result<Answer, Error>;

macro_rules! answers {
    ($($variant:ident($type:ty),)*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum Answer { $($variant($type),)* }

        $(
            impl From<$type> for Answer {
                fn from(value: $type) -> Self {
                    Self::$variant(value)
                }
            }

            impl TryFrom<Answer> for $type {
                type Error = Error;

                fn try_from(answer: Answer) -> Result<Self, Error> {
                    let Answer::$variant(value) = answer else { return Err(Error::Other("an answer of the wrong kind".into())) };
                    Ok(value)
                }
            }
        )*
    };
}

answers! {
    Done(()),
    IsGone(bool),
    Text(Option<String>),
    Source(Option<PodSource>),
    Class(ResolvedClass),
    Drift(DriftReport),
    Types(BTreeSet<String>),
    Launched(Launched),
    Recipe(Vec<u8>),
    Registration(Registration),
    Instances(Vec<Instance>),
}

/// A verb and what it is applied to.
pub type CallName = (&'static str, Key);

impl Call {
    pub fn name(&self) -> CallName {
        let of = |kind: Kind, key: &str| Key::from(format!("{kind} {key}"));
        match self {
            Self::Create { claim, .. } => ("create", of(Kind::NodeClaim, &claim.name)),
            Self::Patch { object, .. } => ("patch", of(object.kind(), &object.key())),
            Self::Delete { object, .. } => ("delete", of(object.kind(), &object.key())),
            Self::Evict(pod) => ("evict", of(Kind::Pod, &pod.key)),
            Self::Read(kind, key) => ("read", of(*kind, key)),
            Self::List(listing) => ("list", format!("{listing:?}").into()),
            Self::TryAdmission(pod) => ("try the admission of", of(Kind::Pod, &pod.key)),
            Self::ReadSchedulerMessage(pod) => ("read the conditions of", of(Kind::Pod, &pod.key)),
            Self::ReadSource { namespace, source } => {
                ("read", format!("{} {namespace}/{}", source.kind, source.name).into())
            }
            Self::LoadMemory => ("load", "memory".into()),
            Self::SaveMemory(_) => ("save", "memory".into()),
            Self::RenewLease => ("renew", "Lease".into()),
            Self::Cloud(_, call) => call.name(),
        }
    }

    /// Whether it changes an object of the state.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::Patch { .. } | Self::Delete { .. } | Self::Evict(_))
    }
}

impl CloudCall {
    pub fn name(&self) -> CallName {
        let first = |claims: &[Arc<NodeClaim>]| claims.first().map(|claim| claim.name.clone()).unwrap_or_default();
        let machine = |it: &InstanceRef| {
            if it.provider_id.is_empty() { it.claim_name.clone() } else { it.provider_id.as_str().into() }
        };
        match self {
            Self::ResolveClass { class, .. } => ("resolve a node class", class.reference.key()),
            Self::FinalizeClass(class) => ("finalize a node class", class.reference.key()),
            Self::CheckDrift { class, .. } => ("check for drift", class.reference.key()),
            Self::ListTypes(class) => ("list instance types", class.reference.key()),
            Self::Create { claim, .. } => ("create an instance", claim.uid.clone()),
            Self::PrepareBatch { claims, .. } => ("prepare a batch", first(claims)),
            Self::CreateBatch { batch, .. } => ("create a batch", batch.id.as_str().into()),
            Self::Register { claim, .. } => ("register an instance", claim.uid.clone()),
            Self::Get(instance) => ("read an instance", machine(instance)),
            Self::Delete(instance) => ("delete an instance", machine(instance)),
            Self::List => ("list instances", Key::default()),
            Self::Acknowledge(id) => ("acknowledge an event", id.clone()),
            Self::Sweep { .. } => ("sweep", Key::default()),
        }
    }
}
