use std::sync::Arc;

use serde_json::json;
use tenon_model::keys::{CAPACITY_TYPE, ON_DEMAND, SPOT, ZONE};
use tenon_model::{Labels, Operator, Requirement};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};

use super::recipe::{Purchase, Template, Variant};
use super::refusal::Refusal;
use super::*;
use crate::api::{Error, Tags};
use crate::catalog::{Catalog, Market, PriceList, Shape, Shapes};
use crate::class::Class;
use crate::keys;

fn shape(name: &str, vcpus: i64) -> Shape {
    Shape { is_metal: name.ends_with("metal"), ..Shape::example(name, "amd64", vcpus, vcpus * 4096, 3, 10) }
}

/// Each type has an on-demand price and a spot price, which holds in zone `a` alone.
fn chosen(order: &Order, types: &[(&str, f64, f64)]) -> Result<Vec<String>, String> {
    let class = Class::example(json!({}));
    let catalog = Catalog::example(&class, types.iter().map(|(name, ..)| shape(name, 2)));
    let on_demand: PriceList = types.iter().map(|(name, price, _)| (name.to_string(), *price)).collect();
    let spot = [("a".into(), types.iter().map(|(name, _, price)| (name.to_string(), *price)).collect())].into();
    let market = Market { on_demand: vec![Arc::new(on_demand)], spot: Some(Arc::new(spot)), ..Market::default() };
    let choices = order.choose(&catalog, &market)?;
    Ok(choices.iter().map(|it| format!("{} {} {}", it.shape.name, it.offer.zone, it.offer.capacity_type)).collect())
}

fn is(key: &str, value: &str) -> Requirement {
    Requirement::new(key, Operator::In, [value])
}

#[test]
fn spot_competes_only_while_it_beats_on_demand() {
    let types = [("m5.large", 0.10, 0.04), ("r5.large", 0.13, 0.11)];
    let mut order = Order::default();
    assert_eq!(chosen(&order, &types).unwrap(), ["m5.large a spot"]);
    order.closed = vec![vec![is(CAPACITY_TYPE, SPOT), is(keys::FAMILY, "m5")], vec![is(ZONE, "b")]];
    assert_eq!(chosen(&order, &types).unwrap(), ["m5.large a on-demand", "r5.large a on-demand"]);
    order.requests = "cpu=2".parse().unwrap();
    assert!(chosen(&order, &types).is_err());
}

#[test]
fn metal_is_offered_only_where_nothing_else_will_do() {
    let order = Order { requirements: vec![is(CAPACITY_TYPE, SPOT)], ..Order::default() };
    assert_eq!(chosen(&order, &[("m5.large", 1.0, 0.4), ("m5.metal", 1.0, 0.3)]).unwrap(), ["m5.large a spot"]);
    assert_eq!(chosen(&order, &[("m5.metal", 1.0, 0.3)]).unwrap(), ["m5.metal a spot"]);
}

#[test]
fn the_sixty_cheapest_types_give_way_to_min_values() {
    let names: Vec<_> = (0..70).map(|size| format!("m5.{size}x")).chain(["c5.large".into()]).collect();
    let types: Vec<_> = names.iter().zip(1..).map(|(name, price)| (name.as_str(), f64::from(price), 1000.0)).collect();
    let families =
        |count| Requirement { min_values: count, ..Requirement::new::<&str>(keys::FAMILY, Operator::Exists, []) };
    let with = |count| {
        let requirements = vec![is(CAPACITY_TYPE, ON_DEMAND), is(ZONE, "a"), families(count)];
        chosen(&Order { requirements, ..Order::default() }, &types).map(|all| (all.len(), all.last().unwrap().clone()))
    };
    assert_eq!(with(None), Ok((60, "m5.59x a on-demand".into())));
    assert_eq!(with(Some(2)), Ok((60, "c5.large a on-demand".into())));
    assert!(with(Some(3)).unwrap_err().starts_with("minValues wants 3"));
}

