//! How long work stops when the leader does, with the default flags.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, Setup};

/// Prints the time from each signal to the first NodeClaim for a pod that came just after it.
#[tokio::test]
async fn a_follower_takes_over_from_a_leader_that_is_killed_or_stopped() {
    let rounds = std::env::var("TENON_FAILOVER_ROUNDS").map_or(1, |text| text.parse().expect("TENON_FAILOVER_ROUNDS"));
    let mut world = Setup { cluster_states: 2, ..crate::setup() }.start().await;
    world.add_pool("default", merged(never_consolidates(), only_types(&["S"])), &[]).await;
    world.apply([deployment("web", 1, "2", &[])]).await;
    world.until_running("web", 1).await;

    for (signal, replicas) in [Signal::SIGTERM, Signal::SIGKILL].repeat(rounds).into_iter().zip(2..) {
        let leader = world.services.leader().await;
        while world.services.metric(Role::ClusterState, 1 - leader, "karpenter_cluster_state_synced", "").await
            != Some(1.0)
        {
            world.services.process(Role::ClusterState, 1 - leader).ensure_running().unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }

        let stopped = Instant::now();
        world.services.process(Role::ClusterState, leader).signal(signal);
        let status = world.services.process(Role::ClusterState, leader).wait().await;
        assert_eq!(status.success(), signal == Signal::SIGTERM, "it ended with {status} after {signal}");
        world.scale("web", replicas).await;
        world.until("the follower buys a node", |view| view.ever("NodeClaim") == replicas).await;
        println!("work resumed {:.1} s after {signal}", stopped.elapsed().as_secs_f64());

        world.until_running("web", replicas).await;
        world.check("no node was lost or bought twice", |view| view.ever("Node") == replicas);
        world.services.start();
    }

    // With no follower to take it, the Lease shows that a leader which is told to stop leaves nothing to wait for.
    let leader = world.services.leader().await;
    world.services.process(Role::ClusterState, 1 - leader).kill();
    world.services.leader().await;
    world.services.process(Role::ClusterState, leader).terminate(tenon_tests::PATIENCE).await;
    let lease = serde_json::json!(world.api("Lease").get("karpenter-leader-election").await.unwrap());
    assert_eq!(lease["spec"]["holderIdentity"], "", "{} was not released", lease.name());
}
