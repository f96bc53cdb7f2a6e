//! Prometheus summaries, which the client library lacks. Karpenter has two, and dashboards read their quantiles.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::by_pool::Prune;
use super::page::Page;
use super::series::Labels;

const QUANTILES: [f64; 5] = [0.0, 0.5, 0.9, 0.99, 1.0];
/// Quantiles are of the last ten minutes, or of as many of their newest samples as are kept.
const WINDOW: Duration = Duration::from_secs(600);
const SAMPLES_KEPT: usize = 10_000;

#[derive(Debug)]
pub(super) struct Summary {
    name: &'static str,
    help: &'static str,
    series: Mutex<BTreeMap<Labels, Series>>,
}

#[derive(Debug, Default)]
struct Series {
    count: u64,
    sum: f64,
    recent: VecDeque<(Instant, f64)>,
}

impl Summary {
    pub fn register(registry: &mut Registry, name: &'static str, help: &'static str) -> Arc<Self> {
        let summary = Arc::new(Self { name, help, series: Mutex::default() });
        registry.register_collector(Box::new(summary.clone()));
        summary
    }

    pub fn observe(&self, labels: Labels, value: f64) {
        let mut all = self.series.lock();
        let series = all.entry(labels).or_default();
        (series.count, series.sum) = (series.count + 1, series.sum + value);
        if series.recent.len() == SAMPLES_KEPT {
            series.recent.pop_front();
        }
        series.recent.push_back((Instant::now(), value));
    }
}

impl Prune for Arc<Summary> {
    fn prune(&self, labels: &Labels) {
        self.series.lock().remove(labels);
    }
}

impl Collector for Summary {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut page, mut all, mut quantiles) = (Page(encoder), self.series.lock(), vec![]);
        for (labels, series) in all.iter_mut() {
            series.recent.retain(|(time, _)| time.elapsed() < WINDOW);
            let mut values: Vec<_> = series.recent.iter().map(|(_, value)| *value).collect();
            values.sort_by(f64::total_cmp);
            quantiles.extend(QUANTILES.into_iter().filter_map(|quantile| {
                let rank = (quantile * values.len() as f64).ceil() as usize;
                let value = *values.get(rank.saturating_sub(1))?;
                Some(([&labels[..], &[("quantile", quantile.to_string())]].concat(), value))
            }));
        }
        page.gauges(self.name, self.help, quantiles)?;
        let totals = |total: fn(&Series) -> f64| all.iter().map(move |(labels, series)| (&labels[..], total(series)));
        page.gauges(&format!("{}_sum", self.name), self.help, totals(|series| series.sum))?;
        page.gauges(&format!("{}_count", self.name), self.help, totals(|series| series.count as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn quantiles_forget_and_totals_do_not() {
        let mut registry = Registry::default();
        let summary = Summary::register(&mut registry, "wait", "");
        summary.observe(vec![("pool", "a".into())], 1000.0);
        tokio::time::advance(WINDOW).await;
        (1..=10).for_each(|value| summary.observe(vec![("pool", "a".into())], value.into()));

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        assert_eq!(
            text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(),
            [
                r#"wait{pool="a",quantile="0"} 1.0"#,
                r#"wait{pool="a",quantile="0.5"} 5.0"#,
                r#"wait{pool="a",quantile="0.9"} 9.0"#,
                r#"wait{pool="a",quantile="0.99"} 10.0"#,
                r#"wait{pool="a",quantile="1"} 10.0"#,
                r#"wait_sum{pool="a"} 1055.0"#,
                r#"wait_count{pool="a"} 11.0"#,
            ]
        );
    }
}
