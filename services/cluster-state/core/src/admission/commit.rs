//! Commits plans, each by itself: no plan waits for the writes of another.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::Rng;
use tenon_model::{Cause, Key, NodeClaim, Plan, Scope, cause, keys};

use super::checks::{self, Demand, Tally};
use super::ledger::Ledger;
use super::work::{Grant, Work};
use crate::actions::delete_claim;
use crate::conditions::whole_seconds;
use crate::draft::Draft;
use crate::effect::{Call, Report, Severity, WorkKind};
use crate::memory::evictions::Evictions;
use crate::memory::findings::Findings;
use crate::memory::health::Health;
use crate::memory::purchases::Purchases;
use crate::memory::unwritten::Unwritten;
use crate::move_record::MoveRecord;
use crate::moves::{Moves, Start};
use crate::rejections::Rejections;
use crate::step::{Next, Result, Signal, Step, caught, slots_of};

/// A scheduler's answer to a lease.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    pub lease: Key,
    /// That of the state that the plan was made from, if that was of this term.
    pub sequence: Option<u64>,
    pub plan: Plan,
    /// The W3C trace context of the commit, and of each of its moves. Empty if it is not traced.
    pub traceparent: String,
    pub move_traceparents: Vec<String>,
}

/// What a commit reads and adds to.
pub struct Parts<'a> {
    pub work: &'a mut Work,
    pub moves: &'a mut Moves,
    pub health: &'a mut Health,
    pub purchases: &'a mut Purchases,
    pub evictions: &'a mut Evictions,
    pub unwritten: &'a mut Unwritten,
    pub findings: &'a mut Findings,
    pub rejections: &'a mut Rejections,
}

#[derive(Default)]
pub struct Commits {
    /// By lease.
    open: BTreeMap<Key, Commit>,
    /// The latest plan of each kind for each pool.
    latest: Vec<(WorkKind, Scope, Arc<Plan>)>,
}

struct Commit {
    grant: Grant,
    plan: Arc<Plan>,
    traceparent: String,
    move_traceparents: Vec<String>,
    is_noted: bool,
    admitted: Option<Admitted>,
}

#[derive(Default)]
struct Admitted {
    drafts: Vec<Draft>,
    surplus: Vec<Arc<NodeClaim>>,
    created: Vec<Key>,
    dropped: Vec<Cause>,
}

impl Commits {
    pub fn add(&mut self, grant: Grant, submission: Submission) {
        let Submission { lease, plan, traceparent, move_traceparents, .. } = submission;
        self.open.insert(
            lease,
            Commit { grant, plan: plan.into(), traceparent, move_traceparents, is_noted: false, admitted: None },
        );
    }

    pub fn step(&mut self, cx: &mut Step, lease: &Key, mut parts: Parts) -> Result<Next> {
        let Some(commit) = self.open.get_mut(lease) else { return Ok(Next::WhenWoken) };
        // One that has failed, or panicked, must still give up its lease.
        let is_broken = cx.attempt.failures > 0;
        if !std::mem::replace(&mut commit.is_noted, true) {
            self.latest.retain(|(kind, scope, _)| *kind != commit.grant.kind || !scope.overlaps(&commit.grant.scope));
            self.latest.push((commit.grant.kind, commit.grant.scope.clone(), commit.plan.clone()));
            let plans: Vec<_> = self.latest.iter().filter(|it| it.0 == commit.grant.kind).map(|it| &it.2).collect();
            commit.note(cx, &mut parts, merged(&plans));
        }
        let failure = if is_broken {
            Some(cause!(OutOfDate, "the commit broke off"))
        } else {
            caught(commit.write(cx, &mut parts))?.err().map(|it| it.to_cause())
        };
        let Admitted { drafts, created, mut dropped, .. } = commit.admitted.take().unwrap_or_default();
        drafts.iter().for_each(|draft| parts.unwritten.settle(&draft.claim.name));
        dropped.extend(failure);
        parts.work.finish(&commit.grant, !dropped.is_empty(), &commit.plan, cx.now);
        cx.report(Report::Committed { lease: lease.clone(), created, dropped });
        self.open.remove(lease);
        Ok(Next::WhenWoken)
    }
}

fn merged(plans: &[&Arc<Plan>]) -> Arc<Plan> {
    if let [only] = plans {
        return Arc::clone(only);
    }
    let mut all = Plan::default();
    for plan in plans {
        all.launches.extend_from_slice(&plan.launches);
        all.placements.extend_from_slice(&plan.placements);
        all.moves.extend_from_slice(&plan.moves);
        all.unschedulable.extend_from_slice(&plan.unschedulable);
        all.kept.extend_from_slice(&plan.kept);
    }
    all.into()
}

impl Commit {
    /// Passes on what the plan says, whether or not any of it is written. `whole` adds the other scopes' latest.
    fn note(&self, cx: &mut Step, parts: &mut Parts, whole: Arc<Plan>) {
        let Self { grant, plan, .. } = self;
        parts.findings.note(cx, &plan.findings);
        if grant.kind == WorkKind::Provision {
            // A move that began meanwhile has given slots newer hosts.
            if !parts.moves.began_since(grant.since) {
                cx.signal(Signal::PlaceSlots(slots_of(&plan.placements)));
            }
            parts.rejections.planned(cx, whole.clone());
            cx.signal(Signal::Nominate(whole.placements.clone()));
        }
        for (claim, pods) in plan.placements.iter().filter_map(|it| Some((it.claim.as_ref()?, &it.pods))) {
            let message = format!("Pod should schedule on: nodeclaim/{claim}");
            pods.iter().for_each(|pod| cx.routine(pod, "Nominated", &message));
        }
        for group in &plan.unschedulable {
            group
                .pods
                .iter()
                .for_each(|pod| cx.event(Severity::Warning, pod, "FailedScheduling", &group.reason, &group.causes));
        }
        for (claim, kept) in plan.kept.iter().filter_map(|kept| Some((cx.state.cluster.claims.get(&kept.claim)?, kept)))
        {
            let (reason, message) = match kept.wanted {
                Some(reason) => ("DisruptionBlocked", format!("{reason}, but {}", kept.cause)),
                None => ("Unconsolidatable", kept.cause.to_string()),
            };
            cx.event(Severity::Routine, claim, reason, &message, std::slice::from_ref(&kept.cause));
        }
        cx.report(Report::Planned(grant.kind, whole));
    }

