//! `tenon explain`, `tenon history` and `tenon top`, as a user runs them.

use std::process::Output;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon_tests::objects::*;
use tenon_tests::proxy::Fate;
use tenon_tests::{Json, PATIENCE, Setup, World};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::setup;

async fn tenon(world: &World, line: &str) -> Output {
    let mut command = Command::new(setup().program);
    command.args(line.split(' ')).arg("--kubeconfig").arg(world.plane.kubeconfig()).env_clear();
    command.output().await.unwrap()
}

/// Runs a command until what it prints has all of `parts`, and returns that.
pub async fn until_it_says(world: &World, line: &str, parts: &[&str]) -> String {
    let began = Instant::now();
    loop {
        let output = tenon(world, line).await;
        let said = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.status.success() && parts.iter().all(|part| said.contains(part)) {
            println!("$ tenon {line}\n{said}");
            return said;
        }
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(began.elapsed() < PATIENCE, "tenon {line} never said {parts:?}:\n{said}{errors}\n{}", world.report());
        sleep(Duration::from_secs(1)).await;
    }
}

pub async fn json_with(world: &World, line: &str, parts: &[&str]) -> Value {
    serde_json::from_str(&until_it_says(world, &format!("{line} -o json"), parts).await).unwrap()
}

#[tokio::test]
async fn a_replacement_is_explained_while_held_and_is_on_record_afterwards() {
    // Spans have IDs only while they are exported, though nobody need read them.
    let collector = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let env = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()))];
    let (world, proxy) = Setup { env, ..setup() }.start_behind_proxy().await;
    world.add_pool("default", never_consolidates(), &[]).await;
    world
        .apply([
            deployment("web", 1, "1500m", &[annotated("tenon.dev/surge", "false")]),
            pdb("web", 1),
            deployment("huge", 2, "500", &[]),
        ])
        .await;
    world.until_running("web", 1).await;
    let (node, old) = (world.names("Node").remove(0), world.names("NodeClaim").remove(0));
    let huge = world.read(|view| view.pods("huge")[0].name().to_owned());

    let why = ["Pending", "needs 500 CPU; the largest type in pool default has 8", "Request less"];
    until_it_says(&world, &format!("explain pod {huge}"), &why).await;
    until_it_says(&world, "explain nodepool default", &["1 Ready", "No node for 2 pods"]).await;
    let top = json_with(&world, "top", &["consolidateAfter: Never", "needs 500 CPU"]).await;
    assert_eq!(top["nodes"][0]["cpu"], json!({"requested": 1500, "allocatable": 2000}));
    assert_eq!((&top["pricePerHour"], top["pending"][0]["pods"].as_array().unwrap().len()), (&json!(0.1), 2));

    world.patch("NodePool", "default", json!({"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})).await;
    let held = json_with(&world, &format!("explain node {node}"), &["\"Held\"", "NodePoolDrifted"]).await;
    assert!(held["blockers"][0].as_str().unwrap().contains("PodDisruptionBudget default/web"), "{held}");
    assert!(held["remedies"][0].as_str().unwrap().contains("loosen the PodDisruptionBudget"), "{held}");

    world.delete("PodDisruptionBudget", "web").await;
    let history = json_with(&world, &format!("history {node}"), &["Terminated"]).await;
    let entries = history["history"].as_array().unwrap();
    let step = |entry: &Value| format!("{} {}", if entry["nodeClaim"] == old { "old" } else { "new" }, entry["event"]);
    let steps = entries.iter().map(step).collect::<Vec<_>>().join(", ").replace('"', "");
    let expected =
        "old Launched, old Ready, old Disrupting, new Launched, new Ready, old Draining, old Deleted, old Terminated";
    assert_eq!(steps, expected);
    let trace = &entries[2]["traceId"];
    assert!(trace.as_str().unwrap().len() == 32 && *trace != entries[0]["traceId"], "{history}");
    for entry in &entries[2..] {
        assert_eq!(
            [&entry["reason"], &entry["pricePerHour"], &entry["traceId"]],
            [&json!("Drifted"), &json!(0.1), trace]
        );
    }
    until_it_says(&world, "history", &[&format!("Drifted: replaces {old}"), "+0.100", "-0.100"]).await;
    until_it_says(&world, &format!("explain nodeclaim/{old}"), &["Gone", "Tenon deleted it (Drifted)"]).await;

    for (line, complaint) in
        [("explain nodepool defualt", "did you mean default?"), ("explain pod a,b", "not the name")]
    {
        let output = tenon(&world, line).await;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(complaint), "{said}");
    }

    // Plans for the pods that stay pending go on every ten seconds, and say the same.
    let last_write = Arc::new(Mutex::new(Instant::now()));
    proxy.on_call({
        let last_write = last_write.clone();
        move |call| {
            if call.path.contains("/configmaps") && call.method != "GET" {
                *last_write.lock() = Instant::now();
            }
            Fate::Pass
        }
    });
    let began = Instant::now();
    while last_write.lock().elapsed() < Duration::from_secs(15) {
        assert!(began.elapsed() < PATIENCE, "the records never came to rest\n{}", world.report());
        sleep(Duration::from_millis(200)).await;
    }
}
