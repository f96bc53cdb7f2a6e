//! Pools whose machines keep failing back off, and are then probed with one claim.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_model::{Backoff, Key, Kind, NodeClaim, NodePool, Object, duration};

use super::Leader;
use crate::events::shorten;
use crate::mirror::State;

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// Leaves room in an event for what Tenon has to say.
pub(super) const MAX_MESSAGE: usize = 600;

#[derive(Default)]
pub struct Health(Mutex<HashMap<Key, PoolHealth>>);

#[derive(Default)]
struct PoolHealth {
    /// The generations of the pool and its node class. An edit of either wipes the slate.
    generations: (i64, i64),
    /// The last four machines: `None` for one that joined, else the reason and message of its failure.
    outcomes: VecDeque<Option<(&'static str, String)>>,
    /// Backoffs since the last machine that worked.
    strikes: u32,
    /// The cloud has refused for quota, and has sold nothing since.
    over_quota: bool,
    /// The one claim that a doubtful pool may have under way.
    probe: Option<Key>,
}

impl Health {
    fn with<T>(&self, state: &State, pool: &NodePool, edit: impl FnOnce(&mut PoolHealth) -> T) -> T {
        let class = state.cluster.node_classes.get(&pool.spec.node_class.key());
        let generations = (pool.generation, class.map_or(0, |class| class.generation));
        let mut pools = self.0.lock();
        let health = pools.entry(pool.name.clone()).or_default();
        if health.generations != generations {
            *health = PoolHealth { generations, ..PoolHealth::default() };
        }
        edit(health)
    }

    pub fn forget(&self, pool: &Key) {
        self.0.lock().remove(pool);
    }

    /// `NodeRegistrationHealthy`: unknown, true, or false for a reason. Also lifts a backoff that no longer applies.
    pub fn verdict(&self, leader: &Leader, pool: &NodePool) -> Option<Result<(), (&'static str, String)>> {
        leader.mirror.update(|state| {
            let (strikes, verdict) = self.with(state, pool, |health| {
                let mut failures = health.outcomes.iter().rev().flatten();
                let verdict = match (failures.next(), failures.next().is_some() || health.strikes > 0) {
                    (Some(last), true) => Some(Err(last.clone())),
                    _ => health.outcomes.contains(&None).then_some(Ok(())),
                };
                (health.strikes, verdict)
            });
            if strikes == 0 {
                state.remove(Kind::Backoff, &pool.name);
            }
            verdict
        })
    }

    /// A pool in doubt launches one claim at a time, so that a lasting fault makes no stream of claims.
    pub fn admit(&self, state: &State, pool: &NodePool, claim: &Key) -> Result<(), String> {
        if state.cluster.backoffs.get(&pool.name).is_some_and(|backoff| Timestamp::now() < backoff.until) {
            return Err("the pool is backing off".into());
        }
        self.with(state, pool, |health| {
            if health.strikes == 0 && !health.over_quota {
                return Ok(());
            }
            // A probe that is not in the mirror was admitted a moment ago, or its create failed: give it one round.
            let probe = health.probe.as_ref().map(|name| state.claim(name));
            if probe.is_some_and(|probe| probe.is_none_or(|probe| probe.deleted.is_none())) {
                return Err("the pool is trying one machine first".into());
            }
            health.probe = Some(claim.clone());
            Ok(())
        })
    }

    /// Forgets probes that were never created, or have gone.
    pub fn begin_commit(&self, state: &State) {
        for health in self.0.lock().values_mut() {
            health.probe.take_if(|probe| state.claim(probe).is_none());
        }
    }

    /// While a probe boots, other pods should use other pools.
    pub fn launch_began(&self, leader: &Leader, pool: &NodePool, claim: &Key) {
        let probing =
            self.with(&leader.mirror.read(), pool, |health| health.strikes > 0 && health.probe.as_ref() == Some(claim));
        if probing {
            let message = format!("its last machines failed, and nodeclaim/{claim} is trying again");
            let wait = leader.settings.registration_timeout.saturating_add(leader.settings.initialization_timeout);
            back_off(leader, pool, wait.min(MAX_BACKOFF), message);
        }
    }

    pub fn launched(&self, leader: &Leader, claim: &NodeClaim) {
        self.with_pool_of(leader, claim, |health| {
            if health.probe.as_ref() == Some(&claim.name) {
                health.over_quota = false;
                health.probe.take_if(|_| health.strikes == 0);
            }
        });
    }

    pub fn over_quota(&self, leader: &Leader, claim: &NodeClaim) {
        self.with_pool_of(leader, claim, |health| health.over_quota = true);
    }

    pub fn initialized(&self, leader: &Leader, claim: &NodeClaim) {
        self.with_pool_of(leader, claim, |health| {
            health.note(None);
            health.strikes = 0;
            health.probe.take_if(|probe| *probe == claim.name);
        });
    }

    /// The provider keeps answering with an error.
    pub fn launch_failed(&self, leader: &Leader, pool: &NodePool, message: &str) {
        self.fail(leader, pool, "LaunchFailed", message, true);
    }

    /// A machine never joined, or never became usable. One alone may be bad luck.
    pub fn boot_failed(&self, leader: &Leader, pool: &NodePool, message: &str) {
        self.fail(leader, pool, "RegistrationFailed", message, false);
    }

    fn fail(&self, leader: &Leader, pool: &NodePool, reason: &'static str, message: &str, at_once: bool) {
        let message = shorten(message, MAX_MESSAGE);
        let wait = {
            let state = leader.mirror.read();
            let waiting =
                state.cluster.backoffs.get(&pool.name).is_some_and(|backoff| Timestamp::now() < backoff.until);
            self.with(&state, pool, |health| {
                let repeated = health.outcomes.back().is_some_and(Option::is_some);
                health.note(Some((reason, message.clone())));
                // The claims of one batch fail together, and count as one strike.
                ((at_once || repeated) && (health.probe.take().is_some() || !waiting)).then(|| {
                    health.strikes += 1;
                    MAX_BACKOFF.min(FIRST_BACKOFF * (1 << (health.strikes - 1).min(8)))
                })
            })
        };
        leader.events.warning(pool, reason, &message);
        leader.pool_actors.wake(&pool.name);
        wait.into_iter().for_each(|wait| back_off(leader, pool, wait, message.clone()));
    }

    fn with_pool_of(&self, leader: &Leader, claim: &NodeClaim, edit: impl FnOnce(&mut PoolHealth)) {
        let state = leader.mirror.read();
        if let Some(pool) = state.pool_of(claim) {
            self.with(&state, &pool, edit);
            leader.pool_actors.wake(&pool.name);
        }
    }
}

impl PoolHealth {
    fn note(&mut self, outcome: Option<(&'static str, String)>) {
        self.outcomes.push_back(outcome);
        if self.outcomes.len() > 4 {
            self.outcomes.pop_front();
        }
    }
}

fn back_off(leader: &Leader, pool: &NodePool, wait: Duration, message: String) {
    tracing::warn!(pool = %pool.name, seconds = wait.as_secs(), message, "a pool backs off");
    let backoff = Backoff { pool: pool.name.clone(), until: duration::after(Timestamp::now(), wait), message };
    leader.mirror.update(|state| state.insert(Object::Backoff(Arc::new(backoff))));
}
