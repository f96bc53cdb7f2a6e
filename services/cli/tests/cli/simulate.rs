//! `tenon simulate`, on types whose price is easy to work out by hand.

use serde_json::{Value, json};

use crate::support::*;

/// Two pods fill a node of type L for the first and the third hour, and eight fill four for the second.
const DEMAND: &str = "time,workload,replicas\n0,default/web,2\n3600,default/web,8\n7200,default/web,2\n";

fn simulate(demand: &str, flags: &[&str]) -> Ran {
    let demand = file(demand);
    let line = ["simulate", "--instance-types", CATALOG, "--demand", path(&demand), "--duration", "3h", "-o", "json"];
    on(&[pool(), deployment("web", 0, "4")], &[&line, flags].concat())
}

#[test]
fn the_bill_follows_the_demand() {
    let ran = simulate(DEMAND, &[]);
    assert!(ran.stderr.contains("Simulated 50%"), "{ran:?}");
    let result = ran.json();
    assert_near(&result["cost"], 6.0 * 0.37, 0.1);
    assert_near(&result["waitingPodSeconds"], 8.0 * 50.0, 40.0);
    assert_eq!((&result["hours"], &result["pendingPods"]), (&json!(3.0), &json!(0)));
    assert!(result["launches"].as_u64() >= Some(4) && result["evictions"].as_u64() <= Some(2), "{result}");
}

#[test]
fn demand_reads_the_same_however_it_was_saved() {
    let series =
        |name: &str, values: Value| json!({"metric": {"namespace": "default", "deployment": name}, "values": values});
    let values =
        json!([[1_774_915_200.5, "2"], [1_774_917_000.5, "2"], [1_774_918_800.5, "8"], [1_774_922_400.5, "2"]]);
    let result = [series("web", values), series("other", json!([[1_774_915_200.5, "1"]]))];
    let gist = |demand: &str| {
        let result = simulate(demand, &[]).json();
        ["cost", "evictions", "waitingPodSeconds", "launches"].map(|key| result[key].clone())
    };
    let expected = gist(DEMAND);
    for demand in [
        "Last week\r\n\r\nReplicas;Time;Workload\r\n8;31.03.2026 01:00;Default/Web\r\n;;\r\n2;31.03.2026 00:00;web\r\n2,0;31.03.2026 02:00;web",
        &json!({"status": "success", "data": {"resultType": "matrix", "result": result}}).to_string(),
    ] {
        assert_eq!(gist(demand), expected, "{demand}");
    }
}

#[test]
fn demand_that_is_wrong_or_ambiguous_is_named() {
    for (rows, words) in [
        ("0,default/wbe,1", "did you mean default/web?"),
        ("0,web,1\n0,web,2", "line 3, column replicas"),
        ("0,web,", "line 2, column replicas"),
        ("0,web,1.5", "is not a whole number"),
        ("1/2/2026,web,1\n1/3/2026,web,2", "the day or the month first"),
    ] {
        simulate(&format!("time,workload,replicas\n{rows}"), &[]).refused(&[words]);
    }
    simulate(r#"{"status": "error", "error": "bad query"}"#, &[]).refused(&["bad query"]);
}

#[test]
fn another_policy_or_pool_is_shown_beside_it() {
    let never = with(pool(), json!({"spec": {"disruption": {"consolidateAfter": "Never"}}}));
    let medium = json!({"template": {"spec": {"requirements": [is_in("node.kubernetes.io/instance-type", &["M"])]}}});
    let other = with(pool(), json!({"metadata": {"name": "medium"}, "spec": medium}));
    let files = [never, other].map(|it| file(it.to_string()));
    let result = simulate(DEMAND, &["--compare", path(&files[0]), "--compare", path(&files[1])]).json();
    assert_near(&result["comparisons"][0]["cost"], 9.0 * 0.37, 0.1);
    assert_near(&result["comparisons"][1]["cost"], 12.0 * 0.19, 0.05);
    assert_eq!(result["comparisons"][1]["launches"], 8);
}

#[test]
fn a_dumps_workloads_are_known_by_their_pods() {
    let nodes = (0..3).flat_map(|index| ec2_node(&format!("n{index}"), "main", "m5.2xlarge", "web", 2));
    let objects: Vec<_> =
        nodes.chain([ec2_pool("main")]).chain(ec2_node("own", "none", "m5.large", "dns", 1)).collect();
    let result = on(&objects, &["simulate", "--instance-types", EC2, "--duration", "1d", "-o", "json"]).json();
    assert_near(&result["cost"], 24.0 * 0.34, 0.01);
    assert!(result["notes"][0].as_str().unwrap().starts_with("the pods of default/dns are left out"), "{result}");
}
