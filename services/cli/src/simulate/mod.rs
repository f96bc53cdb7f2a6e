//! `tenon simulate`: the user's workloads and their demand, through the simulator.

mod demand;
mod progress;
mod report;
mod scenario;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tenon_simulator::{Period, Scenario};

use self::demand::Demand;
use self::progress::Progress;
use self::report::{Outcome, Report};
use crate::input::{self, Objects};
use crate::manifest::{Document, Notes};
use crate::text::{self, ReportFormat};
use crate::{BadInput, html};

const WEEK: u64 = 7 * 24 * 3600;
const LONGEST: u64 = 366 * 24 * 3600;
/// About one for each point across a chart.
const SAMPLES: u64 = 672;
/// In seconds, for a week. Most of the work is searches that find nothing.
const SEARCH_PAUSE: u64 = 180;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Replicas over time: a CSV with time, workload and replicas, or the JSON of a Prometheus range query
    #[arg(long, value_name = "FILE")]
    demand: Option<PathBuf>,

    /// How long to simulate, such as 12h or 7d [default: until the demand's last time, or else a week]
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    duration: Option<Duration>,

    /// Simulate again with these objects applied, such as another pool. Repeat the flag for each alternative
    #[arg(long, value_name = "PATH")]
    compare: Vec<PathBuf>,

    /// How long a machine takes from its launch until it joins
    #[arg(long, value_name = "DURATION", default_value = "45s", value_parser = text::duration)]
    boot_time: Duration,

    /// Decides each delay and each tie, so the same seed gives the same result
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    input: input::Args,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (input, mut notes) = (&args.input, Notes::default());
    let read = |path: &PathBuf| Demand::read(path).with_context(|| format!("reading demand from {}", path.display()));
    let demand = args.demand.as_ref().map(read).transpose().map_err(BadInput::new)?.unwrap_or_default();
    let end = args.duration.map_or(Some(demand.end()).filter(|it| *it > 0).unwrap_or(WEEK), |it| it.as_secs());
    if !(1..=LONGEST).contains(&end) || args.compare.len() >= html::COLOURS {
        let most = html::COLOURS - 1;
        return Err(BadInput(anyhow!(
            "a simulation lasts from 1s to 366d (--duration), with at most {most} --compare"
        ))
        .into());
    }
    let base = Objects::read(&input.files, input.kubeconfig.as_ref(), &input.source, &mut notes).await?;
    let mut variants = vec![("as given".to_owned(), base.clone())];
    for path in &args.compare {
        let (name, mut objects) = (path.display().to_string(), base.clone());
        let other = Objects::read(std::slice::from_ref(path), None, &input.source, &mut notes).await?;
        apply(&mut objects.documents, other.documents, &name, &mut notes);
        variants.push((name, objects));
    }
    let mut scenarios = Vec::new();
    for (name, objects) in variants {
        let loaded = objects.load(&input.source, &input.settings, &mut notes).await?;
        loaded.ensure_catalogs()?;
        let scenario = scenario::of(&loaded, &demand, args.boot_time, &mut notes).map_err(BadInput::new)?;
        scenarios.push((name, Scenario { search_pause: end.min(WEEK) * SEARCH_PAUSE / WEEK, ..scenario }));
    }

    let (period, progress) =
        (Period { start: 0, end, sample_every: end.div_ceil(SAMPLES) }, &Progress::new(scenarios.len()));
    let outcomes = std::thread::scope(|scope| {
        let runs = Vec::from_iter(scenarios.iter().enumerate().map(|(index, (name, scenario))| {
            scope.spawn(move || {
                (name, tenon_simulator::bill(scenario, period, args.seed, |share| progress.set(index, share)))
            })
        }));
        let outcomes =
            runs.into_iter().map(|run| run.join().map(|(name, bill)| Outcome::new(name, bill, period, &mut notes)));
        outcomes.collect::<Result<Vec<_>, _>>().map_err(|_| anyhow!("the simulator failed"))
    })?;
    progress.finish();
    notes.tell();
    let report = Report::new(&outcomes, &notes);
    text::print(&match args.output {
        ReportFormat::Table => report.table(),
        ReportFormat::Json => serde_json::to_string_pretty(&report)? + "\n",
        ReportFormat::Html => report.page(),
    })
}

/// Each object replaces that of its name. Pools whose names are all new replace all others.
fn apply(documents: &mut Vec<Document>, others: Vec<Document>, source: &str, notes: &mut Notes) {
    let is_pool = |it: &&Document| it.kind() == "NodePool";
    let names: Vec<_> = others.iter().filter(is_pool).map(Document::name).collect();
    let are_new = !names.is_empty() && !documents.iter().filter(is_pool).any(|it| names.contains(&it.name()));
    if are_new {
        notes.add(format!("{source}: its pools have new names, so they take the place of all others"));
    }
    documents.retain(|it| !(is_pool(&it) && (are_new || names.contains(&it.name()))));
    documents.extend(others);
}
