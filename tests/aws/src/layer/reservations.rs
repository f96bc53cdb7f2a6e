//! Capacity reservations, which moto lacks.

use super::Account;
use crate::wire::{Reply, element, fields};

#[derive(Debug, Clone)]
pub struct Reservation {
    pub instance_type: String,
    pub zone: String,
    pub size: usize,
}

impl Account {
    pub(super) fn room_in(&self, reservation: &str) -> usize {
        let used = self.instances.values().filter(|it| !it.terminated && it.reservation == reservation).count();
        self.reservations[reservation].size - used
    }

    pub(super) fn describe_reservations(&self, ids: &[String]) -> Reply {
        let entry = |(id, reservation): (&String, &Reservation)| {
            let entry = [
                ("capacityReservationId", id.as_str()),
                ("instanceType", &reservation.instance_type),
                ("availabilityZone", &reservation.zone),
                ("ownerId", "123456789012"),
                ("state", "active"),
                ("instanceMatchCriteria", "targeted"),
                ("totalInstanceCount", &reservation.size.to_string()),
                ("availableInstanceCount", &self.room_in(id).to_string()),
            ];
            element("item", &fields(&entry))
        };
        let entries: String =
            self.reservations.iter().filter(|(id, _)| ids.is_empty() || ids.contains(id)).map(entry).collect();
        Reply::xml("DescribeCapacityReservations", &element("capacityReservationSet", &entries))
    }
}

/// What the description of an instance in a reservation ends with.
pub(super) fn of_instance(reservation: &str) -> String {
    let preference = element("capacityReservationPreference", "capacity-reservations-only");
    element("capacityReservationId", reservation) + &element("capacityReservationSpecification", &preference)
}
