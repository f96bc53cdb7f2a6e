//! Room for groups that kube-scheduler has split. Their bound pods are planned for as if they were pending again.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenon_model::{Plan, SplitGroup};

use crate::Input;

/// The plan from `solve`, with a node for each split group that some node can hold whole.
pub(crate) fn regroup(input: Input, solve: impl Fn(Input) -> Plan) -> Plan {
    let mut groups = input.cluster.split_groups(input.now);
    // The second round is without the groups that the first found no node for.
    for _ in 0..2 {
        if groups.is_empty() {
            break;
        }
        let mut cluster = input.cluster.clone();
        for stray in groups.iter().flat_map(|group| &group.bound) {
            let Some(pod) = cluster.pods.get_mut(&stray.key).map(Arc::make_mut) else { continue };
            (pod.node_name, pod.nominated_node_name, pod.unschedulable) = (None, None, true);
        }
        let plan = solve(Input { cluster: &cluster, ..input });
        let left: FxHashSet<_> = plan.unschedulable.iter().flat_map(|it| &it.pods).map(|pod| &pod.key).collect();
        let is_whole = |it: &SplitGroup| !it.bound.iter().chain(&it.pending).any(|pod| left.contains(&pod.key));
        if groups.iter().all(is_whole) {
            return plan;
        }
        groups.retain(is_whole);
    }
    solve(input)
}
