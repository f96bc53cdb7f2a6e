//! A move, as it is stored on each of its NodeClaims.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_model::{Key, NodeClaim, Reason, keys};

/// Later releases must read this: add only fields that have a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MoveRecord {
    pub id: Key,
    pub reason: Reason,
    pub started: Timestamp,
    pub claims: Vec<Key>,
    /// Named before they are created.
    pub replacements: Vec<Key>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub traceparent: String,
    /// What it takes off the bill, in dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving: Option<f64>,
}

impl MoveRecord {
    /// One claim's part of its saving.
    pub fn saving_of_each(&self) -> Option<f64> {
        Some(self.saving? / self.claims.len().max(1) as f64)
    }

    /// A record that cannot be read counts as none, so its node is kept.
    pub fn on(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotations.get(keys::DISRUPTION)?).ok()
    }
}

pub fn metric_label(reason: Reason) -> &'static str {
    match reason {
        Reason::Empty => "empty",
        Reason::Underutilized => "underutilized",
        Reason::Drifted => "drifted",
        Reason::Expired => "expired",
        Reason::DaemonSetPending => "daemonset_pending",
        Reason::OnDemandShort => "on_demand_short",
        Reason::Unhealthy => "unhealthy",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_readable() {
        let stored =
            r#"{"id":"m1","reason":"Drifted","started":"2026-01-01T00:00:00Z","claims":["a"],"replacements":["b"]}"#;
        let record: MoveRecord = serde_json::from_str(stored).unwrap();
        assert_eq!((record.reason, &*record.replacements[0]), (Reason::Drifted, "b"));
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
    }
}
