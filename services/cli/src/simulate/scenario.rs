//! Turns the input into what the simulator plays. That begins with no node, and knows no volumes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_engine::Input;
use tenon_model::{Cluster, Commitment, NodePool, Object, Pod, PodShape, ResourceClaim, keys};
use tenon_simulator::{Count, DisruptionBudget, Happening, Scenario, Workload, WorkloadKind};

use super::demand::{Demand, MOST_REPLICAS};
use crate::input::{Declared, Loaded};
use crate::manifest::Notes;
use crate::text::{nearest, some_of};

/// Longer than any simulation: a Job's pod runs until the demand says that there are fewer.
const JOB: WorkloadKind = WorkloadKind::Job(10 * 365 * 24 * 3600);
/// Where workloads share a name, the demand is for the first of these.
const KINDS: [&str; 3] = ["Rollout", "Deployment", "StatefulSet"];

pub(super) fn of(loaded: &Loaded, demand: &Demand, boot_time: Duration, notes: &mut Notes) -> anyhow::Result<Scenario> {
    let mut scenario = setting(loaded, notes);
    ensure!(!scenario.pools.is_empty(), "the input has no NodePool that can launch");
    ensure!(boot_time <= Duration::from_secs(600), "--boot-time is more than 10m");
    scenario.boot = (boot_time.as_secs(), boot_time.as_secs());

    let mut declared = loaded.declarations.workloads(&loaded.cluster)?;
    declared.sort_by_key(|it| KINDS.iter().position(|kind| *kind == it.kind).unwrap_or(KINDS.len()));
    let (homeless, mut series) = (homeless(loaded, &declared, notes), demand.workloads.clone());
    let (mut names, mut steady_jobs) = (HashSet::new(), Vec::new());
    for (index, it) in declared.iter().enumerate() {
        let key = format!("{}/{}", it.shape.namespace, it.name);
        let changes = if it.kind == "Pod" { None } else { series.remove(&key) };
        let mut workload = workload(loaded, it);
        // A name with a space is no other workload's.
        if !names.insert(key.clone()) {
            workload.name = format!("{} {index}", it.name);
        }
        steady_jobs.extend((workload.kind == JOB && changes.is_none() && workload.replicas > 0).then_some(key));
        if homeless.contains(&index) || (workload.replicas == 0 && changes.is_none()) {
            continue;
        }
        let changes = changes.unwrap_or_default();
        workload.replicas = changes.get(&0).copied().unwrap_or(workload.replicas);
        let mut last = workload.replicas;
        for (time, replicas) in
            changes.into_iter().filter(|(_, replicas)| std::mem::replace(&mut last, *replicas) != *replicas)
        {
            scenario.script.push((time, Happening::Scale(scenario.workloads.len(), replicas)));
        }
        scenario.workloads.push(workload);
    }
    let unknown = Vec::from_iter(series.keys());
    if let Some(first) = unknown.first().filter(|_| !demand.is_broad || unknown.len() == demand.workloads.len()) {
        let hint = nearest(first, names.iter().map(String::as_str)).map(|it| format!("; did you mean {it}?"));
        bail!(
            "--demand names workloads that the input lacks, or that nothing scales: {}{}",
            some_of(&unknown),
            hint.unwrap_or_default()
        );
    }
    if !unknown.is_empty() {
        notes.add(format!("the demand of workloads that the input lacks was ignored: {}", some_of(&unknown)));
    }
    if !steady_jobs.is_empty() {
        notes.add(format!("these Jobs have no demand, so they run throughout: {}", some_of(&steady_jobs)));
    }
    let pods: u64 = scenario.workloads.iter().map(|it| u64::from(it.replicas)).sum();
    ensure!(pods <= MOST_REPLICAS.into(), "it begins with {pods} pods, and the limit is {MOST_REPLICAS}");
    scenario.drop_dominated_types();
    Ok(scenario)
}

/// All but the workloads.
fn setting(loaded: &Loaded, notes: &mut Notes) -> Scenario {
    let cluster = &loaded.cluster;
    let pools = cluster.pools.values().filter(|it| it.invalid.is_none() && it.deleted.is_none()).map(|pool| {
        let mut pool = NodePool { uid: pool.name.clone(), status: Default::default(), ..NodePool::clone(pool) };
        // No agent runs here that would remove them.
        pool.spec.startup_taints.clear();
        pool
    });
    let pools: Vec<_> = pools.collect();
    let mut catalogs = loaded.catalogs.clone();
    catalogs.retain(|class, _| pools.iter().any(|pool| pool.spec.node_class == *class));
    let kinds = catalogs.values_mut().flat_map(|it| &mut Arc::make_mut(it).instance_types);
    let reserved = kinds.flat_map(|it| it.offerings.extract_if(.., |it| it.reservation.is_some())).count();
    for (is_there, what) in [
        (reserved > 0, "capacity reservations"),
        (!cluster.buffers.is_empty(), "CapacityBuffers"),
        (!cluster.requests.is_empty(), "ProvisioningRequests"),
        (!cluster.volume_claims.is_empty(), "the zones and limits of volumes"),
    ] {
        is_there.then(|| notes.add(format!("{what} are not simulated")));
    }
    let in_force = cluster.commitments_at(loaded.now).0.into_iter();
    let objects = (in_force.map(|it| Object::Commitment(Commitment { expires: None, ..it.clone() }.into())))
        .chain(cluster.daemon_sets.values().cloned().map(Object::DaemonSet))
        .chain(cluster.namespaces.values().cloned().map(Object::Namespace))
        .chain(cluster.overlays.values().cloned().map(Object::NodeOverlay))
        .chain(device_settings(cluster));
    Scenario {
        catalogs,
        pools,
        objects: objects.collect(),
        schedulers: 1,
        options: loaded.options,
        ..Scenario::default()
    }
}

