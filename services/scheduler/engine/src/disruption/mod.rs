//! Which nodes should go.

use rustc_hash::FxHashSet;
use tenon_model::{Move, Plan, Reason, Removal};

use crate::Input;

/// Plans the removal of nodes that have been empty for their pool's `consolidateAfter`, within its budgets.
pub fn disrupt(input: Input) -> Plan {
    let Input { cluster, now, .. } = input;
    let mut plan = Plan::default();
    if !cluster.unreadable.is_empty() {
        return plan;
    }
    let needed = cluster.pods.values().filter(|pod| pod.is_reschedulable() || pod.is_protected(now));
    let mut in_use: FxHashSet<_> = needed.filter_map(|pod| pod.node_name.clone()).collect();
    in_use.extend(crate::provision(input).placements.into_iter().filter_map(|placement| placement.node));
    for pool in cluster.pools.values().filter(|pool| pool.replicas.is_none()) {
        let Some(period) = pool.consolidate_after else { continue };
        let mut budget = cluster.allowed_disruptions(pool, Reason::Empty, now);
        for claim in cluster.claims_of(&pool.name).filter(|claim| !claim.is_leaving()) {
            let node = cluster.nodes.get(claim.status.node_name.as_str());
            let node = node.filter(|node| !node.do_not_disrupt && !in_use.contains(&node.name));
            let (Some(node), Some(settled)) = (node, claim.settled_at(period)) else { continue };
            if settled > now {
                plan.recheck = plan.recheck.into_iter().chain([settled]).min();
            } else if budget > 0 {
                budget -= 1;
                let (claim, claim_uid, node) = (claim.name.clone(), claim.uid.clone(), node.name.clone());
                let removals = vec![Removal { claim, claim_uid, node, ..Removal::default() }];
                plan.moves.push(Move { reason: Reason::Empty, removals, ..Move::default() });
            }
        }
        plan.recheck = plan.recheck.into_iter().chain(pool.next_budget_change(now)).min();
    }
    plan
}
