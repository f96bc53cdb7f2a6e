//! Seeded faults. A run grows a small cluster, replaces nodes and shrinks it, each step under faults of its own.
//!
//! `TENON_FAULT_SEEDS` is how many to run, or a range such as `17..18`. The default ones cover every kind of fault.

mod failover;
mod invariants;
mod nonsense;
mod plan;
mod run;
mod scenario;
mod storm;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use tenon_k8s::client::KubeArgs;
use tenon_tests::tenant::shared_plane;

use self::plan::{CHANGES, FAULTS, Fault, Plan};

const DEFAULT_SEEDS: u64 = 7;
/// A run mostly waits. Fewer go at once on a busy machine.
const AT_ONCE: usize = 24;

fn setup() -> tenon_tests::Setup {
    tenon_tests::Setup::new(env!("CARGO_BIN_EXE_tenon-under-test"))
}

fn plans() -> impl Iterator<Item = Plan> {
    tenon_tests::seeds("TENON_FAULT_SEEDS", DEFAULT_SEEDS).map(Plan::new)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn seeded_runs_converge_and_keep_the_invariants() {
    run_all(plans().filter(|plan| !plan.has(Fault::ApiServerRestart)).collect(), AT_ONCE).await;
}

/// One after another, since a restart would be the neighbours' fault too.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn seeded_runs_survive_a_restart_of_the_api_server() {
    run_all(plans().filter(|plan| plan.has(Fault::ApiServerRestart)).collect(), 1).await;
}

#[test]
fn the_default_seeds_cover_every_fault_and_change() {
    let plans: Vec<_> = (0..DEFAULT_SEEDS).map(Plan::new).collect();
    assert!(FAULTS.iter().chain([&Fault::ApiServerRestart]).all(|fault| plans.iter().any(|plan| plan.has(*fault))));
    assert!(CHANGES.iter().all(|change| plans.iter().any(|plan| plan.change == *change)));
}

/// Runs that starve each other lose their Leases and get nothing done. So the next begins only once the API server has
/// been prompt for a while, or has had a minute to be.
async fn until_there_is_time(client: &kube::Client) {
    const PROBES: u32 = 6;
    const PAUSE: Duration = Duration::from_millis(300);
    const PROMPT: Duration = Duration::from_millis(120);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(60) {
        let round = Instant::now();
        for _ in 0..PROBES {
            client.apiserver_version().await.unwrap();
            tokio::time::sleep(PAUSE).await;
        }
        if round.elapsed() < (PAUSE + PROMPT) * PROBES {
            break;
        }
    }
}

async fn run_all(plans: Vec<Plan>, at_once: usize) {
    if plans.is_empty() {
        return;
    }
    let plane = shared_plane().await;
    let client = KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap();
    let admitted = futures::stream::iter(&plans).then(|plan| until_there_is_time(&client).map(move |()| plan));
    let mut outcomes = pin!(admitted.map(|plan| run::run(&plane, plan)).buffer_unordered(at_once));
    let (mut failed, mut counts, mut crashed_after) = (vec![], BTreeMap::<_, (usize, usize)>::new(), BTreeSet::new());
    while let Some(outcome) = outcomes.next().await {
        println!("{outcome}");
        failed.extend((!outcome.passed).then_some(outcome.plan.seed));
        for (fault, hits) in outcome.hits {
            let (runs, all_hits) = counts.entry(fault).or_default();
            (*runs, *all_hits) = (*runs + 1, *all_hits + hits);
        }
        crashed_after.extend(outcome.crashed_after);
    }
    println!("{} of {} runs passed", plans.len() - failed.len(), plans.len());
    counts.iter().for_each(|(fault, (runs, hits))| println!("{fault:?} struck {hits} times in {runs} runs"));
    crashed_after.iter().for_each(|write| println!("crashed after: {write}"));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
