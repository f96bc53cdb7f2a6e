//! `tenon plan --from-cloud`, which needs no cluster.

use serde_json::json;
use tenon_tests::objects::deployment;
use tenon_tests_aws::{Aws, Call, ZONES, objects};

#[tokio::test]
async fn it_plans_with_the_accounts_types_changes_nothing_and_asks_once() {
    let (aws, dir) = (Aws::start().await, tempfile::tempdir().unwrap());
    let class = objects::class("default", json!({"kubelet": {"maxPods": 2}}));
    let objects = [class, objects::pool("default", json!({})), deployment("web", 4, "100m", &[])];
    let (cloud, earlier) = (aws.cloud(crate::PROGRAM, 1), aws.calls().len());
    let plan = cloud.plan("tenon-provider-aws", |_| true, &objects, dir.path()).await;
    let launches = plan["launch"].as_array().unwrap();
    assert_eq!((launches.len(), &plan["notes"]), (2, &json!([])), "{plan:#}");
    assert!(
        launches
            .iter()
            .all(|it| ZONES.iter().any(|zone| it["zone"] == *zone) && it["pricePerHour"].as_f64() > Some(0.0))
    );
    let calls = aws.calls().split_off(earlier);
    assert_eq!(calls.iter().find(|it| Call::changes_something(it)).map(|it| &it.action), None);
    assert!(calls.iter().any(|it| it.action.contains("DescribeInstanceTypes")));

    assert_eq!(cloud.plan("tenon-provider-aws", |_| true, &objects, dir.path()).await["launch"], plan["launch"]);
    assert_eq!(aws.calls().len(), earlier + calls.len());
}
