//! Each controller's memory, and which of it each task is given.

use tenon_model::Key;

use super::{handover, saved};
use crate::admission::{Commits, Parts, SOON, Work};
use crate::demand::Demand;
use crate::drift::Drift;
use crate::effect::{Call, Listing, Subject, Task};
use crate::evacuation::{Evacuation, depart, pacing, surge};
use crate::memory::evictions::Evictions;
use crate::memory::findings::Findings;
use crate::memory::health::Health;
use crate::memory::purchases::Purchases;
use crate::memory::unwritten::Unwritten;
use crate::moves::Moves;
use crate::nodeclaim::batch::Batches;
use crate::nodeclaim::notices::Notices;
use crate::nodeclaim::orphans::Orphans;
use crate::nodeclaim::{lifecycle, register, terminate};
use crate::nodepool::{buffer, class, overlay, pool};
use crate::rejections::Rejections;
use crate::requests::Requests;
use crate::scale_in::ScaleIn;
use crate::state::State;
use crate::steering::Steering;
use crate::step::{Next, Result, Signal, Step, caught};

/// After so many failures to read the last leader's memory, it is better to go on without.
const LOAD_ATTEMPTS: u32 = 3;

/// No controller sees this, only the parts that [`Controllers::step`] hands it.
#[derive(Default)]
pub struct Controllers {
    pub is_started: bool,
    pub work: Work,
    pub commits: Commits,
    pub notices: Notices,
    pub rejections: Rejections,
    pub demand: Demand,
    pub scale_in: ScaleIn,
    batches: Batches,
    orphans: Orphans,
    steering: Steering,
    moves: Moves,
    evacuation: Evacuation,
    drift: Drift,
    requests: Requests,
    health: Health,
    purchases: Purchases,
    evictions: Evictions,
    unwritten: Unwritten,
    findings: Findings,
    saved: saved::Stored,
}

impl Controllers {
    pub fn step(&mut self, cx: &mut Step, task: &Task) -> Result<Next> {
        match task {
            Task::Start => self.start(cx),
            Task::SaveMemory => {
                saved::save(cx, &mut self.saved, &self.health, &self.purchases, &self.rejections, &self.demand)
            }
            Task::Commit(lease) => {
                let Self { work, moves, health, purchases, evictions, unwritten, findings, rejections, .. } = self;
                self.commits.step(
                    cx,
                    lease,
                    Parts { work, moves, health, purchases, evictions, unwritten, findings, rejections },
                )
            }
            Task::Recount => self.recount(cx),
            Task::Purchases => Ok(self.purchases.step(cx, &self.unwritten)),
            Task::Rejections => self.rejections.step(cx),

            Task::Demand => Ok(self.demand.step(cx)),
            Task::ScaleIn => self.scale_in.step(cx, &mut self.evacuation),
            Task::NodeClaim(name) => lifecycle::step(cx, name, &mut self.batches, &self.drift, &self.evacuation),
            Task::Gather(spec) => Ok(self.batches.gather(cx, spec)),
            Task::Batch(first) => self.batches.step(cx, first),
            Task::BootingNodes => register::reread_booting_nodes(cx),
            Task::UnclaimedNode(name) => terminate::step_unclaimed(cx, name, &self.evacuation),
            Task::Orphans(provider) => self.orphans.step(cx, *provider),
            Task::Notice(provider, id) => self.notices.step(cx, *provider, id),

            Task::Steering => Ok(self.steering.step(cx)),
            Task::Hints => self.steering.hint(cx),
            Task::Hold(node) => self.steering.step_hold(cx, node),

            Task::Move(id) => self.moves.step(cx, id, &mut self.evacuation, &mut self.unwritten),
            Task::Evacuation => Ok(pacing::step(cx, &mut self.evacuation, &self.evictions)),
            Task::Departure(uid) => depart::step(cx, uid, &mut self.evacuation, &mut self.evictions),
            Task::SavedRoom(node) => pacing::step_saved_room(cx, node, &mut self.evacuation),
            Task::ReleasedPod(key) => surge::step(cx, key, &mut self.evacuation),

            Task::InvalidAnnotation(pod) => Ok(warn_of_annotation(cx, pod)),
            Task::NodePool(name) => pool::step(cx, name, &mut self.health, &mut self.findings),
            Task::NodeClass(key) => class::step(cx, key, &mut self.drift),
            Task::NodeOverlay(name) => overlay::step(cx, name, &mut self.findings),
            Task::Buffer(key) => buffer::step(cx, key, &mut self.findings),
            Task::ProvisioningRequest(key) => self.requests.step(cx, key, &mut self.findings, &self.health),
            Task::Handover => handover::step(cx),
        }
    }

