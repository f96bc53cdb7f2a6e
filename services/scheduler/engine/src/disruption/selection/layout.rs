//! A district's nodes and pods, reduced to what the search needs. Pods of one class are just a count.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Brief, Selection};
use crate::bits::Bits;
use crate::disruption::planner::Planner;
use crate::disruption::transit::index;
use crate::disruption::worth::share;
use crate::random::Random;
use crate::snapshot::amounts::{Amounts, Dimensions, add};
use crate::snapshot::groups::{Domain, Role, Rule};
use crate::snapshot::{Class, Snapshot};
use crate::state::Load;

pub(super) struct Layout<'s> {
    snapshot: &'s Snapshot<'s>,
    /// The removable hosts, then those that only take pods.
    pub slots: Vec<Slot<'s>>,
    pub sets: Vec<PodSet<'s>>,
    /// The sets with pods that are left for new nodes.
    pub unplaced: Vec<usize>,
    pub cost: f64,
    spreads: Vec<Spread<'s>>,
    log: Vec<Change>,
}

pub(super) struct Slot<'s> {
    host: usize,
    room: &'s [i64],
    /// One over the room, in each dimension.
    scale: SmallVec<[f64; 4]>,
    load: Load,
    /// The set of each of its own pods, and of each that it takes in.
    own: Vec<usize>,
    pub incoming: Vec<usize>,
    pub removed: bool,
    pub takes_pods: bool,
    /// Its price less its minimum saving.
    pub saving: f64,
    /// The value of its own pods, and of all that it could hold.
    pub value: f64,
    pub capacity: f64,
}

pub(super) struct PodSet<'s> {
    id: usize,
    class: &'s Class,
    /// The class's requests, which the search reads more than anything else.
    pub need: &'s [i64],
    hosts: &'s Bits,
    spreads: SmallVec<[(usize, Role); 2]>,
    /// What one of its pods is taken to cost on a new node.
    pub value: f64,
    /// Below zero while a node has its own pods back and their places elsewhere are yet to be given up.
    unplaced: i32,
    /// Its place in the list of unplaced sets.
    position: usize,
}

struct Spread<'s> {
    max_skew: i32,
    /// Fewer domains than `minDomains` have a node, so the minimum is zero.
    grounded: bool,
    domains: Bits,
    of_host: &'s [Domain],
    /// By domain.
    members: Vec<i32>,
    landings: Vec<i32>,
    unplaced: i32,
}

#[derive(Clone, Copy)]
enum Change {
    /// A slot gains a pod of a set, or with -1 loses it.
    Arrival(usize, usize, i32),
    Flip(usize),
}

impl Slot<'_> {
    pub fn is_open(&self) -> bool {
        self.takes_pods && !self.removed
    }

    /// What it has left, and never less than nothing, so that a pod which asks for none of a resource fits.
    pub fn free(&self) -> Amounts {
        self.room.iter().zip(&self.load.used).map(|(room, used)| room.saturating_sub(*used).max(0)).collect()
    }

    /// The least share of any resource that is free, with one more pod or without.
    pub fn spare_after(&self, need: &[i64]) -> f64 {
        let used = self.load.used.iter().zip(need.iter().chain(std::iter::repeat(&0))).zip(&self.scale);
        1.0 - used.map(|((used, need), scale)| (*used as f64 + *need as f64) * scale).fold(0.0, f64::max)
    }
}

impl Spread<'_> {
    /// Whether the unplaced members can fill the emptier domains enough for every landing, with one more at `extra`.
    fn can_even_out(&self, extra: Option<(usize, &Role)>) -> bool {
        let (at, counted, obeys) = extra.map_or((usize::MAX, 0, false), |(at, it)| (at, it.counted.into(), it.obeys));
        let members = |domain: usize| self.members[domain] + if domain == at { counted } else { 0 };
        let landed = (0..self.members.len()).filter(|it| self.landings[*it] > 0 || (obeys && *it == at));
        let least = landed.map(members).max().unwrap_or(0) - self.max_skew;
        let lacking = || self.domains.iter().map(|domain| (least - members(domain)).max(0)).sum::<i32>();
        least <= 0 || (!self.grounded && lacking() <= self.unplaced - counted)
    }
}

