//! Which nodes to keep, and which of the other nodes' pods to fill them with.
//!
//! The search lowers one sum: the price of each node that is kept, the minimum saving of each that is not, and an estimate for
//! each pod that is left for a new node. It anneals, by steps that touch a few nodes: trade their incoming pods, remove a
//! node, keep one after all. Choosing all at once is what lets a cluster settle without evicting any pod twice.

mod layout;

use self::layout::Layout;
use super::planner::Planner;
use crate::random::Random;
use crate::snapshot::amounts::fits;

#[derive(Debug, Clone, Copy)]
pub(super) struct Brief<'b> {
    /// The most wasteful first.
    pub removable: &'b [usize],
    pub destinations: &'b [usize],
    /// What a pod on a new node is taken to cost, over its worth.
    pub markup: f64,
    /// Steps, each a few nanoseconds.
    pub effort: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Selection {
    pub removed: Vec<usize>,
    /// A host and a class for each pod that needs no new node.
    pub incoming: Vec<(usize, usize)>,
}

/// How many kinds of pod a node is filled from at a time.
const WINDOW: usize = 32;
/// Of a hundred steps, so many change which nodes are kept.
const FLIPS: usize = 20;
/// At first a step may lose about this much of what an average pod is worth.
const HEAT: f64 = 0.1;

pub(super) fn choose(planner: &mut Planner, brief: Brief) -> Selection {
    let mut search = Search { layout: Layout::new(planner, brief), random: Random(0), steps: 0 };
    let (mut best, everything) = (Selection::default(), search.layout.cost);
    search.start(brief.removable.len());
    let heat = HEAT * search.layout.average_value() / brief.markup;
    // The cost of the best choice that has been written down, and whether the layout holds a better one.
    let (mut lowest, mut unsaved) = (search.layout.cost.min(everything), search.layout.cost < everything);
    let mut idle = 0;
    while search.steps < brief.effort && idle < 200 * search.layout.slots.len() {
        let (before, cooling) = (search.layout.cost, 1.0 - search.steps as f64 / brief.effort as f64);
        search.layout.keep();
        search.step(brief.removable.len());
        let (after, tolerance) = (search.layout.cost, -heat * cooling * search.random.fraction().ln());
        idle += 1;
        if after > before + tolerance {
            search.layout.take_back();
        } else if after < lowest * (1.0 - 1e-9) {
            (lowest, unsaved, idle) = (after, true, 0);
        } else if unsaved && after > before {
            search.layout.take_back();
            search.steps += 10 * search.layout.slots.len() as u64;
            (best, unsaved) = (search.layout.selection(), false);
        }
    }
    if unsaved { search.layout.selection() } else { best }
}

struct Search<'s> {
    layout: Layout<'s>,
    random: Random,
    steps: u64,
}

impl Search<'_> {
    /// Removes every node, then keeps the least wasteful for as long as that pays. The first `removable` slots may go.
    fn start(&mut self, removable: usize) {
        (0..removable).for_each(|slot| self.layout.remove(slot));
        (removable..self.layout.slots.len()).for_each(|slot| self.fill(slot));
        let (mut kept, mut spare) = (Vec::new(), self.layout.unplaced_value());
        for slot in (0..removable).rev() {
            let own = &self.layout.slots[slot];
            let holds = if own.takes_pods { own.capacity } else { own.value };
            if holds.min(spare).max(own.value) > own.saving {
                spare -= holds;
                self.layout.restore(slot, &mut self.random, &mut Vec::new());
                kept.push(slot);
            }
        }
        kept.into_iter().for_each(|slot| self.fill(slot));
    }

    fn step(&mut self, removable: usize) {
        let (slots, mut touched) = (self.layout.slots.len(), Vec::new());
        let kind = self.random.below(100);
        self.steps += 50;
        if kind < FLIPS {
            let first = self.random.below(removable);
            let was_removed = self.layout.slots[first].removed;
            // One for one, or one for two: sizes differ.
            let others = (0..self.random.below(3)).filter_map(|_| {
                let mut drawn = (0..8).map(|_| self.random.below(removable));
                drawn.find(|slot| self.layout.slots[*slot].removed != was_removed)
            });
            let mut flipped: Vec<_> = others.chain([first]).collect();
            flipped.dedup();
            flipped.sort_by_key(|slot| self.layout.slots[*slot].removed);
            for slot in flipped {
                if self.layout.slots[slot].removed {
                    self.layout.restore(slot, &mut self.random, &mut touched);
                    touched.push(slot);
                } else {
                    self.layout.remove(slot);
                }
            }
            self.steps += 10 * touched.len() as u64;
            touched.reverse();
            let first = self.random.below(slots);
            touched.extend((0..slots.min(64)).map(|at| (first + at) % slots));
        } else {
            for _ in 0..=self.random.below(3) {
                let mut drawn = (0..8).map(|_| self.random.below(slots));
                let Some(slot) = drawn.find(|slot| self.layout.slots[*slot].is_open()) else { continue };
                for _ in 0..self.random.below(7) {
                    let Some(at) = self.layout.slots[slot].incoming.len().checked_sub(1) else { break };
                    self.layout.send_away(slot, self.layout.slots[slot].incoming[self.random.below(at + 1)]);
                }
                touched.push(slot);
            }
            touched.reverse();
        }
        touched.into_iter().for_each(|slot| self.fill(slot));
    }

    /// Adds pods until none fits, each time the most valuable that keeps the node's resources in step.
    fn fill(&mut self, slot: usize) {
        self.steps += 2;
        let eagerness = 1.0 + self.random.fraction();
        while self.layout.slots[slot].is_open() {
            let (layout, unplaced) = (&self.layout, &self.layout.unplaced);
            let (first, own) = (self.random.below(unplaced.len()), &layout.slots[slot]);
            let window = unplaced[first..].iter().chain(&unplaced[..first]).take(WINDOW);
            let (mut best, spare, free) = (None, own.spare_after(&[]), &own.free()[..]);
            self.steps += 4 + unplaced.len().min(WINDOW) as u64;
            for &set in window.filter(|set| fits(layout.sets[**set].need, free)) {
                let lost = own.capacity * (spare - own.spare_after(layout.sets[set].need));
                let score = layout.sets[set].value * (eagerness + 0.5 * self.random.fraction()) - lost;
                self.steps += 4;
                if best.is_none_or(|(_, known)| score > known) && layout.admits(slot, set) {
                    best = Some((set, score));
                }
            }
            let Some((set, _)) = best else { return };
            self.layout.take_in(slot, set);
            self.steps += 10;
        }
    }
}
