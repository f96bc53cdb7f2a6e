//! Pools whose machines keep failing back off, and are then probed with one claim.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_model::{Backoff, Cause, Key, Kind, NodeClaim, NodePool, Object, cause, duration, keys};

use super::offerings;
use super::unwritten::Unwritten;
use crate::effect::Task;
use crate::state::State;
use crate::step::{Outcome, Step};
use crate::text::{MAX_QUOTE, shorten};

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(600);
const OUTCOMES_KEPT: usize = 4;
/// After so many different refusals in a row, the fault is not with the types.
const MOST_REFUSALS: usize = 3;

/// A condition's reason and message.
type Failure = (String, String);

#[derive(Default)]
pub struct Health(pub BTreeMap<Key, PoolHealth>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolHealth {
    /// The generations of the pool and its node class. An edit of either wipes the slate.
    generations: (i64, i64),
    /// Of the last machines: `None` for one that joined.
    outcomes: VecDeque<Option<Failure>>,
    /// Backoffs since the last machine that worked.
    strikes: u32,
    /// The cloud has refused for quota, and has sold nothing since.
    over_quota: bool,
    /// The one claim that a doubtful pool may have under way.
    probe: Option<Key>,
    /// The offerings that have been refused since the last launch.
    refused: BTreeSet<String>,
    /// The types whose last machine failed to join.
    failed_types: BTreeSet<String>,
    /// What was refused before the last edit is still closed.
    is_edited: bool,
}

impl PoolHealth {
    pub fn is_doubtful(&self) -> bool {
        self.strikes > 0 || self.over_quota
    }

    fn note(&mut self, outcome: Option<Failure>) {
        self.outcomes.push_back(outcome);
        if self.outcomes.len() > OUTCOMES_KEPT {
            self.outcomes.pop_front();
        }
    }
}

impl Health {
    fn of(&mut self, state: &State, pool: &NodePool) -> &mut PoolHealth {
        let class = state.cluster.node_classes.get(&pool.spec.node_class.key());
        let health = self.0.entry(pool.name.clone()).or_default();
        // A new leader has no node classes until their provider has answered.
        let generations = (pool.generation, class.map_or(health.generations.1, |class| class.generation));
        if health.generations != generations {
            let is_edited = health.is_edited || (health.generations.0 != 0 && health.generations.1 != 0);
            *health = PoolHealth { generations, is_edited, ..PoolHealth::default() };
        }
        health
    }

    /// `NodeRegistrationHealthy`: unknown, true, or false for a reason. Also lifts a backoff that no longer applies.
    pub fn verdict(&mut self, cx: &mut Step, pool: &NodePool) -> Option<Result<(), Failure>> {
        let health = self.of(cx.state, pool);
        if std::mem::take(&mut health.is_edited) {
            offerings::reopen(cx, &pool.spec.node_class);
        }
        // The last leader may have died before it saved how the probe ended, or the probe may have been deleted.
        let probe = health.probe.as_ref().map(|name| cx.state.claim(name).map(|claim| claim.is_initialized()));
        if probe == Some(Some(true)) {
            health.note(None);
            (health.strikes, health.over_quota, health.probe) = (0, false, None);
        }
        if health.strikes == 0 || probe == Some(None) {
            cx.forget(Kind::Backoff, &pool.name);
        }
        let mut failures = health.outcomes.iter().rev().flatten();
        match (failures.next(), failures.next().is_some() || health.strikes > 0) {
            (Some(last), true) => Some(Err(last.clone())),
            _ => health.outcomes.contains(&None).then_some(Ok(())),
        }
    }

    /// A pool in doubt launches one claim at a time, so that a lasting fault makes no stream of claims. A move needs all
    /// its replacements, so those that come `with` the first count as one.
    pub fn admit(
        &mut self,
        state: &State,
        unwritten: &Unwritten,
        pool: &NodePool,
        claim: &Key,
        with: &[Key],
    ) -> Result<(), Cause> {
        if is_backing_off(state, pool) {
            return Err(cause!(PoolBackingOff, "the pool is backing off", pool = pool.name));
        }
        let health = self.of(state, pool);
        if health.probe.as_ref().is_some_and(|probe| with.contains(probe)) {
            return Ok(());
        }
        let is_under_way = |name: &Key| state.claim(name).map_or(unwritten.contains(name), |it| it.deleted.is_none());
        if health.is_doubtful() && health.probe.as_ref().is_some_and(is_under_way) {
            return Err(cause!(PoolBackingOff, "the pool is trying one machine first", pool = pool.name));
        }
        if health.is_doubtful() {
            health.probe = Some(claim.clone());
        }
        Ok(())
    }

    /// Whether a claim's pool backs off until it sees what becomes of that claim.
    pub fn is_being_tried(&self, claim: &NodeClaim) -> bool {
        let health = claim.pool().and_then(|pool| self.0.get(pool)).filter(|_| claim.deleted.is_none());
        health.is_some_and(|it| it.strikes > 0 && it.probe.as_ref() == Some(&claim.name))
    }

    pub fn note(&mut self, cx: &mut Step, pool: &Key, claim: &Key, outcome: Outcome) {
        let Some(pool) = cx.state.cluster.pools.get(pool) else { return };
        let health = self.of(cx.state, pool);
        let is_probe = health.probe.as_ref() == Some(claim);
        cx.wake(Task::NodePool(pool.name.clone()));
        let instance_type = cx.state.claim(claim).and_then(|claim| claim.labels.get(keys::INSTANCE_TYPE).cloned());
        match (&outcome, instance_type) {
            (Outcome::Launched, _) => health.refused.clear(),
            (Outcome::Initialized, Some(name)) => drop(health.failed_types.remove(&name)),
            (Outcome::BootFailed(why), Some(name)) if !health.failed_types.insert(name.clone()) => {
                offerings::try_others_first(cx, &pool.spec.node_class, &name, &shorten(why, MAX_QUOTE));
            }
            _ => {}
        }
        let (reason, message, at_once) = match outcome {
            // While a probe boots, other pods should use other pools.
            Outcome::Claimed if is_probe && health.strikes > 0 => {
                let wait = cx.settings.registration_timeout.saturating_add(cx.settings.initialization_timeout);
                let message = format!("its last machines failed, and nodeclaim/{claim} is trying again");
                return back_off(cx, pool, wait.min(MAX_BACKOFF), message);
            }
            Outcome::Launched if is_probe => {
                health.over_quota = false;
                return drop(health.probe.take_if(|_| health.strikes == 0));
            }
            Outcome::Claimed | Outcome::Launched => return,
            Outcome::OverQuota => return health.over_quota = true,
            Outcome::Initialized => {
                health.note(None);
                health.strikes = 0;
                return drop(health.probe.take_if(|_| is_probe));
            }
            Outcome::Refused { offerings, message } => {
                let message = shorten(&message, MAX_QUOTE);
                if health.refused.len() < MOST_REFUSALS {
                    health.refused.insert(offerings);
                }
                if health.refused.len() < MOST_REFUSALS && !is_probe {
                    return cx.warning(pool, "LaunchFailed", &message);
                }
                ("LaunchFailed", message, true)
            }
            Outcome::LaunchFailed(message) => ("LaunchFailed", shorten(&message, MAX_QUOTE), true),
            // One alone may be bad luck.
            Outcome::BootFailed(message) => ("RegistrationFailed", shorten(&message, MAX_QUOTE), false),
        };
        let repeated = health.outcomes.back().is_some_and(Option::is_some);
        health.note(Some((reason.to_owned(), message.clone())));
        cx.warning(pool, reason, &message);
        // The claims of one batch fail together, and count as one strike.
        if (at_once || repeated) && (health.probe.take().is_some() || !is_backing_off(cx.state, pool)) {
            health.strikes += 1;
            back_off(cx, pool, MAX_BACKOFF.min(FIRST_BACKOFF * (1 << (health.strikes - 1).min(8))), message);
        }
    }
}

fn is_backing_off(state: &State, pool: &NodePool) -> bool {
    state.cluster.backoffs.get(&pool.name).is_some_and(|backoff| state.now < backoff.until)
}

fn back_off(cx: &mut Step, pool: &NodePool, wait: Duration, message: String) {
    tracing::warn!(pool = %pool.name, seconds = wait.as_secs(), message, "a pool backs off");
    cx.remember(Object::Backoff(
        Backoff { pool: pool.name.clone(), until: duration::after(cx.now, wait), message }.into(),
    ));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Bench;

    fn note(bench: &mut Bench, health: &mut Health, claim: &str, outcome: Outcome) {
        bench.step(|cx| health.note(cx, &"p".into(), &claim.into(), outcome));
    }

    #[test]
    fn a_pool_backs_off_only_when_other_types_are_refused_too() {
        let (mut bench, mut health) = (Bench::new(), Health::default());
        let backs_off = ["one", "one", "two", "three"].map(|offerings| {
            note(&mut bench, &mut health, "a", Outcome::Refused { offerings: offerings.into(), message: "no".into() });
            is_backing_off(&bench.state, &bench.state.cluster.pools["p"])
        });
        assert_eq!(backs_off, [false, false, false, true]);
    }

    #[test]
    fn a_backoff_for_a_probe_ends_when_that_has_gone_or_works_though_nobody_saw_it() {
        for works in [false, true] {
            let (mut bench, mut health) = (Bench::new(), Health::default());
            let pool = bench.state.cluster.pools["p"].clone();
            note(&mut bench, &mut health, "a", Outcome::LaunchFailed("no".into()));
            health.of(&bench.state, &pool).probe = Some("probe".into());
            note(&mut bench, &mut health, "probe", Outcome::Claimed);
            let mut probe = tenon_model::NodeClaim { name: "probe".into(), ..Default::default() };
            bench.state.insert(Object::NodeClaim(probe.clone().into()));
            bench.step(|cx| drop(health.verdict(cx, &pool)));
            assert!(is_backing_off(&bench.state, &pool));

            let (kind, status) = (tenon_model::conditions::INITIALIZED.into(), tenon_model::Status::True);
            probe.status.conditions.0.push(tenon_model::Condition { kind, status, ..Default::default() });
            bench.state.insert(Object::NodeClaim(probe.into()));
            if !works {
                bench.state.remove(Kind::NodeClaim, &"probe".into());
            }
            bench.step(|cx| drop(health.verdict(cx, &pool)));
            assert_eq!((is_backing_off(&bench.state, &pool), health.0["p"].is_doubtful()), (false, !works));
        }
    }

    #[test]
    fn a_type_that_twice_fails_to_join_becomes_the_last_resort() {
        let (mut bench, mut health) = (Bench::new(), Health::default());
        let known = ["a", "b"].map(|claim| {
            note(&mut bench, &mut health, claim, Outcome::BootFailed("no Node".into()));
            let all = bench.state.cluster.unavailable_offerings.values();
            all.map(|it| (it.scope[0].values.concat(), it.last_resort)).collect::<Vec<_>>()
        });
        assert_eq!(known, [vec![], vec![("m".into(), true)]]);
    }
}
