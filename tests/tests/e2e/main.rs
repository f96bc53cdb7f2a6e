//! Tests on a real control plane, a module for each topic.

mod agreement;
mod consolidation;
mod crds;
mod deploy;
mod devices;
mod failures;
mod features;
mod inspect;
mod leadership;
mod monitoring;
mod provider;
mod replacement;
mod requests;
mod savings;
mod scaling;
mod simulator;
mod stuck;
mod takeover;
mod termination;
mod tracing;
mod upgrade;
mod vendor;

fn setup() -> tenon_tests::Setup {
    tenon_tests::Setup::new(env!("CARGO_BIN_EXE_tenon-under-test"))
}
