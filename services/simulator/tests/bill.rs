//! Whole runs, for what they cost.

use std::time::Duration;

use tenon_engine::testing::{catalogs, instance_type, pool, shape, spread};
use tenon_model::{Budget, BudgetSize, NodePool, PodShape, keys};
use tenon_simulator::{Bill, Happening, Period, Scenario, Workload, bill};

const SERVICES: [(i64, u32); 6] = [(250, 60), (500, 45), (1000, 36), (2000, 24), (500, 30), (1500, 15)];
/// Dollars an hour for a core.
const CORE: f64 = 0.05;

/// Every other service spreads over zones.
fn services(edit: impl FnOnce(&mut NodePool)) -> Scenario {
    let budgets = vec![Budget { size: BudgetSize::Percent(100), reasons: vec![], window: None }];
    let mut pool = NodePool { consolidate_after: Some(Duration::ZERO), budgets, ..pool("default") };
    edit(&mut pool);
    let workloads = SERVICES.iter().enumerate().map(|(index, &(millicores, replicas))| {
        let name = format!("app{index}");
        let spread = Vec::from_iter((index % 2 == 1).then(|| spread(keys::ZONE, &name)));
        Workload {
            replicas,
            shape: PodShape { spread, ..shape(&name, millicores, millicores * 3) },
            name,
            ..Workload::default()
        }
    });
    let types = [2, 4, 8].map(|cpus| instance_type(&format!("m{cpus}"), cpus, cpus * 4, cpus as f64 * CORE + 0.005));
    Scenario {
        catalogs: catalogs(types.into()),
        pools: vec![pool],
        workloads: workloads.collect(),
        schedulers: 1,
        boot: (30, 30),
        ..Scenario::default()
    }
}

fn scale(scenario: &mut Scenario, time: u64, service: usize, share: f64) {
    scenario.script.push((time, Happening::Scale(service, (f64::from(SERVICES[service].1) * share).round() as u32)));
}

fn run(scenario: &Scenario, end: u64) -> Bill {
    let bill = bill(scenario, Period { start: 120, end, sample_every: 10 }, 0, |_| {});
    assert_eq!((&bill.violation, bill.unbound), (&None, 0));
    bill
}

#[test]
fn a_steered_scale_in_ends_as_cheap_with_far_fewer_evictions() {
    let [steered, unsteered] = ["true", "false"].map(|flag| {
        let mut scenario = services(|pool| drop(pool.settings.insert(keys::STEER_SCALE_IN.into(), flag.into())));
        (0..SERVICES.len()).for_each(|service| scale(&mut scenario, 200, service, 0.5));
        run(&scenario, 500)
    });
    let bound: f64 =
        SERVICES.iter().map(|(millicores, replicas)| *millicores as f64 * f64::from(*replicas) / 2000.0 * CORE).sum();
    for bill in [&steered, &unsteered] {
        assert!(bill.samples.last().unwrap().price < 1.1 * bound, "{:?} of {bound}", bill.samples.last());
    }
    assert!(steered.evictions * 3 < unsteered.evictions * 2, "{} and {}", steered.evictions, unsteered.evictions);
}

#[test]
fn a_calm_pool_pays_more_evicts_less_and_waits_less_than_a_thrifty_one() {
    let [thrifty, calm] = ["2m", "1h"].map(|cost| {
        let mut scenario = services(|pool| drop(pool.settings.insert(keys::EVICTION_COST.into(), cost.into())));
        for step in 0..90u64 {
            let share = 0.75 + 0.2 * (step as f64 / 14.0).cos() + 0.05 * (step as f64 * 2.4).sin();
            scale(&mut scenario, 120 + step * 10, step as usize % SERVICES.len(), share);
        }
        scenario.script.push((400, Happening::RollOut(2)));
        run(&scenario, 1100)
    });
    let gist = |it: &Bill| (it.cost, it.evictions, it.waiting_pod_seconds);
    let is_calmer = calm.evictions < thrifty.evictions && calm.waiting_pod_seconds < thrifty.waiting_pod_seconds;
    assert!(is_calmer && calm.cost > thrifty.cost, "{:?} and {:?}", gist(&calm), gist(&thrifty));
}
