use jiff::Timestamp;

use crate::{Cause, Key, Kind, Labels, PodRef, Reason, Requirement, Resources};

/// What the engine decided. The leader checks each part against the newest state and commits what still holds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub launches: Vec<Launch>,
    pub placements: Vec<Placement>,
    pub moves: Vec<Move>,
    /// What static pools have beyond their replicas. These go without a move, whatever the budgets.
    pub surplus: Vec<Removal>,
    pub unschedulable: Vec<Unschedulable>,
    pub findings: Vec<Finding>,
    /// From a search for disruptions: why each node that is in no move stays.
    pub kept: Vec<Kept>,
    /// When the passing of time alone could next change the plan.
    pub recheck: Option<Timestamp>,
}

/// A NodeClaim to create.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Launch {
    pub pool: Key,
    /// The pool's generation that the plan was made for.
    pub pool_generation: i64,
    /// The claim's whole `spec.requirements`, with the list of instance types. Its pods run on anything that meets them.
    pub requirements: Vec<Requirement>,
    /// Values chosen for labels that the provider does not decide, besides the template's own.
    pub labels: Labels,
    /// Its pods and DaemonSets together.
    pub requests: Resources,
    /// For each resource, the most that any listed type has. Limits are charged this until the cloud has picked one.
    pub max_capacity: Resources,
    /// The cheapest offering that meets the requirements.
    pub expected: Choice,
    pub pods: Vec<PodRef>,
    /// The slots of [`Headroom`](crate::Headroom) that it holds.
    pub slots: Vec<Key>,
    pub min_values_relaxed: bool,
    /// For the claim, besides the template's own.
    pub annotations: Labels,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Choice {
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: String,
    pub price: f64,
}

/// Pods that fit a node that exists or is on its way.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placement {
    /// `None` while it has not joined.
    pub node: Option<Key>,
    /// `None` for a node that Tenon does not manage.
    pub claim: Option<Key>,
    pub pods: Vec<PodRef>,
    /// The slots of [`Headroom`](crate::Headroom) that it holds.
    pub slots: Vec<Key>,
}

impl Placement {
    /// The claim, or else the node.
    pub fn host(&self) -> Option<&Key> {
        self.claim.as_ref().or(self.node.as_ref())
    }
}

/// One disruption, committed whole or not at all: launch the replacements, then drain and delete the nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Move {
    pub reason: Reason,
    pub removals: Vec<Removal>,
    pub launches: Vec<Launch>,
    /// Where the evicted pods go that no replacement takes.
    pub placements: Vec<Placement>,
    /// What it takes off the bill, in dollars an hour. Negative if it adds to it.
    pub saving: f64,
}

/// A node to drain and delete.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Removal {
    pub claim: Key,
    pub claim_uid: Key,
    pub node: Key,
    /// Dollars an hour; zero if unknown.
    pub price: f64,
    /// The pods that must move. If any other has come by the time the node is tainted, the move is called off.
    pub pods: Vec<PodRef>,
}

/// A node that stays.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kept {
    pub claim: Key,
    /// Why it should go, if it is held back: `None` if it has no cause to go.
    pub wanted: Option<Reason>,
    pub cause: Cause,
}

/// Pods that get no node, all for one reason.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unschedulable {
    pub pods: Vec<PodRef>,
    /// In a user's words, with the rule and the numbers for each pool.
    pub reason: String,
    /// Its parts: one for each pool, or one for the pod.
    pub causes: Vec<Cause>,
}

/// For the status of a static pool, a NodeOverlay or a CapacityBuffer: what only a scheduler can tell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    pub key: Key,
    pub generation: i64,
    /// Why the object does not get what it asks for. `None` if it does.
    pub fault: Option<Cause>,
}
