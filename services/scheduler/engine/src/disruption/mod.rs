//! Which nodes should go, and where their pods go. The rules are set out in `docs/disruption.md`.
//!
//! ```text
//! candidates ─▶ consolidate, replace ─▶ sketch ─▶ planner
//!  who may go    which nodes to try      places     checks a move, and commits it to the shared state
//! ```

mod alternative;
mod calm;
mod candidates;
mod consolidate;
mod expiry;
mod fixed;
mod payoff;
mod planner;
mod protection;
mod replace;
mod selection;
mod sketch;
mod transit;
mod worth;

use jiff::Timestamp;
use tenon_model::{Plan, Reason};

pub use self::alternative::{Alternative, alternative};
use self::planner::Planner;
use crate::{Input, headroom};

/// Plans moves that are valid together and each on its own, and says why every other node stays.
pub fn disrupt(input: Input) -> Plan {
    // A search that tried its luck anew on each pass would never let a cluster rest.
    let input = Input { cluster: &headroom::with_placeholders(input.cluster, true), seed: 0, ..input };
    let snapshot = planner::snapshot(input);
    let mut planner = Planner::new(&snapshot);
    replace::replace(&mut planner, &[Reason::Expired], replace::Share::All);
    let upkeep = [Reason::DaemonSetPending, Reason::Drifted, Reason::OnDemandShort];
    replace::replace(&mut planner, &upkeep, replace::Share::Half);
    consolidate::remove_empty(&mut planner);
    consolidate::consolidate(&mut planner);
    replace::replace(&mut planner, &upkeep, replace::Share::All);
    let mut plan = planner.finish();
    headroom::separate(input.cluster, &mut plan);
    headroom::credit(input.cluster, &mut plan);
    plan
}

/// The time, and the earliest later one that a decision has depended on.
struct Clock {
    now: Timestamp,
    recheck: Option<Timestamp>,
}

impl Clock {
    fn is_before(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.recheck = Some(self.recheck.map_or(time, |known| known.min(time)));
        }
        self.now < time
    }
}
