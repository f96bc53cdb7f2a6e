//! When a move pays. There is one rule:
//!
//! ```text
//! (old price − new price) × how long that lasts  >  evictions × their cost  +  new price × how long both run
//! ```
//!
//! A saving lasts until the pool's demand has moved on, or the node's pods would have left by themselves. What it costs
//! pods to wait for a node is the business of the pool's [spare room](crate::spare), which no move may use up.

use std::time::Duration;

use tenon_model::{Cause, Cluster, NodePool, Pod, Turnover, boot_time, cause, duration};

use super::candidates::Candidate;
use super::worth::Worth;
use crate::headroom::is_placeholder;
use crate::snapshot::{MovablePod, Snapshot};

// Times are in seconds. These were chosen in the simulator: see `docs/performance.md`.

/// A node whose pods have stood still is expected to go on so for as long again, within these bounds.
const STILL: (f64, f64) = (2.0 * 3600.0, 6.0 * 3600.0);
/// Demand has moved on once this share of a pool's pods has turned over, but no sooner than the second figure.
const MOVED_ON: (f64, f64) = (0.03, 12.0 * 60.0);
/// The share of its pods' lifetime after which a node is no longer what it was chosen for.
const RESHUFFLED: f64 = 0.7;
/// What a drain takes, once the replacement is ready.
const DRAIN: f64 = 20.0;

/// What is known of a node when it comes to saving money. Prices are in dollars an hour.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Appraisal {
    /// What its pods cost at best.
    pub worth: f64,
    /// How much it hurts to evict them, at about one for each.
    pub disruption_cost: f64,
    /// What that costs, spread over the time that a saving lasts.
    pub evictions: f64,
    /// The share that is added to a replacement's price, for the time that it runs beside the node.
    pub overlap: f64,
    /// Seconds for which a saving is counted on.
    pub lasts: f64,
}

impl Appraisal {
    /// Why a node stays for which no move was found.
    pub fn no_saving(&self, candidate: &Candidate) -> Cause {
        cause!(
            NoSaving,
            "it costs ${price:.3}/h, and no way was found to run its pods ({pods}) for enough less to evict them, by a \
             saving that is counted on for {lasts}; that changes when pods leave it, room frees up elsewhere or a cheaper \
             type is on offer",
            price = candidate.price,
            pods = candidate.pods.len(),
            // Coarse, since each new text is a new event.
            lasts = duration::format(Duration::from_secs(if self.lasts < STILL.0 {
                60 << (self.lasts / 60.0).log2() as u32
            } else {
                self.lasts as u64 / 3600 * 3600
            }))
        )
    }
}

/// By host.
pub(super) fn appraise(
    snapshot: &Snapshot,
    worth: &mut Worth,
    pools: &[&NodePool],
    candidates: &[Option<Candidate>],
) -> Vec<Appraisal> {
    let mut all = vec![Appraisal::default(); candidates.len()];
    let mut by_pool = vec![vec![]; pools.len()];
    candidates
        .iter()
        .enumerate()
        .filter_map(|(host, it)| Some((host, it.as_ref()?)))
        .for_each(|it| by_pool[it.1.pool].push(it));
    let mut rates = vec![None; snapshot.classes.len()];
    for (pool, members) in pools.iter().zip(by_pool) {
        let turnover = snapshot.input.cluster.turnover.get(&pool.name);
        let overlap = boot_time(members.iter().map(|(_, it)| it.claim)).as_secs_f64() + DRAIN;
        // Where pods turn over, about every other replacement finds that others have taken its pods' places.
        let overlap = if turnover.is_some() { 2.0 * overlap } else { overlap };
        for &(host, candidate) in &members {
            let pods = || candidate.pods.iter().map(|pod| &snapshot.pods[*pod]);
            let lasts = match turnover {
                Some(turnover) => {
                    let rate = |it: &MovablePod| {
                        *rates[it.class].get_or_insert_with(|| 1.0 / f64::from(turnover.lifetime_of(&it.pod.shape)))
                    };
                    lasts(turnover, pods().map(rate).sum::<f64>() / pods().len().max(1) as f64)
                }
                None => {
                    let since = candidate.claim.settled_at(Duration::ZERO).unwrap_or(snapshot.input.now);
                    duration::between(since, snapshot.input.now).as_secs_f64().clamp(STILL.0, STILL.1)
                }
            };
            let disruption_cost = pods().map(|it| disruption_cost(snapshot.input.cluster, it.pod)).sum();
            all[host] = Appraisal {
                worth: worth.of_node(host, candidate),
                disruption_cost,
                evictions: 0.0,
                overlap: overlap / lasts,
                lasts,
            };
        }
        let pods: usize = members.iter().map(|(_, it)| it.pods.len()).sum();
        let average = members.iter().map(|(host, _)| all[*host].worth).sum::<f64>() / pods.max(1) as f64;
        let each = average * pool.eviction_cost().map_or(f64::MAX, |time| time.as_secs_f64());
        members
            .iter()
            .for_each(|(host, _)| all[*host].evictions = each * all[*host].disruption_cost / all[*host].lasts);
    }
    all
}

/// `ending` is the share of the node's pods that ends each second.
fn lasts(turnover: &Turnover, ending: f64) -> f64 {
    let steady = (MOVED_ON.0 * f64::from(turnover.lifetime)).clamp(MOVED_ON.1, STILL.0);
    1.0 / (1.0 / steady + ending / RESHUFFLED)
}

/// Karpenter's disruption cost, so that a user's annotations and priority mean the same.
fn disruption_cost(cluster: &Cluster, pod: &Pod) -> f64 {
    let (deletion_cost, priority) =
        (f64::from(pod.shape.disruption_cost.unwrap_or(pod.shape.deletion_cost)), f64::from(pod.shape.priority));
    let cost = (1.0 + deletion_cost / f64::from(1 << 27) + priority / f64::from(1 << 25)).clamp(0.0, 10.0);
    if is_placeholder(cluster, &pod.key) { 0.0 } else { cost }
}
