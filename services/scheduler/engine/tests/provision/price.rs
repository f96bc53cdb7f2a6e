//! What plans cost.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenon_model::*;

use super::*;

const GPU: &str = "nvidia.com/gpu";

fn with_gpus(mut kind: InstanceType, gpus: i64) -> InstanceType {
    kind.capacity.set(GPU, gpus);
    InstanceType { allocatable: kind.capacity.clone(), ..kind }
}

#[test]
fn two_small_gpu_nodes_beat_one_large_one() {
    let types = vec![with_gpus(instance_type("G1", 4, 16, 1.0), 1), with_gpus(instance_type("G4", 48, 192, 5.7), 4)];
    let mut scenario = Scenario::new(types, [pool("default")]);
    let mut shape = shape("model", 2000, 13 * 1024);
    shape.requests.set(GPU, 1);
    scenario.add_pods("model", 2, shape);
    assert_eq!(kinds(&solve(&scenario)), ["G1", "G1"]);
}

#[test]
fn at_one_price_fewer_nodes_win() {
    let mut scenario = standard();
    scenario.add_pods("web", 2002, shape("web", 1000, 64));
    let plan = scenario.provision();
    assert_eq!(kinds(&plan), [vec!["L"; 250], vec!["S"]].concat());
}

#[test]
fn pools_of_one_weight_compete_on_price() {
    let only = |name: &str| {
        let mut pool = pool(name);
        pool.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &[name]));
        pool
    };
    let types = vec![instance_type("a", 2, 8, 0.2), instance_type("b", 2, 8, 0.1), instance_type("c", 2, 8, 0.3)];
    let mut scenario = Scenario::new(types, ["a", "b", "c"].map(only));
    scenario.add_pods("web", 1, shape("web", 1000, 64));
    assert_eq!(pools(&solve(&scenario)), ["b"]);
}

/// Karpenter's way: the largest pods first, each to the emptiest node that some type could still hold.
fn first_fit_decreasing(scenario: &Scenario, types: &[InstanceType]) -> f64 {
    let cheapest = |pods: &[&Pod]| {
        let mut need = Resources::default();
        pods.iter().for_each(|pod| need.add(&pod.shape.requests));
        let fitting = types.iter().filter(|kind| need.fits_in(&kind.allocatable));
        fitting.flat_map(|kind| &kind.offerings).map(|offering| offering.price).reduce(f64::min)
    };
    let mut pods: Vec<&Pod> = scenario.cluster.pods.values().map(|pod| &**pod).collect();
    pods.sort_by_key(|pod| std::cmp::Reverse((pod.shape.requests.get(CPU), pod.shape.requests.get(MEMORY))));
    let mut nodes: Vec<Vec<&Pod>> = Vec::new();
    for pod in pods {
        nodes.sort_by_key(Vec::len);
        let welcome = |node: &[&Pod]| pod.shape.spread.is_empty() || node.iter().all(|other| other.shape != pod.shape);
        match nodes.iter_mut().find(|node| welcome(node) && cheapest(&[&node[..], &[pod]].concat()).is_some()) {
            Some(node) => node.push(pod),
            None => nodes.push(vec![pod]),
        }
    }
    nodes.iter().filter_map(|node| cheapest(node)).sum()
}

#[test]
fn no_plan_costs_more_than_first_fit_decreasing() {
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        // Prices fall or rise with size, and stray from that by up to a factor of two.
        let (curve, noise) = (random.random_range(0.6..1.3), *[0.0, 0.2, 1.0].choose(&mut random).unwrap());
        let mut kind = |index: usize| {
            let (cpus, per_cpu) =
                if index == 0 { (16, 8) } else { (1 << random.random_range(0..7), 2 << random.random_range(0..3)) };
            let gpus = if index == 0 || random.random_bool(0.1) { cpus / 8 } else { 0 };
            let size = cpus as f64 * (0.025 + 0.003 * per_cpu as f64) + gpus as f64 * 0.5;
            let price = size.powf(curve) * (1.0 + noise * random.random::<f64>());
            with_gpus(instance_type(&format!("type-{index}"), cpus, cpus * per_cpu, price), gpus)
        };
        let types: Vec<_> = (0..[3, 8, 30][seed as usize % 3]).map(&mut kind).collect();
        let mut scenario = Scenario::new(types.clone(), [pool("default")]);
        for index in 0..random.random_range(1..8) {
            let app = format!("app-{index}");
            let mut shape = shape(&app, random.random_range(1..60) * 100, random.random_range(1..100) * 128);
            shape.requests.set(GPU, random.random_bool(0.15).into());
            shape.spread.extend(random.random_bool(0.25).then(|| spread(keys::HOSTNAME, &app)));
            scenario.add_pods(&app, *[1, 2, 3, 7, 30].choose(&mut random).unwrap(), shape);
        }
        let (plan, baseline) = (scenario.provision(), first_fit_decreasing(&scenario, &types));
        assert_eq!(plan.unschedulable, [], "seed {seed}");
        assert!(price(&plan) <= baseline + 1e-9, "seed {seed}: {} against {baseline}", price(&plan));
    }
}
