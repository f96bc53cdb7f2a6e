use tenon_model::Key;

use crate::provider::ProviderId;

/// A controller and the object that it steps for. Tasks never wait for each other's calls.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Catches up with the last leader. Nothing else steps before it is done.
    Start,
    SaveMemory,
    /// By the lease of its plan.
    Commit(Key),
    /// Looks for NodeClaims that were created unseen.
    Recount,
    Purchases,
    Rejections,
    Demand,
    ScaleIn,

    NodeClaim(Key),
    /// Groups the claims of one spec.
    Gather(Key),
    /// By its first claim.
    Batch(Key),
    BootingNodes,
    /// A Node that is deleted and has no claim.
    UnclaimedNode(Key),
    Orphans(ProviderId),
    Notice(ProviderId, Key),

    Steering,
    Hints,
    /// By the Node that is held for steering.
    Hold(Key),

    Move(Key),
    Evacuation,
    /// By the UID of its first pod.
    Departure(Key),
    /// By the Node whose room is saved for evicted pods.
    SavedRoom(Key),
    ReleasedPod(Key),

    /// By a pod whose `karpenter.sh/do-not-disrupt` cannot be read.
    InvalidAnnotation(Key),
    NodePool(Key),
    NodeClass(Key),
    NodeOverlay(Key),
    Buffer(Key),
    ProvisioningRequest(Key),

    /// Undoes what should not outlast this leader.
    Handover,
}
