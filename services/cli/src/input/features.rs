//! Requests, and the features behind gates, as cluster-state would see to them.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_compat::{FeatureGates, Gate};
use tenon_model::{Cluster, Key, Object, Owner, RepairStage};

use super::workloads::Workloads;
use crate::manifest::Notes;

/// Whoever plans with such an object wants to see its effect, so it counts unless its gate is named and off.
pub(super) fn apply_gates(cluster: &mut Cluster, gates: &FeatureGates, notes: &mut Notes) {
    let mut is_off = |gate: Gate, is_used: bool, objects: &str| {
        match gates.get(gate).filter(|_| is_used) {
            None if is_used => notes.add(format!("{objects} count here; a cluster needs the feature gate {gate:?}")),
            Some(false) => notes.add(format!("{objects} were ignored, because the feature gate {gate:?} is off")),
            _ => {}
        }
        gates.get(gate) == Some(false)
    };
    if is_off(Gate::NodeOverlay, !cluster.overlays.is_empty(), "NodeOverlays") {
        cluster.overlays.clear();
    }
    if is_off(Gate::CapacityBuffer, !cluster.buffers.is_empty(), "CapacityBuffers") {
        cluster.buffers.clear();
        cluster.headroom.retain(|_, room| !room.is_for_buffer());
    }
    if is_off(Gate::StaticCapacity, cluster.pools.values().any(|pool| pool.replicas.is_some()), "static pools") {
        for pool in cluster.pools.values_mut().filter(|pool| pool.replicas.is_some()) {
            Arc::make_mut(pool).invalid = Some("spec.replicas: needs the feature gate StaticCapacity".into());
        }
    }
}

pub(super) fn size_buffers(cluster: &mut Cluster, workloads: &Workloads, notes: &mut Notes) {
    for buffer in cluster.buffers.clone().into_values() {
        let Owner { kind, name } = &buffer.source;
        let sized = match (&buffer.invalid, workloads.described_by(buffer.namespace(), &buffer.source)) {
            (Some(fault), _) => Err(fault.clone()),
            (None, None) => Err(format!("the input has no {kind} {name} in its namespace")),
            (None, Some((shape, scale))) => buffer.headroom(shape.clone(), scale),
        };
        let sized =
            sized.inspect_err(|why| notes.add(format!("CapacityBuffer {}: it keeps no room: {why}", buffer.key)));
        cluster.insert(Object::Headroom(sized.unwrap_or_else(|_| buffer.no_headroom()).into()));
    }
}

pub(super) fn size_requests(cluster: &mut Cluster, workloads: &Workloads, notes: &mut Notes) {
    for request in cluster.requests.clone().into_values().filter(|it| it.is_open() && it.invalid.is_none()) {
        let shapes = tenon_core::request_templates(&request).map(|source| {
            let shape = workloads.described_by(request.namespace(), &source).map(|(shape, _)| Arc::new(shape.clone()));
            shape.ok_or(source.name)
        });
        match shapes.collect::<Result<Vec<_>, _>>() {
            Ok(shapes) => cluster
                .headroom
                .extend(request.headroom(shapes, 0).into_iter().map(|it| (it.buffer.clone(), it.into()))),
            Err(name) => notes.add(format!(
                "ProvisioningRequest {}: it gets no room: the input has no PodTemplate {name} in its namespace",
                request.key
            )),
        }
    }
}

/// Deletes the claims that are due for repair, by the KWOK provider's policies, and returns their names.
pub(super) fn repair(cluster: &mut Cluster, gates: &FeatureGates, now: Timestamp, notes: &mut Notes) -> Vec<Key> {
    let policies = if gates.is_on(Gate::NodeRepair) { tenon_provider_kwok::repair_policies() } else { vec![] };
    let mut due = Vec::new();
    for claim in cluster.claims.values().filter(|claim| claim.deleted.is_none()) {
        match cluster.repair(claim, &policies, now) {
            Some(repair) if repair.stage == RepairStage::Due => due.push(claim.name.clone()),
            Some(repair) => notes.add(format!("Node {} stays: {}", claim.status.node_name, repair.message)),
            None => {}
        }
    }
    let doomed = cluster.claims.values_mut().filter(|claim| due.contains(&claim.name));
    doomed.for_each(|claim| Arc::make_mut(claim).deleted = Some(now));
    due
}
