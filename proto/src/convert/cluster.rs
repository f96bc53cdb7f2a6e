use tenon_model::*;

use super::{Convert, Invalid};
use crate::cluster::v1 as pb;

enums! {
    Status => pb::Status { True False Unknown }
    Reason => pb::Reason { Empty Underutilized Drifted Expired DaemonSetPending OnDemandShort Unhealthy }
    ProvisioningClass => pb::ProvisioningClass { CheckCapacity AtomicScaleUp }
    CommitmentUnit => pb::CommitmentUnit { Instances Vcpus Dollars }
    ConsolidationPolicy => pb::ConsolidationPolicy { WhenEmpty WhenEmptyOrUnderutilized Balanced }
}

messages! {
    Condition => pb::Condition { kind status reason message since observed_generation }
    NodePool => pb::NodePool {
        name uid generation deleted labels annotations spec weight limits replicas consolidation_policy
        consolidate_after budgets invalid status settings invalid_disruption stamped_by_karpenter
    }
    PoolStatus => pb::PoolStatus { conditions resources nodes node_class_observed_generation }
    Budget => pb::Budget { size reasons window }
    Window => pb::Window { schedule duration }
    ClaimSpec => pb::ClaimSpec { node_class requirements taints startup_taints expire_after termination_grace_period }
    NodeClassRef => pb::NodeClassRef { group kind name }
    NodeClass => pb::NodeClass { reference uid generation deleted finalizers conditions json }
    NodeOverlay => pb::NodeOverlay { name generation requirements price capacity weight invalid conditions }
    Commitment => pb::Commitment { name requirements unit quantity price expires }
    Buffer => pb::Buffer { key generation source replicas percentage limits invalid conditions }
    Headroom => pb::Headroom { buffer generation shape hosts }
    NodeClaim => pb::NodeClaim { name uid generation created deleted finalizers labels annotations spec requests status }
    ClaimStatus => pb::ClaimStatus { provider_id node_name image_id capacity allocatable conditions last_pod_event }
    Node => pb::Node {
        name uid created deleted finalizers labels provider_id taints cordoned held do_not_disrupt ready capacity
        allocatable conditions
    }
    Namespace => pb::Namespace { name labels }
    VolumeClaim => pb::VolumeClaim { key storage_class volume selected_node deleting lost single_pod many_nodes }
    Volume => pb::Volume { name driver node_affinity }
    StorageClass => pb::StorageClass { name driver wait_for_first_consumer allowed_topologies }
    Attachment => pb::Attachment { name node volume }
    NamedAttachLimits => pb::NamedAttachLimits { name limits }
    UnavailableOffering => pb::UnavailableOffering { key node_class scope until message last_resort }
    Backoff => pb::Backoff { pool until message }
    SchedulerRejection => pb::SchedulerRejection { workload nodes before pools probe retry elsewhere message }
    Unreadable => pb::Unreadable { kind key error node }
    ObservedRoom => pb::ObservedRoom { pool template instance_type allocatable static_pods devices until }
    ObservedTaints => pb::ObservedTaints { pool template taints until count }
    Turnover => pb::Turnover { pool lifetime by_family requests }
    Brake => pb::Brake { workload pools until message }

    Pod => pb::Pod {
        key uid created deleted started node_name nominated_node_name unschedulable terminal ready volume_claims shape
        running failed ephemeral_claims scale_in_cost made_claims
    }
    PodShape => pb::PodShape {
        namespace labels owner requests node_selector node_affinity preferred_node_affinity tolerations host_ports
        spread affinity anti_affinity preferred_affinity preferred_anti_affinity priority critical gated
        resource_claims do_not_disrupt deletion_cost termination_grace_period surge no_surge released runs_once safe_to_evict
        has_deletion_cost has_unknown_claims provisioning_request has_default_spread disruption_cost
    }
    PodClaim => pb::PodClaim { name source is_template }
    Released => pb::Released { replica_set since until serving }
    Owner => pb::Owner { kind name }
    NodeTerm => pb::NodeTerm { labels fields }
    Weighted<NodeTerm> => pb::WeightedNodeTerm { weight term }
    PodTerm => pb::PodTerm { topology_key selector namespaces namespace_selector }
    Weighted<PodTerm> => pb::WeightedPodTerm { weight term }
    Toleration => pb::Toleration { key value effect }
    HostPort => pb::HostPort { ip port protocol }
    Spread => pb::Spread { topology_key max_skew required selector min_domains honor_node_affinity honor_node_taints }
    DaemonSet => pb::DaemonSet { key shape }
    Pdb => pb::Pdb { key selector disruptions_allowed never_allows always_allows_unhealthy is_met is_relative }
    Controller => pb::Controller {
        key uid replicas names_node failure deployment template_hash max_surge max_unavailable no_surge ordered_from
        next_pod selector
    }
    Service => pb::Service { key selector }
    ProvisioningRequest => pb::ProvisioningRequest {
        key uid generation created deleting class pod_sets no_retry valid_for invalid conditions
    }
    PodSet => pb::PodSet { template count }

    DeviceClass => pb::DeviceClass { name created selectors extended_resource }
    ResourceSlice => pb::ResourceSlice { name node pool generation slice_count content }
    ResourceClaim => pb::ResourceClaim { key spec deleting allocation reserved_for }
    PodRef => pb::Consumer { key uid }
    ClaimedDevices => pb::ClaimedDevices { requests constraints unmodelled }
    DeviceRequest => pb::DeviceRequest { name choices }
    DeviceChoice => pb::DeviceChoice { name class selectors count admin_access capacity tolerations }
    DeviceConstraint => pb::DeviceConstraint { requests attribute distinct }
    Allocation => pb::Allocation { devices node_terms }
    AllocatedDevice => pb::AllocatedDevice { driver pool device admin_access consumed }

    Plan => pb::Plan { launches placements moves unschedulable recheck kept surplus findings }
    PodRef => pb::PodRef { key uid }
    Launch => pb::Launch {
        pool pool_generation requirements labels requests max_capacity expected pods min_values_relaxed slots annotations
    }
    Choice => pb::Choice { instance_type zone capacity_type price }
    Placement => pb::Placement { node claim pods slots }
    Removal => pb::Removal { claim claim_uid node price pods }
    Unschedulable => pb::Unschedulable { pods reason causes }
    Finding => pb::Finding { kind key generation fault }
    Cause => pb::Cause { code message fields }
}

