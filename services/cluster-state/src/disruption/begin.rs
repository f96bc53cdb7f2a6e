//! Commits moves: check, record, taint, read afresh, launch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{Allowance, Key, Move, NodeClaim, NodePool, Object, Reason, Status, Taint, keys};
use tenon_proto::cluster::v1::SubmitPlanResponse;
use tokio::time::Instant;
use tracing::Instrument;

use super::progress::{check_node, lapse};
use super::record::metric_label;
use super::regret::{EVICTION_MEMORY, REBOUND_WINDOW};
use super::{Record, roll_back};
use crate::conditions::{self, Edit};
use crate::error::{Error, Result, retry_stale};
use crate::evacuation::evacuees;
use crate::leader::{ClaimDraft, Leader, Ledger, buffers};
use crate::lifecycle::{self, NodePatch};
use crate::manifest::join_within;
use crate::mirror::{Guard, State};

const CONCURRENT_MOVES: usize = 8;

struct Admitted<'a> {
    plan: &'a Move,
    claims: Vec<Arc<NodeClaim>>,
    drafts: Vec<ClaimDraft<'a>>,
}

/// What the moves admitted so far have used up.
#[derive(Default, Clone)]
struct Tally {
    ledger: Ledger,
    by_pool: BTreeMap<Key, usize>,
    ready_by_pool: BTreeMap<Key, usize>,
    leaving: HashSet<Key>,
    receiving: HashSet<Key>,
}

pub async fn begin(leader: &Leader, moves: &[Move], outcome: &mut SubmitPlanResponse) {
    let mut tally = Tally::default();
    let mut admitted = vec![];
    {
        let state = leader.mirror.read();
        let mut allowed = HashMap::new();
        // The pods of moves that are under way need their room still.
        let under_way = state
            .cluster
            .claims
            .values()
            .filter(|claim| claim.deleted.is_none())
            .flat_map(|claim| claim.planned_moves());
        tally.receiving.extend(under_way.map(|(_, destination)| Key::from(destination)));
        for plan in moves {
            let mut trial = tally.clone();
            match admit(leader, &state, plan, &mut trial, &mut allowed) {
                Ok(checked) => (tally, ()) = (trial, admitted.push(checked)),
                Err(why) => outcome.rejections.push(format!("a move ({}): {why}", plan.reason)),
            }
        }
    }
    if let Err(error) = count_against_hourly_caps(leader, &tally.by_pool).await {
        return outcome.rejections.push(error.to_string());
    }

    // No move evicts before all are marked, lest its pods land on a node of the next.
    let ids: Vec<Key> = admitted.iter().map(|_| format!("{:012x}", rand::random::<u64>() >> 16).into()).collect();
    leader.moves.memory.lock().preparing.extend(ids.iter().cloned());
    let starts: Vec<_> = admitted.iter().zip(&ids).map(|(admitted, id)| start(leader, admitted, id)).collect();
    let results: Vec<_> = futures::stream::iter(starts).buffered(CONCURRENT_MOVES).collect().await;
    for (admitted, result) in admitted.iter().zip(results) {
        match result {
            Ok(()) => outcome.created.extend(admitted.drafts.iter().map(|draft| draft.name.to_string())),
            Err(error) => outcome.rejections.push(format!("a move ({}): {error}", admitted.plan.reason)),
        }
    }
    let mut memory = leader.moves.memory.lock();
    memory.preparing.clear();
    memory.last_begun = Some(Instant::now());
    memory.evicted.retain(|_, (time, _)| time.elapsed() < EVICTION_MEMORY);
    memory.consolidated.retain(|_, time| time.elapsed() < REBOUND_WINDOW);
    let consolidations = admitted.iter().filter(|it| it.plan.reason == Reason::Underutilized);
    let pools = consolidations.flat_map(|it| &it.claims).filter_map(|claim| claim.pool());
    memory.consolidated.extend(pools.map(|pool| (pool.into(), Instant::now())));
    ids.iter().for_each(|id| leader.move_actors.wake(id));
}

