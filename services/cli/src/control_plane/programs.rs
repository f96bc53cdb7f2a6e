//! Where the control plane's programs are.

use std::env;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::executable::{executable, on_path};
use super::install;
use super::releases::{KUBERNETES_MINOR, KUBERNETES_PROGRAMS};

/// Written last, so that an interrupted installation is never used.
const COMPLETE: &str = "complete";

#[derive(Debug, Clone)]
pub struct Programs {
    pub etcd: PathBuf,
    pub kube_apiserver: PathBuf,
    pub kube_controller_manager: PathBuf,
    pub kube_scheduler: PathBuf,
    pub kubectl: PathBuf,
}

impl Programs {
    /// Finds each program on PATH or else in the cache, which it fills if need be, with progress on standard error.
    /// Any number of processes may call this at once: one installs and the others wait.
    pub async fn locate() -> anyhow::Result<Self> {
        if let Some(programs) = Self::find(None) {
            return Ok(programs);
        }
        let cache = cache_dir()?;
        let prefix = cache.join(format!("kubernetes-{KUBERNETES_MINOR}"));
        let cached = || Self::find(Some(&prefix.join("bin"))).filter(|_| prefix.join(COMPLETE).exists());
        if let Some(programs) = cached() {
            return Ok(programs);
        }

        let _lock = lock(&cache).await.with_context(|| format!("locking the cache {}", cache.display()))?;
        if cached().is_none() {
            install::install(&prefix).await.with_context(|| {
                let names = KUBERNETES_PROGRAMS.join(", ");
                format!("could not install the control plane; put etcd, {names} on PATH yourself")
            })?;
            fs::write(prefix.join(COMPLETE), "").with_context(|| format!("writing to {}", prefix.display()))?;
        }
        cached().with_context(|| format!("the installation in {} lacks a program", prefix.display()))
    }

    fn find(fallback: Option<&Path>) -> Option<Self> {
        let find = |name| on_path(name).or_else(|| executable(fallback?.join(name)));
        Some(Self {
            etcd: find("etcd")?,
            kube_apiserver: find("kube-apiserver")?,
            kube_controller_manager: find("kube-controller-manager")?,
            kube_scheduler: find("kube-scheduler")?,
            kubectl: find("kubectl")?,
        })
    }
}

/// Where Tenon keeps what it installs.
pub fn cache_dir() -> anyhow::Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = variable("TENON_CACHE_DIR")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("tenon")))
        .or_else(|| Some(env::home_dir()?.join(".cache/tenon")))
        .context("there is no home folder to keep the control plane's programs in; set TENON_CACHE_DIR")?;
    Ok(path::absolute(dir)?)
}

async fn lock(cache: &Path) -> anyhow::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::Error(error)) => return Err(error.into()),
            Err(fs::TryLockError::WouldBlock) => {}
        }
        if !std::mem::replace(&mut announced, true) {
            eprintln!("Waiting for another process to install the control plane");
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
