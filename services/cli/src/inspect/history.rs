//! `tenon history`: launches and disruptions, in the order in which they happened.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tenon_k8s::records::{Entry, Step};
use tenon_model::duration;

use super::Common;
use super::records::{Part, Records};
use super::style::{Cell, Page, Tone, clock};
use crate::text::{self, HOURS_A_MONTH, count, dollars, rounded};

const DEFAULT_TAIL: usize = 100;
/// Enough to tell traces apart, and to find the rest in the JSON.
const SHORT_TRACE: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this NodeClaim or Node, with what it replaced and what replaced it; or only this NodePool or trace
    name: Option<String>,

    /// Only what is newer than this, such as 30m, 2h or 7d
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    since: Option<Duration>,

    /// Only the last so many [default: 100 in a terminal, or else all]
    #[arg(long, value_name = "COUNT")]
    tail: Option<usize>,

    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.common.client().await?;
    let records = Records::read(&client, args.common.tenon_namespace.as_deref(), Part::History).await?;
    records.notes.iter().for_each(|note| text::tell(&format!("note: {note}")));
    let now = Timestamp::now();
    let mut entries = match &args.name {
        Some(name) => about(&records.history, name.rsplit('/').next().unwrap_or(name)),
        None => records.history,
    };
    entries.retain(|entry| args.since.is_none_or(|since| duration::between(entry.time, now) <= since));
    let last = |count: Option<usize>| &entries[entries.len().saturating_sub(count.unwrap_or(usize::MAX))..];
    let savings = Savings::of(&entries);
    args.common.print(&json!({"history": last(args.tail), "savings": savings}), |page| {
        let shown = last(args.tail.or(page.width.map(|_| DEFAULT_TAIL)));
        if entries.is_empty() {
            let filtered = args.name.is_some() || args.since.is_some();
            return page.line(&[(
                Tone::Plain,
                if filtered { "Nothing on record matches." } else { "Nothing is on record yet." },
            )]);
        }
        write(page, "", shown, now);
        if shown.len() < entries.len() && args.tail.is_none() {
            let earlier = count(entries.len() - shown.len(), "earlier step");
            page.line(&[(Tone::Faint, &format!("--tail {} adds {earlier}", entries.len()))]);
        }
        savings.write(page);
    })
}

/// What the moves that were completed took off the bill, in dollars an hour.
#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Savings<'a> {
    per_hour: f64,
    by_node_pool: BTreeMap<&'a str, f64>,
    by_move: BTreeMap<&'a str, f64>,
}

impl<'a> Savings<'a> {
    fn of(entries: &'a [Entry]) -> Self {
        let mut all = Self::default();
        for entry in entries.iter().filter(|entry| entry.event == Step::Deleted) {
            let Some(saving) = entry.saving_per_hour else { continue };
            let (pool, id) = (all.by_node_pool.entry(&entry.node_pool), all.by_move.entry(&entry.move_id));
            for sum in [&mut all.per_hour, pool.or_default(), id.or_default()] {
                *sum = rounded(*sum + saving);
            }
        }
        all
    }

    fn write(&self, page: &mut Page) {
        if !self.by_move.is_empty() {
            let monthly = dollars(self.per_hour * HOURS_A_MONTH, 0);
            page.heading(&format!(
                "{}: {}, or {monthly} a month",
                count(self.by_move.len(), "move"),
                effect(self.per_hour)
            ));
            let row =
                |(pool, saving): (&&str, &f64)| vec![(Tone::Plain, (*pool).to_owned()), (Tone::Plain, effect(*saving))];
            page.table("  ", &Vec::from_iter(self.by_node_pool.iter().map(row)));
        }
    }
}

fn effect(saving: f64) -> String {
    format!("{} {} an hour", if saving < 0.0 { "added" } else { "saved" }, dollars(saving, 3))
}

pub(super) fn about(history: &[Entry], name: &str) -> Vec<Entry> {
    let named = history.iter().filter(|entry| entry.node_claim == name || entry.node == name);
    let claims: HashSet<_> =
        named.flat_map(|it| it.related.iter().map(|other| &**other).chain([&*it.node_claim])).collect();
    let traced = |entry: &Entry| name.len() >= SHORT_TRACE && entry.trace_id.starts_with(name);
    let wanted = |entry: &&Entry| claims.contains(&*entry.node_claim) || entry.node_pool == name || traced(entry);
    history.iter().filter(wanted).cloned().collect()
}

pub(super) fn write(page: &mut Page, indent: &str, entries: &[Entry], now: Timestamp) {
    let header = ["TIME", "EVENT", "NODECLAIM", "TYPE", "ZONE", "CAPACITY", "$/HOUR", "TRACE", "REASON"];
    let mut rows = vec![header.map(|title| (Tone::Faint, title.to_owned())).to_vec()];
    rows.extend(entries.iter().map(|entry| row(entry, now, page.width.is_some())));
    for column in 0..header.len() {
        if rows[1..].iter().all(|row| row[column].1.is_empty()) {
            rows[0][column].1.clear();
        }
    }
    page.narrow(&mut rows, &[4, 5, 7, 3], 44);
    page.table(indent, &rows);
}

fn row(entry: &Entry, now: Timestamp, short: bool) -> Vec<Cell> {
    let (tone, sign, relation) = match entry.event {
        Step::Launched => (Tone::Coming, "+", "replaces"),
        Step::Ready => (Tone::Good, "", "replaces"),
        Step::Disrupting => (Tone::Going, "", "to be replaced by"),
        Step::Draining => (Tone::Going, "", "replaced by"),
        Step::Deleted => (Tone::Going, "", ""),
        Step::Terminated => (Tone::Faint, "-", ""),
        Step::Warning => (Tone::Bad, "", ""),
        Step::Other => (Tone::Plain, "", ""),
    };
    let related =
        (!relation.is_empty() && !entry.related.is_empty()).then(|| format!("{relation} {}", entry.related.join(", ")));
    let saving = entry.saving_per_hour.filter(|it| entry.event == Step::Deleted && it.abs() >= 0.0005).map(effect);
    let details: Vec<_> =
        related.into_iter().chain(saving).chain(Some(entry.message.clone()).filter(|it| !it.is_empty())).collect();
    let reason = match (entry.event, entry.reason.as_str()) {
        (Step::Deleted, "") => "not by Tenon".to_owned(),
        (Step::Ready, _) | (_, "") => details.join("; "),
        (_, reason) if details.is_empty() => reason.to_owned(),
        (_, reason) => format!("{reason}: {}", details.join("; ")),
    };
    // The bill changes at these two steps only, so they carry a sign.
    let price = entry.price_per_hour.map(|price| format!("{:>6}", format!("{sign}{}", &dollars(price, 3)[1..])));
    let trace = entry.trace_id.chars().take(if short { SHORT_TRACE } else { usize::MAX });
    vec![
        (Tone::Faint, clock(entry.time, now)),
        (tone, format!("{:?}", entry.event)),
        (Tone::Plain, entry.node_claim.clone()),
        (Tone::Plain, entry.instance_type.clone()),
        (Tone::Plain, entry.zone.clone()),
        (Tone::Plain, entry.capacity_type.clone()),
        (if sign.is_empty() { Tone::Faint } else { Tone::Plain }, price.unwrap_or_default()),
        (Tone::Faint, trace.collect()),
        (Tone::Plain, reason),
    ]
}
