use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AttachLimits, DevicePool, Key, Labels, NodeClassRef, Requirement, Resources, keys};

/// The catalogue of each node class. A pool whose class has none launches nothing.
pub type Catalogs = BTreeMap<NodeClassRef, Arc<Catalog>>;

/// What a provider can launch for one node class. Snapshots hold it: add only fields that have a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Catalog {
    pub instance_types: Vec<InstanceType>,
    /// Keys whose values only the provider decides, besides [`keys::WELL_KNOWN`] and those on its types and offerings.
    pub well_known_labels: Vec<String>,
    /// Other names for label keys, such as a CSI driver's zone key, each with the key that it stands for.
    pub label_aliases: Labels,
    pub shortages: Vec<Shortage>,
    /// Its prices are guesses: good enough to choose a new node by, but not to replace one.
    pub prices_estimated: bool,
    /// Takes its place for the pools to which NodeOverlays apply.
    #[serde(skip)]
    pub by_pool: BTreeMap<Key, Arc<Catalog>>,
    /// By the index of a type: what NodeOverlays have changed of it.
    #[serde(skip)]
    pub overlaid: BTreeMap<usize, Overlaid>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overlaid {
    /// By the index of an offering: the price that its provider goes by.
    pub list_prices: BTreeMap<usize, f64>,
    pub resources: Vec<String>,
}

impl Catalog {
    pub fn for_pool(&self, pool: Option<&str>) -> &Self {
        pool.and_then(|pool| self.by_pool.get(pool)).map_or(self, |own| own)
    }

    pub fn instance_type(&self, name: &str) -> Option<&InstanceType> {
        self.instance_types.iter().find(|kind| kind.name == name)
    }
}

/// A provider's reason that some offerings are unavailable, such as a quota that is used up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shortage {
    /// Conditions on the labels of a type and its offering.
    pub scope: Vec<Requirement>,
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceType {
    pub name: String,
    /// The values that each label can take on this type; a node gets one of them. A node lacks any well-known label
    /// that is neither here nor on its offering. [`keys::INSTANCE_TYPE`] is always here.
    pub labels: BTreeMap<String, Vec<String>>,
    pub capacity: Resources,
    /// Capacity less what the kubelet and system keep, with huge pages taken off memory.
    pub allocatable: Resources,
    pub attach_limits: AttachLimits,
    pub offerings: Vec<Offering>,
    /// It is bought only for pods that no other type fits, as metal and accelerators are.
    pub last_resort: bool,
    /// It cannot keep all its CPU busy for long, and is a last resort in a pool that does not ask for it.
    pub burstable: bool,
    /// What its DRA drivers will publish.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DevicePool>,
}

/// One way to buy an instance type.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Offering {
    /// At least the zone and the capacity type.
    pub labels: Labels,
    /// Dollars an hour.
    pub price: f64,
    pub available: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reservation>,
}

/// Capacity that is paid for already. Offerings with one `id` draw on the same instances.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub id: String,
    /// How many more instances it can launch.
    pub remaining: u32,
}

impl Offering {
    pub fn zone(&self) -> &str {
        self.labels.get(keys::ZONE).map_or("", String::as_str)
    }

    pub fn capacity_type(&self) -> &str {
        self.labels.get(keys::CAPACITY_TYPE).map_or("", String::as_str)
    }
}

impl InstanceType {
    /// The value that a node with `own` labels has, or else that any of this type would have.
    pub fn label<'a>(&'a self, own: &'a Labels, key: &str) -> Option<&'a str> {
        own.get(key).or_else(|| self.labels.get(key)?.first()).map(String::as_str)
    }

    /// Dollars an hour for a node with these labels. One that names no capacity type is on demand, as is one of a
    /// reservation that is not listed. In a zone that is not listed, it costs what the cheapest zone does.
    pub fn price_of(&self, labels: &Labels) -> Option<f64> {
        let price = |capacity_type: &str| {
            let alike = self.offerings.iter().filter(|offering| offering.capacity_type() == capacity_type);
            let in_zone = alike.clone().find(|offering| offering.labels.get(keys::ZONE) == labels.get(keys::ZONE));
            in_zone.map(|offering| offering.price).or_else(|| alike.map(|offering| offering.price).reduce(f64::min))
        };
        match labels.get(keys::CAPACITY_TYPE).map_or(keys::ON_DEMAND, String::as_str) {
            keys::RESERVED => price(keys::RESERVED).or_else(|| price(keys::ON_DEMAND)),
            other => price(other),
        }
    }

    /// What its next node will publish: `learnt` from an earlier one, and its templates for the other drivers.
    pub fn expected_devices<'a>(&'a self, learnt: &'a [DevicePool]) -> impl Iterator<Item = &'a DevicePool> {
        learnt.iter().chain(self.devices.iter().filter(|listed| learnt.iter().all(|it| it.driver != listed.driver)))
    }

    pub fn has_gpus(&self) -> bool {
        self.capacity.iter().any(|(name, count)| count > 0 && name.ends_with("/gpu"))
            || self.devices.iter().any(|pool| pool.driver.starts_with("gpu."))
    }

    /// Whether a node of this type, bought as `offering`, can meet the requirements on the keys that these two define.
    /// For any other key, `is_absent` says whether the node surely lacks it; if not, its requirements are passed over.
    pub fn can_meet(
        &self,
        offering: &Offering,
        requirements: &[Requirement],
        is_absent: impl Fn(&str) -> bool,
    ) -> bool {
        requirements.iter().all(|requirement| {
            let key = &requirement.key;
            match (offering.labels.get(key), self.labels.get(key)) {
                (Some(value), _) => requirement.allows(Some(value)),
                (None, Some(values)) if !values.is_empty() => values.iter().any(|value| {
                    requirements.iter().filter(|other| other.key == *key).all(|other| other.allows(Some(value)))
                }),
                _ => !is_absent(key) || requirement.allows(None),
            }
        })
    }
}

/// Offerings that a cloud has refused, and that nobody asks for again until `until`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnavailableOffering {
    /// The same for equal `node_class` and `scope`, so that a repeat renews it.
    pub key: Key,
    /// With an empty name, every class of that kind.
    pub node_class: NodeClassRef,
    /// Conditions on the labels of a type and its offering.
    pub scope: Vec<Requirement>,
    pub until: Timestamp,
    /// The cloud's own words.
    pub message: String,
    /// They are not closed, but bought only for pods that nothing else fits.
    pub last_resort: bool,
}

impl UnavailableOffering {
    pub fn is_closed_to(&self, class: &NodeClassRef, now: Timestamp) -> bool {
        !self.last_resort && self.applies_to(class, now)
    }

    pub fn applies_to(&self, class: &NodeClassRef, now: Timestamp) -> bool {
        let own = &self.node_class;
        now < self.until
            && own.group == class.group
            && own.kind == class.kind
            && (own.name.is_empty() || own.name == class.name)
    }

    pub fn covers(&self, instance_type: &InstanceType, offering: &Offering) -> bool {
        instance_type.can_meet(offering, &self.scope, |_| true)
    }
}