/// Each refusal is a code, a type and a subnet. Each failure is its class and its selectors.
fn classified(refusals: &[(&str, &str, &str)]) -> Vec<Failure> {
    let shapes: Shapes = [shape("m5.large", 2), shape("c5.xlarge", 4), shape("g5.xlarge", 4)].into_iter().collect();
    let types = shapes.by_name.keys().map(|name| (name.clone(), vec![0, 1])).collect();
    let recipe = Recipe {
        purchase: Purchase::Spot,
        tags: Tags::new(),
        annotations: Labels::new(),
        context: None,
        subnets: Class::example(json!({})).status.subnets,
        templates: vec![Template { name: "t".into(), variant: Variant::default(), types }],
    };
    let refusal = |(code, name, subnet): &(&str, &str, &str)| Refusal {
        error: Error::new("CreateFleet", code, "no"),
        instance_type: Some(name.to_string()),
        subnet: Some(subnet.to_string()),
    };
    refusal::failures(&refusals.iter().map(refusal).collect::<Vec<_>>(), &recipe, &shapes, |_| false)
}

fn summary(failure: &Failure) -> String {
    let selector = |selector: &pb::OfferingSelector| {
        let requirements = Vec::<Requirement>::from_wire(selector.requirements.clone()).unwrap();
        let short = |it: &Requirement| it.to_string().rsplit('/').next().unwrap().to_owned();
        requirements.iter().map(short).collect::<Vec<_>>().join(" & ")
    };
    format!("{:?}: {}", failure.class(), failure.offerings.iter().map(selector).collect::<Vec<_>>().join(" | "))
}

#[test]
fn each_error_closes_what_would_fail_the_same_way() {
    for (code, expected) in [
        (
            "InsufficientInstanceCapacity",
            "Capacity: capacity-type In [spot] & zone In [b] & instance-type In [c5.xlarge]",
        ),
        (
            "MaxSpotInstanceCountExceeded",
            "Quota: capacity-type In [spot] & instance-category In [a, c, d, h, i, im, is, m, r, t, z] & instance-cpu Gte [4]",
        ),
        ("InsufficientFreeAddressesInSubnet", "Capacity: zone In [b]"),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "Capacity: capacity-type In [spot]"),
        ("UnauthorizedOperation", "Refused: capacity-type In [spot] & zone In [b] & instance-type In [c5.xlarge]"),
        ("InvalidFleetConfiguration", "Refused: capacity-type In [spot] & zone In [b] & instance-type In [c5.xlarge]"),
        ("RequestLimitExceeded", "Throttled: "),
        ("InvalidAMIID.NotFound", "Unspecified: "),
    ] {
        let failures = classified(&[(code, "c5.xlarge", "subnet-b")]);
        assert_eq!(failures.iter().map(summary).collect::<Vec<_>>(), [expected]);
        assert_eq!(failures[0].node_class_only, code.ends_with("Subnet") || expected.starts_with("Refused"), "{code}");
    }
}

#[test]
fn mixed_errors_are_a_quota_before_a_shortage_and_neither_beside_an_unknown() {
    let (sold_out, quota) = (("Unsupported", "m5.large", "subnet-a"), ("VcpuLimitExceeded", "g5.xlarge", "subnet-a"));
    let merged = refusal::merge(classified(&[sold_out, quota])).unwrap();
    assert_eq!((merged.class(), merged.offerings.len()), (FailureClass::Quota, 2));
    let merged = refusal::merge(classified(&[sold_out, ("InternalError", "m5.large", "subnet-b")])).unwrap();
    assert_eq!((merged.class(), merged.reason.as_str()), (FailureClass::Unspecified, "InternalError"));
}

#[test]
fn a_stored_recipe_stays_readable() {
    let stored = r#"{"purchase": "Spot", "tags": {}, "annotations": {}, "subnets": [{"id": "subnet-a", "zone": "a"}],
        "templates": [{"name": "t", "variant": {"image": "ami-1"}, "types": [["m5.large", [0, 7]]]}]}"#;
    let recipe: Recipe = serde_json::from_str(stored).unwrap();
    let overrides: Vec<_> = recipe.overrides().map(|(_, name, subnet)| (name, subnet.id.as_str())).collect();
    assert_eq!(overrides, [("m5.large", "subnet-a")]);
}
