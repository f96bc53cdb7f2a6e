//! When there is work for a scheduler, and who has it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_model::{Plan, duration};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{LeaseWorkResponse, Revision, WorkKind};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::Span;
use tracing::field::Empty;

use super::Leader;
use crate::args::Settings;
use crate::mirror::State;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Pods that are still pending are looked at again this often.
const PROVISION_RETRY: Duration = Duration::from_secs(10);
/// Lets a run of failures or deletions gather into one round.
const SOON: Duration = Duration::from_millis(500);
const LANDING: Duration = Duration::from_secs(5);
/// The least pause between searches for disruptions. A slow search is followed by a longer one.
const DISRUPT_PAUSE: Duration = Duration::from_secs(3);
const DISRUPT_COST_FACTOR: u32 = 5;
/// Catalogues change without any change in the cluster. So an idle one is searched again after a multiple of what the
/// last search took, within these bounds, and sooner if that left a node which should go.
const DISRUPT_BRISK: Duration = Duration::from_secs(30);
const DISRUPT_IDLE: Duration = Duration::from_secs(600);
const IDLE_COST_FACTOR: u32 = 400;
const HELD_COST_FACTOR: u32 = 20;

pub struct Board {
    batch_idle: Duration,
    batch_max: Duration,
    slots: Mutex<Slots>,
    bell: Notify,
    /// Held through a commit, so that each is checked against all before it.
    pub committing: tokio::sync::Mutex<()>,
}

struct Slots {
    provision: Slot,
    disrupt: Slot,
    /// When the first and the last pod of the open batch came.
    batch: Option<(Instant, Instant)>,
    /// The open batch's trace: its root, and the span of the wait.
    batch_trace: Option<(Span, Span)>,
    landing_until: Instant,
    /// The earliest start of the next search for disruptions.
    disrupt_from: Instant,
    /// When a round was last asked for that is to go out even with no pod pending, unless one has been committed since.
    review: Option<Instant>,
    /// A write may have landed unseen.
    unsure: bool,
}

#[derive(Default)]
struct Slot {
    due: Option<Instant>,
    out: Option<Grant>,
}

#[derive(Clone)]
pub struct Grant {
    id: String,
    pub kind: WorkKind,
    pub revision: Revision,
    pub since: Instant,
    /// The root of the batch's trace.
    pub span: Span,
    committing: bool,
    ended: CancellationToken,
}

/// A scheduler's hold on a piece of work. Dropping it hands the work on, unless the plan is being committed.
pub struct Lease {
    leader: Arc<Leader>,
    id: String,
    ended: CancellationToken,
}

impl Slot {
    fn due_by(&mut self, time: Instant) -> bool {
        let sooner = self.due.is_none_or(|due| time < due);
        self.due = self.due.filter(|_| !sooner).or(Some(time));
        sooner
    }
}

impl Slots {
    fn slot(&mut self, kind: WorkKind) -> &mut Slot {
        if kind == WorkKind::Provision { &mut self.provision } else { &mut self.disrupt }
    }

    fn holding(&mut self, id: &str) -> Option<&mut Slot> {
        [&mut self.provision, &mut self.disrupt]
            .into_iter()
            .find(|slot| slot.out.as_ref().is_some_and(|grant| grant.id == id))
    }
}

impl Board {
    pub fn new(settings: &Settings) -> Self {
        let now = Instant::now();
        let due = || Slot { due: Some(now), out: None };
        Self {
            batch_idle: settings.batch_idle_duration.min(DISRUPT_IDLE),
            batch_max: settings.batch_max_duration.min(DISRUPT_IDLE),
            slots: Mutex::new(Slots {
                provision: due(),
                disrupt: due(),
                batch: None,
                batch_trace: None,
                landing_until: now,
                disrupt_from: now,
                review: None,
                unsure: false,
            }),
            bell: Notify::new(),
            committing: tokio::sync::Mutex::new(()),
        }
    }

    /// A pod has become pending.
    pub fn batch_pod(&self) {
        let now = Instant::now();
        let mut slots = self.slots.lock();
        match &mut slots.batch {
            Some((_, last)) => *last = now,
            None => {
                slots.batch = Some((now, now));
                let root = provision_span();
                slots.batch_trace = Some((root.clone(), tracing::info_span!(parent: &root, "batch pending pods")));
                self.bell.notify_waiters();
            }
        }
    }

