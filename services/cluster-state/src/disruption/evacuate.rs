//! Evicts the pods of all moves, so that they land as planned.
//!
//! A successor is bound within milliseconds, too soon for any hint. So every destination gets a `PreferNoSchedule`
//! taint, which is lifted from one at a time while its own pods are evicted. A pod may still land on a node that is no
//! destination, or whose turn is over, but not on room that a later pod needs. The taint never keeps a pod Pending.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tenon_model::{Key, NodeClaim, Pod, Reason, Taint};
use tokio::time::{Instant, sleep, timeout};

use super::replicas::{Workload, spread_allows};
use super::{Record, UNDO_WINDOW, evacuees, surge};
use crate::error::{Error, Result, retry_stale};
use crate::leader::Leader;
use crate::lifecycle::{self, NodePatch};
use crate::mirror::State;

/// How long a destination stays open for successors that have not been bound.
const LANDING: Duration = Duration::from_secs(3);
const LANDING_POLL: Duration = Duration::from_millis(25);
const BLOCKED_POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(30);
/// A refusal that the mirror did not foresee, by an admission webhook for one, is not repeated sooner.
const REFUSAL_PAUSE: Duration = Duration::from_secs(10);
/// A workload that lost a pod this recently has a successor coming, even if none shows yet.
const SUCCESSOR_EXPECTED: Duration = Duration::from_secs(10);
const CONCURRENCY: usize = 8;

struct Evacuee {
    pod: Arc<Pod>,
    claim: Arc<NodeClaim>,
    record: Arc<Record>,
}

/// What to do with a pod when its destination's turn comes.
#[derive(Clone, Copy, PartialEq)]
enum Action {
    Evict,
    /// Start its successor first.
    Release,
}

/// A pod, by its place among those of its destination, and what to do with it.
type Step = (usize, Action);

#[derive(Default)]
struct Survey {
    /// The Nodes that pods of any move are still to go to.
    awaited: BTreeSet<Key>,
    /// The pods that may go, by destination Node: `None` for anywhere.
    due: BTreeMap<Option<Key>, Vec<Evacuee>>,
}

pub async fn evacuate(leader: Arc<Leader>) {
    let mut refused: HashMap<Key, Instant> = HashMap::new();
    let mut open = None;
    loop {
        refused.retain(|_, since| since.elapsed() < REFUSAL_PAUSE);
        let pause = match round(&leader, &mut open, &mut refused).await {
            Ok(pause) => pause,
            Err(error) => {
                tracing::warn!(%error, "an evacuation is held up");
                Some(BLOCKED_POLL * 4)
            }
        };
        if let Some(pause) = pause {
            sleep(LANDING_POLL * 4).await;
            let _ = timeout(pause, leader.moves.bell.notified()).await;
        }
    }
}

/// Gives one destination its turn. Returns how long to wait if none could use one.
async fn round(
    leader: &Leader,
    open: &mut Option<Key>,
    refused: &mut HashMap<Key, Instant>,
) -> Result<Option<Duration>> {
    let (survey, turn) = {
        let state = leader.mirror.read();
        let survey = Survey::of(leader, &state);
        let turn = survey.choose(leader, &state, open, refused);
        (survey, turn)
    };
    let Some((destination, chosen)) = turn.filter(|_| leader.mirror.freshness().is_live()) else {
        if survey.due.is_empty() {
            save_room(leader, &BTreeSet::new()).await?;
        }
        return Ok(Some(if survey.due.is_empty() { IDLE_POLL } else { BLOCKED_POLL }));
    };
    open.clone_from(&destination);
    save_room(leader, &survey.awaited.iter().filter(|node| Some(*node) != open.as_ref()).cloned().collect()).await?;

    let evacuees = &survey.due[&destination];
    let chosen: Vec<_> = chosen.into_iter().map(|(index, action)| (&evacuees[index], action)).collect();
    let before: HashMap<_, _> = {
        let state = leader.mirror.read();
        let moving = chosen.iter().filter(|(evacuee, _)| evacuee.pod.shape.released.is_none());
        moving
            .filter_map(|(evacuee, _)| Workload::of(&evacuee.pod))
            .map(|workload| (workload.bound(&state), workload))
            .map(|(bound, workload)| (workload, bound))
            .collect()
    };
    let acts: Vec<_> = chosen.iter().map(|(evacuee, action)| act(leader, evacuee, *action)).collect();
    let results: Vec<_> = futures::stream::iter(acts).buffered(CONCURRENCY).collect().await;
    for ((evacuee, _), result) in chosen.iter().zip(results) {
        if let Err(error) = result {
            leader.events.warning(evacuee.claim.as_ref(), "DisruptionBlocked", &error.to_string());
            refused.insert(evacuee.pod.uid.clone(), Instant::now());
        }
    }

    let landed = async {
        while before.iter().any(|(workload, bound)| workload.bound(&leader.mirror.read()) < *bound) {
            sleep(LANDING_POLL).await;
        }
    };
    let _ = timeout(LANDING, landed).await;
    Ok(None)
}

impl Survey {
    fn of(leader: &Leader, state: &State) -> Self {
        let mut survey = Self::default();
        for id in state.moves() {
            let may_evict = leader.moves.memory.lock().evacuating.contains_key(id);
            for claim in state.members_of(id) {
                let Some(record) = Record::on(&claim).map(Arc::new) else { continue };
                let planned: HashMap<_, _> = claim.planned_moves().collect();
                for pod in evacuees(state, &claim) {
                    let destination = planned.get(&*pod.key).filter(|_| pod.shape.released.is_none());
                    // Nodes that are not ours are never tainted.
                    let node = destination
                        .and_then(|name| state.node_of(state.claim(name)?.as_ref()))
                        .map(|node| node.name.clone());
                    survey.awaited.extend(node.clone());
                    if may_evict {
                        survey.due.entry(node).or_default().push(Evacuee {
                            pod: pod.clone(),
                            claim: claim.clone(),
                            record: record.clone(),
                        });
                    }
                }
            }
        }
        survey
    }

