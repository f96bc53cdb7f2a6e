//! Virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_model::duration::after;

/// 2026-01-01.
pub const START: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub fn seconds_after(time: Timestamp, seconds: u64) -> Timestamp {
    after(time, Duration::from_secs(seconds))
}

pub fn millis_after(time: Timestamp, milliseconds: u64) -> Timestamp {
    after(time, Duration::from_millis(milliseconds))
}

/// Events by their time. Those of one instant keep the order in which they were added.
pub struct Agenda<E> {
    events: BTreeMap<(Timestamp, u64), E>,
    added: u64,
}

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self { events: BTreeMap::new(), added: 0 }
    }
}

impl<E> Agenda<E> {
    pub fn add(&mut self, time: Timestamp, event: E) {
        self.added += 1;
        self.events.insert((time, self.added), event);
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.events.first_key_value().map(|((time, _), _)| *time)
    }

    pub fn pop(&mut self, now: Timestamp) -> Option<E> {
        Some(self.events.first_entry().filter(|entry| entry.key().0 <= now)?.remove())
    }

    pub fn iter(&self) -> impl Iterator<Item = &E> {
        self.events.values()
    }

    /// Puts the events that `selects` off until `time`.
    pub fn put_off(&mut self, time: Timestamp, selects: impl Fn(&E) -> bool) {
        let selected: Vec<_> = self.events.extract_if(.., |_, event| selects(event)).collect();
        selected.into_iter().for_each(|(_, event)| self.add(time, event));
    }
}
