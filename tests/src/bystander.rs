//! Tenon beside another autoscaler.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::{Value, json};

use crate::{Role, World};

const LEASE: &str = "karpenter-leader-election";

async fn give_lease(world: &World, holder: &str, seconds: u32) {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    let metadata = json!({"name": LEASE, "namespace": "default"});
    world
        .apply([json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})])
        .await;
}

/// Starts the services in shadow mode, until that would launch something, and then lets them stand by for a while.
pub async fn shadow_then_stand_by(world: &mut World) {
    give_lease(world, "another", 3600).await;
    let flags = world.services.setup.cluster_state_flags.clone();
    world.services.setup.cluster_state_flags.extend(["--shadow", "--shadow-interval=1s"]);
    world.services.start();
    world.until_above_zero("tenon_shadow_launch_price_per_hour", "").await;

    world.services.setup.cluster_state_flags = [flags, vec!["--take-over"]].concat();
    world.services.process(Role::ClusterState, 0).kill();
    world.services.start();
    world.until_above_zero("karpenter_cluster_state_synced", "").await;
    world.throughout(Duration::from_secs(10), "no node is bought", |view| view.claims().is_empty()).await;
}

/// Starts the services with `--take-over`, beside a Karpenter that has let go of the Lease to restart.
pub async fn ask_to_take_over(world: &mut World) {
    give_lease(world, "", 1).await;
    world.services.setup.cluster_state_flags.push("--take-over");
    world.services.start();
}

/// Whether `tenon doctor` calls a takeover safe, and what it prints.
async fn doctor(world: &World, provider: Role) -> (bool, String) {
    let mut command = tokio::process::Command::new(world.services.setup.program);
    command.env_clear().args(["doctor", "-o", "json", "--lease", &format!("default/{LEASE}"), "--kubeconfig"]);
    command.arg(world.plane.kubeconfig()).args(["--provider", &world.services.addresses(provider).join(",")]);
    let output = command.output().await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["safe"], output.status.success());
    (output.status.success(), report.to_string())
}

/// Both cluster-state's log and `tenon doctor` must name `cause`.
pub async fn takeover_is_refused(world: &World, provider: Role, cause: &str) {
    let is_logged =
        async || world.services.logs().lines().any(|line| line.contains("pool default") && line.contains(cause));
    world.eventually(&format!("the log names {cause}"), is_logged).await;
    let (is_safe, said) = doctor(world, provider).await;
    assert!(!is_safe && said.contains(cause), "{said}");
    let lease = Api::<Lease>::namespaced(world.client.clone(), "default").get(LEASE).await.unwrap();
    assert_eq!(json!(lease)["spec"]["holderIdentity"], "");
}

pub async fn takeover_succeeds(world: &World, provider: Role) {
    let (is_safe, said) = doctor(world, provider).await;
    assert!(is_safe, "{said}");
    world.until_above_zero("tenon_leader", "").await;
}
