//! Tenon leaves the Lease alone until its provider works.

use serde_json::json;
use tenon_tests::bystander::{ask_to_take_over, takeover_is_refused, takeover_succeeds};
use tenon_tests::{Role, Setup};
use tenon_tests_azure::{Azure, Mode, objects};

use crate::PROGRAM;

#[tokio::test]
async fn without_credentials_or_a_right_karpenter_keeps_the_lease_and_doctor_says_why() {
    let (azure, mode) = (Azure::start().await, Mode::Scriptless);
    let (mut cloud, provider) = (azure.cloud(PROGRAM, mode, 1), Role::Cloud(mode.name()));
    cloud.env.push(("AZURE_CLIENT_SECRET", "wrong".into()));
    let mut world = Setup { clouds: vec![cloud], providers: 0, schedulers: 0, ..Setup::new(PROGRAM) }.prepare().await;
    let _kubelets = azure.attach(&world).await;
    world.apply([objects::class("default", json!({})), objects::pool("default", &[], json!({}))]).await;
    ask_to_take_over(&mut world).await;
    takeover_is_refused(&world, provider, "SignInFailed").await;

    let action = "Microsoft.Compute/virtualMachines/delete";
    azure.state().not_actions.push(action);
    world.services.setup.clouds[0].env.pop();
    world.services.process(provider, 0).kill();
    world.services.start();
    takeover_is_refused(&world, provider, action).await;
    assert_eq!(azure.state().writes().count(), 0);
    azure.state().not_actions.clear();
    takeover_succeeds(&world, provider).await;
}
