//! One pass over a batch, buying the best node for the hardest pod until none is left.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::fill::Filling;
use super::style::Style;
use super::{Bin, Contents, LOWEST_PRICE, Packer, Ranked};
use crate::snapshot::amounts::fits;
use crate::snapshot::groups::Rule;

/// The sets that still have pods, the most valuable first.
#[derive(Default)]
struct Shelf {
    sets: Vec<usize>,
    /// How many of `sets` have run out.
    gaps: usize,
    /// The size of its pods, each split evenly among its sites.
    size: f64,
}

/// Pods of which a node takes only a few, because of a rule among themselves.
struct Crowd {
    /// The least valuable first.
    sets: Vec<usize>,
    pods: u32,
    per_node: u32,
}

struct Pass {
    style: Style,
    quotas: Vec<i64>,
    shelves: FxHashMap<usize, Shelf>,
    crowds: FxHashMap<usize, Crowd>,
    /// The size of all pods that are left.
    size: f64,
}

impl Packer<'_> {
    pub(super) fn build(&mut self, contents: &[(usize, u32)], quotas: &[i64], style: Style) -> Vec<Bin> {
        let mut order: Vec<_> = contents.iter().map(|(set, _)| *set).collect();
        order.sort_unstable_by(|a, b| self.items[*b].value.total_cmp(&self.items[*a].value).then(a.cmp(b)));
        contents.iter().for_each(|(set, count)| self.left[*set] = *count);
        let mut pass = self.start(&order, quotas, style);
        let (mut bins, mut next) = (Vec::new(), 0);
        while let Some(&largest) = order.get(next) {
            if self.left[largest] == 0 {
                next += 1;
                continue;
            }
            let (anchor, most) = self.anchor(&mut pass, largest);
            let Some(bin) = self.best_bin(&mut pass, anchor, most) else {
                self.take(&mut pass, anchor, self.left[anchor]);
                continue;
            };
            // Half of the copies that there are pods for: the rest may be better used as the mix changes.
            let copies = bin.contents.iter().map(|(set, count)| self.left[*set] / count).min().unwrap_or(0).div_ceil(2);
            for _ in 0..copies {
                if bin.purchase.is_within(&pass.quotas) {
                    bin.purchase.draw(&mut pass.quotas, 1);
                    bin.contents.iter().for_each(|(set, count)| self.take(&mut pass, *set, *count));
                    bins.push(bin.clone());
                }
            }
        }
        bins
    }

    fn start(&self, order: &[usize], quotas: &[i64], style: Style) -> Pass {
        let (shelves, crowds) = Default::default();
        let mut pass = Pass { style, quotas: quotas.to_vec(), shelves, crowds, size: 0.0 };
        for &set in order {
            let item = &self.items[set];
            let (size, sites) = (item.size * f64::from(self.left[set]), item.sites.iter().count());
            pass.size += size;
            for site in item.sites.iter() {
                let shelf = pass.shelves.entry(site).or_default();
                shelf.sets.push(set);
                shelf.size += size / sites as f64;
            }
            self.spend(sites);
        }
        for &set in order.iter().rev() {
            for (group, per_node) in self.crowds_of(set) {
                let crowd = pass.crowds.entry(group).or_insert(Crowd { sets: Vec::new(), pods: 0, per_node });
                crowd.sets.push(set);
                crowd.pods += self.left[set];
            }
        }
        pass
    }

    fn crowds_of(&self, set: usize) -> impl Iterator<Item = (usize, u32)> {
        let own = self.items[set].class.local.iter().filter(|role| role.obeys && role.counted);
        own.filter_map(|role| match role.rule {
            Rule::Apart => Some((role.group, 1)),
            Rule::Spread { max_skew, .. } => Some((role.group, max_skew)),
            _ => None,
        })
    }

    fn take(&mut self, pass: &mut Pass, set: usize, count: u32) {
        self.left[set] -= count;
        let item = &self.items[set];
        let (size, sites) = (item.size * f64::from(count), item.sites.iter().count());
        pass.size -= size;
        for site in item.sites.iter() {
            pass.shelves.entry(site).and_modify(|shelf| {
                shelf.size -= size / sites as f64;
                shelf.gaps += usize::from(self.left[set] == 0);
            });
        }
        for (group, _) in self.crowds_of(set) {
            pass.crowds.entry(group).and_modify(|crowd| crowd.pods -= count);
        }
    }

    /// The pod that the next node must hold, and how large that node should be at most.
    fn anchor(&self, pass: &mut Pass, largest: usize) -> (usize, f64) {
        self.spend(pass.crowds.len() / 4);
        let nodes = |crowd: &Crowd| crowd.pods.div_ceil(crowd.per_node);
        let widest = pass.crowds.iter_mut().max_by_key(|(group, crowd)| (nodes(crowd), **group));
        let Some((_, crowd)) = widest.filter(|(_, crowd)| nodes(crowd) > 1) else { return (largest, pass.size * 3.0) };
        while crowd.sets.pop_if(|set| self.left[*set] == 0).is_some() {}
        let share = if pass.style.shares_out { 1.1 / f64::from(nodes(crowd)) } else { 3.0 };
        (crowd.sets.last().copied().unwrap_or(largest), pass.size * share)
    }

    fn best_bin(&mut self, pass: &mut Pass, anchor: usize, most: f64) -> Option<Bin> {
        let mut best: Option<(f64, Bin)> = None;
        for (site, ranked) in self.shortlist(pass, anchor, most) {
            let shelf = pass.shelves.get_mut(&site)?;
            if shelf.gaps * 4 > shelf.sets.len() {
                shelf.sets.retain(|set| self.left[*set] > 0);
                shelf.gaps = 0;
            }
            let offset = self.random.fraction();
            let Some(bin) = Filling::new(self, site, ranked, pass.style).run(anchor, &shelf.sets, offset, &pass.quotas)
            else {
                continue;
            };
            let value: f64 = bin.contents.iter().map(|(set, count)| self.items[*set].value * f64::from(*count)).sum();
            let parts =
                bin.purchase.charge.iter().map(|(quota, amount)| *amount as f64 / pass.quotas[*quota].max(1) as f64);
            let outlay = if pass.style.spares_quotas { parts.fold(0.0, f64::max) } else { bin.purchase.price };
            // Of two nodes that are equally good for the money, the fuller one.
            let score = value / outlay.max(LOWEST_PRICE) * (1.0 + 1e-7 * value / pass.size.max(value));
            if best.as_ref().is_none_or(|(best, _)| score > *best) {
                best = Some((score, bin));
            }
        }
        let Some((_, mut bin)) = best else {
            let contents: Contents = smallvec![(anchor, 1)];
            return Some(Bin { purchase: self.cheapest(&contents, &pass.quotas, f64::INFINITY)?, contents });
        };
        if let Some(cheaper) = self.cheapest(&bin.contents, &pass.quotas, bin.purchase.price) {
            bin.purchase = cheaper;
        }
        Some(bin)
    }

    /// Offers worth filling: those with the best rate in a range of sizes and shapes, and the cheapest of all.
    fn shortlist(&self, pass: &Pass, anchor: usize, most: f64) -> SmallVec<[(usize, Ranked); 12]> {
        let (item, market, style) = (&self.items[anchor], &self.snapshot.market, pass.style);
        let offer = |site: usize, ranked: &Ranked| &market.sites[site].offers[ranked.offer];
        let suits = |site: usize, ranked: &Ranked| {
            let offer = offer(site, ranked);
            item.kinds[site].has(offer.kind)
                && fits(item.need, &offer.room)
                && market.can_afford(&market.sites[site], offer, &pass.quotas)
        };
        // Among sites with equal rates, the one where most pods wait.
        let mut sites: SmallVec<[(usize, usize, f32, f64); 8]> = SmallVec::new();
        for site in item.sites.iter() {
            let first = self.ranked[site].iter().position(|it| it.size <= most && suits(site, it));
            self.spend(1 + first.unwrap_or(self.ranked[site].len()) / 16);
            let waiting = pass.shelves.get(&site).map_or(0.0, |shelf| shelf.size);
            sites.extend(first.map(|first| (site, first, self.ranked[site][first].rate as f32, waiting)));
        }
        sites.sort_by(|a, b| b.2.total_cmp(&a.2).then(b.3.total_cmp(&a.3)));

        let mut list: SmallVec<[(usize, Ranked); 12]> = SmallVec::new();
        for (position, &(site, first, ..)) in sites.iter().enumerate().take(style.offers.div_ceil(3)) {
            let (start, quota) = (list.len(), if position == 0 { style.offers } else { style.offers / 4 });
            for ranked in self.ranked[site][first..].iter().filter(|it| it.size <= most && suits(site, it)) {
                let alike =
                    list[start..].iter().filter(|(_, it)| it.size < ranked.size * 1.2 && ranked.size < it.size * 1.2);
                let room = &offer(site, ranked).room;
                let is_new =
                    alike.clone().count() < 3 && !alike.into_iter().any(|(_, it)| is_near(room, &offer(site, it).room));
                list.extend(is_new.then_some((site, *ranked)));
                self.spend(1);
                if list.len() - start >= quota {
                    break;
                }
            }
            if style.spares_quotas {
                let usable = self.ranked[site].iter().filter(|it| suits(site, it));
                list.extend(usable.max_by(|a, b| a.size.total_cmp(&b.size)).map(|largest| (site, *largest)));
            }
        }
        if (list.is_empty() || style.offers > 2)
            && let Some(least) = self.cheapest(&[(anchor, 1)], &pass.quotas, f64::INFINITY)
        {
            list.extend(self.ranked[least.site].iter().find(|it| it.offer == least.offer).map(|it| (least.site, *it)));
        }
        list
    }
}

/// Whether `room` has hardly more of anything than `other`.
fn is_near(room: &[i64], other: &[i64]) -> bool {
    room.iter().zip(other).all(|(room, other)| *room <= other + other / 16)
}
