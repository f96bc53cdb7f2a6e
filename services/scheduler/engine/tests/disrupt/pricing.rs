//! Commitments, the cost of each node, and a pool's least on demand.

use tenon_engine::{Bill, alternative};

use crate::*;

const FAMILY: &str = "example.com/family";
/// Dollars an hour for a vCPU of the families `m` and `c`, and for 64 of `m` that are prepaid.
const PRICES: (f64, f64, f64) = (0.048, 0.040, 1.92);

fn two_families() -> Scenario {
    let kind = |family: &str, cpus: i64, price: f64| {
        let mut kind = instance_type(&format!("{family}{cpus}"), cpus, 4 * cpus, cpus as f64 * price);
        kind.labels.insert(FAMILY.into(), vec![family.into()]);
        kind
    };
    selling(
        [2, 4, 8, 16, 48].into_iter().flat_map(|cpus| [kind("m", cpus, PRICES.0), kind("c", cpus, PRICES.1)]).collect(),
    )
}

fn commitment(name: &str, family: &[&str], unit: CommitmentUnit, quantity: f64, price: f64) -> Object {
    let [quantity, price] = [quantity, price].map(|it| (it * MILLION).round() as i64);
    let requirements = vec![one_of(FAMILY, family)];
    Object::Commitment(Commitment { name: name.into(), requirements, unit, quantity, price, expires: None }.into())
}

fn prepay(scenario: &mut Scenario) {
    scenario.cluster.insert(commitment("m", &["m"], CommitmentUnit::Vcpus, 64.0, PRICES.2));
}

/// Adds pods of one CPU and buys their nodes, as whichever outcome `pick` picks.
fn grow(scenario: &mut Scenario, name: &str, pods: usize, pick: fn(usize) -> usize) {
    scenario.add_pods(name, pods, app(name, 1));
    let plan = scenario.provision();
    assert_eq!(check(scenario.input(), &plan), []);
    scenario.carry_out(&plan, &mut { pick });
    scenario.wait(60);
}

fn set(scenario: &mut Scenario, key: &str, value: &str) {
    edit(&mut scenario.cluster.pools, "default", |pool| drop(pool.settings.insert(key.into(), value.into())));
}

#[track_caller]
fn assert_near_the_best(scenario: &Scenario, demand: usize) {
    let (bill, best) = (Bill::new(scenario.input()).total(), PRICES.2 + demand.saturating_sub(64) as f64 * PRICES.1);
    assert!((best - 1e-9..best * 1.02).contains(&bill), "{bill} for {demand}, where {best} is possible");
}

#[test]
fn with_64_vcpus_prepaid_the_bill_is_within_two_per_cent_of_the_best() {
    for demand in [40, 64, 200] {
        let mut fresh = two_families();
        prepay(&mut fresh);
        grow(&mut fresh, "web", demand, |_| 0);
        assert_near_the_best(&fresh, demand);
        assert_eq!(settle(&mut fresh), [], "what was just bought stays");

        let mut bought_before = two_families();
        grow(&mut bought_before, "web", demand, |_| 0);
        prepay(&mut bought_before);
        settle(&mut bought_before);
        assert_near_the_best(&bought_before, demand);

        let mut shrunk = two_families();
        prepay(&mut shrunk);
        grow(&mut shrunk, "web", 400, |_| 0);
        let mut index = 0;
        shrunk.cluster.pods.retain(|_, _| (index * demand / 400, index += 1).0 < index * demand / 400);
        assert_eq!(shrunk.cluster.pods.len(), demand);
        settle(&mut shrunk);
        assert_near_the_best(&shrunk, demand);
    }
}

#[test]
fn claims_that_are_not_launched_yet_draw_on_a_commitment_too() {
    let mut scenario = two_families();
    prepay(&mut scenario);
    let mut prepaid = 0;
    for wave in 0..5 {
        scenario.add_pods(&format!("wave{wave}"), 24, app("web", 1));
        let plan = scenario.provision();
        let of_family = plan.launches.iter().filter_map(|it| it.expected.instance_type.strip_prefix('m'));
        prepaid += of_family.map(|cpus| cpus.parse::<u32>().unwrap()).sum::<u32>();
        scenario.commit(&plan, None);
    }
    assert_eq!(prepaid, 64);
}

