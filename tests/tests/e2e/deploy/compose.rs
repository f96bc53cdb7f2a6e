//! The images' programs with the commands of `docker-compose.yaml`, as plain processes.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tenon::control_plane::Programs;
use tenon::free_port;
use tenon::process::Process;
use tenon_tests::PATIENCE;
use tenon_tests::rendered::eventually;
use tenon_tests::tools::{output, program, repository};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::timeout;

/// The files of a service's image. The programs are of this test's profile, in which nearly all is compiled already.
fn build(image: &Value, out: &Path) {
    let file = Path::new(image["context"].as_str().unwrap()).join(image["dockerfile"].as_str().unwrap());
    assert_eq!(file, repository().join("deploy/Dockerfile"));
    let name = image["args"]["PROGRAM"].as_str().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test. Build scripts watch them, and would have everything compiled again.
    let of_this_package = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "OUT_DIR"];
    for (name, _) in std::env::vars().filter(|(name, _)| of_this_package.iter().any(|start| name.starts_with(start))) {
        cargo.env_remove(name);
    }
    // The one feature that tests add to a build. Without it, all that uses tokio would be compiled again.
    cargo.args([
        "build",
        "--locked",
        "--workspace",
        "--features=tokio/test-util",
        "--bin=tenon-package",
        "--bin",
        name,
    ]);
    output(cargo.args((!cfg!(debug_assertions)).then_some("--release")).current_dir(repository()));
    let programs = Path::new(env!("CARGO_BIN_EXE_tenon-under-test")).parent().unwrap();
    output(
        Command::new(programs.join("tenon-package"))
            .args(["files", name, "--programs"])
            .arg(programs)
            .arg("--out")
            .arg(out),
    );
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_built_programs_play_the_demonstration_with_the_composed_commands() {
    let (kubectl, home) = (Programs::locate().await.unwrap().kubectl, tempfile::tempdir().unwrap());
    let collector = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut compose = Command::new(program("docker-compose", "docker-compose=5.5"));
    let mut config = output(compose.args(["config", "--format", "json"]).current_dir(repository()))
        .replace("/home/nonroot", home.path().to_str().unwrap())
        .replace("jaeger:4318", &collector.local_addr().unwrap().to_string());
    for port in [7400, 8400, 7402, 8402] {
        config = config.replace(&format!("127.0.0.1:{port}"), &format!("127.0.0.1:{}", free_port().unwrap()));
    }
    let config: Value = serde_json::from_str(&config).unwrap();
    let services = config["services"].as_object().unwrap();
    assert_eq!(
        services.keys().collect::<Vec<_>>(),
        ["cluster", "cluster-state", "jaeger", "provider-kwok", "scheduler"]
    );

    let built = ["cluster", "cluster-state", "provider-kwok", "scheduler"];
    for name in built {
        build(&services[name]["build"], &home.path().join(name));
    }
    let command = |name: &str, program: &Path, args: &[&str]| {
        let mut command = Command::new(program);
        let variables = services[name]["environment"].as_object().unwrap().iter();
        // The control plane's programs are where this test found them.
        let variables = variables.filter(|(name, _)| !["PATH", "TENON_CACHE_DIR"].contains(&name.as_str()));
        command.args(args).envs(variables.map(|(name, value)| (name, value.as_str().unwrap())));
        command
    };
    let start = |name: &str| {
        let entrypoint = home.path().join(name).join("usr/local/bin/entrypoint");
        let log = home.path().join(format!("{name}.log"));
        Process::spawn(name, command(name, &entrypoint, &words(&services[name]["command"])), &log).unwrap()
    };

    let mut processes = vec![start("cluster")];
    let probe = words(&services["cluster"]["healthcheck"]["test"]);
    assert_eq!(probe[..2], ["CMD", "kubectl"]);
    let healthy = async || {
        processes[0].ensure_running().unwrap();
        // Without the file, kubectl would try an address of its own choosing.
        fs::metadata(services["cluster"]["environment"]["KUBECONFIG"].as_str().unwrap()).ok()?;
        let probed = command("cluster", &kubectl, &probe[2..]).env("HOME", home.path()).output().unwrap();
        probed.status.success().then_some(())
    };
    eventually("the cluster's health check", healthy).await;
    processes.extend(built[1..].iter().map(|name| start(name)));

    let first_step = async || {
        processes.iter_mut().try_for_each(Process::ensure_running).unwrap();
        let log = fs::read_to_string(home.path().join("cluster.log")).unwrap();
        log.lines().find(|line| line.starts_with("Done in") && line.ends_with("an hour")).map(str::to_owned)
    };
    let done = eventually("the demonstration's first step", first_step).await;
    assert!(done.contains("pods running, 0 pending") && !done.contains(" 0 nodes"), "{done}");
    // Jaeger's port 4318 takes OTLP over HTTP, and not over gRPC.
    let (connection, _) = timeout(PATIENCE, collector.accept()).await.expect("no trace was sent").unwrap();
    assert_eq!(BufReader::new(connection).lines().next_line().await.unwrap().unwrap(), "POST /v1/traces HTTP/1.1");
    assert!(processes[0].terminate(PATIENCE).await.success());
}
