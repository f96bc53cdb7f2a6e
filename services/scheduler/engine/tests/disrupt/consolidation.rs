//! The savings that are found, and those that are not worth having.

use super::*;

#[test]
fn a_dear_node_is_split_into_cheap_ones() {
    let with_gpus = |mut kind: InstanceType, gpus| {
        kind.capacity.set("example.com/gpu", gpus);
        InstanceType { allocatable: kind.capacity.clone(), ..kind }
    };
    let mut scenario =
        selling(vec![with_gpus(instance_type("G1", 4, 16, 1.0), 1), with_gpus(instance_type("G4", 48, 192, 5.7), 4)]);
    let mut trainer = shape("trainer", 2000, 13 * 1024);
    trainer.requests.set("example.com/gpu", 1);
    add(&mut scenario, "big", "G4", &[trainer.clone(), trainer]);
    assert_eq!(bought(&solve(&scenario)), ["G1", "G1"]);
}

#[test]
fn two_nodes_merge_beside_one_that_cannot_move() {
    for allows_spot in [false, true] {
        let mut types =
            vec![instance_type("X", 8, 32, 0.33), instance_type("Y", 8, 64, 0.43), instance_type("Z", 4, 8, 1.0)];
        for kind in types.iter_mut().filter(|_| allows_spot) {
            kind.offerings.push(Offering { available: false, ..offering("a", keys::SPOT, 0.1) });
        }
        let (mut p, mut q) = (consolidating("p"), consolidating("q"));
        p.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["X", "Y"]));
        q.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["Z"]));
        q.spec.taints.push(Taint::new("q", Effect::NoSchedule));
        let mut scenario = Scenario { now: at(60), ..Scenario::new(types, [p, q]) };
        let toleration = Toleration { key: "q".into(), ..Toleration::default() };
        for (node, kind, pool, cpu, memory) in [("x1", "X", "p", 3, 25), ("x2", "X", "p", 3, 25), ("z", "Z", "q", 4, 8)]
        {
            scenario.add_node(node, kind, "a", Some(pool));
            let (node_selector, tolerations) = (labels([(keys::NODE_POOL, pool)]), vec![toleration.clone()]);
            run(
                &mut scenario,
                node,
                &[PodShape { node_selector, tolerations, ..shape(node, cpu * 1000, memory * 1024) }],
            );
        }
        let plan = solve(&scenario);
        assert_eq!((removed(&plan), bought(&plan)), (vec!["x1", "x2"], vec!["Y"]));
        assert_kept(&plan, "z", None, "it costs $1.000/h");
    }
}

#[test]
fn each_pod_is_given_the_gap_that_fits_it_and_an_undone_move_is_not_repeated() {
    let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4)]);
    let pinned = |cpus| PodShape { do_not_disrupt: DoNotDisrupt::Always, ..app("pinned", cpus) };
    add(&mut scenario, "one", "L", &[pinned(4)]);
    add(&mut scenario, "two", "L", &[pinned(6)]);
    add(&mut scenario, "three", "L", &[app("web", 2), app("db", 4)]);
    let plan = solve(&scenario);
    let assignments = plan.moves[0].placements.iter().map(|it| (it.node.as_deref().unwrap(), &*it.pods[0].key));
    assert_eq!(Vec::from_iter(assignments), [("one", "default/three-1"), ("two", "default/three-0")]);

    let marks = labels([(keys::UNDID_MOVE, "true"), (keys::PLANNED_PODS, "default/three-1")]);
    edit(&mut scenario.cluster.claims, "three", |claim| claim.annotations = marks);
    assert_kept(&solve(&scenario), "three", None, "a consolidation had evicted");
    scenario.cluster.pods.remove("default/three-1");
    assert_eq!(removed(&solve(&scenario)), ["three"]);
}

#[test]
fn a_full_node_is_not_reshuffled_for_a_trifle() {
    for (price, moves) in [(0.398, 0), (0.3, 1)] {
        let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4), instance_type("other", 8, 32, price)]);
        add(&mut scenario, "full", "L", &vec![app("web", 1); 8]);
        assert_eq!(solve(&scenario).moves.len(), moves, "at ${price}");
    }
}

