//! Which types a claim leaves the cloud to choose from.

use jiff::Timestamp;
use tenon_model::*;

use super::*;

fn with_metal(pools: impl IntoIterator<Item = NodePool>) -> Scenario {
    let metal = InstanceType { last_resort: true, ..instance_type("metal", 64, 256, 0.09) };
    Scenario::new([types(), vec![metal]].concat(), pools)
}

#[test]
fn metal_is_bought_only_for_a_pod_that_nothing_else_fits() {
    let mut scenario = with_metal([pool("default")]);
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    scenario.add_pods("big", 1, shape("big", 20_000, 64));
    let plan = solve(&scenario);
    assert_eq!(kinds(&plan), ["S", "metal"]);
    let lists = plan.launches.iter().filter_map(|launch| allowed(launch, keys::INSTANCE_TYPE));
    assert_eq!(lists.filter(|list| list.contains(&"metal")).count(), 1);
}

#[test]
fn a_heavier_pool_of_metal_is_obeyed_and_an_equal_one_is_not() {
    for (weight, expected) in [(1, "metal"), (0, "S")] {
        let mut only_metal = NodePool { weight, ..pool("metal") };
        only_metal.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["metal"]));
        let mut scenario = with_metal([pool("default"), only_metal]);
        scenario.add_pods("web", 1, shape("web", 1000, 64));
        assert_eq!(kinds(&solve(&scenario)), [expected]);
    }
}

#[test]
fn a_spread_may_use_a_zone_that_has_only_metal() {
    let mut scenario = with_metal([pool("default")]);
    let catalog = Arc::make_mut(scenario.catalogs.get_mut(&node_class()).unwrap());
    catalog.instance_types[..3].iter_mut().for_each(|kind| kind.offerings.truncate(2));
    scenario.add_pods("web", 6, PodShape { spread: vec![spread(keys::ZONE, "web")], ..shape("web", 100, 64) });
    assert_eq!(solve(&scenario).unschedulable, []);
}

#[test]
fn a_type_that_fails_to_join_gives_way_unless_it_is_the_only_one() {
    let mut scenario = standard();
    let (scope, until) = (vec![one_of(keys::INSTANCE_TYPE, &["S", "L"])], Timestamp::MAX);
    let failing =
        UnavailableOffering { node_class: node_class(), scope, until, last_resort: true, ..Default::default() };
    scenario.cluster.insert(Object::UnavailableOffering(failing.into()));
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    scenario.add_pods("big", 1, shape("big", 7500, 64));
    assert_eq!(kinds(&solve(&scenario)), ["L", "M"]);
}

#[test]
fn spot_lists_fifteen_types_but_none_dearer_than_on_demand() {
    let listed = |on_demand: f64| {
        let kind = |index: i32| {
            let spot = offering("a", keys::SPOT, 0.1 * f64::from(index + 1));
            let offerings = vec![spot, offering("a", keys::ON_DEMAND, on_demand + f64::from(index))];
            InstanceType { offerings, ..instance_type(&format!("type-{index}"), 2, 8, 0.0) }
        };
        let mut spot_only = pool("default");
        spot_only.spec.requirements.push(one_of(keys::CAPACITY_TYPE, &[keys::SPOT]));
        let mut scenario = Scenario::new((0..30).map(kind).collect(), [spot_only]);
        scenario.add_pods("web", 1, shape("web", 1000, 64));
        allowed(&solve(&scenario).launches[0], keys::INSTANCE_TYPE).unwrap().len()
    };
    assert_eq!([5.0, 0.65].map(listed), [15, 6]);
}
