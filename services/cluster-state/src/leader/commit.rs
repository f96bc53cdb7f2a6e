//! Checks a plan against the newest state, and writes what still holds.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use tenon_model::{Headroom, Key, Launch, Plan, PodRef, Removal};
use tenon_proto::cluster::v1::{SubmitPlanResponse, WorkKind};
use tracing::Instrument;

use super::work::Grant;
use super::{Leader, Ledger, buffers};
use crate::disruption;
use crate::error::{Error, Result};
use crate::lifecycle::{self, bulk};
use crate::mirror::State;

const CONCURRENT_CREATES: usize = 16;

pub async fn commit(leader: Arc<Leader>, grant: Grant, plan: Plan) -> SubmitPlanResponse {
    // A commit that broke off would keep its lease for ever. A new term starts clean.
    let unfinished = leader.term.ended.clone().drop_guard();
    let mut outcome = SubmitPlanResponse::default();
    let span = tracing::info_span!("commit", launches = plan.launches.len(), moves = plan.moves.len());
    let written = async {
        if plan.launches.is_empty() && plan.moves.is_empty() && plan.surplus.is_empty() {
            return Ok(());
        }
        let _one_at_a_time = leader.work.committing.lock().await;
        // The other kind of work may have been leased before the doubt arose.
        if leader.work.is_in_doubt() {
            return Err(Error::Other("a NodeClaim may have been created unseen".into()));
        }
        leader.term.renew().await?;
        leader.health.begin_commit(&leader.mirror.read());
        match grant.kind {
            WorkKind::Provision => {
                leader.purchases.judge(&leader, &plan, grant.since.elapsed());
                provision(&leader, &grant, &plan.launches, &mut outcome).await;
                leader.purchases.publish(&leader);
                shrink(&leader, &plan.surplus, &mut outcome).await;
            }
            _ => disruption::begin(&leader, &plan.moves, &mut outcome).await,
        }
        Ok::<_, Error>(())
    };
    leader.reasons.planned(grant.kind, &plan);
    leader.metrics.planned(grant.kind, &plan);
    leader.findings.note(&leader, &plan.findings);
    if grant.kind == WorkKind::Provision {
        // A move that began meanwhile has given slots newer seats.
        if !leader.moves.began_since(grant.since) {
            buffers::seat(&leader, plan.placements.iter().filter_map(|it| Some((it.host()?, &it.slots[..]))));
        }
        leader.distrust.planned(&plan);
        leader.nominations.replace(&leader, &plan.placements);
        for group in &plan.unschedulable {
            group.pods.iter().for_each(|pod| leader.events.warning(pod, "FailedScheduling", &group.reason));
        }
    }
    for kept in &plan.kept {
        if let Some(claim) = leader.mirror.read().claim(&kept.claim) {
            match kept.wanted {
                Some(reason) => leader.events.routine(
                    claim.as_ref(),
                    "DisruptionBlocked",
                    &format!("{reason}, but {}", kept.message),
                ),
                None => leader.events.routine(claim.as_ref(), "Unconsolidatable", &kept.message),
            }
        }
    }
    if let Err(error) = written.instrument(span).await {
        outcome.rejections.push(error.to_string());
    }
    if let Some(first) = outcome.rejections.first() {
        tracing::info!(count = outcome.rejections.len(), first, "parts of a plan no longer held");
        leader.metrics.rejections.inc_by(outcome.rejections.len() as u64);
    }
    leader.work.finish(&grant, !outcome.rejections.is_empty(), &plan);
    unfinished.disarm();
    outcome
}

async fn provision(leader: &Leader, grant: &Grant, launches: &[Launch], outcome: &mut SubmitPlanResponse) {
    let (mut drafts, mut rebounding) = (vec![], BTreeSet::new());
    {
        let state = leader.mirror.read();
        let (mut ledger, mut lacking) = (Ledger::default(), HashMap::new());
        let split = state.pending_shapes().any(|shape| shape.needs_company_on_node());
        let split = if split { state.cluster.split_groups(Timestamp::now()) } else { vec![] };
        let strays: HashSet<_> = split.iter().flat_map(|group| &group.bound).map(|pod| &pod.key).collect();
        // The pods of a move that began meanwhile have replacements of which the plan may know nothing.
        let overtaken = leader.moves.began_since(grant.since);
        for launch in zone_by_zone(&state, launches) {
            let checked = still_wanted(&state, launch, overtaken, &strays, &mut lacking);
            let checked = checked.and_then(|()| ledger.admit(leader, &state, launch));
            let checked = checked.and_then(|it| leader.purchases.admit(&state, launch, &it.name).map(|()| it));
            match checked {
                Ok(mut draft) => {
                    draft.undoes_move = leader.moves.is_undone_by(&state, launch);
                    rebounding.extend(leader.moves.is_rebound(&state, launch).then(|| launch.pool.clone()));
                    drafts.push(draft);
                }
                Err(why) => outcome.rejections.push(format!("a launch in pool {}: {why}", launch.pool)),
            }
        }
    }
    if !drafts.is_empty() {
        let (pods, price) = drafts.iter().fold((0, 0.0), |(pods, price), draft| {
            (pods + draft.launch.pods.len(), price + draft.launch.expected.price)
        });
        tracing::info!(nodes = drafts.len(), pods, price_per_hour = format!("{price:.3}"), "launching");
    }
    let creates: Vec<_> =
        drafts.iter().map(|draft| async { (draft.name.clone(), draft.create(leader, "provisioned").await) }).collect();
    let mut creates = futures::stream::iter(creates).buffer_unordered(CONCURRENT_CREATES);
    while let Some((name, result)) = creates.next().await {
        match result {
            Ok(()) => outcome.created.push(name.to_string()),
            Err(error) => outcome.rejections.push(error.to_string()),
        }
    }
    disruption::record_rebounds(leader, &rebounding).await;
}