#[test]
fn a_replacement_lists_only_what_still_saves() {
    let mut types =
        vec![instance_type("old", 2, 8, 0.1), instance_type("new", 2, 8, 0.085), instance_type("dear", 2, 8, 0.105)];
    types[1].offerings[2].price = 0.11;
    let mut scenario = selling(types);
    add(&mut scenario, "node", "old", &[app("web", 1)]);
    let plan = solve(&scenario);
    let requirements = &plan.moves[0].launches[0].requirements;
    assert!(requirements.contains(&one_of(keys::INSTANCE_TYPE, &["new"])), "{requirements:?}");
    assert!(requirements.contains(&one_of(keys::ZONE, &["a", "b"])), "{requirements:?}");
}

#[test]
fn policies_differ_in_what_they_accept() {
    use ConsolidationPolicy::*;
    for (policy, nodes) in [
        (WhenEmpty, vec!["empty"]),
        (Balanced, vec!["empty", "idle"]),
        (WhenEmptyOrUnderutilized, vec!["busy", "empty", "idle"]),
    ] {
        let mut scenario = selling(vec![
            instance_type("L", 8, 32, 0.4),
            instance_type("cheap", 8, 32, 0.33),
            instance_type("S", 2, 8, 0.1),
        ]);
        edit(&mut scenario.cluster.pools, "default", |pool| pool.consolidation_policy = policy);
        add(&mut scenario, "empty", "S", &[]);
        add(&mut scenario, "idle", "L", &[app("web", 1)]);
        add(&mut scenario, "busy", "L", &vec![app("api", 1); 8]);
        assert_eq!(removed(&solve(&scenario)), nodes, "{policy:?}");
    }
}

#[test]
fn spot_replaces_spot_only_behind_its_gate_and_with_fifteen_types() {
    let spot = |name: &str, cpus, price| InstanceType {
        offerings: vec![offering("a", keys::SPOT, price)],
        ..instance_type(name, cpus, 8, price)
    };
    for (gate, cheaper, refusal) in [(false, 20, "SpotToSpotConsolidation"), (true, 14, "not 14"), (true, 20, "")] {
        let small = (0..cheaper).map(|index| spot(&format!("small-{index}"), 2, 0.1 + 0.01 * f64::from(index)));
        let mut scenario = selling(small.chain([spot("big", 8, 1.0)]).collect());
        scenario.options.spot_to_spot = gate;
        add(&mut scenario, "node", "big", &[app("web", 1)]);
        edit(&mut scenario.cluster.claims, "node", |it| it.labels.extend(labels([(keys::CAPACITY_TYPE, keys::SPOT)])));
        let plan = solve(&scenario);
        if refusal.is_empty() {
            let listed = plan.moves[0].launches[0].requirements.iter().find(|it| it.key == keys::INSTANCE_TYPE);
            assert_eq!(listed.unwrap().values.len(), 15);
        } else {
            assert_kept(&plan, "node", Some(Reason::Underutilized), refusal);
        }
    }
}

#[test]
fn a_small_budget_takes_the_best_first_and_evicts_no_pod_twice() {
    let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4)]);
    edit(&mut scenario.cluster.pools, "default", |pool| pool.budgets = budget(1));
    for (index, pods) in [4, 3, 1, 2, 4, 2].into_iter().enumerate() {
        add(&mut scenario, &format!("n{index}"), "L", &vec![app("web", 1); pods]);
    }
    let plan = solve(&scenario);
    assert_eq!(removed(&plan), ["n2"]);
    assert_kept(&plan, "n3", Some(Reason::Underutilized), "budgets of pool default");
    let evicted: usize = settle(&mut scenario).iter().flat_map(|it| &it.removals).map(|it| it.pods.len()).sum();
    assert_eq!((scenario.cluster.nodes.len(), evicted), (2, 8));
}

