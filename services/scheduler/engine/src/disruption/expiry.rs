//! When to begin replacing nodes, so that a whole cohort is done within its budgets before it expires.

use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{NodeClaim, NodePool, Reason, boot_time, duration};

/// Whatever the budget, a node serves this much of its lifetime.
const LEAST_SERVICE: f64 = 0.4;
/// The time allowed for a drain is a thirtieth of the lifetime, within these bounds.
const DRAIN: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));
const LONGEST_TWILIGHT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy)]
pub(super) struct Retirement {
    /// From here on no move sends it pods.
    pub twilight: Timestamp,
    pub start: Timestamp,
}

/// For each of a pool's initialised claims that are not leaving: `None` if it never expires.
pub(super) fn schedule(pool: &NodePool, claims: &[&NodeClaim], now: Timestamp) -> Vec<Option<Retirement>> {
    let boot = boot_time(claims.iter().copied());
    let lanes = pool.budget(Reason::Expired, claims.len(), now).max(1);
    let mortal = claims.iter().enumerate().filter_map(|(at, it)| Some((it.expiry()?, it.spec.expire_after?, at)));
    let mut mortal: Vec<_> = mortal.collect();
    mortal.sort_unstable();
    let (mut starts, mut all) = (Vec::new(), vec![None; claims.len()]);
    // Backwards from the last deadline: each must be done before its own, and before the next in its lane begins.
    for (expiry, lifetime, at) in mortal.into_iter().rev() {
        let next = starts.len().checked_sub(lanes).map_or(expiry, |next| starts[next]);
        let latest = before(expiry.min(next), 2 * boot + (lifetime / 30).clamp(DRAIN.0, DRAIN.1));
        starts.push(latest);
        let start = latest.max(duration::after(claims[at].created, lifetime.mul_f64(LEAST_SERVICE)));
        all[at] = Some(Retirement { twilight: before(start, (lifetime / 4).min(LONGEST_TWILIGHT)), start });
    }
    all
}

fn before(time: Timestamp, lead: Duration) -> Timestamp {
    time.checked_sub(lead).unwrap_or(Timestamp::MIN)
}
