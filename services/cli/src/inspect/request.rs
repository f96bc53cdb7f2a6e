//! Where a ProvisioningRequest stands.

use jiff::Timestamp;
use serde::Serialize;
use tenon_model::conditions::{BOOKING_EXPIRED, FAILED, PROVISIONED};
use tenon_model::{Condition, ProvisioningRequest};

use super::style::Tone;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) enum Stage {
    /// No autoscaler has written to it.
    Unseen,
    Pending,
    Provisioned,
    BookingExpired,
    Failed,
}

impl Stage {
    /// With the condition that says so.
    pub(super) fn of(request: &ProvisioningRequest) -> (Self, Option<&Condition>) {
        let conditions = &request.conditions;
        let reached =
            [(FAILED, Self::Failed), (BOOKING_EXPIRED, Self::BookingExpired), (PROVISIONED, Self::Provisioned)];
        match (reached.into_iter().find(|(kind, _)| conditions.is_true(kind)), conditions.get(PROVISIONED)) {
            (Some((kind, stage)), _) => (stage, conditions.get(kind)),
            (None, Some(condition)) => (Self::Pending, Some(condition)),
            (None, None) => (Self::Unseen, None),
        }
    }

    pub(super) fn since(request: &ProvisioningRequest) -> Timestamp {
        match Self::of(request) {
            (Self::Pending, _) | (_, None) => request.created,
            (_, Some(condition)) => condition.since,
        }
    }

    pub(super) fn tone(self) -> Tone {
        match self {
            Self::Unseen | Self::Failed => Tone::Bad,
            Self::Pending => Tone::Coming,
            Self::Provisioned => Tone::Good,
            Self::BookingExpired => Tone::Faint,
        }
    }
}