    /// kube-scheduler is still working through a burst, so more pods are likely to come.
    pub fn prolong_batch(&self) {
        if let Some((_, last)) = &mut self.slots.lock().batch {
            *last = Instant::now();
        }
    }

    /// Something other than a new pod may call for a launch.
    pub fn provision_soon(&self) {
        if self.slots.lock().provision.due_by(Instant::now() + SOON) {
            self.bell.notify_waiters();
        }
    }

    /// An object waits for a scheduler's finding.
    pub fn review(&self) {
        self.slots.lock().review = Some(Instant::now());
        self.provision_soon();
    }

    /// Puts off the next look at pods that are already planned for, while kube-scheduler is binding them. New pods
    /// are not held up, and one round is put off by [`PROVISION_RETRY`] at most.
    pub fn let_pods_land(&self) {
        self.slots.lock().landing_until = Instant::now() + LANDING;
    }

    /// Anything may make a disruption possible.
    pub fn note_change(&self) {
        let mut slots = self.slots.lock();
        let time = slots.disrupt_from.max(Instant::now() + SOON);
        if slots.disrupt.due_by(time) {
            self.bell.notify_waiters();
        }
    }

    /// A write failed in a way that leaves its outcome unknown: NodeClaims are read afresh before any more work.
    pub fn doubt(&self) {
        self.slots.lock().unsure = true;
    }

    pub fn is_in_doubt(&self) -> bool {
        self.slots.lock().unsure
    }

    /// Turns a lease into a commit, once.
    pub fn accept(&self, id: &str, revision: Revision) -> Result<Grant, Status> {
        let mut slots = self.slots.lock();
        let grant = slots.holding(id).and_then(|slot| slot.out.as_mut()).filter(|grant| !grant.committing);
        let grant = grant.ok_or_else(|| Status::aborted(format!("lease {id:?} has ended or has been used")))?;
        if revision.epoch != grant.revision.epoch || revision.sequence < grant.revision.sequence {
            return Err(Status::failed_precondition(format!(
                "the plan is from {revision:?}, before {:?}",
                grant.revision
            )));
        }
        grant.committing = true;
        Ok(grant.clone())
    }

    /// Ends a commit. With `again`, some of the plan did not hold.
    pub fn finish(&self, grant: &Grant, again: bool, plan: &Plan) {
        let now = Instant::now();
        let routine = if grant.kind == WorkKind::Provision { PROVISION_RETRY } else { rest(now - grant.since, plan) };
        let wait = if again {
            SOON
        } else {
            plan.recheck.map_or(routine, |time| duration::between(Timestamp::now(), time).clamp(SOON, routine))
        };
        let mut slots = self.slots.lock();
        if grant.kind == WorkKind::Disrupt {
            slots.disrupt_from = now + DISRUPT_PAUSE.max((now - grant.since) * DISRUPT_COST_FACTOR).min(TIME_LIMIT);
        } else {
            slots.review.take_if(|asked| *asked < grant.since);
        }
        let slot = slots.slot(grant.kind);
        slot.out = None;
        slot.due_by(now + wait);
        grant.ended.cancel();
        self.bell.notify_waiters();
    }

    fn release(&self, id: &str) {
        if let Some(slot) = self.slots.lock().holding(id)
            && let Some(grant) = slot.out.take_if(|grant| !grant.committing)
        {
            tracing::warn!(lease = id, kind = ?grant.kind, "a scheduler dropped its work");
            slot.due_by(Instant::now() + SOON);
            self.bell.notify_waiters();
        }
    }

    /// The work that is due first, and when.
    fn next(&self, slots: &Slots) -> Option<(Instant, WorkKind)> {
        // An open batch holds back a round that is due for other reasons: pods pack better together.
        let closes = slots.batch.map(|(first, last)| (first + self.batch_max).min(last + self.batch_idle));
        let routine = slots.provision.due.map(|due| slots.landing_until.clamp(due, due + PROVISION_RETRY));
        let provision = closes.or(routine).filter(|_| slots.provision.out.is_none());
        let disrupt = slots.disrupt.due.map(|due| due.max(slots.disrupt_from)).filter(|_| slots.disrupt.out.is_none());
        let offers = [(provision, WorkKind::Provision), (disrupt, WorkKind::Disrupt)];
        offers.into_iter().filter_map(|(time, kind)| Some((time?, kind))).min()
    }

