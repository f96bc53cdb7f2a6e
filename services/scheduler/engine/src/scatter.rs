//! Makes a plan that kube-scheduler can follow.
//!
//! It counts the pods that are nominated to a node against each other's zone spread, so it refuses a node to which many
//! replicas are steered. They then take any room that they find, strand what they do not use of it, and leave their
//! fellows without. So such replicas are dealt out evenly over the new nodes.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{Code, Plan, PodShape, Spread, keys};

use crate::Input;

/// On fewer nodes there is little room to lose, and on more a second solve would keep pods waiting.
const LAUNCHES: std::ops::RangeInclusive<usize> = 8..=500;

/// With one alone, the plan would have too many small nodes.
const LEAST_ON_A_NODE: usize = 2;

/// `plan`, or one from `solve` in which more of the replicas can be steered.
pub(crate) fn scatter(input: Input, plan: Plan, solve: impl Fn(Input) -> Plan) -> Plan {
    if !LAUNCHES.contains(&plan.launches.len()) {
        return plan;
    }
    let mut counts = FxHashMap::<_, (&PodShape, usize)>::default();
    for pod in plan.launches.iter().flat_map(|launch| &launch.pods).filter_map(|pod| input.cluster.pods.get(&pod.key)) {
        if pod.shape.wide_spread().is_some() {
            counts.entry(Arc::as_ptr(&pod.shape)).or_insert((&pod.shape, 0)).1 += 1;
        }
    }
    if counts.is_empty() {
        return plan;
    }
    let nodes = plan.launches.len();
    let dealt: FxHashMap<_, _> = counts
        .into_iter()
        .map(|(id, (shape, pods))| (id, Arc::new(at_most(shape, pods.div_ceil(nodes).max(LEAST_ON_A_NODE)))))
        .collect();
    let mut cluster = input.cluster.clone();
    for pod in cluster.pods.values_mut().filter(|pod| pod.node_name.is_none()) {
        if let Some(shape) = dealt.get(&Arc::as_ptr(&pod.shape)) {
            Arc::make_mut(pod).shape = shape.clone();
        }
    }
    let easier = solve(Input { cluster: &cluster, ..input });
    let weights = |plan: &Plan| {
        plan.launches.iter().map(|launch| input.cluster.pools.get(&launch.pool).map_or(0, |pool| pool.weight)).min()
    };
    let met = |plan: &Plan| {
        plan.findings.iter().filter(|it| it.fault.as_ref().is_none_or(|it| it.code != Code::CapacityIsNotFound)).count()
    };
    let as_good =
        easier.unschedulable == plan.unschedulable && met(&easier) >= met(&plan) && weights(&easier) >= weights(&plan);
    if as_good { easier } else { plan }
}

/// With no more than so many of its kind on a node.
fn at_most(shape: &PodShape, pods: usize) -> PodShape {
    let mut limited = shape.clone();
    let by_node = |it: &Spread| Spread {
        topology_key: keys::HOSTNAME.into(),
        max_skew: pods as u32,
        min_domains: None,
        ..it.clone()
    };
    limited.spread.extend(shape.wide_spread().map(by_node));
    limited
}
