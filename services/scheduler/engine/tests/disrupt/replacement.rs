//! Drift, expiry, and room for DaemonSets.

use tenon_model::conditions::{DRIFTED, INITIALIZED};

use super::*;

fn crowded_by(daemon: PodShape) -> Scenario {
    let mut scenario = standard();
    add(&mut scenario, "node", "S", &[app("web", 1), app("web", 1)]);
    scenario.add_daemon_set("agent", daemon);
    let mut shape = PodShape::clone(&scenario.cluster.daemon_sets["default/agent"].shape);
    shape.node_affinity = vec![NodeTerm { labels: Vec::new(), fields: vec![one_of("metadata.name", &["node"])] }];
    scenario.add_pod(Pod { created: at(30), ..pod("agent", shape) });
    scenario
}

#[test]
fn a_new_daemon_set_gets_room_once() {
    let mut scenario = crowded_by(shape("agent", 500, 64));
    let moves = settle(&mut scenario);
    assert_eq!(Vec::from_iter(moves.iter().map(|it| it.reason)), [Reason::DaemonSetPending]);
    assert!((scenario.bill() - 0.2).abs() < 1e-9);
}

#[test]
fn a_daemon_set_that_fits_no_type_replaces_nothing() {
    assert_eq!(solve(&crowded_by(app("agent", 9))).moves, []);
}

#[test]
fn drifted_nodes_are_replaced_and_take_no_pods() {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| pool.consolidate_after = None);
    for node in ["one", "two"] {
        add(&mut scenario, node, "S", &[app("web", 1)]);
        set_condition(&mut scenario, node, DRIFTED);
    }
    assert_eq!(bought(&solve(&scenario)), ["S", "S"]);
    add(&mut scenario, "roomy", "M", &[app("web", 1)]);
    let plan = solve(&scenario);
    assert_eq!((removed(&plan), bought(&plan)), (vec!["one", "two"], vec![]));
}

#[test]
fn a_grace_period_overrides_a_pods_protection_but_not_a_nodes() {
    let mut scenario = standard();
    add(&mut scenario, "node", "S", &[PodShape { do_not_disrupt: DoNotDisrupt::Always, ..app("web", 1) }]);
    set_condition(&mut scenario, "node", DRIFTED);
    assert_kept(&solve(&scenario), "node", Some(Reason::Drifted), "pod default/node-0 has the annotation");
    edit(&mut scenario.cluster.claims, "node", |it| it.spec.termination_grace_period = Some(Duration::from_secs(60)));
    assert_eq!(bought(&solve(&scenario)), ["S"]);
    edit(&mut scenario.cluster.nodes, "node", |node| node.do_not_disrupt = true);
    assert_kept(&solve(&scenario), "node", Some(Reason::Drifted), "its Node has the annotation");
}

#[test]
fn a_pool_at_its_limit_says_so() {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| pool.limits.set(NODES, 1));
    add(&mut scenario, "node", "S", &[app("web", 1)]);
    set_condition(&mut scenario, "node", DRIFTED);
    assert_kept(&solve(&scenario), "node", Some(Reason::Drifted), "limits.nodes");
}

#[test]
fn a_failing_pool_holds_up_no_other() {
    let pools = ["a", "b"].map(|name| NodePool { budgets: budget(1), ..consolidating(name) });
    let mut scenario = Scenario { now: at(60), ..Scenario::new(types(), pools) };
    for node in ["a1", "a2", "b1", "b2"] {
        scenario.add_node(node, "S", "a", Some(&node[..1]));
        run(
            &mut scenario,
            node,
            &[PodShape { node_selector: labels([(keys::NODE_POOL, &node[..1])]), ..app(node, 2) }],
        );
        set_condition(&mut scenario, node, DRIFTED);
    }
    assert_eq!(removed(&solve(&scenario)), ["a1", "b1"]);
    let backoff = Backoff { pool: "a".into(), until: at(3600), message: "no capacity".into() };
    scenario.cluster.insert(Object::Backoff(backoff.into()));
    let moves = settle(&mut scenario);
    assert_eq!(Vec::from_iter(moves.iter().map(|it| &*it.removals[0].node)), ["b1", "b2"]);
    assert_kept(&solve(&scenario), "a1", Some(Reason::Drifted), "no capacity");
}

