//! The cluster now and in the end, side by side. The JSON keys are a fixed interface: add, but never rename.

use std::collections::BTreeMap;

use serde::Serialize;
use tenon_engine::Bill;
use tenon_model::keys;

use super::End;
use super::holds::{self, Hold};
use crate::text::{HOURS_A_MONTH, rounded};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct Settled {
    #[serde(flatten)]
    pub(in crate::plan) saving: Saving,
    pub(in crate::plan) evictions: usize,
    pub(in crate::plan) pools: Vec<PoolSaving>,
    pub(in crate::plan) commitments: Vec<Usage>,
    pub(in crate::plan) held_back: Vec<Hold>,
}

/// Negative if the bill rises.
#[derive(Serialize)]
pub(in crate::plan) struct Saving {
    #[serde(rename = "savingPerMonth")]
    pub(in crate::plan) per_month: f64,
    /// Zero if nothing is paid now.
    #[serde(rename = "savingPercent")]
    pub(in crate::plan) percent: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct PoolSaving {
    /// Empty for the nodes that belong to none.
    node_pool: String,
    pub(in crate::plan) before: Side,
    pub(in crate::plan) settled: Side,
    #[serde(flatten)]
    pub(in crate::plan) saving: Saving,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct Side {
    pub(in crate::plan) nodes: usize,
    spot_nodes: usize,
    pub(in crate::plan) price_per_hour: f64,
    /// How many nodes each has.
    instance_types: BTreeMap<String, usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) struct Usage {
    pub(in crate::plan) name: String,
    pub(in crate::plan) price_per_hour: f64,
    /// Shares, from 0 to 1.
    pub(in crate::plan) used_before: f64,
    pub(in crate::plan) used_settled: f64,
}

impl Saving {
    fn new(before: f64, after: f64) -> Self {
        let percent = if before > 0.0 { 100.0 * (before - after) / before } else { 0.0 };
        Self { per_month: rounded((before - after) * HOURS_A_MONTH), percent: rounded(percent) }
    }
}

impl Settled {
    pub(in crate::plan) fn new(before: &Bill, end: &End) -> Self {
        let (settled, mut pools) = (end.projection.bill(), BTreeMap::<&str, [Side; 2]>::new());
        for (index, bill) in [before, &settled].into_iter().enumerate() {
            for machine in &bill.machines {
                let label = |key| machine.labels.get(key).map_or("", String::as_str);
                let side =
                    &mut pools.entry(machine.claim.and_then(|it| it.pool()).unwrap_or_default()).or_default()[index];
                side.nodes += 1;
                side.spot_nodes += usize::from(label(keys::CAPACITY_TYPE) == keys::SPOT);
                side.price_per_hour = rounded(side.price_per_hour + machine.paid);
                *side.instance_types.entry(label(keys::INSTANCE_TYPE).into()).or_default() += 1;
            }
        }
        let pool = |(name, [before, settled]): (&str, [Side; 2])| PoolSaving {
            node_pool: name.into(),
            saving: Saving::new(before.price_per_hour, settled.price_per_hour),
            before,
            settled,
        };
        let usage = before.commitments.iter().map(|(commitment, used)| Usage {
            name: commitment.name.to_string(),
            price_per_hour: commitment.dollars(),
            used_before: rounded(*used),
            used_settled: rounded(
                settled.commitments.iter().find(|it| it.0.name == commitment.name).map_or(0.0, |it| it.1),
            ),
        });
        Self {
            saving: Saving::new(before.total(), settled.total()),
            evictions: end.evictions,
            commitments: usage.collect(),
            pools: pools.into_iter().map(pool).collect(),
            held_back: holds::find(end),
        }
    }
}

impl PoolSaving {
    pub(in crate::plan) fn name(&self) -> &str {
        if self.node_pool.is_empty() { "(no pool)" } else { &self.node_pool }
    }
}

impl Side {
    /// `12 m5.xlarge`, the most numerous first.
    pub(in crate::plan) fn mix(&self) -> Vec<String> {
        let mut types = Vec::from_iter(&self.instance_types);
        types.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        types
            .into_iter()
            .map(|(name, count)| format!("{count} {}", if name.is_empty() { "of no type" } else { name }))
            .collect()
    }
}
