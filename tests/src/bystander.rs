//! Tenon beside another autoscaler.

use std::time::Duration;

use serde_json::json;

use crate::{Role, World};

/// Starts the services in shadow mode, until that would launch something, and then lets them stand by for a while.
pub async fn shadow_then_stand_by(world: &mut World) {
    let spec = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
    let metadata = json!({"name": "karpenter-leader-election", "namespace": "default"});
    world
        .apply([json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})])
        .await;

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