/// DeviceClasses, templates and the claims that pods name, with nothing allocated.
fn device_settings(cluster: &Cluster) -> impl Iterator<Item = Object> {
    let named: BTreeSet<_> = cluster.pods.values().flat_map(|pod| pod.lasting_claims()).collect();
    let claims = named.into_iter().filter_map(|key| cluster.resource_claims.get(key));
    let fresh = claims.map(|it| ResourceClaim { allocation: None, reserved_for: vec![], ..ResourceClaim::clone(it) });
    (cluster.device_classes.values().cloned().map(Object::DeviceClass))
        .chain(cluster.claim_templates.values().cloned().map(Object::ResourceClaimTemplate))
        .chain(fresh.map(|claim| Object::ResourceClaim(claim.into())))
}

/// The workloads that run on nodes of no pool, and that no pool could run. Others that none can are only named.
fn homeless(loaded: &Loaded, declared: &[Declared], notes: &mut Notes) -> HashSet<usize> {
    let cluster = &loaded.cluster;
    let settings = cluster.objects().filter(|it| {
        matches!(it, Object::NodePool(_) | Object::DaemonSet(_) | Object::Namespace(_) | Object::NodeClass(_))
    });
    let pod = |(index, it): (usize, &Declared)| {
        // Each is tried alone.
        let shape = PodShape { affinity: vec![], anti_affinity: vec![], spread: vec![], ..it.shape.clone() };
        let key = format!("{}/{index}", shape.namespace).into();
        Object::Pod(
            Pod { key, uid: index.to_string().into(), unschedulable: true, shape: shape.into(), ..Pod::default() }
                .into(),
        )
    };
    let empty: Cluster = settings.chain(device_settings(cluster)).chain(declared.iter().enumerate().map(pod)).collect();
    let catalogs = tenon_engine::apply_overlays(cluster, loaded.catalogs.clone()).0;
    let plan = tenon_engine::provision(Input { cluster: &empty, ..loaded.input(&catalogs) });
    let pooled: HashSet<_> = cluster.claims.values().map(|it| &*it.status.node_name).collect();
    let (mut homeless, mut reasons) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
    for group in
        plan.unschedulable.iter().filter(|it| it.causes.iter().all(|it| it.code != tenon_model::Code::LimitReached))
    {
        for index in group.pods.iter().filter_map(|pod| pod.uid.parse::<usize>().ok()) {
            let Declared { name, shape, pods, .. } = &declared[index];
            let is_elsewhere = |pod: &Arc<Pod>| pod.node_name.as_deref().is_some_and(|node| !pooled.contains(node));
            let fate = if pods.iter().any(is_elsewhere) && homeless.insert(index) {
                "are left out"
            } else {
                "wait throughout"
            };
            reasons.entry((fate, &group.reason)).or_default().push(format!("{}/{name}", shape.namespace));
        }
    }
    for ((fate, reason), names) in reasons {
        notes.add(format!("the pods of {} {fate}: {reason}", some_of(&names)));
    }
    homeless
}

fn count(amount: &IntOrString) -> Count {
    match amount {
        IntOrString::Int(count) => Count::Pods(count.unsigned_abs()),
        IntOrString::String(text) => Count::Percent(text.trim_end_matches('%').parse().unwrap_or(0)),
    }
}

fn workload(loaded: &Loaded, declared: &Declared) -> Workload {
    let mut shape = declared.shape.clone();
    // The simulator has revisions of its own.
    let terms = shape.affinity.iter_mut().chain(&mut shape.anti_affinity);
    let preferred =
        shape.preferred_affinity.iter_mut().chain(&mut shape.preferred_anti_affinity).map(|it| &mut it.term);
    let selectors =
        terms.chain(preferred).map(|it| &mut it.selector).chain(shape.spread.iter_mut().map(|it| &mut it.selector));
    selectors.flatten().for_each(|selector| selector.retain(|it| it.key != keys::TEMPLATE_HASH));

    let pdb = loaded.cluster.pdbs_of(&shape).first().and_then(|it| loaded.declarations.budget(&it.key));
    let most = pdb.and_then(|it| it.max_unavailable.as_ref()).map(count).map(DisruptionBudget::MaxUnavailable);
    let least = pdb.and_then(|it| it.min_available.as_ref()).map(count).map(DisruptionBudget::MinAvailable);
    let strategy = declared.strategy.as_ref();
    let update = strategy.and_then(|it| it.rolling_update.as_ref());
    let surges = declared.kind == "Deployment" && strategy.is_none_or(|it| it.type_.as_deref() != Some("Recreate"));
    let (max_surge, max_unavailable) = match surges {
        true => [update.and_then(|it| it.max_surge.as_ref()), update.and_then(|it| it.max_unavailable.as_ref())]
            .map(|it| it.map(count).unwrap_or_default())
            .into(),
        false => (Count::Pods(0), Count::Pods(1)),
    };
    let kind = match &*declared.kind {
        "Pod" => WorkloadKind::Bare,
        "StatefulSet" => WorkloadKind::StatefulSet,
        _ if shape.is_task() => JOB,
        _ => WorkloadKind::Deployment,
    };
    let replicas = declared.pods.len() as u32;
    Workload {
        name: declared.name.clone(),
        kind,
        replicas,
        shape,
        max_surge,
        max_unavailable,
        budget: most.or(least),
        ..Workload::default()
    }
}
