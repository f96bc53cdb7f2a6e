//! Verifies a disruption plan against the cluster that it was made for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::conditions::DRIFTED;
use tenon_model::*;

use super::{Violation, check, outcomes};
use crate::Input;

/// Everything that is wrong with a plan's moves: a budget that is exceeded, a protected pod that is evicted, a
/// consolidation that may not save, and whatever [`check`] finds with each move alone and with all together.
pub fn check_moves(input: Input, plan: &Plan) -> Vec<Violation> {
    let (cluster, mut found) = (input.cluster, BTreeSet::new());
    let mut report = |subject: &str, is_wrong: bool, fault: &str| {
        found.extend(is_wrong.then(|| Violation { subject: subject.to_owned(), fault: fault.to_owned() }));
    };
    let removed: Vec<_> = plan.moves.iter().flat_map(|it| &it.removals).map(|it| &it.claim).collect();
    for claim in cluster.claims.values() {
        let mentions = removed.iter().copied().chain(plan.kept.iter().map(|it| &it.claim));
        let due = usize::from(claim.is_initialized() && !claim.is_leaving() && claim.pool().is_some());
        report(&claim.name, mentions.filter(|it| **it == claim.name).count() != due, "it is not removed or kept once");
    }
    plan.kept.iter().for_each(|kept| report(&kept.claim, kept.cause.code == Code::Other, "it stays for no reason"));

    let mut used = BTreeMap::<_, (usize, usize)>::new();
    for step in &plan.moves {
        let mut price = 0.0;
        for removal in &step.removals {
            let claim = &cluster.claims[&removal.claim];
            let pool = &cluster.pools[&*claim.labels[keys::NODE_POOL]];
            let used = used.entry(&pool.name).or_default();
            *used = (used.0 + 1, used.1 + usize::from(cluster.nodes[&removal.node].ready));
            report(&pool.name, !cluster.allowance(pool, step.reason, input.now).admits(used.0, used.1), "over budget");
            report(&claim.name, cluster.nodes[&removal.node].do_not_disrupt, "its Node is protected");

            let there = cluster.pods.values().filter(|pod| pod.node_name.as_ref() == Some(&removal.node));
            let moving: Vec<_> = there.clone().filter(|pod| pod.is_reschedulable()).map(|it| it.reference()).collect();
            report(&claim.name, moving != removal.pods, "its pods are not those listed");
            report(&claim.name, step.reason == Reason::Empty && !moving.is_empty(), "it is not empty");
            let forced = claim.spec.termination_grace_period.is_some() && step.reason == Reason::Drifted;
            for pod in there.filter(|_| !forced) {
                let surges = !cluster.deployments.is_empty() && pod.shape.is_owned_by("ReplicaSet");
                let budgeted = pod.is_reschedulable() && !surges && cluster.eviction_blocker(pod, input.now).is_some();
                report(&pod.key, pod.hold(input.now).is_some() || budgeted, "it is protected");
            }
            price += price_of(input, claim);
        }
        for placement in &step.placements {
            let claim = placement.claim.as_ref().map(|name| &cluster.claims[name]);
            let is_going = |it: &Arc<NodeClaim>| {
                removed.contains(&&it.name) || it.is_leaving() || it.status.conditions.is_true(DRIFTED)
            };
            let is_ready = placement.node.as_ref().is_some_and(|name| cluster.nodes[name].ready);
            let is_unfit = !is_ready || claim.is_some_and(|it| is_going(it) || !it.is_initialized());
            report(placement.node.as_deref().unwrap_or_default(), is_unfit, "it is no fit destination");
        }
        let unpaid = step.launches.iter().filter(|launch| !launch.annotations.contains_key(keys::COMMITMENT));
        let dearest: f64 = unpaid.map(|launch| dearest(input, launch)).sum();
        let may_lose = step.reason == Reason::Underutilized && dearest >= price;
        report(&step.removals[0].claim, may_lose, "its consolidation may not save");
    }
    found.extend(plan.moves.chunks(1).chain([&plan.moves[..]]).flat_map(|moves| check_assignments(input, moves)));
    found.into_iter().collect()
}

/// Dollars an hour for a launched claim; zero if its offering is not in the catalogue.
pub fn price_of(input: Input, claim: &NodeClaim) -> f64 {
    let kinds = input.catalogs.get(&claim.spec.node_class).into_iter().flat_map(|it| &it.instance_types);
    let offerings =
        kinds.filter(|it| Some(&it.name) == claim.labels.get(keys::INSTANCE_TYPE)).flat_map(|it| &it.offerings);
    let mut own = offerings.filter(|it| it.labels.iter().all(|(key, value)| claim.labels.get(key) == Some(value)));
    own.next().map_or(0.0, |offering| offering.price)
}

/// Even an offering that is sold out may be back by the time of the launch.
fn dearest(input: Input, launch: &Launch) -> f64 {
    let pool = &input.cluster.pools[&launch.pool];
    let spec = ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() };
    let all = outcomes(input, &spec, &super::check::given_labels(pool, &launch.labels));
    all.last().map_or(f64::INFINITY, |outcome| outcome.offering.price)
}

/// Once their nodes are leaving, moves are a provisioning plan for those nodes' pods and no others.
fn check_assignments(input: Input, moves: &[Move]) -> Vec<Violation> {
    let mut cluster = input.cluster.clone();
    let leaving = cluster.claims.values().filter(|claim| claim.is_leaving());
    let leaving: BTreeSet<Key> = leaving.map(|claim| claim.status.node_name.as_str().into()).collect();
    cluster.pods.retain(|_, pod| pod.node_name.as_ref().is_some_and(|node| !leaving.contains(node)));
    cluster.pdbs.clear();
    for removal in moves.iter().flat_map(|it| &it.removals) {
        if let Some(node) = cluster.nodes.get_mut(&removal.node) {
            Arc::make_mut(node).deleted = Some(input.now);
        }
    }
    let plan = Plan {
        launches: moves.iter().flat_map(|it| it.launches.clone()).collect(),
        placements: moves.iter().flat_map(|it| it.placements.clone()).collect(),
        ..Plan::default()
    };
    check(Input { cluster: &cluster, ..input }, &plan)
}