/// Deletes what static pools still have too many of. Each is drained like any deleted claim.
async fn shrink(leader: &Leader, surplus: &[Removal], outcome: &mut SubmitPlanResponse) {
    for removal in surplus {
        let claim = {
            let state = leader.mirror.read();
            let has_surplus = |pool: Arc<_>| state.cluster.standing(&pool).is_some_and(|it| it.surplus > 0);
            let claim =
                state.claim(&removal.claim).filter(|claim| claim.uid == removal.claim_uid && !claim.is_leaving());
            claim.filter(|claim| leader.mirror.freshness().is_live() && state.pool_of(claim).is_some_and(has_surplus))
        };
        let Some(claim) = claim.filter(|claim| leader.provider_for(&claim.spec.node_class).is_some()) else {
            outcome.rejections.push(format!("nodeclaim/{} is no longer known to be one too many", removal.claim));
            continue;
        };
        match lifecycle::delete(leader, &claim, "scaled_down").await {
            Ok(_) => leader.events.normal(claim.as_ref(), "ScaledDown", "Its pool has more nodes than replicas"),
            Err(error) => outcome.rejections.push(error.to_string()),
        }
    }
}

/// Pods that spread can use room in one zone only while the others have as much, so zones should come up together.
fn zone_by_zone<'a>(state: &State, launches: &'a [Launch]) -> Vec<&'a Launch> {
    let mut room_so_far = HashMap::new();
    let mut launches: Vec<_> = launches.iter().collect();
    launches.sort_by_cached_key(|launch| {
        let shapes = launch.pods.iter().filter_map(|pod| Some(&state.cluster.pods.get(&pod.key)?.shape));
        let room: i128 = shapes.filter(|shape| shape.wide_spread().is_some()).map(|shape| bulk(shape)).sum();
        let so_far = room_so_far.entry(&launch.expected.zone).or_insert(0);
        *so_far += room + 1;
        *so_far - room / 2
    });
    launches
}

/// Refusing for one pod that has gone would starve a workload that churns, and half will do for a node.
/// `strays` are bound apart from their groups, and `lacking` counts down what static pools still need.
fn still_wanted(
    state: &State,
    launch: &Launch,
    overtaken: bool,
    strays: &HashSet<&Key>,
    lacking: &mut HashMap<Key, usize>,
) -> Result<(), String> {
    let cluster = &state.cluster;
    if let Some(pool) = cluster.pools.get(&launch.pool).filter(|pool| pool.replicas.is_some()) {
        let left =
            lacking.entry(pool.name.clone()).or_insert_with(|| cluster.standing(pool).map_or(0, |it| it.lacking));
        return left.checked_sub(1).map(|fewer| *left = fewer).ok_or_else(|| "the pool has its replicas".into());
    }
    let waits = |planned: &&PodRef| {
        state.cluster.pods.get(&planned.key).filter(|pod| pod.uid == planned.uid).is_some_and(|pod| {
            match &pod.node_name {
                None => pod.is_waiting(),
                Some(node) => {
                    strays.contains(&pod.key) || (state.is_leaving(node) && !overtaken && pod.is_reschedulable())
                }
            }
        })
    };
    let is_kept = |slot: &&Key| {
        let exists = |(buffer, index)| cluster.headroom.get::<str>(buffer).is_some_and(|room| index < room.seats.len());
        !overtaken && Headroom::parse_slot(slot).is_some_and(exists)
    };
    let waiting = launch.pods.iter().filter(waits).count() + launch.slots.iter().filter(is_kept).count();
    let planned = launch.pods.len() + launch.slots.len();
    if waiting == 0 || waiting * 2 < planned {
        return Err(format!("only {waiting} of its {planned} pods still need a node"));
    }
    Ok(())
}
