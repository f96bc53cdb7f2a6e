//! The faults that are in force.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::scenario::Fault;

/// Each with its end.
#[derive(Default)]
pub struct Faults(BTreeMap<Fault, Timestamp>);

impl Faults {
    pub fn add(&mut self, fault: Fault, until: Timestamp) {
        self.0.entry(fault).and_modify(|end| *end = until.max(*end)).or_insert(until);
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.0.contains_key(&fault)
    }

    /// Returns those that are over.
    pub fn expire(&mut self, now: Timestamp) -> Vec<Fault> {
        self.0.extract_if(.., |_, end| *end <= now).map(|(fault, _)| fault).collect()
    }

    pub fn next_end(&self) -> Option<Timestamp> {
        self.0.values().min().copied()
    }
}
