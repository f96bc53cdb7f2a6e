//! A scenario from a seed.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenon_engine::testing::{
    self, catalogs, claiming, gpu_type, gpus, instance_type, one_of, pod_term, pool, shape, spread,
};
use tenon_model::{
    Budget, BudgetSize, CPU, DaemonSet, DoNotDisrupt, NodePool, Object, Owner, PodShape, Toleration, keys,
};

use crate::scenario::{Count, DisruptionBudget, Fault, Happening, Scenario, Workload, WorkloadKind};

const TYPES: [(&str, i64, f64); 3] = [("S", 2, 0.1), ("M", 4, 0.19), ("L", 8, 0.37)];
const CALM: u64 = 600;

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).expect("there are choices")
}

pub fn scenario(seed: u64) -> Scenario {
    let random = &mut StdRng::seed_from_u64(seed);
    let pools: Vec<_> = (0..random.random_range(1..=2)).map(|index| draw_pool(random, index)).collect();
    let workloads = (0..random.random_range(1..=5)).map(|index| draw_workload(random, index, &pools)).collect();
    let mut scenario = Scenario {
        options: Default::default(),
        search_pause: 0,
        catalogs: catalogs(TYPES.map(|(name, cpus, price)| instance_type(name, cpus, cpus * 4, price)).into()),
        pools,
        workloads,
        objects: Vec::from_iter(pick(random, &[false, false, true]).then(daemon_set)),
        static_pod: pick(random, &[0, 0, 0, 300]),
        batches: random.random_bool(0.4),
        schedulers: random.random_range(1..=2),
        boot: (1, pick(random, &[3, 20, 60])),
        script: vec![],
        calm: CALM,
    };
    // Faults matter most while something is going on, so each edit brings a few with it.
    for _ in 0..random.random_range(2..=8) {
        let time = random.random_range(20..CALM - 60);
        scenario.script.push((time, draw_edit(random, &scenario)));
        for _ in 0..random.random_range(0..=3) {
            scenario.script.push((time - 5 + random.random_range(0..40), draw_fault(random, &scenario)));
        }
    }
    // With more, the orphan brake would rightly wait for a person.
    let mut strays = 0..1;
    scenario.script.retain(|(_, it)| *it != Happening::StrayMachine || strays.next().is_some());
    scenario.script.push((random.random_range(0..3), draw_fault(random, &scenario)));
    if random.random_bool(0.25) {
        draw_devices(random, &mut scenario);
    }
    scenario
}

/// Gives the larger types GPUs, and some workloads a claim for each pod.
fn draw_devices(random: &mut StdRng, scenario: &mut Scenario) {
    let kinds = scenario.catalogs.values_mut().flat_map(|it| &mut Arc::make_mut(it).instance_types[1..]);
    kinds.zip([2, 4]).for_each(|(kind, count)| kind.devices = gpu_type("", count, 0.0).devices);
    let mut claims = testing::Scenario::new(vec![], []);
    for workload in scenario.workloads.iter_mut().step_by(2) {
        let spec = claiming([gpus(random.random_range(1..=2), None)]);
        workload.shape = claims.with_claim(workload.shape.clone(), spec, false);
    }
    let objects = claims.cluster.objects();
    scenario
        .objects
        .extend(objects.filter(|it| matches!(it, Object::DeviceClass(_) | Object::ResourceClaimTemplate(_))));
}

fn daemon_set() -> Object {
    let tolerated = [keys::UNSCHEDULABLE_TAINT, "node.kubernetes.io/not-ready"];
    let tolerations = tolerated.map(|key| Toleration { key: key.into(), ..Toleration::default() }).into();
    let owner = Some(Owner { kind: "DaemonSet".into(), name: "logs".into() });
    let shape = PodShape { owner, tolerations, ..shape("logs", 100, 0) }.into();
    Object::DaemonSet(DaemonSet { key: "default/logs".into(), shape }.into())
}

