//! Calls to Cargo.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in deploy/package")
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo run` sets these. Build scripts watch them, and would have everything compiled again.
    let is_of_this_crate = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| is_of_this_crate(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo.current_dir(repository()).stderr(Stdio::inherit());
    cargo
}

fn metadata() -> anyhow::Result<Value> {
    let args = ["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"];
    let output = cargo().args(args).output().context("running cargo")?;
    ensure!(output.status.success(), "cargo metadata failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Returns the folder of the programs. They hold no path of this machine.
pub fn build(programs: &[String]) -> anyhow::Result<PathBuf> {
    let target = Path::new(metadata()?["target_directory"].as_str().unwrap_or_default()).join("package-build");
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
    let home = home.context("set CARGO_HOME")?;
    // The last that matches wins.
    let flags = [(repository(), "/src"), (&home, "/cargo"), (&target, "/target")]
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()));
    let mut build = cargo();
    // With --workspace a program has the same features, whichever others are built with it.
    build.args(["build", "--locked", "--release", "--workspace", "--target-dir"]).arg(&target);
    build.args(programs.iter().map(|name| format!("--bin={name}"))).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    ensure!(build.status().context("running cargo")?.success(), "the build failed");
    Ok(target.join("release"))
}

/// Each crate that is not Tenon's own, with its folder.
pub fn dependencies() -> anyhow::Result<Vec<(String, PathBuf)>> {
    let metadata = metadata()?;
    let others = metadata["packages"].as_array().into_iter().flatten().filter(|it| !it["source"].is_null());
    let entry =
        |it: &Value| Some((it["name"].as_str()?.into(), Path::new(it["manifest_path"].as_str()?).parent()?.into()));
    Ok(others.filter_map(entry).collect())
}
