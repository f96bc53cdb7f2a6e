//! What a seed stands for.

use std::fmt;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// cluster-state is killed after the first write of each kind, before it has the reply.
    CrashAfterWrites,
    /// The first write of each kind takes effect and is answered with 504.
    LostReplies,
    /// As with a real API server, the watch then ends and the client lists again.
    DroppedEvents,
    DelayedEvents,
    /// An event is followed by an older one.
    StaleEvents,
    ExpiredWatches,
    Throttling,
    ServerErrors,
    /// Every watch ends and every request is refused.
    Outage,
    /// A real one, by SIGKILL.
    ApiServerRestart,
    /// By SIGSTOP, until another replica has taken over. The write that it was making lands after that.
    PausedLeader,
    /// One object is garbled wherever it appears, and cluster-state starts without ever having read it.
    Undecodable,
    /// The provider and the scheduler are killed.
    ServiceCrashes,
    ProviderHangs,
    ProviderLosesReplies,
    /// Empty, partial or cut short, while a node is NotReady.
    ProviderLists,
    ProviderNonsense,
}

/// Steps take these in turn. Their number has no factor in common with that of the steps or of the changes.
pub const FAULTS: [Fault; 16] = [
    Fault::StaleEvents,
    Fault::Throttling,
    Fault::ProviderLists,
    Fault::Undecodable,
    Fault::CrashAfterWrites,
    Fault::ExpiredWatches,
    Fault::ProviderHangs,
    Fault::DelayedEvents,
    Fault::DroppedEvents,
    Fault::ProviderLosesReplies,
    Fault::ServiceCrashes,
    Fault::ServerErrors,
    Fault::ProviderNonsense,
    Fault::PausedLeader,
    Fault::Outage,
    Fault::LostReplies,
];

/// Those that can come on top of any other.
const COMPANIONS: [Fault; 9] = [
    Fault::LostReplies,
    Fault::DroppedEvents,
    Fault::DelayedEvents,
    Fault::StaleEvents,
    Fault::ExpiredWatches,
    Fault::Throttling,
    Fault::ServerErrors,
    Fault::ProviderLosesReplies,
    Fault::ProviderLists,
];

/// Why nodes are replaced in the second step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    ImageDrift,
    PoolDrift,
    Interruption,
    /// The cluster is restored without its NodeClaims.
    Restore,
    NodeDeleted,
}

pub const CHANGES: [Change; 5] =
    [Change::ImageDrift, Change::PoolDrift, Change::Interruption, Change::Restore, Change::NodeDeleted];

/// As their URLs name them.
const GARBLED: [&str; 5] = ["nodeclaims", "nodes", "pods", "nodepools", "poddisruptionbudgets"];
const RESTART_EVERY: u64 = 26;

/// The faults of one step.
#[derive(Debug, Clone, Copy)]
pub struct Weather {
    pub fault: Fault,
    pub companion: Option<Fault>,
    /// It ends sooner if the step succeeds all the same.
    pub length: Duration,
    /// The write at which a fault strikes that comes only once, counted from 1.
    pub at_write: usize,
    pub garbled: &'static str,
    pub seed: u64,
}

#[derive(Debug)]
pub struct Plan {
    pub seed: u64,
    pub change: Change,
    /// Whether shrinking leaves empty nodes, or half-empty ones.
    pub empties: bool,
    pub weather: [Weather; 3],
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let restart = seed.is_multiple_of(RESTART_EVERY).then_some((seed / RESTART_EVERY + 1) % 3);
        let weather = [0, 1, 2].map(|step| {
            let turn = (seed * 3 + step) as usize;
            let fault = if restart == Some(step) { Fault::ApiServerRestart } else { FAULTS[turn % FAULTS.len()] };
            // The default seeds show each fault alone.
            let accompanied = seed >= crate::DEFAULT_SEEDS && random.random();
            let companion = COMPANIONS.choose(&mut random).copied().filter(|other| accompanied && *other != fault);
            let seconds = match fault {
                Fault::CrashAfterWrites | Fault::LostReplies if companion.is_none() => 90,
                Fault::PausedLeader | Fault::CrashAfterWrites => 40,
                Fault::ProviderHangs => random.random_range(10..40),
                _ => random.random_range(12..24),
            };
            Weather {
                fault,
                companion,
                length: Duration::from_secs(seconds),
                at_write: random.random_range(1..=8),
                garbled: GARBLED[turn / FAULTS.len() % GARBLED.len()],
                seed: random.random(),
            }
        });
        Self { seed, change: CHANGES[seed as usize % CHANGES.len()], empties: random.random_ratio(1, 3), weather }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.weather.iter().any(|weather| weather.has(fault))
    }
}

impl Weather {
    pub fn has(&self, fault: Fault) -> bool {
        self.fault == fault || self.companion == Some(fault)
    }
}

impl fmt::Display for Weather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.fault)?;
        if self.fault == Fault::Undecodable {
            write!(f, " {}", self.garbled)?;
        }
        self.companion.iter().try_for_each(|companion| write!(f, " and {companion:?}"))
    }
}
