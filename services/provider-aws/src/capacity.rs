//! Capacity reservations and placement groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{CapacityReservation, CapacityReservationState, CapacityReservationType};
use futures::future::try_join_all;
use jiff::Timestamp;
use tenon_provider_kit::Cache;

use crate::api::{Api, Result, filter, tag_filters, timestamp};
use crate::args::Settings;
use crate::class::{Class, Flaw, Setback};
use crate::crd::{PlacementGroupSelector, Reservation, ReservationTerm};

/// EC2 starts to terminate a block's instances 30 minutes before its end, which leaves ten to drain them.
const BLOCK_NOTICE: Duration = Duration::from_secs(40 * 60);

#[derive(Debug, Clone, serde::Serialize)]
pub struct PlacementGroup {
    pub id: String,
    pub strategy: String,
    /// Zero unless the strategy is `partition`.
    pub partitions: i32,
}

pub struct Capacity {
    api: Arc<Api>,
    settings: Arc<Settings>,
    /// By selector.
    groups: Cache<Option<PlacementGroup>>,
    /// By the reservations of a class: how many more instances each reservation can launch.
    room: Cache<BTreeMap<String, u32>>,
}

impl Capacity {
    pub fn new(api: Arc<Api>, settings: Arc<Settings>) -> Self {
        Self { groups: Cache::default(), room: Cache::default(), api, settings }
    }

    pub async fn find_reservations(&self, class: &Class) -> Result<Vec<Reservation>, Setback> {
        let entry = |found: CapacityReservation| {
            Some(Reservation {
                state: if is_expiring(&found) { Reservation::EXPIRING.into() } else { Reservation::default_state() },
                reservation_type: if is_block(&found) {
                    Reservation::BLOCK.into()
                } else {
                    Reservation::default_type()
                },
                interruptible: found.interruptible == Some(true),
                // Whole seconds, as the API server would store it.
                end_time: found.end_date.and_then(|end| Timestamp::from_second(end.secs()).ok()),
                instance_match_criteria: found.instance_match_criteria?.to_string(),
                id: found.capacity_reservation_id?,
                availability_zone: found.availability_zone?,
                instance_type: found.instance_type?,
                owner_id: found.owner_id?,
            })
        };
        Ok(self.selected_reservations(class).await?.into_values().filter_map(entry).collect())
    }

    /// By reservation ID. If EC2 does not answer, there is no room, and other capacity is still sold.
    pub async fn reservation_room(&self, class: &Class) -> BTreeMap<String, u32> {
        if class.status.capacity_reservations.is_empty() {
            return BTreeMap::new();
        }
        let load = async {
            let room = |found: CapacityReservation| found.available_instance_count.unwrap_or(0).max(0) as u32;
            let selected = self.selected_reservations(class).await;
            selected.map(|all| all.into_iter().map(|(id, found)| (id, room(found))).collect())
        };
        let room = self.room.get_or_stale(&room_key(class), self.settings.instance_refresh_interval, load).await;
        let room = room.inspect_err(|error| tracing::warn!(%error, class = class.name, "cannot read reservations"));
        room.map(|room| (*room).clone()).unwrap_or_default()
    }

    pub fn forget_reservation_room(&self, class: &Class) {
        self.room.forget(&room_key(class));
    }

    async fn selected_reservations(&self, class: &Class) -> Result<BTreeMap<String, CapacityReservation>> {
        let terms = class.spec.capacity_reservation_selector_terms.iter();
        let terms = terms.filter(|_| self.settings.gates.reserved_capacity).map(|term| self.reservations(term));
        let found = try_join_all(terms).await?.into_iter().flatten();
        Ok(found.filter_map(|found| Some((found.capacity_reservation_id.clone()?, found))).collect())
    }

    /// The active ones that match a term.
    pub async fn reservations(&self, term: &ReservationTerm) -> Result<Vec<CapacityReservation>> {
        let request = self.api.ec2.describe_capacity_reservations();
        let request = match &term.id {
            Some(id) => request.capacity_reservation_ids(id),
            None if term.tags.is_empty() && term.instance_match_criteria.is_none() => return Ok(vec![]),
            None => {
                let mut filters = tag_filters(&term.tags);
                filters.push(filter("state", ["active"]));
                filters.extend(term.owner_id.iter().map(|owner| filter("owner-id", [owner])));
                filters.extend(term.instance_match_criteria.iter().map(|it| filter("instance-match-criteria", [it])));
                request.set_filters(Some(filters)).max_results(1000)
            }
        };
        let page = |token| request.clone().set_next_token(token).send();
        let found = self.api.list("DescribeCapacityReservations", page, |it| (it.capacity_reservations, it.next_token));
        let is_active = |found: &CapacityReservation| found.state == Some(CapacityReservationState::Active);
        match found.await {
            Err(error) if error.is_not_found() => Ok(vec![]),
            found => Ok(found?.into_iter().filter(is_active).collect()),
        }
    }

    pub async fn check_placement_group(&self, class: &Class) -> Result<(), Setback> {
        match self.placement_group(class).await {
            Ok(None) if class.spec.placement_group_selector.is_some() => {
                let message = "spec.placementGroupSelector matches no available placement group";
                Err(Flaw::new("PlacementGroupNotFound", message).into())
            }
            Err(error) if !error.is_transient() => {
                Err(Flaw::new("PlacementGroupResolutionFailed", error.message).into())
            }
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// The class's status has no field for it, so each replica looks it up.
    pub async fn placement_group(&self, class: &Class) -> Result<Option<PlacementGroup>> {
        let Some(selector) = &class.spec.placement_group_selector else { return Ok(None) };
        let (key, max_age) = (format!("{selector:?}"), self.settings.instance_refresh_interval);
        Ok((*self.groups.get_or_stale(&key, max_age, self.describe_placement_group(selector)).await?).clone())
    }

    async fn describe_placement_group(&self, selector: &PlacementGroupSelector) -> Result<Option<PlacementGroup>> {
        let request = match (&selector.id, &selector.name) {
            (Some(id), _) => self.api.ec2.describe_placement_groups().group_ids(id),
            (None, Some(name)) => self.api.ec2.describe_placement_groups().group_names(name),
            (None, None) => return Ok(None),
        };
        let groups = match self.api.call("DescribePlacementGroups", request.send()).await {
            Err(error) if error.is_not_found() => return Ok(None),
            reply => reply?.placement_groups.unwrap_or_default(),
        };
        Ok(groups.into_iter().find_map(|group| {
            group.state.filter(|state| state.as_str() == "available")?;
            let strategy = group.strategy?.to_string();
            let partitions = group.partition_count.filter(|_| strategy == "partition").unwrap_or(0);
            Some(PlacementGroup { id: group.group_id?, strategy, partitions })
        }))
    }
}

fn room_key(class: &Class) -> String {
    class.status.capacity_reservations.iter().map(|reservation| reservation.id.as_str()).collect()
}

fn is_block(reservation: &CapacityReservation) -> bool {
    reservation.reservation_type == Some(CapacityReservationType::CapacityBlock)
}

pub fn is_expiring(reservation: &CapacityReservation) -> bool {
    let horizon = tenon_model::duration::after(Timestamp::now(), BLOCK_NOTICE);
    is_block(reservation) && reservation.end_date.is_some_and(|end| timestamp(&end) <= horizon)
}
