//! What must hold of each of Tenon's calls. It is judged by the API server's objects, with none of Tenon's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_core::effect::{Call, Patch};
use tenon_model::conditions::{DISRUPTION_REASON, INSTANCE_TERMINATING};
use tenon_model::{BudgetSize, CPU, DoNotDisrupt, Key, NodeClaim, Object, Pod, keys};

use crate::api::ApiServer;
use crate::cloud::Cloud;
use crate::devices::has_published;
use crate::kube_scheduler::is_open_to;
use crate::scenario::{Workload, WorkloadKind};
use crate::time::seconds_after;
use crate::workloads::Workloads;

/// A drain that has lasted so many seconds no longer counts against a budget.
const STALLED: u64 = 900;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Invariant {
    OneMachinePerClaim,
    NoLeak,
    Limits,
    NodeBudgets,
    DisruptionBudgets,
    /// No move takes the last serving replica, or more than a workload can spare.
    KeepsServing,
    /// No move takes a pod that nothing recreates, a Job's, or one with `do-not-disrupt`.
    KeepsWork,
    /// No move takes a pod that no other node is open to.
    HasSomewhereToGo,
    EveryPodRuns,
    NoMarksLeft,
    Settles,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub invariant: Invariant,
    pub detail: String,
}

pub type Verdict = Result<(), Violation>;

pub fn ensure(holds: bool, invariant: Invariant, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { invariant, detail: detail() }) }
}

/// What Tenon is not to blame for.
#[derive(Default)]
pub struct Invariants {
    /// When something other than a move last took a pod or a node away.
    pub last_upset: Timestamp,
    /// The claims that a user or the cloud has ended.
    pub doomed: BTreeSet<Key>,
    /// The claims that a deposed leader's request has made or marked. No other can know of that beforehand.
    late: BTreeSet<Key>,
    /// By pool: the most nodes that it has had.
    peaks: BTreeMap<Key, usize>,
}

impl Invariants {
    /// After a write to the API server has landed. `is_late` if its leader had been deposed.
    pub fn written(&mut self, api: &ApiServer, call: &Call, is_late: bool) -> Verdict {
        let (claim, is_mark) = match call {
            Call::Create { claim, .. } => (claim, false),
            Call::Patch { object: Object::NodeClaim(claim), patch: Patch::ClaimStatus(new), .. } => {
                let pool = claim.pool().unwrap_or_default();
                let peak = self.peaks.entry(pool.into()).or_default();
                *peak = api.objects.claims_of(pool).filter(|it| it.is_initialized()).count().max(*peak);
                if claim.status.conditions.is_true(DISRUPTION_REASON) || !new.conditions.is_true(DISRUPTION_REASON) {
                    return Ok(());
                }
                (claim, true)
            }
            _ => return Ok(()),
        };
        if is_late {
            self.late.insert(claim.name.clone());
        }
        let pool = &api.objects.pools[claim.pool().unwrap_or_default()];
        let claims = api.objects.claims_of(&pool.name).filter(|it| !self.late.contains(&it.name));
        if is_mark {
            let is_going = |it: &&Arc<NodeClaim>| {
                let is_over = it.status.conditions.is_true(INSTANCE_TERMINATING)
                    || it.deleted.is_some_and(|at| seconds_after(at, STALLED) <= api.now);
                it.annotations.contains_key(keys::DISRUPTION)
                    && it.status.conditions.is_true(DISRUPTION_REASON)
                    && !is_over
            };
            let allowed = pool.budgets.iter().map(|budget| match budget.size {
                BudgetSize::Nodes(count) => count as usize,
                BudgetSize::Percent(percent) => (self.peaks[&pool.name] * percent as usize).div_ceil(100),
            });
            let (going, allowed) = (claims.filter(is_going).count(), allowed.min().unwrap_or(usize::MAX));
            return ensure(going <= allowed, Invariant::NodeBudgets, || {
                format!("{going} nodes of {} go, of {allowed}", pool.name)
            });
        }
        // One that is not launched will have at least what it asks for.
        let cpu = |it: &Arc<NodeClaim>| it.status.capacity.get(CPU).max(it.requests.get(CPU));
        let (used, limit) = (claims.filter(|it| it.deleted.is_none()).map(cpu).sum::<i64>(), pool.limits.get(CPU));
        ensure(limit == 0 || used <= limit, Invariant::Limits, || format!("{} has {used}m of {limit}m", pool.name))
    }

