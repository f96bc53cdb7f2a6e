//! A class's instance types and their offerings.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_catalog::nvidia;
use tenon_model::keys::{CAPACITY_TYPE, ON_DEMAND, OS, REGION, RESERVED, SPOT, WINDOWS_BUILD, ZONE};
use tenon_model::{InstanceType, Labels, Offering, Resources};
use tenon_proto::provider::v1::Price;
use tenon_provider_kit::digest;

use super::discovered::Discovered;
use super::market::{Market, Offer, Sources};
use super::resources;
use super::shape::{Shape, Shapes};
use crate::api::{Api, Result};
use crate::args::Settings;
use crate::capacity::{Capacity, PlacementGroup};
use crate::class::{Class, Family};
use crate::crd::{Kubelet, Reservation};
use crate::keys;

pub struct Catalog<'a> {
    pub class: &'a Class,
    pub shapes: Arc<Shapes>,
    pub group: Option<PlacementGroup>,
    settings: &'a Settings,
    region: &'a str,
    zones: BTreeMap<&'a str, &'a str>,
    discovered: Discovered,
}

pub struct Catalogs {
    pub api: Arc<Api>,
    pub settings: Arc<Settings>,
    pub sources: Arc<Sources>,
    pub capacity: Arc<Capacity>,
}

impl Catalogs {
    pub async fn catalog<'a>(&'a self, class: &'a Class) -> Result<Catalog<'a>> {
        let (shapes, group) = (self.sources.shapes.get().await?, self.capacity.placement_group(class).await?);
        Ok(Catalog::new(class, shapes, group, &self.settings, &self.api.region))
    }

    pub async fn market(&self, class: &Class) -> Market {
        Market { room: self.capacity.reservation_room(class).await, ..self.sources.market().await }
    }
}

#[cfg(test)]
impl<'a> Catalog<'a> {
    pub fn example(class: &'a Class, shapes: impl IntoIterator<Item = Shape>) -> Self {
        static SETTINGS: std::sync::LazyLock<Settings> = std::sync::LazyLock::new(|| Settings::parse(&[]).unwrap());
        Self::new(class, Arc::new(shapes.into_iter().collect()), None, &SETTINGS, "us-east-1")
    }
}

impl<'a> Catalog<'a> {
    fn new(
        class: &'a Class,
        shapes: Arc<Shapes>,
        group: Option<PlacementGroup>,
        settings: &'a Settings,
        region: &'a str,
    ) -> Self {
        Self { class, shapes, group, settings, region, zones: class.zones(), discovered: Discovered::of(class) }
    }

    pub fn revision(&self) -> String {
        let Self { class, settings, .. } = self;
        let class =
            (&class.spec, &class.status.amis, &class.status.capacity_reservations, &self.zones, &self.discovered);
        let settings = (settings.vm_memory_overhead_percent, settings.reserved_enis, settings.gates.reserved_capacity);
        let rest = (env!("CARGO_PKG_VERSION"), self.region, self.shapes.digest, &self.group);
        format!("{:016x}", digest(&(class, settings, rest)))
    }

    /// Those that cannot be launched are listed too: a running node whose type is missing would count as drifted.
    pub fn listed(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.by_name.values().filter(|shape| !(self.class.family.is_windows() && shape.is_arm()))
    }

    pub fn instance_types(&self) -> impl Iterator<Item = InstanceType> {
        let estimates = Market::default();
        self.listed().map(move |shape| self.instance_type(shape, &estimates))
    }

    pub fn prices(&self, market: &Market) -> Vec<Price> {
        let mut prices = vec![];
        for (shape, instance_type_index) in self.listed().zip(0..) {
            let can_launch = self.can_launch(shape);
            prices.extend(self.offers(shape).iter().zip(0..).map(|(offer, offering_index)| {
                let terms = market.terms(shape, offer);
                let available = can_launch && terms.available;
                Price { instance_type_index, offering_index, price: terms.price, available, remaining: terms.remaining }
            }));
        }
        prices
    }

    /// Its offerings are in the order of [`Self::offers`].
    pub fn instance_type(&self, shape: &Shape, market: &Market) -> InstanceType {
        let mut labels: BTreeMap<_, _> =
            self.labels(shape).into_iter().map(|(key, value)| (key, vec![value])).collect();
        labels.insert(keys::TENANCY.into(), vec!["default".into(), "dedicated".into()]);
        let (capacity, allocatable) = self.resources(shape);
        let gpu_name = shape.labels.get(keys::GPU_NAME).map_or("", String::as_str);
        let can_launch = self.can_launch(shape);
        let offering = |offer: &Offer| {
            let terms = market.terms(shape, offer);
            let room =
                |held: &Reservation| tenon_model::Reservation { id: held.id.clone(), remaining: terms.remaining };
            Offering {
                labels: self.offer_labels(offer),
                price: terms.price,
                available: can_launch && terms.available,
                reservation: offer.reservation.map(room),
            }
        };
        InstanceType {
            name: shape.name.clone(),
            devices: nvidia::template_on_ec2(&shape.name, gpu_name, capacity.get(keys::NVIDIA_GPU)),
            labels,
            allocatable,
            capacity,
            offerings: self.offers(shape).iter().map(offering).collect(),
            last_resort: shape.is_exotic(),
            burstable: shape.is_burstable,
            ..InstanceType::default()
        }
    }