impl<'s> Layout<'s> {
    /// With every node kept.
    pub fn new(planner: &mut Planner<'s>, brief: Brief) -> Self {
        let snapshot = planner.state.snapshot;
        let (slots, sets, unplaced, spreads, log) = Default::default();
        let mut layout = Self { snapshot, slots, sets, unplaced, cost: 0.0, spreads, log };
        let (mut by_class, mut by_group) = (FxHashMap::default(), FxHashMap::default());
        let (removable, open): (Bits, Bits) =
            (brief.removable.iter().copied().collect(), brief.destinations.iter().copied().collect());
        let mut demand = snapshot.dimensions.zero();
        for &host in brief.removable.iter().chain(brief.destinations.iter().filter(|host| !removable.has(**host))) {
            let pods = planner.candidates[host].iter().filter(|_| removable.has(host)).flat_map(|it| &it.pods);
            let classes: Vec<_> = pods.map(|pod| planner.preferences_held[*pod]).collect();
            let (room, saving) = (planner.state.room(host), planner.saving(host).max(0.0));
            let set = |id: usize| {
                add(&mut demand, &snapshot.classes[id].requests, 1);
                *by_class.entry(id).or_insert_with(|| {
                    // With nothing on sale for it, a pod must not be left over.
                    let value = planner
                        .worth
                        .of(id)
                        .map_or(2.0 * saving, |worth| worth * brief.markup * (1.0 + planner.appraisals[host].overlap));
                    layout.add_set(planner, id, value, &mut by_group)
                })
            };
            let own: Vec<_> = classes.into_iter().map(set).collect();
            layout.cost += saving;
            layout.slots.push(Slot {
                host,
                room,
                scale: room.iter().map(|room| 1.0 / (*room).max(1) as f64).collect(),
                load: planner.state.nodes[host].load.clone(),
                value: own.iter().map(|set| layout.sets[*set].value).sum(),
                own,
                incoming: Vec::new(),
                removed: false,
                takes_pods: open.has(host),
                saving,
                capacity: 0.0,
            });
        }
        let value: f64 = layout.slots.iter().map(|slot| slot.value).sum();
        let demand = &demand[..Dimensions::USUAL.len()];
        layout.slots.iter_mut().for_each(|it| it.capacity = value / share(demand, it.room).max(f64::MIN_POSITIVE));
        layout
    }

    fn add_set(&mut self, planner: &Planner, id: usize, value: f64, by_group: &mut FxHashMap<usize, usize>) -> usize {
        let (snapshot, class) = (self.snapshot, &self.snapshot.classes[id]);
        let mut spreads = SmallVec::new();
        for (role, topology) in class.wide.iter().zip(snapshot.topologies_of(class)) {
            let Rule::Spread { max_skew, min_domains } = role.rule else { continue };
            let spread = *by_group.entry(role.group).or_insert_with(|| {
                let (tallies, domains) =
                    (planner.state.tallies(role.group), planner.transit.inhabited[topology].clone());
                self.spreads.push(Spread {
                    max_skew: i32::try_from(max_skew).unwrap_or(i32::MAX),
                    grounded: domains.iter().count() < min_domains as usize,
                    domains,
                    of_host: &snapshot.topologies[topology].of_host,
                    members: tallies.iter().map(|tally| tally.members as i32).collect(),
                    landings: vec![0; tallies.len()],
                    unplaced: 0,
                });
                self.spreads.len() - 1
            });
            spreads.push((spread, *role));
        }
        let hosts = snapshot.hosts_within(snapshot.fits[class.fit].reach);
        self.sets.push(PodSet { id, class, need: &class.requests, hosts, spreads, value, unplaced: 0, position: 0 });
        self.sets.len() - 1
    }

    pub fn unplaced_value(&self) -> f64 {
        self.unplaced.iter().map(|set| self.sets[*set].value * f64::from(self.sets[*set].unplaced)).sum()
    }

    pub fn average_value(&self) -> f64 {
        let pods: usize = self.slots.iter().map(|slot| slot.own.len()).sum();
        self.slots.iter().map(|slot| slot.value).sum::<f64>() / pods.max(1) as f64
    }

    pub fn selection(&self) -> Selection {
        let incoming = self.slots.iter().flat_map(|it| it.incoming.iter().map(|set| (it.host, self.sets[*set].id)));
        Selection {
            removed: self.slots.iter().filter(|it| it.removed).map(|it| it.host).collect(),
            incoming: incoming.collect(),
        }
    }

    /// Whether anything but room keeps a pod of a set off a slot.
    pub fn admits(&self, slot: usize, set: usize) -> bool {
        let (slot, set) = (&self.slots[slot], &self.sets[set]);
        let is_even = |(spread, role): &(usize, Role)| match index(self.spreads[*spread].of_host[slot.host]) {
            Some(domain) => self.spreads[*spread].can_even_out(Some((domain, role))),
            None => !role.obeys,
        };
        set.hosts.has(slot.host)
            && slot.load.headroom(set.class) > 0
            && set.spreads.iter().all(is_even)
            && set.class.demand.is_none_or(|demand| self.snapshot.host_holds(slot.host, &slot.load.claims, demand))
    }

