//! Overlays, buffers and static pools, where the command's and the cluster's tests do not reach.

use tenon_engine::apply_overlays;

use super::*;

fn overlay(scenario: &mut Scenario, price: &str, requirements: Vec<Requirement>) {
    let overlay = NodeOverlay { name: "it".into(), price: Some(price.into()), requirements, ..NodeOverlay::default() };
    scenario.cluster.insert(Object::NodeOverlay(overlay.into()));
    scenario.catalogs = apply_overlays(&scenario.cluster, scenario.catalogs.clone()).0;
}

fn listed(launch: &Launch) -> Vec<&str> {
    let types = launch.requirements.iter().filter(|it| it.key == keys::INSTANCE_TYPE);
    types.flat_map(|it| &it.values).map(String::as_str).collect()
}

#[test]
fn a_claim_lists_no_type_that_the_cloud_would_wrongly_prefer() {
    let mut scenario = standard();
    overlay(&mut scenario, "0.09", vec![one_of(keys::INSTANCE_TYPE, &["M"])]);
    scenario.add_pods("web", 1, app("web", 1));
    assert_eq!(listed(&scenario.provision().launches[0]), ["M"]);
}

#[test]
fn an_overlay_for_one_pool_wins_it_the_pod() {
    let mut scenario = Scenario::new(types(), [pool("a"), pool("b"), pool("c")]);
    overlay(&mut scenario, "-50%", vec![one_of(keys::NODE_POOL, &["b"])]);
    scenario.add_pods("web", 1, app("web", 1));
    let launch = scenario.provision().launches.remove(0);
    assert_eq!((&*launch.pool, launch.expected.price), ("b", 0.05));
}

#[test]
fn nothing_goes_while_a_buffer_has_no_size_and_its_room_then_moves_like_pods() {
    let mut scenario = standard();
    add(&mut scenario, "large", "L", &[]);
    let buffer = Buffer { key: "default/spare".into(), replicas: Some(1), ..Buffer::default() };
    scenario.cluster.insert(Object::Buffer(buffer.clone().into()));
    assert_eq!(scenario.disrupt().moves, []);

    let room = Headroom { hosts: vec!["large".into()], ..buffer.headroom(app("web", 1), 0).unwrap() };
    scenario.cluster.insert(Object::Headroom(room.into()));
    let plan = scenario.disrupt();
    assert_eq!((removed(&plan), bought(&plan)), (vec!["large"], vec!["S"]));
    assert_eq!((plan.moves[0].launches[0].slots.len(), plan.moves[0].removals[0].pods.len()), (1, 0));
}

#[test]
fn a_static_pool_gives_up_a_bare_pod_before_one_that_would_stop_the_drain() {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| pool.replicas = Some(1));
    ["a", "b"].into_iter().for_each(|name| add(&mut scenario, name, "L", &[]));
    scenario.add_pod(bound_pod("held", "a", PodShape { do_not_disrupt: DoNotDisrupt::Always, ..app("held", 1) }));
    scenario.add_pod(bound_pod("bare", "b", PodShape { owner: None, ..app("bare", 1) }));
    assert!(scenario.provision().surplus.iter().map(|it| &*it.claim).eq(["b"]));
}

#[test]
fn a_static_pool_is_never_consolidated_and_drifts_within_its_limit() {
    let mut scenario = standard();
    edit(&mut scenario.cluster.pools, "default", |pool| {
        pool.replicas = Some(3);
        pool.limits.set(NODES, 5);
    });
    ["a", "b", "c"].into_iter().for_each(|name| add(&mut scenario, name, "L", &[]));
    assert_eq!(scenario.disrupt().moves, []);

    ["a", "b", "c"].into_iter().for_each(|name| set_condition(&mut scenario, name, conditions::DRIFTED));
    let plan = scenario.disrupt();
    assert_eq!((removed(&plan).len(), bought(&plan)), (2, vec!["S", "S"]));
    assert!(plan.kept[0].cause.message.contains("limit of 5 nodes"), "{plan:#?}");
}
