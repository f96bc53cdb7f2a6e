//! Nodes that are coming or going, and pods that have been promised one.

use jiff::Timestamp;
use tenon_model::*;

use super::*;

fn leaving_node(shape: PodShape) -> Scenario {
    let mut scenario = standard();
    scenario.add_node("old", "L", "a", Some("default"));
    scenario.add_pod(bound_pod("web", "old", shape));
    edit(&mut scenario.cluster.claims, "old", |claim| claim.deleted = Some(Timestamp::UNIX_EPOCH));
    scenario
}

#[test]
fn the_pods_of_a_leaving_node_get_a_new_one() {
    let apart = PodShape { anti_affinity: vec![pod_term(keys::ZONE, "web")], ..shape("web", 1000, 64) };
    let scenario = leaving_node(PodShape { node_selector: labels([(keys::ZONE, "a")]), ..apart });
    assert_eq!(kinds(&solve(&scenario)), ["S"]);
}

#[test]
fn a_pod_that_holds_its_node_buys_nothing_unless_it_will_be_forced_off() {
    let mut scenario = leaving_node(PodShape { do_not_disrupt: DoNotDisrupt::Always, ..shape("web", 1000, 64) });
    assert_eq!(solve(&scenario), Plan::default());
    edit(&mut scenario.cluster.claims, "old", |claim| claim.spec.termination_grace_period = Some(Default::default()));
    assert_eq!(kinds(&solve(&scenario)), ["S"]);
}

#[test]
fn a_disruptions_pods_go_where_it_planned() {
    let mut scenario = leaving_node(shape("web", 1000, 64));
    scenario.add_node("first", "S", "a", None);
    scenario.add_node("second", "S", "a", None);
    edit(&mut scenario.cluster.claims, "old", |it| {
        it.annotations = labels([(keys::PLANNED_MOVES, "default/web=second")])
    });
    assert_eq!(solve(&scenario).placements[0].node.as_deref(), Some("second"));
}

#[test]
fn a_nominated_pod_waits_for_its_node_only_if_that_could_run_it() {
    for (nominee, millicores, launches) in [("full", 2000, 0), ("full", 3000, 1), ("gone", 2000, 1)] {
        let mut scenario = standard();
        scenario.add_node("full", "S", "a", None);
        scenario.add_pod(bound_pod("victim", "full", shape("victim", 2000, 64)));
        scenario.add_pod(Pod { nominated_node_name: Some(nominee.into()), ..pod("web", shape("web", millicores, 64)) });
        assert_eq!(solve(&scenario).launches.len(), launches);
    }
}

#[test]
fn a_booting_node_counts_as_what_it_will_be() {
    let startup = Taint::new("agent-not-ready", Effect::NoSchedule);
    let mut scenario = with_pool(|pool| pool.spec.startup_taints.push(startup.clone()));
    scenario.add_node("new", "S", "a", Some("default"));
    edit(&mut scenario.cluster.claims, "new", |claim| claim.status.conditions.0.clear());
    edit(&mut scenario.cluster.nodes, "new", |node| {
        node.taints = vec![startup, Taint::unregistered(), Taint::new(keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule)];
        (node.cordoned, node.held, node.allocatable) = (true, true, Resources::default());
    });
    scenario.add_pods("web", 2, shape("web", 1000, 64));
    assert_eq!(solve(&scenario).launches, []);
    edit(&mut scenario.cluster.nodes, "new", |node| node.held = false);
    assert_eq!(kinds(&solve(&scenario)), ["S"]);
}

#[test]
fn an_unlaunched_claim_promises_only_what_every_offering_has() {
    let mut scenario = standard();
    scenario.add_pods("web", 1, shape("web", 500, 64));
    scenario.commit(&solve(&scenario), None);
    scenario.add_pods("anywhere", 1, shape("anywhere", 500, 64));
    assert_eq!(solve(&scenario).launches, []);
    scenario.add_pods("zonal", 1, PodShape { node_selector: labels([(keys::ZONE, "a")]), ..shape("zonal", 500, 64) });
    assert_eq!(zones(&solve(&scenario)), ["a"]);
}

#[test]
fn a_tight_plan_holds_while_its_pods_wait_for_each_other() {
    let mut scenario = standard();
    scenario.add_node("roomy", "L", "a", None);
    for (index, millicores) in [300, 700, 1100, 1900, 2600].into_iter().enumerate() {
        let app = format!("app-{index}");
        scenario.add_pods(
            &app,
            25,
            PodShape { spread: vec![spread(keys::ZONE, &app)], ..shape(&app, millicores, 900) },
        );
    }
    scenario.commit(&solve(&scenario), None);
    let again = solve(&scenario);
    assert_eq!((again.launches, again.unschedulable), (vec![], vec![]));
}

#[test]
fn the_untried_replicas_of_a_pending_pod_get_nodes_with_it() {
    let mut scenario = standard();
    scenario.add_pods("web", 3, shape("web", 8000, 64));
    scenario.add_pods("other", 1, shape("other", 8000, 64));
    for key in ["default/web-1", "default/web-2", "default/other-0"] {
        edit(&mut scenario.cluster.pods, key, |pod| pod.unschedulable = false);
    }
    let plan = scenario.provision();
    let mut pods: Vec<_> = plan.launches.iter().flat_map(|launch| &launch.pods).map(|pod| &*pod.key).collect();
    pods.sort_unstable();
    assert_eq!(pods, ["default/web-0", "default/web-1", "default/web-2"]);
}

#[test]
fn a_pool_that_backs_off_is_passed_over_until_its_time() {
    let mut scenario = standard();
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    let mut back_off = |until| {
        scenario.cluster.insert(Object::Backoff(Arc::new(Backoff {
            pool: "default".into(),
            until,
            message: "on fire".into(),
        })));
        scenario.provision()
    };
    assert!(refusal(&back_off(Timestamp::MAX)).1.contains("on fire"));
    assert_eq!(kinds(&back_off(Timestamp::MIN)), ["S"]);
}
