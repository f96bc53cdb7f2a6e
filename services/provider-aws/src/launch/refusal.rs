//! What a fleet could not buy, as the contract's failures: which offerings to stop asking for, and for how long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenon_model::keys::{CAPACITY_TYPE, INSTANCE_TYPE, SPOT, ZONE};
use tenon_model::{Operator, Requirement};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Failure, FailureClass, OfferingSelector};

use super::recipe::{Recipe, Template};
use crate::api::Error;
use crate::catalog::Shapes;
use crate::crd::Subnet;
use crate::keys;

/// The categories that share the quota on "Standard" instances. Each other has one of its own, but for G and VT.
const STANDARD: &[&str] = &["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"];
/// By then the reservation's room has been read again.
const RESERVATION_CLOSED: Duration = Duration::from_secs(60);
const NEXT_SUBNET_AFTER: Duration = Duration::from_secs(1);

/// One entry of a fleet's errors. Without a type or a subnet it stands for all of the recipe's.
pub struct Refusal {
    pub error: Error,
    pub instance_type: Option<String>,
    pub subnet: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// The types of its quota that are at least as large, in every zone.
    Quota,
    /// The offerings that were refused, because of a limit on the account.
    Limit,
    /// The offerings that were refused.
    SoldOut,
    Reservation,
    Subnet,
    SpreadGroup,
    AllSpot,
    /// The offerings that it names, which this class may never launch.
    Refused,
    /// Nothing to do with any offering.
    Other,
}

impl Refusal {
    pub fn is_subnet_full(&self) -> bool {
        self.scope() == Scope::Subnet
    }

    /// Whether it means that nothing was bought, and that another offering might be.
    pub fn is_about_offerings(&self) -> bool {
        self.scope() != Scope::Other
    }

    fn scope(&self) -> Scope {
        match self.error.code.as_str() {
            _ if self.error.message.contains("limit of instances in this spread placement group") => Scope::SpreadGroup,
            "InsufficientInstanceCapacity"
            | "InsufficientCapacity"
            | "UnfulfillableCapacity"
            | "Unsupported"
            | "SpotMaxPriceTooLow" => Scope::SoldOut,
            "ReservationCapacityExceeded" | "InvalidCapacityReservationId.NotFound" => Scope::Reservation,
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" => Scope::Quota,
            "MaxFleetCountExceeded" | "InstanceLimitExceeded" => Scope::Limit,
            "InsufficientFreeAddressesInSubnet" => Scope::Subnet,
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => Scope::AllSpot,
            _ if self.instance_type.is_some() && !self.error.is_transient() && !self.is_about_the_class() => {
                Scope::Refused
            }
            _ => Scope::Other,
        }
    }

    /// EC2 repeats these for each offering, though no other would fare better.
    fn is_about_the_class(&self) -> bool {
        let Error { code, message } = &self.error;
        ["InvalidAMI", "InvalidGroup", "InvalidLaunchTemplate"].iter().any(|start| code.starts_with(start))
            || message.contains("IAM Instance Profile")
    }

    fn covers(&self, instance_type: &str, subnet: &Subnet) -> bool {
        self.instance_type.as_ref().is_none_or(|own| own == instance_type)
            && self.subnet.as_ref().is_none_or(|own| *own == subnet.id)
    }
}

type Refused<'a> = [(&'a Template, &'a str, &'a Subnet)];

