//! Filling one node with as much value as it holds: a knapsack in several dimensions.

use smallvec::SmallVec;
use tenon_devices::DemandId;

use super::style::Style;
use super::{Bin, Contents, Item, Packer, Ranked};
use crate::snapshot::amounts::{Amounts, add, fits};
use crate::state::Load;

/// How much of a node a sample fills.
const SAMPLED: f64 = 0.97;

pub(super) struct Filling<'f> {
    packer: &'f Packer<'f>,
    site: usize,
    ranked: Ranked,
    style: Style,
    room: &'f [i64],
    /// One over the room, in each dimension.
    scale: SmallVec<[f64; 4]>,
    free: Amounts,
    load: Load,
    /// The first pod is the anchor, and stays.
    contents: Contents,
}

impl<'f> Filling<'f> {
    pub fn new(packer: &'f Packer<'f>, site: usize, ranked: Ranked, style: Style) -> Self {
        let room = &packer.snapshot.market.sites[site].offers[ranked.offer].room[..];
        let scale = room.iter().map(|room| 1.0 / (*room).max(1) as f64).collect();
        let (free, load) = (Amounts::from_slice(room), Load::new(packer.snapshot.dimensions.zero()));
        Self { packer, site, ranked, style, room, scale, free, load, contents: Contents::new() }
    }

    /// Fills the node from `shelf`, and buys the cheapest type at the site that holds the result.
    pub fn run(mut self, anchor: usize, shelf: &[usize], mut offset: f64, quotas: &[i64]) -> Option<Bin> {
        let packer = self.packer;
        let offer = &packer.snapshot.market.sites[self.site].offers[self.ranked.offer];
        self.change(anchor, 1);
        if self.style.samples {
            self.sample(shelf, offer.kind, offset);
        }
        loop {
            // A long shelf is sampled evenly, so that every size is on hand.
            let stride = (shelf.len() as f64 / self.style.window as f64).max(1.0);
            let sample = (0..shelf.len().min(self.style.window))
                .map(|at| shelf[(((at as f64 + offset) * stride) as usize).min(shelf.len() - 1)]);
            let usable = |set: &usize| packer.left[*set] > 0 && packer.items[*set].kinds[self.site].has(offer.kind);
            let window: SmallVec<[usize; 64]> = sample.filter(usable).collect();
            packer.spend(8 + window.len());
            let added = self.top_up(&window);
            if stride > 1.0 && added > 2 {
                offset = (offset + 0.618) % 1.0;
                continue;
            }
            for _ in 0..self.style.offers {
                if !self.swap(&window) {
                    break;
                }
                self.top_up(&window);
            }
            break;
        }
        // minValues may want more types than hold this much.
        loop {
            self.contents.retain(|(_, count)| *count > 0);
            let purchase = packer.cheapest_at(self.site, &self.contents, &self.load, quotas, offer.price.next_up());
            match (purchase, &self.contents[..]) {
                (Some(purchase), _) => return Some(Bin { purchase, contents: self.contents }),
                (None, [] | [(_, 1)]) => return None,
                (None, &[.., (set, count)]) => self.change(set, -(count.div_ceil(4) as i32)),
            }
        }
    }

    /// Takes the same share of each set, and leaves a little room for filling up.
    fn sample(&mut self, shelf: &[usize], kind: usize, mut carried: f64) {
        let (packer, site) = (self.packer, self.site);
        let sets =
            shelf.iter().copied().filter(|set| packer.left[*set] > 0 && packer.items[*set].kinds[site].has(kind));
        let mut demand = packer.snapshot.dimensions.zero();
        sets.clone().for_each(|set| add(&mut demand, packer.items[set].need, packer.left[set].into()));
        let share = self
            .room
            .iter()
            .zip(&demand)
            .filter(|it| *it.1 > 0)
            .map(|(room, all)| *room as f64 / *all as f64)
            .fold(1.0, f64::min);
        packer.spend(2 * shelf.len());
        for set in sets {
            carried += SAMPLED * share * f64::from(packer.left[set]);
            let (need, count) = (packer.items[set].need, carried as u32);
            carried = carried.fract();
            if count > 0 && fits(need, &self.free) {
                self.change(set, count.min(self.available(set)).min(times(need, &self.free)) as i32);
            }
        }
    }

    fn taken(&self, set: usize) -> u32 {
        self.contents.iter().find(|(own, _)| *own == set).map_or(0, |(_, count)| *count)
    }

    /// How many more pods of a set there are and the node's other pods and its devices allow.
    fn available(&self, set: usize) -> u32 {
        let class = self.packer.items[set].class;
        let most = (self.packer.left[set] - self.taken(set)).min(self.load.headroom(class));
        class.demand.map_or(most, |demand| self.devices_allow(set, demand, most))
    }