#[test]
fn a_merge_that_the_budget_is_too_small_for_says_so_and_blocks_no_smaller_move() {
    for (cpus, nodes) in [(5, 0), (4, 1)] {
        let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4), instance_type("XL", 16, 64, 0.5)]);
        edit(&mut scenario.cluster.pools, "default", |pool| pool.budgets = budget(1));
        ["one", "two", "three"].into_iter().for_each(|node| add(&mut scenario, node, "L", &[app("web", cpus)]));
        let plan = solve(&scenario);
        assert_eq!(removed(&plan).len(), nodes);
        if nodes == 0 {
            assert_kept(&plan, "one", Some(Reason::Underutilized), "more nodes to go at once than the 1");
        }
    }
}

#[test]
fn spread_pods_stay_in_their_zones() {
    let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4)]);
    let web = PodShape { spread: vec![spread(keys::ZONE, "web")], ..app("web", 1) };
    for (index, zone) in ZONES.iter().cycle().take(6).enumerate() {
        let name = format!("{zone}{index}");
        scenario.add_node(&name, "L", zone, Some("default"));
        run(&mut scenario, &name, &[web.clone(), web.clone()]);
    }
    let plan = solve(&scenario);
    assert_eq!(plan.moves.len(), 3);
    for step in &plan.moves {
        assert_eq!(step.removals[0].node[..1], step.placements[0].node.as_ref().unwrap()[..1]);
    }
}

#[test]
fn a_preference_that_holds_is_not_given_up() {
    let apart = vec![Weighted { weight: 1, term: pod_term(keys::HOSTNAME, "web") }];
    let mut scenario = standard();
    for node in ["one", "two"] {
        add(&mut scenario, node, "S", &[PodShape { preferred_anti_affinity: apart.clone(), ..app("web", 1) }]);
    }
    assert_eq!(solve(&scenario).moves, []);
    scenario.options.ignore_preferences = true;
    assert_eq!(solve(&scenario).moves.len(), 1);
}

#[test]
fn pods_whose_running_fellows_would_block_them_stay() {
    let mut scenario = standard();
    let clingy = PodShape { affinity: vec![pod_term(keys::HOSTNAME, "web")], ..app("web", 1) };
    add(&mut scenario, "node", "L", &[clingy.clone(), clingy]);
    assert_eq!(solve(&scenario).moves, []);
}

#[test]
fn the_taint_that_saves_room_is_ignored() {
    let mut scenario = standard();
    add(&mut scenario, "full", "L", &[app("api", 7)]);
    add(&mut scenario, "idle", "S", &[app("web", 1)]);
    edit(&mut scenario.cluster.nodes, "full", |node| node.taints.push(Taint::saved_for_move()));
    let plan = solve(&scenario);
    assert_eq!((removed(&plan), bought(&plan)), (vec!["idle"], vec![]));
}

/// A full node that would be a third cheaper as another type, and a sparse one.
fn overpriced() -> Scenario {
    let mut scenario = selling(vec![instance_type("dear", 8, 32, 0.6), instance_type("cheap", 8, 32, 0.4)]);
    add(&mut scenario, "full", "dear", &vec![app("web", 1); 7]);
    add(&mut scenario, "sparse", "dear", &[app("big", 2)]);
    scenario
}

#[test]
fn where_pods_turn_over_only_a_saving_that_pays_soon_is_taken() {
    let mut scenario = overpriced();
    assert_eq!(removed(&solve(&scenario)), ["full", "sparse"]);
    let turnover = Turnover { pool: "default".into(), lifetime: 6 * 3600, ..Turnover::default() };
    scenario.cluster.insert(Object::Turnover(turnover.into()));
    let plan = solve(&scenario);
    assert_eq!(removed(&plan), ["sparse"]);
    assert_kept(&plan, "full", None, "counted on for 8m");
}