#[test]
fn no_commitment_is_counted_twice_and_no_consolidation_raises_the_bill() {
    for seed in 0..150u64 {
        let draw = |what: &str, below: u64| stable_hash(format!("{seed} {what}")) % below;
        let mut scenario = two_families();
        grow(&mut scenario, "old", draw("old", 60) as usize, |_| 0);
        for name in ["a", "b", "c"] {
            let family = [&["m"][..], &["c"], &["m", "c"]][draw(name, 3) as usize];
            let size = 1.0 + draw(&format!("{name} size"), 40) as f64;
            scenario.cluster.insert(match draw(&format!("{name} unit"), 3) {
                0 => commitment(name, family, CommitmentUnit::Instances, (size / 10.0).ceil(), 0.2),
                1 => commitment(name, family, CommitmentUnit::Vcpus, size, size * 0.03),
                _ => commitment(name, family, CommitmentUnit::Dollars, size / 20.0, size / 30.0),
            });
        }
        grow(&mut scenario, "new", draw("new", 120) as usize, |outcomes| outcomes - 1);
        let bill = Bill::new(scenario.input());
        let promised: f64 = bill.commitments.iter().map(|(it, _)| it.dollars()).sum();
        let list: f64 = bill.machines.iter().map(|it| it.list_price.unwrap()).sum();
        // The most at list prices that each could cover.
        let worth = bill.commitments.iter().map(|(it, used)| {
            assert!(*used <= 1.0 + 1e-9, "seed {seed}: {} is used {used} times", it.name);
            used * it.quantity as f64 / MILLION * [48.0 * PRICES.0, PRICES.0, 1.0][it.unit as usize]
        });
        let (before, covered) = (bill.total(), list + promised - bill.total());
        assert!((-1e-6..=worth.sum::<f64>().min(list) + 1e-4).contains(&covered), "seed {seed}: {bill:#?}");

        let plan = scenario.disrupt();
        scenario.carry_out(&plan, &mut |_| 0);
        let (after, said) = (Bill::new(scenario.input()).total(), plan.moves.iter().map(|it| it.saving).sum::<f64>());
        assert!(after <= before + 1e-6, "seed {seed}: {before} became {after}");
        assert!(said <= before - after + 0.02 * before, "seed {seed}: it claims {said} of {before} − {after}");
    }
}

#[test]
fn a_cost_for_each_node_makes_fewer_and_larger_ones_pay() {
    let kinds = || vec![instance_type("S", 2, 8, 0.09), instance_type("L", 8, 32, 0.4)];
    let [free, charged] = ["0", "0.05"].map(|cost| {
        let mut scenario = selling(kinds());
        set(&mut scenario, keys::NODE_COST, cost);
        grow(&mut scenario, "web", 8, |_| 0);
        (scenario.cluster.nodes.len(), (Bill::new(scenario.input()).total() * 100.0).round())
    });
    assert_eq!((free, charged), ((4, 36.0), (1, 45.0)));
}

#[test]
fn a_pools_least_on_demand_is_bought_kept_and_restored() {
    let on_demand = |it: &Scenario| {
        it.cluster.nodes.values().filter(|it| it.labels[keys::CAPACITY_TYPE] == keys::ON_DEMAND).count()
    };
    let spot = || {
        let mut kind = instance_type("S", 2, 8, 0.1);
        kind.offerings.extend(ZONES.map(|zone| offering(zone, keys::SPOT, 0.03)));
        selling(vec![kind])
    };
    for (least, nodes) in [("3", 3), ("25%", 3), ("50", 10)] {
        let mut fresh = spot();
        set(&mut fresh, keys::MIN_ON_DEMAND, least);
        grow(&mut fresh, "web", 20, |_| 0);
        assert_eq!((on_demand(&fresh), settle(&mut fresh)), (nodes, vec![]), "{least}");

        let mut later = spot();
        grow(&mut later, "web", 20, |_| 0);
        set(&mut later, keys::MIN_ON_DEMAND, least);
        assert!(settle(&mut later).iter().all(|it| it.reason == Reason::OnDemandShort));
        assert_eq!((on_demand(&later), later.cluster.nodes.len()), (nodes, 10), "{least}");
    }
}

#[test]
fn a_node_that_stays_has_a_best_alternative_that_falls_short() {
    let mut scenario = selling(vec![instance_type("M", 4, 16, 0.2), instance_type("N", 4, 16, 0.199)]);
    add(&mut scenario, "n1", "M", &[app("web", 2), app("api", 2)]);
    assert_eq!(solve(&scenario).moves, []);
    let best = alternative(scenario.input(), "n1").unwrap();
    assert_eq!((best.placed, &best.instance_types[..]), (0, &["N".to_owned()][..]));
    assert!((best.saving - 0.001).abs() < 1e-9 && best.least_saving > best.saving, "{best:?}");
}
