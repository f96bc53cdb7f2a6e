//! Times a full pass of `disrupt`, from the model's objects to the finished plan:
//! `cargo bench -p tenon-engine --bench disrupt [FILTER]`.

mod support;

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenon_engine::testing::*;
use tenon_model::conditions::DRIFTED;
use tenon_model::{Budget, BudgetSize, Condition, PodShape, Status, keys};

use self::support::{empty_cluster, filter, peak_megabytes, times};

const RUNS: usize = 3;
const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 50;

type Workload = (&'static str, fn(usize) -> Scenario);

fn main() {
    let workloads: [Workload; 4] = [
        ("tight", |nodes| cluster(nodes, "type-16", 100)),
        ("half-empty", |nodes| cluster(nodes, "type-32", 100)),
        ("half-empty-10%", |nodes| cluster(nodes, "type-32", 10)),
        ("drifted-10%", drifted),
    ];
    println!(
        "{:<16} {:>6} {:>10} {:>8} {:>9} {:>8}",
        "workload", "nodes", "median ms", "removed", "launches", "peak MB"
    );
    for (name, build) in workloads.into_iter().filter(|(name, _)| name.contains(&filter())) {
        for nodes in [500, 5_000] {
            let scenario = build(nodes);
            let plan = scenario.disrupt();
            let removed: usize = plan.moves.iter().map(|it| it.removals.len()).sum();
            let launches: usize = plan.moves.iter().map(|it| it.launches.len()).sum();
            assert_eq!(removed + plan.kept.len(), nodes, "{name} leaves nodes out");
            let median = times(RUNS, || scenario.disrupt())[RUNS / 2];
            println!("{name:<16} {nodes:>6} {median:>10.1} {removed:>8} {launches:>9} {:>8}", peak_megabytes());
        }
    }
}

/// Every node is a candidate. Half of the workloads spread over zones, and a third run one to a node.
fn cluster(nodes: usize, kind: &str, budget: u32) -> Scenario {
    let (mut scenario, mut random) = (empty_cluster(), StdRng::seed_from_u64(42));
    for pool in scenario.cluster.pools.values_mut().map(Arc::make_mut) {
        pool.consolidate_after = Some(Duration::ZERO);
        pool.budgets.push(Budget { size: BudgetSize::Percent(budget), reasons: Vec::new(), window: None });
    }
    let names: Vec<_> = (0..nodes).map(|_| format!("node-{:08x}", random.random::<u32>())).collect();
    names
        .iter()
        .zip(ZONES.iter().cycle())
        .for_each(|(name, zone)| scenario.add_node(name, kind, zone, Some("default")));
    for workload in 0..nodes * PODS_PER_NODE / REPLICAS {
        let app = format!("app-{workload}");
        let [millicores, mebibytes] =
            [[400, 450, 500, 525], [512, 768, 1024, 1080]].map(|it| *it.choose(&mut random).unwrap());
        let shape = Arc::new(PodShape {
            spread: workload.is_multiple_of(2).then(|| spread(keys::ZONE, &app)).into_iter().collect(),
            anti_affinity: workload.is_multiple_of(3).then(|| pod_term(keys::HOSTNAME, &app)).into_iter().collect(),
            ..shape(&app, millicores, mebibytes)
        });
        for index in workload * REPLICAS..(workload + 1) * REPLICAS {
            scenario.add_pod(bound_pod(&format!("{app}-{index}"), &names[index % nodes], shape.clone()));
        }
    }
    scenario.wait(60);
    scenario
}

/// Half of the nodes have drifted, and the others have hardly any room.
fn drifted(nodes: usize) -> Scenario {
    let mut scenario = cluster(nodes, "type-16", 10);
    for claim in scenario.cluster.claims.values_mut().step_by(2).map(Arc::make_mut) {
        claim.status.conditions.0.push(Condition {
            kind: DRIFTED.into(),
            status: Status::True,
            ..Condition::default()
        });
    }
    scenario
}
