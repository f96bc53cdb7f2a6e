//! The real core and the real engine, on virtual time and in one thread, against a model of Kubernetes and a cloud.
//!
//! ```text
//! scenario ─▶ world ─┬─ leader ─ requests ─┬─▶ api ◀─ workloads, kube_scheduler, kubelets, devices
//!    ▲               └─ invariants         └─▶ cloud
//!   draw
//! ```
//!
//! A seed decides the scenario and every delay, so it replays a run exactly.

mod api;
mod cloud;
mod devices;
mod dominated;
mod draw;
mod faults;
mod index;
mod invariants;
mod kube_scheduler;
mod kubelets;
mod leader;
mod patch;
mod requests;
mod scenario;
mod settled;
mod time;
mod trace;
mod workloads;
mod world;

pub use invariants::{Invariant, Violation};
pub use scenario::{Count, DisruptionBudget, Fault, Happening, Scenario, Workload, WorkloadKind};
pub use trace::Trace;
pub use world::{Bill, Outcome, Period, Sample, bill, run};

/// Runs the scenario that a seed draws.
pub fn run_seed(seed: u64) -> Outcome {
    run(&draw::scenario(seed), seed)
}
