//! Pods that wait on Azure are told why, and nothing churns meanwhile.

use std::time::{Duration, Instant};

use serde_json::json;
use tenon_model::keys;
use tenon_tests::objects::{deployment, in_pool, never_consolidates, requesting};
use tenon_tests::{Json, View};
use tenon_tests_azure::{Azure, Mode, text};

use crate::{add_pool, setup, start};

/// Whether there are pods without a node, and each has had an event with all of `words`.
fn waiting_pods_were_told(view: &View, words: &[&str]) -> bool {
    let waiting = view.pods("big").iter().filter(|pod| pod.node_name().is_empty()).count();
    waiting > 0 && told(view, &[words]) == waiting
}

/// How many waiting pods have an event with all the words of one of `wordings`.
fn told(view: &View, wordings: &[&[&str]]) -> usize {
    let mut events = view.all("Event");
    events.retain(|event| wordings.iter().any(|words| words.iter().all(|word| text(&event["message"]).contains(word))));
    let waiting = view.pods("big").into_iter().filter(|pod| pod.node_name().is_empty());
    waiting.filter(|pod| events.iter().any(|event| event["involvedObject"]["name"] == pod.name())).count()
}

#[tokio::test]
async fn what_fits_the_regional_quota_launches_and_the_rest_waits_calmly() {
    let azure = Azure::start().await;
    azure.state().quotas.insert("cores".into(), (90, 100));
    let mut setup = setup(&azure, Mode::Scriptless);
    // The usual pace, since this is timed.
    setup.clouds[0].env.retain(|(name, _)| !name.ends_with("_INTERVAL"));
    setup.clouds[0].env.push(("JOIN_WARNING_PERIOD", "1s".into()));
    let (world, _kubelets) = start(&azure, setup).await;
    add_pool(&world, "default", keys::ON_DEMAND, never_consolidates()).await;

    world.apply([deployment("big", 20, "100m", &[requesting(json!({"cpu": "100m", "memory": "8Gi"}))])]).await;
    world.until("the pods exist", |view| view.pods("big").len() == 20).await;
    let began = Instant::now();
    // Azure's own words come first if the two replicas have both asked for the last vCPUs.
    let ours = ["Total Regional vCPUs (cores) has a limit of 100 vCPUs, of which 9", "are in use"];
    let theirs = ["Total Regional Cores quota", "Current Limit: 100, Current Usage: 9"];
    // The quota has room for three of the pods, which have nothing to be told while their machine boots.
    world.until("the other pods know the quota", |view| told(view, &[&ours, &theirs]) >= 17).await;
    println!("the other pods knew the quota's name, limit and usage after {:.1?}", began.elapsed());

    // The smallest size for such a pod has 4 vCPUs. These words come from the prices, once no refusal is remembered.
    let lasting = ["is unavailable (the Azure quota Total Regional vCPUs (cores)", "of which 98 are in use"];
    world
        .until("the quota is used up", |view| {
            waiting_pods_were_told(view, &lasting) && view.is_steady() && view.ready("big") >= 2
        })
        .await;
    assert_eq!(azure.state().usage("cores"), 98);
    let claims = world.read(|view| view.ever("NodeClaim"));
    println!("{claims} claims were made in all, and {} pods run", world.read(|view| view.ready("big")));
    world
        .throughout(Duration::from_secs(20), "no claim is made in vain", |view| view.ever("NodeClaim") == claims)
        .await;

    azure.state().quotas.insert("cores".into(), (90, 500));
    let began = Instant::now();
    world.until_running("big", 20).await;
    println!("all ran {:.1?} after the quota was raised", began.elapsed());

    azure.state().never_join = true;
    add_pool(&world, "silent", keys::SPOT, json!({})).await;
    world.apply([deployment("stuck", 1, "1", &[in_pool("silent")])]).await;
    let is_told = |view: &View| {
        let warnings = view.events("Pod", "NodeNotJoined");
        warnings
            .iter()
            .any(|it| it.contains("aks-silent-") && it.contains("stale bootstrap token") && it.contains("firewall"))
    };
    world.until("a pod is told why its machine may not have joined", is_told).await;
}
