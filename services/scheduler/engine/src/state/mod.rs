//! Who sits where: the one mutable view of a [`Snapshot`], with an undo log.
//!
//! A trial costs what it changes, never a copy of the cluster:
//!
//! ```text
//! let mark = state.mark();
//! let pods = state.vacate(node);                    // for as many nodes as the move takes away
//! let left = place::place(&mut state, &pods, effort); // on the remaining nodes, then on new ones
//! if !left.is_empty() || state.price_since(mark) >= saving { state.undo(mark); }
//! ```
//!
//! [`State::undo`] returns what it took back, and [`State::redo`] applies that again, so the best of several trials
//! need not be solved twice.

mod load;
mod rules;

use std::collections::BTreeSet;

pub(crate) use self::load::{Load, Tally};
pub(crate) use self::rules::Rigor;
use crate::bits::Bits;
use crate::snapshot::amounts::add;
use crate::snapshot::groups::{Domain, Rule};
use crate::snapshot::market::Purchase;
use crate::snapshot::{Class, Snapshot};

#[derive(Clone)]
pub(crate) struct State<'s> {
    pub snapshot: &'s Snapshot<'s>,
    /// The snapshot's hosts under their own indices, then the new nodes.
    pub nodes: Vec<Node>,
    /// What is left of each commitment, limit and reservation.
    pub quotas: Vec<i64>,
    /// Placing leaves the nodes before this one alone.
    pub first_usable: usize,
    /// By group and domain, for groups that count by more than a node.
    tallies: Vec<Vec<Tally>>,
    /// By group: its members in any domain.
    totals: Vec<u32>,
    /// By topology and domain: how many open nodes it has.
    populations: Vec<Vec<u32>>,
    /// By topology: how many places rely on its gaining no domain.
    frozen: Vec<u32>,
    log: Vec<Change>,
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    /// `None` for a host.
    pub purchase: Option<Purchase>,
    /// It is staying, and takes pods.
    pub open: bool,
    pub load: Load,
    /// Its movable pods.
    pub assignments: Vec<Assignment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Assignment {
    pub pod: usize,
    /// The pod's class, as far as it had to be relaxed.
    pub class: usize,
    /// The pod runs there already.
    pub bound: bool,
}

/// A point to which a state can go back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mark {
    changes: usize,
    /// The index of the first node bought after it.
    pub nodes: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Change {
    Buy(Purchase),
    /// A new node, and the purchase that it does not have at present.
    Exchange(usize, Purchase),
    Close(usize),
    Assignment(usize, Assignment),
    Unassign(usize, Assignment),
    /// A pod of this class is counted in the domains of a place where it has no place, or with -1 no longer.
    Pledge(usize, Place, i32),
    Freeze(usize),
}

/// Where a pod might go.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Place {
    Host(usize),
    Site(usize),
}

impl<'s> State<'s> {
    /// Every bound pod on its host, and every host open, even those that are leaving.
    pub fn new(snapshot: &'s Snapshot<'s>) -> Self {
        let empty =
            Node { purchase: None, open: true, load: Load::new(snapshot.dimensions.zero()), assignments: Vec::new() };
        let domains = |topology: Option<usize>| topology.map_or(0, |it| snapshot.topologies[it].domains);
        let mut state = Self {
            snapshot,
            nodes: vec![empty; snapshot.hosts.len()],
            quotas: snapshot.market.quotas.clone(),
            first_usable: 0,
            tallies: snapshot.groups.iter().map(|group| vec![Tally::default(); domains(group.topology)]).collect(),
            totals: vec![0; snapshot.groups.len()],
            populations: snapshot.topologies.iter().map(|topology| vec![0; topology.domains]).collect(),
            frozen: vec![0; snapshot.topologies.len()],
            log: Vec::new(),
        };
        (0..snapshot.hosts.len()).for_each(|host| state.count_node(host, 1));
        for (host, class) in snapshot.residents.iter().chain(&snapshot.awaited) {
            state.count_pod(*host, *class, true, 1);
        }
        for (host, class) in snapshot.awaited.iter().filter(|(host, _)| snapshot.hosts[*host].outlook.net_of_daemons) {
            add(&mut state.nodes[*host].load.used, &snapshot.classes[*class].requests, -1);
        }
        for (pod, movable) in snapshot.pods.iter().enumerate() {
            if let Some(host) = movable.host {
                state.apply(
                    &mut Change::Assignment(host, Assignment { pod, class: snapshot.bare(movable.class), bound: true }),
                    1,
                );
            }
        }
        // What bound pods hold is on record, and may be more than the least that they need.
        if let Some(devices) = &snapshot.market.devices {
            for (node, host) in state.nodes.iter_mut().zip(&snapshot.hosts) {
                for (at, free) in devices.free(&snapshot.dimensions, &host.stocks) {
                    node.load.used[at] = host.outlook.room[at] - free;
                }
            }
        }
        state
    }

