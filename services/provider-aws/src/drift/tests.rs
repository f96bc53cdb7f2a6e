use serde_json::json;
use tenon_model::Labels;
use tenon_model::keys::{CAPACITY_TYPE, INSTANCE_TYPE, ON_DEMAND, RESERVED};
use tenon_proto::provider::v1::Instance;

use super::hash::*;
use super::judge::{Judge, lapsed};
use crate::catalog::{Catalog, Shape};
use crate::class::Class;
use crate::instances::Machine;
use crate::keys;

fn reason(class: &Class, ca_bundle: &str, claim: &Instance, machine: &Machine) -> Option<&'static str> {
    let catalog = Catalog::example(class, [Shape::example("m5.large", "amd64", 2, 8192, 3, 10)]);
    Judge::new(&catalog, ca_bundle).reason(claim, Some(machine))
}

fn claim(annotations: Labels) -> Instance {
    let labels = [(INSTANCE_TYPE.into(), "m5.large".into())].into();
    Instance { labels, annotations, image_id: "ami-x86".into(), ..Instance::default() }
}

fn karpenters(hash: &str) -> Labels {
    [(keys::CLASS_HASH.into(), hash.into()), (keys::CLASS_HASH_VERSION.into(), "v5".into())].into()
}

#[test]
fn the_hash_never_changes_within_its_version() {
    let class = Class::example(json!({"tags": {"team": "a"}, "kubelet": {"maxPods": 20}}));
    assert_eq!((HASH_VERSION, hash(&class, "CA").as_str()), ("tenon-1", "10183889609622931010.3785404190"));
}

#[test]
fn only_what_reaches_an_instance_counts_in_the_hash() {
    let (a, b) = (json!({"deviceName": "a"}), json!({"deviceName": "b"}));
    let of = |spec| hash(&Class::example(spec), "CA");
    assert_eq!(of(json!({"blockDeviceMappings": [a, b]})), of(json!({"blockDeviceMappings": [b, a]})));
    let same =
        json!({"amiFamily": null, "amiSelectorTerms": [{"alias": "al2023@v1"}], "ipPrefixCount": 2, "kubelet": {}});
    assert_eq!(of(same), of(json!({})));
    for changed in
        [json!({"userData": ""}), json!({"role": "other"}), json!({"metadataOptions": {"httpTokens": "optional"}})]
    {
        assert_ne!(of(changed.clone()), of(json!({})), "{changed}");
    }
}

#[test]
fn each_reason_is_found() {
    let class = Class::example(json!({}));
    let sound = claim(hash_annotations(&class, "CA"));
    let machine =
        Machine { subnet: Some("subnet-a".into()), security_groups: ["sg-1".into()].into(), ..Machine::default() };
    assert_eq!(reason(&class, "CA", &sound, &machine), None);
    assert_eq!(reason(&class, "", &sound, &Machine::default()), None, "what is unknown has not changed");
    assert_eq!(reason(&class, "new CA", &sound, &machine), Some("NodeClassDrift"));

    let mut grouped = sound.clone();
    grouped.labels.insert(keys::PLACEMENT_GROUP.into(), "pg-1".into());
    assert_eq!(reason(&class, "CA", &grouped, &machine), Some("PlacementGroupDrift"));
    assert_eq!(
        reason(&class, "CA", &Instance { image_id: "ami-arm".into(), ..sound.clone() }, &machine),
        Some("AMIDrift")
    );
    for (changed, expected) in [
        (Machine { security_groups: ["sg-1".into(), "sg-2".into()].into(), ..machine.clone() }, "SecurityGroupDrift"),
        (Machine { subnet: Some("subnet-c".into()), ..machine.clone() }, "SubnetDrift"),
        (Machine { reservation: Some("cr-1".into()), ..machine.clone() }, "CapacityReservationDrift"),
    ] {
        assert_eq!(reason(&class, "CA", &sound, &changed), Some(expected));
    }
}

#[test]
fn karpenters_claims_drift_when_they_would_have_under_karpenter() {
    let mut class = Class::example(json!({}));
    class.annotations = karpenters("22");
    let verdicts =
        |class: &Class| ["22", "11"].map(|hash| reason(class, "CA", &claim(karpenters(hash)), &Machine::default()));
    let resolve = |class: &mut Class| class.annotations.extend(class_annotations(class, "CA"));
    assert_eq!(verdicts(&class), [None, Some("NodeClassDrift")], "in shadow mode");
    resolve(&mut class);
    assert_eq!(verdicts(&class), [None, Some("NodeClassDrift")]);
    class.spec.user_data = Some("edited".into());
    resolve(&mut class);
    assert_eq!(verdicts(&class), [Some("NodeClassDrift"); 2]);
    class.spec.user_data = None;
    resolve(&mut class);
    assert_eq!(verdicts(&class)[0], None);
}

#[test]
fn an_instance_that_outlives_its_reservation_becomes_on_demand() {
    let class = Class::example(json!({}));
    let labels = [(CAPACITY_TYPE.into(), RESERVED.into()), (keys::RESERVATION_ID.into(), "cr-1".into())].into();
    let claim = Instance { labels, ..Instance::default() };
    assert_eq!(lapsed(&class, &claim, &Machine { reservation: Some("cr-1".into()), ..Machine::default() }), None);
    assert_eq!(lapsed(&class, &claim, &Machine::default()).unwrap().set[CAPACITY_TYPE], ON_DEMAND);
}