fn draw_pool(random: &mut StdRng, index: usize) -> NodePool {
    let mut pool = pool(&format!("p{index}"));
    pool.consolidate_after = Some(Duration::from_secs(pick(random, &[0, 10, 30])));
    let size = pick(random, &[BudgetSize::Percent(100), BudgetSize::Percent(34), BudgetSize::Nodes(1)]);
    pool.budgets.push(Budget { size, reasons: vec![], window: None });
    if random.random_bool(0.3) {
        pool.limits.set(CPU, pick(random, &[8000, 12_000, 20_000]));
    }
    if random.random_bool(0.4) {
        pool.spec.requirements.push(one_of(keys::INSTANCE_TYPE, pick(random, &[&["L"][..], &["S", "M"]])));
    }
    pool.spec.expire_after = random.random_bool(0.15).then(|| Duration::from_secs(random.random_range(200..500)));
    pool.spec.termination_grace_period = random.random_bool(0.1).then_some(Duration::from_secs(120));
    pool
}

fn draw_workload(random: &mut StdRng, index: usize, pools: &[NodePool]) -> Workload {
    let kind = match random.random_range(0..10) {
        0 => WorkloadKind::Bare,
        1 => WorkloadKind::Job(random.random_range(60..CALM)),
        2..=4 => WorkloadKind::StatefulSet,
        _ => WorkloadKind::Deployment,
    };
    let replicas = pick(random, &[1, 1, 2, 2, 3, 5]);
    let (max_surge, max_unavailable) = pick(random, &[(1, 0), (1, 0), (1, 1), (2, 1), (0, 1)]);
    let serves = matches!(kind, WorkloadKind::Deployment | WorkloadKind::StatefulSet);
    let (name, millicores) = (format!("w{index}"), pick(random, &[250, 500, 900, 1800, 3000]));
    let pool = pools.choose(random).filter(|_| random.random_bool(0.6));
    let min_available = (serves && random.random_bool(0.35)).then(|| random.random_range(1..=replicas));
    let shape = PodShape {
        node_selector: pool.iter().map(|pool| (keys::NODE_POOL.to_owned(), pool.name.to_string())).collect(),
        anti_affinity: Vec::from_iter(random.random_bool(0.15).then(|| pod_term(keys::HOSTNAME, &name))),
        spread: Vec::from_iter(random.random_bool(0.15).then(|| spread(keys::ZONE, &name))),
        tolerations: Vec::from_iter(random.random_bool(0.04).then(Toleration::default)),
        do_not_disrupt: if random.random_bool(0.05) { DoNotDisrupt::Always } else { DoNotDisrupt::No },
        termination_grace_period: Duration::from_secs(30),
        ..shape(&name, millicores, 256)
    };
    Workload {
        name,
        kind,
        replicas,
        shape,
        max_surge: Count::Pods(max_surge),
        max_unavailable: Count::Pods(max_unavailable),
        budget: min_available.map(|count| DisruptionBudget::MinAvailable(Count::Pods(count))),
        start: pick(random, &[0, 2, 15]),
        stop: pick(random, &[0, 2, 25]),
    }
}

fn draw_edit(random: &mut StdRng, scenario: &Scenario) -> Happening {
    let (pool, workload) =
        (random.random_range(0..scenario.pools.len()), random.random_range(0..scenario.workloads.len()));
    match random.random_range(0..16) {
        0..=4 => Happening::Scale(workload, random.random_range(0..=6)),
        5..=8 => Happening::EditPool(pool, random.random_range(0..3)),
        9..=10 => Happening::LoosenPool(pool),
        11 => Happening::NewImage,
        12 => Happening::DeleteClaim,
        13 => Happening::Interrupt,
        14 => Happening::LoseMachine,
        _ => Happening::StrayMachine,
    }
}

fn draw_fault(random: &mut StdRng, scenario: &Scenario) -> Happening {
    use Fault::*;
    let (lasts, workload) = (pick(random, &[10, 60, 240]), random.random_range(0..scenario.workloads.len()));
    let of_tenon =
        [StaleWatch, MissedEvents, BrokenWatch, FailedCalls, LostReplies, SlowCalls, DyingSchedulers, UnwritableNode];
    let sold_out = SoldOut(Some(random.random_range(0..TYPES.len())));
    let of_others =
        [sold_out, SoldOut(None), MachinesNeverJoin, UndeclaredTaint, RefusedPods(workload), UnreadyPods(workload)];
    match random.random_range(0..20) {
        0..=3 => Happening::Crash(random.random_range(1..15)),
        4 => Happening::Restart,
        5..=6 => Happening::Pause(random.random_range(20..90)),
        7 => Happening::Cordon(lasts),
        8 => Happening::CrashPod,
        9..=14 => Happening::Fault(pick(random, &of_tenon), lasts),
        _ => Happening::Fault(pick(random, &of_others), lasts),
    }
}
