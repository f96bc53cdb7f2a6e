//! Workloads that kube-scheduler refuses for a rule of its own. The checker knows only the visible rules.

use tenon_engine::disrupt;
use tenon_model::{Key, Object, Operator, Requirement, SchedulerRejection, keys};

use super::*;

fn refuse(scenario: &mut Scenario, pools: &[&str], probe: Option<&str>) {
    scenario.cluster.insert(Object::SchedulerRejection(Arc::new(SchedulerRejection {
        workload: "default/ReplicaSet/web".into(),
        pools: pools.iter().copied().map(Key::from).collect(),
        probe: probe.map(Key::from),
        elsewhere: vec![node_term(Requirement::new(keys::ZONE, Operator::NotIn, ["a"]))],
        message: "no, thank you".into(),
        ..SchedulerRejection::default()
    })));
}

#[test]
fn refused_nodes_count_for_other_workloads_only() {
    let mut scenario = standard();
    scenario.add_node("foreign", "L", "a", None);
    scenario.add_node("ours", "L", "a", Some("default"));
    scenario.add_pods("web", 1, shape("web", 1000, 256));
    scenario.add_pods("api", 1, shape("api", 1000, 256));
    assert_eq!(solve(&scenario).launches, []);

    refuse(&mut scenario, &[], None);
    let plan = scenario.provision();
    assert_eq!(each(&plan, |launch| &launch.pods[0].key), ["default/web-0"]);
    assert!(!allowed(&plan.launches[0], keys::ZONE).unwrap().contains(&"a"));
    assert_eq!(&*plan.placements[0].pods[0].key, "default/api-0");

    scenario.commit(&plan, None);
    assert_eq!(scenario.provision().launches, [], "the node on its way counts");
}

#[test]
fn refused_pools_are_passed_over_and_then_probed_for_one_pod() {
    let mut scenario = Scenario::new(types(), [NodePool { weight: 10, ..pool("first") }, pool("second")]);
    scenario.add_pods("web", 3, shape("web", 2000, 256));
    refuse(&mut scenario, &["first"], None);
    assert!(pools(&scenario.provision()).iter().all(|pool| *pool == "second"));

    refuse(&mut scenario, &["first", "second"], None);
    let plan = scenario.provision();
    let (left, reason) = refusal(&plan);
    assert!(
        left == 3 && reason.contains("refused it a new node of pool second (it said \"no, thank you\""),
        "{reason}"
    );

    refuse(&mut scenario, &["first", "second"], Some("default/web-1"));
    let plan = scenario.provision();
    assert_eq!((pools(&plan), kinds(&plan), refusal(&plan).0), (vec!["second"], vec!["S"], 2));
}

#[test]
fn consolidation_sends_no_pod_where_it_was_refused() {
    let consolidating = |name| NodePool { consolidate_after: Some(Default::default()), ..pool(name) };
    let mut dear = consolidating("dear");
    dear.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["L"]));
    let mut scenario = Scenario::new(types(), [consolidating("cheap"), dear]);
    scenario.wait(600);
    scenario.add_node("foreign", "L", "b", None);
    scenario.add_node("ours", "L", "b", Some("dear"));
    scenario.add_pod(bound_pod("web-0", "ours", shape("web", 1000, 256)));
    let moves = |scenario: &Scenario| disrupt(scenario.input()).moves;
    assert_eq!(moves(&scenario)[0].placements[0].node.as_deref(), Some("foreign"));

    refuse(&mut scenario, &[], None);
    assert_eq!(&*moves(&scenario)[0].launches[0].pool, "cheap");
    refuse(&mut scenario, &["cheap"], None);
    assert_eq!(moves(&scenario), []);
}
