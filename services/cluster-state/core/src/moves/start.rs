//! Writes down a move that has been admitted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tenon_model::conditions::DISRUPTION_REASON;
use tenon_model::{Cause, Key, Kind, Move, NodeClaim, Status, Taint, cause, keys};

use super::progress::{check_node, check_pods};
use crate::actions::{NodeEdit, annotate, record_times, write_conditions};
use crate::conditions::Edit;
use crate::draft::Draft;
use crate::effect::{Call, Error, Listing, Report};
use crate::memory::unwritten::Unwritten;
use crate::move_record::{MoveRecord, metric_label};
use crate::step::{Result, Signal, Step, slots_of};
use crate::text::join_within;

pub struct Start {
    pub record: MoveRecord,
    pub plan: Move,
    /// As they were admitted.
    pub claims: Vec<Arc<NodeClaim>>,
    pub drafts: Vec<Draft>,
    pub since: Timestamp,
    /// Its nodes are tainted, and no other pod had come to them by then.
    pub is_checked: bool,
}

impl Start {
    /// The inner error is why the move no longer holds.
    pub(super) fn step(&mut self, cx: &mut Step, unwritten: &mut Unwritten) -> Result<Result<(), Cause>> {
        let state = cx.state;
        let current = |claim: &Arc<NodeClaim>| state.current(claim).filter(|claim| claim.deleted.is_none());
        let Some(claims) = self.claims.iter().map(current).collect::<Option<Vec<_>>>() else {
            return Ok(Err(cause!(NodeGone, "one of its nodes has gone or is going")));
        };
        if !self.is_checked {
            count_against_hourly_caps(cx, &claims)?;
            cx.all(&claims, |cx, claim| self.mark(cx, claim))?;
            taint(cx, &claims)?;
            let check = |it: &Arc<NodeClaim>| {
                check_node(state, it, self.plan.reason).and_then(|()| check_pods(state, it, &self.plan))
            };
            if let Err(cause) = claims.iter().try_for_each(check) {
                return Ok(Err(cause));
            }
            self.is_checked = true;
        }
        let reason = self.plan.reason;
        cx.all(&self.drafts, |cx, draft| draft.create(cx, unwritten, metric_label(reason)))?;
        for Draft { claim: new, .. } in &self.drafts {
            let message = format!("Launching nodeclaim/{} in its place ({reason})", new.name);
            claims.iter().for_each(|claim| cx.routine(claim, "DisruptionLaunching", &message));
        }
        cx.signal(Signal::PlaceSlots(slots_of(&self.plan.placements)));
        let pods = self.plan.removals.iter().map(|removal| removal.pods.len()).sum();
        cx.report(Report::MoveBegan { record: self.record.clone(), claims, pods, saving: self.plan.saving });
        Ok(Ok(()))
    }

    fn mark(&self, cx: &mut Step, claim: &Arc<NodeClaim>) -> Result {
        let removals = self.plan.removals.iter().filter(|removal| removal.claim == claim.name);
        // Karpenter records no price, and the history needs one.
        let price =
            removals.clone().find(|it| it.price > 0.0 && claim.price().is_none()).map(|it| it.price.to_string());
        let price = price.or_else(|| claim.annotations.get(keys::PRICE).cloned());
        let own: BTreeSet<_> = removals.flat_map(|removal| &removal.pods).collect();
        let existing = self.plan.placements.iter().filter_map(|placement| Some((placement.host()?, &placement.pods)));
        let destinations = existing.chain(self.drafts.iter().map(|draft| (&draft.claim.name, &draft.pods)));
        let moves = destinations.flat_map(|(to, pods)| {
            pods.iter().filter(|pod| own.contains(pod)).map(move |pod| format!("{}={to}", pod.key))
        });
        let record = json!(self.record).to_string();
        annotate(
            cx,
            claim,
            [(keys::DISRUPTION, Some(record)), (keys::PLANNED_MOVES, Some(join_within(moves))), (keys::PRICE, price)],
        )?;

        let (mut edit, reason) = (Edit::of(claim, cx.now), self.record.reason.to_string());
        edit.set(DISRUPTION_REASON, Status::True, &reason, &reason);
        write_conditions(cx, claim, &edit)
    }
}

fn count_against_hourly_caps(cx: &mut Step, claims: &[Arc<NodeClaim>]) -> Result {
    let (mut by_pool, now) = (BTreeMap::<Key, usize>::new(), cx.now);
    claims.iter().filter_map(|claim| claim.pool()).for_each(|pool| *by_pool.entry(pool.into()).or_default() += 1);
    cx.all(by_pool, |cx, (name, count)| match cx.state.cluster.pools.get(&name) {
        Some(pool) if pool.hourly_allowance(now).is_some() && !cx.has_patched(Kind::NodePool, &name) => record_times(
            cx,
            pool,
            keys::RECENT_DISRUPTIONS,
            pool.recent_disruptions(now).chain(std::iter::repeat_n(now, count)),
        ),
        _ => Ok(()),
    })
}

/// Keeps new pods off the claims' nodes, and makes sure that the state has all that are on them.
pub(super) fn taint(cx: &mut Step, claims: &[Arc<NodeClaim>]) -> Result {
    cx.all(claims, |cx, claim| {
        let node = cx.state.node_of(claim).ok_or_else(|| Error::Other("its Node has gone".into()))?;
        NodeEdit::new(&node).taint(&Taint::disrupted()).write(cx)
    })?;
    // A pod may have been bound up to the moment of the taint, and the watch may not have shown it yet.
    read_pods(cx, claims)
}

pub(super) fn read_pods(cx: &mut Step, claims: &[Arc<NodeClaim>]) -> Result {
    cx.all(claims, |cx, claim| cx.call(Call::List(Listing::PodsOn(claim.status.node_name.as_str().into()))))
}
