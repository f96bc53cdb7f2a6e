//! Resources, labels, pools, limits and offerings.

use jiff::Timestamp;
use tenon_model::*;

use super::*;

fn alone(app: &str) -> PodShape {
    PodShape { anti_affinity: vec![pod_term(keys::HOSTNAME, app)], ..shape(app, 1000, 64) }
}

fn selecting(key: &str, value: &str, shape: PodShape) -> PodShape {
    PodShape { node_selector: labels([(key, value)]), ..shape }
}

#[test]
fn daemon_sets_count_only_on_the_types_that_they_select() {
    let mut scenario = standard();
    scenario.add_daemon_set("small", selecting(keys::INSTANCE_TYPE, "S", shape("small", 500, 0)));
    scenario.add_daemon_set("big", selecting(keys::INSTANCE_TYPE, "L", shape("big", 3000, 0)));
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    let plan = solve(&scenario);
    assert_eq!((kinds(&plan), plan.launches[0].requests.get(CPU)), (vec!["S"], 1500));
}

#[test]
fn daemon_sets_that_wait_for_registration_count() {
    let mut scenario = standard();
    scenario.add_daemon_set("agent", selecting(keys::REGISTERED, "true", shape("agent", 1500, 0)));
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    assert_eq!(kinds(&solve(&scenario)), ["M"]);
}

#[test]
fn a_pod_gets_the_smallest_type_that_holds_its_whole_request() {
    for (millicores, kind) in [(2000, "S"), (2500, "M"), (4500, "L")] {
        let mut scenario = standard();
        scenario.add_pods("web", 1, shape("web", millicores, 64));
        assert_eq!(kinds(&solve(&scenario)), [kind]);
    }
}

#[test]
fn a_limit_on_nodes_holds_within_a_batch() {
    let mut scenario = with_pool(|pool| pool.limits.set(NODES, 3));
    scenario.add_pods("web", 10, alone("web"));
    let plan = solve(&scenario);
    assert_eq!(plan.launches.len(), 3);
    assert_eq!(refusal(&plan), (7, "pool default is at its limit of 3 nodes (limits.nodes), with 3 in use or planned"));
}

#[test]
fn a_tight_limit_goes_to_large_nodes_and_important_pods() {
    let mut scenario = Scenario::new(
        vec![instance_type("S", 2, 8, 0.05), instance_type("L", 8, 32, 0.4)],
        [NodePool { limits: [(NODES, 2)].into_iter().collect(), ..pool("default") }],
    );
    scenario.add_pods("batch", 20, shape("batch", 2000, 64));
    scenario.add_pods("vital", 6, PodShape { priority: 100, ..shape("vital", 1000, 64) });
    let plan = solve(&scenario);
    assert_eq!((kinds(&plan), refusal(&plan).0), (vec!["L", "L"], 15));
    assert!(plan.unschedulable[0].pods.iter().all(|pod| pod.key.contains("batch")));
}

#[test]
fn alternatives_use_only_what_is_left_of_a_limit() {
    let limited = NodePool { limits: [(CPU, 8000)].into_iter().collect(), ..pool("default") };
    let mut scenario = Scenario::new(vec![instance_type("S", 2, 8, 0.1), instance_type("M", 4, 8, 0.11)], [limited]);
    scenario.add_pods("web", 3, alone("web"));
    let charges: Vec<_> = solve(&scenario).launches.iter().map(|launch| launch.max_capacity.get(CPU)).collect();
    assert_eq!(charges, [4000, 2000, 2000]);
}

#[test]
fn a_gated_pod_buys_nothing() {
    let mut scenario = standard();
    scenario.add_pods("web", 1, PodShape { gated: true, ..shape("web", 1000, 64) });
    assert_eq!(solve(&scenario), Plan::default());
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    assert_eq!(kinds(&solve(&scenario)), ["S"]);
}