    /// After a call to the cloud.
    pub fn machines(&self, cloud: &Cloud) -> Verdict {
        let mut claims = BTreeSet::new();
        let mut live = cloud.machines.values().map(|it| &it.instance).filter(|it| !it.is_terminating);
        let second = live.find(|it| !claims.insert(&it.claim_uid));
        ensure(second.is_none(), Invariant::OneMachinePerClaim, || {
            format!("{:?} is a second one", second.map(|it| &it.provider_id))
        })
    }

    /// Once Tenon has stopped a pod that was active: by an eviction, a deletion or the end of its machine.
    pub fn stopped(
        &mut self,
        api: &ApiServer,
        workloads: &Workloads,
        pod: &Pod,
        known_until: Option<Timestamp>,
    ) -> Verdict {
        let Some((index, workload)) = workloads.of(pod) else { return Ok(()) };
        let node = pod.node_name.as_deref().unwrap_or_default();
        let claim = api.objects.claims.values().find(|claim| claim.status.provider_id == node);
        let serving =
            api.pods.of(index).filter(|it| it.uid != pod.uid && it.ready && it.deleted.is_none()).count() as u32;
        let is_forced = claim.is_none_or(|it| it.spec.termination_grace_period.is_some() && it.deleted.is_some());
        // Such a pod comes back to a draining node for ever.
        let has_returned =
            workload.tolerates_all() && claim.is_some_and(|it| it.deleted <= Some(pod.created) && it.deleted.is_some());
        if pod.ready && !is_forced && !has_returned && known_until.is_some() {
            let wanted = workload.min_available().unwrap_or(0);
            ensure(serving >= wanted, Invariant::DisruptionBudgets, || {
                format!("{} leaves {serving} of {wanted}", pod.key)
            })?;
        }
        let is_move = !is_forced && claim.is_some_and(|it| it.is_initialized() && !self.doomed.contains(&it.name));
        let Some(known_until) = known_until.filter(|_| is_move && !has_returned) else {
            self.last_upset = api.now;
            return Ok(());
        };
        let is_work = matches!(workload.kind, WorkloadKind::Bare | WorkloadKind::Job(_))
            || pod.shape.do_not_disrupt != DoNotDisrupt::No;
        ensure(!is_work, Invariant::KeepsWork, || format!("{} was stopped", pod.key))?;
        if known_until <= self.last_upset {
            return Ok(());
        }
        let least = least_serving(workload, pod);
        ensure(!pod.ready || serving >= least, Invariant::KeepsServing, || {
            format!("{} leaves {serving} of {least}", pod.key)
        })?;
        let has_devices = |node| pod.shape.resource_claims.is_empty() || has_published(&api.objects, node);
        let has_place =
            api.objects.nodes.values().any(|it| *it.name != *node && is_open_to(pod, it) && has_devices(&it.name));
        ensure(has_place || pod.shape.released.is_some(), Invariant::HasSomewhereToGo, || {
            format!("{} has not", pod.key)
        })
    }
}

/// How many must still serve once a move has taken a pod.
fn least_serving(workload: &Workload, pod: &Pod) -> u32 {
    let is_deployment = workload.kind == WorkloadKind::Deployment;
    // The old pod may leave its successor no legal zone.
    let can_surge = is_deployment && workload.max_surge() > 0 && workload.shape.spread.is_empty();
    let may_be_away = if is_deployment { workload.max_unavailable().max(1) } else { 1 };
    match workload.replicas {
        0 | 1 => workload.replicas.min(can_surge.into()),
        _ if workload.budget.is_some() || pod.shape.released.is_some() => 1,
        replicas => replicas - may_be_away,
    }
}
