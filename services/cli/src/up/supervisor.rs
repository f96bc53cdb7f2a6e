//! Runs the services as children, and starts again any that ends.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use super::Args;
use crate::free_port;
use crate::process::Process;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const STOP_GRACE: Duration = Duration::from_secs(6);
/// How a service exits when it refuses its flags or variables, which no restart mends.
const USAGE_ERROR: i32 = 2;

#[derive(Clone)]
pub(super) enum Logs {
    PassThrough,
    Folder(PathBuf),
}

#[derive(Default)]
pub(super) struct Supervisor {
    services: Vec<Supervised>,
}

struct Supervised {
    launch: Launch,
    process: Process,
    started: Instant,
    pause: Duration,
    restart_at: Option<Instant>,
}

struct Launch {
    program: PathBuf,
    name: &'static str,
    flags: Vec<OsString>,
    logs: Logs,
}

impl Launch {
    fn spawn(&self) -> anyhow::Result<Process> {
        let mut command = Command::new(&self.program);
        command.args(["serve", self.name]).args(&self.flags);
        match &self.logs {
            Logs::PassThrough => Process::spawn_attached(self.name, command),
            Logs::Folder(dir) => Process::spawn(self.name, command, &dir.join(format!("{}.log", self.name))),
        }
    }
}

impl Supervisor {
    pub(super) fn start(&mut self, args: &Args, kubeconfig: &Path, logs: Logs) -> anyhow::Result<()> {
        let address = || free_port().map(|port| OsString::from(format!("127.0.0.1:{port}")));
        let (provider, state) = (address()?, address()?);
        let mut provider_flags = vec!["--kubeconfig".into(), kubeconfig.into()];
        if let Some(file) = &args.instance_types {
            provider_flags.extend(["--instance-types".into(), file.into()]);
        }
        if args.external_kwok {
            provider_flags.push("--external-kwok".into());
        }
        let state_flags = vec!["--kubeconfig".into(), kubeconfig.into(), "--provider".into(), provider.clone()];
        let scheduler_flags = vec!["--cluster-state".into(), state.clone(), "--provider".into(), provider.clone()];

        let program = std::env::current_exe().context("finding this program")?;
        for (name, listen, mut flags) in [
            ("provider-kwok", provider, provider_flags),
            ("cluster-state", state, state_flags),
            ("scheduler", address()?, scheduler_flags),
        ] {
            flags.extend(["--listen".into(), listen, "--metrics-listen".into(), address()?]);
            let launch = Launch { program: program.clone(), name, flags, logs: logs.clone() };
            let process = launch.spawn()?;
            self.services.push(Supervised {
                launch,
                process,
                started: Instant::now(),
                pause: FIRST_PAUSE,
                restart_at: None,
            });
        }
        Ok(())
    }

    /// Sleeps until a child ends, so it costs nothing meanwhile.
    pub(super) async fn keep_alive(&mut self, report: impl Fn(&str)) -> anyhow::Result<Infallible> {
        let mut exits = signal(SignalKind::child())?;
        loop {
            for service in &mut self.services {
                service.tend(&report)?;
            }
            let next_restart = self.services.iter().filter_map(|service| service.restart_at).min();
            tokio::select! {
                _ = exits.recv() => {}
                () = sleep_until(next_restart.unwrap_or_else(Instant::now)), if next_restart.is_some() => {}
            }
        }
    }

    pub(super) async fn stop(&mut self) {
        futures::future::join_all(self.services.iter_mut().map(|service| service.process.terminate(STOP_GRACE))).await;
    }
}

impl Supervised {
    fn tend(&mut self, report: impl Fn(&str)) -> anyhow::Result<()> {
        let (name, now) = (self.launch.name, Instant::now());
        if self.restart_at.take_if(|at| *at <= now).is_some() {
            self.process = self.launch.spawn()?;
            self.started = now;
        } else if let Some(status) = self.process.exit_status().filter(|_| self.restart_at.is_none()) {
            if status.code() == Some(USAGE_ERROR) {
                bail!("{name} refused its settings\n{}", self.process.log_tail());
            }
            let was_stable = now - self.started > LONGEST_PAUSE;
            self.pause = if was_stable { FIRST_PAUSE } else { LONGEST_PAUSE.min(self.pause * 2) };
            self.restart_at = Some(now + self.pause);
            report(&format!("{name} ended ({status}); starting it again in {:?}", self.pause));
        }
        Ok(())
    }
}
