//! Editing status conditions the way Karpenter's users expect to read them.

use jiff::Timestamp;
use tenon_model::conditions::{INITIALIZED, LAUNCHED, READY, REGISTERED};
use tenon_model::{Condition, Conditions, NodeClaim, Status};

use crate::text::{as_reason, shorten};

/// What a NodeClaim's `Ready` depends on.
pub(crate) const CLAIM_STAGES: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];
/// The CRDs' limit.
const MAX_MESSAGE: usize = 32768;

/// A working copy of an object's conditions.
pub struct Edit<'a> {
    before: &'a Conditions,
    after: Conditions,
    generation: i64,
    now: Timestamp,
}

impl<'a> Edit<'a> {
    pub fn new(before: &'a Conditions, generation: i64, now: Timestamp) -> Self {
        Self { before, after: before.clone(), generation, now: whole_seconds(now) }
    }

    pub fn of(claim: &'a NodeClaim, now: Timestamp) -> Self {
        Self::new(&claim.status.conditions, claim.generation, now)
    }

    pub fn succeed(&mut self, kind: &str) {
        self.set(kind, Status::True, kind, "");
    }

    pub fn set(&mut self, kind: &str, status: Status, reason: &str, message: &str) {
        let old = self.before.get(kind).filter(|old| old.status == status);
        let condition = Condition {
            kind: kind.to_owned(),
            status,
            reason: as_reason(reason, kind),
            message: shorten(message, MAX_MESSAGE),
            since: old.map_or(self.now, |old| old.since),
            observed_generation: self.generation,
        };
        match self.after.0.iter_mut().find(|condition| condition.kind == kind) {
            Some(slot) => *slot = condition,
            None => self.after.0.push(condition),
        }
    }

    pub fn clear(&mut self, kind: &str) {
        self.after.0.retain(|condition| condition.kind != kind);
    }

    /// Sets `Ready` from the conditions that it depends on, adding those that are missing.
    pub fn sum_up(&mut self, dependents: &[&str]) {
        for kind in dependents {
            if self.after.get(kind).is_none() {
                self.set(kind, Status::Unknown, "AwaitingReconciliation", "");
            }
        }
        let lagging: Vec<_> =
            dependents.iter().filter_map(|kind| self.after.get(kind)).filter(|c| c.status != Status::True).collect();
        let message = lagging.iter().map(|c| format!("{}={:?}", c.kind, c.status)).collect::<Vec<_>>().join(", ");
        if lagging.is_empty() {
            self.succeed(READY);
        } else if lagging.iter().any(|condition| condition.status == Status::False) {
            self.set(READY, Status::False, "UnhealthyDependents", &message);
        } else {
            self.set(READY, Status::Unknown, "ReconcilingDependents", &message);
        }
    }

    pub fn is_changed(&self) -> bool {
        self.after != *self.before
    }

    pub fn conditions(&self) -> Conditions {
        self.after.clone()
    }
}

/// Kubernetes keeps no more.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_same_again_changes_nothing() {
        let none = Conditions::default();
        let mut first = Edit::new(&none, 1, Timestamp::MAX);
        first.succeed("Launched");
        first.sum_up(&["Launched", "Registered"]);
        assert_eq!(first.after.get(READY).unwrap().message, "Registered=Unknown");

        let mut stored = first.after.clone();
        stored.0.iter_mut().for_each(|condition| condition.since = Timestamp::UNIX_EPOCH);
        let mut second = Edit::new(&stored, 1, Timestamp::MAX);
        second.succeed("Launched");
        second.sum_up(&["Launched", "Registered"]);
        assert!(!second.is_changed());
    }
}
