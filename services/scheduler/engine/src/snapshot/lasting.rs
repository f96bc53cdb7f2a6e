//! Which types suit a pool whose pods turn over.
//!
//! Such a node soon runs a random draw of the pool's pods, not those that it was bought for. One that fitted those
//! exactly then strands a resource, or loses too much to DaemonSets and gaps. And a very large one cannot be given back
//! until demand has fallen a long way.

use tenon_model::{CPU, MEMORY, PODS, Turnover};

use super::amounts::Amounts;
use super::market::{Offer, Site};
use crate::bits::Bits;
use crate::pack::LOWEST_PRICE;

/// With fewer pods, no draw is like the whole.
const LEAST_PODS: i64 = 100;
/// The most of a pool's pods that one node should hold.
const LARGEST: f64 = 0.1;
/// The room of so many pods is lost on each node, since none fits it.
const GAP: f64 = 0.5;
/// A type suits if it is within this factor of the best: for its price, or else for its size, which keeps the choice of
/// families that spot needs.
const TOLERANCE: f64 = 1.12;

/// The types of a pool's `sites` that are better not bought.
pub(super) fn unsuitable(turnover: &Turnover, sites: &[Site], allocatable: &[Amounts]) -> Bits {
    let demand = [CPU, MEMORY, PODS].map(|name| turnover.requests.get(name).max(1) as f64);
    let share =
        |offer: &Offer| offer.room.iter().zip(demand).map(|(room, all)| *room as f64 / all).fold(f64::MAX, f64::min);
    let holds = |offer: &Offer| if share(offer) > LARGEST { 0.0 } else { share(offer) - GAP / demand[2] };
    // A core weighs as much as 8 GiB, as it costs on most clouds.
    let size = |offer: &Offer| (allocatable[offer.kind][0] + (allocatable[offer.kind][1] >> 23)).max(1) as f64;
    let (mut all, mut suitable) = (Bits::default(), Bits::default());
    for site in sites.iter().filter(|_| turnover.requests.get(PODS) >= LEAST_PODS) {
        all.unite(&site.kinds);
        for outlay in [&size as &dyn Fn(&Offer) -> f64, &|offer| offer.price.max(LOWEST_PRICE)] {
            let best = site.offers.iter().map(|offer| holds(offer) / outlay(offer)).fold(0.0, f64::max);
            let good =
                site.offers.iter().filter(|offer| best == 0.0 || holds(offer) / outlay(offer) * TOLERANCE >= best);
            good.for_each(|offer| suitable.insert(offer.kind));
        }
    }
    all.subtract(&suitable);
    all
}
