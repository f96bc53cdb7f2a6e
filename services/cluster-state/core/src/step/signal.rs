//! What one controller tells another.

use std::sync::Arc;

use tenon_model::{Cause, Key, Kind, Object, Placement, Pod};

use crate::effect::Task;

/// Each is delivered right after the step that sends it.
#[derive(Debug, Clone)]
pub enum Signal {
    Wake(Task),
    /// Puts into the state what Kubernetes does not store, so that plans know of it.
    Remember(Object),
    Forget(Kind, Key),
    /// Where the latest plans have pods on nodes that exist or are on their way.
    Nominate(Vec<Placement>),
    /// Notes the host of each of a buffer's slots.
    PlaceSlots(Vec<(Key, Key)>),

    ProvisionSoon,
    /// An object waits for a scheduler's finding.
    Review,
    /// kube-scheduler is binding pods that are planned for already.
    LetPodsLand,
    /// A NodeClaim may have been created unseen.
    Doubt,

    Machine {
        pool: Key,
        claim: Key,
        outcome: Outcome,
    },
    /// The API server has refused a NodeClaim for what these pods put into it.
    ClaimRefused {
        pool: Key,
        pods: Vec<Arc<Pod>>,
        message: String,
    },
    /// Has a move rolled back.
    MoveFailed(Key, Cause),
}

/// For [`Signal::PlaceSlots`].
pub fn slots_of(placements: &[Placement]) -> Vec<(Key, Key)> {
    let hosted = placements.iter().filter_map(|it| Some((it.host()?, &it.slots)));
    hosted.flat_map(|(host, slots)| slots.iter().map(|slot| (slot.clone(), host.clone()))).collect()
}

/// How far a pool's machine got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Claimed,
    Launched,
    Initialized,
    OverQuota,
    /// The provider or the API server keeps answering with an error.
    LaunchFailed(String),
    /// The cloud will not launch some offerings for its class.
    Refused {
        offerings: String,
        message: String,
    },
    /// It never joined, or never became usable.
    BootFailed(String),
}
