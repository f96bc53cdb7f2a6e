//! A district's nodes and pods, reduced to what the search needs. Pods of one class are just a count.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Brief, Choice};
use crate::bits::Bits;
use crate::disruption::planner::Planner;
use crate::disruption::transit::index;
use crate::disruption::worth::share;
use crate::random::Random;
use crate::snapshot::amounts::add;
use crate::snapshot::groups::{Domain, Role, Rule};
use crate::snapshot::{Class, Snapshot};
use crate::state::Load;

pub(super) struct Board<'s> {
    snapshot: &'s Snapshot<'s>,
    /// The removable hosts, then those that only take pods.
    pub slots: Vec<Slot<'s>>,
    pub lots: Vec<Lot<'s>>,
    /// The lots with pods that are left for new nodes.
    pub homeless: Vec<usize>,
    pub cost: f64,
    spreads: Vec<Spread<'s>>,
    log: Vec<Step>,
}

pub(super) struct Slot<'s> {
    host: usize,
    room: &'s [i64],
    /// One over the room, in each dimension.
    scale: SmallVec<[f64; 4]>,
    load: Load,
    /// The lot of each of its own pods, and of each that it takes in.
    own: Vec<usize>,
    pub guests: Vec<usize>,
    pub removed: bool,
    pub takes_pods: bool,
    /// Its price less its toll.
    pub saving: f64,
    /// The value of its own pods, and of all that it could hold.
    pub value: f64,
    pub capacity: f64,
}

pub(super) struct Lot<'s> {
    id: usize,
    pub class: &'s Class,
    hosts: &'s Bits,
    spreads: SmallVec<[(usize, Role); 2]>,
    /// What one of its pods is taken to cost on a new node.
    pub value: f64,
    /// Below zero while a node has its own pods back and their guest seats are yet to be given up.
    homeless: i32,
    /// Its place in the list of homeless lots.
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
    homeless: i32,
}

#[derive(Clone, Copy)]
enum Step {
    /// A slot gains a pod of a lot, or with -1 loses it.
    Guest(usize, usize, i32),
    Flip(usize),
}

impl Slot<'_> {
    pub fn is_open(&self) -> bool {
        self.takes_pods && !self.removed
    }

    pub fn has_room(&self, class: &Class) -> bool {
        let mut amounts = class.requests.iter().zip(&self.load.used).zip(self.room);
        amounts.all(|((need, used), room)| *need == 0 || *need <= room.saturating_sub(*used))
    }

    /// The least share of any resource that is free, with one more pod or without.
    pub fn spare_after(&self, need: &[i64]) -> f64 {
        let used = self.load.used.iter().zip(need.iter().chain(std::iter::repeat(&0))).zip(&self.scale);
        1.0 - used.map(|((used, need), scale)| (*used as f64 + *need as f64) * scale).fold(0.0, f64::max)
    }
}

impl Spread<'_> {
    /// Whether the homeless members can fill the emptier domains enough for every landing, with one more at `extra`.
    fn can_even_out(&self, extra: Option<(usize, &Role)>) -> bool {
        let (at, counted, obeys) = extra.map_or((usize::MAX, 0, false), |(at, it)| (at, it.counted.into(), it.obeys));
        let members = |domain: usize| self.members[domain] + if domain == at { counted } else { 0 };
        let landed = (0..self.members.len()).filter(|it| self.landings[*it] > 0 || (obeys && *it == at));
        let least = landed.map(members).max().unwrap_or(0) - self.max_skew;
        let lacking = || self.domains.iter().map(|domain| (least - members(domain)).max(0)).sum::<i32>();
        least <= 0 || (!self.grounded && lacking() <= self.homeless - counted)
    }
}