    /// The next destination, and which of its pods can go now. The open one goes on, to save writes.
    fn choose(
        &self,
        leader: &Leader,
        state: &State,
        open: &Option<Key>,
        refused: &HashMap<Key, Instant>,
    ) -> Option<(Option<Key>, Vec<Step>)> {
        let in_order = || self.due.get_key_value(open).into_iter().chain(&self.due);
        // If the spread of every pod is against its destination, waiting will not help.
        [true, false].into_iter().find_map(|mind_spread| {
            in_order().find_map(|(destination, evacuees)| {
                let node = destination.as_ref().and_then(|name| state.node(name)).filter(|_| mind_spread);
                let mut taken = HashMap::new();
                let candidates = evacuees
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| it.pod.is_active() && !refused.contains_key(&it.pod.uid));
                let chosen = candidates.filter_map(|(index, evacuee)| {
                    let pod = &evacuee.pod;
                    let taken: &mut usize = taken.entry(Workload::of(pod)).or_default();
                    // Counts do not show what this round takes, so a spread workload gives one pod to each.
                    let spread = pod.shape.spread.iter().any(|spread| spread.required);
                    if spread && (*taken > 0 || node.as_ref().is_some_and(|node| !spread_allows(state, pod, node))) {
                        return None;
                    }
                    let action = action(leader, state, evacuee, *taken)?;
                    *taken += 1;
                    Some((index, action))
                });
                Some((destination.clone(), chosen.collect::<Vec<_>>())).filter(|(_, chosen)| !chosen.is_empty())
            })
        })
    }
}

/// `None` if the pod must wait. `taken` of its fellows are going in the same round.
fn action(leader: &Leader, state: &State, evacuee: &Evacuee, taken: usize) -> Option<Action> {
    let Evacuee { pod, claim, .. } = evacuee;
    let now = Timestamp::now();
    let unblocked = state.cluster.eviction_blocker(pod, now).is_none();
    let Some(workload) = Workload::of(pod) else { return unblocked.then_some(Action::Evict) };
    let (ready, active) = (workload.ready(state), workload.pods(state).filter(|pod| pod.is_active()).count());
    let recent =
        leader.moves.memory.lock().evicted.get(&workload).is_some_and(|(time, _)| time.elapsed() < SUCCESSOR_EXPECTED);
    if pod.shape.released.is_some() {
        return (unblocked && surge::has_successor(state, &workload, pod)).then_some(Action::Evict);
    }
    let last_ready = pod.ready && ready <= taken + 1;
    if unblocked && !last_ready {
        return Some(Action::Evict);
    }
    // Others are on their way to being Ready, which frees this one.
    if active > ready || taken > 0 || (recent && active == 1 && workload.pods(state).all(|other| other.uid == pod.uid))
    {
        return None;
    }
    let surges = pod.shape.is_owned_by("ReplicaSet")
        && (pod.shape.surge || state.pool_of(claim).is_some_and(|pool| pool.surges()));
    if surges && !pod.is_protected(now) && !surge::is_under_way(state, &workload) {
        return Some(Action::Release);
    }
    (unblocked && !surges).then_some(Action::Evict)
}

async fn act(leader: &Leader, evacuee: &Evacuee, action: Action) -> Result<()> {
    let Evacuee { pod, record, .. } = evacuee;
    // Never on the watch's word alone: the pod may have been protected a moment ago.
    leader.pods.refresh(&pod.key).await?;
    let current = leader.mirror.read().cluster.pods.get(&pod.key).cloned();
    let Some(pod) = current
        .filter(|current| current.uid == pod.uid && current.is_active() && !current.is_protected(Timestamp::now()))
    else {
        return Ok(());
    };
    if action == Action::Evict || !surge::release(leader, &pod, record).await? {
        lifecycle::evict(leader, &pod).await.map_err(Error::Other)?;
    }
    let mut memory = leader.moves.memory.lock();
    memory.evacuating.entry(record.id.clone()).and_modify(|time| *time = Instant::now());
    memory.evicted.retain(|_, (time, _)| time.elapsed() < UNDO_WINDOW);
    memory.evicted.extend(
        Workload::of(&pod).map(|workload| (workload, (Instant::now(), record.reason == Reason::Underutilized))),
    );
    Ok(())
}

/// Taints exactly these nodes.
async fn save_room(leader: &Leader, wanted: &BTreeSet<Key>) -> Result<()> {
    let taint = Taint::saved_for_move();
    let wrong: Vec<_> = {
        let nodes = &leader.mirror.read().cluster.nodes;
        nodes
            .values()
            .filter(|node| node.has_taint(&taint) != wanted.contains(&node.name))
            .map(|node| node.name.clone())
            .collect()
    };
    let fix = |name| {
        retry_stale(move || async move {
            let Some(node) = leader.mirror.read().node(name) else { return Ok(()) };
            let mut patch = NodePatch::new(&node);
            let taint = Taint::saved_for_move();
            if wanted.contains(name) { patch.taint(&taint) } else { patch.untaint(&taint) }.send(&leader.nodes).await
        })
    };
    let fixes: Vec<_> = wrong.iter().map(|name| fix(&**name)).collect();
    let results: Vec<_> = futures::stream::iter(fixes).buffer_unordered(CONCURRENCY).collect().await;
    results.into_iter().collect()
}