    pub fn mark(&self) -> Mark {
        Mark { changes: self.log.len(), nodes: self.nodes.len() }
    }

    pub fn undo(&mut self, mark: Mark) -> Vec<Change> {
        let mut changes = self.log.split_off(mark.changes);
        changes.iter_mut().rev().for_each(|change| self.apply(change, -1));
        changes
    }

    /// The state must be as [`State::undo`] left it.
    pub fn redo(&mut self, changes: Vec<Change>) {
        changes.into_iter().for_each(|change| self.record(change));
    }

    /// The new nodes from index `first` on that are still wanted.
    pub fn bought(&self, first: usize) -> impl Iterator<Item = (usize, &Purchase)> {
        let open = self.nodes.iter().enumerate().skip(first).filter(|(_, node)| node.open);
        open.filter_map(|(index, node)| Some((index, node.purchase.as_ref()?)))
    }

    /// Dollars an hour for the nodes bought since `mark`.
    pub fn price_since(&self, mark: Mark) -> f64 {
        self.bought(mark.nodes).map(|(_, purchase)| purchase.price).sum()
    }

    /// The class of each place given since `mark`, with 1, and of each taken back, with -1.
    pub fn assigned_since(&self, mark: Mark) -> impl Iterator<Item = (usize, isize)> {
        self.log[mark.changes..].iter().filter_map(|change| match change {
            Change::Assignment(_, assignment) => Some((assignment.class, 1)),
            Change::Unassign(_, assignment) => Some((assignment.class, -1)),
            _ => None,
        })
    }

    /// Takes a node away and returns its movable pods. The others keep counting in their domains.
    pub fn vacate(&mut self, node: usize) -> Vec<usize> {
        let assignments = self.nodes[node].assignments.clone();
        assignments.iter().rev().for_each(|assignment| self.record(Change::Unassign(node, *assignment)));
        if self.nodes[node].open {
            self.record(Change::Close(node));
        }
        assignments.iter().map(|assignment| assignment.pod).collect()
    }

    pub fn buy(&mut self, purchase: Purchase) -> usize {
        self.record(Change::Buy(purchase));
        self.nodes.len() - 1
    }

    /// Buys a new node as something else, in the same domains as far as its pods can tell.
    pub fn exchange(&mut self, node: usize, purchase: Purchase) {
        if self.nodes[node].purchase.as_ref() != Some(&purchase) {
            self.record(Change::Exchange(node, purchase));
        }
    }

    /// Checks nothing.
    pub fn assign(&mut self, node: usize, pod: usize, class: usize) {
        self.record(Change::Assignment(node, Assignment { pod, class, bound: false }));
    }

    /// Counts `by` pods of a class in a place's domains, ahead of their places.
    pub fn pledge(&mut self, class: usize, place: Place, by: i32) {
        if !self.snapshot.classes[class].wide.is_empty() {
            self.record(Change::Pledge(class, place, by));
        }
    }

    /// From now on no node is bought in a domain that has none, in the topologies over which a class must spread.
    pub fn freeze(&mut self, class: &Class) {
        for (role, topology) in class.wide.iter().zip(self.snapshot.topologies_of(class)) {
            if role.insists && matches!(role.rule, Rule::Spread { .. }) && self.frozen[topology] == 0 {
                self.record(Change::Freeze(topology));
            }
        }
    }

    /// The spreads over nodes in which some place would not survive a new node that is empty.
    pub fn crowded_spreads(&self) -> BTreeSet<usize> {
        let places = self.log.iter().filter_map(|change| match change {
            Change::Assignment(node, assignment) => Some((&self.nodes[*node].load, assignment.class)),
            _ => None,
        });
        let crowded = places.flat_map(|(load, class)| {
            self.snapshot.classes[class].local.iter().filter(|role| {
                matches!(role.rule, Rule::Spread { max_skew, .. } if role.obeys && load.tally(role.group).members > max_skew)
            })
        });
        crowded.map(|role| role.group).collect()
    }

    pub fn frozen_topologies(&self) -> impl Iterator<Item = usize> {
        (0..self.frozen.len()).filter(|topology| self.frozen[*topology] > 0)
    }

    pub fn place(&self, node: usize) -> Place {
        self.nodes[node].purchase.as_ref().map_or(Place::Host(node), |purchase| Place::Site(purchase.site))
    }

