//! Small inputs that multiply. Each must be planned within the memory that the chart gives the scheduler.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn plan_in_2_gib(objects: &[Value]) -> Value {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -d 2097152; exec "$0" plan -o json -f -"#, env!("CARGO_BIN_EXE_tenon")]);
    run(&mut command, list(objects)).json()
}

fn pool_with(name: &str, requirements: Value) -> Value {
    with(pool(), json!({"metadata": {"name": name}, "spec": {"template": {"spec": {"requirements": requirements}}}}))
}

fn selecting(name: &str, selector: Value) -> Value {
    pod(name, with(pod_spec("500m"), json!({"nodeSelector": selector})))
}

#[test]
fn one_pod_with_thousands_of_terms_stops_no_other() {
    let term = |index| json!({"matchExpressions": [{"key": "example.com/rack", "operator": "In", "values": [format!("r{index}")]}]});
    let terms: Vec<_> = (0..3000).map(term).collect();
    let preferred: Vec<_> = terms.iter().map(|term| json!({"weight": 1, "preference": term})).collect();
    let rules = [
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}),
        json!({"preferredDuringSchedulingIgnoredDuringExecution": preferred}),
    ];
    let racks = pool_with("default", json!([{"key": "example.com/rack", "operator": "Exists"}]));
    for rule in rules {
        let odd = pod("odd", with(pod_spec("1"), json!({"affinity": {"nodeAffinity": rule}})));
        let plan = plan_in_2_gib(&[racks.clone(), odd, pod("plain", pod_spec("1"))]);
        assert_eq!(column(&plan, "launch", "pods"), ["default/odd", "default/plain"]);
    }
}

#[test]
fn labels_that_pools_leave_open_do_not_multiply() {
    let keys: Vec<_> = (0..11).map(|index| format!("example.com/k{index}")).collect();
    let open: Value = keys.iter().map(|key| json!({"key": key, "operator": "In", "values": ["x", "y"]})).collect();
    let mut objects: Vec<_> = (0..20).map(|index| pool_with(&format!("pool-{index}"), open.clone())).collect();
    for (index, key) in keys.iter().enumerate() {
        objects.extend(["x", "y"].map(|value| selecting(&format!("{value}{index}"), json!({key: value}))));
    }
    assert_eq!(column(&plan_in_2_gib(&objects), "launch", "pods").len(), 22);
}

#[test]
fn thousands_of_tenants_share_one_label() {
    let mut objects = vec![pool_with("default", json!([{"key": "example.com/tenant", "operator": "Exists"}]))];
    objects.extend((0..2100).map(|it| selecting(&format!("t{it}"), json!({"example.com/tenant": format!("t{it}")}))));
    objects[0]["spec"]["template"]["spec"]["requirements"]
        .as_array_mut()
        .unwrap()
        .push(json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["c-1x-amd64-linux"]}));
    assert_eq!(column(&plan_in_2_gib(&objects), "launch", "instanceType").len(), 2100);
}
