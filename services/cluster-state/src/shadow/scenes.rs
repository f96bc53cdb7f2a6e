//! Variants of the cluster, each for one question.

use std::collections::HashSet;
use std::sync::Arc;

use tenon_model::{BudgetSize, Cluster, keys};

/// Without the nodes that the other autoscaler has bought and no pod uses yet, so that Tenon buys for the same pods.
pub fn without_booting_nodes(cluster: &Cluster) -> Cluster {
    let movable = cluster.pods.values().filter(|pod| pod.is_reschedulable());
    let in_use: HashSet<_> = movable.filter_map(|pod| pod.node_name.as_ref()).collect();
    let nodes = cluster.nodes_by_provider_id();
    let mut scene = cluster.clone();
    for claim in cluster.claims.values().filter(|claim| !claim.is_initialized() && claim.deleted.is_none()) {
        let node = nodes.get(claim.status.provider_id.as_str()).map(|node| &node.name);
        if node.is_none_or(|node| !in_use.contains(node)) {
            scene.claims.remove(&claim.name);
            node.and_then(|node| scene.nodes.remove(node));
        }
    }
    scene
}

/// Without the budgets that only spread disruptions over time. One that never lets a node go stays.
pub fn without_pacing(cluster: &Cluster) -> Cluster {
    let mut scene = cluster.clone();
    for pool in scene.pools.values_mut().map(Arc::make_mut) {
        let is_zero = |size| matches!(size, BudgetSize::Nodes(0) | BudgetSize::Percent(0));
        pool.budgets.retain(|budget| budget.window.is_none() && is_zero(budget.size));
        pool.settings.retain(|key, value| key != keys::DISRUPTIONS_PER_HOUR || value == "0");
    }
    scene
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tenon_model::{Budget, ClaimStatus, Node, NodeClaim, NodePool, Object, Pod, Reason, Window};

    use super::*;

    #[test]
    fn only_a_budget_that_forbids_for_ever_outlasts_pacing() {
        let budget = |size, window| Budget { size, reasons: vec![Reason::Underutilized], window };
        let nights = Window { schedule: "@daily".into(), duration: Duration::from_secs(3600) };
        let never = budget(BudgetSize::Percent(0), None);
        let budgets =
            vec![budget(BudgetSize::Percent(10), None), budget(BudgetSize::Nodes(0), Some(nights)), never.clone()];
        let cluster = [Object::NodePool(NodePool { budgets, ..NodePool::default() }.into())].into_iter().collect();
        assert_eq!(without_pacing(&cluster).pools[""].budgets, [never]);
    }

    #[test]
    fn a_booting_node_stays_once_a_pod_is_on_it() {
        let machine = |name: &str| {
            let status = ClaimStatus { provider_id: name.into(), ..ClaimStatus::default() };
            [
                Object::NodeClaim(NodeClaim { name: name.into(), status, ..NodeClaim::default() }.into()),
                Object::Node(Node { name: name.into(), provider_id: name.into(), ..Node::default() }.into()),
            ]
        };
        let pod = Object::Pod(Pod { node_name: Some("used".into()), ..Pod::default() }.into());
        let scene = without_booting_nodes(&["used", "idle"].into_iter().flat_map(machine).chain([pod]).collect());
        assert!(scene.claims.keys().map(|name| &**name).eq(["used"]));
        assert!(scene.nodes.keys().eq(scene.claims.keys()));
    }
}
