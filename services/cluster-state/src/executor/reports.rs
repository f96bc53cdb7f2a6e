//! Where each of the core's reports goes: events, metrics, the log and the records.

use std::sync::Arc;

use tenon_core::effect::Report;

use crate::metrics::Metrics;
use crate::records::{Events, History, Reasons};

pub struct Reports {
    pub events: Events,
    pub metrics: Metrics,
    pub history: Arc<History>,
    pub reasons: Arc<Reasons>,
}

impl Reports {
    pub fn record(&mut self, report: Report) {
        let Self { events, metrics, history, reasons } = self;
        match report {
            Report::Event(event) => events.record(&event, history),
            Report::Planned(kind, plan) => {
                metrics.planned(kind, &plan);
                reasons.planned(kind, &plan);
            }
            Report::Committed { dropped, .. } => {
                if let Some(first) = dropped.first() {
                    tracing::info!(count = dropped.len(), %first, "parts of a plan no longer held");
                    metrics.rejections.inc_by(dropped.len() as u64);
                }
            }
            Report::Created { claim, reason } => metrics.created(&claim, reason),
            Report::Deleting { claim, reason } => history.deleting(&claim, reason),
            Report::Deleted { claim, reason } => {
                tracing::info!(nodeclaim = %claim.name, node = claim.status.node_name, reason, "deleted a NodeClaim");
                metrics.disrupted(&claim, reason);
            }
            Report::Repaired { claim, condition } => metrics.repaired(&claim, &condition),
            Report::Terminated(claim) => metrics.terminated(&claim),
            Report::Evicted(claim) => {
                metrics.evicted(claim.as_deref());
                claim.inspect(|claim| history.evicted_from(claim));
            }
            Report::MoveBegan { record, claims, pods, saving } => {
                let (id, reason, nodes, replacements) =
                    (&record.id, record.reason, claims.len(), record.replacements.len());
                tracing::info!(%id, %reason, nodes, replacements, pods, saving_per_hour = format!("{saving:.3}"), "disrupting");
                metrics.decided(&record, &claims);
            }
            Report::RolledBack { record, cause } => {
                let nodeclaims = record.claims.join(",");
                tracing::warn!(nodeclaims, reason = %record.reason, why = %cause, "rolled a disruption back");
                metrics.rolled_back(&record, &cause);
            }
            Report::MachineUnused { pool } => metrics.unused(&pool),
            Report::OrphanBrake { provider, is_on } => metrics.brake(&provider, is_on),
            Report::StepFailed { task, error } => tracing::warn!(?task, %error, "a step failed and will be repeated"),
            Report::StepPanicked(task) => tracing::error!(?task, "a step panicked"),
        }
    }
}
