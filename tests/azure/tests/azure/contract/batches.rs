//! The mode `aksmachineapiheaderbatch`, under a price list that is throttled.

use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::FailureClass;
use tenon_tests::Setup;
use tenon_tests_azure::{Azure, Mode, Refusal, machine_id};

use super::{Provider, claim, is};
use crate::{PROGRAM, without_core};

#[tokio::test]
async fn alike_machines_share_a_request_and_a_throttled_price_list_is_resumed() {
    let azure = Azure::start().await;
    // More often than any other request is repeated.
    azure.state().throttled_price_pages = 5;
    let mut cloud = azure.cloud(PROGRAM, Mode::Machines, 2);
    cloud.env.push(("PROVISION_MODE", "aksmachineapiheaderbatch".into()));
    let mut world = without_core(Setup { clouds: vec![cloud], ..Setup::new(PROGRAM) }).prepare().await;
    drop(azure.attach(&world).await);
    world.services.start();
    let provider = Provider::connect(&world, &azure, Mode::Machines).await;
    assert_eq!(azure.state().price_requests.iter().filter(|start| **start == 0).count(), 2, "once for each replica");

    let zone = Some(json!(["3"]));
    azure.state().refusals.push(Refusal {
        code: "ZonalAllocationFailed",
        in_one_zone: true,
        zone,
        ..Refusal::default()
    });
    let class = provider.class(json!({})).await;
    let create = async |number: usize| {
        let wishes =
            [is(keys::ZONE, &[&format!("eastus-{}", number % 3 + 1)]), is(keys::INSTANCE_TYPE, &["Standard_D2s_v5"])];
        provider.create(0, &class, claim(&format!("m{number}"), &wishes)).await
    };
    for (number, outcome) in futures::future::join_all((0..12).map(create)).await.into_iter().enumerate() {
        let machine = azure.state().get(&machine_id(&format!("m{number}"))).clone();
        if number % 3 == 2 {
            assert_eq!((outcome.unwrap_err().class(), machine), (FailureClass::Capacity, json!(null)));
        } else {
            assert_eq!(outcome.unwrap().instance.unwrap().labels[keys::ZONE], format!("eastus-{}", number % 3 + 1));
            assert_eq!(machine["properties"]["tags"]["tenon.dev_nodeclaim-uid"], format!("uid-m{number}"));
        }
    }
    assert!(azure.state().writes().count() < 12);
}
