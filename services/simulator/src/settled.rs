//! What must hold in the end, once the faults have stopped.

use tenon_model::conditions::DRIFTED;
use tenon_model::{NodeClaim, keys};

use crate::api::ApiServer;
use crate::cloud::Cloud;
use crate::invariants::{Invariant, Verdict, ensure};
use crate::kubelets::UNDECLARED_TAINT;
use crate::scenario::WorkloadKind;
use crate::workloads::Workloads;

const RECORDS: [&str; 3] = [keys::DISRUPTION, keys::PLANNED_MOVES, "tenon.dev/batch-record"];

pub fn check(api: &ApiServer, cloud: &Cloud, workloads: &Workloads) -> Verdict {
    let objects = &api.objects;
    for (index, workload) in workloads.all.iter().enumerate() {
        let serving = api.pods.serving(index);
        let runs = serving == workload.replicas && (serving == 0 || !matches!(workload.kind, WorkloadKind::Job(_)));
        ensure(runs, Invariant::EveryPodRuns, || format!("{} has {serving} of {}", workload.name, workload.replicas))?;
    }
    for id in cloud.machines.keys().chain(objects.nodes.values().map(|node| &node.provider_id)) {
        let is_claimed = objects.claims.values().any(|claim| claim.status.provider_id == *id);
        ensure(is_claimed && cloud.machines.contains_key(id), Invariant::NoLeak, || {
            format!("{id} lacks its claim or machine")
        })?;
    }
    for node in objects.nodes.values() {
        let is_clean = !node.cordoned && !node.held && node.taints.iter().all(|taint| taint.key == UNDECLARED_TAINT);
        ensure(is_clean, Invariant::NoMarksLeft, || format!("{} is cordoned or has {:?}", node.name, node.taints))?;
    }
    let released = objects.pods.values().find(|pod| pod.shape.released.is_some());
    ensure(released.is_none(), Invariant::NoMarksLeft, || format!("{:?} is released", released.map(|pod| &pod.key)))?;
    objects.claims.values().try_for_each(|claim| check_claim(api, workloads, claim))
}

fn check_claim(api: &ApiServer, workloads: &Workloads, claim: &NodeClaim) -> Verdict {
    let (name, record) = (&claim.name, RECORDS.iter().find(|key| claim.annotations.contains_key(**key)));
    ensure(record.is_none(), Invariant::NoMarksLeft, || format!("{name} has {record:?}"))?;
    ensure(claim.is_initialized() && !claim.is_leaving(), Invariant::Settles, || format!("{name} is coming or going"))?;
    let pods = || api.pods.on(&claim.status.node_name).filter_map(|pod| workloads.of(pod));
    ensure(pods().next().is_some(), Invariant::Settles, || format!("{name} is empty"))?;
    // Nothing keeps the successor of such a pod off the node that it leaves.
    let may_stay = pods().any(|(_, workload)| workload.tolerates_all());
    ensure(may_stay || !claim.status.conditions.is_true(DRIFTED), Invariant::Settles, || {
        format!("{name} is still drifted")
    })
}
