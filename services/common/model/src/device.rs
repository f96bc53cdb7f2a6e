//! Devices as drivers publish them for dynamic resource allocation (DRA), and as providers foretell them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::quantity::{self, InvalidQuantity};
use crate::{CPU, Key, MEMORY, Taint};

/// A quantity of a device's capacity or of a counter, in thousandths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Amount(pub i64);

impl Amount {
    pub const fn whole(units: i64) -> Self {
        Self(units.saturating_mul(1000))
    }
}

impl FromStr for Amount {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        quantity::parse(CPU, text).map(Self)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resource, amount) = if self.0 % 1000 == 0 { (MEMORY, self.0 / 1000) } else { (CPU, self.0) };
        f.write_str(&quantity::format(resource, amount))
    }
}

impl TryFrom<String> for Amount {
    type Error = InvalidQuantity;

    fn try_from(text: String) -> Result<Self, InvalidQuantity> {
        text.parse()
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

pub type NamedAmounts = BTreeMap<String, Amount>;

/// The devices of one driver that draw on the same counters. Snapshots hold it: add only fields that have a default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DevicePool {
    pub driver: String,
    /// In the order in which kube-scheduler tries them.
    pub devices: Vec<Device>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counter_sets: Vec<CounterSet>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    /// A name without a domain is in the driver's, here and in `capacity`.
    pub attributes: BTreeMap<String, Attribute>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity: Vec<DeviceCapacity>,
    /// `allowMultipleAllocations`: claims share its capacity.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shareable: bool,
    /// What a partition takes of its pool's counter sets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub consumes: Vec<CounterSet>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// A field that bears on its allocation, and that Tenon does not model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(String),
    Version(String),
    /// Not known before the node has booted. Devices with the same text here will have the same value.
    Unknown(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceCapacity {
    pub name: String,
    pub value: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<RequestPolicy>,
}

/// How much of a shareable device's capacity a claim takes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestPolicy {
    pub default: Option<Amount>,
    /// In ascending order.
    pub valid_values: Vec<Amount>,
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    pub step: Option<Amount>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterSet {
    pub name: String,
    pub counters: NamedAmounts,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceSlice {
    pub name: Key,
    /// `None` if its devices can be reached from several nodes.
    pub node: Option<Key>,
    /// The name of its pool, which is whole once `slice_count` slices of its newest generation are there.
    pub pool: String,
    pub generation: i64,
    pub slice_count: i64,
    pub content: Arc<DevicePool>,
}

impl DevicePool {
    /// Why no driver could publish it, to follow its name in a sentence.
    pub fn fault(&self) -> Option<String> {
        let mut names = BTreeSet::new();
        let has = |drawn: &CounterSet| {
            self.counter_sets
                .iter()
                .any(|set| set.name == drawn.name && drawn.counters.keys().all(|it| set.counters.contains_key(it)))
        };
        let of_device =
            self.devices.iter().find_map(|Device { name, consumes, .. }| match consumes.iter().find(|it| !has(it)) {
                _ if name.is_empty() || !names.insert(name) => {
                    Some(format!("has a device whose name {name:?} is empty or repeated"))
                }
                drawn => Some(format!("lacks counters of the set {:?} that its device {name:?} consumes", drawn?.name)),
            });
        self.driver.is_empty().then(|| "has no driver".to_owned()).or(of_device)
    }

    /// As the next node of the same type will have it, whose devices are others and in good health.
    pub fn as_template(&self) -> Self {
        let mut template = self.clone();
        template.devices.iter_mut().for_each(|device| device.taints.clear());
        for (name, value) in template.devices.iter_mut().flat_map(|device| &mut device.attributes) {
            if let Attribute::String(text) = value
                && name.to_ascii_lowercase().ends_with("uuid")
            {
                *value = Attribute::Unknown(std::mem::take(text));
            }
        }
        template
    }
}

impl ResourceSlice {
    /// What a node's drivers would publish for a template.
    pub fn of_node(node: &Key, template: &[DevicePool]) -> impl Iterator<Item = Self> {
        template.iter().enumerate().map(move |(index, pool)| {
            let (name, mut content) = (format!("{node}-{index}"), pool.clone());
            for value in content.devices.iter_mut().flat_map(|device| device.attributes.values_mut()) {
                if let Attribute::Unknown(text) = value {
                    *value = Attribute::String(format!("{:016x}", crate::stable_hash(format!("{node}/{text}"))));
                }
            }
            Self {
                pool: name.clone(),
                name: name.into(),
                node: Some(node.clone()),
                generation: 1,
                slice_count: 1,
                content: content.into(),
            }
        })
    }
}
