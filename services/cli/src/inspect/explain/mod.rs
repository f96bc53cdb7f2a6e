//! `tenon explain`: why an object is as it is, what blocks it, and what would change that.

mod advice;
mod facts;
mod node;
mod pod;
mod pool;
mod request;
mod setting;
mod standby;

use anyhow::{Context, anyhow};
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;
use tenon_k8s::records::Entry;
use tenon_model::duration::between;
use tenon_model::{Cause, MEMORY, quantity};

use self::facts::{Facts, Happening};
use super::style::{Page, Tone, age, with_local_times};
use super::{Common, history, object_name};
use crate::BadInput;
use crate::input::catalog::Source;

const MOST_POINTS: usize = 12;
const MOST_STEPS: usize = 12;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// pod, node, nodeclaim, nodepool, nodeoverlay, capacitybuffer or provisioningrequest; or KIND/NAME, as events put it
    kind: String,

    /// Its name; for a pod, a buffer or a request, also NAMESPACE/NAME
    name: Option<String>,

    /// The namespace of a pod, a buffer or a request [default: the kubeconfig's]
    #[arg(short, long, value_parser = object_name)]
    namespace: Option<String>,

    #[command(flatten)]
    common: Common,

    #[command(flatten)]
    source: Source,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, ValueEnum)]
#[value(rename_all = "lower")]
enum Subject {
    #[default]
    #[value(aliases = ["pods", "po"])]
    Pod,
    #[value(aliases = ["nodes", "no"])]
    Node,
    #[value(alias = "nodeclaims")]
    NodeClaim,
    #[value(alias = "nodepools")]
    NodePool,
    #[value(aliases = ["nodeoverlays", "overlays"])]
    NodeOverlay,
    #[value(aliases = ["capacitybuffers", "cb"])]
    CapacityBuffer,
    #[value(aliases = ["provisioningrequests", "provreq"])]
    ProvisioningRequest,
}

impl Subject {
    fn is_namespaced(self) -> bool {
        matches!(self, Self::Pod | Self::CapacityBuffer | Self::ProvisioningRequest)
    }
}

