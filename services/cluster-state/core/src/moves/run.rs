//! Sees a move through, or rolls it back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::{Cause, Key, Kind, NodeClaim, Reason, duration, keys};

use super::progress::{self, Phase, Verdict};
use super::start::{self, Start};
use crate::actions::{annotate, delete_claim};
use crate::conditions::whole_seconds;
use crate::effect::{Report, Task};
use crate::evacuation::Evacuation;
use crate::memory::unwritten::Unwritten;
use crate::move_record::{MoveRecord, metric_label};
use crate::state::State;
use crate::step::{Next, Result, Step, caught};

const POLL: Duration = Duration::from_secs(5);
const EVACUATION_POLL: Duration = Duration::from_secs(1);
/// A move does not evict while another is being marked, lest its pods land on a node of that one. But it waits no longer
/// than this.
const MARKING_PATIENCE: Duration = Duration::from_secs(2);

/// What the leader knows of moves beyond their records. Each map is by the move's ID.
#[derive(Default)]
pub struct Moves {
    starting: BTreeMap<Key, Start>,
    last_begun: Option<Timestamp>,
    failed: BTreeMap<Key, Failure>,
}

struct Failure {
    cause: Cause,
    /// Its nodes are left alone for a while.
    backs_off: bool,
}

impl Moves {
    pub fn begin(&mut self, cx: &mut Step, start: Start) {
        cx.wake(Task::Move(start.record.id.clone()));
        self.last_begun = Some(cx.now);
        self.starting.insert(start.record.id.clone(), start);
    }

    /// Those that have been admitted, and are not wholly written yet.
    pub fn starting(&self) -> impl Iterator<Item = &Start> {
        self.starting.values()
    }

    pub fn began_since(&self, time: Timestamp) -> bool {
        self.last_begun.is_some_and(|begun| begun >= time)
    }

    /// Has a move rolled back.
    pub fn fail(&mut self, cx: &mut Step, id: &Key, cause: Cause, evacuation: &mut Evacuation) {
        evacuation.halt(cx, id);
        self.failed.entry(id.clone()).or_insert(Failure { cause, backs_off: true });
        cx.wake(Task::Move(id.clone()));
    }

    pub fn step(
        &mut self,
        cx: &mut Step,
        id: &Key,
        evacuation: &mut Evacuation,
        unwritten: &mut Unwritten,
    ) -> Result<Next> {
        if self.starting.contains_key(id) {
            return self.start(cx, id, unwritten);
        }
        let members: Vec<_> = cx.state.members_of(id).collect();
        let Some(record) = members.iter().find_map(|claim| MoveRecord::on(claim)) else {
            self.failed.remove(id);
            evacuation.halt(cx, id);
            return Ok(Next::WhenWoken);
        };
        if !self.failed.contains_key(id) {
            let cause = match caught(self.advance(cx, &record, &members, evacuation))? {
                Ok(Ok(next)) => return Ok(next),
                Ok(Err(cause)) => cause,
                Err(error) if error.is_refusal() => error.to_cause(),
                Err(error) => return Err(error.into()),
            };
            self.failed.insert(id.clone(), Failure::of(&record, cause));
        }
        evacuation.halt(cx, id);
        roll_back(cx, &record, &members, &self.failed[id]).map(|()| Next::WhenWoken)
    }

    fn start(&mut self, cx: &mut Step, id: &Key, unwritten: &mut Unwritten) -> Result<Next> {
        let Some(start) = self.starting.get_mut(id) else { return Ok(Next::NOW) };
        if let Err(cause) = caught(start.step(cx, unwritten))?.unwrap_or_else(|error| Err(error.to_cause())) {
            // With no claim marked there is no record to say so, and the same move would come again at once.
            start
                .claims
                .iter()
                .for_each(|it| cx.warn_of(it, "DisruptionBlocked", &format!("{}, but ", start.plan.reason), &cause));
            self.failed.insert(id.clone(), Failure::of(&start.record, cause));
        }
        start.drafts.iter().for_each(|draft| unwritten.settle(&draft.claim.name));
        self.starting.remove(id);
        self.last_begun = Some(cx.now);
        if self.starting.is_empty() {
            cx.state.moves().for_each(|id| cx.wake(Task::Move(id.clone())));
        }
        Ok(Next::NOW)
    }