#[test]
fn the_heavier_pool_is_used_up_first_whatever_it_costs() {
    let on_demand =
        InstanceType { offerings: vec![offering("a", keys::ON_DEMAND, 1.0)], ..instance_type("dear", 2, 8, 0.0) };
    let mut first = NodePool { weight: 10, limits: [(CPU, 4000)].into_iter().collect(), ..pool("first") };
    first.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["dear"]));
    let mut scenario = Scenario::new(vec![on_demand, instance_type("cheap", 2, 8, 0.1)], [first, pool("second")]);
    scenario.add_pods("web", 6, shape("web", 1000, 64));
    assert_eq!(pools(&solve(&scenario)), ["first", "first", "second"]);
}

#[test]
fn a_label_that_the_pool_leaves_open_takes_each_pods_value() {
    let mut scenario =
        with_pool(|pool| pool.spec.requirements.push(Requirement::new::<&str>("team", Operator::Exists, [])));
    for team in ["red", "blue"] {
        scenario.add_pods(team, 1, selecting("team", team, shape(team, 100, 64)));
    }
    assert_eq!(each(&solve(&scenario), |launch| &launch.labels["team"]), ["blue", "red"]);
}

#[test]
fn a_launch_is_narrowed_only_where_its_pods_need_it() {
    let mut kind = instance_type("S", 2, 8, 0.1);
    kind.labels.insert(keys::OS.into(), vec!["linux".into(), "windows".into()]);
    let mut scenario =
        Scenario::new(vec![kind, instance_type("S2", 2, 8, 0.12), instance_type("dear", 2, 8, 0.5)], [pool("p")]);
    scenario.add_pods("web", 1, selecting("beta.kubernetes.io/os", "linux", shape("web", 100, 64)));
    let launch = &solve(&scenario).launches[0];
    assert_eq!(allowed(launch, keys::INSTANCE_TYPE).unwrap(), ["S", "S2"]);
    assert_eq!((allowed(launch, keys::OS), allowed(launch, keys::ZONE)), (Some(vec!["linux"]), None));
}

#[test]
fn min_values_bound_the_node_and_may_be_relaxed() {
    let two_types = Requirement { min_values: Some(2), ..one_of(keys::INSTANCE_TYPE, &["S", "M", "L"]) };
    let mut scenario = with_pool(|pool| pool.spec.requirements.push(two_types));
    scenario.add_pods("web", 8, shape("web", 1000, 64));
    assert_eq!(kinds(&solve(&scenario)), ["M", "M"]);

    scenario.add_pods("big", 1, shape("big", 8000, 64));
    let reason =
        "pool default asks for 2 values of node.kubernetes.io/instance-type (minValues); the types that fit have 1";
    assert_eq!(refusal(&solve(&scenario)), (1, reason));
    scenario.options.best_effort_min_values = true;
    assert_eq!(solve(&scenario).launches.iter().filter(|launch| launch.min_values_relaxed).count(), 1);
}

#[test]
fn a_reservation_is_used_first_and_never_overdrawn() {
    let mut kind = instance_type("S", 2, 8, 0.1);
    let reservation = Some(Reservation { id: "r".into(), remaining: 2 });
    kind.offerings.push(Offering { reservation, ..offering("b", keys::RESERVED, 0.0) });
    let mut scenario = Scenario::new(vec![kind], [pool("default")]);
    scenario.add_pods("web", 3, alone("web"));
    let plan = solve(&scenario);
    assert_eq!(each(&plan, |launch| &launch.expected.capacity_type), [keys::ON_DEMAND, keys::RESERVED, keys::RESERVED]);

    scenario.commit(&plan, None);
    scenario.add_pods("web", 4, alone("web"));
    assert_eq!(each(&solve(&scenario), |launch| &launch.expected.capacity_type), [keys::ON_DEMAND]);
}

