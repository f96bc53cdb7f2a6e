use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustc_hash::FxHashSet;

use crate::{DoNotDisrupt, Effect, Key, Labels, Node, NodeTerm, PodClaim, Resources, Selector, Taint, Toleration};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pod {
    /// `namespace/name`.
    pub key: Key,
    pub uid: Key,
    pub created: Timestamp,
    /// `deletionTimestamp`: when its grace period ends.
    pub deleted: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub node_name: Option<Key>,
    pub nominated_node_name: Option<Key>,
    /// kube-scheduler has tried and found no node.
    pub unschedulable: bool,
    /// Succeeded or Failed: it holds no resources.
    pub terminal: bool,
    /// In the phase Running, or Unknown, which the Eviction API guards alike.
    pub running: bool,
    /// In the phase Failed.
    pub failed: bool,
    pub ready: bool,
    /// Its PersistentVolumeClaims, generic ephemeral ones included, as `namespace/name`.
    pub volume_claims: Vec<Key>,
    /// Those of them that end with it. Its successor gets its own.
    pub ephemeral_claims: Vec<Key>,
    /// The names of the ResourceClaims that were made for it, by the names that it gives them.
    pub made_claims: Labels,
    /// Its `pod-deletion-cost`, if Tenon set it. A user's is in the shape.
    pub scale_in_cost: Option<i32>,
    pub shape: Arc<PodShape>,
}

/// What the replicas of a workload have in common. Equal shapes share one allocation: see [`Shapes`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    pub namespace: String,
    pub labels: Labels,
    /// The controller.
    pub owner: Option<Owner>,
    /// What kube-scheduler counts, with `pods: 1`: sidecars, init containers, overhead and resizes are all in.
    pub requests: Resources,
    pub node_selector: Labels,
    /// Alternatives; none means any node. A DaemonSet's bound pod does not carry the term that names its node.
    pub node_affinity: Vec<NodeTerm>,
    pub preferred_node_affinity: Vec<Weighted<NodeTerm>>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    pub spread: Vec<Spread>,
    /// Those are kube-scheduler's defaults, not its own.
    pub has_default_spread: bool,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub preferred_affinity: Vec<Weighted<PodTerm>>,
    pub preferred_anti_affinity: Vec<Weighted<PodTerm>>,
    pub priority: i32,
    /// In `system-cluster-critical` or `system-node-critical`.
    pub critical: bool,
    /// It has scheduling gates.
    pub gated: bool,
    pub resource_claims: Vec<PodClaim>,
    /// It has a resource claim that names neither a ResourceClaim nor a template.
    pub has_unknown_claims: bool,
    /// The key of the ProvisioningRequest whose room it takes.
    pub provisioning_request: Option<Key>,
    pub do_not_disrupt: DoNotDisrupt,
    /// A user's `pod-deletion-cost`, and whether it has one.
    pub deletion_cost: i32,
    pub has_deletion_cost: bool,
    /// Its annotation [`DISRUPTION_COST`](crate::keys::DISRUPTION_COST).
    pub disruption_cost: Option<i32>,
    pub termination_grace_period: Duration,
    /// Its `restartPolicy` is not `Always`.
    pub runs_once: bool,
    /// Its annotation [`SAFE_TO_EVICT`](crate::keys::SAFE_TO_EVICT).
    pub safe_to_evict: Option<bool>,
    /// Its annotation [`SURGE`](crate::keys::SURGE) is `true`, or is `false`. With neither, its pool decides.
    pub surge: bool,
    pub no_surge: bool,
    pub released: Option<Released>,
}

/// A pod that its ReplicaSet has let go of, so that a successor starts while it still runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Released {
    pub replica_set: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// How many of the ReplicaSet's pods were Ready, this one included. Absent for all of them.
    pub serving: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Weighted<T> {
    pub weight: i32,
    pub term: T,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// Empty for every address.
    pub ip: String,
    pub port: u16,
    pub protocol: String,
}

impl HostPort {
    pub fn clashes_with(&self, other: &HostPort) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_empty() || other.ip.is_empty() || self.ip == other.ip)
    }
}

