//! The checker finds each kind of fault that is planted in a sound plan.

use tenon_model::*;

use super::*;

#[track_caller]
fn assert_finds(fault: &str, shape: PodShape, spoil: impl FnOnce(&mut Plan)) {
    let mut scenario = with_pool(|pool| pool.limits.set(NODES, 3));
    scenario.add_pods("web", 3, shape);
    let mut plan = solve(&scenario);
    spoil(&mut plan);
    let found = check(scenario.input(), &plan);
    assert!(found.iter().any(|violation| violation.fault.contains(fault)), "{found:?}");
}

fn merge(plan: &mut Plan) {
    let moved = plan.launches.pop().unwrap().pods;
    plan.launches[0].pods.extend(moved);
}

fn unpin(plan: &mut Plan) {
    plan.launches.iter_mut().for_each(|launch| launch.requirements.retain(|requirement| requirement.key != keys::ZONE));
}

#[test]
fn finds_pods_that_cannot_share_a_node() {
    let small = shape("web", 100, 64);
    let host_ports = vec![HostPort { port: 80, ..HostPort::default() }];
    assert_finds("too little cpu", shape("web", 5000, 64), merge);
    assert_finds("host port", PodShape { host_ports, ..small.clone() }, merge);
    assert_finds("anti-affinity", PodShape { anti_affinity: vec![pod_term(keys::HOSTNAME, "web")], ..small }, merge);
}

#[test]
fn finds_a_claim_that_may_come_up_in_the_wrong_zone() {
    let large = shape("web", 5000, 64);
    assert_finds("labels or taints", PodShape { node_selector: labels([(keys::ZONE, "b")]), ..large.clone() }, unpin);
    let together = PodShape { affinity: vec![pod_term(keys::ZONE, "web")], ..large.clone() };
    assert_finds("affinity is not met", together, |plan| {
        let other = if plan.launches[0].expected.zone == "a" { "b" } else { "a" };
        unpin(plan);
        plan.launches[0].requirements.push(one_of(keys::ZONE, &[other]));
    });
    assert_finds(
        "skew",
        PodShape { spread: vec![Spread { min_domains: Some(3), ..spread(keys::ZONE, "web") }], ..large },
        |plan| {
            plan.launches[1].requirements = plan.launches[0].requirements.clone();
        },
    );
}

#[test]
fn finds_pods_that_are_dropped_or_given_up_on_and_limits_overshot() {
    let large = shape("web", 5000, 64);
    assert_finds("0 times", large.clone(), |plan| drop(plan.launches.pop()));
    assert_finds("limits", large.clone(), |plan| plan.launches.push(plan.launches[0].clone()));
    assert_finds("called unschedulable", large, |plan| {
        let pods = plan.launches.pop().unwrap().pods;
        plan.unschedulable.push(Unschedulable { causes: vec![], pods, reason: String::new() });
    });
}
