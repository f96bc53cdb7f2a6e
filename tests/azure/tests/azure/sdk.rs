//! Runs `sdk/check.py`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use tenon_tests::tools::{output, python};
use tenon_tests_azure::{Azure, Call, NODE_GROUP, PASSWORD, POOL, Refusal, SUBSCRIPTION, TENANT, subnet_id};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sdk");

/// Checks calls against the SDK's models, and has the SDK drive a new fake.
pub async fn check(calls: Vec<Call>) {
    let (azure, refused) = (Azure::start().await, "Standard_F2s_v2");
    azure.state().refusals.push(Refusal {
        code: "AllocationFailed",
        size: refused,
        is_late: true,
        ..Refusal::default()
    });
    let call = |it: Call| json!({"method": it.method, "path": it.path, "request": it.request, "status": it.status, "reply": it.reply});
    let url = azure.state().url.clone();
    let input = json!({
        "url": url, "ca": azure.file("ca.pem"), "tenant": TENANT, "secret": PASSWORD, "subscription": SUBSCRIPTION,
        "group": NODE_GROUP, "pool": POOL, "subnet": subnet_id(), "skus": azure.state().skus.len(), "refused": refused,
        "calls": calls.into_iter().map(call).collect::<Vec<_>>(),
    });
    let file = azure.file("input.json");
    fs::write(&file, input.to_string()).unwrap();
    let run = move || {
        let mut command = Command::new(python("azure-sdk", include_str!("../../sdk/requirements.txt")));
        command.arg(format!("{FOLDER}/check.py")).env_clear().stdin(File::open(file).unwrap());
        output(&mut command);
    };
    tokio::task::spawn_blocking(run).await.unwrap();
}
