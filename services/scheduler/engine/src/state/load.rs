//! What the pods on one node add up to.

use smallvec::SmallVec;
use tenon_devices::DemandId;

use crate::snapshot::Class;
use crate::snapshot::amounts::{Amounts, add};
use crate::snapshot::groups::{Role, Rule};

/// The pods of a group in one domain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub members: u32,
    /// Pods whose rule later members must not break.
    pub insisting: u32,
}

impl Tally {
    /// A bound pod has passed its own spread constraints, so only its anti-affinity still insists.
    pub fn change(&mut self, role: &Role, bound: bool, by: i32) {
        if role.counted {
            self.members = self.members.saturating_add_signed(by);
        }
        if role.insists && (!bound || role.rule == Rule::Apart) {
            self.insisting = self.insisting.saturating_add_signed(by);
        }
    }

    pub fn repels(self, role: &Role) -> bool {
        (role.obeys && self.members > 0) || (role.counted && self.insisting > 0)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Load {
    pub used: Amounts,
    /// The demands of the pods that are not bound yet, each with their number.
    pub claims: Vec<(DemandId, u32)>,
    tallies: SmallVec<[(usize, Tally); 6]>,
}

impl Load {
    pub fn new(used: Amounts) -> Self {
        Self { used, claims: Vec::new(), tallies: SmallVec::new() }
    }

    #[inline]
    pub fn tally(&self, group: usize) -> Tally {
        self.tallies.iter().find(|(own, _)| *own == group).map_or_else(Tally::default, |(_, tally)| *tally)
    }

    /// Adds `by` pods of a class, or takes them away.
    pub fn change(&mut self, class: &Class, bound: bool, by: i32) {
        add(&mut self.used, &class.requests, by.into());
        if let Some(demand) = class.demand.filter(|_| !bound) {
            self.claim(demand, by);
        }
        for role in &class.local {
            let at = self.tallies.iter().position(|(own, _)| *own == role.group).unwrap_or_else(|| {
                self.tallies.push((role.group, Tally::default()));
                self.tallies.len() - 1
            });
            let tally = &mut self.tallies[at].1;
            let before = tally.members;
            tally.change(role, bound, by);
            if let Rule::Attach { dimension } = role.rule {
                self.used[dimension] += i64::from(tally.members.min(1)) - i64::from(before.min(1)) - i64::from(by);
            }
        }
    }

    /// Out of line, so that [`Self::change`] stays small for pods without claims.
    #[inline(never)]
    fn claim(&mut self, demand: DemandId, by: i32) {
        match self.claims.iter_mut().find(|(own, _)| *own == demand) {
            Some((_, count)) => *count = count.saturating_add_signed(by),
            None => self.claims.push((demand, by.max(0) as u32)),
        }
        self.claims.retain(|(_, count)| *count > 0);
    }

    /// What one more pod of a class would take.
    pub fn extra(&self, class: &Class) -> Amounts {
        let mut extra = Amounts::from_slice(&class.requests);
        for role in &class.local {
            if let Rule::Attach { dimension } = role.rule {
                extra[dimension] -= i64::from(self.tally(role.group).members.min(1));
            }
        }
        extra
    }

    /// How many more pods of a class anti-affinity, host ports and spread over nodes allow, in whatever order the
    /// node's pods are bound and even if an empty node joins.
    #[inline]
    pub fn headroom(&self, class: &Class) -> u32 {
        let allowed = |role: &Role| {
            let tally = self.tally(role.group);
            match role.rule {
                Rule::Apart if tally.repels(role) => 0,
                Rule::Apart if role.obeys && role.counted => 1,
                Rule::Spread { max_skew, .. } if role.counted && (role.obeys || tally.insisting > 0) => {
                    max_skew.saturating_sub(tally.members)
                }
                Rule::Spread { max_skew, .. } if role.obeys && tally.members > max_skew => 0,
                _ => u32::MAX,
            }
        };
        class.local.iter().map(allowed).min().unwrap_or(u32::MAX)
    }
}