    /// Takes a signal that is for a controller's memory.
    pub fn hear(&mut self, cx: &mut Step, signal: Signal) {
        match signal {
            Signal::ProvisionSoon => self.work.provision_soon(cx.now),
            Signal::Review => self.work.review(cx.now),
            Signal::LetPodsLand => self.work.let_pods_land(cx.now),
            Signal::Doubt => {
                self.work.doubted = Some(cx.now);
                cx.wake(Task::Recount);
            }
            Signal::Machine { pool, claim, outcome } => self.health.note(cx, &pool, &claim, outcome),
            Signal::ClaimRefused { pool, pods, message } => self.purchases.refused(cx, &pool, &pods, &message),
            Signal::MoveFailed(id, cause) => self.moves.fail(cx, &id, cause, &mut self.evacuation),
            Signal::Wake(_)
            | Signal::Remember(_)
            | Signal::Forget(..)
            | Signal::Nominate(_)
            | Signal::PlaceSlots(_) => {}
        }
    }

    fn start(&mut self, cx: &mut Step) -> Result<Next> {
        // Our watches may lag behind the last writes of the leader before.
        cx.all([Listing::Claims, Listing::Nodes], |cx, listing| cx.call(Call::List(listing)))?;
        match caught(cx.ask::<Option<String>>(Call::LoadMemory))? {
            Ok(text) => {
                self.saved =
                    saved::load(cx, text, &mut self.health, &mut self.purchases, &mut self.rejections, &mut self.demand)
            }
            Err(error) if !error.is_refusal() && cx.attempt.failures < LOAD_ATTEMPTS => return Err(error.into()),
            Err(error) => tracing::warn!(%error, "cannot read what the last leader had learnt"),
        }
        self.is_started = true;
        self.demand.start(cx.state);
        self.work.start(cx.now);
        Ok(Next::WhenWoken)
    }

    fn recount(&mut self, cx: &mut Step) -> Result<Next> {
        let Some(doubted) = self.work.doubted else { return Ok(Next::WhenWoken) };
        // A write that is still under way in the API server gets a moment to land.
        if tenon_model::duration::between(doubted, cx.attempt.began) < SOON {
            return Ok(Next::After(cx.remaining(doubted, SOON).unwrap_or_default()));
        }
        cx.call(Call::List(Listing::Claims))?;
        self.work.doubted = None;
        Ok(Next::WhenWoken)
    }
}

fn warn_of_annotation(cx: &mut Step, key: &Key) -> Next {
    if let Some((pod, cause)) = cx.state.cluster.pods.get(key).and_then(|pod| Some((pod, pod.annotated_hold(cx.now)?)))
    {
        cx.warn_of(pod, "InvalidDoNotDisrupt", "", &cause);
    }
    Next::WhenWoken
}

/// The object on which a task's lasting failure is told.
pub fn subject(state: &State, task: &Task) -> Option<Subject> {
    let cluster = &state.cluster;
    let class_user = |key: &Key| cluster.pools.values().find(|pool| pool.spec.node_class.key() == *key);
    match task {
        Task::NodeClaim(name) | Task::Batch(name) => cluster.claims.get(name).map(Subject::from),
        Task::UnclaimedNode(name) => cluster.nodes.get(name).map(Subject::from),
        Task::Move(id) => state.members_of(id).next().map(Subject::NodeClaim),
        Task::ReleasedPod(key) => cluster.pods.get(key).map(Subject::from),
        Task::NodePool(name) => cluster.pools.get(name).map(Subject::from),
        Task::NodeClass(key) => class_user(key).map(Subject::from),
        _ => None,
    }
}
