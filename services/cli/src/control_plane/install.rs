//! Gets the control plane's programs: from conda-forge if there is a tool for it, or else from the official releases.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{Instant, interval_at};

use super::executable::on_path;
use super::releases::{self, KUBERNETES_MINOR};
use crate::process::Process;
use crate::text::tell;

const CONDA_TOOLS: [&str; 3] = ["micromamba", "mamba", "conda"];
const CONDA_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// Leaves the programs in `prefix/bin`, replacing whatever was in `prefix`.
pub(super) async fn install(prefix: &Path) -> anyhow::Result<()> {
    eprintln!("Installing Kubernetes {KUBERNETES_MINOR} and etcd in {} (first run only)", prefix.display());
    if let Some(tool) = CONDA_TOOLS.into_iter().find_map(on_path) {
        clear(prefix)?;
        match from_conda_forge(&tool, prefix).await {
            Ok(()) => return Ok(()),
            Err(error) => eprintln!("{error:#}\nTrying the official releases instead"),
        }
    }
    clear(prefix)?;
    releases::download_all(&prefix.join("bin")).await
}

fn clear(prefix: &Path) -> anyhow::Result<()> {
    match fs::remove_dir_all(prefix) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("removing {}", prefix.display())),
    }
}

async fn from_conda_forge(tool: &Path, prefix: &Path) -> anyhow::Result<()> {
    eprintln!("  from conda-forge, with {}", tool.display());
    let mut command = Command::new(tool);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
    command.args(["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_MINOR}"))).arg("etcd");
    let mut process = Process::spawn("conda", command, &prefix.with_file_name("install.log"))?;

    // In lines of their own, which show in a log or under Compose too.
    let (began, mut ticks) = (Instant::now(), interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL));
    let status = loop {
        tokio::select! {
            status = process.wait() => break status,
            _ = ticks.tick() => {}
        }
        ensure!(began.elapsed() < CONDA_TIMEOUT, "{} did not finish within {CONDA_TIMEOUT:?}", tool.display());
        let log = process.log_tail();
        let step = log.lines().map(str::trim).rfind(|line| line.contains(char::is_alphabetic)).unwrap_or("starting");
        tell(&format!("  {:>3} s  {step}", began.elapsed().as_secs()));
    };
    ensure!(status.success(), "{} failed ({status}):\n{}", tool.display(), process.log_tail());
    Ok(())
}
