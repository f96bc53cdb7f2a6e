//! What the benchmarks share.

use std::time::Instant;

use tenon_engine::testing::*;
use tenon_model::{CPU, InstanceType, MEMORY, NodePool, PODS, Plan, keys};

/// What a workload's name must contain.
pub fn filter() -> String {
    std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default()
}

/// In milliseconds, the shortest first.
pub fn times(runs: usize, solve: impl Fn() -> Plan) -> Vec<f64> {
    let time = |_| {
        let start = Instant::now();
        let _plan = std::hint::black_box(solve());
        start.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<_> = (0..runs).map(time).collect();
    times.sort_by(f64::total_cmp);
    times
}

/// Of the whole process so far, inputs included. Only Linux says.
pub fn peak_megabytes() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kilobytes.map_or_else(|| "?".to_owned(), |kilobytes| (kilobytes / 1024).to_string())
}

/// 400 types with 1 to 400 CPUs, priced by the unit, and one pool with limits that are never reached.
pub fn empty_cluster() -> Scenario {
    let kind = |cpus: i64| -> InstanceType {
        let price = 0.1 * cpus as f64 + 0.1 * (2 * cpus * GI) as f64 / 1e9;
        let mut kind = instance_type(&format!("type-{cpus}"), cpus, 2 * cpus, price);
        kind.capacity.set(PODS, 10 * cpus);
        kind.allocatable = kind.capacity.clone();
        kind.allocatable.subtract(&[(CPU, 100), (MEMORY, 10 * MI)].into_iter().collect());
        kind.labels.insert(keys::OS.into(), ["linux", "windows", "darwin"].map(String::from).into());
        kind.offerings.extend(ZONES[..2].iter().map(|zone| offering(zone, keys::SPOT, price)));
        kind
    };
    let limits = [(CPU, 10_000_000_000), (MEMORY, 10_000_000 * GI)].into_iter().collect();
    Scenario::new((1..=400).map(kind).collect(), [NodePool { limits, ..pool("default") }])
}
