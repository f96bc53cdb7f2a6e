//! Between the provider contract's messages and the core's types.

use std::time::Duration;

use jiff::Timestamp;
use tenon_core::provider::*;
use tenon_model::{Condition, NodeClaim, Requirement, Resources, Status};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Capability};

pub fn provider(id: ProviderId, handshake: &pb::HandshakeResponse) -> Provider {
    let kind = |pb::NodeClassKind { group, kind, finalizer, .. }| ClassKind { group, kind, finalizer };
    Provider {
        id,
        name: handshake.name.clone(),
        kinds: handshake.node_class_kinds.iter().cloned().map(kind).collect(),
        well_known_labels: handshake.well_known_labels.clone(),
        label_aliases: handshake.label_aliases.clone(),
        repairs: handshake.repairs(),
        batches: handshake.can(Capability::Batch),
        checks_drift: handshake.can(Capability::Drift),
        registers: handshake.can(Capability::Register),
        finalizes: handshake.can(Capability::FinalizeNodeClass),
        sweeps: handshake.can(Capability::Sweep),
    }
}

pub fn instance(it: pb::Instance) -> Instance {
    Instance {
        is_terminating: it.state() == pb::InstanceState::Terminating,
        provider_id: it.provider_id,
        claim_uid: it.claim_uid.into(),
        created: Timestamp::from_wire(it.created).ok(),
        labels: it.labels,
        annotations: it.annotations,
        capacity: Resources(it.capacity),
        allocatable: Resources(it.allocatable),
        image_id: it.image_id,
        price: it.price,
    }
}

pub fn launched(instances: impl IntoIterator<Item = pb::Instance>, failures: Vec<pb::Failure>) -> Launched {
    Launched {
        instances: instances.into_iter().map(instance).collect(),
        failures: failures.into_iter().map(failure).collect(),
    }
}

pub fn failure(it: pb::Failure) -> Failure {
    let class = match it.class() {
        pb::FailureClass::Unspecified | pb::FailureClass::Denied => FailureClass::Other,
        pb::FailureClass::Capacity => FailureClass::Capacity,
        pb::FailureClass::Quota => FailureClass::Quota,
        pb::FailureClass::Refused => FailureClass::Refused,
        pb::FailureClass::Throttled => FailureClass::Throttled,
        pb::FailureClass::NodeClassNotReady => FailureClass::NodeClassNotReady,
    };
    Failure {
        class,
        reason: it.reason,
        message: it.message,
        offerings: it.offerings.into_iter().filter_map(|it| Convert::from_wire(it.requirements).ok()).collect(),
        retry_after: Duration::from_wire(it.retry_after).ok(),
        node_class_only: it.node_class_only,
    }
}

pub fn resolved_class(it: pb::ResolveNodeClassResponse) -> ResolvedClass {
    let condition = |it: pb::NodeClassCondition| Condition {
        kind: it.r#type,
        status: it.status.map_or(Status::Unknown, |holds| if holds { Status::True } else { Status::False }),
        reason: it.reason,
        message: it.message,
        ..Condition::default()
    };
    ResolvedClass {
        status_json: it.status_json,
        conditions: it.conditions.into_iter().map(condition).collect(),
        annotations: it.annotations,
        recheck_after: Duration::from_wire(it.recheck_after).ok(),
    }
}

pub fn notice(event: pb::Event) -> Notice {
    let kind = match event.kind() {
        pb::EventKind::Unspecified | pb::EventKind::Notice => NoticeKind::Information,
        pb::EventKind::Interruption => NoticeKind::Interruption,
        pb::EventKind::Failed => NoticeKind::MachineFailed,
        pb::EventKind::LaunchFailed => NoticeKind::LaunchFailed,
    };
    let pb::InstanceRef { provider_id, claim_uid, claim_name, .. } = event.instance.unwrap_or_default();
    Notice {
        id: event.id.into(),
        kind,
        instance: InstanceRef { provider_id, claim_uid: claim_uid.into(), claim_name: claim_name.into(), batch: None },
        reason: event.reason,
        message: event.message,
        failure: failure(event.failure.unwrap_or_default()),
        deadline: Timestamp::from_wire(event.deadline).ok(),
        instance_id: event.instance_id,
        close_by_labels: event.close_by_labels,
    }
}

pub fn selectors(closed: Vec<Vec<Requirement>>) -> Vec<pb::OfferingSelector> {
    closed.iter().map(|scope| pb::OfferingSelector { requirements: scope.to_wire() }).collect()
}

pub fn batch(Batch { id, claim_uids, recipe }: Batch) -> pb::Batch {
    pb::Batch { id, claim_uids: claim_uids.to_wire(), recipe }
}

pub fn reference(it: InstanceRef) -> Option<pb::InstanceRef> {
    let (claim_uid, claim_name) = (it.claim_uid.to_wire(), it.claim_name.to_wire());
    Some(pb::InstanceRef { provider_id: it.provider_id, claim_uid, claim_name, batch: it.batch.map(batch) })
}

pub fn node_report(NodeReport { instance_type, image_id, capacity }: NodeReport) -> pb::NodeReport {
    pb::NodeReport { instance_type, image_id, capacity: capacity.0 }
}

/// A claim's machine, as far as drift depends on it.
pub fn instance_of(claim: &NodeClaim) -> pb::Instance {
    pb::Instance {
        provider_id: claim.status.provider_id.clone(),
        claim_uid: claim.uid.to_string(),
        labels: claim.labels.clone(),
        annotations: claim.annotations.clone(),
        image_id: claim.status.image_id.clone(),
        ..pb::Instance::default()
    }
}
