//! The messages that EventBridge puts on the interruption queue.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::instances::is_instance_id;

const WARNING: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    SpotInterrupted,
    ReservationInterrupted,
    Rebalance,
    ScheduledChange,
    Stopped,
    Terminated,
    /// Not from the queue: a status check has failed.
    Impaired,
    /// Not from the queue.
    BlockExpiring,
}

impl Kind {
    pub fn has_deadline(self) -> bool {
        matches!(self, Self::SpotInterrupted | Self::ReservationInterrupted)
    }

    /// Karpenter's reason for the Kubernetes event, its metrics' `message_type`, and what to tell the user.
    pub fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::SpotInterrupted => {
                ("SpotInterrupted", "spot_interrupted", "EC2 takes this spot instance back in two minutes")
            }
            Self::ReservationInterrupted => (
                "CapacityReservationInstanceInterrupted",
                "capacity_reservation_interrupted",
                "The reservation's owner takes this instance back in two minutes",
            ),
            Self::Rebalance => {
                ("SpotRebalanceRecommendation", "rebalance_recommendation", "EC2 may soon interrupt this spot instance")
            }
            Self::ScheduledChange => {
                ("InstanceUnhealthy", "scheduled_change", "AWS has scheduled maintenance on the instance")
            }
            Self::Stopped => ("InstanceStopping", "instance_stopped", "The instance is being stopped"),
            Self::Terminated => ("InstanceTerminating", "instance_terminated", "The instance is being terminated"),
            Self::Impaired => {
                ("InstanceUnhealthy", "instance_status", "The instance has been failing EC2's status checks")
            }
            Self::BlockExpiring => {
                ("CapacityBlockExpiring", "block_expiring", "The instance's capacity block is ending")
            }
        }
    }
}

/// What happened, and the IDs of the instances. `None` for what calls for nothing, or cannot be read.
pub fn parse(body: &str) -> Option<(Kind, Vec<String>)> {
    let message: Value = serde_json::from_str(body).ok()?;
    let detail = &message["detail"];
    let kind = match (message["version"].as_str()?, message["source"].as_str()?, message["detail-type"].as_str()?) {
        ("0", "aws.ec2", "EC2 Spot Instance Interruption Warning") => Kind::SpotInterrupted,
        ("0", "aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => Kind::ReservationInterrupted,
        ("0", "aws.ec2", "EC2 Instance Rebalance Recommendation") => Kind::Rebalance,
        ("0", "aws.ec2", "EC2 Instance State-change Notification") => {
            match &*detail["state"].as_str()?.to_lowercase() {
                "stopping" | "stopped" => Kind::Stopped,
                "shutting-down" | "terminated" => Kind::Terminated,
                _ => return None,
            }
        }
        ("0", "aws.health", "AWS Health Event")
            if detail["service"] == "EC2" && detail["eventTypeCategory"] == "scheduledChange" =>
        {
            Kind::ScheduledChange
        }
        _ => return None,
    };
    let ids = match kind {
        Kind::ScheduledChange => detail["affectedEntities"].as_array()?.iter().map(|it| &it["entityValue"]).collect(),
        _ => vec![&detail["instance-id"]],
    };
    Some((kind, ids.into_iter().filter_map(Value::as_str).filter(|id| is_instance_id(id)).map(Into::into).collect()))
}

/// When EC2 takes an instance, if this message is the warning.
pub fn deadline(body: &str) -> Option<Timestamp> {
    serde_json::from_str::<Value>(body).ok()?["time"].as_str()?.parse::<Timestamp>().ok()?.checked_add(WARNING).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_every_kind_and_nothing_else() {
        let read = |source: &str, kind: &str, detail: Value| {
            parse(&json!({"version": "0", "source": source, "detail-type": kind, "detail": detail}).to_string())
        };
        let state_change = "EC2 Instance State-change Notification";
        for (name, state, kind) in [
            ("EC2 Spot Instance Interruption Warning", "", Some(Kind::SpotInterrupted)),
            ("EC2 Capacity Reservation Instance Interruption Warning", "", Some(Kind::ReservationInterrupted)),
            ("EC2 Instance Rebalance Recommendation", "", Some(Kind::Rebalance)),
            (state_change, "stopping", Some(Kind::Stopped)),
            (state_change, "shutting-down", Some(Kind::Terminated)),
            (state_change, "running", None),
            ("EBS Volume Notification", "", None),
        ] {
            let found = read("aws.ec2", name, json!({"instance-id": "i-1", "state": state}));
            assert_eq!(found, kind.map(|kind| (kind, vec!["i-1".to_owned()])), "{name} {state}");
        }
        let health = |category| {
            let entities = ["i-1", "vol-2", "i-*", "i-3"].map(|id| json!({"entityValue": id}));
            let detail = json!({"service": "EC2", "eventTypeCategory": category, "affectedEntities": entities});
            read("aws.health", "AWS Health Event", detail)
        };
        assert_eq!(health("scheduledChange"), Some((Kind::ScheduledChange, vec!["i-1".into(), "i-3".into()])));
        assert_eq!(health("issue"), None);
        for garbage in ["", "[]", "{\"version\": 0}", &"[".repeat(100_000)] {
            assert_eq!(parse(garbage), None);
        }
    }
}
