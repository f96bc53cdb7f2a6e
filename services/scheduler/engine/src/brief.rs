//! Keeps pods that will soon end off the nodes of those that last, so that their own nodes can then go whole.

use rustc_hash::FxHashMap;
use tenon_model::PodShape;

use crate::assign;
use crate::state::State;

/// Pods are brief if they last no longer than this many seconds, and than this share of what their pool's pods do.
const BRIEF: (u32, f64) = (4 * 3600, 0.25);

/// As [`assign::assign`], but with nodes of their own for brief pods where that pays: what it adds to the price while
/// they run, against evicting the pods that would be left on their nodes.
pub(crate) fn assign(state: &mut State, pods: &[usize], effort: fn(usize) -> u64) -> Vec<usize> {
    let (snapshot, mark) = (state.snapshot, state.mark());
    let left = assign::assign(state, pods, effort(pods.len()));
    let (mut brief, mut longest, mut evictions) = (Vec::new(), 0, 0.0);
    for (node, purchase) in state.bought(mark.nodes) {
        let pool = snapshot.market.pool_of(purchase.site).source;
        let Some(turnover) = snapshot.input.cluster.turnover.get(&pool.name) else { continue };
        let (mut known, before) = (FxHashMap::<*const PodShape, _>::default(), brief.len());
        for pod in state.nodes[node].assignments.iter().map(|it| it.pod) {
            let shape = &*snapshot.pods[pod].pod.shape;
            let lifetime = *known.entry(shape).or_insert_with(|| turnover.lifetime_of(shape));
            if lifetime <= BRIEF.0 && f64::from(lifetime) <= BRIEF.1 * f64::from(turnover.lifetime) {
                brief.push(pod);
                longest = longest.max(lifetime);
            }
        }
        let (all, own) = (state.nodes[node].assignments.len(), brief.len() - before);
        let each = purchase.price / all as f64 * pool.eviction_cost().unwrap_or_default().as_secs_f64();
        evictions += if own > 0 { each * (all - own) as f64 } else { 0.0 };
    }
    if evictions <= 0.0 || !left.is_empty() {
        return left;
    }
    let (price, together) = (state.price_since(mark), state.undo(mark));
    brief.sort_unstable();
    let lasting: Vec<_> = pods.iter().copied().filter(|pod| brief.binary_search(pod).is_err()).collect();
    let is_whole = [lasting, brief].iter().all(|part| assign::assign(state, part, effort(part.len())).is_empty());
    if !is_whole || (state.price_since(mark) - price) * f64::from(longest) > evictions {
        state.undo(mark);
        state.redo(together);
    }
    left
}
