//! The metrics, and the dashboard and alerts that read them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};
use tenon_tests::objects::*;
use tenon_tests::{PATIENCE, Role, Setup, World};
use tokio::time::{Instant, sleep};

const DASHBOARD: &str = include_str!("../../../deploy/monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let alerts: Value = serde_saphyr::from_str(ALERTS).unwrap();
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let targets = items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let rules = items(&alerts["groups"]).into_iter().flat_map(|group| items(&group["rules"]));
    let variables = items(&dashboard["templating"]["list"]).into_iter().filter(|variable| variable["type"] == "query");
    let texts = targets.chain(rules).map(|it| it["expr"].clone()).chain(variables.map(|it| it["query"].clone()));
    texts.map(|text| text.as_str().unwrap().to_owned()).collect()
}

/// What the queries need and `page` lacks, for the metrics `chosen`: the metric, a label, or a value that is asked for.
pub fn unmet_needs(page: &str, chosen: impl Fn(&str) -> bool) -> Vec<String> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        series.entry(line.split(['{', ' ']).next().unwrap()).or_default().push(line);
    }
    let selector = Regex::new(r"\b((?:karpenter|tenon)_\w+)(?:\{([^}]*)\})?").unwrap();
    let matcher = Regex::new(r#"(\w+)(=~|!=|!~|=)("[^"]*")"#).unwrap();
    let grouping = Regex::new(r"\bby \(([^)]*)\)").unwrap();

    let (mut unmet, mut checked) = (BTreeSet::new(), 0);
    for query in queries() {
        assert!(selector.is_match(&query), "{query} reads no metric of Tenon's");
        for found in selector.captures_iter(&query).filter(|found| chosen(&found[1])) {
            let (metric, matchers) = (&found[1], found.get(2).map_or("", |it| it.as_str()));
            let matched = matcher
                .captures_iter(matchers)
                .map(|it| format!("{}={}", &it[1], if &it[2] == "=" { &it[3] } else { "" }));
            let groups = grouping.captures_iter(&query).flat_map(|it| it.get(1).unwrap().as_str().split(", "));
            let lines = series.get(metric).map_or(&[][..], Vec::as_slice);
            for need in matched.chain(groups.map(|label| format!("{label}="))).chain([String::new()]) {
                let has =
                    |line: &&str| need.is_empty() || ["{", ","].iter().any(|it| line.contains(&format!("{it}{need}")));
                unmet.extend((!lines.iter().any(has)).then(|| format!("{metric} {need}")));
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "no query reads such a metric");
    unmet.into_iter().collect()
}

/// Waits for the sum of the series of cluster-state whose line contains `having` to meet a condition.
pub async fn until_metric(world: &World, name: &str, having: &str, condition: impl Fn(f64) -> bool) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let value = world.services.metric(Role::ClusterState, 0, name, having).await;
        if value.is_some_and(&condition) {
            return;
        }
        assert!(Instant::now() < deadline, "{name} with {having:?} stays at {value:?}\n{}", world.report());
        sleep(Duration::from_millis(250)).await;
    }
}

pub async fn until_page(world: &World, role: Role) -> String {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(page) = world.services.scrape(role, 0).await {
            return page;
        }
        assert!(Instant::now() < deadline, "{role:?} serves no metrics\n{}", world.report());
        sleep(Duration::from_millis(250)).await;
    }
}

#[test]
fn a_missing_metric_label_or_value_is_noticed() {
    let unmet = |page| unmet_needs(page, |metric| metric == "tenon_nodeclaims");
    assert_eq!(unmet(r#"tenon_nodeclaims{nodepool="a",phase="ready"} 1"#), [""; 0]);
    assert_eq!(unmet(r#"tenon_nodeclaims{nodepool="a",phase="Ready"} 1"#), [r#"tenon_nodeclaims phase="ready""#]);
    assert_eq!(unmet(r#"tenon_nodeclaims{my_nodepool="a",phase="ready"} 1"#), ["tenon_nodeclaims nodepool="]);
    assert!(unmet("tenon_nodeclaims_total 1").contains(&"tenon_nodeclaims ".to_owned()));
}

#[tokio::test]
async fn the_metrics_tell_what_happened_and_serve_the_dashboard_and_alerts() {
    let world = Setup { cluster_state_flags: vec!["--orphan-grace-period=20s"], ..crate::setup() }.start().await;
    world.add_pool("default", merged(never_consolidates(), only_types(&["S"])), &[]).await;
    world.add_pool("sold-out", only_types(&["M"]), &[("fault-no-capacity", "*")]).await;
    world.apply([deployment("web", 1, "1500m", &[in_pool("default")]), deployment("huge", 2, "500", &[])]).await;
    world.until_running("web", 1).await;
    world.patch("KWOKNodeClass", "default", json!({"metadata": {"annotations": {"tenon.dev/image": "v2"}}})).await;
    until_metric(&world, "karpenter_nodes_terminated_total", "default", |count| count == 1.0).await;
    world.until_running("web", 1).await;

    for (name, having, wanted) in [
        ("karpenter_nodes_created_total", "default", 2.0),
        ("karpenter_nodes_termination_duration_seconds_count", "default", 1.0),
        ("karpenter_nodes_allocatable", r#"resource_type="cpu""#, 2.0),
        ("karpenter_nodes_total_pod_requests", r#"resource_type="cpu""#, 1.5),
        ("karpenter_cluster_utilization_percent", "cpu", 75.0),
        ("karpenter_nodepools_cost_total", "", 0.1),
        ("karpenter_nodepools_limit", r#"nodepool="default",resource_type="cpu""#, 400.0),
        ("karpenter_pods_state", r#"phase="Running""#, 1.0),
        ("karpenter_pods_state", r#"phase="Pending""#, 2.0),
        ("karpenter_pods_startup_duration_seconds_count", "", 2.0),
        ("karpenter_pods_drained_total", "Drifted", 1.0),
        ("karpenter_scheduler_unschedulable_pods_count", "", 2.0),
        ("karpenter_voluntary_disruption_decisions_total", r#"decision="replace",reason="drifted""#, 1.0),
    ] {
        until_metric(&world, name, having, |value| value == wanted).await;
    }
    world.delete("Deployment", "huge").await;
    until_metric(&world, "karpenter_scheduler_unschedulable_pods_count", "", |count| count == 0.0).await;
    world.apply([commitment("small", json!({"instances": 4, "dollarsPerHour": 0.2}))]).await;
    until_metric(&world, "tenon_commitment_used_ratio", "small", |share| share == 0.25).await;
    until_metric(&world, "tenon_commitment_waste_dollars_per_hour", "", |it| (it - 0.15).abs() < 1e-9).await;
    until_metric(&world, "tenon_nodepool_paid_dollars_per_hour", "default", |it| (it - 0.05).abs() < 1e-9).await;

    world.apply([deployment("unlucky", 1, "1", &[in_pool("sold-out")])]).await;
    until_metric(&world, "karpenter_cloudprovider_errors_total", "InsufficientCapacityError", |count| count > 0.0)
        .await;

    let deadline = Instant::now() + PATIENCE;
    loop {
        let page = until_page(&world, Role::ClusterState).await + &until_page(&world, Role::Scheduler).await;
        // Those of shadow mode are checked where it runs.
        let unmet = unmet_needs(&page, |metric| !metric.starts_with("tenon_shadow_"));
        if unmet.is_empty() {
            break;
        }
        assert!(Instant::now() < deadline, "the dashboard or an alert reads what is not exported: {unmet:#?}");
        sleep(Duration::from_secs(2)).await;
    }
}
