//! Runs `sdk/check.py`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tenon::control_plane::cache_dir;
use tenon_tests_azure::{Azure, Call, NODE_GROUP, PASSWORD, POOL, Refusal, SUBSCRIPTION, TENANT, subnet_id};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/sdk");

fn succeed(command: &mut Command, advice: &str) {
    let output = command.output().expect(advice);
    assert!(output.status.success(), "{advice}:\n{}", String::from_utf8_lossy(&output.stderr));
}

/// The interpreter of an environment in Tenon's cache that has the SDK.
fn python() -> PathBuf {
    let (home, wanted) = (cache_dir().unwrap().join("azure-sdk"), format!("{FOLDER}/requirements.txt"));
    fs::create_dir_all(&home).unwrap();
    let turn = File::create(home.join("lock")).unwrap();
    turn.lock().unwrap();
    let (python, installed) = (home.join("venv/bin/python"), home.join("venv/installed.txt"));
    if !python.exists() || fs::read(&installed).ok() != fs::read(&wanted).ok() {
        let advice = "installing Microsoft's SDK needs Python 3.11 or later as python3, with venv and pip";
        succeed(Command::new("python3").args(["-m", "venv", "--clear"]).arg(home.join("venv")), advice);
        succeed(Command::new(&python).args(["-m", "pip", "install", "--quiet", "--no-compile", "-r", &wanted]), advice);
        fs::copy(wanted, installed).unwrap();
    }
    python
}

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
        let mut command = Command::new(python());
        command.arg(format!("{FOLDER}/check.py")).env_clear().stdin(File::open(file).unwrap());
        succeed(&mut command, "Microsoft's SDK disagrees");
    };
    tokio::task::spawn_blocking(run).await.unwrap();
}
