//! What is bought for a pool whose pods keep coming and going, and for many tiny pods.

use tenon_engine::testing::*;
use tenon_model::*;

/// Of 400 pods of one core and 4 GiB, which last for a day unless they are of `brief`.
fn turning_over(types: Vec<InstanceType>) -> Scenario {
    let mut scenario = Scenario::new(types, [pool("default")]);
    let requests = [(CPU, 400_000), (MEMORY, 1600 * GI), (PODS, 400)].into_iter().collect();
    let turnover = Turnover {
        pool: "default".into(),
        lifetime: 24 * 3600,
        by_family: [("default/brief".into(), 600)].into(),
        requests,
    };
    scenario.cluster.insert(Object::Turnover(turnover.into()));
    scenario
}

fn bought(scenario: &Scenario) -> Vec<String> {
    scenario.provision().launches.into_iter().map(|launch| launch.expected.instance_type).collect()
}

#[test]
fn a_node_suits_the_pools_pods_and_not_only_its_first() {
    let types = [("small", 2, 8, 0.1), ("lean", 16, 32, 0.7), ("even", 16, 64, 0.8), ("huge", 128, 512, 6.0)];
    for (pods, still, turning) in [(1, vec!["small"], vec!["even"]), (16, vec!["lean"], vec!["even"])] {
        let mut scenario =
            turning_over(types.map(|(name, cpus, memory, price)| instance_type(name, cpus, memory, price)).into());
        scenario.add_pods("web", pods, shape("web", 1000, 1024));
        assert_eq!(bought(&scenario), turning);
        scenario.cluster.turnover.clear();
        assert_eq!(bought(&scenario), still);
    }
}

#[test]
fn no_node_is_so_large_that_it_cannot_be_given_back_unless_a_pod_needs_it() {
    let types = || vec![instance_type("even", 16, 64, 0.8), instance_type("huge", 128, 512, 6.0)];
    for (pods, millicores, nodes) in [(128, 1000, vec!["even"; 8]), (1, 100_000, vec!["huge"])] {
        let mut scenario = turning_over(types());
        scenario.add_pods("web", pods, shape("web", millicores, 1024));
        assert_eq!(bought(&scenario), nodes);
    }
}

#[test]
fn brief_pods_get_nodes_of_their_own() {
    let mut scenario = turning_over(vec![instance_type("M", 16, 64, 0.8), instance_type("L", 32, 128, 1.5)]);
    ["brief", "web"].into_iter().for_each(|name| scenario.add_pods(name, 16, shape(name, 1000, 1024)));
    let plan = scenario.provision();
    let brief = plan.launches.iter().map(|it| it.pods.iter().filter(|pod| pod.key.contains("brief")).count());
    assert_eq!(brief.collect::<Vec<_>>(), [0, 16]);
    scenario.cluster.turnover.clear();
    assert_eq!(bought(&scenario), ["L"]);
}

#[test]
fn spare_room_is_bought_only_along_with_a_node_for_pods() {
    let mut scenario =
        Scenario::new(vec![instance_type("S", 2, 8, 0.1), instance_type("L", 8, 32, 0.35)], [pool("default")]);
    let spare = Headroom {
        buffer: Headroom::key_of_spare("default"),
        shape: shape("any", 1000, 1024).into(),
        hosts: vec!["".into(); 6],
        generation: 0,
    };
    scenario.cluster.insert(Object::Headroom(spare.into()));
    assert_eq!(scenario.provision(), Plan::default());
    scenario.add_pods("web", 1, shape("web", 2000, 1024));
    assert_eq!(bought(&scenario), ["L"]);
}

#[test]
fn the_last_nodes_are_not_left_with_only_the_tiniest_pods() {
    let limited = |name, cpus: i64, pods, price| {
        let mut kind = instance_type(name, cpus, cpus * 4, price);
        kind.allocatable.set(PODS, pods);
        kind
    };
    let types = vec![limited("S", 4, 58, 0.172), limited("M", 16, 234, 0.688), limited("L", 64, 737, 2.752)];
    let (mut scenario, mut millicores) = (Scenario::new(types, [pool("default")]), 0);
    for service in 0..150 {
        let (name, own) = (format!("app-{service}"), 12 + service * 37 % 111);
        scenario.add_pods(&name, 30, shape(&name, own, own * 3));
        millicores += 30 * own;
    }
    let bound = f64::max(millicores as f64 / 16_000.0, 4500.0 / 234.0) * 0.688;
    assert!(price(&scenario.provision()) < 1.04 * bound, "{} of {bound}", price(&scenario.provision()));
}
