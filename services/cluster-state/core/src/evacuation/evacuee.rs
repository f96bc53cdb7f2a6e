//! What may be done about one pod that has to leave its node, or why it waits. It is a function of the scene alone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Cause, Key, NodeClaim, Pdb, Pod, Reason, Replicas, Surge, cause, duration, keys};

use super::departure::{Action, Departure, Hindrance, Setback};
use super::landing::Landing;
use super::scene::Scene;

/// A successor that came back to a node is left there for this long.
const RETURN_PAUSE: Duration = Duration::from_secs(600);
/// How many nodes are tainted to keep a group's first pod off them.
const MOST_AVOIDED: usize = 100;

pub struct Evacuee<'a> {
    pub pod: &'a Arc<Pod>,
    pub claim: &'a NodeClaim,
    pub reason: Reason,
    /// When its node began to go.
    pub since: Timestamp,
    /// The Node that it was planned for.
    pub destination: Option<Key>,
    /// What went wrong when a pod of its workload was last released.
    pub setback: Option<Setback>,
}

impl Departure {
    /// Evicts `evicted`, so that all of `group` can meet on a node.
    pub fn together(scene: &Scene, evicted: &[Arc<Pod>], group: &[Arc<Pod>], node: Key) -> Self {
        let (state, whole) = (scene.state, Landing::new(scene, group, false));
        let attracts = |it: &&Arc<tenon_model::Node>| {
            let is_home = evicted.iter().any(|pod| pod.node_name.as_ref() == Some(&it.name));
            let free = state.free_room(it);
            state.claim_with(&it.provider_id).is_some_and(|claim| !claim.is_leaving())
                && (is_home || group.iter().any(|pod| pod.shape.requests.fits_in(&free)))
                && whole.objection(it).is_some()
        };
        let avoid =
            state.cluster.nodes.values().filter(attracts).map(|it| it.name.clone()).take(MOST_AVOIDED).collect();
        Self { avoid, ..Self::new(Action::Evict, evicted, Some(node)) }
    }
}

impl<'a> Evacuee<'a> {
    /// With `anywhere`, a node other than the planned one will do.
    pub fn next_departure(&self, scene: &mut Scene<'a>, anywhere: bool) -> Result<Departure, Hindrance> {
        let (pod, state, replicas) = (self.pod, scene.state, scene.replicas(self.pod));
        let pdbs = state.cluster.pdbs_of(&pod.shape);
        pod.hold(scene.now).map_or(Ok(()), |why| Err(Hindrance::Protected(why)))?;
        if pod.shape.released.is_some() {
            if !replicas.is_some_and(|replicas| replicas.has_successor(pod)) {
                return Err(Hindrance::InTurn(pod.awaiting_successor()));
            }
            scene.pdb_refusal(pod, &pdbs, 0).map_or(Ok(()), |why| Err(Hindrance::Protected(why)))?;
            return Ok(Departure::new(Action::Evict, std::slice::from_ref(pod), None));
        }
        self.dead_end(replicas.as_ref(), scene.now).map_or(Ok(()), |why| Err(Hindrance::Hopeless(why)))?;

        let neighbours = state.pods_on(&self.claim.status.node_name).take_while(|_| pod.may_be_tied());
        let tied = state.cluster.tied_with(pod, &neighbours.filter(|it| scene.stays(it)).collect::<Vec<_>>());
        if tied.len() > 1 {
            self.together(scene, &tied.into_iter().cloned().collect::<Vec<_>>(), anywhere)
        } else {
            self.alone(scene, replicas.as_ref(), &pdbs, anywhere)
        }
    }

    fn dead_end(&self, replicas: Option<&Replicas>, now: Timestamp) -> Option<Cause> {
        let pod = self.pod;
        let came_back = pod.shape.may_return() && self.since < pod.created;
        match &self.setback {
            Some(Setback::NoSuccessor(why)) => Some(why.clone()),
            _ if came_back && duration::between(pod.created, now) < RETURN_PAUSE => {
                let taint = keys::DISRUPTED_TAINT;
                Some(cause!(
                    ToleratesDisruption,
                    "pod {pod} tolerates {taint}, and has come to the node",
                    pod = pod.key
                ))
            }
            _ => replicas?.dead_end(pod),
        }
    }

