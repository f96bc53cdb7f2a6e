//! One round of the engine: provisioning, then disruption.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tenon_engine::{Input, Options};
use tenon_model::{Catalogs, ClaimSpec, Cluster, Key, NodeClaim, Object, Plan, keys};

use super::features;

pub(super) struct Solution {
    pub(super) plan: Plan,
    /// With NodeOverlays applied.
    pub(super) catalogs: Catalogs,
    /// The claims that are repaired.
    pub(super) unhealthy: Vec<Key>,
    /// Spent in the engine.
    pub(super) took: Duration,
}

pub(super) fn solve(
    cluster: &Cluster,
    catalogs: Catalogs,
    unhealthy: Vec<Key>,
    now: Timestamp,
    options: Options,
) -> Solution {
    let began = Instant::now();
    let (catalogs, findings) = tenon_engine::apply_overlays(cluster, catalogs);
    let mut took = began.elapsed();
    let mut timed = |solver: fn(Input) -> Plan, cluster: &Cluster| {
        let began = Instant::now();
        let plan = solver(Input { cluster, catalogs: &catalogs, now, seed: 0, options });
        took += began.elapsed();
        plan
    };
    let mut plan = timed(tenon_engine::provision, cluster);
    plan.findings.extend(findings);
    if !cluster.claims.is_empty() {
        let Plan { moves, mut kept, .. } = timed(tenon_engine::disrupt, &committed(cluster, &plan, now));
        // `committed` holds these by an annotation that the user never set.
        let receiving = plan.placements.iter().filter(|placement| !placement.pods.is_empty());
        let receiving: HashSet<_> = receiving.filter_map(|placement| placement.claim.as_ref()).collect();
        for kept in kept.iter_mut().filter(|kept| receiving.contains(&kept.claim)) {
            kept.message = "pods are on their way to it".into();
        }
        (plan.moves, plan.kept) = (moves, kept);
    }
    Solution { plan, catalogs, unhealthy, took }
}

/// The cluster with `plan` under way, so that disruption takes neither the room nor the limits that it has used.
fn committed(cluster: &Cluster, plan: &Plan, now: Timestamp) -> Cluster {
    let mut cluster = cluster.clone();
    features::delete(&mut cluster, plan.surplus.iter().map(|removal| &removal.claim), now);
    plan.placements
        .iter()
        .filter_map(|it| Some((it.host()?, &it.slots)))
        .for_each(|(host, slots)| seat(&mut cluster, host, slots));
    for placement in plan.placements.iter().filter(|placement| !placement.pods.is_empty()) {
        let Some(node) = placement.node.as_ref().and_then(|name| cluster.nodes.get_mut(name)) else { continue };
        Arc::make_mut(node).do_not_disrupt = true;
        for placed in &placement.pods {
            if let Some(pod) = cluster.pods.get_mut(&placed.key).map(Arc::make_mut) {
                (pod.node_name, pod.unschedulable) = (placement.node.clone(), false);
            }
        }
    }
    for (index, launch) in plan.launches.iter().enumerate() {
        let Some(pool) = cluster.pools.get(&launch.pool) else { continue };
        let name: Key = format!("(new node {})", index + 1).into();
        let mut labels = pool.labels.clone();
        labels.extend(launch.labels.clone());
        labels.insert(keys::NODE_POOL.into(), pool.name.to_string());
        let pods: Vec<_> = launch.pods.iter().map(|pod| &*pod.key).collect();
        let annotations = [(keys::PLANNED_PODS, pods.join(",")), (keys::MAX_CAPACITY, launch.max_capacity.to_string())];
        let claim = NodeClaim {
            name: name.clone(),
            uid: name.clone(),
            created: now,
            labels,
            annotations: annotations
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .chain(launch.annotations.clone())
                .collect(),
            spec: ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() },
            requests: launch.requests.clone(),
            ..NodeClaim::default()
        };
        seat(&mut cluster, &name, &launch.slots);
        cluster.claims.insert(name, Arc::new(claim));
    }
    cluster
}

fn seat(cluster: &mut Cluster, host: &Key, slots: &[Key]) {
    for room in cluster.reseated(slots.iter().map(|slot| (slot, host))) {
        cluster.insert(Object::Headroom(room.into()));
    }
}
