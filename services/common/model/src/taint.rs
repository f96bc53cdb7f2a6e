use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::keys;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Effect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute]
            .into_iter()
            .find(|effect| effect.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not one of NoSchedule, PreferNoSchedule and NoExecute"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: &str, effect: Effect) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect }
    }

    /// Keeps pods off a node until it has its NodeClaim's labels and taints.
    pub fn unregistered() -> Self {
        Self::new(keys::UNREGISTERED_TAINT, Effect::NoExecute)
    }

    /// Keeps new pods off a node that is going away.
    pub fn disrupted() -> Self {
        Self::new(keys::DISRUPTED_TAINT, Effect::NoSchedule)
    }

    /// Makes kube-scheduler prefer other nodes during a move. It says nothing about what belongs on the node.
    pub fn saved_for_move() -> Self {
        Self::new(keys::SAVED_TAINT, Effect::PreferNoSchedule)
    }

    /// Keeps a group that starts over off its old node, to which the last of its pods to stop would draw it back.
    pub fn regrouping() -> Self {
        Self::new(keys::SAVED_TAINT, Effect::NoSchedule)
    }

    /// Makes kube-scheduler prefer other nodes, so that this one empties as its pods turn over.
    pub fn emptying() -> Self {
        Self::new(keys::EMPTYING_TAINT, Effect::PreferNoSchedule)
    }

    /// Whether Tenon has set it to steer kube-scheduler, so that plans pass it over.
    pub fn is_for_steering(&self) -> bool {
        [keys::SAVED_TAINT, keys::EMPTYING_TAINT, keys::STEERING_HOLD].contains(&self.key.as_str())
    }

    /// Keeps pods off a new node until they have been steered. It says nothing about what belongs on the node.
    pub fn steering_hold() -> Self {
        Self::new(keys::STEERING_HOLD, Effect::NoSchedule)
    }

    /// A node holds at most one taint for each key and effect.
    pub fn same_slot(&self, other: &Taint) -> bool {
        self.key == other.key && self.effect == other.effect
    }

    /// Whether every booting node may carry this taint for a while, whatever its pool says.
    pub fn is_ephemeral(&self) -> bool {
        match self.key.as_str() {
            "node.kubernetes.io/not-ready"
            | "node.cloudprovider.kubernetes.io/uninitialized"
            | keys::UNREGISTERED_TAINT => true,
            "node.kubernetes.io/unreachable" => self.effect == Effect::NoSchedule,
            key => key.starts_with("readiness.k8s.io/"),
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Toleration {
    /// Empty for every key.
    pub key: String,
    /// `None` for any value: the operator `Exists`.
    pub value: Option<String>,
    /// `None` for every effect.
    pub effect: Option<Effect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}
