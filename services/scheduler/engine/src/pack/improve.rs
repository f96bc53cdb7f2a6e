//! Local search: empty a few nodes, pack their pods again, and keep the result unless it is worse.

use super::style::Style;
use super::{Bin, Contents, Packer, cost, is_cheaper, pods};

impl Packer<'_> {
    /// `quotas` are as they would be without `bins`.
    pub(super) fn improve(&mut self, mut bins: Vec<Bin>, quotas: &[i64], effort: u64) -> Vec<Bin> {
        let mut quotas = quotas.to_vec();
        bins.iter().for_each(|bin| bin.purchase.draw(&mut quotas, 1));
        let mut failures = 0;
        while self.steps.get() < effort && !bins.is_empty() && failures < 30 + 20 * bins.len() {
            let old = self.ruin(&mut bins);
            old.iter().for_each(|bin| bin.purchase.draw(&mut quotas, -1));
            let new = self.recreate(&old, &quotas);
            let complete = pods(&new) == pods(&old);
            let cheaper = complete && is_cheaper(cost(&new), cost(&old));
            // At the same cost, gather the spare room on one node, until that can be a smaller one.
            let tidier =
                complete && !is_cheaper(cost(&old), cost(&new)) && self.unevenness(&new) >= self.unevenness(&old);
            failures = if cheaper { 0 } else { failures + 1 };
            let kept = if cheaper || tidier { new } else { old };
            kept.iter().for_each(|bin| bin.purchase.draw(&mut quotas, 1));
            bins.extend(kept);
        }
        bins
    }

    fn waste(&self, bin: &Bin) -> f64 {
        (bin.purchase.price - self.worth(&bin.contents)).max(0.0)
    }

    fn unevenness(&self, bins: &[Bin]) -> f64 {
        bins.iter().map(|bin| self.waste(bin).powi(2)).sum()
    }

    /// Takes out a wasteful node or two, and some others that could trade pods with them.
    fn ruin(&mut self, bins: &mut Vec<Bin>) -> Vec<Bin> {
        let mut taken: Vec<Bin> = Vec::new();
        for turn in 0..(2 + self.random.below(4)).min(bins.len()) {
            let draws = if turn < 2 { 1 + self.random.below(12) } else { 2 };
            let drawn: Vec<_> = (0..draws).map(|_| self.random.below(bins.len())).collect();
            let appeal = |at: &usize| {
                let near = taken.first().is_some_and(|first| first.purchase.site == bins[*at].purchase.site);
                if turn < 2 { self.waste(&bins[*at]) * if near { 3.0 } else { 1.0 } } else { f64::from(near) }
            };
            let at = drawn.into_iter().max_by(|a, b| appeal(a).total_cmp(&appeal(b))).unwrap_or(0);
            self.spend(4 * draws);
            taken.push(bins.swap_remove(at));
        }
        taken
    }

    fn recreate(&mut self, old: &[Bin], quotas: &[i64]) -> Vec<Bin> {
        let mut all = Contents::new();
        let mut entries: Vec<_> = old.iter().flat_map(|bin| bin.contents.iter().copied()).collect();
        entries.sort_unstable();
        all.extend(entries.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run.iter().map(|(_, count)| count).sum())));
        if let Some(bins) = self.exact(&all, quotas, 48) {
            return bins;
        }
        let noise = 0.05 * self.random.fraction().powi(2);
        for (set, _) in &all {
            self.items[*set].value = self.items[*set].worth * (1.0 + noise * self.random.fraction());
        }
        let style = Style {
            offers: 3 + self.random.below(6),
            window: 64,
            balance: 0.3 + 3.0 * self.random.fraction(),
            shares_out: self.random.below(2) == 0,
            spares_quotas: false,
            samples: false,
        };
        let built = self.build(&all, quotas, style);
        match self.cheapest(&all, quotas, cost(old).0 * (1.0 + 1e-10)) {
            Some(purchase) if pods(&built) < pods(old) || is_cheaper((purchase.price, 1), cost(&built)) => {
                vec![Bin { purchase, contents: all }]
            }
            _ => built,
        }
    }
}
