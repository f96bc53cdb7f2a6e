//! The cheapest packing of a few pods, by dynamic programming over every part of them.

use super::{Bin, Contents, Cost, Packer, is_cheaper};
use crate::snapshot::market::Purchase;

/// Beyond this many parts, trying every way to split each costs more than it can save.
const MOST_PARTS: usize = 1024;

impl Packer<'_> {
    /// `None` if the pods can be chosen in more than `most` ways, or if the best packing exceeds a quota.
    pub(super) fn exact(&self, all: &[(usize, u32)], quotas: &[i64], most: usize) -> Option<Vec<Bin>> {
        // A part is a number with one digit for each set: how many of its pods it has.
        let (mut units, mut parts) = (Vec::new(), 1usize);
        for (_, count) in all {
            units.push(parts);
            parts = parts.checked_mul(*count as usize + 1).filter(|parts| *parts <= most.clamp(16, MOST_PARTS))?;
        }
        let digit = |part: usize, at: usize| part / units[at] % (all[at].1 as usize + 1);
        let contents = |part: usize| -> Contents {
            (0..all.len()).map(|at| (all[at].0, digit(part, at) as u32)).filter(|(_, count)| *count > 0).collect()
        };
        let mut nodes: Vec<Option<Purchase>> = vec![None; parts];
        // For each part, its lowest cost and the part that goes on one of its nodes.
        let mut best: Vec<Option<(Cost, usize)>> = vec![None; parts];
        best[0] = Some(((0.0, 0), 0));
        for part in 1..parts {
            let digits: Vec<_> = (0..all.len()).map(|at| digit(part, at)).collect();
            let lowest = digits.iter().position(|digit| *digit > 0)?;
            if part == units[lowest] || nodes[part - units[lowest]].is_some() {
                nodes[part] = self.cheapest(&contents(part), quotas, f64::INFINITY);
            }
            // Some node holds a pod of the lowest set, so only such nodes need be tried.
            let (mut counter, mut first) = (vec![0; all.len()], units[lowest]);
            counter[lowest] = 1;
            loop {
                if let (Some(node), Some((rest, _))) = (&nodes[first], best[part - first]) {
                    let cost = (rest.0 + node.price, rest.1 + 1);
                    if best[part].is_none_or(|(known, _)| is_cheaper(cost, known)) {
                        best[part] = Some((cost, first));
                    }
                }
                self.spend(1);
                let Some(at) = (lowest..all.len()).find(|at| counter[*at] < digits[*at]) else { break };
                for lower in lowest..at {
                    let start = usize::from(lower == lowest);
                    first -= (std::mem::replace(&mut counter[lower], start) - start) * units[lower];
                }
                counter[at] += 1;
                first += units[at];
            }
        }
        let (mut bins, mut part, mut quotas) = (Vec::new(), parts - 1, quotas.to_vec());
        while part > 0 {
            let (_, first) = best[part]?;
            let purchase = nodes[first].clone().filter(|purchase| purchase.is_within(&quotas))?;
            purchase.draw(&mut quotas, 1);
            bins.push(Bin { purchase, contents: contents(first) });
            part -= first;
        }
        Some(bins)
    }
}
