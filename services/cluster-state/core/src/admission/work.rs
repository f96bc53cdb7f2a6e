//! When there is work for a scheduler, and who has it.
//!
//! Each kind of work falls due for all pools at once, and is handed out in as many [`Scope`]s as there are schedulers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::duration::{after, between};
use tenon_model::timeouts::{PROVISION_RETRY, WORK_LEASE};
use tenon_model::{Code, Key, Plan, Scope};

use crate::effect::WorkKind;
use crate::settings::Settings;
use crate::state::State;

/// Lets a run of failures or deletions gather into one round.
pub const SOON: Duration = Duration::from_millis(500);
const LANDING: Duration = Duration::from_secs(5);
/// The least pause between searches for disruptions. A slow search is followed by a longer one.
const DISRUPT_PAUSE: Duration = Duration::from_secs(3);
const DISRUPT_COST_FACTOR: u32 = 5;
/// Catalogues change without any change in the cluster. So an idle one is searched again after a multiple of what the
/// last search took, within these bounds, and sooner if that left a node which should go.
const DISRUPT_BRISK: Duration = Duration::from_secs(30);
const DISRUPT_IDLE: Duration = Duration::from_secs(600);
/// Where pods turn over, the share of them that calls for another search.
const CHURN: f64 = 0.015;
const IDLE_COST_FACTOR: u32 = 400;
const HELD_COST_FACTOR: u32 = 20;

/// A scheduler's lease on a piece of work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub id: Key,
    pub scheduler: Key,
    pub kind: WorkKind,
    pub scope: Scope,
    /// The state's, which has every earlier commit.
    pub sequence: u64,
    pub since: Timestamp,
    is_committing: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotAccepted {
    #[error("the lease has ended or has been used")]
    NoLease,
    #[error("the plan is from a state before that of its lease")]
    TooOld,
}

#[derive(Default)]
pub struct Work {
    provision: Round,
    disrupt: Round,
    out: BTreeMap<Key, Grant>,
    granted: u64,
    /// By scheduler: the number of its last grant.
    served: BTreeMap<Key, u64>,
    /// When the first and the last pod of the open batch came.
    batch: Option<(Timestamp, Timestamp)>,
    landing_until: Timestamp,
    /// The earliest start of the next search for disruptions.
    disrupt_from: Timestamp,
    /// How many pods have come or gone since that search, and whether it left nodes that should go.
    churn: usize,
    is_waiting: bool,
    /// Pods come and go often enough to bring searches by themselves.
    turns_over: bool,
    /// When a round was last asked for that is to go out even with no pod pending, unless one has been committed since.
    review: Option<Timestamp>,
    /// Since when a NodeClaim may have been created unseen.
    pub doubted: Option<Timestamp>,
}

#[derive(Default)]
struct Round {
    due: Option<Timestamp>,
    /// The parts of the last round that are yet to go out.
    left: Vec<Scope>,
}