impl<'s> Board<'s> {
    /// With every node kept.
    pub fn new(planner: &mut Planner<'s>, brief: Brief) -> Self {
        let snapshot = planner.state.snapshot;
        let (slots, lots, homeless, spreads, log) = Default::default();
        let mut board = Self { snapshot, slots, lots, homeless, cost: 0.0, spreads, log };
        let (mut by_class, mut by_group) = (FxHashMap::default(), FxHashMap::default());
        let (removable, open): (Bits, Bits) =
            (brief.removable.iter().copied().collect(), brief.destinations.iter().copied().collect());
        let mut demand = snapshot.dimensions.zero();
        for &host in brief.removable.iter().chain(brief.destinations.iter().filter(|host| !removable.has(**host))) {
            let pods = planner.candidates[host].iter().filter(|_| removable.has(host)).flat_map(|it| &it.pods);
            let classes: Vec<_> = pods.map(|pod| planner.comforts[*pod]).collect();
            let (room, saving) = (planner.state.room(host), planner.ceiling(&[host]).max(0.0));
            let lot = |id: usize| {
                add(&mut demand, &snapshot.classes[id].requests, 1);
                *by_class.entry(id).or_insert_with(|| {
                    // With nothing on sale for it, a pod must not be left over.
                    let value = planner.worth.of(id).map_or(2.0 * saving, |worth| worth * brief.markup);
                    board.add_lot(planner, id, value, &mut by_group)
                })
            };
            let own: Vec<_> = classes.into_iter().map(lot).collect();
            board.cost += saving;
            board.slots.push(Slot {
                host,
                room,
                scale: room.iter().map(|room| 1.0 / (*room).max(1) as f64).collect(),
                load: planner.state.nodes[host].load.clone(),
                value: own.iter().map(|lot| board.lots[*lot].value).sum(),
                own,
                guests: Vec::new(),
                removed: false,
                takes_pods: open.has(host),
                saving,
                capacity: 0.0,
            });
        }
        let value: f64 = board.slots.iter().map(|slot| slot.value).sum();
        board.slots.iter_mut().for_each(|it| it.capacity = value / share(&demand[..3], it.room).max(f64::MIN_POSITIVE));
        board
    }