    fn together(&self, scene: &Scene, pods: &[Arc<Pod>], anywhere: bool) -> Result<Departure, Hindrance> {
        let cluster = &scene.state.cluster;
        for pod in pods {
            let pdbs = cluster.pdbs_of(&pod.shape);
            let fellows = pods.iter().filter(|it| it.uid != pod.uid && it.ready && cluster.pdbs_of(&it.shape) == pdbs);
            let why = pod.hold(scene.now).or_else(|| scene.pdb_refusal(pod, &pdbs, fellows.count()));
            why.map_or(Ok(()), |why| Err(Hindrance::Protected(why)))?;
        }
        let node = self.place(scene, &Landing::new(scene, pods, false), anywhere)?;
        Ok(Departure::together(scene, pods, pods, node))
    }

    fn alone(
        &self,
        scene: &Scene,
        replicas: Option<&Replicas>,
        pdbs: &[&Pdb],
        anywhere: bool,
    ) -> Result<Departure, Hindrance> {
        let (pod, pods) = (self.pod, std::slice::from_ref(self.pod));
        let is_last = replicas.is_some_and(|replicas| replicas.is_last(pod));
        let in_turn = replicas.and_then(|replicas| replicas.objection(pod, !pdbs.is_empty())).map(Hindrance::InTurn);
        let mut hindrance = in_turn.or_else(|| scene.pdb_refusal(pod, pdbs, 0).map(Hindrance::Protected));

        let pool = scene.state.pool_of(self.claim);
        let surge = replicas.map(|it| (it, scene.state.cluster.surge(pod, it, pdbs, pool.as_deref())));
        let no_surge = match surge {
            Some((replicas, Surge::Possible)) => {
                let (why, wait) = match &self.setback {
                    Some(Setback::NoSurge(why)) => (why.clone(), Hindrance::Hopeless as fn(_) -> _),
                    _ => match self.surge(scene, replicas, hindrance.as_ref(), anywhere)? {
                        Some(departure) => return Ok(departure),
                        None => ("no node can run the two at once".to_owned(), Hindrance::NoPlace as fn(_) -> _),
                    },
                };
                // No saving is worth an outage.
                let stays = || {
                    wait(cause!(
                        SurgeImpossible,
                        "the successor of pod {pod} cannot start first, because {why}",
                        pod = pod.key
                    ))
                };
                hindrance = hindrance.or_else(|| (is_last && !self.reason.is_obligatory()).then(stays));
                Some(why)
            }
            Some((_, Surge::Impossible(why))) => Some(why),
            _ => None,
        };
        hindrance.map_or(Ok(()), Err)?;
        let node = self.place(scene, &Landing::new(scene, pods, false), anywhere)?;
        Ok(Departure { no_surge: no_surge.filter(|_| is_last), ..Departure::new(Action::Evict, pods, Some(node)) })
    }

    /// `None` if the pod is better evicted to where it was planned, or its successor has no place beside it.
    fn surge(
        &self,
        scene: &Scene,
        replicas: &Replicas,
        against_eviction: Option<&Hindrance>,
        anywhere: bool,
    ) -> Result<Option<Departure>, Hindrance> {
        let (pod, pods) = (self.pod, std::slice::from_ref(self.pod));
        let Some(deployment) = replicas.deployment else { return Ok(None) };
        if replicas.released >= deployment.max_surge {
            return Err(Hindrance::InTurn(cause!(
                ReplicasNotReady,
                "pod {pod} waits until the successors of its fellows are Ready",
                pod = pod.key
            )));
        }
        let is_stuck = against_eviction.is_some() && replicas.serving() >= replicas.wanted();
        let insists = deployment.max_unavailable == 0 || replicas.is_last(pod) || is_stuck;
        match self.place(scene, &Landing::new(scene, pods, true), anywhere) {
            Ok(node) => Ok(Some(Departure::new(Action::Release, pods, Some(node)))),
            Err(hindrance) if insists && !anywhere && self.destination.is_some() => Err(hindrance),
            Err(_) => Ok(None),
        }
    }

    fn place(&self, scene: &Scene, landing: &Landing, anywhere: bool) -> Result<Key, Hindrance> {
        let planned = self.destination.as_ref().and_then(|name| scene.state.cluster.nodes.get(name));
        let why = match planned.map(|node| (&node.name, landing.objection(node))) {
            Some((node, None)) => return Ok(node.clone()),
            Some((node, Some(why))) => format!("node {node}, which was to take it, {why}"),
            None => "no node can take it".to_owned(),
        };
        let other = (anywhere || planned.is_none()).then(|| landing.anywhere()).flatten();
        let no_place =
            || Hindrance::NoPlace(cause!(NowhereToGo, "pod {pod} has nowhere to go: {why}", pod = self.pod.key));
        other.map(|node| node.name.clone()).ok_or_else(no_place)
    }
}