    /// The inner error is why the move must be rolled back.
    fn advance(
        &self,
        cx: &mut Step,
        record: &MoveRecord,
        members: &[Arc<NodeClaim>],
        evacuation: &mut Evacuation,
    ) -> Result<Result<Next, Cause>> {
        let state = cx.state;
        let phase = match progress::phase(state, record, members) {
            Ok(phase) => phase,
            Err(cause) => return Ok(Err(cause)),
        };
        if matches!(phase, Phase::Unmarked) || members.iter().any(|it| cx.has_patched(Kind::Node, &it.status.node_name))
        {
            evacuation.halt(cx, &record.id);
            return start::taint(cx, members).map(|()| Ok(Next::After(EVACUATION_POLL)));
        }
        if let Phase::Replacing(name) = phase {
            let message = format!("Waiting for its replacement nodeclaim/{name} to be initialised");
            members.iter().for_each(|claim| cx.routine(claim, "DisruptionWaitingReadiness", &message));
            return Ok(Ok(Next::After(POLL)));
        }
        let marking = self.starting().filter(|it| it.record.started <= record.started && !it.is_checked);
        if let Some(wait) = marking.filter_map(|it| cx.remaining(it.since, MARKING_PATIENCE)).max() {
            return Ok(Ok(Next::After(wait)));
        }
        match progress::verdict(state, record, members, &evacuation.permit(cx, &record.id)) {
            Verdict::RollBack(cause) => Ok(Err(cause)),
            Verdict::Finish => finish(cx, record, members).map(Ok),
            Verdict::Wait(cause) => {
                for (claim, cause) in members.iter().filter_map(|claim| Some((claim, cause.as_ref()?))) {
                    cx.warn_of(claim, "DisruptionBlocked", &format!("{}, but ", record.reason), cause);
                }
                Ok(Ok(Next::After(EVACUATION_POLL)))
            }
        }
    }
}

impl Failure {
    /// An empty node that got a pod is no failure, and goes when it is empty again.
    fn of(record: &MoveRecord, cause: Cause) -> Self {
        Self { backs_off: record.reason != Reason::Empty || cause.code == tenon_model::Code::WriteFailed, cause }
    }
}

fn finish(cx: &mut Step, record: &MoveRecord, members: &[Arc<NodeClaim>]) -> Result<Next> {
    if !cx.state.is_live {
        return Ok(Next::After(POLL));
    }
    // The next step judges anew, by what this shows.
    start::read_pods(cx, members)?;
    let message = format!("Disrupting NodeClaim: {}", record.reason);
    cx.all(members, |cx, claim| {
        delete_claim(cx, claim, metric_label(record.reason), |cx| cx.normal(claim, "DisruptionTerminating", &message))
    })?;
    Ok(Next::WhenWoken)
}

/// Replacements stay: they hold whatever has moved, and are removed as empty if that is nothing.
fn roll_back(cx: &mut Step, record: &MoveRecord, members: &[Arc<NodeClaim>], failure: &Failure) -> Result {
    if cx.attempt.failures == 0 && cx.is_first("roll back", &record.id) {
        cx.report(Report::RolledBack { record: record.clone(), cause: failure.cause.clone() });
    }
    let unused = unused_replacements(cx.state, record, members);
    // A replacement that cannot be marked only goes later, which is no reason to leave the nodes tainted.
    cx.each(&unused, |cx, claim| annotate(cx, claim, [(keys::UNUSED, Some("true".into()))]))?;
    cx.all(members, |cx, claim| {
        cx.warn_of(
            claim,
            "DisruptionRolledBack",
            &format!("Keeping the node ({}), because ", record.reason),
            &failure.cause,
        );
        let count = claim.retry_after().map_or(0, |(_, count)| count).saturating_add(1);
        let time = duration::after(whole_seconds(cx.now), NodeClaim::retry_wait(count));
        let retry = failure.backs_off.then(|| format!("{time} {count}"));
        annotate(cx, claim, [(keys::DISRUPTION, None), (keys::PLANNED_MOVES, None), (keys::RETRY_AFTER, retry)])
    })
}

/// The claims that were bought for a move's pods, at its start or later, and have had no pod.
fn unused_replacements(state: &State, record: &MoveRecord, members: &[Arc<NodeClaim>]) -> Vec<Arc<NodeClaim>> {
    let pods = members.iter().flat_map(|claim| state.pods_on(&claim.status.node_name));
    let pods: BTreeSet<_> = pods.map(|pod| &*pod.key).collect();
    let is_for_move = |claim: &NodeClaim| {
        let mut planned = claim.planned_pods().peekable();
        record.replacements.contains(&claim.name)
            || (record.started <= claim.created && planned.peek().is_some() && planned.all(|pod| pods.contains(pod)))
    };
    let idle = state.cluster.claims.values().filter(|it| it.deleted.is_none() && it.status.last_pod_event.is_none());
    idle.filter(|claim| !claim.is_unused_replacement() && is_for_move(claim)).cloned().collect()
}
