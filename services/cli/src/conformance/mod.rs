//! `tenon conformance`: plays the core against a provider, and names each rule of the contract that it breaks.

mod class;
mod launching;
mod optional;
mod provider;
mod reading;
mod score;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tenon_proto::provider::v1::Capability;
use tenon_rpc::{Channel, TlsArgs};

use self::class::Class;
pub(crate) use self::class::{placeholder_cluster, status_of};
use self::launching::Launcher;
use self::provider::Provider;
use self::reading::Pick;
use self::score::Score;
use crate::BadInput;
use crate::manifest::{self, Document, Notes};
use crate::text::{count, dollars, tell};

/// Three by CreateInstance, and two in a batch.
const MOST_MACHINES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The provider, as host:port. With several replicas, separated by commas, calls go to each in turn
    #[arg(value_delimiter = ',', required = true, num_args = 1)]
    endpoint: Vec<String>,

    /// The node class to launch from, which is used under a name of its own [default: one with an empty spec]
    #[arg(long, value_name = "FILE")]
    node_class: Option<PathBuf>,

    /// Launch machines without asking
    #[arg(short, long)]
    yes: bool,

    /// Check only the rules that launch nothing
    #[arg(long, conflicts_with = "yes")]
    no_launch: bool,

    /// How long the cloud may take over any one step, such as showing a machine or ending it
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = tenon_model::duration::parse)]
    patience: Duration,

    /// What the provider is told that the cluster runs
    #[arg(long, value_name = "VERSION", default_value = "v1.34.3")]
    kubernetes_version: String,

    #[command(flatten)]
    tls: TlsArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let manifest = args.node_class.as_ref().map(read_class).transpose().map_err(BadInput::new)?;
    let replicas: Vec<_> =
        args.endpoint.iter().map(|it| it.trim_start_matches("http://").trim_end_matches('/').into()).collect();
    let channel = Channel::open(&replicas, &args.tls).map_err(BadInput::new)?;
    let provider = Provider::new(channel, args.patience)?;
    let mut score = Score::new(&provider);

    let rule = "The handshake is complete, and the same each time";
    let Some(handshake) = score.rule("handshake", rule, reading::handshake(&provider)).await else {
        return score.verdict();
    };
    score.capabilities = handshake.capabilities().collect();
    let mut class = Class::new(&handshake, manifest, &args.kubernetes_version).map_err(BadInput::new)?;

    let mut declined = false;
    if let Some((pick, others)) = free_rules(&provider, &mut class, &mut score).await.filter(|_| !args.no_launch) {
        declined = !consents(&provider, &pick, others, args.yes).await;
        if !declined {
            let launcher = Launcher::new(&provider, &class, pick);
            paid_rules(&launcher, others, &mut score).await;
            score.always("clean-up", "Whatever was launched can be deleted", launcher.clean_up()).await;
        }
    }
    if score.capabilities.contains(&Capability::FinalizeNodeClass) {
        score.always("finalize", "A class can be finalized, twice", optional::finalize(&provider, &class)).await;
    }
    score.verdict()?;
    ensure!(
        !declined,
        BadInput::new(anyhow!("the rules that launch machines were not checked: give --yes or --no-launch"))
    );
    Ok(())
}

/// Returns what to launch, and how many machines the provider has already.
async fn free_rules(provider: &Provider, class: &mut Class, score: &mut Score<'_>) -> Option<(Pick, usize)> {
    let rule = "A list is well-formed, and its last message says that it is complete";
    let listed = score.rule("list", rule, provider.list()).await;
    let rule = "A preview has a Ready condition, and lacks no right";
    score.optional(Capability::PreviewNodeClass, "preview", rule, optional::preview(provider, class)).await;
    score.rule("resolve", "The node class becomes Ready", class.resolve(provider)).await?;
    let rule = "The catalogue is well-formed, and its revision stands for its content";
    let mut catalog = score.rule("catalog", rule, reading::catalog(provider, class)).await?;
    let rule = "Prices fit their catalogue, and are refused for another";
    score.optional(Capability::Prices, "prices", rule, optional::prices(provider, class, &mut catalog)).await;
    let rule = "Get and Delete say `gone` of what never was, and do not fail";
    score.rule("absent", rule, reading::absent(provider)).await;
    let pick = score.rule("offering", "Some offering is available", async { Pick::cheapest(&catalog) }).await?;
    Some((pick, listed?.len()))
}

async fn paid_rules(it: &Launcher<'_>, others: usize, score: &mut Score<'_>) {
    let rule = "A create that nothing meets fails with a typed Failure, and launches nothing";
    score.rule("typed-error", rule, it.impossible()).await;
    score.rule("closed-offerings", "A closed offering is not launched", it.closed()).await;
    let Some(first) = score.rule("create", "A create returns a machine that meets its claim", it.first()).await else {
        return;
    };
    score.rule("repeated-create", "A repeated create returns the same machine", it.repeated(&first)).await;
    score.rule("concurrent-create", "Concurrent creates for one claim buy one machine", it.concurrent()).await;
    let rule = "After a lost reply, a repeat and the claim's UID lead to one machine";
    score.rule("lost-reply", rule, it.lost_reply(&first)).await;
    let rule = "A batch gives each claim one machine, and the same when repeated";
    score.optional(Capability::Batch, "batch", rule, optional::batch(it)).await;
    score.rule("get", "Get finds a machine by its provider ID, and by its claim", it.found()).await;
    score.rule("complete-list", "A complete list has every machine, and one for each claim", it.listed()).await;
    score.optional(Capability::Drift, "drift", "A new machine has not drifted", optional::drift(it, &first)).await;
    let rule = "A machine can be registered, twice";
    score.optional(Capability::Register, "register", rule, optional::register(it, &first)).await;
    if others == 0 {
        let rule = "The stream of events opens at once";
        score.optional(Capability::Events, "events", rule, optional::events(it.provider)).await;
        score.optional(Capability::Sweep, "sweep", "A sweep spares what is in use", optional::sweep(it)).await;
    } else {
        score.skip("events, sweep", "They would touch what belongs to the provider's other machines");
    }
    score
        .rule("delete", "Delete ends a machine, by its provider ID or by its claim, and can be repeated", it.deleted())
        .await;
}

fn read_class(file: &PathBuf) -> anyhow::Result<Document> {
    let mut documents = manifest::read(std::slice::from_ref(file), None, &mut Notes::default())?;
    let found = count(documents.len(), "object");
    let only = documents.pop().filter(|_| documents.is_empty());
    only.with_context(|| format!("{} has {found}, and must have one node class", file.display()))
}

async fn consents(provider: &Provider, pick: &Pick, others: usize, yes: bool) -> bool {
    tell(&format!(
        "\nwarning: the other rules launch up to {MOST_MACHINES} machines of type {} ({}), which cost up to {} an hour \
         each, and then delete them. A broken provider may launch more.",
        pick.instance_type,
        pick.capacity_type,
        dollars(pick.price, 3)
    ));
    if others > 0 {
        tell(&format!(
            "warning: the provider already has {}. Use one that serves no cluster.",
            count(others, "machine")
        ));
    }
    if yes || !std::io::stdin().is_terminal() {
        return yes;
    }
    tell("Launch them? [y/N]");
    // A thread of its own, since the runtime would wait for a blocked read at exit.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| sender.send(std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()));
    tokio::select! {
        answer = answer => answer.is_ok_and(|it| ["y", "yes"].contains(&it.trim().to_lowercase().as_str())),
        () = provider.interruption() => false,
    }
}
