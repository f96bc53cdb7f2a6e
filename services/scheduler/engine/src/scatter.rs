//! Makes a plan easier for kube-scheduler to follow, where that costs next to nothing.
//!
//! kube-scheduler counts the pods that are nominated to a node against each other's zone spread, so only one replica
//! can be steered to each node. The others take whatever room is left when their turn comes, and a large one may find
//! none. The nodes that are then bought for them cost more than giving large replicas a node each from the start.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{CPU, Cluster, Launch, MEMORY, Plan, PodShape, PodTerm, keys};

use crate::Input;

/// What the easier plan may cost, as a share of the other. Replicas that find no room cost about a tenth.
const PREMIUM: f64 = 1.014;
/// A replica is large if no more than this many would fit its node.
const LARGE: i64 = 8;
/// On fewer nodes there is little room to lose, and on more a second solve would keep pods waiting.
const LAUNCHES: std::ops::RangeInclusive<usize> = 8..=500;

/// `plan`, or one from `solve` in which large replicas with a spread constraint do not share nodes.
pub(crate) fn scatter(input: Input, plan: Plan, solve: impl Fn(Input) -> Plan) -> Plan {
    if !LAUNCHES.contains(&plan.launches.len()) {
        return plan;
    }
    let crowded: FxHashMap<_, _> = (plan.launches.iter().flat_map(|launch| crowded_shapes(input.cluster, launch)))
        .map(|shape| (Arc::as_ptr(shape), shape))
        .collect();
    if crowded.is_empty() {
        return plan;
    }
    let apart: FxHashMap<_, _> = crowded.into_iter().map(|(id, shape)| (id, Arc::new(one_per_node(shape)))).collect();
    let mut cluster = input.cluster.clone();
    for pod in cluster.pods.values_mut().filter(|pod| pod.node_name.is_none()) {
        if let Some(shape) = apart.get(&Arc::as_ptr(&pod.shape)) {
            Arc::make_mut(pod).shape = shape.clone();
        }
    }
    let easier = solve(Input { cluster: &cluster, ..input });
    let price = |plan: &Plan| plan.launches.iter().map(|launch| launch.expected.price).sum::<f64>();
    let weights = |plan: &Plan| {
        let weight = |launch: &Launch| input.cluster.pools.get(&launch.pool).map_or(0, |pool| i64::from(pool.weight));
        plan.launches.iter().map(weight).min()
    };
    let as_good = easier.unschedulable == plan.unschedulable && weights(&easier) >= weights(&plan);
    if as_good && price(&easier) <= price(&plan) * PREMIUM { easier } else { plan }
}

/// The shapes of which a launch has several large replicas that spread over zones or the like.
fn crowded_shapes<'a>(cluster: &'a Cluster, launch: &Launch) -> Vec<&'a Arc<PodShape>> {
    let is_large = |shape: &PodShape| {
        [CPU, MEMORY]
            .iter()
            .any(|name| shape.requests.get(name).saturating_mul(LARGE + 1) > launch.requests.get(name).max(1))
    };
    let shapes = launch.pods.iter().filter_map(|pod| Some(&cluster.pods.get(&pod.key)?.shape));
    let mut shapes: Vec<_> = shapes.filter(|shape| shape.wide_spread().is_some() && is_large(shape)).collect();
    shapes.sort_by_key(|shape| Arc::as_ptr(shape));
    shapes.windows(2).filter(|pair| Arc::ptr_eq(pair[0], pair[1])).map(|pair| pair[0]).collect()
}

fn one_per_node(shape: &PodShape) -> PodShape {
    let mut apart = shape.clone();
    apart.anti_affinity.push(PodTerm {
        topology_key: keys::HOSTNAME.into(),
        selector: shape.wide_spread().and_then(|spread| spread.selector.clone()),
        namespaces: vec![shape.namespace.clone()],
        namespace_selector: None,
    });
    apart
}
