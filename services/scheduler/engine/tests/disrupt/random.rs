//! Properties of plans for seeded clusters that mix all the rules, with a cloud that picks any listed type.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tenon_model::conditions::DRIFTED;

use super::*;

const CLUSTERS: u64 = 500;
const CLUSTERS_WITH_CLAIMS: u64 = 300;

/// A random cluster that has grown in two steps, lost some pods, and gained some protections and drift.
fn worn_cluster(seed: u64, random: &mut StdRng) -> Scenario {
    let mut scenario = if seed < CLUSTERS { random_cluster(seed) } else { random_cluster_with_claims(seed) };
    let later: Vec<_> = scenario.cluster.pods.extract_if(.., |_, pod| pod.is_pending() && random.random()).collect();
    for pods in [Vec::new(), later] {
        scenario.cluster.pods.extend(pods);
        scenario.carry_out(&scenario.provision(), &mut |outcomes| random.random_range(0..outcomes));
    }
    scenario
        .cluster
        .pods
        .retain(|_, pod| pod.shape.belongs_to_node() || (!pod.is_pending() && random.random_bool(0.7)));
    for pod in scenario.cluster.pods.values_mut().filter(|_| random.random_bool(0.03)) {
        Arc::make_mut(&mut Arc::make_mut(pod).shape).do_not_disrupt = DoNotDisrupt::Always;
    }
    let (selector, disruptions_allowed) = (Some(vec![one_of("app", &["app-1"])]), random.random_range(0..3));
    let pdb = Pdb { key: "default/app-1".into(), selector, disruptions_allowed, ..Pdb::default() };
    scenario.cluster.insert(Object::Pdb(pdb.into()));
    for pool in scenario.cluster.pools.values_mut().map(Arc::make_mut) {
        pool.consolidate_after = Some(Duration::ZERO);
        pool.budgets.extend(budget(random.random_range(0..4)).into_iter().filter(|_| random.random()));
        if random.random_bool(0.2) {
            pool.consolidation_policy = ConsolidationPolicy::Balanced;
        }
    }
    for name in scenario.cluster.claims.clone().keys().filter(|_| random.random_bool(0.15)) {
        set_condition(&mut scenario, name, DRIFTED);
    }
    (scenario.options.spot_to_spot, scenario.now) = (random.random(), at(60));
    scenario
}

#[test]
fn plans_pass_the_checker_and_come_to_rest() {
    let mut consolidations = 0;
    for seed in 0..CLUSTERS + CLUSTERS_WITH_CLAIMS {
        let mut random = StdRng::seed_from_u64(seed);
        let mut scenario = worn_cluster(seed, &mut random);
        let (pods, nodes) = (workload_pods(&scenario), scenario.cluster.claims.len());
        for round in 0.. {
            let (plan, bill) = (scenario.disrupt(), scenario.bill());
            assert_eq!(check_moves(scenario.input(), &plan), [], "seed {seed}, round {round}");
            if plan.moves.is_empty() {
                break;
            }
            assert!(round < 5 + 3 * nodes, "seed {seed} never settles");
            scenario.carry_out(&plan, &mut |outcomes| random.random_range(0..outcomes));
            scenario.wait(60);
            assert_eq!(workload_pods(&scenario), pods, "seed {seed}, round {round}");
            if plan.moves.iter().all(|it| it.reason == Reason::Underutilized) {
                assert!(scenario.bill() < bill, "seed {seed}, round {round}");
                consolidations += 1;
            }
        }
        scenario.wait(3600);
        assert_eq!(scenario.disrupt().moves, [], "seed {seed} stirs again");
    }
    assert!(consolidations > CLUSTERS / 4, "only {consolidations} consolidations were tested");
}

fn workload_pods(scenario: &Scenario) -> usize {
    scenario.cluster.pods.values().filter(|pod| pod.is_reschedulable()).count()
}

#[test]
fn the_same_input_gives_the_same_plan() {
    for seed in 0..100 {
        let cluster = || worn_cluster(seed, &mut StdRng::seed_from_u64(seed));
        assert_eq!(cluster().disrupt(), cluster().disrupt(), "seed {seed}");
    }
}
