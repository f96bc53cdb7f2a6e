//! Times `provision` from the model's objects to the finished plan:
//! `cargo bench -p tenon-engine --bench provision [FILTER]`.
//!
//! The `mix` workloads have the proportions, sizes and prices of Karpenter's own scheduling benchmark.

mod support;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenon_engine::testing::*;
use tenon_model::{Amount, DeviceChoice, PodShape, Weighted, keys};

use self::support::{empty_cluster, filter, peak_megabytes, times};

const RUNS: usize = 9;

type Workload = (&'static str, fn() -> Scenario);

fn main() {
    let workloads: [Workload; 8] = [
        ("mix-1k", || mix(1_000)),
        ("mix-10k", || mix(10_000)),
        ("mix-100k", || mix(100_000)),
        ("claims-10k", claims),
        ("all-different-10k", all_different),
        ("preferences-4k", preferences),
        ("in-flight-2k", in_flight),
        ("5k-nodes-150k-pods", large_cluster),
    ];
    println!(
        "{:<20} {:>10} {:>10} {:>8} {:>10} {:>8}",
        "workload", "median ms", "least ms", "launches", "$/h", "peak MB"
    );
    for (name, build) in workloads.into_iter().filter(|(name, _)| name.contains(&filter())) {
        let scenario = build();
        let plan = scenario.provision();
        assert_eq!(plan.unschedulable, [], "{name} leaves pods out");
        let times = times(RUNS, || scenario.provision());
        let (median, least, launches, price) = (times[RUNS / 2], times[0], plan.launches.len(), price(&plan));
        println!("{name:<20} {median:>10.1} {least:>10.1} {launches:>8} {price:>10.2} {:>8}", peak_megabytes());
    }
}

fn sized(app: &str, random: &mut StdRng) -> PodShape {
    let millicores = [100, 250, 500, 1000, 1500].choose(random).unwrap();
    PodShape { owner: None, ..shape(app, *millicores, *[100, 256, 512, 1024, 2048, 4096].choose(random).unwrap()) }
}

/// Equal fifths: plain, spread over zones, spread over nodes, together in a zone, and one to a node.
fn mix(pods: usize) -> Scenario {
    let (mut scenario, mut random) = (empty_cluster(), StdRng::seed_from_u64(42));
    for index in 0..pods {
        let [app, other, group] =
            ["app", "app", "group"].map(|prefix| format!("{prefix}-{}", random.random_range(0..7)));
        let shape = match index * 5 / pods {
            0 => sized(&app, &mut random),
            1 => PodShape { spread: vec![spread(keys::ZONE, &other)], ..sized(&app, &mut random) },
            2 => PodShape { spread: vec![spread(keys::HOSTNAME, &other)], ..sized(&app, &mut random) },
            3 => PodShape { affinity: vec![pod_term(keys::ZONE, &group)], ..sized(&group, &mut random) },
            _ => PodShape { anti_affinity: vec![pod_term(keys::HOSTNAME, "alone")], ..sized("alone", &mut random) },
        };
        scenario.add_pod(pod(&format!("pod-{index}"), shape));
    }
    scenario
}

/// The mix for 8,000 pods, and 2,000 in 40 workloads that claim whole GPUs, partitions or shares, of 30 more types.
fn claims() -> Scenario {
    let (mut scenario, mut random) = (mix(8_000), StdRng::seed_from_u64(42));
    let kinds = &mut Arc::make_mut(scenario.catalogs.get_mut(&node_class()).unwrap()).instance_types;
    for (index, count) in [1, 2, 4, 8, 8].into_iter().cycle().take(30).enumerate() {
        let mut kind = gpu_type(&format!("gpu-{index}"), count, count as f64 * random.random_range(1.0..1.5));
        match index / 10 {
            0 => kind.devices = vec![partitioned_gpus(count)],
            1 => kind.devices[0].devices.iter_mut().for_each(|gpu| gpu.shareable = true),
            _ => {}
        }
        kinds.push(kind);
    }
    for index in 0..40 {
        let share = DeviceChoice { capacity: [("memory".into(), Amount::whole(10 * GI))].into(), ..gpus(1, None) };
        let choices = [1, 1, 2, 4].map(|count| gpus(count, Some("GPU.model == 'whole'"))).into_iter();
        let choice = choices.chain([gpus(1, Some("GPU.model == 'half'")), share]).nth(index % 6);
        let app = format!("training-{index}");
        let shape = scenario.with_claim(sized(&app, &mut random), claiming(choice), false);
        scenario.add_pods(&app, 50, shape);
    }
    scenario
}

/// No two pods have the same size or labels, and three in five have a rule that ties them to others.
fn all_different() -> Scenario {
    let (mut scenario, mut random) = (empty_cluster(), StdRng::seed_from_u64(42));
    for index in 0..10_000 {
        let app = format!("app-{}", index % 500);
        let mut shape = shape(&app, random.random_range(50..2000), 100 + index);
        shape.labels.insert("index".into(), index.to_string());
        match index % 5 {
            0 => shape.spread.push(spread(keys::ZONE, &app)),
            1 => shape.spread.push(spread(keys::HOSTNAME, &app)),
            2 => shape.anti_affinity.push(pod_term(keys::HOSTNAME, &app)),
            _ => {}
        }
        scenario.add_pod(pod(&format!("pod-{index}"), shape));
    }
    scenario
}

/// Each pod prefers one zone, a zone of its own (which cannot be had) and a node of its own.
fn preferences() -> Scenario {
    let (mut scenario, mut random) = (empty_cluster(), StdRng::seed_from_u64(42));
    for index in 0..4_000 {
        let mut shape = sized("web", &mut random);
        shape.preferred_node_affinity.push(Weighted { weight: 1, term: node_term(one_of(keys::ZONE, &["a"])) });
        let terms = [(10, keys::ZONE), (1, keys::HOSTNAME)]
            .map(|(weight, key)| Weighted { weight, term: pod_term(key, "web") });
        shape.preferred_anti_affinity.extend(terms);
        scenario.add_pod(pod(&format!("pod-{index}"), shape));
    }
    scenario
}

/// The solve that repeats during a burst: 2,000 pods whose claims have not been launched yet.
fn in_flight() -> Scenario {
    let mut scenario = empty_cluster();
    scenario.add_pods(
        "web",
        2_000,
        PodShape { anti_affinity: vec![pod_term(keys::HOSTNAME, "web")], ..shape("web", 1500, 1024) },
    );
    scenario.commit(&scenario.provision(), None);
    scenario
}

/// 1,000 pending pods beside 150,000 bound ones of 3,000 workloads.
fn large_cluster() -> Scenario {
    let mut scenario = empty_cluster();
    let workload = |index: usize| {
        let app = format!("app-{index}");
        let anti_affinity = index.is_multiple_of(3).then(|| pod_term(keys::HOSTNAME, &app)).into_iter().collect();
        Arc::new(PodShape { anti_affinity, spread: vec![spread(keys::ZONE, &app)], ..shape(&app, 500, 1024) })
    };
    let shapes: Vec<_> = (0..3_000).map(workload).collect();
    (0..5_000)
        .for_each(|index| scenario.add_node(&format!("node-{index}"), "type-16", ZONES[index % 3], Some("default")));
    for index in 0..150_000 {
        scenario.add_pod(bound_pod(
            &format!("bound-{index}"),
            &format!("node-{}", index % 5_000),
            shapes[index / 50].clone(),
        ));
    }
    (0..1_000).for_each(|index| scenario.add_pod(pod(&format!("pending-{index}"), shapes[index].clone())));
    scenario
}