    fn add_lot(&mut self, planner: &Planner, id: usize, value: f64, by_group: &mut FxHashMap<usize, usize>) -> usize {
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
                    homeless: 0,
                });
                self.spreads.len() - 1
            });
            spreads.push((spread, *role));
        }
        let hosts = snapshot.hosts_within(snapshot.fits[class.fit].reach);
        self.lots.push(Lot { id, class, hosts, spreads, value, homeless: 0, position: 0 });
        self.lots.len() - 1
    }

    pub fn homeless_value(&self) -> f64 {
        self.homeless.iter().map(|lot| self.lots[*lot].value * f64::from(self.lots[*lot].homeless)).sum()
    }

    pub fn average_value(&self) -> f64 {
        let pods: usize = self.slots.iter().map(|slot| slot.own.len()).sum();
        self.slots.iter().map(|slot| slot.value).sum::<f64>() / pods.max(1) as f64
    }

    pub fn choice(&self) -> Choice {
        let guests = self.slots.iter().flat_map(|it| it.guests.iter().map(|lot| (it.host, self.lots[*lot].id)));
        Choice {
            removed: self.slots.iter().filter(|it| it.removed).map(|it| it.host).collect(),
            guests: guests.collect(),
        }
    }

    /// Whether anything but room keeps a pod of a lot off a slot.
    pub fn admits(&self, slot: usize, lot: usize) -> bool {
        let (slot, lot) = (&self.slots[slot], &self.lots[lot]);
        let is_even = |(spread, role): &(usize, Role)| match index(self.spreads[*spread].of_host[slot.host]) {
            Some(domain) => self.spreads[*spread].can_even_out(Some((domain, role))),
            None => !role.obeys,
        };
        lot.hosts.has(slot.host) && slot.load.headroom(lot.class) > 0 && lot.spreads.iter().all(is_even)
    }

    pub fn take_in(&mut self, slot: usize, lot: usize) {
        self.record(Step::Guest(slot, lot, 1));
    }

    pub fn send_away(&mut self, slot: usize, lot: usize) {
        self.record(Step::Guest(slot, lot, -1));
    }

    pub fn remove(&mut self, slot: usize) {
        while let Some(&lot) = self.slots[slot].guests.last() {
            self.send_away(slot, lot);
        }
        self.record(Step::Flip(slot));
    }

    /// Keeps a node after all. Notes the slots that lose a guest by that.
    pub fn restore(&mut self, slot: usize, random: &mut Random, robbed: &mut Vec<usize>) {
        self.record(Step::Flip(slot));
        for at in 0..self.slots[slot].own.len() {
            let lot = self.slots[slot].own[at];
            while self.lots[lot].homeless < 0 && self.rob(random, robbed, |_, _, guest| guest == lot) {}
        }
        for lot in self.slots[slot].own.clone() {
            for (id, _) in self.lots[lot].spreads.clone() {
                while !self.spreads[id].can_even_out(None) {
                    let spread = &self.spreads[id];
                    let landed = (0..spread.members.len()).filter(|domain| spread.landings[*domain] > 0);
                    let fullest = landed.max_by_key(|domain| spread.members[*domain]);
                    let is_there = |board: &Self, host: usize, guest: usize| {
                        index(board.spreads[id].of_host[host]) == fullest
                            && board.lots[guest].spreads.iter().any(|(own, _)| *own == id)
                    };
                    if !self.rob(random, robbed, is_there) {
                        break;
                    }
                }
            }
        }
    }

    /// Sends away some guest for whose host and lot `is_wanted` holds.
    fn rob(
        &mut self,
        random: &mut Random,
        robbed: &mut Vec<usize>,
        is_wanted: impl Fn(&Self, usize, usize) -> bool,
    ) -> bool {
        let first = random.below(self.slots.len());
        let found = (first..self.slots.len()).chain(0..first).find_map(|at| {
            let slot = &self.slots[at];
            slot.guests.iter().find(|lot| is_wanted(self, slot.host, **lot)).map(|lot| (at, *lot))
        });
        let Some((slot, lot)) = found else { return false };
        self.send_away(slot, lot);
        robbed.push(slot);
        true
    }

    /// From here on, [`Board::take_back`] goes no further back.
    pub fn keep(&mut self) {
        self.log.clear();
    }

    pub fn take_back(&mut self) {
        while let Some(step) = self.log.pop() {
            self.apply(if let Step::Guest(slot, lot, by) = step { Step::Guest(slot, lot, -by) } else { step });
        }
    }

    fn record(&mut self, step: Step) {
        self.apply(step);
        self.log.push(step);
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Guest(slot, lot, by) => {
                let own = &mut self.slots[slot];
                own.load.change(self.lots[lot].class, false, by);
                match own.guests.iter().rposition(|guest| by < 0 && *guest == lot) {
                    Some(at) => drop(own.guests.swap_remove(at)),
                    None => own.guests.push(lot),
                }
                self.house(slot, lot, by, true);
            }
            Step::Flip(slot) => {
                let own = &mut self.slots[slot];
                own.removed = !own.removed;
                let by = if own.removed { -1 } else { 1 };
                self.cost += own.saving * f64::from(by);
                (0..own.own.len()).for_each(|at| self.house(slot, self.slots[slot].own[at], by, false));
            }
        }
    }

    /// Counts a pod of a lot on a slot rather than as homeless, or with -1 the other way round.
    fn house(&mut self, slot: usize, id: usize, by: i32, is_guest: bool) {
        let lot = &mut self.lots[id];
        self.cost -= lot.value * f64::from(by);
        for (spread, role) in &lot.spreads {
            let (spread, counted) = (&mut self.spreads[*spread], by * i32::from(role.counted));
            spread.homeless -= counted;
            if let Some(domain) = index(spread.of_host[self.slots[slot].host]) {
                spread.members[domain] += counted;
                spread.landings[domain] += by * i32::from(is_guest && role.obeys);
            }
        }
        lot.homeless -= by;
        if (lot.homeless, by) == (1, -1) {
            lot.position = self.homeless.len();
            self.homeless.push(id);
        } else if (lot.homeless, by) == (0, 1) {
            let position = lot.position;
            self.homeless.swap_remove(position);
            self.homeless.get(position).into_iter().for_each(|moved| self.lots[*moved].position = position);
        }
    }
}