    fn write(&mut self, cx: &mut Step, parts: &mut Parts) -> Result {
        if self.admitted.is_none()
            && !(self.plan.launches.is_empty() && self.plan.moves.is_empty() && self.plan.surplus.is_empty())
        {
            cx.call(Call::RenewLease)?;
            self.admitted = Some(match self.grant.kind {
                // It may have been leased before the doubt arose.
                _ if parts.work.doubted.is_some() => Admitted {
                    dropped: vec![cause!(OutOfDate, "a NodeClaim may have been created unseen")],
                    ..Admitted::default()
                },
                WorkKind::Provision => self.admit_launches(cx, parts),
                WorkKind::Disrupt => self.admit_moves(cx, parts),
            });
        }
        let Some(admitted) = &mut self.admitted else { return Ok(()) };
        let created = cx.each(&admitted.drafts, |cx, draft| {
            draft.create(cx, parts.unwritten, "provisioned").map(|()| draft.claim.name.clone())
        })?;
        // Each is drained like any deleted claim.
        let deleted = cx.each(&admitted.surplus, |cx, claim| {
            delete_claim(cx, claim, "scaled_down", |cx| {
                cx.normal(claim, "ScaledDown", "Its pool has more nodes than replicas")
            })
        })?;
        let errors =
            created.iter().filter_map(|it| it.as_ref().err()).chain(deleted.iter().filter_map(|it| it.as_ref().err()));
        admitted.dropped.extend(errors.map(|error| error.to_cause()));
        admitted.created.extend(created.into_iter().flatten());
        Ok(())
    }

    fn admit_launches(&self, cx: &mut Step, parts: &mut Parts) -> Admitted {
        let (state, mut admitted, mut price) = (cx.state, Admitted::default(), 0.0);
        parts.purchases.judge(cx, parts.unwritten, &self.plan, self.grant.since);
        let demand = Demand::new(state, parts.moves.began_since(self.grant.since), parts.moves.starting());
        let mut ledger = Ledger::new(state, cx.random, parts.health, parts.unwritten);
        for launch in checks::zone_by_zone(state, &self.plan.launches) {
            let draft = demand.admit(&mut ledger, launch).and_then(|draft| {
                parts.purchases.admit(state, launch, &draft.claim.name).inspect_err(|_| ledger.withdraw(&draft))?;
                Ok(draft)
            });
            match draft {
                Ok(mut draft) => {
                    draft.annotate(
                        keys::UNDID_MOVE,
                        if parts.evictions.is_undone_by(state, launch) { "true" } else { "" },
                    );
                    draft.annotate(keys::TRACEPARENT, &self.traceparent);
                    admitted.drafts.push(draft);
                    price += launch.expected.price;
                }
                Err(cause) => {
                    admitted.dropped.push(cause.reworded(|why| format!("a launch in pool {}: {why}", launch.pool)))
                }
            }
        }
        if !admitted.drafts.is_empty() {
            let pods: usize = admitted.drafts.iter().map(|draft| draft.pods.len()).sum();
            tracing::info!(nodes = admitted.drafts.len(), pods, price_per_hour = format!("{price:.3}"), "launching");
        }
        for checked in checks::surplus(state, &self.plan.surplus) {
            match checked {
                Ok(claim) => admitted.surplus.push(claim),
                Err(cause) => admitted.dropped.push(cause),
            }
        }
        admitted
    }

    fn admit_moves(&self, cx: &mut Step, parts: &mut Parts) -> Admitted {
        let (state, now, mut admitted) = (cx.state, cx.now, Admitted::default());
        let mut tally = Tally::new(state, parts.moves.starting());
        let mut ledger = Ledger::new(state, cx.random, parts.health, parts.unwritten);
        let checked: Vec<_> = self.plan.moves.iter().map(|plan| tally.admit(&mut ledger, plan)).collect();
        parts.evictions.prune(now);
        for (index, (plan, checked)) in self.plan.moves.iter().zip(checked).enumerate() {
            let (claims, mut drafts) = match checked {
                Ok(checked) => checked,
                Err(cause) => {
                    admitted.dropped.push(cause.reworded(|why| format!("a move ({}): {why}", plan.reason)));
                    continue;
                }
            };
            let record = MoveRecord {
                id: format!("{:012x}", cx.random.random::<u64>() >> 16).into(),
                reason: plan.reason,
                started: whole_seconds(now),
                claims: claims.iter().map(|claim| claim.name.clone()).collect(),
                replacements: drafts.iter().map(|draft| draft.claim.name.clone()).collect(),
                traceparent: self.move_traceparents.get(index).cloned().unwrap_or_default(),
                saving: Some((plan.saving * 1e6).round() / 1e6),
            };
            drafts.iter_mut().for_each(|draft| draft.annotate(keys::TRACEPARENT, &record.traceparent));
            admitted.created.extend(record.replacements.iter().cloned());
            parts.moves.begin(cx, Start { record, plan: plan.clone(), claims, drafts, since: now, is_checked: false });
        }
        admitted
    }
}
