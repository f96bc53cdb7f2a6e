use std::time::Duration;

use jiff::Timestamp;

use crate::conditions::{DISRUPTION_REASON, INITIALIZED};
use crate::{ClaimSpec, Conditions, Key, Labels, NODES, Resources, Taint, duration, keys};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeClaim {
    pub name: Key,
    pub uid: Key,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: Labels,
    pub annotations: Labels,
    pub spec: ClaimSpec,
    /// What its pods and DaemonSets asked for when it was planned.
    pub requests: Resources,
    pub status: ClaimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClaimStatus {
    /// Empty until launched.
    pub provider_id: String,
    /// Empty until registered.
    pub node_name: String,
    pub image_id: String,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Conditions,
    /// When a pod, other than a DaemonSet's, last came to or left the node.
    pub last_pod_event: Option<Timestamp>,
}

impl NodeClaim {
    pub fn pool(&self) -> Option<&str> {
        self.labels.get(keys::NODE_POOL).map(String::as_str)
    }

    pub fn is_launched(&self) -> bool {
        !self.status.provider_id.is_empty()
    }

    pub fn is_initialized(&self) -> bool {
        self.status.conditions.is_true(INITIALIZED)
    }

    /// Being deleted, or chosen for disruption: no pod should be planned onto it.
    pub fn is_leaving(&self) -> bool {
        self.deleted.is_some() || self.status.conditions.is_true(DISRUPTION_REASON)
    }

    /// Being vacated only to save money, so that it can still be kept.
    pub fn is_being_consolidated(&self) -> bool {
        let reason = self.status.conditions.get(DISRUPTION_REASON).map(|it| it.reason.as_str());
        self.deleted.is_none() && reason == Some("Underutilized")
    }

    /// The pods that it was bought for, as `namespace/name`.
    pub fn planned_pods(&self) -> impl Iterator<Item = &str> {
        self.annotations.get(keys::PLANNED_PODS).into_iter().flat_map(|pods| pods.split_terminator(','))
    }

    /// While it is being disrupted: each of its pods, as `namespace/name`, with the claim or node meant to take it.
    pub fn planned_moves(&self) -> impl Iterator<Item = (&str, &str)> {
        let moves = self.annotations.get(keys::PLANNED_MOVES).into_iter().flat_map(|moves| moves.split(','));
        moves.filter_map(|entry| entry.split_once('='))
    }

    /// The DRA drivers that must have published its node's devices before it is initialised.
    pub fn requested_drivers(&self) -> impl Iterator<Item = &str> {
        self.annotations.get(keys::REQUESTED_DRIVERS).into_iter().flat_map(|drivers| drivers.split_terminator(','))
    }

    /// Dollars an hour at launch, if Tenon launched it and the provider said.
    pub fn price(&self) -> Option<f64> {
        self.annotations.get(keys::PRICE)?.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0)
    }

    /// What NodeOverlays give it, of which its provider knows nothing.
    pub fn overlay_capacity(&self) -> Resources {
        self.annotations.get(keys::OVERLAY_CAPACITY).and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    /// When `expireAfter` runs out.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(duration::after(self.created, self.spec.expire_after?))
    }

    /// When its drain stops waiting for anything.
    pub fn termination_deadline(&self) -> Option<Timestamp> {
        self.annotations.get(keys::TERMINATION_TIMESTAMP)?.parse().ok()
    }

    /// After moves that were rolled back: the time before which no other is tried, and how many there have been.
    pub fn retry_after(&self) -> Option<(Timestamp, u32)> {
        let (time, count) = self.annotations.get(keys::RETRY_AFTER)?.split_once(' ')?;
        Some((time.parse().ok()?, count.parse().ok()?))
    }

    /// How long it is left alone after so many rollbacks.
    pub fn retry_wait(rollbacks: u32) -> Duration {
        Duration::from_secs(60 * 4u64.pow(rollbacks.clamp(1, 7) - 1)).min(Duration::from_secs(24 * 3600))
    }

    /// When its pods will have stood still for `period`. `None` until it is initialised.
    pub fn settled_at(&self, period: Duration) -> Option<Timestamp> {
        let initialized = self.status.conditions.true_since(INITIALIZED)?;
        Some(duration::after(self.status.last_pod_event.unwrap_or(initialized).max(initialized), period))
    }

    /// Whether a taint on its node must go before the node is initialised.
    pub fn is_startup_taint(&self, taint: &Taint) -> bool {
        taint.is_ephemeral() || self.spec.startup_taints.iter().any(|startup| startup.same_slot(taint))
    }

    /// Whether a taint on its node is expected to go away during boot. One that the pool does not declare at all
    /// gets the benefit of the doubt: the next machine would come up with it too.
    pub fn is_boot_taint(&self, taint: &Taint) -> bool {
        self.is_startup_taint(taint) || self.is_undeclared_taint(taint)
    }

    /// Whether a taint on its node comes from neither the pool, Kubernetes nor Tenon.
    pub fn is_undeclared_taint(&self, taint: &Taint) -> bool {
        ![keys::DISRUPTED_TAINT, keys::UNSCHEDULABLE_TAINT].contains(&taint.key.as_str())
            && !taint.is_for_steering()
            && !self.is_startup_taint(taint)
            && !self.spec.taints.iter().any(|own| own.same_slot(taint))
    }

    /// Whether it was bought for a move that was rolled back, and has never had a pod.
    pub fn is_unused_replacement(&self) -> bool {
        self.annotations.contains_key(keys::UNUSED) && self.status.last_pod_event.is_none()
    }

    /// What it counts against its pool's limits: its capacity, or before launch the most that the cloud could pick.
    pub fn charge(&self) -> Resources {
        let mut charge = if self.is_launched() {
            self.status.capacity.clone()
        } else {
            let recorded = self.annotations.get(keys::MAX_CAPACITY).and_then(|text| text.parse().ok());
            recorded.unwrap_or_else(|| self.requests.clone())
        };
        charge.set(NODES, 1);
        charge
    }
}