fn admit<'a>(
    leader: &Leader,
    state: &State,
    plan: &'a Move,
    tally: &mut Tally,
    allowed: &mut HashMap<(Key, Reason), Allowance>,
) -> Result<Admitted<'a>, String> {
    if !leader.mirror.freshness().is_live() || plan.removals.is_empty() {
        return Err("the view of the cluster is stale, or the move removes nothing".into());
    }
    let (mut claims, now) = (vec![], Timestamp::now());
    for removal in &plan.removals {
        let name = &removal.claim;
        let claim = state.claim(name).filter(|claim| claim.uid == removal.claim_uid && claim.is_initialized());
        let claim = claim
            .filter(|claim| !claim.is_leaving() && Record::on(claim).is_none() && tally.leaving.insert(name.clone()));
        let claim = claim.ok_or_else(|| format!("nodeclaim/{name} has gone or is going"))?;
        leader
            .provider_for(&claim.spec.node_class)
            .ok_or_else(|| format!("the provider of nodeclaim/{name} has not answered"))?;
        if tally.receiving.contains(name) || !leader.nominations.waiting_for(state, &claim).is_empty() {
            return Err(format!("pods are on their way to nodeclaim/{name}"));
        }
        check_node(state, &claim, plan.reason, now)?;
        lapse(state, &claim, plan.reason, now).map_or(Ok(()), Err)?;
        check_pods(state, &claim, plan)?;

        let pool = state.pool_of(&claim).ok_or_else(|| format!("nodeclaim/{name} has no pool"))?;
        let budget = allowed.entry((pool.name.clone(), plan.reason));
        let budget = *budget.or_insert_with(|| state.cluster.allowance(&pool, plan.reason, now));
        let used = tally.by_pool.entry(pool.name.clone()).or_default();
        let ready = tally.ready_by_pool.entry(pool.name.clone()).or_default();
        (*used, *ready) = (*used + 1, *ready + usize::from(state.node_of(&claim).is_some_and(|node| node.ready)));
        if !budget.admits(*used, *ready) {
            return Err(format!("the budgets of pool {} allow no more", pool.name));
        }
        claims.push(claim);
    }
    for placement in &plan.placements {
        let name = placement.host().cloned().unwrap_or_default();
        let open = placement
            .node
            .as_ref()
            .and_then(|node| state.node(node))
            .is_some_and(|node| node.ready && node.deleted.is_none());
        if !open || tally.leaving.contains(&name) || state.claim(&name).is_some_and(|claim| claim.is_leaving()) {
            return Err(format!("its destination {name} is no longer there to take pods"));
        }
        tally.receiving.insert(name);
    }
    let drafts =
        plan.launches.iter().map(|launch| tally.ledger.admit(leader, state, launch)).collect::<Result<_, _>>()?;
    Ok(Admitted { plan, claims, drafts })
}

fn check_pods(state: &State, claim: &NodeClaim, plan: &Move) -> Result<(), String> {
    let removal = plan.removals.iter().find(|removal| removal.claim == claim.name);
    let planned: HashSet<_> = removal.iter().flat_map(|removal| &removal.pods).map(|pod| &pod.uid).collect();
    match evacuees(state, claim, Timestamp::now()).find(|pod| !planned.contains(&pod.uid)) {
        Some(pod) => Err(format!("pod {} has come to its node", pod.key)),
        None => Ok(()),
    }
}

async fn count_against_hourly_caps(leader: &Leader, by_pool: &BTreeMap<Key, usize>) -> Result<()> {
    for (name, count) in by_pool {
        record_times(leader, name, keys::RECENT_DISRUPTIONS, |pool, now| {
            pool.hourly_allowance(now)?;
            Some(pool.recent_disruptions(now).chain(std::iter::repeat_n(now, *count)).collect())
        })
        .await?;
    }
    Ok(())
}

/// Writes a list of times to an annotation of a pool, if `times` gives one.
pub(super) async fn record_times(
    leader: &Leader,
    pool: &Key,
    key: &str,
    times: impl Fn(&NodePool, Timestamp) -> Option<Vec<Timestamp>>,
) -> Result<()> {
    retry_stale(|| async {
        let Some(pool) = leader.mirror.read().cluster.pools.get(pool).cloned() else { return Ok(()) };
        let Some(times) = times(&pool, Timestamp::now()) else { return Ok(()) };
        let times: Vec<_> = times.iter().map(|time| time.as_second().to_string()).collect();
        let patch = json!({"metadata": {"annotations": {key: times.join(",")}}});
        leader.pools.patch(&Object::NodePool(pool), Guard::Unchanged, patch).await
    })
    .await
}

