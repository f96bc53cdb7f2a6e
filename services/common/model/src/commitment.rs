//! Reserved instances and savings plans, and how an hour of them is shared out.

use jiff::Timestamp;

use crate::{Cluster, Key, Requirement, keys};

/// Amounts of a commitment are in millionths, so that they add up exactly.
pub const MILLION: f64 = 1e6;

/// The cluster's share of something that is paid for whether it is used or not.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commitment {
    pub name: Key,
    /// On the labels of a machine.
    pub requirements: Vec<Requirement>,
    pub unit: CommitmentUnit,
    /// In millionths of its unit.
    pub quantity: i64,
    /// In millionths of a dollar an hour.
    pub price: i64,
    pub expires: Option<Timestamp>,
}

/// In the order in which the clouds apply them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CommitmentUnit {
    #[default]
    Instances,
    Vcpus,
    /// A dollar an hour at list prices.
    Dollars,
}

impl Commitment {
    /// In dollars an hour.
    pub fn dollars(&self) -> f64 {
        self.price as f64 / MILLION
    }
}

/// The commitments that are in force, in the order in which they apply.
#[derive(Debug, Default)]
pub struct Commitments<'a>(pub Vec<&'a Commitment>);

/// The commitments that could cover one machine, by their index, each with what all of the machine would take of it.
pub type Needs = Vec<(usize, i64)>;

/// One commitment's part in one machine.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cover {
    pub machine: usize,
    pub commitment: usize,
    pub amount: i64,
    /// Of the machine.
    pub share: f64,
}

impl Cluster {
    /// Reservations come before savings plans, the deeper discount before the other, and then the narrower.
    pub fn commitments_at(&self, now: Timestamp) -> Commitments<'_> {
        let mut all: Vec<_> =
            self.commitments.values().map(|it| &**it).filter(|it| it.expires.is_none_or(|end| now < end)).collect();
        let rate = |it: &Commitment| {
            if it.unit == CommitmentUnit::Dollars { it.price as f64 / it.quantity.max(1) as f64 } else { 0.0 }
        };
        all.sort_by(|a, b| {
            a.unit.cmp(&b.unit).then(rate(a).total_cmp(&rate(b))).then(b.requirements.len().cmp(&a.requirements.len()))
        });
        Commitments(all)
    }
}

impl Commitments<'_> {
    /// For a machine with a list price. Only one that runs on demand is ever covered.
    pub fn needs<'l>(&self, label: impl Fn(&str) -> Option<&'l str>, millicores: i64, price: f64) -> Needs {
        let is_on_demand = || label(keys::CAPACITY_TYPE).is_none_or(|it| it == keys::ON_DEMAND);
        let covers = |it: &Commitment| {
            is_on_demand() && it.requirements.iter().all(|rule| rule.allows(label(keys::normalize(&rule.key))))
        };
        let amount = |it: &Commitment| match it.unit {
            CommitmentUnit::Instances => MILLION,
            CommitmentUnit::Vcpus => millicores as f64 * MILLION / 1000.0,
            CommitmentUnit::Dollars => price * MILLION,
        };
        let covering = self.0.iter().enumerate().filter(|(_, it)| covers(it));
        covering.map(|(index, it)| (index, amount(it).round().clamp(1.0, 1e15) as i64)).collect()
    }

    /// Each commitment in turn covers what is left of the machines, in their order, until it runs out.
    pub fn settle<'n>(&self, machines: impl Iterator<Item = &'n Needs>) -> Vec<Cover> {
        let (mut left, mut covers) = (Vec::from_iter(self.0.iter().map(|it| it.quantity)), Vec::new());
        for (machine, needs) in machines.enumerate() {
            let mut uncovered = 1.0;
            for &(commitment, whole) in needs {
                let amount = left[commitment].min((uncovered * whole as f64).round() as i64);
                let share = f64::min(uncovered, amount as f64 / whole as f64);
                (left[commitment], uncovered) = (left[commitment] - amount, uncovered - share);
                covers.extend((amount > 0).then_some(Cover { machine, commitment, amount, share }));
            }
        }
        covers
    }
}
