//! Volume topology and attach limits.

use tenon_model::*;

use super::*;

const DRIVER: &str = "disk.example.com";

fn add_class(scenario: &mut Scenario, allowed_topologies: Vec<NodeTerm>) {
    let class =
        StorageClass { name: "disk".into(), driver: DRIVER.into(), wait_for_first_consumer: true, allowed_topologies };
    scenario.cluster.insert(Object::StorageClass(class.into()));
}

fn add_user(scenario: &mut Scenario, name: &str, claims: impl IntoIterator<Item = usize>) {
    let volume_claims: Vec<Key> = claims.into_iter().map(|index| format!("default/data-{index}").into()).collect();
    for key in &volume_claims {
        let claim = VolumeClaim { key: key.clone(), storage_class: Some("disk".into()), ..VolumeClaim::default() };
        scenario.cluster.insert(Object::VolumeClaim(claim.into()));
    }
    scenario.add_pod(Pod { volume_claims, ..pod(name, shape("db", 10, 1)) });
}

fn limited() -> Scenario {
    let mut scenario = standard();
    add_class(&mut scenario, Vec::new());
    for name in ["S", "M", "L"] {
        let limits = NamedAttachLimits { name: name.into(), limits: [(DRIVER.into(), 10)].into() };
        scenario.cluster.insert(Object::LearntLimits(limits.into()));
    }
    scenario
}

#[test]
fn a_volumes_terms_are_alternatives() {
    let terms: Vec<_> = ZONES.map(|zone| node_term(one_of(keys::ZONE, &[zone]))).into();
    let mut scenario = with_pool(|pool| pool.spec.requirements.push(one_of(keys::ZONE, &["b"])));
    add_class(&mut scenario, terms.clone());
    add_user(&mut scenario, "db", [0]);
    assert_eq!(zones(&solve(&scenario)), ["b"]);

    scenario.cluster.insert(Object::Volume(Volume { name: "pv".into(), driver: None, node_affinity: terms }.into()));
    edit(&mut scenario.cluster.volume_claims, "default/data-0", |claim| claim.volume = Some("pv".into()));
    assert_eq!(zones(&solve(&scenario)), ["b"]);
}

#[test]
fn a_drivers_own_zone_key_stands_for_the_zone() {
    let mut scenario = standard();
    let catalog = Arc::make_mut(scenario.catalogs.get_mut(&node_class()).unwrap());
    catalog.label_aliases = labels([("disk.example.com/zone", keys::ZONE)]);
    add_class(&mut scenario, vec![node_term(one_of("disk.example.com/zone", &["c"]))]);
    add_user(&mut scenario, "db", [0]);
    assert_eq!(allowed(&solve(&scenario).launches[0], keys::ZONE).unwrap(), ["c"]);
}

#[test]
fn a_pod_with_more_volumes_than_any_node_attaches_buys_nothing() {
    let mut scenario = limited();
    add_user(&mut scenario, "db", 0..11);
    let reason = "needs 11 volumes of disk.example.com attached; the largest type in pool default has 10";
    assert_eq!(refusal(&solve(&scenario)), (1, reason));
}

#[test]
fn attach_limits_decide_the_number_of_new_nodes() {
    let mut scenario = limited();
    (0..100).for_each(|index| add_user(&mut scenario, &format!("db-{index}"), [index]));
    assert_eq!(kinds(&solve(&scenario)), ["S"; 10]);
}

#[test]
fn a_shared_volume_attaches_once() {
    let mut scenario = limited();
    (0..30).for_each(|index| add_user(&mut scenario, &format!("db-{index}"), [0]));
    assert_eq!(kinds(&solve(&scenario)), ["S"]);
}

#[test]
fn a_missing_claim_is_named() {
    let mut scenario = limited();
    scenario.add_pod(Pod { volume_claims: vec!["default/gone".into()], ..pod("db", shape("db", 10, 1)) });
    assert_eq!(refusal(&solve(&scenario)), (1, "its PersistentVolumeClaim default/gone does not exist"));
}

#[test]
fn min_values_count_only_the_zones_that_a_volume_leaves() {
    let two_zones = Requirement { min_values: Some(2), ..one_of(keys::ZONE, &["a", "b"]) };
    let mut scenario = with_pool(|pool| pool.spec.requirements.push(two_zones));
    add_class(&mut scenario, vec![node_term(one_of(keys::ZONE, &["b"]))]);
    add_user(&mut scenario, "db", [0]);
    let plan = solve(&scenario);
    assert!(plan.launches.is_empty() && format!("{:?}", plan.unschedulable).contains("minValues"), "{plan:#?}");

    scenario.options.best_effort_min_values = true;
    let plan = solve(&scenario);
    assert_eq!((zones(&plan), plan.launches[0].min_values_relaxed), (vec!["b"], true));
}