#[derive(Default, Serialize)]
struct Explanation {
    kind: Subject,
    name: String,
    state: String,
    #[serde(skip)]
    tone: Tone,
    since: Option<Timestamp>,
    why: Vec<String>,
    blockers: Vec<String>,
    causes: Vec<Cause>,
    remedies: Vec<String>,
    #[serde(serialize_with = "as_map")]
    details: Vec<(&'static str, String)>,
    history: Vec<Entry>,
    events: Vec<Happening>,
    notes: Vec<String>,
}

fn as_map<S: serde::Serializer>(pairs: &[(&'static str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (kind, namespace, name) = target(&args).map_err(BadInput::new)?;
    let client = args.common.client().await?;
    let namespace = namespace.as_deref().unwrap_or(client.default_namespace());
    let key = if kind.is_namespaced() { format!("{namespace}/{name}") } else { name };
    let facts = Facts::gather(&client, args.common.tenon_namespace.as_deref(), &args.source, kind, &key).await?;
    let explanation = explain(facts, kind, &key).map_err(BadInput::new)?;
    args.common.print(&explanation, |page| explanation.write(page, Timestamp::now()))
}

fn target(args: &Args) -> anyhow::Result<(Subject, Option<String>, String)> {
    let (kind, name) = match &args.name {
        Some(name) => (args.kind.as_str(), name.as_str()),
        None => args.kind.split_once('/').context("give a kind and a name, as in: tenon explain pod web-0")?,
    };
    let kind = Subject::from_str(kind, true).map_err(|_| {
        anyhow!("{kind:?} is not pod, node, nodeclaim, nodepool, nodeoverlay, capacitybuffer or provisioningrequest")
    })?;
    match name.split_once('/').filter(|_| kind.is_namespaced()) {
        Some((namespace, name)) => Ok((kind, Some(object_name(namespace)?), object_name(name)?)),
        None => Ok((kind, args.namespace.clone(), object_name(name)?)),
    }
}

fn explain(facts: Facts, kind: Subject, key: &str) -> anyhow::Result<Explanation> {
    let explained = match kind {
        Subject::Pod => pod::explain(&facts, key),
        Subject::Node | Subject::NodeClaim => node::explain(&facts, key),
        Subject::NodePool => pool::explain(&facts, key),
        Subject::NodeOverlay => setting::overlay(&facts, key),
        Subject::CapacityBuffer => setting::buffer(&facts, key),
        Subject::ProvisioningRequest => request::explain(&facts, key),
    };
    let mut it = explained.ok_or_else(|| facts.missing(kind, key))?;
    for remedy in it.causes.iter().filter_map(|cause| advice::remedy(cause.code)) {
        if !it.remedies.iter().any(|known| known == remedy) {
            it.remedies.push(remedy.to_owned());
        }
    }
    it.history.drain(..it.history.len().saturating_sub(MOST_STEPS));
    it.notes = facts.records.notes;
    let unreadable = facts.cluster.unreadable.values();
    it.notes
        .extend(unreadable.map(|object| format!("{} {} cannot be read: {}", object.kind, object.key, object.error)));
    Ok(Explanation { kind, name: key.to_owned(), events: facts.events, ..it })
}

impl Explanation {
    fn new(state: &str, tone: Tone, since: Option<Timestamp>) -> Self {
        Self { state: state.to_owned(), tone, since, ..Self::default() }
    }

    fn block(&mut self, cause: Cause) {
        let text = sentence(&cause.message);
        if !self.blockers.contains(&text) {
            self.blockers.push(text);
            self.causes.push(cause);
        }
    }

    fn because(&mut self, cause: Cause) {
        self.why.push(sentence(&cause.message));
        self.causes.push(cause);
    }

    fn detail(&mut self, label: &'static str, text: impl Into<String>) {
        self.details.extend(Some((label, text.into())).filter(|(_, text)| !text.is_empty()));
    }

    fn write(&self, page: &mut Page, now: Timestamp) {
        let since = self.since.map_or_else(String::new, |since| format!(" for {}", age(between(since, now))));
        let title = format!("{:?} {}", self.kind, self.name);
        page.line(&[(Tone::Strong, &title), (Tone::Plain, "  "), (self.tone, &self.state), (Tone::Faint, &since)]);
        for note in self.notes.iter().take(MOST_POINTS) {
            page.paragraph((Tone::Bad, "! "), (Tone::Bad, note));
        }
        let lists = [
            ("Why", (Tone::Plain, "  "), &self.why),
            ("In the way", (Tone::Bad, "  ✗ "), &self.blockers),
            ("What would change it", (Tone::Good, "  → "), &self.remedies),
        ];
        for (title, lead, points) in lists.into_iter().filter(|(.., points)| !points.is_empty()) {
            page.heading(title);
            for point in points.iter().take(MOST_POINTS) {
                page.paragraph(lead, (Tone::Plain, &with_local_times(point, now)));
            }
            if points.len() > MOST_POINTS {
                page.line(&[(Tone::Faint, &format!("    and {} more that -o json shows", points.len() - MOST_POINTS))]);
            }
        }
        if !self.details.is_empty() {
            page.heading("Details");
            let row = |(label, text): &(&str, String)| {
                vec![(Tone::Faint, (*label).to_owned()), (Tone::Plain, with_local_times(text, now))]
            };
            page.table("  ", &self.details.iter().map(row).collect::<Vec<_>>());
        }
        if !self.history.is_empty() {
            page.heading("History");
            history::write(page, "  ", &self.history, now);
        }
        if !self.events.is_empty() {
            page.heading("Tenon's events");
            let row = |event: &Happening| {
                vec![
                    (Tone::Faint, format!("{} ago", age(between(event.time, now)))),
                    (if event.warning { Tone::Going } else { Tone::Plain }, event.reason.clone()),
                    (Tone::Plain, with_local_times(&event.message, now)),
                ]
            };
            page.table("  ", &self.events.iter().map(row).collect::<Vec<_>>());
        }
    }
}

/// One of Tenon's clauses, made to stand alone. A leading name keeps its case.
fn sentence(clause: &str) -> String {
    let first = clause.split(' ').next().unwrap_or_default();
    let mut text = clause.trim_end_matches('.').to_owned();
    if !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_lowercase()) {
        text[..1].make_ascii_uppercase();
    }
    text + "."
}

/// As [`quantity::format`], but memory is rounded to what a person can read.
fn amount(resource: &str, amount: i64) -> String {
    let exact = quantity::format(resource, amount);
    if resource == MEMORY && exact.len() > 5 && amount >= 1 << 30 {
        return format!("{:.1}Gi", amount as f64 / f64::from(1 << 30));
    }
    exact
}
