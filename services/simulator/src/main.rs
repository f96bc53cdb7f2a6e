//! `tenon-simulator 17` prints the trace of one seed. `tenon-simulator 0..10000` prints the seeds that fail.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use tenon_simulator::run_seed;

fn main() -> ExitCode {
    let seeds = std::env::args().nth(1).unwrap_or_default();
    let failures = match (seeds.parse(), seeds.split_once("..").map(|(first, end)| (first.parse(), end.parse()))) {
        (Ok(seed), _) => replay(seed),
        (_, Some((Ok(first), Ok(end)))) => search(first, end),
        _ => {
            eprintln!("give a seed, such as 17, or a range of them, such as 0..10000");
            return ExitCode::from(2);
        }
    };
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> u64 {
    let outcome = run_seed(seed);
    print!("{}", outcome.trace);
    outcome.violation.is_some().into()
}

fn search(first: u64, end: u64) -> u64 {
    let (next, failures) = (AtomicU64::new(first), AtomicU64::new(0));
    let work = || {
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end) {
            if let Some(report) = run_seed(seed).failure() {
                failures.fetch_add(1, Ordering::Relaxed);
                println!("{report}");
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner();
    println!("{failures} of {} seeds failed", end.saturating_sub(first));
    failures
}
