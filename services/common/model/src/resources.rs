use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::quantity::{self, InvalidQuantity};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// Not a resource of any node: limits and a pool's usage count nodes under this name.
pub const NODES: &str = "nodes";

/// Amounts by resource name: millicores for CPU, whole units (bytes, devices) for the rest. Arithmetic saturates.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources(pub BTreeMap<String, i64>);

impl Resources {
    /// The amount of a resource; zero if absent.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match self.0.get_mut(name) {
            Some(slot) => *slot = amount,
            None => drop(self.0.insert(name.to_owned(), amount)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Resources) {
        self.combine(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Resources) {
        self.combine(other, i64::saturating_sub);
    }

    /// Raises each amount to at least `other`'s.
    pub fn raise_to(&mut self, other: &Resources) {
        self.combine(other, i64::max);
    }

    pub fn fits_in(&self, room: &Resources) -> bool {
        self.iter().all(|(name, amount)| amount <= 0 || amount <= room.get(name))
    }

    /// Each amount as a Kubernetes quantity.
    pub fn quantities(&self) -> BTreeMap<String, String> {
        self.iter().map(|(name, amount)| (name.to_owned(), quantity::format(name, amount))).collect()
    }

    fn combine(&mut self, other: &Resources, operation: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            self.set(name, operation(self.get(name), amount));
        }
    }
}

impl<S: Into<String>> FromIterator<(S, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, i64)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}

/// `cpu=1500m,memory=2Gi`, which `FromStr` reads back.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.quantities().iter().map(|(name, text)| format!("{name}={text}")).collect();
        f.write_str(&parts.join(","))
    }
}

impl FromStr for Resources {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_terminator(',')
            .map(|part| {
                let (name, amount) = part.split_once('=').unwrap_or((part, ""));
                Ok((name, quantity::parse(name, amount)?))
            })
            .collect()
    }
}
