//! Nodes that must go whatever it costs: one to a move, so that one failure holds up no other.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;
use tenon_model::{Reason, duration};

use super::planner::{Planner, Refusal};
use super::sketch::Trial;
use crate::explain::explain;

/// More would only wait for the API server, and the next pass knows better.
const MOST_PER_POOL: usize = 250;
const NEXT_WAVE: Duration = Duration::from_secs(5);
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
        for &(_, rank, .., host) in queue {
            let reason = reasons[rank];
            if planner.removed[pool] >= most || planner.candidate(host, reason).is_none() {
                continue;
            }
            let outcome = if planner.allowance(pool, reason) == 0 {
                Err(planner.out_of_budget(pool))
            } else if planner.removed[pool] >= MOST_PER_POOL {
                planner.clock.is_before(duration::after(planner.clock.now, NEXT_WAVE));
                Err(format!("it is next in line, as a pool begins at most {MOST_PER_POOL} replacements at a time"))
            } else {
                attempt(planner, host, reason)
            };
            if let Err(why) = outcome {
                planner.hold(host, reason, why);
                planner.candidates[host].iter_mut().for_each(|it| it.reasons.retain(|own| *own != reason));
            }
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

fn attempt(planner: &mut Planner, host: usize, reason: Reason) -> Result<(), String> {
    let hosts = [host];
    let others = (0..planner.candidates.len()).filter(|other| *other != host && planner.takes_pods(*other, reason));
    let others: Vec<_> = others.collect();
    let mut why = String::new();
    // Pods that belong together may have been parted by the room that there is.
    for destinations in [&others[..], &[]] {
        let mut trial = Trial::begin(&mut planner.state, &planner.comforts, &hosts);
        trial.fill(destinations);
        trial.buy(EFFORT);
        let stranded = explain(trial.state, trial.left.clone()).into_iter().next();
        let outcome = trial.end().map(|sketch| planner.commit(&sketch, reason));
        match (outcome, stranded) {
            (Ok(Ok(())), _) => return Ok(()),
            (Ok(Err(Refusal::Held(held))), _) => why = held,
            (_, Some(it)) if why.is_empty() => {
                why = format!("pod {} would have no node: {}", it.pods[0].key, it.reason)
            }
            _ => {}
        }
    }
    Err(why)
}
