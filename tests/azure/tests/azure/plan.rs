//! `tenon plan --from-cloud`, which needs no cluster.

use serde_json::json;
use tenon_tests::objects::deployment;
use tenon_tests_azure::{Azure, Mode, objects, text};

#[tokio::test]
async fn it_plans_with_the_subscriptions_sizes_and_changes_nothing() {
    let (azure, dir) = (Azure::start().await, tempfile::tempdir().unwrap());
    let objects = [
        objects::class("default", json!({})),
        objects::pool("default", &[], json!({})),
        deployment("web", 1, "1", &[]),
    ];
    // Credentials, the subscription and the region, and nothing of a cluster.
    let kept = |name: &str| {
        ["SSL_CERT_FILE", "PRICING_ENDPOINT", "LOCATION"].contains(&name)
            || (name.starts_with("AZURE_") && !name.contains("GROUP"))
    };
    let plan =
        azure.cloud(crate::PROGRAM, Mode::Scriptless, 1).plan("tenon-provider-azure", kept, &objects, dir.path()).await;
    let launch = &plan["launch"][0];
    assert!(
        text(&launch["instanceType"]).starts_with("Standard_") && launch["pricePerHour"].as_f64() > Some(0.0),
        "{plan:#}"
    );
    assert_eq!((azure.state().writes().count(), &plan["notes"]), (0, &json!([])));
}
