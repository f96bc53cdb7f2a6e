use std::time::Duration;

use jiff::Timestamp;

use crate::{Cluster, Condition, Node, NodeClaim, Status, duration};

/// Above this share of a pool, rounded up, the fault is likely not the machines'.
const BRAKE_PERCENT: usize = 20;

/// A Node condition that means that the machine is broken, once it has lasted for `toleration`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepairPolicy {
    pub condition: String,
    pub status: Status,
    pub toleration: Duration,
}

/// What is to become of an unhealthy node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repair {
    /// The type of the condition.
    pub condition: String,
    pub stage: RepairStage,
    /// In a user's words.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RepairStage {
    ToleratedUntil(Timestamp),
    Braked,
    Due,
}

/// The condition whose toleration ends first, and when.
fn ailment<'a>(node: &'a Node, policies: &[RepairPolicy]) -> Option<(&'a Condition, Timestamp)> {
    let met = policies.iter().filter_map(|policy| {
        let condition = node.conditions.get(&policy.condition).filter(|it| it.status == policy.status)?;
        // A condition without a time may be a second old.
        let is_dated = condition.since != Timestamp::UNIX_EPOCH;
        is_dated.then(|| (condition, duration::after(condition.since, policy.toleration)))
    });
    met.min_by_key(|(_, due)| *due)
}

impl Cluster {
    /// `None` for a healthy node, and for one that is still booting: that has deadlines of its own.
    pub fn repair(&self, claim: &NodeClaim, policies: &[RepairPolicy], now: Timestamp) -> Option<Repair> {
        let node_of = |it: &NodeClaim| self.nodes.get(it.status.node_name.as_str()).filter(|_| it.is_initialized());
        let (Condition { kind, status, since, .. }, due) = ailment(node_of(claim)?, policies)?;
        let repair = |stage, outcome: &str| {
            let message = format!("its Node has had {kind}={status:?} since {since}{outcome}");
            Some(Repair { condition: kind.clone(), stage, message })
        };
        if now < due {
            return repair(RepairStage::ToleratedUntil(due), &format!(", and is replaced if that lasts until {due}"));
        }
        let peers = self.claims.values().filter(|other| claim.pool().is_none_or(|pool| other.pool() == Some(pool)));
        let nodes: Vec<_> = peers.clone().filter_map(|other| node_of(other)).collect();
        let pool = claim.pool().and_then(|name| self.pools.get(name));
        if let Some(budget) = pool.and_then(|pool| pool.repair_budget(nodes.len(), now)) {
            // Repairs take turns in a fixed order, so those that are decided at once cannot overshoot.
            let ailing =
                peers.filter_map(|it| Some((it.deleted.is_none(), ailment(node_of(it)?, policies)?.1, &it.name)));
            if ailing.filter(|other| *other < (claim.deleted.is_none(), due, &claim.name)).count() >= budget {
                let why = format!(", but its pool's budgets for Unhealthy let {budget} nodes be repaired at a time");
                return repair(RepairStage::Braked, &why);
            }
        }
        let (all, unhealthy) = (nodes.len(), nodes.iter().filter(|node| ailment(node, policies).is_some()).count());
        if unhealthy <= (all * BRAKE_PERCENT).div_ceil(100) {
            return repair(RepairStage::Due, "");
        }
        let scope = claim.pool().map_or("the cluster".into(), |pool| format!("pool {pool}"));
        let why = format!("{unhealthy} of the {all} nodes of {scope} are unhealthy, which is over {BRAKE_PERCENT}%");
        repair(RepairStage::Braked, &format!(", but none is repaired while {why}"))
    }
}