    /// What a node has for pods, used or not.
    #[inline]
    pub fn room(&self, node: usize) -> &'s [i64] {
        match &self.nodes[node].purchase {
            Some(purchase) => &self.snapshot.market.offer(purchase).room,
            None => &self.snapshot.hosts[node].outlook.room,
        }
    }

    /// By domain. Empty for a group that counts by node.
    pub fn tallies(&self, group: usize) -> &[Tally] {
        &self.tallies[group]
    }

    pub fn total(&self, group: usize) -> u32 {
        self.totals[group]
    }

    /// The domains that have an open node.
    pub fn populated(&self, topology: usize) -> Bits {
        (0..self.populations[topology].len()).filter(|domain| self.populations[topology][*domain] > 0).collect()
    }

    pub fn domain(&self, topology: usize, place: Place) -> Domain {
        match place {
            Place::Host(host) => self.snapshot.topologies[topology].of_host[host],
            Place::Site(site) => self.snapshot.topologies[topology].of_site[site],
        }
    }

    fn record(&mut self, mut change: Change) {
        self.apply(&mut change, 1);
        self.log.push(change);
    }

    /// Makes a change, or with `sign` of -1 takes it back.
    fn apply(&mut self, change: &mut Change, sign: i32) {
        match change {
            Change::Buy(purchase) if sign > 0 => {
                let load = Load::new(self.snapshot.dimensions.zero());
                self.nodes.push(Node { purchase: Some(purchase.clone()), open: true, load, assignments: Vec::new() });
                self.count_node(self.nodes.len() - 1, 1);
            }
            Change::Buy(_) => {
                self.count_node(self.nodes.len() - 1, -1);
                self.nodes.pop();
            }
            Change::Exchange(node, other) => {
                self.count_node(*node, -1);
                if let Some(own) = &mut self.nodes[*node].purchase {
                    std::mem::swap(own, other);
                }
                self.count_node(*node, 1);
            }
            Change::Close(node) => {
                self.nodes[*node].open = sign < 0;
                self.count_node(*node, -sign);
            }
            Change::Assignment(node, assignment) => self.reassign(*node, *assignment, sign),
            Change::Unassign(node, assignment) => self.reassign(*node, *assignment, -sign),
            Change::Pledge(class, place, by) => self.count_wide(*class, *place, false, *by * sign),
            Change::Freeze(topology) => self.frozen[*topology] = self.frozen[*topology].saturating_add_signed(sign),
        }
    }

    /// Places come and go at the end of a node's list only.
    fn reassign(&mut self, node: usize, assignment: Assignment, by: i32) {
        if by > 0 {
            self.nodes[node].assignments.push(assignment);
        } else {
            self.nodes[node].assignments.pop();
        }
        self.count_pod(node, assignment.class, assignment.bound, by);
    }

    fn count_node(&mut self, node: usize, by: i32) {
        let snapshot = self.snapshot;
        for (topology, own) in snapshot.topologies.iter().enumerate() {
            let purchase = self.nodes[node].purchase.as_ref();
            if let Domain::In(domain) = self.domain(topology, self.place(node))
                && purchase.is_none_or(|it| own.kinds[it.site].has(snapshot.market.offer(it).kind))
            {
                let population = &mut self.populations[topology][domain as usize];
                *population = population.saturating_add_signed(by);
            }
        }
        let charge =
            self.nodes[node].purchase.as_ref().map_or_else(|| snapshot.market.prepaid.charge_of(node), |it| &it.charge);
        charge.iter().for_each(|(quota, amount)| self.quotas[*quota] -= amount * i64::from(by));
    }

    fn count_pod(&mut self, node: usize, class: usize, bound: bool, by: i32) {
        let own = &self.snapshot.classes[class];
        self.nodes[node].load.change(own, bound, by);
        for role in own.local.iter().filter(|role| role.counted) {
            self.totals[role.group] = self.totals[role.group].saturating_add_signed(by);
        }
        self.count_wide(class, self.place(node), bound, by);
    }

    fn count_wide(&mut self, class: usize, place: Place, bound: bool, by: i32) {
        let class = &self.snapshot.classes[class];
        for (role, topology) in class.wide.iter().zip(self.snapshot.topologies_of(class)) {
            if let Domain::In(domain) = self.domain(topology, place) {
                self.tallies[role.group][domain as usize].change(role, bound, by);
                if role.counted {
                    self.totals[role.group] = self.totals[role.group].saturating_add_signed(by);
                }
            }
        }
    }
}
