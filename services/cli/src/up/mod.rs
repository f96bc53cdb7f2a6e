//! `tenon up`: the three services as separate processes, on a given cluster or on a local one with a demonstration.

mod demo;
mod display;
mod supervisor;

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tenon_k8s::client::KubeArgs;
use tokio::signal::unix::{SignalKind, signal};

use self::supervisor::{Logs, Supervisor};
use crate::control_plane::{ControlPlane, Options, Programs};
use crate::text::tell;
use crate::{BadInput, install_missing_crds};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use this cluster: install the CRDs that it lacks and apply nothing else [default: start a local one]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The catalogue: a CSV table of EC2's types, or JSON in the format of Karpenter's KWOK provider [default: that provider's 144 types]
    #[arg(long, value_name = "FILE")]
    instance_types: Option<PathBuf>,

    /// A kwok controller plays the kubelets; leave the built-in simulation off
    #[arg(long)]
    external_kwok: bool,

    /// Start the local cluster and the demonstration, and write DIR/tenon.kubeconfig for services that you run yourself
    #[arg(long, value_name = "DIR", conflicts_with_all = ["kubeconfig", "external_kwok"])]
    cluster_only: Option<PathBuf>,
}

/// What has been started so far. It lives outside the work that a signal cancels, so that it can be stopped in order.
#[derive(Default)]
struct Running {
    services: Supervisor,
    control_plane: Option<ControlPlane>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut running = Running::default();
    let work = async {
        match &args.kubeconfig {
            Some(kubeconfig) => on_cluster(&args, kubeconfig, &mut running).await,
            None => demonstrate(&args, &mut running).await,
        }
    };
    let result = tokio::select! {
        result = work => result.map(|never| match never {}),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    // A second Ctrl-C skips the wait: dropping kills.
    tokio::select! {
        () = running.services.stop() => {}
        _ = interrupt.recv() => {}
    }
    drop(running);
    result.inspect(|()| tell("Stopped."))
}

fn catalog(args: &Args) -> Result<tenon_model::Catalog, BadInput> {
    use tenon_provider_kwok::catalog;
    args.instance_types.as_deref().map_or_else(|| Ok(catalog::default()), catalog::load).map_err(BadInput::new)
}

async fn on_cluster(args: &Args, kubeconfig: &Path, running: &mut Running) -> anyhow::Result<Infallible> {
    // A bad file should stop the command here, not crash the provider again and again.
    catalog(args)?;
    install_missing_crds(&KubeArgs::for_file(kubeconfig).client().await.map_err(BadInput::new)?).await?;
    running.services.start(args, kubeconfig, Logs::PassThrough)?;
    running.services.keep_alive(tell).await
}

async fn demonstrate(args: &Args, running: &mut Running) -> anyhow::Result<Infallible> {
    let catalog = catalog(args)?;
    let programs = Programs::locate().await?;
    let screen = display::Screen::new();
    screen.say("Starting a local Kubernetes control plane");
    let plane = ControlPlane::start(&programs, Options::default()).await.context("starting the control plane")?;
    let plane = running.control_plane.insert(plane);
    let client = KubeArgs::for_file(plane.kubeconfig()).client().await?;
    install_missing_crds(&client).await?;

    if let Some(dir) = &args.cluster_only {
        share_kubeconfig(plane, dir).with_context(|| format!("writing to {} (--cluster-only)", dir.display()))?;
    } else {
        screen.say("Starting the scheduler, cluster-state and the KWOK provider");
        running.services.start(args, plane.autoscaler_kubeconfig(), Logs::Folder(plane.dir().to_owned()))?;
    }
    let kubectl = kubectl_command(&programs.kubectl);
    screen.say(&format!(
        "\nTo look for yourself, in another terminal:\n  export KUBECONFIG={}\n  {kubectl} get nodepools,nodeclaims,nodes,pods\nLogs are in {}. Ctrl-C stops everything.",
        plane.kubeconfig().display(),
        plane.dir().display(),
    ));

    let control_plane_fails = async {
        let mut exits = signal(SignalKind::child())?;
        loop {
            plane.ensure_running()?;
            exits.recv().await;
        }
    };
    tokio::select! {
        result = running.services.keep_alive(|message| screen.say(message)) => result,
        result = demo::run(client, &catalog, &screen, &kubectl) => result,
        result = control_plane_fails => result,
    }
}

/// The file appears whole, and only its owner can read it.
fn share_kubeconfig(plane: &ControlPlane, dir: &Path) -> std::io::Result<()> {
    let file = tempfile::NamedTempFile::new_in(dir)?;
    std::fs::write(&file, std::fs::read(plane.autoscaler_kubeconfig())?)?;
    file.persist(dir.join("tenon.kubeconfig"))?;
    Ok(())
}

/// The bare name where the user's shell will find it.
fn kubectl_command(kubectl: &Path) -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).any(|dir| kubectl.parent() == Some(&dir));
    if on_path { "kubectl".into() } else { kubectl.display().to_string() }
}