    pub fn take_in(&mut self, slot: usize, set: usize) {
        self.record(Change::Arrival(slot, set, 1));
    }

    pub fn send_away(&mut self, slot: usize, set: usize) {
        self.record(Change::Arrival(slot, set, -1));
    }

    pub fn remove(&mut self, slot: usize) {
        while let Some(&set) = self.slots[slot].incoming.last() {
            self.send_away(slot, set);
        }
        self.record(Change::Flip(slot));
    }

    /// Keeps a node after all. Notes the slots that lose a incoming pod by that.
    pub fn restore(&mut self, slot: usize, random: &mut Random, displaced: &mut Vec<usize>) {
        self.record(Change::Flip(slot));
        for at in 0..self.slots[slot].own.len() {
            let set = self.slots[slot].own[at];
            while self.sets[set].unplaced < 0 && self.displace(random, displaced, |_, _, arrival| arrival == set) {}
        }
        for at in 0..self.slots[slot].own.len() {
            let set = self.slots[slot].own[at];
            for at in 0..self.sets[set].spreads.len() {
                let (id, _) = self.sets[set].spreads[at];
                while !self.spreads[id].can_even_out(None) {
                    let spread = &self.spreads[id];
                    let landed = (0..spread.members.len()).filter(|domain| spread.landings[*domain] > 0);
                    let fullest = landed.max_by_key(|domain| spread.members[*domain]);
                    let is_there = |layout: &Self, host: usize, arrival: usize| {
                        index(layout.spreads[id].of_host[host]) == fullest
                            && layout.sets[arrival].spreads.iter().any(|(own, _)| *own == id)
                    };
                    if !self.displace(random, displaced, is_there) {
                        break;
                    }
                }
            }
        }
    }

    /// Sends away some incoming pod for whose host and set `is_wanted` holds.
    fn displace(
        &mut self,
        random: &mut Random,
        displaced: &mut Vec<usize>,
        is_wanted: impl Fn(&Self, usize, usize) -> bool,
    ) -> bool {
        let first = random.below(self.slots.len());
        let found = (first..self.slots.len()).chain(0..first).find_map(|at| {
            let slot = &self.slots[at];
            slot.incoming.iter().find(|set| is_wanted(self, slot.host, **set)).map(|set| (at, *set))
        });
        let Some((slot, set)) = found else { return false };
        self.send_away(slot, set);
        displaced.push(slot);
        true
    }

    /// From here on, [`Layout::take_back`] goes no further back.
    pub fn keep(&mut self) {
        self.log.clear();
    }

    pub fn take_back(&mut self) {
        while let Some(step) = self.log.pop() {
            self.apply(if let Change::Arrival(slot, set, by) = step { Change::Arrival(slot, set, -by) } else { step });
        }
    }

    fn record(&mut self, step: Change) {
        self.apply(step);
        self.log.push(step);
    }

    fn apply(&mut self, step: Change) {
        match step {
            Change::Arrival(slot, set, by) => {
                let own = &mut self.slots[slot];
                own.load.change(self.sets[set].class, false, by);
                match own.incoming.iter().rposition(|arrival| by < 0 && *arrival == set) {
                    Some(at) => drop(own.incoming.swap_remove(at)),
                    None => own.incoming.push(set),
                }
                self.count_on(slot, set, by, true);
            }
            Change::Flip(slot) => {
                let own = &mut self.slots[slot];
                own.removed = !own.removed;
                let by = if own.removed { -1 } else { 1 };
                self.cost += own.saving * f64::from(by);
                (0..own.own.len()).for_each(|at| self.count_on(slot, self.slots[slot].own[at], by, false));
            }
        }
    }

    /// Counts a pod of a set on a slot rather than as unplaced, or with -1 the other way round.
    fn count_on(&mut self, slot: usize, id: usize, by: i32, is_incoming: bool) {
        let set = &mut self.sets[id];
        self.cost -= set.value * f64::from(by);
        for (spread, role) in &set.spreads {
            let (spread, counted) = (&mut self.spreads[*spread], by * i32::from(role.counted));
            spread.unplaced -= counted;
            if let Some(domain) = index(spread.of_host[self.slots[slot].host]) {
                spread.members[domain] += counted;
                spread.landings[domain] += by * i32::from(is_incoming && role.obeys);
            }
        }
        set.unplaced -= by;
        if (set.unplaced, by) == (1, -1) {
            set.position = self.unplaced.len();
            self.unplaced.push(id);
        } else if (set.unplaced, by) == (0, 1) {
            let position = set.position;
            self.unplaced.swap_remove(position);
            self.unplaced.get(position).into_iter().for_each(|moved| self.sets[*moved].position = position);
        }
    }
}
