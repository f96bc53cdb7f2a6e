//! CapacityBuffers and other room. Each slot enters a solve as a placeholder pod, and is taken out of the plan's pods again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::{
    Cluster, DoNotDisrupt, Finding, Headroom, Key, Kind, Labels, Object, Operator, Owner, Plan, Pod, PodRef, PodShape,
    Requirement, Selector, cause, matches,
};

use crate::bookings;

const LABEL: &str = "tenon.dev/placeholder";

pub(crate) fn is_placeholder(cluster: &Cluster, key: &str) -> bool {
    // Most clusters have none, and are spared a look at every pod's name.
    !cluster.headroom.is_empty() && Headroom::parse_slot(key).is_some()
}

/// The claim or node that a placeholder was last planned on.
pub(crate) fn last_host<'a>(cluster: &'a Cluster, key: &str) -> Option<&'a Key> {
    let (buffer, index) = Headroom::parse_slot(key)?;
    cluster.headroom.get(buffer)?.hosts.get(index)
}

/// With a pending placeholder for each slot. With `settled`, those whose place is on a running node are bound to it,
/// and [spare room](crate::spare) is left out.
pub(crate) fn with_placeholders(cluster: &Cluster, settled: bool) -> Cow<'_, Cluster> {
    let running = |host: &Key| match cluster.claims.get(host) {
        Some(claim) if claim.is_leaving() || !claim.is_initialized() => None,
        Some(claim) => cluster.nodes.get(claim.status.node_name.as_str()),
        None => cluster.nodes.get(host),
    };
    let (mut scene, used) = (Cow::Borrowed(cluster), bookings::used_slots(cluster));
    for room in cluster.headroom.values().filter(|room| !settled || room.spare_in().is_none()) {
        let shape = Arc::new(stand_in(cluster, room));
        for (index, host) in room.hosts.iter().enumerate() {
            let (key, node_name) = (room.slot(index), running(host).filter(|_| settled).map(|node| node.name.clone()));
            if used.contains(&key) {
                continue;
            }
            let (uid, unschedulable, shape) = (key.clone(), node_name.is_none(), shape.clone());
            scene
                .to_mut()
                .insert(Object::Pod(Pod { key, uid, node_name, unschedulable, shape, ..Pod::default() }.into()));
        }
    }
    scene
}

/// kube-scheduler cannot see placeholders, so no real pod's selector may count them. They spread among themselves, and
/// keep away from each other as well as from the real replicas. Those of a request also keep each other company.
fn stand_in(cluster: &Cluster, room: &Arc<Headroom>) -> PodShape {
    let request = Headroom::request_of(&room.buffer);
    let fellows: Vec<_> = request.map_or_else(|| vec![room], |request| cluster.headroom_of(request).collect());
    // Whether a selector is for such pods, in which case it is made to select their placeholders.
    let redirect = |selector: &mut Selector| {
        let selected =
            fellows.iter().filter(|room| selector.as_ref().is_some_and(|it| matches(it, &room.shape.labels)));
        let own = Requirement::new(LABEL, Operator::In, selected.map(|room| &*room.buffer));
        (!own.values.is_empty()).then(|| *selector = Some(vec![own])).is_some()
    };
    let mut shape =
        PodShape { labels: Labels::from([(LABEL.into(), room.buffer.to_string())]), ..PodShape::clone(&room.shape) };
    shape.spread.iter_mut().for_each(|it| _ = redirect(&mut it.selector));
    shape.affinity.iter_mut().filter(|_| request.is_some()).for_each(|it| _ = redirect(&mut it.selector));
    let mut apart = shape.anti_affinity.clone();
    apart.retain_mut(|term| redirect(&mut term.selector));
    shape.anti_affinity.append(&mut apart);
    let name = room.buffer.split_once('/').unwrap_or_default().1.to_owned();
    let owner = Some(Owner { kind: "CapacityBuffer".into(), name });
    let (do_not_disrupt, safe_to_evict) = (DoNotDisrupt::No, Some(true));
    PodShape { owner, gated: false, do_not_disrupt, safe_to_evict, released: None, provisioning_request: None, ..shape }
}

/// Moves the placeholders of a plan from its pods to its slots.
pub(crate) fn separate(cluster: &Cluster, plan: &mut Plan) {
    let take = |pods: &mut Vec<PodRef>| {
        pods.extract_if(.., |pod| is_placeholder(cluster, &pod.key)).map(|pod| pod.key).collect()
    };
    let mut parts = vec![(&mut plan.launches, &mut plan.placements)];
    for step in &mut plan.moves {
        step.removals.iter_mut().for_each(|removal| removal.pods.retain(|pod| !is_placeholder(cluster, &pod.key)));
        parts.push((&mut step.launches, &mut step.placements));
    }
    for (launches, placements) in parts {
        launches.iter_mut().for_each(|launch| launch.slots = take(&mut launch.pods));
        placements.iter_mut().for_each(|placement| placement.slots = take(&mut placement.pods));
    }
    plan.unschedulable.retain_mut(|group| {
        group.pods.retain(|pod| !is_placeholder(cluster, &pod.key));
        !group.pods.is_empty()
    });
}

/// Whether each buffer has its room, by a plan for pending pods that still has its placeholders.
pub(crate) fn findings(cluster: &Cluster, plan: &Plan) -> Vec<Finding> {
    let is_booting = |name: &Key| cluster.claims.get(name).is_some_and(|claim| !claim.is_initialized());
    let booting = plan.placements.iter().filter(|it| it.claim.as_ref().is_some_and(is_booting)).map(|it| &it.pods);
    let waiting = booting.chain(plan.launches.iter().map(|it| &it.pods)).map(|pods| (pods, None));
    let mut short = BTreeMap::<_, (usize, Option<&String>)>::new();
    for (pods, why) in waiting.chain(plan.unschedulable.iter().map(|group| (&group.pods, Some(&group.reason)))) {
        for (buffer, _) in pods.iter().filter_map(|pod| Headroom::parse_slot(&pod.key)) {
            let entry = short.entry(buffer).or_default();
            *entry = (entry.0 + 1, why);
        }
    }
    let finding = |room: &Arc<Headroom>| {
        let fault = short.get(&*room.buffer).map(|(count, why)| {
            let pods = room.hosts.len();
            let lack = cause!(RequiresNewCapacity, "Room is lacking for {count} of {pods} pods", count, pods);
            match why {
                None => lack.reworded(|it| format!("{it}. Nodes are on their way")),
                Some(why) => lack.reworded(|it| format!("{it}. No node can be launched: {why}")).with("error", why),
            }
        });
        Finding { kind: Kind::Buffer, key: room.buffer.clone(), generation: room.generation, fault }
    };
    cluster.headroom.values().filter(|room| room.is_for_buffer()).map(finding).collect()
}

/// Adds to the reason for keeping a node whose room it holds.
pub(crate) fn credit(cluster: &Cluster, plan: &mut Plan) {
    let mut held = BTreeMap::<_, BTreeSet<_>>::new();
    for room in cluster.headroom.values().filter(|room| room.is_for_buffer()) {
        for host in &room.hosts {
            held.entry(host).or_default().insert(&*room.buffer);
        }
    }
    for kept in plan.kept.iter_mut().filter(|kept| kept.wanted.is_none()) {
        if let Some(buffers) = held.remove(&kept.claim) {
            let buffers = buffers.into_iter().collect::<Vec<_>>().join(" and ");
            let why = &kept.cause;
            kept.cause =
                cause!(HoldsBuffer, "it holds room for CapacityBuffer {buffers}, which counts as pods: {why}", buffers);
        }
    }
}