#[test]
fn an_unavailable_offering_diverts_launches_and_is_quoted() {
    let mut scenario = standard();
    let (until, scope) = (Timestamp::from_second(180).unwrap(), vec![one_of(keys::INSTANCE_TYPE, &["S", "L"])]);
    let unavailable = UnavailableOffering {
        key: "c".into(),
        node_class: node_class(),
        scope,
        until,
        message: "sold out".into(),
        last_resort: false,
    };
    scenario.cluster.insert(Object::UnavailableOffering(unavailable.into()));
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    scenario.add_pods("big", 1, shape("big", 6000, 64));
    let plan = solve(&scenario);
    let reason = "every offering of pool default that suits it is unavailable \
                  (the cloud said \"sold out\"; next try at 1970-01-01T00:03:00Z)";
    assert_eq!((kinds(&plan), refusal(&plan).1), (vec!["M"], reason));
}

#[test]
fn the_shortage_that_covers_most_is_quoted() {
    let mut sold_out = types();
    sold_out.iter_mut().flat_map(|kind| &mut kind.offerings).for_each(|offering| offering.available = false);
    let mut scenario = Scenario::new(sold_out, [pool("default")]);
    let shortage =
        |names, message: &str| Shortage { scope: vec![one_of(keys::INSTANCE_TYPE, names)], message: message.into() };
    for catalog in scenario.catalogs.values_mut() {
        std::sync::Arc::make_mut(catalog).shortages =
            vec![shortage(&["S"], "few"), shortage(&["S", "M", "L"], "no quota"), shortage(&["XL"], "other")];
    }
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    assert_eq!(refusal(&solve(&scenario)).1, "every offering of pool default that suits it is unavailable (no quota)");
}

#[test]
fn the_reason_names_the_rule_for_each_pool() {
    let (mut tainted, mut zonal, mut foreign) = (pool("tainted"), pool("zonal"), pool("foreign"));
    tainted.spec.taints.push(Taint::new("gpu", Effect::NoSchedule));
    zonal.spec.requirements.push(one_of(keys::ZONE, &["b", "c"]));
    foreign.spec.node_class.kind = "OtherNodeClass".into();
    let fixed = NodePool { replicas: Some(0), ..pool("static") };
    let mut scenario = Scenario::new(types(), [pool("default"), tainted, zonal, foreign, fixed]);
    scenario.add_pods("big", 1, selecting(keys::ZONE, "a", shape("big", 500_000, 64)));
    let parts = [
        "needs 500 CPU; the largest type in pool default has 8",
        "pool foreign uses OtherNodeClass default, for which no provider has given instance types",
        "pool static is static (it sets replicas)",
        "does not tolerate the taint gpu:NoSchedule of pool tainted",
        "needs topology.kubernetes.io/zone In [a]; pool zonal offers b, c",
    ];
    assert_eq!(refusal(&solve(&scenario)).1, parts.join(". "));
}

#[test]
fn absurd_amounts_and_unknown_claims_leave_other_pods_unharmed() {
    let mut scenario = standard();
    scenario.add_pods("huge", 3, shape("huge", i64::MAX, 64));
    scenario.add_pods("dra", 1, PodShape { has_unknown_claims: true, ..shape("dra", 100, 64) });
    scenario.add_pods("empty", 3, PodShape { requests: Resources::default(), ..shape("empty", 0, 0) });
    let plan = solve(&scenario);
    assert_eq!((kinds(&plan), plan.unschedulable.len()), (vec!["S"], 2));
    assert!(plan.unschedulable[0].reason.contains("resource claim of a kind"));
}

#[test]
fn a_pod_whose_binding_waits_holds_its_room() {
    let mut scenario = Scenario::new(vec![instance_type("L", 8, 32, 0.4)], [pool("default")]);
    scenario.add_node("node", "L", "a", Some("default"));
    let waiting = Pod { node_name: None, ..bound_pod("first", "node", shape("first", 6000, 64)) };
    scenario.add_pod(Pod { nominated_node_name: Some("node".into()), unschedulable: false, ..waiting });
    scenario.add_pods("second", 1, shape("second", 6000, 64));
    let plan = scenario.provision();
    assert_eq!(Vec::from_iter(plan.launches.iter().flat_map(|it| &it.pods).map(|it| &*it.key)), ["default/second-0"]);
}