/// A topology spread constraint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub topology_key: String,
    pub max_skew: u32,
    /// `DoNotSchedule` rather than `ScheduleAnyway`.
    pub required: bool,
    /// With `matchLabelKeys` merged in.
    pub selector: Selector,
    pub min_domains: Option<u32>,
    pub honor_node_affinity: bool,
    pub honor_node_taints: bool,
}

/// A pod affinity or anti-affinity term.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    pub topology_key: String,
    /// With `matchLabelKeys` and `mismatchLabelKeys` merged in.
    pub selector: Selector,
    /// The pod's own where the term names no namespace and has no namespace selector.
    pub namespaces: Vec<String>,
    pub namespace_selector: Selector,
}

impl PodShape {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether a taint keeps the pod off a node. `PreferNoSchedule` never does.
    pub fn is_barred_by(&self, taint: &Taint) -> bool {
        taint.effect != Effect::PreferNoSchedule && !self.tolerates(taint)
    }

    /// Whether the node selector and required node affinity accept a node.
    pub fn selects(&self, node_name: &str, labels: &Labels) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && (self.node_affinity.is_empty() || self.node_affinity.iter().any(|term| term.matches(node_name, labels)))
    }

    /// Whether a node's labels and taints let the pod on.
    pub fn accepts(&self, node: &Node) -> bool {
        self.selects(&node.name, &node.labels) && !node.taints.iter().any(|taint| self.is_barred_by(taint))
    }

    /// Its first required spread over something wider than nodes, such as zones.
    pub fn wide_spread(&self) -> Option<&Spread> {
        self.spread.iter().find(|spread| spread.required && spread.topology_key != crate::keys::HOSTNAME)
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// A DaemonSet's pod or a static one: it comes and goes with its node.
    pub fn belongs_to_node(&self) -> bool {
        self.is_owned_by("DaemonSet") || self.is_owned_by("Node")
    }
}

impl Pod {
    pub fn name(&self) -> &str {
        self.key.split_once('/').map_or(&self.key, |(_, name)| name)
    }

    pub fn reference(&self) -> PodRef {
        PodRef { key: self.key.clone(), uid: self.uid.clone() }
    }

    /// Neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.terminal && self.deleted.is_none()
    }

    /// Without a node, and free to take one that an autoscaler could supply.
    pub fn is_waiting(&self) -> bool {
        self.node_name.is_none() && self.is_active() && !self.shape.gated && !self.shape.belongs_to_node()
    }

    /// Waiting, and refused by kube-scheduler.
    pub fn is_pending(&self) -> bool {
        self.is_waiting() && self.unschedulable
    }

    /// Whether plans must count it though it has no node. kube-scheduler also nominates a pod that it has not refused,
    /// while its binding waits for a volume or a device. And a request's room is handed to its pods as they are made.
    pub fn needs_room(&self) -> bool {
        self.is_waiting()
            && (self.unschedulable || self.nominated_node_name.is_some() || self.shape.provisioning_request.is_some())
    }

    /// Whether it, or a successor, needs room elsewhere when its node goes. A StatefulSet creates the successor only
    /// once the old pod has gone, so a terminating pod stands for it until then.
    pub fn is_reschedulable(&self) -> bool {
        let lives_on = self.deleted.is_none() || self.shape.is_owned_by("StatefulSet");
        !self.terminal && lives_on && !self.shape.belongs_to_node() && self.shape.released.is_none()
    }
}

/// One incarnation of a pod.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PodRef {
    pub key: Key,
    pub uid: Key,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DaemonSet {
    pub key: Key,
    /// The template as its pods will be: limits fill missing requests, and the controller's tolerations are added.
    pub shape: Arc<PodShape>,
}

/// Makes equal shapes share one allocation, which saves memory and lets the engine group pods by pointer.
#[derive(Debug, Clone, Default)]
pub struct Shapes {
    known: FxHashSet<Arc<PodShape>>,
    live_at_last_sweep: usize,
}

impl Shapes {
    pub fn intern(&mut self, shape: &mut Arc<PodShape>) {
        if let Some(known) = self.known.get(shape) {
            *shape = known.clone();
            return;
        }
        // Sweeping whenever the set has doubled keeps it bounded at a constant cost for each insert.
        if self.known.len() > 2 * self.live_at_last_sweep + 64 {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.live_at_last_sweep = self.known.len();
        }
        self.known.insert(shape.clone());
    }
}
