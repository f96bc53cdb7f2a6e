//! How a pod leaves its node, or why it does not.

use std::sync::Arc;

use tenon_model::{Cause, Key, Pod};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Evict,
    /// Have its successor start first.
    Release,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Departure {
    /// Several only if they cannot go one by one.
    pub pods: Vec<Arc<Pod>>,
    pub action: Action,
    /// A node that has room for their successors. `None` if those are running already.
    pub node: Option<Key>,
    /// Nodes that have room for some of them only.
    pub avoid: Vec<Key>,
    /// Why a workload's last Ready pod goes before its successor has started.
    pub no_surge: Option<String>,
    /// The ID of its move, if any, and whether that is to save money.
    pub of_move: Option<Key>,
    pub saves: bool,
}

impl Departure {
    pub fn new(action: Action, pods: &[Arc<Pod>], node: Option<Key>) -> Self {
        Self { pods: pods.to_vec(), action, node, avoid: vec![], no_surge: None, of_move: None, saves: false }
    }
}

/// Why a pod stays for now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hindrance {
    /// By an annotation, a PodDisruptionBudget or the API server, or because its work would be lost.
    Protected(Cause),
    /// Its fellows or its successor are not Ready.
    InTurn(Cause),
    NoPlace(Cause),
    /// Waiting will not help.
    Hopeless(Cause),
}

impl Hindrance {
    pub fn cause(&self) -> &Cause {
        let (Self::Protected(cause) | Self::InTurn(cause) | Self::NoPlace(cause) | Self::Hopeless(cause)) = self;
        cause
    }
}

/// What went wrong when a pod of a workload was last released.
#[derive(Debug, Clone)]
pub enum Setback {
    /// There is no room or right for one pod more, but a successor could start after an eviction.
    NoSurge(String),
    NoSuccessor(Cause),
}
