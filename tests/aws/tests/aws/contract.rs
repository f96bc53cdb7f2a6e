//! What the contract asks of every provider, and that nothing changes in the account until Tenon leads.

use serde_json::json;
use tenon_tests::objects::deployment;
use tenon_tests::{Role, Setup};
use tenon_tests_aws::{Aws, Call, objects};

use crate::{setup, without_pods};

#[tokio::test]
async fn two_replicas_pass_the_conformance_suite_and_leave_nothing() {
    let aws = Aws::start().await;
    let world = Setup { cluster_states: 0, ..without_pods(setup(&aws, &["--consistency-window=5s"])) }.start().await;
    let said = world.services.conformance(Role::Cloud("aws"), Some(objects::class("default", json!({})))).await;
    assert!(!said.contains("skip"), "{said}");
    let left = aws.inventory().await;
    assert!(left.instances.is_empty() && left.templates.is_empty() && left.profiles.is_empty(), "{left:?}");
    assert_eq!(aws.instances().len(), 5);
    aws.check_conduct();
}

#[tokio::test]
async fn in_shadow_mode_and_on_standby_the_account_and_its_queue_are_left_alone() {
    let aws = Aws::start().await;
    let mut world = setup(&aws, &[]).prepare().await;
    let theirs = aws.launch(&aws.usual_launch(objects::ownership(tenon_tests_aws::CLUSTER, "default"))).await;
    aws.interrupt(&theirs).await;
    world
        .apply([
            objects::class("default", json!({})),
            objects::pool("default", json!({})),
            deployment("web", 1, "1", &[]),
        ])
        .await;
    let before = aws.inventory().await;

    tenon_tests::bystander::shadow_then_stand_by(&mut world).await;
    assert!(aws.calls().iter().any(|call| call.action == "ec2:DescribeSubnets"));
    assert_eq!(aws.calls().into_iter().find(Call::changes_something).map(|call| call.action), None);
    assert_eq!((aws.inventory().await, aws.queued_messages().await), (before, 1));
}