macro_rules! kinds {
    ($($kind:ident)*) => {
        enums! { Kind => pb::Kind { $($kind)* } }

        impl Convert<pb::Object> for Object {
            fn to_wire(&self) -> pb::Object {
                pb::Object { kind: Some(match self { $(Self::$kind(object) => pb::object::Kind::$kind(object.to_wire()),)* }) }
            }

            fn from_wire(wire: pb::Object) -> Result<Self, Invalid> {
                match wire.kind.ok_or_else(|| Invalid::new("is unknown").within("kind"))? {
                    $(pb::object::Kind::$kind(object) => {
                        Convert::from_wire(object).map(Self::$kind).map_err(|error| error.within(stringify!($kind)))
                    })*
                }
            }
        }
    };
}

kinds! {
    NodePool NodeClass NodeClaim Node Pod DaemonSet Namespace Pdb VolumeClaim Volume StorageClass CsiNode LearntLimits
    UnavailableOffering Unreadable Attachment Backoff SchedulerRejection NodeOverlay Buffer Headroom Deployment ReplicaSet StatefulSet
    ReplicationController OtherOwner ObservedRoom ObservedTaints Brake Turnover Commitment DeviceClass ResourceSlice
    ResourceClaim ResourceClaimTemplate ProvisioningRequest Service
}

impl Convert<String> for Code {
    fn to_wire(&self) -> String {
        self.name().to_owned()
    }

    fn from_wire(wire: String) -> Result<Self, Invalid> {
        Ok(Self::named(&wire))
    }
}

/// Unlike a price, its saving may be negative.
impl Convert<pb::Move> for Move {
    fn to_wire(&self) -> pb::Move {
        let (removals, launches, placements) =
            (self.removals.to_wire(), self.launches.to_wire(), self.placements.to_wire());
        pb::Move { reason: self.reason.to_wire(), removals, launches, placements, saving: self.saving }
    }