    /// Out of line, so that the loops for pods without claims stay small.
    #[inline(never)]
    fn devices_allow(&self, set: usize, demand: DemandId, most: u32) -> u32 {
        let market = &self.packer.snapshot.market;
        let stock = market.sites[self.site].offers[self.ranked.offer].stock;
        let holds = |count: &u32| market.holds(stock, &self.load.claims, Some((demand, *count)));
        let count = (1..=most.min(times(self.packer.items[set].need, &self.free))).take_while(holds).count();
        self.packer.spend(4 + 4 * count);
        count as u32
    }

    fn change(&mut self, set: usize, by: i32) {
        let item = &self.packer.items[set];
        self.load.change(item.class, false, by);
        add(&mut self.free, item.need, (-by).into());
        match self.contents.iter_mut().find(|(own, _)| *own == set) {
            Some((_, count)) => *count = count.saturating_add_signed(by),
            None => self.contents.push((set, by as u32)),
        }
    }

    /// Adds pods until none fits, each time the one with most value that keeps the resources in step.
    fn top_up(&mut self, window: &[usize]) -> usize {
        let (items, mut added) = (&self.packer.items, 0);
        // Each set, and whether the node may take more of it. Once it may not, further pods cannot change that.
        let mut open: SmallVec<[(usize, bool); 64]> = window.iter().map(|set| (*set, true)).collect();
        loop {
            let (free, scale) = (&self.free[..], &self.scale[..]);
            open.retain(|(set, _)| fits(items[*set].need, free));
            self.packer.spend(2 + open.len());
            let score = |item: &Item| {
                let parts = free.iter().zip(item.need).zip(scale).zip(self.room);
                let spare = parts
                    .map(|(((free, need), scale), room)| if *room > 0 { (free - need) as f64 * scale } else { 1.0 });
                item.value + self.style.balance * (item.size + self.ranked.size * spare.fold(1.0, f64::min))
            };
            let mut best = (f64::NEG_INFINITY, None);
            for (set, is_available) in open.iter_mut().filter(|(_, is_available)| *is_available) {
                let score = score(&items[*set]);
                if score > best.0 {
                    *is_available = self.available(*set) > 0;
                    best = if *is_available { (score, Some(*set)) } else { best };
                }
            }
            let Some(set) = best.1 else { return added };
            // Far from full, several at once do no harm.
            self.change(set, (times(items[set].need, free) / 8).clamp(1, self.available(set)) as i32);
            added += 1;
        }
    }

    /// Trades one pod for one or more of another set, or for two of different sets, if that gains value.
    fn swap(&mut self, window: &[usize]) -> bool {
        let items = &self.packer.items;
        let mut best = (1e-9 * self.ranked.size, None);
        // A large node has many sets, and the last, small ones are those that decide how full it gets.
        for at in self.contents.len().saturating_sub(self.style.window / 4)..self.contents.len() {
            let (out, count) = self.contents[at];
            if count <= u32::from(at == 0) {
                continue;
            }
            self.change(out, -1);
            let fitting = window.iter().copied().filter(|set| *set != out && fits(items[*set].need, &self.free));
            let fitting: SmallVec<[usize; 64]> = fitting.collect();
            self.packer.spend(4 + window.len() / 2 + fitting.len());
            for (position, &set) in fitting.iter().enumerate() {
                let gain = |count: u32| items[set].value * f64::from(count) - items[out].value;
                let count = times(items[set].need, &self.free);
                if gain(count) > best.0 && gain(count.min(self.available(set))) > best.0 {
                    let count = count.min(self.available(set));
                    best = (gain(count), Some((out, set, count, None)));
                }
                if self.style.offers <= 2 {
                    continue;
                }
                // The window is in order of value, so the first partner that fits is the best.
                let partners =
                    fitting[position + 1..].iter().take_while(|other| gain(1) + items[**other].value > best.0);
                let mut partners = partners.inspect(|_| self.packer.spend(1)).filter(|other| {
                    let (first, second) = (&items[set], &items[**other]);
                    first.need.iter().zip(second.need).zip(&self.free).all(|((a, b), free)| a + b <= *free)
                        && (first.class.local.is_empty() || second.class.local.is_empty())
                        && (first.class.demand.is_none() || second.class.demand.is_none())
                        && self.available(**other) > 0
                });
                if let Some(&other) = partners.next().filter(|_| self.available(set) > 0) {
                    best = (gain(1) + items[other].value, Some((out, set, 1, Some(other))));
                }
            }
            self.change(out, 1);
        }
        let Some((out, set, count, partner)) = best.1 else { return false };
        self.change(out, -1);
        self.change(set, count as i32);
        partner.into_iter().for_each(|other| self.change(other, 1));
        true
    }
}

/// How many times `need` goes into `free`.
fn times(need: &[i64], free: &[i64]) -> u32 {
    if need.iter().zip(free).any(|(need, free)| 2 * need > *free) {
        return 1;
    }
    let counts = need.iter().zip(free).filter(|(need, _)| **need > 0).map(|(need, free)| free / need);
    counts.min().unwrap_or(i64::MAX).min(i32::MAX.into()) as u32
}
