//! Nodes that must go whatever it costs: one to a move, so that one failure holds up no other.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;
use tenon_model::{Cause, Reason, cause, duration};

use super::fixed;
use super::planner::{NoMove, Planner};
use super::sketch::Trial;
use super::transit::seeks_company;
use crate::explain::explain;
use crate::on_demand::Floor;
use crate::random::Random;

/// More would only wait for the API server, and the next pass knows better.
const MOST_PER_POOL: usize = 250;
/// After so many failures in a pool, as many more are risked further down its queue, at another place on each turn.
/// So nodes that are stuck neither slow a pass down nor starve those behind them.
const PATIENCE: usize = 32;
const NEXT_TURN: Duration = Duration::from_secs(60);
/// The packer's steps for one node's pods.
const EFFORT: u64 = 30_000;

/// How much of a pool's budget may be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    /// The rest is offered to consolidation first.
    Half,
    All,
}

pub(super) fn replace(planner: &mut Planner, reasons: &[Reason], share: Share) {
    let mut due = Vec::new();
    for (host, candidate) in planner.candidates.iter().enumerate().filter_map(|(host, it)| Some((host, it.as_ref()?))) {
        if let Some(rank) = reasons.iter().position(|reason| candidate.may_go_for(*reason)) {
            due.push((candidate.pool, rank, !candidate.pods.is_empty(), candidate.due(reasons[rank]), host));
        }
    }
    due.sort_unstable();
    for queue in due.chunk_by(|a, b| a.0 == b.0) {
        let pool = queue[0].0;
        let most = if share == Share::Half { planner.removed[pool] + half(planner, pool) } else { usize::MAX };
        work_through(planner, pool, queue.iter().map(|(_, rank, .., host)| (*host, reasons[*rank])).collect(), most);
    }
}

/// Replaces a pool's nodes in turn, until the plan removes `most` of them.
fn work_through(planner: &mut Planner, pool: usize, mut queue: VecDeque<(usize, Reason)>, most: usize) {
    let (now, mut failures) = (planner.clock.now, 0);
    let attempt = if planner.pools[pool].replicas.is_some() { fixed::replace } else { attempt };
    while let Some((host, reason)) = queue.pop_front().filter(|_| planner.removed[pool] < most) {
        let lacks_on_demand =
            |floor: &Floor| *floor.pool == planner.pools[pool].name && floor.shortfall(&planner.state) > 0;
        if reason == Reason::OnDemandShort && !planner.state.snapshot.floors.iter().any(lacks_on_demand) {
            continue;
        }
        let outcome = if let Err(why) = planner.check_budgets(&[host], reason) {
            Err(why)
        } else if planner.removed[pool] >= MOST_PER_POOL || failures >= 2 * PATIENCE {
            planner.clock.is_before(duration::after(now, NEXT_TURN));
            Err(cause!(AwaitingTurn, "it waits for its turn, as one plan tries only so many nodes of a pool"))
        } else {
            attempt(planner, host, reason).inspect_err(|_| {
                failures += 1;
                if failures == PATIENCE && !queue.is_empty() {
                    let turn = now.as_second().unsigned_abs() / NEXT_TURN.as_secs();
                    queue.rotate_left(Random(turn).below(queue.len()));
                }
            })
        };
        if let Err(why) = outcome {
            planner.hold(host, reason, why);
            planner.candidates[host].iter_mut().for_each(|it| it.reasons.retain(|own| *own != reason));
        }
    }
}

/// An odd node goes by the toss of a coin. The engine remembers no turns, but every move changes the pool's claims,
/// and so the coin.
fn half(planner: &mut Planner, pool: usize) -> usize {
    let mut coin = FxHasher::default();
    planner.candidates.iter().flatten().filter(|it| it.pool == pool).for_each(|it| it.claim.uid.hash(&mut coin));
    let (drift, saving) = (planner.allowance(pool, Reason::Drifted), planner.allowance(pool, Reason::Underutilized));
    let shared = if saving == 0 { drift } else { drift.min(saving) };
    (shared + (coin.finish().count_ones() % 2) as usize) / 2
}

fn attempt(planner: &mut Planner, host: usize, reason: Reason) -> Result<(), Cause> {
    let hosts = [host];
    let others = (0..planner.candidates.len()).filter(|other| *other != host && planner.takes_pods(*other, reason));
    let others: Vec<_> = others.collect();
    let mut why = None;
    // Pods that belong together may have been parted by the room that there is, or sent to a domain of their own.
    let keeps_company =
        |pod: &usize| seeks_company(&planner.state.snapshot.classes[planner.preferences_held[*pod]].wide);
    let at_home = planner.candidates[host].iter().flat_map(|it| &it.pods).any(keeps_company);
    let tries = [(&others[..], false), (&[], false), (&[], true)];
    for (destinations, stay) in tries.into_iter().filter(|(_, stay)| at_home || !stay) {
        let mut trial = Trial::begin(&mut planner.state, &planner.preferences_held, &hosts);
        if stay {
            trial.keep_company_at_home();
        }
        trial.fill(destinations);
        trial.buy(EFFORT);
        let stranded = explain(trial.state, trial.left.clone()).into_iter().next();
        let outcome = trial.end().map(|sketch| planner.commit(&sketch, reason));
        match (outcome, stranded) {
            (Ok(Ok(())), _) => return Ok(()),
            (Ok(Err(NoMove::Held(held))), _) => why = Some(held),
            (_, Some(it)) if why.is_none() => {
                let (pod, first) = (&it.pods[0].key, it.causes.into_iter().next().unwrap_or_default());
                why = Some(first.reworded(|_| format!("pod {pod} would have no node: {}", it.reason)).with("pod", pod));
            }
            _ => {}
        }
    }
    Err(why.unwrap_or_else(|| cause!(NowhereToGo, "its pods have nowhere to go")))
}