    /// Takes work that is due, or says until when there is none.
    fn take(&self, state: &State, epoch: u64, scheduler: &str) -> Result<Grant, Option<Instant>> {
        let mut slots = self.slots.lock();
        loop {
            let (time, kind) = self.next(&slots).ok_or(None)?;
            if time > Instant::now() {
                return Err(Some(time));
            }
            slots.slot(kind).due = None;
            let span = if kind == WorkKind::Provision {
                slots.batch = None;
                let root = slots.batch_trace.take().map(|(root, _)| root);
                if slots.review.is_none() && !needs_room(state) {
                    continue;
                }
                let root = root.unwrap_or_else(provision_span);
                let pending: usize = state.pending_shapes().map(|shape| state.pending_like(shape)).sum();
                root.record("scheduler", scheduler).record("pending_pods", pending);
                root
            } else if state.cluster.claims.is_empty() {
                continue;
            } else {
                tracing::info_span!(parent: None, "disrupt", scheduler)
            };
            let grant = Grant {
                id: format!("{epoch}-{:016x}", rand::random::<u64>()),
                kind,
                revision: Revision { epoch, sequence: state.sequence },
                since: Instant::now(),
                span,
                committing: false,
                ended: CancellationToken::new(),
            };
            return Ok(slots.slot(kind).out.insert(grant).clone());
        }
    }
}

fn rest(search: Duration, plan: &Plan) -> Duration {
    let is_held = plan.kept.iter().any(|kept| kept.wanted.is_some());
    (search * if is_held { HELD_COST_FACTOR } else { IDLE_COST_FACTOR }).clamp(DISRUPT_BRISK, DISRUPT_IDLE)
}

/// Whether anything may call for a launch, or a static pool for a removal.
fn needs_room(state: &State) -> bool {
    let cluster = &state.cluster;
    let mut standings = cluster.pools.values().filter_map(|pool| cluster.standing(pool));
    state.pending_shapes().len() > 0
        || cluster.claims.values().any(|claim| claim.is_leaving())
        || cluster.headroom.values().any(|room| !room.seats.is_empty())
        || standings.any(|standing| standing.lacking + standing.surplus > 0)
}

fn provision_span() -> Span {
    tracing::info_span!(parent: None, "provision", scheduler = Empty, pending_pods = Empty)
}

/// Waits for work.
pub async fn lease(leader: &Arc<Leader>, scheduler: &str) -> (LeaseWorkResponse, Lease) {
    let board = &leader.work;
    let grant = loop {
        leader.mirror.wait_until(|freshness| freshness.is_live()).await;
        let rung = board.bell.notified();
        if board.is_in_doubt() {
            let _no_commit = board.committing.lock().await;
            // A write that is still under way in the API server gets a moment to land.
            sleep(SOON).await;
            leader.claims.sync().await;
            board.slots.lock().unsure = false;
        }
        let taken = board.take(&leader.mirror.read(), leader.term.epoch, scheduler);
        match taken {
            Ok(grant) => break grant,
            Err(Some(time)) => drop(timeout_at(time, rung).await),
            Err(None) => rung.await,
        }
    };
    let work = LeaseWorkResponse {
        lease_id: grant.id.clone(),
        kind: grant.kind.into(),
        revision: Some(grant.revision),
        time_limit: TIME_LIMIT.to_wire(),
        traceparent: tenon_rpc::trace::traceparent(&grant.span).unwrap_or_default(),
    };
    (work, Lease { leader: leader.clone(), id: grant.id, ended: grant.ended })
}

impl Lease {
    /// Resolves when the plan has been committed or the time is up.
    pub async fn ended(self) {
        let _ = timeout(TIME_LIMIT, self.ended.cancelled()).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leader.work.release(&self.id);
    }
}
