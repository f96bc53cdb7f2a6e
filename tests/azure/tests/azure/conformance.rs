//! What the contract asks of every provider, and that nothing changes in the subscription until Tenon leads.

use serde_json::json;
use tenon_tests::Role;
use tenon_tests::objects::deployment;
use tenon_tests_azure::{Azure, Mode, objects};

use crate::{in_both_modes, setup};

#[tokio::test]
async fn two_replicas_pass_the_conformance_suite_in_both_modes() {
    let (world, both) = in_both_modes().await;
    for (_, mode) in both {
        let provider = Role::Cloud(mode.name());
        assert!(world.services.conformance(provider, None).await.contains("ok    sweep"));
        assert_eq!(world.services.instances_of(provider).await, []);
    }
}

#[tokio::test]
async fn in_shadow_mode_and_on_standby_the_subscription_is_left_alone() {
    let azure = Azure::start().await;
    let mut world = setup(&azure, Mode::Scriptless).prepare().await;
    let _kubelets = azure.attach(&world).await;
    let pool = objects::pool("default", &[], json!({}));
    world.apply([objects::class("default", json!({})), pool, deployment("web", 1, "1", &[])]).await;
    tenon_tests::bystander::shadow_then_stand_by(&mut world).await;
    assert!(!azure.state().calls.is_empty());
    assert_eq!(azure.state().writes().count(), 0);
}
