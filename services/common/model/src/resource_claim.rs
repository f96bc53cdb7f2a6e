//! What pods ask of devices: DeviceClasses, ResourceClaims and their templates.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{Cluster, Key, NamedAmounts, NodeTerm, Pod, PodRef, PodShape, Toleration};

/// Every class backs the extended resource that has its name after this.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceClass {
    pub name: Key,
    pub created: Timestamp,
    /// CEL expressions, all of which a device must meet.
    pub selectors: Vec<String>,
    pub extended_resource: Option<String>,
}

/// An entry of a pod's `spec.resourceClaims`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct PodClaim {
    pub name: String,
    /// The key of a ResourceClaim, or of the template from which each pod gets its own.
    pub source: Key,
    pub is_template: bool,
}

/// A ResourceClaim or a ResourceClaimTemplate.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceClaim {
    pub key: Key,
    pub spec: Arc<ClaimedDevices>,
    pub deleting: bool,
    pub allocation: Option<Allocation>,
    /// A consumer that is no pod has an empty key.
    pub reserved_for: Vec<PodRef>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ClaimedDevices {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<DeviceConstraint>,
    /// A field that Tenon does not model.
    pub unmodelled: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    pub name: String,
    /// The one of `exactly`, or those of `firstAvailable` in order.
    pub choices: Vec<DeviceChoice>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DeviceChoice {
    /// Empty for `exactly`.
    pub name: String,
    pub class: Key,
    pub selectors: Vec<String>,
    /// `None` for all that match.
    pub count: Option<u32>,
    /// It takes a device from nobody.
    pub admin_access: bool,
    pub capacity: NamedAmounts,
    pub tolerations: Vec<Toleration>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct DeviceConstraint {
    /// As `request` or `request/choice`; none for all.
    pub requests: Vec<String>,
    /// With its domain.
    pub attribute: String,
    /// `distinctAttribute` rather than `matchAttribute`.
    pub distinct: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allocation {
    pub devices: Vec<AllocatedDevice>,
    /// Where the devices can be used. Alternatives; none means any node.
    pub node_terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AllocatedDevice {
    pub driver: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    /// Of a shareable device. Empty if the claim has all of it.
    pub consumed: NamedAmounts,
}

impl Pod {
    /// The name under which [`Pod::made_claims`] has the claim for its extended resources.
    pub const EXTENDED_CLAIM: &str = "";

    /// The ResourceClaims that it names, which its successor will use too.
    pub fn lasting_claims(&self) -> impl Iterator<Item = &Key> {
        self.shape.resource_claims.iter().filter(|claim| !claim.is_template).map(|claim| &claim.source)
    }

    /// The key of the claim that was made for it under a name.
    pub fn made_claim(&self, name: &str) -> Option<Key> {
        self.made_claims.get(name).map(|claim| format!("{}/{claim}", self.shape.namespace).into())
    }

    /// The keys of all its ResourceClaims that it knows of.
    pub fn claim_keys(&self) -> impl Iterator<Item = Key> {
        self.lasting_claims().cloned().chain(self.made_claims.keys().filter_map(|name| self.made_claim(name)))
    }
}

impl Cluster {
    /// The class whose devices stand for an extended resource. Of several, kube-scheduler takes the newest.
    pub fn class_backing(&self, resource: &str) -> Option<&Arc<DeviceClass>> {
        if let Some(name) = resource.strip_prefix(IMPLICIT_RESOURCE) {
            return self.device_classes.get(name);
        }
        let backing = self.device_classes.values().filter(|it| it.extended_resource.as_deref() == Some(resource));
        backing.rev().max_by_key(|class| class.created)
    }

    /// Whether a pod's devices may come by dynamic resource allocation.
    pub fn uses_devices(&self, shape: &PodShape) -> bool {
        let is_backed = |(name, _): (&str, i64)| name.contains('/') && self.class_backing(name).is_some();
        !shape.resource_claims.is_empty()
            || shape.has_unknown_claims
            || (!self.device_classes.is_empty() && shape.requests.iter().any(is_backed))
    }

    /// Takes back the allocations of a pod's claims, as when it has stopped and its successor is yet to be bound.
    pub fn free_claims_of(&mut self, pod: &Pod) {
        for key in pod.claim_keys() {
            let Some(claim) = self.resource_claims.get_mut(&key).map(Arc::make_mut) else { continue };
            let was_reserved = claim.reserved_for.extract_if(.., |it| it.key == pod.key).count() > 0;
            claim.allocation.take_if(|_| was_reserved && claim.reserved_for.is_empty());
        }
    }
}
