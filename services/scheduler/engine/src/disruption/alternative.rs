//! The best that could be done with one node's pods, for whoever asks why it stays.

use tenon_model::Reason::Underutilized;

use super::planner::{self, Planner};
use super::sketch::{Destination, Trial};
use crate::{Input, headroom};

const EFFORT: u64 = 300_000;

/// Prices are in dollars an hour.
#[derive(Debug, Clone, PartialEq)]
pub struct Alternative {
    /// How many of the pods fit on other nodes, and the types to buy for the rest.
    pub placed: usize,
    pub instance_types: Vec<String>,
    /// What it would save, and what would pay for its evictions.
    pub saving: f64,
    pub least_saving: f64,
}

/// `None` if the claim is no candidate, or some pod has nowhere to go.
pub fn alternative(input: Input, claim: &str) -> Option<Alternative> {
    let input = Input { cluster: &headroom::with_placeholders(input.cluster, true), seed: 0, ..input };
    let snapshot = planner::snapshot(input);
    let mut planner = Planner::new(&snapshot);
    let hosts = [planner.candidates.iter().position(|it| it.as_ref().is_some_and(|it| *it.claim.name == *claim))?];
    let others: Vec<_> =
        (0..planner.candidates.len()).filter(|it| *it != hosts[0] && planner.takes_pods(*it, Underutilized)).collect();
    let (price, ceiling) = (planner.candidates[hosts[0]].as_ref()?.price, planner.ceiling(&hosts));
    let mut trial = Trial::begin(&mut planner.state, &planner.preferences_held, &hosts);
    trial.fill(&others);
    trial.buy(EFFORT);
    let (sketch, market) = (trial.end().ok()?, &snapshot.market);
    let kinds =
        sketch.purchases.iter().map(|it| &market.pool_of(it.site).catalog.instance_types[market.offer(it).kind]);
    Some(Alternative {
        placed: sketch.trips.iter().filter(|trip| matches!(trip.to, Destination::Host(_))).count(),
        instance_types: kinds.map(|kind| kind.name.clone()).collect(),
        saving: price - sketch.price(),
        least_saving: price - ceiling,
    })
}
