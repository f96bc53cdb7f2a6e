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

use futures::StreamExt;
use tenon_tests::tenant::shared_plane;

use self::plan::{CHANGES, FAULTS, Fault, Plan};

const DEFAULT_SEEDS: u64 = 7;
/// A run mostly waits.
const AT_ONCE: usize = 12;

fn setup() -> tenon_tests::Setup {
    tenon_tests::Setup::new(env!("CARGO_BIN_EXE_tenon-under-test"))
}

fn plans() -> impl Iterator<Item = Plan> {
    tenon_tests::seeds("TENON_FAULT_SEEDS", DEFAULT_SEEDS).map(Plan::new)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn seeded_runs_converge_and_keep_the_invariants() {
    run_all(plans().filter(|plan| !plan.has(Fault::ApiServerRestart)).collect(), AT_ONCE).await;
}

/// One after another, since a restart would be the neighbours' fault too.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn seeded_runs_survive_a_restart_of_the_api_server() {
    run_all(plans().filter(|plan| plan.has(Fault::ApiServerRestart)).collect(), 1).await;
}

#[test]
fn the_default_seeds_cover_every_fault_and_change() {
    let plans: Vec<_> = (0..DEFAULT_SEEDS).map(Plan::new).collect();
    assert!(FAULTS.iter().chain([&Fault::ApiServerRestart]).all(|fault| plans.iter().any(|plan| plan.has(*fault))));
    assert!(CHANGES.iter().all(|change| plans.iter().any(|plan| plan.change == *change)));
}

async fn run_all(plans: Vec<Plan>, at_once: usize) {
    if plans.is_empty() {
        return;
    }
    let plane = shared_plane().await;
    let mut outcomes = futures::stream::iter(&plans).map(|plan| run::run(&plane, plan)).buffer_unordered(at_once);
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