#[test]
fn many_stuck_nodes_do_not_starve_the_last_in_line() {
    let mut scenario = standard();
    let stuck = PodShape { node_selector: labels([("gone", "true")]), ..app("web", 2) };
    for index in 0..100 {
        let name = format!("node{index:02}");
        add(&mut scenario, &name, "S", &[if index < 99 { stuck.clone() } else { app("api", 2) }]);
        set_condition(&mut scenario, &name, DRIFTED);
    }
    let gets_its_turn = (0..20).any(|_| {
        let plan = solve(&scenario);
        scenario.now = plan.recheck.unwrap();
        removed(&plan) == ["node99"]
    });
    assert!(gets_its_turn);
}

#[test]
fn drift_and_consolidation_share_a_budget_of_one() {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| pool.budgets = budget(1));
    for index in 0..16 {
        add(&mut scenario, &format!("empty{index}"), "S", &[]);
        add(&mut scenario, &format!("drifted{index}"), "S", &[shape("web", 1000, 5000), shape("web", 1000, 3000)]);
        set_condition(&mut scenario, &format!("drifted{index}"), DRIFTED);
        edit(&mut scenario.cluster.nodes, &format!("empty{index}"), |node| node.cordoned = true);
    }
    let drifts = settle(&mut scenario)[..16].iter().filter(|it| it.reason == Reason::Drifted).count();
    assert!((4..=12).contains(&drifts), "{drifts} of the first 16 moves");
}

/// Nodes that took a minute to start, one pod to each.
fn cohort(nodes: usize, lifetime: u64) -> Scenario {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| {
        (pool.budgets, pool.spec.expire_after) = (budget(1), Some(Duration::from_secs(lifetime)));
    });
    for name in (0..nodes).map(|index| format!("first{index}")) {
        add(
            &mut scenario,
            &name,
            "S",
            &[PodShape { anti_affinity: vec![pod_term(keys::HOSTNAME, "web")], ..app("web", 1) }],
        );
        edit(&mut scenario.cluster.claims, &name, |claim| {
            claim.status.conditions.0.iter_mut().filter(|it| it.kind == INITIALIZED).for_each(|it| it.since = at(60));
        });
    }
    scenario.wait(20);
    scenario
}

#[test]
fn a_cohort_is_replaced_one_at_a_time_before_it_expires() {
    let (mut scenario, mut starts) = (cohort(5, 600), Vec::new());
    while scenario.cluster.claims.keys().any(|name| name.starts_with("first")) {
        let plan = solve(&scenario);
        if plan.moves.is_empty() {
            scenario.now = plan.recheck.unwrap();
            continue;
        }
        assert_eq!((plan.moves.len(), plan.moves[0].reason, bought(&plan)), (1, Reason::Expired, vec!["S"]));
        starts.push(scenario.now);
        scenario.wait(65);
        scenario.carry_out(&plan, &mut |_| 0);
    }
    assert!(starts.len() == 5 && starts[0] >= at(240) && scenario.now <= at(600), "{starts:?}");
}

#[test]
fn expiry_begins_minutes_early_and_goes_back_to_spot() {
    let mut scenario = cohort(1, 3 * 3600);
    edit(&mut scenario.cluster.pools, "default", |pool| pool.consolidate_after = None);
    let kinds = &mut Arc::make_mut(scenario.catalogs.values_mut().next().unwrap()).instance_types;
    kinds[0].offerings.push(offering("b", keys::SPOT, 0.03));
    scenario.now = solve(&scenario).recheck.unwrap();
    assert_eq!(scenario.now, at(3 * 3600 - 8 * 60));
    assert_eq!(solve(&scenario).moves[0].launches[0].expected.capacity_type, keys::SPOT);
}