    /// Capacity and allocatable.
    pub fn resources(&self, shape: &Shape) -> (Resources, Resources) {
        let memory = self.class.image_for(&shape.labels).and_then(|ami| self.discovered.memory(&ami.id, shape));
        let kubelet = self.kubelet(shape).unwrap_or(Cow::Borrowed(&self.class.kubelet));
        let mut capacity = resources::capacity(shape, self.class, &kubelet, self.settings, memory);
        self.discovered.pod_enis(shape).into_iter().for_each(|count| capacity.set(keys::POD_ENI, count));
        let allocatable = resources::allocatable(shape, self.class, &kubelet, &capacity);
        (capacity, allocatable)
    }

    /// `None` if one of the class's expressions fails for the type.
    pub fn kubelet(&self, shape: &Shape) -> Option<Cow<'a, Kubelet>> {
        self.class.kubelet_for(&resources::facts(shape, self.class, self.settings)).ok()
    }

    /// Those that every instance of the type has.
    pub fn labels(&self, shape: &Shape) -> Labels {
        let family = self.class.family;
        let own = [(OS, Some(family.os())), (REGION, Some(self.region)), (WINDOWS_BUILD, family.windows_build())];
        let mut labels = shape.labels.clone();
        labels.extend(own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))));
        labels
    }

    pub fn offer_labels(&self, offer: &Offer) -> Labels {
        let reservation = offer.reservation;
        let labels = [
            (ZONE, Some(offer.zone.to_owned())),
            (keys::ZONE_ID, Some(offer.zone_id.to_owned()).filter(|id| !id.is_empty())),
            (CAPACITY_TYPE, Some(offer.capacity_type.to_owned())),
            (keys::RESERVATION_ID, reservation.map(|held| held.id.clone())),
            (keys::RESERVATION_TYPE, reservation.map(|held| held.reservation_type.clone())),
            (keys::RESERVATION_INTERRUPTIBLE, reservation.map(|held| held.interruptible.to_string())),
            (keys::PLACEMENT_GROUP, self.group.as_ref().map(|group| group.id.clone())),
            (keys::PARTITION, offer.partition.map(|number| number.to_string())),
        ];
        labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
    }

    pub fn offers(&self, shape: &Shape) -> Vec<Offer<'a>> {
        let partitions: Vec<_> = match self.group.as_ref().map_or(0, |group| group.partitions) {
            ..=0 => vec![None],
            count => (1..=count).map(Some).collect(),
        };
        let reservations = self.class.status.capacity_reservations.iter();
        let reservations =
            reservations.filter(|held| self.settings.gates.reserved_capacity && held.instance_type == shape.name);
        let mut offers = vec![];
        for (&zone, &zone_id) in self.zones.iter().filter(|(zone, _)| shape.zones.contains(**zone)) {
            let reserved = reservations.clone().filter(|held| held.availability_zone == zone);
            let open = [Some((ON_DEMAND, None)), shape.sells_spot.then_some((SPOT, None))].into_iter().flatten();
            for (capacity_type, reservation) in open.chain(reserved.map(|held| (RESERVED, Some(held)))) {
                let offer = |&partition| Offer { zone, zone_id, capacity_type, reservation, partition };
                offers.extend(partitions.iter().map(offer));
            }
        }
        offers
    }

    fn can_launch(&self, shape: &Shape) -> bool {
        let (class, spec) = (self.class, &self.class.spec);
        let interfaces_fit = spec.network_interfaces.iter().all(|interface| {
            let room = shape.cards.get(&interface.network_card_index);
            shape.has_ena && room.is_some_and(|room| i64::from(interface.device_index) < *room)
        });
        let efas = spec.network_interfaces.iter().filter(|interface| interface.is_efa_only()).count();
        let nests =
            spec.cpu_options.as_ref().is_some_and(|cpu| cpu.nested_virtualization.as_deref() == Some("enabled"));
        class.image_for(&shape.labels).is_some()
            && interfaces_fit
            && self.kubelet(shape).is_some()
            && efas as i64 <= shape.efas
            && !(class.family == Family::Al2023 && shape.has(keys::FAMILY, "a1"))
            && (spec.connection_tracking.is_none() || shape.has(keys::HYPERVISOR, "nitro"))
            && (!nests || shape.can_nest)
            && self.group.as_ref().is_none_or(|group| shape.placement_strategies.contains(&group.strategy))
    }
}
