//! One instance, as much of it as Tenon needs.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::{self as ec2, CapacityReservationPreference, InstanceLifecycleType, InstanceStateName};
use jiff::Timestamp;
use tenon_model::keys::{NODE_POOL, ON_DEMAND, RESERVED, SPOT};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, InstanceState};

use crate::api::{read_tags, timestamp};
use crate::catalog::{Catalog, Market, Offer};
use crate::crd::Reservation;
use crate::keys;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Present,
    Terminating,
    Terminated,
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub zone_id: Option<String>,
    pub image: String,
    pub state: State,
    pub launched: Timestamp,
    pub is_spot: bool,
    pub is_dedicated: bool,
    pub has_efa: bool,
    /// Only one that it was launched into on purpose.
    pub reservation: Option<String>,
    pub partition: Option<i32>,
    pub subnet: Option<String>,
    pub security_groups: BTreeSet<String>,
    pub profile: Option<String>,
    /// Whether Tenon or Karpenter launched it for this cluster.
    pub is_ours: bool,
    /// The key that launched it, and whether that is a batch's.
    pub launch: Option<(String, bool)>,
    pub claim_name: Option<String>,
    pub has_name: bool,
}

impl Machine {
    pub fn of(instance: ec2::Instance, cluster: &str) -> Option<Self> {
        let mut tags = read_tags(instance.tags());
        let is_clusters = tags.get(keys::CLUSTER_TAG).map(|name| name == cluster);
        let is_clusters = is_clusters.unwrap_or(tags.get(&keys::owner_tag(cluster)).is_some_and(|it| it == "owned"));
        let preference =
            instance.capacity_reservation_specification().and_then(|it| it.capacity_reservation_preference());
        let is_targeted = preference == Some(&CapacityReservationPreference::CapacityReservationsOnly);
        let profile = instance.iam_instance_profile().and_then(|profile| profile.arn()?.rsplit('/').next());
        let placement = instance.placement()?;
        Some(Self {
            id: instance.instance_id.clone()?,
            instance_type: instance.instance_type().map(ToString::to_string).unwrap_or_default(),
            zone: placement.availability_zone.clone().unwrap_or_default(),
            zone_id: placement.availability_zone_id.clone(),
            image: instance.image_id.clone().unwrap_or_default(),
            state: match instance.state().and_then(|state| state.name()) {
                Some(InstanceStateName::Terminated) => State::Terminated,
                Some(InstanceStateName::ShuttingDown) => State::Terminating,
                _ => State::Present,
            },
            launched: instance.launch_time().map_or_else(Timestamp::now, timestamp),
            is_spot: instance.instance_lifecycle == Some(InstanceLifecycleType::Spot)
                || instance.spot_instance_request_id.is_some(),
            is_dedicated: placement.tenancy == Some(ec2::Tenancy::Dedicated),
            has_efa: instance.network_interfaces().iter().any(|interface| interface.interface_type() == Some("efa")),
            reservation: instance.capacity_reservation_id.clone().filter(|_| is_targeted),
            partition: placement.partition_number,
            subnet: instance.subnet_id.clone(),
            security_groups: instance.security_groups().iter().filter_map(|group| group.group_id.clone()).collect(),
            profile: profile.map(Into::into),
            is_ours: is_clusters && tags.contains_key(NODE_POOL) && tags.contains_key(keys::CLASS_TAG),
            launch: tags.remove(keys::LAUNCH_TAG).map(|key| (key, tags.contains_key(keys::BATCH_TAG))),
            claim_name: tags.remove(keys::CLAIM_TAG),
            has_name: tags.contains_key(keys::NAME_TAG),
        })
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn capacity_type(&self) -> &'static str {
        match self.reservation {
            Some(_) => RESERVED,
            None if self.is_spot => SPOT,
            None => ON_DEMAND,
        }
    }

    /// As a list or a read gives it.
    pub fn in_brief(&self) -> pb::Instance {
        pb::Instance {
            provider_id: self.provider_id(),
            claim_uid: self.launch.clone().filter(|(_, is_batch)| !is_batch).map(|(key, _)| key).unwrap_or_default(),
            state: if self.state == State::Present { InstanceState::Present } else { InstanceState::Terminating }
                .into(),
            created: self.launched.to_wire(),
            image_id: self.image.clone(),
            ..pb::Instance::default()
        }
    }

    /// With all that a NodeClaim records.
    pub fn in_full(&self, catalog: &Catalog, market: &Market) -> pb::Instance {
        let Some(shape) = catalog.shapes.by_name.get(&self.instance_type) else { return self.in_brief() };
        let class = catalog.class;
        // The class may have stopped selecting it since.
        let reservation = self.reservation.as_ref().map(|id| {
            let selected = class.status.capacity_reservations.iter().find(|reservation| reservation.id == *id).cloned();
            selected.unwrap_or(Reservation {
                id: id.clone(),
                reservation_type: Reservation::default_type(),
                ..Default::default()
            })
        });
        let offer = Offer {
            zone: &self.zone,
            zone_id: class.zones().get(&*self.zone).copied().or(self.zone_id.as_deref()).unwrap_or_default(),
            capacity_type: self.capacity_type(),
            reservation: reservation.as_ref(),
            partition: self.partition,
        };
        let mut labels = catalog.labels(shape);
        labels.extend(catalog.offer_labels(&offer));
        labels.insert(keys::TENANCY.into(), if self.is_dedicated { "dedicated" } else { "default" }.into());
        let (mut capacity, mut allocatable) = catalog.resources(shape);
        if !self.has_efa && class.spec.network_interfaces.is_empty() {
            capacity.0.remove(keys::EFA);
            allocatable.0.remove(keys::EFA);
        }
        let price = market.terms(shape, &offer).price;
        pb::Instance { labels, capacity: capacity.0, allocatable: allocatable.0, price, ..self.in_brief() }
    }
}

/// The zone and the ID in `aws:///<zone>/<id>`.
pub fn locate(provider_id: &str) -> Option<(&str, &str)> {
    let (zone, id) = provider_id.strip_prefix("aws://")?.rsplit_once('/')?;
    is_instance_id(id).then(|| (zone.trim_start_matches('/'), id))
}

/// IDs go into filters, where anything else could be a wildcard.
pub fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-")
        .is_some_and(|rest| (1..=32).contains(&rest.len()) && rest.chars().all(|c| c.is_ascii_alphanumeric()))
}
