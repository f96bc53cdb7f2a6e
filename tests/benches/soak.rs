//! Scales up and down for an hour, and fails if a service's memory grows.
//!
//! Every workload has a new name, and so has the pool now and then, so that whatever is kept by name shows as a leak.

use std::time::{Duration, Instant};

use serde_json::json;
use tenon_tests::objects::{deployment, only_types, pdb};
use tenon_tests::{Role, Setup, World};

const ROLES: [Role; 3] = [Role::ClusterState, Role::Scheduler, Role::Provider];
const REPLICAS: usize = 10;
const CYCLES_PER_POOL: usize = 10;
/// The run is cut into this many periods. The first two warm up: a deleted object is remembered for ten minutes.
const PERIODS: u32 = 6;
const WARM: usize = 2;
const TOLERATED_GROWTH: f64 = 0.05;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let minutes = std::env::var("TENON_SOAK_MINUTES").map_or(60, |text| text.parse().expect("TENON_SOAK_MINUTES"));
    let mut world = Setup::new(env!("CARGO_BIN_EXE_tenon-under-test")).start().await;
    let pids = ROLES.map(|role| world.services.process(role, 0).pid());

    println!("Mean resident memory that no file backs, in KiB\nminute cycles nodes  pods {ROLES:?}");
    let (start, mut cycles, mut means) = (Instant::now(), 0, vec![]);
    for period in 1..=PERIODS {
        let mut samples = vec![];
        while samples.is_empty() || start.elapsed() < Duration::from_mins(minutes) * period / PERIODS {
            cycle(&world, cycles).await;
            cycles += 1;
            samples.push(pids.map(resident_kib));
        }
        let mean = [0, 1, 2].map(|role| samples.iter().map(|sample| sample[role]).sum::<f64>() / samples.len() as f64);
        let (nodes, pods) = world.read(|view| (view.ever("Node"), view.ever("Pod")));
        println!("{:6} {cycles:6} {nodes:5} {pods:5} {mean:.0?}", start.elapsed().as_secs() / 60);
        means.push(mean);
    }

    let growth = [0, 1, 2].map(|role| means[means.len() - 1][role] / means[WARM][role] - 1.0);
    println!("Growth from the third period to the last, in percent: {:.1?}", growth.map(|share| share * 100.0));
    assert!(growth.iter().all(|share| *share < TOLERATED_GROWTH), "a service's memory is not flat");
}

/// Five nodes are filled, and then emptied or consolidated.
async fn cycle(world: &World, number: usize) {
    let generation = number / CYCLES_PER_POOL;
    if number.is_multiple_of(CYCLES_PER_POOL) {
        if let Some(old) = generation.checked_sub(1) {
            world.delete("NodePool", &format!("pool-{old}")).await;
            world.delete("KWOKNodeClass", &format!("pool-{old}")).await;
        }
        world.add_pool(&format!("pool-{generation}"), only_types(&["S"]), &[]).await;
    }
    let app = format!("app-{number}");
    let template = json!({"metadata": {"labels": {"cycle": number.to_string()}}});
    world.apply([deployment(&app, REPLICAS, "900m", &[template]), pdb(&app, 1)]).await;
    world.until_running(&app, REPLICAS).await;
    world.scale(&app, 2).await;
    world.until("the nodes are few again", |view| view.nodes().len() <= 2 && view.is_steady()).await;
    world.delete("Deployment", &app).await;
    world.delete("PodDisruptionBudget", &app).await;
}

fn resident_kib(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("this needs Linux's /proc");
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("a service has ended");
    field.trim_end_matches("kB").trim().parse().unwrap()
}
