use jiff::Timestamp;

use crate::{Conditions, Key, Labels, Resources, Taint, keys};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Key,
    pub uid: Key,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: Labels,
    /// Empty until the cloud's controller sets it.
    pub provider_id: String,
    /// In the order of `spec.taints`.
    pub taints: Vec<Taint>,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    /// The cordon is Tenon's own ([`keys::STEERING_HOLD`]) and will be lifted, so the node counts as schedulable.
    pub held: bool,
    pub do_not_disrupt: bool,
    pub ready: bool,
    /// Without messages, and without the kubelet's own while they say that all is well.
    pub conditions: Conditions,
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl Node {
    pub fn has_taint(&self, taint: &Taint) -> bool {
        self.taints.iter().any(|own| own.same_slot(taint))
    }

    /// Whether Tenon keeps pods off it for steering, by a taint or by a cordon.
    pub fn is_steered(&self) -> bool {
        self.held || self.has_taint(&Taint::steering_hold())
    }

    pub fn is_registered(&self) -> bool {
        self.labels.get(keys::REGISTERED).is_some_and(|value| value == "true")
    }

    pub fn is_initialized(&self) -> bool {
        self.labels.get(keys::INITIALIZED).is_some_and(|value| value == "true")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Namespace {
    pub name: Key,
    pub labels: Labels,
}
