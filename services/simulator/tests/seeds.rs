//! The seeds that CI runs. `tenon-simulator` runs more.

use std::process::Command;

use tenon_simulator::run_seed;

fn pass(seeds: impl IntoIterator<Item = u64>) {
    let failures: Vec<_> = seeds.into_iter().filter_map(|seed| run_seed(seed).failure()).collect();
    assert!(failures.is_empty(), "{}\nTo replay one: cargo run -p tenon-simulator SEED", failures.join("\n"));
}

#[test]
fn the_first_seeds_pass() {
    pass(0..500);
}

#[test]
fn the_next_seeds_pass() {
    pass(500..1000);
}

#[test]
fn a_seed_gives_the_same_trace_in_another_process() {
    for seed in 0..20 {
        let replay = Command::new(env!("CARGO_BIN_EXE_tenon-simulator")).arg(seed.to_string()).output().unwrap();
        let trace = run_seed(seed).trace.to_string();
        assert!(trace.contains("the faults stop"), "{trace}");
        assert!(replay.stdout == trace.as_bytes(), "seed {seed} does not replay");
    }
}