impl Round {
    fn due_by(&mut self, time: Timestamp) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Work {
    pub fn start(&mut self, now: Timestamp) {
        self.provision.due_by(now);
        self.disrupt.due_by(now);
    }

    /// A pod has become pending.
    pub fn batch_pod(&mut self, now: Timestamp) {
        self.batch.get_or_insert((now, now)).1 = now;
    }

    /// kube-scheduler is still working through a burst, so more pods are likely to come.
    pub fn prolong_batch(&mut self, now: Timestamp) {
        self.batch.iter_mut().for_each(|(_, last)| *last = now);
    }

    pub fn is_batching(&self) -> bool {
        self.batch.is_some()
    }

    /// Something other than a new pod may call for a launch.
    pub fn provision_soon(&mut self, now: Timestamp) {
        self.provision.due_by(after(now, SOON));
    }

    /// An object waits for a scheduler's finding.
    pub fn review(&mut self, now: Timestamp) {
        self.review = Some(now);
        self.provision_soon(now);
    }

    /// Puts off the next look at pods that are already planned for, while kube-scheduler is binding them. New pods
    /// are not held up, and one round is put off by [`PROVISION_RETRY`] at most.
    pub fn let_pods_land(&mut self, now: Timestamp) {
        self.landing_until = after(now, LANDING);
    }

    /// Anything may make a disruption possible.
    pub fn note_change(&mut self, now: Timestamp) {
        self.disrupt.due_by(after(now, SOON));
    }

    /// Pods have come or gone. Where many do, a few change little, unless the last plan had something to wait for.
    pub fn note_churn(&mut self, pods: usize, state: &State) {
        self.churn += pods;
        self.turns_over = !state.cluster.turnover.is_empty();
        if self.is_waiting || !self.turns_over || self.churn as f64 + 1.0 > CHURN * state.cluster.pods.len() as f64 {
            self.note_change(state.now);
        }
    }

    /// Brings the timers forward, after the clock was set back.
    pub fn clock_went_back(&mut self, now: Timestamp) {
        (self.batch, self.landing_until, self.disrupt_from) = (None, now, now);
        self.start(now);
    }

    fn round(&mut self, kind: WorkKind) -> &mut Round {
        if kind == WorkKind::Provision { &mut self.provision } else { &mut self.disrupt }
    }

    fn is_free(&self, kind: WorkKind, scope: &Scope) -> bool {
        !self.out.values().any(|grant| grant.kind == kind && grant.scope.overlaps(scope))
    }

    /// When the next round of a kind begins. None does while one plan is being made for all pools.
    fn due(&self, kind: WorkKind, settings: &Settings) -> Option<Timestamp> {
        if self.out.values().any(|grant| grant.kind == kind && grant.scope == Scope::default()) {
            return None;
        }
        if kind == WorkKind::Disrupt {
            return self.disrupt.due.map(|due| due.max(self.disrupt_from));
        }
        // An open batch holds back a round that is due for other reasons: pods pack better together.
        let [most, idle] = [settings.batch_max_duration, settings.batch_idle_duration].map(|it| it.min(DISRUPT_IDLE));
        let closes = self.batch.map(|(first, last)| after(first, most).min(after(last, idle)));
        closes.or(self.provision.due.map(|due| self.landing_until.clamp(due, after(due, PROVISION_RETRY))))
    }

    /// When [`Work::grant`] may next have work, other than by the end of a lease.
    pub fn next(&self, settings: &Settings) -> Option<Timestamp> {
        [WorkKind::Provision, WorkKind::Disrupt].into_iter().filter_map(|kind| self.due(kind, settings)).min()
    }

    /// Gives a piece of work that is due to whichever of the `waiting` schedulers has least to do.
    pub fn grant(&mut self, state: &State, settings: &Settings, waiting: &[Key]) -> Option<Grant> {
        let known: BTreeSet<_> =
            waiting.iter().chain(self.out.values().map(|grant| &grant.scheduler)).cloned().collect();
        self.served.retain(|name, _| known.contains(name));
        for kind in [WorkKind::Provision, WorkKind::Disrupt] {
            if self.due(kind, settings).is_some_and(|due| due <= state.now) {
                let is_needed = match kind {
                    WorkKind::Provision => self.review.is_some() || needs_room(state),
                    WorkKind::Disrupt => !state.cluster.claims.is_empty(),
                };
                self.batch.take_if(|_| kind == WorkKind::Provision);
                let left = if is_needed { state.cluster.scopes(known.len()) } else { vec![] };
                *self.round(kind) = Round { due: None, left };
            }
            let held = |name: &Key| {
                self.out.values().filter(|grant| grant.scheduler == *name).map(|it| it.kind).collect::<Vec<_>>()
            };
            // Each scheduler keeps a worker free of searches for savings, so that pending pods never wait for one.
            let able = waiting.iter().filter(|name| kind == WorkKind::Provision || !held(name).contains(&kind));
            let Some(scheduler) = able.min_by_key(|name| (held(name).len(), self.served.get(*name))).cloned() else {
                continue;
            };
            let left = if kind == WorkKind::Provision { &self.provision.left } else { &self.disrupt.left };
            let Some(at) = left.iter().position(|scope| self.is_free(kind, scope)) else { continue };
            let scope = self.round(kind).left.remove(at);
            self.granted += 1;
            self.served.insert(scheduler.clone(), self.granted);
            let (id, sequence, since) = (Key::from(self.granted.to_string()), state.sequence, state.now);
            let grant = Grant { id: id.clone(), scheduler, kind, scope, sequence, since, is_committing: false };
            self.out.insert(id, grant.clone());
            return Some(grant);
        }
        None
    }

    /// Turns a lease into a commit, once.
    pub fn accept(&mut self, id: &str, sequence: Option<u64>) -> Result<Grant, NotAccepted> {
        let grant = self.out.get_mut(id).filter(|grant| !grant.is_committing).ok_or(NotAccepted::NoLease)?;
        if sequence < Some(grant.sequence) {
            return Err(NotAccepted::TooOld);
        }
        grant.is_committing = true;
        Ok(grant.clone())
    }

    /// Hands on the work of a scheduler that has dropped it.
    pub fn release(&mut self, id: &str, now: Timestamp) {
        if let Some(kind) = self.out.get(id).filter(|grant| !grant.is_committing).map(|grant| grant.kind) {
            tracing::warn!(lease = id, ?kind, "a scheduler dropped its work");
            self.out.remove(id);
            self.round(kind).due_by(after(now, SOON));
        }
    }

    /// Ends a commit. With `again`, some of the plan did not hold.
    pub fn finish(&mut self, grant: &Grant, again: bool, plan: &Plan, now: Timestamp) {
        let took = between(grant.since, now);
        let routine = if grant.kind == WorkKind::Provision {
            self.review.take_if(|asked| *asked < grant.since);
            PROVISION_RETRY
        } else {
            self.disrupt_from = after(now, DISRUPT_PAUSE.max(took * DISRUPT_COST_FACTOR).min(WORK_LEASE));
            let is_held = plan.kept.iter().any(|kept| kept.wanted.is_some() && kept.cause.code != Code::HoldsSpareRoom);
            (self.is_waiting, self.churn) = (is_held, 0);
            let least = if self.turns_over && !is_held { DISRUPT_IDLE } else { DISRUPT_BRISK };
            (took * if is_held { HELD_COST_FACTOR } else { IDLE_COST_FACTOR }).clamp(least, DISRUPT_IDLE)
        };
        let wait =
            if again { SOON } else { plan.recheck.map_or(routine, |time| between(now, time).clamp(SOON, routine)) };
        self.out.remove(&grant.id);
        self.round(grant.kind).due_by(after(now, wait));
    }
}

/// Whether anything may call for a launch, or a static pool for a removal.
fn needs_room(state: &State) -> bool {
    let cluster = &state.cluster;
    let mut standings = cluster.pools.values().filter_map(|pool| cluster.standing(pool));
    state.pending_shapes().len() > 0
        || cluster
            .claims
            .values()
            .any(|claim| claim.is_leaving() && !claim.is_being_consolidated() && state.evacuees(claim).next().is_some())
        || cluster.headroom.values().any(|room| !room.hosts.is_empty() && room.spare_in().is_none())
        || standings.any(|standing| standing.lacking + standing.surplus > 0)
}
