//! What Tenon would do for a pending pod, where it does not lead and so has recorded no plan.

use std::cmp::Reverse;

use tenon_model::Pod;

use super::Explanation;
use super::facts::Facts;

pub(super) fn explain(facts: &Facts, pod: &Pod, leader: &str, it: &mut Explanation) {
    it.why.push(format!("{leader}, so Tenon buys nothing for it."));
    let pools = facts.cluster.pools.values().filter(|pool| pool.invalid.is_none() && pool.replicas.is_none());
    let mut suitable: Vec<_> = pools.filter(|pool| pool.may_suit(&pod.shape)).collect();
    suitable.sort_by_key(|pool| Reverse(pool.weight));
    let names: Vec<_> = suitable.iter().take(3).map(|pool| &*pool.name).collect();
    it.why.push(match names.join(" or ") {
        names if names.is_empty() => {
            "Tenon would buy nothing either: no pool has labels and taints that suit it.".into()
        }
        names => format!("Tenon would buy the cheapest node that fits it in pool {names}, within limits."),
    });
    it.remedies.push("In shadow mode and on standby, cluster-state logs each node that it would buy.".into());
    it.remedies
        .push("For Tenon to act, stop Karpenter, and run cluster-state with --take-over and without --shadow.".into());
}
