//! ProvisioningRequests: room for all the pods of a job, or for none.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::conditions::{BOOKING_EXPIRED, FAILED, PROVISIONED};
use crate::{Cluster, Conditions, Headroom, Key, NodeClaim, PodShape, duration, keys};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProvisioningRequest {
    pub key: Key,
    pub uid: Key,
    pub generation: i64,
    pub created: Timestamp,
    pub deleting: bool,
    /// `None` if it is for another autoscaler.
    pub class: Option<ProvisioningClass>,
    pub pod_sets: Vec<PodSet>,
    /// It fails the first time that its room is not to be had.
    pub no_retry: bool,
    /// For how long after its creation it is tried.
    pub valid_for: Duration,
    /// Why it can never be met.
    pub invalid: Option<String>,
    pub conditions: Conditions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProvisioningClass {
    CheckCapacity,
    AtomicScaleUp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodSet {
    /// The name of a PodTemplate in the request's namespace.
    pub template: String,
    pub count: u32,
}

impl ProvisioningRequest {
    /// How long its room is held once it is there.
    pub const BOOKING: Duration = Duration::from_secs(600);
    pub const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
    pub const MOST_PODS: u64 = 16_384;

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').unwrap_or_default().0
    }

    pub fn pods(&self) -> u64 {
        self.pod_sets.iter().map(|set| u64::from(set.count)).sum()
    }

    /// Whether it is Tenon's, and either waits for its room or has it booked.
    pub fn is_open(&self) -> bool {
        self.class.is_some()
            && !self.deleting
            && !self.conditions.is_true(FAILED)
            && !self.conditions.is_true(BOOKING_EXPIRED)
    }

    pub fn is_provisioned(&self) -> bool {
        self.conditions.is_true(PROVISIONED)
    }

    pub fn booked_until(&self) -> Option<Timestamp> {
        let since = self.conditions.true_since(PROVISIONED).filter(|_| self.is_open())?;
        Some(duration::after(since, Self::BOOKING))
    }

    /// The key of the [`Headroom`] for one of its pod sets. No buffer can have it.
    pub fn key_of_set(request: &str, index: usize) -> Key {
        format!("{request}@{index}").into()
    }

    /// The room for pod sets of these shapes.
    pub fn headroom(&self, shapes: impl IntoIterator<Item = Arc<PodShape>>, generation: i64) -> Vec<Headroom> {
        let room = |(index, (set, shape)): (usize, (&PodSet, _))| {
            let hosts = vec![Key::default(); set.count as usize];
            Headroom { buffer: Self::key_of_set(&self.key, index), generation, shape, hosts }
        };
        self.pod_sets.iter().zip(shapes).enumerate().map(room).collect()
    }
}

impl Headroom {
    /// The ProvisioningRequest that a slot, or the key of some room, belongs to.
    pub fn request_of(key: &str) -> Option<&str> {
        Some(key.split_once('@')?.0)
    }
}

impl NodeClaim {
    /// The ProvisioningRequest that it was bought for, until that has all its nodes.
    pub fn provisioning_request(&self) -> Option<&str> {
        self.annotations.get(keys::PROVISIONING_REQUEST).map(String::as_str)
    }
}

impl Cluster {
    /// The room of each of a request's pod sets.
    pub fn headroom_of<'a>(&'a self, request: &'a str) -> impl Iterator<Item = &'a Arc<Headroom>> + Clone {
        (0..).map_while(move |index| self.headroom.get(&ProvisioningRequest::key_of_set(request, index)))
    }

    /// The request whose room a pod is to take, if Tenon serves it.
    pub fn request_for(&self, shape: &PodShape) -> Option<&Arc<ProvisioningRequest>> {
        self.requests.get(shape.provisioning_request.as_ref()?).filter(|request| request.class.is_some())
    }

    /// A request whose room is booked, but is not known yet to be on which nodes.
    pub fn unresolved_booking(&self, now: Timestamp) -> Option<&Arc<ProvisioningRequest>> {
        let mut booked = self.requests.values().filter(|it| it.booked_until().is_some_and(|until| now < until));
        booked.find(|request| self.headroom_of(&request.key).next().is_none())
    }
}