#[test]
fn the_eviction_cost_moves_a_pool_from_thrift_to_calm() {
    for (cost, nodes) in [("0s", &["full", "sparse"][..]), ("2h", &["sparse"]), ("24h", &[]), ("soon", &[])] {
        let mut scenario = overpriced();
        edit(&mut scenario.cluster.pools, "default", |pool| {
            drop(pool.settings.insert(keys::EVICTION_COST.into(), cost.into()))
        });
        assert_eq!(removed(&solve(&scenario)), nodes, "{cost}");
        assert_eq!(
            scenario.cluster.pools["default"].budget_fault().is_some_and(|it| it.contains(keys::EVICTION_COST)),
            cost == "soon"
        );
    }
}

#[test]
fn a_node_that_has_stood_still_for_hours_is_replaced_for_less() {
    let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4), instance_type("other", 8, 32, 0.38)]);
    add(&mut scenario, "full", "L", &[app("web", 8)]);
    assert_eq!(solve(&scenario).moves, []);
    scenario.wait(6 * 3600);
    assert_eq!(bought(&solve(&scenario)), ["other"]);
}

#[test]
fn a_disruption_cost_counts_in_place_of_a_deletion_cost() {
    let moves = |deletion_cost, disruption_cost| {
        let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4), instance_type("other", 8, 32, 0.38)]);
        add(&mut scenario, "full", "L", &[PodShape { deletion_cost, disruption_cost, ..app("web", 8) }]);
        scenario.wait(6 * 3600);
        solve(&scenario).moves.len()
    };
    assert_eq!([moves(i32::MAX, None), moves(0, Some(i32::MAX)), moves(i32::MAX, Some(0))], [0, 0, 1]);
}

#[test]
fn tenons_own_deletion_costs_change_no_plan() {
    let mut scenario = overpriced();
    let plan = solve(&scenario);
    scenario.cluster.pods.values_mut().for_each(|pod| Arc::make_mut(pod).scale_in_cost = Some(i32::MIN));
    assert_eq!(solve(&scenario), plan);
}

#[test]
fn no_move_uses_up_the_spare_room() {
    let mut scenario = selling(vec![instance_type("L", 8, 32, 0.4)]);
    add(&mut scenario, "full", "L", &[app("web", 8)]);
    ["one", "two"].into_iter().for_each(|node| add(&mut scenario, node, "L", &[]));
    let spare = Headroom {
        buffer: Headroom::key_of_spare("default"),
        shape: app("any", 4).into(),
        hosts: vec!["".into(); 2],
        generation: 0,
    };
    scenario.cluster.insert(Object::Headroom(spare.into()));
    let plan = scenario.disrupt();
    assert_eq!(removed(&plan), ["one"]);
    assert_kept(&plan, "two", Some(Reason::Empty), "keeps room for 2 pods");
}

#[test]
fn estimated_prices_remove_nodes_but_replace_none() {
    let mut scenario = standard();
    Arc::make_mut(scenario.catalogs.get_mut(&node_class()).unwrap()).prices_estimated = true;
    add(&mut scenario, "large", "L", &[app("web", 1)]);
    add(&mut scenario, "empty", "S", &[]);
    edit(&mut scenario.cluster.pools, "default", |pool| pool.budgets = budget(5));
    let moves = settle(&mut scenario);
    assert!(!moves.is_empty() && moves.iter().all(|it| it.launches.is_empty()), "{moves:#?}");

    let mut scenario = standard();
    Arc::make_mut(scenario.catalogs.get_mut(&node_class()).unwrap()).prices_estimated = true;
    add(&mut scenario, "large", "L", &[app("web", 1)]);
    let plan = solve(&scenario);
    assert_eq!((plan.moves.len(), plan.kept[0].cause.code), (0, Code::PricesEstimated));
}

#[test]
fn nothing_is_bought_for_a_consolidation_that_has_lost_its_room() {
    let launches = ["Underutilized", "Drifted"].map(|reason| {
        let mut scenario = standard();
        add(&mut scenario, "leaving", "L", &[app("web", 2)]);
        set_condition(&mut scenario, "leaving", conditions::DISRUPTION_REASON);
        edit(&mut scenario.cluster.claims, "leaving", |claim| claim.status.conditions.0[1].reason = reason.into());
        scenario.provision().launches.len()
    });
    assert_eq!(launches, [0, 1]);
}