    fn from_wire(wire: pb::Move) -> Result<Self, Invalid> {
        Ok(Self {
            reason: Convert::from_wire(wire.reason).map_err(|error| error.within("reason"))?,
            removals: Convert::from_wire(wire.removals).map_err(|error| error.within("removals"))?,
            launches: Convert::from_wire(wire.launches).map_err(|error| error.within("launches"))?,
            placements: Convert::from_wire(wire.placements).map_err(|error| error.within("placements"))?,
            saving: if wire.saving.is_finite() { wire.saving } else { 0.0 },
        })
    }
}

impl Convert<pb::Kept> for Kept {
    fn to_wire(&self) -> pb::Kept {
        let pb::Cause { code, message, fields } = self.cause.to_wire();
        pb::Kept { claim: self.claim.to_wire(), wanted: self.wanted.to_wire(), message, code, fields }
    }

    fn from_wire(wire: pb::Kept) -> Result<Self, Invalid> {
        let pb::Kept { claim, wanted, message, code, fields } = wire;
        let wanted = Convert::from_wire(wanted).map_err(|error| error.within("wanted"))?;
        Ok(Self { claim: claim.into(), wanted, cause: Cause { code: Code::named(&code), message, fields } })
    }
}

impl Convert<Vec<pb::Condition>> for Conditions {
    fn to_wire(&self) -> Vec<pb::Condition> {
        self.0.to_wire()
    }

    fn from_wire(wire: Vec<pb::Condition>) -> Result<Self, Invalid> {
        Convert::from_wire(wire).map(Self)
    }
}

impl Convert<pb::Selector> for Vec<Requirement> {
    fn to_wire(&self) -> pb::Selector {
        pb::Selector { requirements: self.to_wire() }
    }

    fn from_wire(wire: pb::Selector) -> Result<Self, Invalid> {
        Convert::from_wire(wire.requirements)
    }
}

impl Convert<pb::BudgetSize> for BudgetSize {
    fn to_wire(&self) -> pb::BudgetSize {
        match *self {
            Self::Nodes(amount) => pb::BudgetSize { amount, percent: false },
            Self::Percent(amount) => pb::BudgetSize { amount, percent: true },
        }
    }

    fn from_wire(wire: pb::BudgetSize) -> Result<Self, Invalid> {
        Ok(if wire.percent { Self::Percent(wire.amount) } else { Self::Nodes(wire.amount) })
    }
}

required!(BudgetSize => pb::BudgetSize);

impl Convert<Option<pb::DoNotDisrupt>> for DoNotDisrupt {
    fn to_wire(&self) -> Option<pb::DoNotDisrupt> {
        match self {
            Self::No => None,
            Self::Always => Some(pb::DoNotDisrupt::default()),
            Self::For(period) => Some(pb::DoNotDisrupt { period: period.to_wire(), unreadable: false }),
            Self::Unreadable => Some(pb::DoNotDisrupt { period: None, unreadable: true }),
        }
    }

    fn from_wire(wire: Option<pb::DoNotDisrupt>) -> Result<Self, Invalid> {
        match wire.map(|wire| (wire.period, wire.unreadable)) {
            None => Ok(Self::No),
            Some((None, false)) => Ok(Self::Always),
            Some((None, true)) => Ok(Self::Unreadable),
            Some((Some(period), _)) => Convert::from_wire(period).map(Self::For),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use prost::Message;

    use super::*;

    #[test]
    fn absent_and_empty_stay_apart() {
        let term = |selector| PodTerm { selector, ..PodTerm::default() };
        use DoNotDisrupt::*;
        for do_not_disrupt in [No, Always, For(Duration::ZERO), Unreadable] {
            let shape = PodShape {
                affinity: vec![term(None), term(Some(vec![]))],
                tolerations: vec![
                    Toleration::default(),
                    Toleration { value: Some(String::new()), ..Toleration::default() },
                ],
                do_not_disrupt,
                ..PodShape::default()
            };
            let pod = Object::Pod(Arc::new(Pod { shape: Arc::new(shape), ..Pod::default() }));
            let bytes = pod.to_wire().encode_to_vec();
            assert_eq!(Object::from_wire(pb::Object::decode(bytes.as_slice()).unwrap()), Ok(pod));
        }
    }
}
