//! One node's devices, laid out as numbers.

use std::cell::OnceCell;
use std::sync::Arc;

use tenon_model::{AllocatedDevice, Amount, Attribute, Device, DeviceCapacity, DevicePool};

use crate::selector::Subject;

/// What is left on a node: for each device how it is held, then each capacity of a shareable device and each counter.
pub(crate) type Cells = Vec<i64>;

pub(crate) const FREE: i64 = 0;
/// Claims hold parts of it.
pub(crate) const SHARED: i64 = 1;
pub(crate) const WHOLE: i64 = 2;

pub(crate) struct Inventory {
    pub pools: Vec<Arc<DevicePool>>,
    /// The index of each is that of its first cell too.
    pub entries: Vec<Entry>,
    pub untouched: Cells,
}

pub(crate) struct Entry {
    pub pool: usize,
    index: usize,
    /// The cell of its first capacity, if it is shareable.
    pub capacity: Option<usize>,
    /// The cells of the counters that it draws on, with the amounts. `None` if one of those is not on this node.
    pub counters: Option<Vec<(usize, i64)>>,
    subject: OnceCell<Subject>,
}

impl Inventory {
    pub fn new(pools: Vec<Arc<DevicePool>>) -> Self {
        let (mut entries, mut cells) = (Vec::new(), vec![FREE; pools.iter().map(|pool| pool.devices.len()).sum()]);
        for (at, pool) in pools.iter().enumerate() {
            let counters = pool.counter_sets.iter().flat_map(|set| set.counters.iter().map(|it| (&set.name, it)));
            let first = cells.len();
            cells.extend(counters.clone().map(|(_, (_, amount))| amount.0));
            for (index, device) in pool.devices.iter().enumerate() {
                let drawn = device.consumes.iter().flat_map(|set| set.counters.iter().map(|it| (&set.name, it)));
                let drawn = drawn.map(|(set, (name, amount))| {
                    Some((first + counters.clone().position(|it| (it.0, it.1.0) == (set, name))?, amount.0))
                });
                let capacity = device.shareable.then_some(cells.len());
                cells.extend(device.capacity.iter().filter(|_| device.shareable).map(|it| it.value.0));
                entries.push(Entry { pool: at, index, capacity, counters: drawn.collect(), subject: OnceCell::new() });
            }
        }
        Self { pools, entries, untouched: cells }
    }

    pub fn device(&self, entry: usize) -> &Device {
        &self.pools[self.entries[entry].pool].devices[self.entries[entry].index]
    }

    pub fn driver(&self, entry: usize) -> &str {
        &self.pools[self.entries[entry].pool].driver
    }

    pub fn subject(&self, entry: usize) -> &Subject {
        self.entries[entry].subject.get_or_init(|| Subject::new(self.driver(entry), self.device(entry)))
    }

    /// An attribute by its name with a domain.
    pub fn attribute(&self, entry: usize, name: &str) -> Option<&Attribute> {
        let attributes = &self.device(entry).attributes;
        attributes.get(name).or_else(|| attributes.get(name.strip_prefix(self.driver(entry))?.strip_prefix('/')?))
    }

    /// Takes a device, or so much of each of its capacities. Returns whether there was enough; else undo the cells.
    pub fn take(&self, cells: &mut Cells, entry: usize, amounts: Option<&[i64]>) -> bool {
        let (own, before) = (&self.entries[entry], cells[entry]);
        let share = own.capacity.zip(amounts);
        cells[entry] = if share.is_some() { before.max(SHARED) } else { WHOLE };
        let capacity = share.into_iter().flat_map(|(first, amounts)| (first..).zip(amounts.iter().copied()));
        let counters = own.counters.iter().flatten().copied().filter(|_| before == FREE);
        let mut enough = before != WHOLE;
        for (cell, amount) in capacity.chain(counters) {
            cells[cell] = cells[cell].saturating_sub(amount);
            enough &= cells[cell] >= 0;
        }
        enough
    }

    /// Takes what a claim has been given of a pool.
    pub fn take_allocated(&self, cells: &mut Cells, pool: usize, allocated: &AllocatedDevice) {
        let is_it = |entry: &usize| self.entries[*entry].pool == pool && self.device(*entry).name == allocated.device;
        if let Some(entry) = (0..self.entries.len()).find(is_it) {
            let capacity = &self.device(entry).capacity;
            let amounts: Vec<_> =
                capacity.iter().map(|it| allocated.consumed.get(&it.name).unwrap_or(&it.value).0).collect();
            self.take(cells, entry, Some(&amounts));
        }
    }
}

/// How much of a capacity a request takes: rounded up as the device's policy says. `None` if that does not allow it.
pub(crate) fn consumption(capacity: &DeviceCapacity, requested: Option<Amount>) -> Option<i64> {
    let policy = capacity.policy.as_ref();
    let amount = match (requested, policy) {
        (None, _) => policy.and_then(|it| it.default).unwrap_or(capacity.value).0,
        (Some(requested), Some(policy)) if !policy.valid_values.is_empty() => {
            policy.valid_values.iter().find(|valid| requested <= **valid)?.0
        }
        (Some(requested), Some(policy)) => {
            let (least, step) = (policy.min.unwrap_or_default().0, policy.step.map_or(1, |step| step.0.max(1)));
            let steps = requested.0.saturating_sub(least).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
            let rounded = least.saturating_add(step.saturating_mul(steps.try_into().ok()?));
            policy.max.is_none_or(|most| rounded <= most.0).then_some(rounded)?
        }
        (Some(requested), None) => requested.0,
    };
    (amount <= capacity.value.0).then_some(amount)
}
