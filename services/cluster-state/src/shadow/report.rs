//! What a round found, as metrics and in the log.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use tenon_model::{Launch, Move};

use super::obstacle::{Obstacle, ObstacleKind};
use super::stage::Answer;
use crate::metrics::Page;

/// Of each kind of finding, in one round. The figures count them all.
const LINES_LOGGED: usize = 50;

/// What a set of moves comes to.
#[derive(Debug)]
struct Sum {
    removed: usize,
    launched: usize,
    evicted: usize,
    saving: f64,
}

impl Sum {
    fn of(moves: &[Move]) -> Self {
        let removals = || moves.iter().flat_map(|step| &step.removals);
        let launches = || moves.iter().flat_map(|step| &step.launches);
        Self {
            removed: removals().count(),
            launched: launches().count(),
            evicted: removals().map(|removal| removal.pods.len()).sum(),
            saving: total(removals().map(|removal| removal.price)) - price(launches()),
        }
    }
}

#[derive(Debug)]
pub struct Report {
    made: Timestamp,
    pool_prices: BTreeMap<String, f64>,
    next: Sum,
    eventually: Sum,
    /// For the pods that have no node: what Tenon would buy, and what the other autoscaler has bought.
    launch_price: f64,
    booting_price: f64,
    unschedulable: usize,
    obstacles: Vec<Obstacle>,
    launches: Vec<String>,
    moves: Vec<String>,
    refusals: Vec<String>,
}

impl Report {
    pub fn new(obstacles: Vec<Obstacle>, provision: &Answer, next: &Answer, eventually: &Answer) -> Self {
        let bill = |answer: &Answer| total(answer.pool_prices.values().copied());
        let refusals = provision.plan.unschedulable.iter().filter_map(|group| {
            Some(format!(
                "would buy no node for {} pods, such as {}: {}",
                group.pods.len(),
                group.pods.first()?.key,
                group.reason
            ))
        });
        let launches = provision.plan.launches.iter().filter_map(|launch| {
            Some(format!(
                "would launch {} for {} pods, such as {}",
                offering(launch),
                launch.pods.len(),
                launch.pods.first()?.key
            ))
        });
        Self {
            made: Timestamp::now(),
            pool_prices: next.pool_prices.clone(),
            next: Sum::of(&next.plan.moves),
            eventually: Sum::of(&eventually.plan.moves),
            launch_price: price(provision.plan.launches.iter()),
            booting_price: (bill(next) - bill(provision)).max(0.0),
            unschedulable: provision.plan.unschedulable.iter().map(|group| group.pods.len()).sum(),
            obstacles,
            launches: launches.collect(),
            moves: next.plan.moves.iter().map(describe).collect(),
            refusals: refusals.collect(),
        }
    }

    fn headline(&self) -> String {
        let bill = total(self.pool_prices.values().copied());
        let Sum { removed, launched, evicted, saving } = self.eventually;
        let percent = if bill > 0.0 { 100.0 * saving / bill } else { 0.0 };
        format!(
            "nodes cost ${bill:.3}/h, and Tenon would save ${saving:.3}/h ({percent:.0}%): it would remove {removed} nodes, \
             launch {launched} and evict {evicted} pods; obstacles to a takeover: {}",
            self.obstacles.len()
        )
    }

    /// Each with whether it is a warning.
    fn lines(&self) -> Vec<(bool, String)> {
        let obstacles = ObstacleKind::ALL.into_iter().flat_map(|kind| {
            let alike = self.obstacles.iter().filter(move |obstacle| obstacle.kind == kind);
            alike.take(LINES_LOGGED).map(|obstacle| (true, obstacle.message.clone()))
        });
        let plans = [&self.launches, &self.refusals, &self.moves].into_iter();
        let plans = plans.flat_map(|lines| lines.iter().take(LINES_LOGGED).cloned()).chain([self.headline()]);
        obstacles.chain(plans.map(|line| (false, line))).collect()
    }
}

/// Unlike `sum`, it gives no `-0` for nothing.
fn total(prices: impl Iterator<Item = f64>) -> f64 {
    prices.fold(0.0, |sum, price| sum + price)
}

fn price<'a>(launches: impl Iterator<Item = &'a Launch>) -> f64 {
    total(launches.map(|launch| launch.expected.price))
}

fn offering(launch: &Launch) -> String {
    let choice = &launch.expected;
    format!("{} ({}, {}, ${:.3}/h)", choice.instance_type, choice.capacity_type, choice.zone, choice.price)
}

fn describe(step: &Move) -> String {
    let Sum { evicted, saving, .. } = Sum::of(std::slice::from_ref(step));
    let nodes: Vec<_> = step.removals.iter().map(|removal| &*removal.node).collect();
    let launches: Vec<_> = step.launches.iter().map(offering).collect();
    let launches = if launches.is_empty() { "nothing".to_owned() } else { launches.join(", ") };
    let (nodes, reason) = (nodes.join(", "), step.reason);
    format!("would remove {nodes} ({reason}), launch {launches} and evict {evicted} pods, to save ${saving:.3}/h")
}

/// The newest report.
#[derive(Debug, Default)]
pub struct Board(Mutex<Option<Report>>);

impl Board {
    pub fn clear(&self) {
        self.0.lock().take();
    }

    /// Logs what the report before it did not say.
    pub fn publish(&self, report: Report) {
        let lines = report.lines();
        let said: HashSet<_> = self.0.lock().replace(report).iter().flat_map(Report::lines).collect();
        for (is_warning, line) in lines.iter().filter(|line| !said.contains(*line)) {
            match is_warning {
                true => tracing::warn!("shadow: {line}"),
                false => tracing::info!("shadow: {line}"),
            }
        }
    }
}

impl Collector for Board {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, report) = (Page(encoder), self.0.lock());
        let made = report.as_ref().map_or(0, |report| report.made.as_second());
        page.gauge("tenon_shadow_report_timestamp_seconds", "When the last report was made", made as f64)?;
        let Some(report) = &*report else { return Ok(()) };

        let prices = report.pool_prices.iter().map(|(pool, price)| ([("nodepool", pool.as_str())], *price));
        page.gauges("tenon_shadow_price_per_hour", "What the nodes cost now", prices)?;
        let horizons = |figure: fn(&Sum) -> f64| {
            [([("horizon", "next")], figure(&report.next)), ([("horizon", "eventually")], figure(&report.eventually))]
        };
        page.gauges("tenon_shadow_saving_per_hour", "What Tenon's moves would save", horizons(|sum| sum.saving))?;
        page.gauges("tenon_shadow_removals", "Nodes that they would remove", horizons(|sum| sum.removed as f64))?;
        page.gauges("tenon_shadow_replacements", "Nodes that they would launch", horizons(|sum| sum.launched as f64))?;
        page.gauges("tenon_shadow_evictions", "Pods that they would evict", horizons(|sum| sum.evicted as f64))?;
        let buyers = [([("buyer", "tenon")], report.launch_price), ([("buyer", "other")], report.booting_price)];
        page.gauges("tenon_shadow_launch_price_per_hour", "New nodes for the pods that have none", buyers)?;
        page.gauge("tenon_shadow_unschedulable_pods", "Pods that would get no node", report.unschedulable as f64)?;
        let obstacles = ObstacleKind::ALL.map(|kind| {
            let count = report.obstacles.iter().filter(|obstacle| obstacle.kind == kind).count();
            ([("kind", format!("{kind:?}"))], count as f64)
        });
        page.gauges("tenon_shadow_obstacles", "What should be mended before a takeover", obstacles)
    }
}
