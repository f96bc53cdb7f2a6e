//! What Tenon would do for a pending pod, where it does not lead and so has recorded no plan.

use std::cmp::Reverse;

use tenon_model::{NodePool, Operator, Pod, Requirement, keys};

use super::Explanation;
use super::facts::Facts;

pub(super) fn explain(facts: &Facts, pod: &Pod, leader: &str, it: &mut Explanation) {
    it.why.push(format!("{leader}, so Tenon buys nothing for it."));
    let pools = facts.cluster.pools.values().filter(|pool| pool.invalid.is_none() && pool.replicas.is_none());
    let mut suitable: Vec<_> = pools.filter(|pool| may_suit(pool, pod)).collect();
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

/// As far as can be told without its provider's instance types.
fn may_suit(pool: &NodePool, pod: &Pod) -> bool {
    let shape = &pod.shape;
    let can_meet = |wish: &Requirement| {
        let key = keys::normalize(&wish.key);
        let fixed = if key == keys::NODE_POOL { Some(&*pool.name) } else { pool.labels.get(key).map(String::as_str) };
        let rules = || pool.spec.requirements.iter().filter(|rule| keys::normalize(&rule.key) == key);
        let is_open =
            rules().next().is_some() || keys::WELL_KNOWN.contains(&key) || key.starts_with(&pool.spec.node_class.group);
        let listed = rules().chain([wish]).find(|rule| rule.operator == Operator::In).filter(|_| is_open);
        match (fixed, listed) {
            (Some(value), _) => wish.allows(Some(value)),
            (None, Some(listed)) => {
                listed.values.iter().any(|it| rules().chain([wish]).all(|rule| rule.allows(Some(it))))
            }
            (None, None) => is_open || wish.allows(None),
        }
    };
    !pool.spec.taints.iter().any(|taint| shape.is_barred_by(taint))
        && shape.node_selector.iter().all(|(key, value)| can_meet(&Requirement::new(key, Operator::In, [value])))
        && (shape.node_affinity.is_empty() || shape.node_affinity.iter().any(|term| term.labels.iter().all(can_meet)))
}
