//! Replaces a static pool's node by exactly one other of that pool. Pods that do not fit it are planned for like those
//! of any node that is leaving.

use tenon_model::{Cause, Labels, Launch, NodePool, PodShape, Reason, cause, keys};

use super::candidates::Candidate;
use super::planner::Planner;
use crate::replicas;

pub(super) fn replace(planner: &mut Planner, host: usize, reason: Reason) -> Result<(), Cause> {
    let Some(candidate) = &planner.candidates[host] else { return Ok(()) };
    let (cluster, pool) = (planner.state.snapshot.input.cluster, planner.pools[candidate.pool]);
    let name = &pool.name;
    let standing = cluster.standing(pool).ok_or_else(|| match &pool.invalid {
        Some(error) => cause!(PoolInvalid, "pool {name} is invalid ({error})", pool = name, error),
        None => cause!(PoolDeleted, "pool {pool} is being deleted", pool = name),
    })?;
    if standing.surplus > 0 {
        return Err(cause!(AwaitingTurn, "pool {pool} first shrinks to its replicas", pool = name));
    }
    planner.may_launch_in(name)?;
    // Even a node that goes first stays unless a replacement is to be had.
    let replacement = replacement(planner, candidate, pool)?;
    let has_room = planner.launches_in(name) + standing.lacking < standing.room;
    if !has_room && !pool.deletes_first() {
        return Err(cause!(
            NoRoomForReplacement,
            "static pool {pool} has no room for a replacement within its limit of {limit} nodes: raise limits.nodes above \
             replicas, or annotate the pool {annotation}=true",
            limit = pool.node_limit(),
            pool = name,
            annotation = keys::DELETE_FIRST
        ));
    }
    planner.commit_unassigned(host, reason, has_room.then_some(replacement));
    Ok(())
}

/// One that holds the node's pods, in its zone, as far as the pool still has such a thing.
fn replacement(planner: &Planner, candidate: &Candidate, pool: &NodePool) -> Result<Launch, Cause> {
    let snapshot = planner.state.snapshot;
    let pods = || candidate.pods.iter().map(|pod| snapshot.pods[*pod].pod);
    let mut roomy = PodShape::default();
    pods().for_each(|pod| roomy.requests.add(&pod.shape.requests));
    roomy
        .resource_claims
        .extend(pods().flat_map(|pod| &pod.shape.resource_claims).filter(|it| it.is_template).cloned());
    let zone = candidate.node.labels.get_key_value(keys::ZONE).filter(|_| !candidate.pods.is_empty());
    let node_selector: Labels = zone.into_iter().map(|(key, zone)| (key.clone(), zone.clone())).collect();
    let mut refusal = None;
    for (wish, holds_pods) in
        [(PodShape { node_selector, ..roomy.clone() }, true), (roomy, true), (PodShape::default(), false)]
    {
        let (mut launches, why) = replicas::launch(snapshot.input, pool, 1, wish);
        if let Some(launch) = launches.pop() {
            return Ok(Launch { pods: pods().filter(|_| holds_pods).map(|pod| pod.reference()).collect(), ..launch });
        }
        refusal = why;
    }
    Err(refusal.unwrap_or_default().reworded(|why| format!("no replacement can be launched: {why}")))
}
