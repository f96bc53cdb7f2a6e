//! Replicas over time, from a CSV file or from Prometheus.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use tenon_table::Table;

const MOST_MEBIBYTES: u64 = 256;
/// The most pods that Kubernetes supports in a cluster.
pub(super) const MOST_REPLICAS: u32 = 150_000;
/// The labels that may name a series' workload, the likeliest first.
const NAMES: [&str; 7] =
    ["workload", "deployment", "statefulset", "rollout", "job_name", "horizontalpodautoscaler", "name"];

#[derive(Default)]
pub(super) struct Demand {
    /// By `namespace/name`: the replicas from each second on.
    pub(super) workloads: BTreeMap<String, BTreeMap<u64, u32>>,
    /// It is a query's, which may well cover more workloads than the input has.
    pub(super) is_broad: bool,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Matrix>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Option<Vec<(f64, String)>>,
}

impl Demand {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = tenon_table::read_text(path, MOST_MEBIBYTES)?;
        if text.trim_start().starts_with('{') { Self::of_query(&text) } else { Self::of_table(&text) }
    }

    pub(super) fn end(&self) -> u64 {
        self.workloads.values().filter_map(|it| it.keys().next_back()).copied().max().unwrap_or(0)
    }

    fn of_table(text: &str) -> Result<Self> {
        let table = Table::parse(text, &["time", "workload", "replicas"], &["time", "replicas"])?;
        let mut demand = Self::default();
        for (row, time) in table.rows().zip(table.seconds("time")?) {
            // Kubernetes' names are in lower case, whatever a spreadsheet has made of them.
            let name = match row.text("workload").to_lowercase() {
                name if name.is_empty() => return Err(row.fault("workload", "is not namespace/name")),
                name if name.contains('/') => name,
                name => format!("default/{name}"),
            };
            let replicas = row.whole("replicas")?.filter(|it| *it <= MOST_REPLICAS);
            let replicas =
                replicas.ok_or_else(|| row.fault("replicas", format_args!("is not a number up to {MOST_REPLICAS}")))?;
            if let Some(other) = demand
                .workloads
                .entry(name)
                .or_default()
                .insert(time.round() as u64, replicas)
                .filter(|it| *it != replicas)
            {
                return Err(row.fault(
                    "replicas",
                    format_args!("differs from the {other} of an earlier row for that time and workload"),
                ));
            }
        }
        Ok(demand)
    }

    /// Of several series for one workload, as after a restart of their exporter, the highest counts.
    fn of_query(text: &str) -> Result<Self> {
        let reply: Reply = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
            .map_err(|error| anyhow!("it is not the JSON of a Prometheus range query: {error}"))?;
        let Some(Matrix { result }) = reply.data else {
            bail!("it has no data: {}", reply.error.unwrap_or("is it the reply of /api/v1/query_range?".into()))
        };
        ensure!(!result.is_empty(), "the query found no series");
        let start = result.iter().flat_map(|it| it.values.iter().flatten()).fold(f64::MAX, |start, it| start.min(it.0));
        let mut demand = Self { is_broad: true, ..Self::default() };
        for (index, Series { metric, values }) in result.iter().enumerate() {
            let label = |names: &[&str]| names.iter().find_map(|name| metric.get(*name));
            let name = label(&NAMES)
                .with_context(|| format!("data.result[{index}]: it has none of the labels {}", NAMES.join(", ")))?;
            let namespace = label(&["exported_namespace", "namespace"]).map_or("default", String::as_str);
            let own = demand
                .workloads
                .entry(if name.contains('/') { name.clone() } else { format!("{namespace}/{name}") })
                .or_default();
            let values = values
                .as_ref()
                .with_context(|| format!("data.result[{index}]: it has no values; use /api/v1/query_range"))?;
            for (time, value) in values.iter().filter(|(_, value)| value != "NaN") {
                let replicas = value.parse().ok().filter(|it| (0.0..=f64::from(MOST_REPLICAS)).contains(it));
                let replicas: f64 = replicas.with_context(|| {
                    format!("data.result[{index}]: {value:?} is not a number of replicas up to {MOST_REPLICAS}")
                })?;
                let known = own.entry((time - start).round() as u64).or_default();
                *known = (replicas.round() as u32).max(*known);
            }
        }
        Ok(demand)
    }
}