async fn start(leader: &Leader, admitted: &Admitted<'_>, id: &Key) -> Result<()> {
    let Admitted { plan, claims, drafts } = admitted;
    let span =
        tracing::info_span!("move", id = %id, reason = %plan.reason, nodes = claims.len(), replacements = drafts.len());
    let record = Record {
        id: id.clone(),
        reason: plan.reason,
        started: conditions::now(),
        claims: claims.iter().map(|claim| claim.name.clone()).collect(),
        replacements: drafts.iter().map(|draft| draft.name.clone()).collect(),
        traceparent: tenon_rpc::trace::traceparent(&span).unwrap_or_default(),
    };
    let steps = async {
        let marks: Vec<_> = claims.iter().map(|claim| mark(leader, admitted, &record, claim)).collect();
        let marked: Vec<_> = futures::stream::iter(marks).buffer_unordered(CONCURRENT_MOVES).collect().await;
        marked.into_iter().collect::<Result<()>>()?;
        for draft in drafts {
            draft.create(leader, metric_label(plan.reason)).await?;
            let message = format!("Launching nodeclaim/{} in its place ({})", draft.name, plan.reason);
            claims.iter().for_each(|claim| leader.events.routine(claim.as_ref(), "DisruptionLaunching", &message));
        }
        buffers::seat(leader, plan.placements.iter().filter_map(|it| Some((it.host()?, &it.slots[..]))));
        leader.metrics.decided(&record, claims);
        let before: f64 = plan.removals.iter().map(|removal| removal.price).sum();
        let after: f64 = plan.launches.iter().map(|launch| launch.expected.price).sum();
        let pods: usize = plan.removals.iter().map(|removal| removal.pods.len()).sum();
        tracing::info!(pods, saving_per_hour = format!("{:.3}", before - after), "disrupting");
        Ok::<_, Error>(())
    };
    let result = steps.instrument(span).await;
    if let Err(error) = &result {
        roll_back(leader, &record, &error.to_string(), plan.reason != Reason::Empty || error.is_refusal()).await?;
    }
    result
}

async fn mark(leader: &Leader, admitted: &Admitted<'_>, record: &Record, claim: &Arc<NodeClaim>) -> Result<()> {
    let Admitted { plan, drafts, .. } = admitted;
    let own: HashSet<_> =
        plan.removals.iter().filter(|removal| removal.claim == claim.name).flat_map(|removal| &removal.pods).collect();
    let existing = plan.placements.iter().filter_map(|placement| Some((placement.host()?, &placement.pods)));
    let seats = existing.chain(drafts.iter().map(|draft| (&draft.name, &draft.launch.pods)));
    let moves = seats
        .flat_map(|(to, pods)| pods.iter().filter(|pod| own.contains(pod)).map(move |pod| format!("{}={to}", pod.key)));
    let annotations = json!({keys::DISRUPTION: json!(record).to_string(), keys::PLANNED_MOVES: join_within(moves)});
    leader
        .claims
        .patch(&Object::NodeClaim(claim.clone()), Guard::Same, json!({"metadata": {"annotations": annotations}}))
        .await?;

    retry_stale(|| async {
        let claim = lifecycle::reread(leader, claim)?;
        let mut edit = Edit::new(&claim.status.conditions, claim.generation);
        let reason = record.reason.to_string();
        edit.set(DISRUPTION_REASON, Status::True, &reason, &reason);
        lifecycle::write_conditions(leader, &claim, &edit).await
    })
    .await?;
    taint(leader, claim).await?;
    let state = leader.mirror.read();
    let checked = check_node(&state, claim, plan.reason, Timestamp::now());
    checked.and_then(|()| check_pods(&state, claim, plan)).map_err(Error::Other)
}

/// Keeps new pods off a claim's node, and makes sure that the mirror has all that are on it.
pub(super) async fn taint(leader: &Leader, claim: &NodeClaim) -> Result<()> {
    retry_stale(|| async {
        let node = leader.mirror.read().node_of(claim).ok_or_else(|| Error::Other("its Node has gone".into()))?;
        NodePatch::new(&node).taint(&Taint::disrupted()).send(&leader.nodes).await
    })
    .await?;
    // A pod may have been bound up to the moment of the taint, and the watch may not have shown it yet.
    lifecycle::read_pods(leader, &claim.status.node_name.as_str().into()).await
}
