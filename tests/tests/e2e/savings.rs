//! What `tenon plan` forecasts, against what then happens.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;

use crate::inspect::{json_with, until_it_says};

const TABLE: &str = include_str!("../../../services/cli/tests/data/ec2.csv");
const POOLS: [(&str, &str); 3] = [("batch", keys::SPOT), ("db", keys::ON_DEMAND), ("web", keys::ON_DEMAND)];

fn pools(rule: Value, budget: &str) -> [Value; 3] {
    POOLS.map(|(name, capacity_type)| {
        let requirements = [is_in(keys::CAPACITY_TYPE, &[capacity_type]), rule.clone()];
        pool(name, json!({"template": {"spec": {"requirements": requirements}}, "disruption": {"budgets": [{"nodes": budget}]}}))
    })
}

#[tokio::test]
async fn a_run_reaches_the_settled_saving_and_the_history_adds_it_up() {
    let mut world = crate::setup().prepare().await;
    std::fs::write(world.plane.dir().join("instance-types.json"), TABLE).unwrap();
    world.services.start();
    world.apply(POOLS.map(|(name, _)| class(name, &[]))).await;
    world.apply(pools(is_in(keys::INSTANCE_TYPE, &["m5.xlarge"]), "0")).await;
    world.apply(POOLS.map(|(name, _)| deployment(name, 3, "2100m", &[in_pool(name)]))).await;
    for (name, _) in POOLS {
        world.until_running(name, 3).await;
    }

    let (loose, file) = (pools(is_in(keys::ARCH, &["amd64"]), "100%"), world.plane.dir().join("pools.json"));
    let prepaid =
        json!({"requirements": [is_in(keys::INSTANCE_TYPE, &["m5.2xlarge"])], "instances": 1, "dollarsPerHour": 0.2});
    world.apply([commitment("one", prepaid)]).await;
    std::fs::write(&file, json!(loose).to_string()).unwrap();
    // No flag gives it types: they are the running provider's.
    let plan = json_with(&world, &format!("plan -f {}", file.display()), &["m5.xlarge"]).await;
    let [before, settled] = ["before", "settled"].map(|key| plan["pricePerHour"][key].as_f64().unwrap());
    assert!(settled < 0.5 * before, "{plan:#}");

    world.apply(loose).await;
    let is_near = |price: &Value, expected: f64| (price.as_f64().unwrap() - expected).abs() < 0.03 * before;
    world
        .eventually("it has settled", async || is_near(&json_with(&world, "top", &[]).await["pricePerHour"], settled))
        .await;
    let saved =
        async || is_near(&json_with(&world, "history --since 7d", &[]).await["savings"]["perHour"], before - settled);
    world.eventually("the history has each saving", saved).await;
    let node = world.names("Node").remove(0);
    until_it_says(&world, &format!("explain node {node}"), &["planned as", "alternative"]).await;
    until_it_says(&world, "snapshot", &[r#""kind":"Catalog""#, "t3a.medium"]).await;
}
