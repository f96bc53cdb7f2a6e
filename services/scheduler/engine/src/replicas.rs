//! Static pools. Their nodes are chosen by a solve of their own, for placeholder pods that each need one.

use std::sync::Arc;

use tenon_model::conditions::DRIFTED;
use tenon_model::{
    Cause, Cluster, Finding, Kind, Labels, Launch, NodeClaim, NodePool, Object, Operator, PODS, Plan, Pod, PodShape,
    PodTerm, Removal, Requirement, Resources, Toleration, cause, keys,
};

use crate::machine_prices::Prices;
use crate::{Input, provision};

/// The next plan launches the rest.
const MOST_LAUNCHES: usize = 1000;
const LABEL: &str = "tenon.dev/replica";

/// Adds the launches and removals that bring each static pool to its replicas.
pub(crate) fn reconcile(input: Input, plan: &mut Plan) {
    for pool in input.cluster.pools.values() {
        let Some(standing) = input.cluster.standing(pool) else { continue };
        let count = standing.lacking.min(standing.room).min(MOST_LAUNCHES);
        let (launches, refusal) = launch(input, pool, count, PodShape::default());
        let at_limit = (standing.lacking > standing.room).then(|| {
            format!(
                "pool {} is at its limit of {} nodes (limits.nodes), counting any being deleted",
                pool.name,
                pool.node_limit()
            )
        });
        let fault = refusal.map(|it| it.message).or(at_limit).map(|why| cause!(CannotLaunch, "{why}"));
        plan.findings.push(Finding {
            kind: Kind::NodePool,
            key: pool.name.clone(),
            generation: pool.generation,
            fault,
        });
        plan.launches.extend(launches);
        plan.surplus.extend(surplus(input, pool, standing.surplus));
    }
}

/// The launches for `count` nodes that each suit a pod like `wish`, and why there are fewer, if so.
pub(crate) fn launch(input: Input, pool: &NodePool, count: usize, wish: PodShape) -> (Vec<Launch>, Option<Cause>) {
    if count == 0 {
        return (Vec::new(), None);
    }
    let (cluster, mut scene) = (input.cluster, Cluster::default());
    scene.insert(Object::NodePool(NodePool { replicas: None, limits: Resources::default(), ..pool.clone() }.into()));
    scene.node_classes.clone_from(&cluster.node_classes);
    scene.daemon_sets.clone_from(&cluster.daemon_sets);
    scene.unavailable_offerings.clone_from(&cluster.unavailable_offerings);
    scene.backoffs.clone_from(&cluster.backoffs);
    scene.observed_room.clone_from(&cluster.observed_room);
    scene.device_classes.clone_from(&cluster.device_classes);
    scene.claim_templates.clone_from(&cluster.claim_templates);

    let apart = PodTerm {
        topology_key: keys::HOSTNAME.into(),
        selector: Some(vec![Requirement::new::<&str>(LABEL, Operator::Exists, [])]),
        namespaces: vec![wish.namespace.clone()],
        namespace_selector: None,
    };
    let labels = Labels::from([(LABEL.into(), String::new())]);
    let mut shape = PodShape { labels, anti_affinity: vec![apart], tolerations: vec![Toleration::default()], ..wish };
    shape.requests.set(PODS, shape.requests.get(PODS).max(1));
    let shape = Arc::new(shape);
    for index in 0..count {
        let pod = Pod { key: format!("/{index}").into(), unschedulable: true, shape: shape.clone(), ..Pod::default() };
        scene.insert(Object::Pod(pod.into()));
    }
    let Plan { mut launches, unschedulable, .. } = provision::solve(Input { cluster: &scene, ..input });
    launches.iter_mut().for_each(|launch| launch.pods.clear());
    (launches, unschedulable.into_iter().flat_map(|group| group.causes).next())
}

/// The `count` claims whose loss hurts least.
fn surplus(input: Input, pool: &NodePool, count: usize) -> Vec<Removal> {
    if count == 0 {
        return Vec::new();
    }
    let (cluster, mut prices) = (input.cluster, Prices::default());
    let mut node_pods = rustc_hash::FxHashMap::<&str, Vec<&Pod>>::default();
    for pod in cluster.pods.values().filter(|pod| pod.is_reschedulable()) {
        pod.node_name.iter().for_each(|node| node_pods.entry(node).or_default().push(pod));
    }
    let pods = |claim: &NodeClaim| node_pods.get(claim.status.node_name.as_str()).map_or(&[][..], Vec::as_slice);
    let mut claims: Vec<_> = cluster.claims_of(&pool.name).filter(|claim| !claim.is_leaving()).collect();
    claims.sort_by_cached_key(|claim| {
        let (node, pods) = (cluster.nodes.get(claim.status.node_name.as_str()), pods(claim));
        // A pod that would lose its work is better spared, but one that cannot be evicted would stop the drain.
        let blocked = node.is_some_and(|node| node.do_not_disrupt)
            || pods.iter().any(|pod| cluster.eviction_blocker(pod, input.now).is_some());
        let protected = (blocked, pods.iter().any(|pod| pod.hold(input.now).is_some()));
        let works = claim.is_initialized() && node.is_some_and(|node| node.ready);
        let current = !claim.status.conditions.is_true(DRIFTED);
        (claim.is_launched(), protected, works, !pods.is_empty(), current, pods.len(), claim.created)
    });
    let removals = claims.into_iter().take(count).map(|claim| Removal {
        claim: claim.name.clone(),
        claim_uid: claim.uid.clone(),
        node: claim.status.node_name.as_str().into(),
        price: prices.of(input, claim),
        pods: pods(claim).iter().map(|pod| pod.reference()).collect(),
    });
    removals.collect()
}