/// One failure for each error code, quotas first. `has_room` says whether a zone has a subnet that is not full.
pub fn failures(
    refusals: &[Refusal],
    recipe: &Recipe,
    shapes: &Shapes,
    has_room: impl Fn(&str) -> bool,
) -> Vec<Failure> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for refusal in refusals {
        alike.entry((refusal.scope(), &refusal.error.code)).or_default().push(refusal);
    }
    let failure = |((scope, _), refusals): ((Scope, _), Vec<&Refusal>)| {
        let covered = |(_, name, subnet): &(_, &str, &Subnet)| refusals.iter().any(|it| it.covers(name, subnet));
        let refused: Vec<_> = recipe.overrides().filter(covered).collect();
        let purchase = is(CAPACITY_TYPE, [recipe.purchase.capacity_type()]);
        let zones: BTreeSet<_> = refused.iter().map(|(.., subnet)| subnet.zone.as_str()).collect();
        let reservations: BTreeSet<_> =
            refused.iter().flat_map(|(template, ..)| &template.variant.reservation).collect();
        let error = refusals[0].error.clone();
        let (class, selectors, retry_after) = match scope {
            Scope::Other => return error.into(),
            Scope::Refused => (FailureClass::Refused, by_zone(&refused, &purchase), None),
            Scope::Quota => (FailureClass::Quota, by_quota(&refused, &purchase, shapes), None),
            Scope::Limit => (FailureClass::Quota, by_zone(&refused, &purchase), None),
            Scope::Reservation if !reservations.is_empty() => {
                (FailureClass::Capacity, vec![vec![is(keys::RESERVATION_ID, reservations)]], Some(RESERVATION_CLOSED))
            }
            Scope::SoldOut | Scope::Reservation => (FailureClass::Capacity, by_zone(&refused, &purchase), None),
            Scope::Subnet => {
                let retry_after = zones.iter().all(|zone| has_room(zone)).then_some(NEXT_SUBNET_AFTER);
                (FailureClass::Capacity, vec![vec![is(ZONE, zones)]], retry_after)
            }
            Scope::SpreadGroup => (FailureClass::Capacity, vec![vec![is(ZONE, zones)]], None),
            Scope::AllSpot => (FailureClass::Capacity, vec![vec![is(CAPACITY_TYPE, [SPOT])]], None),
        };
        // What is sold out within a placement group, or as a dedicated instance, may be on sale to other classes.
        let is_special =
            refused.iter().any(|(template, ..)| template.variant.group.is_some() || template.variant.dedicated);
        let selectors = selectors.into_iter().filter(|_| !refused.is_empty());
        Failure {
            class: class.into(),
            reason: error.code.replace('.', ""),
            message: error.message,
            offerings: selectors
                .map(|requirements| OfferingSelector { requirements: requirements.to_wire() })
                .collect(),
            retry_after: retry_after.to_wire(),
            node_class_only: matches!(scope, Scope::Subnet | Scope::SpreadGroup | Scope::Refused)
                || (scope == Scope::SoldOut && is_special),
        }
    };
    alike.into_iter().map(failure).collect()
}

/// Whether it promises that nothing was bought.
pub fn is_final(failure: &Failure) -> bool {
    matches!(failure.class(), FailureClass::Capacity | FailureClass::Quota | FailureClass::Refused)
}

/// A status carries one failure. It promises that nothing was bought only if each of its parts does.
pub fn merge(failures: Vec<Failure>) -> Option<Failure> {
    if let Some(other) = failures.iter().find(|failure| !is_final(failure)) {
        return Some(other.clone());
    }
    failures.into_iter().reduce(|mut all, next| {
        all.message = format!("{}; {}", all.message, next.message);
        all.offerings.extend(next.offerings);
        all.node_class_only |= next.node_class_only;
        all.retry_after = all.retry_after.filter(|_| next.retry_after.is_some());
        all
    })
}

fn is<S: Into<String>>(key: &str, values: impl IntoIterator<Item = S>) -> Requirement {
    Requirement::new(key, Operator::In, values)
}

fn by_zone(refused: &Refused, purchase: &Requirement) -> Vec<Vec<Requirement>> {
    let mut places = BTreeMap::<_, BTreeSet<_>>::new();
    for (template, name, subnet) in refused {
        places.entry((&subnet.zone, template.variant.partition)).or_default().insert(*name);
    }
    let selector = |((zone, partition), types): ((&String, Option<i32>), _)| {
        let partition = partition.map(|number| is(keys::PARTITION, [number.to_string()]));
        [purchase.clone(), is(ZONE, [zone]), is::<&str>(INSTANCE_TYPE, types)].into_iter().chain(partition).collect()
    };
    places.into_iter().map(selector).collect()
}

/// EC2's quotas count vCPUs over a whole region, so whatever is larger than a refused type would be refused too.
fn by_quota(refused: &Refused, purchase: &Requirement, shapes: &Shapes) -> Vec<Vec<Requirement>> {
    let (mut smallest, mut uncategorised) = (BTreeMap::new(), BTreeSet::new());
    for (_, name, _) in refused {
        let shape = shapes.by_name.get(*name);
        let Some((category, vcpus)) = shape.and_then(|it| Some((it.labels.get(keys::CATEGORY)?.as_str(), it.vcpus)))
        else {
            uncategorised.insert(*name);
            continue;
        };
        let sharing = [STANDARD, &["g", "gr", "vt"]].into_iter().find(|sharing| sharing.contains(&category));
        let least = smallest.entry(sharing.map_or(vec![category], <[_]>::to_vec)).or_insert(vcpus);
        *least = vcpus.min(*least);
    }
    let selector = |(categories, vcpus): (Vec<&str>, i64)| {
        let size = Requirement::new(keys::CPU, Operator::Gte, [vcpus.to_string()]);
        vec![purchase.clone(), is(keys::CATEGORY, categories), size]
    };
    let others = (!uncategorised.is_empty()).then(|| vec![purchase.clone(), is(INSTANCE_TYPE, uncategorised)]);
    smallest.into_iter().map(selector).chain(others).collect()
}
