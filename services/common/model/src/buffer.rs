use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Cluster, Conditions, Key, Owner, PodShape, Resources};

/// A CapacityBuffer: room to keep free for pods that do not exist yet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Buffer {
    pub key: Key,
    pub generation: i64,
    /// The PodTemplate, Deployment, StatefulSet or ReplicaSet in its namespace whose pods the room is for.
    pub source: Owner,
    pub replicas: Option<u32>,
    /// Of the source's replicas.
    pub percentage: Option<u32>,
    pub limits: Resources,
    /// Why it keeps no room.
    pub invalid: Option<String>,
    pub conditions: Conditions,
}

/// What a buffer, or a ProvisioningRequest's pod set, comes to once its source has been read. Kubernetes does not store it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Headroom {
    pub buffer: Key,
    pub generation: i64,
    pub shape: Arc<PodShape>,
    /// For each slot, the claim or unmanaged node that it was last planned on, or nothing. A search that began afresh
    /// each time might miss a tight fit that an earlier one found, and buy back what a consolidation saved.
    pub hosts: Vec<Key>,
}

impl Buffer {
    pub const STRATEGY: &str = "buffer.x-k8s.io/active-capacity";
    const MOST_SLOTS: u64 = 10_000;

    pub fn namespace(&self) -> &str {
        self.key.split_once('/').unwrap_or_default().0
    }

    /// Room for pods of a shape, of which the source has `scale`.
    pub fn headroom(&self, shape: PodShape, scale: u32) -> Result<Headroom, String> {
        let share = self.percentage.map(|percent| (u64::from(scale) * u64::from(percent)).div_ceil(100));
        let fitting = self.limits.iter().filter_map(|(name, most)| most.max(0).checked_div(shape.requests.get(name)));
        let bounds = [self.replicas.map(u64::from).max(share), fitting.min().map(i64::unsigned_abs)];
        match bounds.into_iter().flatten().min().unwrap_or(0) {
            slots if slots > Self::MOST_SLOTS => {
                Err(format!("it comes to {slots} pods, and a buffer may have at most {}", Self::MOST_SLOTS))
            }
            slots => Ok(Headroom { shape: shape.into(), hosts: vec!["".into(); slots as usize], ..self.no_headroom() }),
        }
    }

    pub fn no_headroom(&self) -> Headroom {
        Headroom { buffer: self.key.clone(), generation: self.generation, ..Headroom::default() }
    }
}

impl Headroom {
    /// The key of the room that Tenon itself keeps in a pool whose demand swings. No buffer can have it.
    pub fn key_of_spare(pool: &str) -> Key {
        format!("/{pool}").into()
    }

    /// Whether a slot is of spare room.
    pub fn is_spare(slot: &str) -> bool {
        slot.starts_with('/')
    }

    /// Its pool, if it is spare room.
    pub fn spare_in(&self) -> Option<&str> {
        self.buffer.strip_prefix('/')
    }

    pub fn is_for_buffer(&self) -> bool {
        self.spare_in().is_none() && Self::request_of(&self.buffer).is_none()
    }

    /// `namespace/name#index`, which no pod can be called.
    pub fn slot(&self, index: usize) -> Key {
        format!("{}#{index}", self.buffer).into()
    }

    /// The buffer and index of a slot; `None` for a pod's key.
    pub fn parse_slot(key: &str) -> Option<(&str, usize)> {
        let (buffer, index) = key.split_once('#')?;
        Some((buffer, index.parse().ok()?))
    }
}

impl Cluster {
    /// A buffer of whose size nothing is known yet, so that a node that looks empty may not be.
    pub fn unresolved_buffer(&self) -> Option<&Buffer> {
        let is_known = |it: &Buffer| self.headroom.get(&it.key).is_some_and(|room| room.generation == it.generation);
        self.buffers.values().map(|buffer| &**buffer).find(|buffer| !is_known(buffer))
    }

    /// The headroom that changes when each slot goes to its host.
    pub fn with_slots_on<'a>(&self, hosts: impl IntoIterator<Item = (&'a Key, &'a Key)>) -> Vec<Headroom> {
        let mut changed = BTreeMap::new();
        for (slot, host) in hosts {
            let Some((buffer, index)) = Headroom::parse_slot(slot) else { continue };
            let moves = |room: &&Arc<Headroom>| room.hosts.get(index).is_some_and(|old| old != host);
            if let Some(room) = self.headroom.get(buffer).filter(moves) {
                changed.entry(buffer).or_insert_with(|| Headroom::clone(room)).hosts[index] = host.clone();
            }
        }
        changed.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CPU;

    #[test]
    fn the_larger_of_replicas_and_percentage_counts_within_the_limits() {
        let slots = |replicas, percentage, limits: &str| {
            let buffer = Buffer { replicas, percentage, limits: limits.parse().unwrap(), ..Buffer::default() };
            let shape = PodShape { requests: [(CPU, 2000)].into_iter().collect(), ..PodShape::default() };
            buffer.headroom(shape, 10).map(|room| room.hosts.len())
        };
        assert_eq!(slots(Some(2), Some(21), ""), Ok(3));
        assert_eq!(slots(Some(4), Some(21), ""), Ok(4));
        assert_eq!(slots(Some(4), None, "cpu=5"), Ok(2));
        assert_eq!(slots(None, None, "cpu=7,memory=1"), Ok(3));
        assert_eq!(slots(None, None, "memory=1Gi"), Ok(0));
        assert!(slots(None, Some(u32::MAX), "").unwrap_err().contains("at most 10000"));
    }
}
