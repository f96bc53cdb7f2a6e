use std::sync::Arc;

use serde_json::json;
use tenon_model::{Attribute, MEMORY};
use tenon_proto::provider::v1::{NodeReport, Price};

use super::resources::MIB;
use super::*;
use crate::class::Class;
use crate::keys;

fn shapes() -> [Shape; 3] {
    [
        Shape::example("a1.large", "arm64", 2, 4096, 3, 10),
        Shape::example("m5.large", "amd64", 2, 8192, 3, 10),
        Shape { zones: ["a".into(), "c".into()].into(), ..Shape::example("m6g.large", "arm64", 2, 8192, 3, 10) },
    ]
}

/// Each offering that is for sale, by the positions that the prices name.
fn for_sale(catalog: &Catalog, market: &Market) -> Vec<String> {
    let types: Vec<_> = catalog.instance_types().collect();
    let describe = |price: &Price| {
        let kind = &types[price.instance_type_index as usize];
        let offering = &kind.offerings[price.offering_index as usize];
        format!("{} {} {} {}", kind.name, offering.zone(), offering.capacity_type(), price.price)
    };
    catalog.prices(market).iter().filter(|price| price.available).map(describe).collect()
}

#[test]
fn an_offering_needs_a_price_a_subnet_and_a_zone_that_is_not_shifted() {
    let class = Class::example(json!({}));
    let catalog = Catalog::example(&class, shapes());
    let list = |prices: &[(&str, f64)]| prices.iter().map(|(name, price)| (name.to_string(), *price)).collect();
    let mut market = Market {
        on_demand: [list(&[("m5.large", 0.08)]), list(&[("m5.large", 0.096), ("a1.large", 0.05)])].map(Arc::new).into(),
        spot: Some(Arc::new(
            [("a".into(), list(&[("m6g.large", 0.03)])), ("c".into(), list(&[("m6g.large", 0.01)]))].into(),
        )),
        ..Market::default()
    };
    assert_eq!(
        for_sale(&catalog, &market),
        ["m5.large a on-demand 0.08", "m5.large b on-demand 0.08", "m6g.large a spot 0.03"]
    );
    market.shifted.insert("az1".into());
    assert_eq!(for_sale(&catalog, &market), ["m5.large b on-demand 0.08"]);
    assert_eq!(for_sale(&catalog, &Market::default()).len(), 6, "with no prices at all, estimates serve");
}

#[test]
fn a_type_with_nvidias_gpus_has_a_device_template() {
    let mut shape = Shape::example("g6.12xlarge", "amd64", 48, 196_608, 3, 10);
    shape.devices.set(keys::NVIDIA_GPU, 4);
    shape.labels.insert(keys::GPU_NAME.into(), "l4".into());
    let class = Class::example(json!({}));
    let catalog = Catalog::example(&class, [shape]);
    let gpus = &catalog.instance_types().next().unwrap().devices[0].devices;
    assert_eq!((gpus.len(), &gpus[3].attributes["productName"]), (4, &Attribute::String("NVIDIA L4".into())));
}

#[test]
fn a_type_that_the_class_cannot_use_is_listed_but_not_sold() {
    let interface = |card, kind| json!({"networkCardIndex": card, "deviceIndex": 0, "interfaceType": kind});
    for spec in [
        json!({"networkInterfaces": [interface(0, "interface"), interface(1, "interface")]}),
        json!({"networkInterfaces": [interface(0, "efa-only")]}),
        json!({"cpuOptions": {"nestedVirtualization": "enabled"}}),
    ] {
        let class = Class::example(spec.clone());
        let catalog = Catalog::example(&class, shapes());
        assert_eq!((catalog.listed().count(), for_sale(&catalog, &Market::default())), (3, vec![]), "{spec}");
    }
}

#[test]
fn the_least_memory_that_nodes_report_replaces_the_estimate_until_the_ami_changes() {
    let mut class = Class::example(json!({}));
    let look = |class: &Class| {
        let catalog = Catalog::example(class, shapes());
        (catalog.resources(&shapes()[1]).1.get(MEMORY) / MIB, catalog.revision())
    };
    let learn = |class: &mut Class, mib: i64| {
        let capacity = [(MEMORY.into(), mib * MIB)].into();
        let report = NodeReport { instance_type: "m5.large".into(), image_id: "ami-x86".into(), capacity };
        class.annotations.extend(Discovered::annotations(class, &[report]));
    };
    let (estimate, first_revision) = look(&class);
    learn(&mut class, 7700);
    learn(&mut class, 7750);
    assert_eq!((estimate, look(&class).0), (6903, 7700 - 674));
    assert_ne!(look(&class).1, first_revision);
    class.status.amis[0].id = "ami-new".into();
    learn(&mut class, 7700);
    assert_eq!((look(&class).0, class.annotations[keys::DISCOVERED_MEMORY].as_str()), (6903, "{}"));
}

#[test]
fn the_branch_interfaces_that_a_node_reports_replace_the_estimate() {
    let mut class = Class::example(json!({}));
    let capacity = [(keys::POD_ENI.into(), 5)].into();
    let report = NodeReport { instance_type: "m5.large".into(), capacity, ..NodeReport::default() };
    class.annotations = Discovered::annotations(&class, &[report]);
    assert_eq!(Catalog::example(&class, shapes()).resources(&shapes()[1]).1.get(keys::POD_ENI), 5);
}

/// The expected value is the SHA-256 of the same lines, taken from the "Instance Types" page of Karpenter's
/// documentation at aws/karpenter-provider-aws 1d927085d.
#[cfg(feature = "shared")]
#[test]
fn allocatable_matches_upstreams_published_table() {
    use sha2::{Digest, Sha256};

    // The page gives these the pods of all their network cards' interfaces, not only the default card's.
    let differing = ["i7ie.48xlarge", "i7ie.metal-48xl", "i8ge.48xlarge", "i8ge.metal-48xl"];
    let shared = std::env::var("TENON_SHARED").expect("set TENON_SHARED to the folder that holds outside/");
    let table = std::fs::read_to_string(format!("{shared}/outside/ec2-us-east-1.csv")).unwrap();
    let class = Class::example(json!({}));
    let catalog = Catalog::example(&class, []);
    let mut lines = vec![];
    for row in table.lines().skip(1).map(|row| row.split(',').collect::<Vec<_>>()) {
        let number = |column: usize| row[column].parse().unwrap();
        let (_, allocatable) =
            catalog.resources(&Shape::example(row[0], row[1], number(2), number(3), number(7), number(8)));
        let amounts = ["cpu", "memory", "ephemeral-storage", "pods"].map(|name| allocatable.get(name).to_string());
        lines.extend((!differing.contains(&row[0])).then(|| format!("{} {}\n", row[0], amounts.join(" "))));
    }
    let hash: String = Sha256::digest(lines.concat()).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(
        (lines.len(), hash.as_str()),
        (1330, "65d6dc2cf1adf90d292b2f19126e9d57ecb09df8e12058071e0d35f7c1158031")
    );
}
