//! Spread, affinity, host ports and preferences.

use tenon_model::*;

use super::*;

fn zonal(app: &str) -> PodShape {
    PodShape { spread: vec![spread(keys::ZONE, app)], ..shape(app, 2000, 64) }
}

#[test]
fn domains_that_a_pod_cannot_reach_do_not_count() {
    let team = |name: &str, slots: &[&str]| {
        let mut pool = NodePool { labels: labels([("team", name)]), ..pool(name) };
        pool.spec.requirements.push(one_of("slot", slots));
        pool
    };
    let mut own = team("a", &["1"]);
    own.spec.taints.push(Taint { value: "a".into(), ..Taint::new("team", Effect::NoSchedule) });
    let mut scenario = Scenario::new(types()[..1].to_vec(), [own, team("b", &["2", "3"])]);
    let shape = PodShape {
        node_selector: labels([("team", "a")]),
        tolerations: vec![Toleration { key: "team".into(), ..Toleration::default() }],
        spread: vec![Spread { honor_node_taints: true, ..spread("slot", "web") }],
        ..shape("web", 2000, 64)
    };
    scenario.add_pods("web", 3, shape);
    assert_eq!(pools(&solve(&scenario)), ["a", "a", "a"]);
}

#[test]
fn spread_counts_bound_pods() {
    let mut scenario = standard();
    scenario.add_node("full", "S", "a", None);
    scenario.add_pod(bound_pod("old", "full", zonal("web")));
    scenario.add_pods("web", 2, zonal("web"));
    assert_eq!(zones(&solve(&scenario)), ["b", "c"]);
}

#[test]
fn a_zone_with_a_node_counts_even_where_no_pool_launches() {
    let mut scenario = with_pool(|pool| pool.spec.requirements.push(one_of(keys::ZONE, &["a"])));
    scenario.add_node("full", "S", "b", None);
    scenario.add_pod(bound_pod("other", "full", shape("other", 2000, 64)));
    scenario.add_pods("web", 3, zonal("web"));
    let reason = "spreading pods with app In [web] over topology.kubernetes.io/zone would exceed maxSkew 1 \
                  where pool default can launch (a)";
    assert_eq!(refusal(&solve(&scenario)), (2, reason));
}

#[test]
fn spread_over_nodes_doubles_up_only_when_no_more_can_be_had() {
    let shape = PodShape { spread: vec![spread(keys::HOSTNAME, "web")], ..shape("web", 100, 64) };
    for (limit, sizes) in [(10, vec![1; 6]), (2, vec![3, 3])] {
        let mut scenario = with_pool(|pool| pool.limits.set(NODES, limit));
        scenario.add_pods("web", 6, shape.clone());
        assert_eq!(solve(&scenario).launches.iter().map(|launch| launch.pods.len()).collect::<Vec<_>>(), sizes);
    }
}

#[test]
fn affinity_follows_a_pod_of_the_same_batch() {
    for key in [keys::ZONE, keys::HOSTNAME] {
        let mut scenario = standard();
        scenario.add_pods("db", 1, PodShape { node_selector: labels([(keys::ZONE, "c")]), ..shape("db", 500, 64) });
        scenario.add_pods("web", 3, PodShape { affinity: vec![pod_term(key, "db")], ..shape("web", 2000, 64) });
        let plan = solve(&scenario);
        assert_eq!((zones(&plan), plan.unschedulable.len()), (vec!["c"], 0));
    }
}

#[test]
fn a_bound_pods_anti_affinity_reaches_across_namespaces() {
    let mut scenario = with_pool(|pool| pool.spec.requirements.push(one_of(keys::ZONE, &["a", "b"])));
    scenario.add_node("node", "L", "a", None);
    let guard = PodShape {
        namespace: "other".into(),
        anti_affinity: vec![pod_term(keys::ZONE, "web")],
        ..shape("db", 100, 64)
    };
    scenario.add_pod(bound_pod("db", "node", guard));
    scenario.add_pods("web", 1, shape("web", 100, 64));
    assert_eq!(zones(&solve(&scenario)), ["b"]);
}

#[test]
fn host_ports_clash_with_pods_and_daemon_sets() {
    let ports = |port| vec![HostPort { port, protocol: "TCP".into(), ip: String::new() }];
    let mut scenario = standard();
    let on_small = labels([(keys::INSTANCE_TYPE, "S")]);
    scenario
        .add_daemon_set("proxy", PodShape { host_ports: ports(80), node_selector: on_small, ..shape("proxy", 0, 0) });
    scenario.add_pods("web", 2, PodShape { host_ports: ports(80), ..shape("web", 100, 64) });
    assert_eq!(kinds(&solve(&scenario)), ["M", "M"]);
}

#[test]
fn preferences_are_kept_while_they_can_be_and_then_dropped() {
    let apart = vec![Weighted { weight: 1, term: pod_term(keys::ZONE, "web") }];
    let mut scenario = standard();
    scenario.add_pods("web", 4, PodShape { preferred_anti_affinity: apart, ..shape("web", 100, 64) });
    let plan = solve(&scenario);
    assert_eq!((zones(&plan), plan.unschedulable.len()), (vec!["a", "b", "c"], 0));
    scenario.options.ignore_preferences = true;
    assert_eq!(solve(&scenario).launches.len(), 1);
}

#[test]
fn the_heaviest_node_preference_that_can_be_met_wins() {
    let prefer = |weight, zone| Weighted { weight, term: node_term(one_of(keys::ZONE, &[zone])) };
    let preferred_node_affinity = vec![prefer(1, "b"), prefer(90, "nowhere"), prefer(50, "c")];
    let mut scenario = standard();
    scenario.add_pods("web", 1, PodShape { preferred_node_affinity, ..shape("web", 100, 64) });
    assert_eq!(zones(&solve(&scenario)), ["c"]);
    scenario.add_node("roomy", "S", "a", None);
    assert_eq!(solve(&scenario).launches, []);
}

#[test]
fn a_preference_does_not_spend_the_limit_that_another_pod_needs() {
    let apart = vec![Weighted { weight: 1, term: pod_term(keys::ZONE, "web") }];
    let mut scenario = with_pool(|pool| pool.limits.set(CPU, 4000));
    scenario.add_pods("web", 2, PodShape { preferred_anti_affinity: apart, priority: 1, ..shape("web", 500, 64) });
    scenario.add_pods("db", 1, shape("db", 3000, 64));
    assert_eq!(solve(&scenario).unschedulable, []);
}

#[test]
fn replicas_that_spread_are_dealt_out_evenly_over_the_new_nodes() {
    let mut scenario = Scenario::new(vec![instance_type("L", 8, 32, 0.4)], [pool("default")]);
    for app in ["web", "api"] {
        scenario.add_pods(app, 24, PodShape { spread: vec![spread(keys::ZONE, app)], ..shape(app, 2000, 64) });
    }
    let plan = solve(&scenario);
    assert_eq!(plan.launches.len(), 12);
    assert!(plan.launches.iter().all(|launch| launch.pods.iter().filter(|pod| pod.key.contains("web")).count() == 2));
}
