//! `tenon top`: the nodes and the pending pods, live.

mod overview;
mod screen;

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use futures::stream::{BoxStream, SelectAll};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceSlice};
use kube::Client;
use kube::runtime::watcher::Config;
use ratatui::crossterm::event::{self, Event};
use tenon_k8s::crds::{NodeClaim, ProvisioningRequest};
use tenon_model::Cluster;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use self::overview::{Order, Overview};
use self::screen::Screen;
use super::objects::{Update, every, follow, is_readable};
use super::prices::Prices;
use super::records::{Part, Records};
use super::{Common, Format, object_name};
use crate::input::catalog::Source;
use crate::text;

const FRAME: Duration = Duration::from_millis(500);
const REREAD: Duration = Duration::from_secs(3);
/// Longer than the pause between a watch's attempts.
const ERROR_SHOWN: Duration = Duration::from_secs(40);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this NodePool's nodes
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    nodepool: Option<String>,

    /// The order of the nodes
    #[arg(long, value_enum, default_value = "state")]
    sort: Order,

    /// Print once and exit, as it also does with -o json or into a pipe
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    source: Source,
}

type Updates = SelectAll<BoxStream<'static, anyhow::Result<Update>>>;

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.common.client().await?;
    let mut updates = futures::stream::select_all([
        follow(every::<NodeClaim>(&client), Config::default()),
        follow(every::<Node>(&client), Config::default()),
        follow(every::<Pod>(&client), Config::default().fields("status.phase!=Succeeded,status.phase!=Failed")),
    ]);
    if is_readable::<ResourceSlice>(&client).await && is_readable::<ResourceClaim>(&client).await {
        updates.push(follow(every::<ResourceSlice>(&client), Config::default()));
        updates.push(follow(every::<ResourceClaim>(&client), Config::default()));
    }
    if is_readable::<ProvisioningRequest>(&client).await {
        updates.push(follow(every::<ProvisioningRequest>(&client), Config::default()));
    }
    let (mut cluster, mut listed) = (Cluster::default(), HashSet::new());
    while listed.len() < updates.len()
        && let Some(update) = updates.try_next().await?
    {
        if let Update::Listed(kind, _) = &update {
            listed.insert(*kind);
        }
        update.apply(&mut cluster);
    }
    let records = Records::or_note(&client, args.common.tenon_namespace.as_deref(), Part::Reasons).await;

    let prices = Prices::read(&client, args.common.tenon_namespace.as_deref(), &args.source).await?;
    let interactive = std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
    if args.once || args.common.output == Format::Json || !interactive {
        let mut overview = Overview::new(&cluster, &records, &prices, args.nodepool.as_deref());
        overview.sort(args.sort);
        return args.common.print(&overview, |page| overview.write(page, Timestamp::now()));
    }
    let shown = show(&args, &client, updates, cluster, records, prices).await;
    // With the terminal gone there is nothing to restore, and nobody to tell.
    let _ = ratatui::try_restore();
    shown
}

async fn show(
    args: &Args,
    client: &Client,
    mut updates: Updates,
    mut cluster: Cluster,
    mut records: Records,
    prices: Prices,
) -> anyhow::Result<()> {
    let (mut terminated, mut interrupted) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut terminal = ratatui::try_init()?;
    let mut input = input();
    let reread = || async {
        sleep(REREAD).await;
        Records::or_note(client, args.common.tenon_namespace.as_deref(), Part::Reasons).await
    };
    let mut rereading = Box::pin(reread());
    let mut frames = interval(FRAME);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut screen, mut changed, mut broken) = (Screen::new(args.sort), true, None);
    loop {
        tokio::select! {
            Some(update) = updates.next() => {
                match update {
                    Ok(update) => update.apply(&mut cluster),
                    Err(error) => broken = Some((Instant::now(), text::causes(&error))),
                }
                changed = true;
                continue;
            }
            read = &mut rereading => {
                (records, changed) = (read, true);
                rereading.set(reread());
                continue;
            }
            _ = frames.tick() => {
                if std::mem::take(&mut changed) {
                    let mut overview = Overview::new(&cluster, &records, &prices, args.nodepool.as_deref());
                    broken.take_if(|(since, _)| since.elapsed() > ERROR_SHOWN);
                    overview.notes.extend(broken.iter().map(|(_, error)| format!("This may be out of date: {error}")));
                    screen.show(overview);
                }
            }
            event = input.recv() => match event {
                Some(Event::Key(key)) if screen.press(key).is_break() => return Ok(()),
                Some(_) => {}
                None => return Ok(()),
            },
            _ = terminated.recv() => return Ok(()),
            _ = interrupted.recv() => return Ok(()),
        }
        terminal.draw(|frame| screen.draw(frame, Timestamp::now()))?;
    }
}

/// Keys, and changes of the terminal's size.
fn input() -> mpsc::Receiver<Event> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {});
    receiver
}
