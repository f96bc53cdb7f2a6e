//! Timeouts that depend on each other, across modules or services. One that stands alone is beside its rule.

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// How long after its initialisation plans keep a node for the pods that it was bought for, without judging their
/// spread or affinity again.
pub const PLANNED_BINDING: Duration = seconds(120);
/// Pods that are still pending are planned for again this often.
pub const PROVISION_RETRY: Duration = seconds(10);
/// How long a pod may wait beside a node that it seems to fit, before kube-scheduler is taken to have rejected it.
pub const REJECTION: Duration = PROVISION_RETRY.saturating_mul(3);
/// The same, for a pod whose spread or affinity is not judged until [`PLANNED_BINDING`] is over.
pub const REJECTION_ON_NEW_NODE: Duration = PLANNED_BINDING.saturating_add(REJECTION);
/// How long a pod that must move may have nowhere to go, with no node on its way. Several plans have looked by then.
pub const NO_PLACE: Duration = PROVISION_RETRY.saturating_mul(3);
/// How long a successor may be without a node once it could have been made.
pub const SUCCESSOR_BINDING: Duration = NO_PLACE;

/// How long a leader acts after it last began to renew its Lease with success.
pub const RENEW_DEADLINE: Duration = seconds(10);
/// How long a leader that is told to stop takes to lift its taints.
pub const HANDOVER: Duration = seconds(4);
/// How long other replicas wait after they last saw the Lease change. By then the last leader has done all it will.
pub const LEASE: Duration = RENEW_DEADLINE.saturating_add(HANDOVER).saturating_add(seconds(1));

/// A leader sends its schedulers something at least this often.
pub const HEARTBEAT: Duration = seconds(5);
/// A scheduler that has heard nothing for this long looks for another leader.
pub const SILENCE: Duration = HEARTBEAT.saturating_mul(4);
/// How long a scheduler may take over one piece of work.
pub const WORK_LEASE: Duration = seconds(60);
/// How much of that it waits for its copy of the state to catch up.
pub const CATCH_UP: Duration = seconds(WORK_LEASE.as_secs() / 6);
