//! The Azure provider on a real control plane and a fake subscription.

mod classes;
mod conformance;
mod contract;
mod karpenter;
mod lifecycle;
mod plan;
mod quota;
mod sdk;
mod takeover;
#[cfg(feature = "shared")]
mod upstream;

use serde_json::{Value, json};
use tenon::control_plane::Options;
use tenon_model::keys;
use tenon_tests::objects::is_in;
use tenon_tests::{Json, Setup, World};
use tenon_tests_azure::{Azure, Mode, objects, text};
use tokio_util::task::AbortOnDropHandle;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tenon-with-azure");

/// With two replicas of the provider.
fn setup(azure: &Azure, mode: Mode) -> Setup {
    Setup { clouds: vec![azure.cloud(PROGRAM, mode, 2)], ..Setup::new(PROGRAM) }
}

/// For tests that play the core themselves.
fn without_core(setup: Setup) -> Setup {
    let control_plane = Options { without_controller_manager: true, ..Options::default() };
    Setup { cluster_states: 0, schedulers: 0, providers: 0, control_plane, ..setup }
}

/// A subscription for each mode, with two replicas of its provider, no core and no kubelets.
async fn in_both_modes() -> (World, [(Azure, Mode); 2]) {
    let both = [(Azure::start().await, Mode::Scriptless), (Azure::start().await, Mode::Machines)];
    let clouds = both.iter().map(|(azure, mode)| azure.cloud(PROGRAM, *mode, 2)).collect();
    let mut world = without_core(Setup { clouds, ..Setup::new(PROGRAM) }).prepare().await;
    for (azure, _) in &both {
        drop(azure.attach(&world).await);
    }
    world.services.start();
    (world, both)
}

/// With the class `default`. Machines join until the second result is dropped.
async fn start(azure: &Azure, setup: Setup) -> (World, AbortOnDropHandle<()>) {
    let mut world = setup.prepare().await;
    let kubelets = azure.attach(&world).await;
    world.apply([objects::class("default", json!({}))]).await;
    world.services.start();
    (world, kubelets)
}

/// For amd64 sizes of the family D.
async fn add_pool(world: &World, name: &str, capacity_type: &str, spec: Value) {
    let requirements = [
        is_in(keys::CAPACITY_TYPE, &[capacity_type]),
        is_in(keys::ARCH, &["amd64"]),
        is_in("karpenter.azure.com/sku-family", &["D"]),
    ];
    world.apply([objects::pool(name, &requirements, spec)]).await;
    world.until("the pool is Ready", |view| view.get("NodePool", name).is("Ready")).await;
}

fn vm_of(claim: &Value) -> &str {
    text(&claim["status"]["providerID"]).rsplit('/').next().unwrap()
}
