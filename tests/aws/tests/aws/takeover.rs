//! Tenon leaves the Lease alone until its provider works.

use serde_json::json;
use tenon_tests::Role;
use tenon_tests::bystander::{ask_to_take_over, takeover_is_refused, takeover_succeeds};
use tenon_tests_aws::{Aws, CLUSTER, Call, objects};

use crate::{setup, without_pods};

#[tokio::test]
async fn without_credentials_or_a_right_karpenter_keeps_the_lease_and_doctor_says_why() {
    let aws = Aws::start().await;
    aws.launch(&aws.usual_launch(objects::ownership(CLUSTER, "default"))).await;
    let mut setup = without_pods(setup(&aws, &[]));
    let usual = setup.clouds[0].env.clone();
    setup.clouds[0].replicas = 1;
    setup.clouds[0].env.retain(|(name, _)| !name.contains("ACCESS_KEY"));
    let mut world = setup.prepare().await;
    world.apply([objects::class("default", json!({})), objects::pool("default", json!({}))]).await;
    let provider = Role::Cloud("aws");
    ask_to_take_over(&mut world).await;
    takeover_is_refused(&world, provider, "credentials").await;

    world.services.setup.clouds[0].env = usual;
    for action in ["ec2:RunInstances", "ec2:TerminateInstances", "ec2:DescribeSubnets"] {
        aws.forbid(&[action]);
        world.services.process(provider, 0).kill();
        world.services.process(Role::ClusterState, 0).kill();
        world.services.start();
        takeover_is_refused(&world, provider, action).await;
    }
    assert_eq!(aws.calls().into_iter().find(Call::changes_something).map(|call| call.action), None);
    aws.forbid(&[]);
    takeover_succeeds(&world, provider).await;
}
