//! The AWS provider with the other services, on a real control plane and a fake account.

mod adoption;
mod batches;
mod clouds;
mod contract;
mod crd;
mod lifecycle;
mod plan;
mod purchases;
mod takeover;
#[cfg(feature = "shared")]
mod upstream;
mod user_data;

use serde_json::{Value, json};
use tenon::control_plane::Options;
use tenon_model::keys;
use tenon_tests::objects::is_in;
use tenon_tests::{Json, Setup, World, kubelets};
use tenon_tests_aws::{Aws, objects};
use tokio_util::task::AbortOnDropHandle;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tenon-with-aws");
/// Flags with which the provider soon sees a change in the account.
const WATCHFUL: [&str; 3] =
    ["--ami-refresh-interval=3s", "--subnet-refresh-interval=3s", "--instance-refresh-interval=3s"];

/// Two replicas of the provider.
fn setup(aws: &Aws, flags: &[&str]) -> Setup {
    let mut cloud = aws.cloud(PROGRAM, 2);
    cloud.args.extend(flags.iter().map(|flag| (*flag).to_owned()));
    Setup { clouds: vec![cloud], ..Setup::new(PROGRAM) }
}

/// For tests that write their own claims and need no Node.
fn without_pods(setup: Setup) -> Setup {
    let control_plane = Options { without_controller_manager: true, ..Options::default() };
    Setup { providers: 0, schedulers: 0, control_plane, ..setup }
}

fn run_kubelets(world: &World, aws: &Aws) -> AbortOnDropHandle<()> {
    let aws = aws.clone();
    kubelets::run(&world.client, move || aws.machines())
}

async fn add_pool(world: &World, name: &str, class: Value, pool: Value) {
    world.apply([objects::class(name, class), objects::pool(name, pool)]).await;
    world.until("the pool is Ready", |view| view.get("NodePool", name).is("Ready")).await;
}

/// For one machine on demand, of the pool and class `default`.
fn claim(name: &str, types: &[&str]) -> Value {
    let labels = json!({keys::NODE_POOL: "default", "karpenter.k8s.aws/ec2nodeclass": "default"});
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": name, "labels": labels, "finalizers": [keys::FINALIZER]},
        "spec": {
            "nodeClassRef": objects::class_ref("default"),
            "requirements": [is_in(keys::INSTANCE_TYPE, types), is_in(keys::CAPACITY_TYPE, &[keys::ON_DEMAND])],
            "resources": {"requests": {"cpu": "1", "pods": "1"}},
            "expireAfter": "Never",
        },
    })
}

fn provider_id(claim: &Value) -> &str {
    claim["status"]["providerID"].as_str().unwrap_or_default()
}
