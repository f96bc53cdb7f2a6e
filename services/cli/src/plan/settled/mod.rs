//! Where a cluster would end up if its pods stayed as they are, and Tenon were given time.

mod holds;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use tenon_devices::Published;
use tenon_engine::Input;
use tenon_model::{Budget, BudgetSize, Kept, NodePool, Object, Reason, duration, keys};

pub(super) use self::summary::{PoolSaving, Settled, Side};
use super::projection::{Projection, REST};
use crate::manifest::Notes;

const MOST_ROUNDS: usize = 25;
const BUDGETED: [Reason; 3] = [Reason::Empty, Reason::Underutilized, Reason::Drifted];

/// The cluster in the end.
pub(super) struct End<'a> {
    pub(super) projection: Projection<'a>,
    evictions: usize,
    kept: Vec<Kept>,
}

/// `next` is the cluster after the next step. With no node of a pool to begin with, that is the end already.
pub(super) fn settle<'a>(input: Input<'a>, next: &Projection<'a>, notes: &mut Notes) -> End<'a> {
    if input.cluster.claims.is_empty() {
        return End { projection: next.clone(), evictions: 0, kept: vec![] };
    }
    let projection = without_delays(Input { now: duration::after(input.now, REST), ..input });
    let mut end = End { projection, evictions: 0, kept: vec![] };
    for _ in 0..MOST_ROUNDS {
        let purchases = tenon_engine::provision(end.projection.input());
        end.projection.carry_out(&purchases);
        let plan = tenon_engine::disrupt(end.projection.input());
        end.projection.carry_out(&plan);
        let removals = plan.moves.iter().flat_map(|it| &it.removals).chain(&purchases.surplus);
        end.evictions += removals.map(|it| it.pods.len()).sum::<usize>();
        end.kept = plan.kept;
        if plan.moves.is_empty() {
            return end;
        }
    }
    notes.add(format!("nodes still moved after {MOST_ROUNDS} rounds, so the saving may be more than the settled one"));
    end
}

/// Lifts what only makes a move wait, and finishes what is under way.
fn without_delays(input: Input) -> Projection {
    let (mut projection, now) = (Projection::new(input), input.now);
    let (rested, nodes) = (projection.changed_at(), input.cluster.nodes_by_provider_id());
    let mut pods = std::collections::HashMap::<_, Vec<_>>::new();
    input.cluster.pods.values().for_each(|pod| pods.entry(pod.node_name.as_ref()).or_default().push(&**pod));
    let published = Published::new(input.cluster);
    let mut unfinished = std::collections::HashSet::new();
    for claim in input.cluster.claims.values() {
        let node = nodes.get(&*claim.status.provider_id);
        if claim.is_leaving() || !claim.is_initialized() {
            unfinished.extend(node.map(|it| it.name.clone()).into_iter().chain([claim.name.clone()]));
        } else if let Some(node) = node {
            let own = pods.get(&Some(&node.name)).into_iter().flatten().copied();
            let mut room = input.cluster.observe_room(claim, node, own, now);
            room.iter_mut().for_each(|room| room.devices = published.template(&node.name));
            room.into_iter().for_each(|room| drop(projection.cluster.insert(Object::ObservedRoom(room.into()))));
        }
    }
    projection.remove(&unfinished);
    for claim in projection.cluster.claims.values_mut().map(Arc::make_mut) {
        claim.annotations.remove(keys::RETRY_AFTER);
        claim.status.last_pod_event = claim.status.last_pod_event.map(|time| time.min(rested));
    }
    for pool in projection.cluster.pools.values_mut().map(Arc::make_mut) {
        let closed: Vec<_> = BUDGETED.into_iter().filter(|reason| is_closed(pool, *reason, now)).collect();
        let none = Budget { size: BudgetSize::Nodes(0), reasons: closed, window: None };
        pool.budgets = Vec::from_iter(Some(none).filter(|it| !it.reasons.is_empty()));
        pool.settings.remove(keys::DISRUPTIONS_PER_HOUR);
        pool.consolidate_after = pool.consolidate_after.map(|_| Duration::ZERO);
    }
    projection
}

/// Whether its budgets allow no move for a reason at any time in the next five weeks.
fn is_closed(pool: &NodePool, reason: Reason, now: jiff::Timestamp) -> bool {
    let end = duration::after(now, Duration::from_secs(35 * 24 * 3600));
    let changes = std::iter::successors(Some(now), |time| pool.next_budget_change(*time).filter(|it| it > time));
    let is_capped = pool.hourly_allowance(end) == Some(0);
    is_capped || changes.take_while(|time| *time < end).take(1000).all(|time| pool.budget(reason, 1, time) == 0)
}
