//! What a refusal of Azure's says about the offerings, whether it came at once or long after the request.

use std::time::Duration;

use tenon_model::{Operator, Requirement, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Failure, FailureClass, OfferingSelector};
use tenon_provider_kit::Transient;

use crate::arm::Error;
use crate::catalog::Size;
use crate::catalog::quota::{kin_larger_than, larger_than, of_capacity_type};
use crate::names::{REGIONAL, label};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(23 * 3600);
/// Long enough for the schedulers to learn of a quota from the prices, which also tell them when it has room again.
pub const QUOTA_PAUSE: Duration = Duration::from_secs(30);
pub const QUOTA_REACHED: &str = "SubscriptionQuotaReached";

/// What was asked for.
pub struct Attempt<'a> {
    pub size: &'a Size,
    /// As its label.
    pub zone: &'a str,
    pub spot: bool,
}

pub fn closing(
    class: FailureClass,
    reason: &str,
    message: String,
    scope: Vec<Requirement>,
    lasts: Duration,
) -> Failure {
    Failure {
        class: class.into(),
        reason: reason.into(),
        message,
        offerings: vec![OfferingSelector { requirements: scope.to_wire() }],
        retry_after: lasts.to_wire(),
        node_class_only: false,
    }
}

/// The number after `Current Limit:`, say.
fn figure(message: &str, name: &str) -> Option<i64> {
    let rest = message.split_once(name)?.1.trim_start_matches([':', ' ']);
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// For errors that say nothing about offerings.
pub fn unclassified(error: Error) -> Failure {
    let failure = Failure::from(error);
    if failure.class() == FailureClass::Unspecified {
        Failure { reason: "CreateInstanceFailed".into(), ..failure }
    } else {
        failure
    }
}

/// Whether an error would come again for this size, and perhaps not for another: an image that cannot boot on it, a
/// disk that does not fit it, a policy that forbids it.
fn is_about_size(error: &Error, size: &Size) -> bool {
    let message = error.message.to_lowercase();
    // One that was read from a resource has no status.
    let lasts = error.status == 0 || !error.is_transient();
    lasts
        && [&size.name.to_lowercase(), "vm size", "vmsize", "virtual machine size"]
            .iter()
            .any(|it| message.contains(it))
}

pub fn classify(error: Error, attempt: &Attempt, sizes: &[Size]) -> Failure {
    let Attempt { size, zone, spot } = *attempt;
    let says = |words: &str| error.message.to_lowercase().contains(&words.to_lowercase());
    let is_quota = |words| (error.is("OperationNotAllowed") || error.is("QuotaExceeded")) && says(words);
    let limit = figure(&error.message, "Current Limit");
    // What has no room for this size has none for its larger kin.
    let kin = kin_larger_than(sizes, size, size.cpus - 1);
    let (priority, here) = (of_capacity_type(spot), Requirement::new(keys::ZONE, Operator::In, [zone]));
    let placement =
        Requirement::new(label::PLACEMENT, Operator::In, [if zone == REGIONAL { "regional" } else { "zonal" }]);

    let (reason, scope, lasts) = if is_quota("LowPriorityCores") {
        (QUOTA_REACHED, vec![of_capacity_type(true)], HOUR)
    } else if is_quota("Family Cores quota") {
        (QUOTA_REACHED, vec![kin, priority], if limit == Some(0) { HOUR } else { HOUR / 6 })
    } else if is_quota("Total Regional Cores quota") {
        let left = limit.zip(figure(&error.message, "Current Usage")).map(|(limit, used)| (limit - used).max(0));
        (QUOTA_REACHED, vec![priority, larger_than(left.unwrap_or(i64::MAX).min(size.cpus - 1))], QUOTA_PAUSE)
    } else if error.is("SkuNotAvailable") {
        ("SKUNotAvailable", vec![kin, placement, priority], if spot { HOUR } else { DAY })
    } else if error.is("ZonalAllocationFailed") {
        ("ZonalAllocationFailure", vec![kin, here], HOUR)
    } else if error.is("AllocationFailed") {
        ("AllocationFailure", vec![kin, placement], HOUR)
    } else if error.is("OverconstrainedZonalAllocationRequest") {
        ("OverconstrainedZonalAllocationFailure", vec![kin, here, priority], HOUR)
    } else if error.is("OverconstrainedAllocationRequest") {
        ("OverconstrainedAllocationFailure", vec![kin, placement, priority], HOUR)
    } else if error.is("VMSizeNotSupported") || error.is("BadRequest") && says("is not supported for subscription") {
        ("SKUNotAvailable", vec![kin], DAY)
    } else if error.is("SubnetIsFull") || error.is("InsufficientSubnetSize") {
        let failure = closing(FailureClass::Capacity, "SubnetFull", error.to_string(), vec![], HOUR / 20);
        return Failure { node_class_only: true, ..failure };
    } else if is_about_size(&error, size) {
        let scope = vec![Requirement::new(keys::INSTANCE_TYPE, Operator::In, [&size.name])];
        let failure = closing(FailureClass::Refused, &error.code, format!("{}: {error}", size.name), scope, HOUR);
        return Failure { node_class_only: true, ..failure };
    } else {
        return unclassified(error);
    };
    let class = if reason == QUOTA_REACHED { FailureClass::Quota } else { FailureClass::Capacity };
    closing(class, reason, format!("{} in zone {zone}: {error}", size.name), scope, lasts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::size::tests::size;

    /// Class, reason, minutes and scope, for a D4 in the given zone.
    fn outcome(error: Error, zone: &str, spot: bool) -> String {
        let sizes = [2, 4, 8].map(|cpus| size(&format!("Standard_D{cpus}"), cpus, &[]));
        let sizes = [&sizes[..], &[size("Standard_E8", 8, &[])]].concat();
        let failure = classify(error, &Attempt { size: &sizes[1], zone, spot }, &sizes);
        let scope = failure
            .offerings
            .iter()
            .flat_map(|it| &it.requirements)
            .map(|it| it.values.join("|").replace("Standard_", ""));
        let minutes = failure.retry_after.map_or(0.0, |lasts| lasts.seconds as f64 / 60.0);
        format!("{:?} {} {minutes} {}", failure.class(), failure.reason, scope.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_refusal_has_its_scope_and_duration_in_either_shape() {
        let quota = "OperationNotAllowed";
        let regional = "exceeding approved Total Regional Cores quota. Current Limit: 10, Current Usage: 8, Additional";
        for (code, message, zone, spot, expected) in [
            (quota, "approved LowPriorityCores quota", "z1", true, "Quota SubscriptionQuotaReached 60 spot"),
            (
                quota,
                "D Family Cores quota. Current Limit: 10,",
                "z1",
                false,
                "Quota SubscriptionQuotaReached 10 D4|D8 on-demand",
            ),
            (
                quota,
                "standardDFamily Cores quota. Current Limit: 0,",
                "z1",
                false,
                "Quota SubscriptionQuotaReached 60 D4|D8 on-demand",
            ),
            (quota, regional, "z1", false, "Quota SubscriptionQuotaReached 0.5 on-demand 2"),
            (quota, "Total Regional Cores quota", "z1", false, "Quota SubscriptionQuotaReached 0.5 on-demand 3"),
            ("SkuNotAvailable", "no", "z1", true, "Capacity SKUNotAvailable 60 D4|D8 zonal spot"),
            ("SkuNotAvailable", "no", "0", false, "Capacity SKUNotAvailable 1380 D4|D8 regional on-demand"),
            ("ZonalAllocationFailed", "no", "z1", true, "Capacity ZonalAllocationFailure 60 D4|D8 z1"),
            ("AllocationFailed", "no", "0", false, "Capacity AllocationFailure 60 D4|D8 regional"),
            (
                "OverconstrainedZonalAllocationRequest",
                "no",
                "z2",
                true,
                "Capacity OverconstrainedZonalAllocationFailure 60 D4|D8 z2 spot",
            ),
            (
                "OverconstrainedAllocationRequest",
                "no",
                "z2",
                true,
                "Capacity OverconstrainedAllocationFailure 60 D4|D8 zonal spot",
            ),
            ("VMSizeNotSupported", "no", "z1", true, "Capacity SKUNotAvailable 1380 D4|D8"),
            ("BadRequest", "D4 is not supported for subscription 1", "z1", true, "Capacity SKUNotAvailable 1380 D4|D8"),
            ("SubnetIsFull", "no", "z1", true, "Capacity SubnetFull 3 "),
            (
                "BadRequest",
                "The selected VM size cannot boot Hypervisor Generation 2",
                "z1",
                true,
                "Refused BadRequest 60 D4",
            ),
            (
                "RequestDisallowedByPolicy",
                "Standard_D4 is not allowed",
                "z1",
                false,
                "Refused RequestDisallowedByPolicy 60 D4",
            ),
            (quota, "the VM is locked", "z1", false, "Unspecified CreateInstanceFailed 0 "),
        ] {
            let plain = json!({"code": code, "message": message});
            let wrapped = json!({"code": "ReconcileFailed", "message": "see the details", "details": [plain]});
            for body in [plain, wrapped] {
                assert_eq!(outcome(Error::from_body(&body), zone, spot), expected, "{body}");
            }
        }
    }

    #[test]
    fn denial_and_throttling_are_told_by_status() {
        let outcome = |status, code| outcome(Error { status, ..Error::new(code, "no") }, "z1", false);
        assert_eq!(outcome(403, "AuthorizationFailed"), "Denied AuthorizationFailed 0 ");
        assert_eq!(outcome(429, "OperationNotAllowed"), "Throttled OperationNotAllowed 0 ");
    }
}
