//! Finds places for pods: on the nodes that there are, then on new ones.

mod batch;
mod first_fit;
mod together;
mod vacancies;

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::batch::batch;
pub(crate) use self::batch::repack;
use self::first_fit::first_fit;
use crate::pack::{Cost, is_cheaper};
use crate::snapshot::groups::Rule;
use crate::snapshot::{Class, Snapshot};
use crate::state::{Mark, Rigor, State};

/// The pods of one class that have no place yet. The oldest is last, and is placed first.
#[derive(Debug, Clone)]
struct Queue {
    class: usize,
    pods: Vec<usize>,
}

/// Up to this many pods, first fit is always tried as well.
const FEW_PODS: usize = 3000;

/// How hard the packer should search for a batch that is solved once: in step with a small batch, and ever less for a
/// large one, whose first packing is nearly as good and whose pods should not wait.
pub(crate) fn full_effort(pods: usize) -> u64 {
    let pods = pods.max(1) as u64;
    (200_000 + 5_000 * pods).min(10_000_000_000_000 / (pods * pods))
}

/// Places `pods`, buying nodes as needed, and returns those for which there is no place.
///
/// It makes up to three drafts and keeps the best: packed by the batch; by first fit, as Karpenter would; and, if pods
/// are still left out, without any preferences.
pub(crate) fn assign(state: &mut State, pods: &[usize], effort: u64) -> Vec<usize> {
    let (snapshot, mark) = (state.snapshot, state.mark());
    let preferring = queues(snapshot, pods, |class| class);
    let is_bare = preferring.iter().all(|queue| snapshot.classes[queue.class].relaxed.is_none());
    let tethered = preferring.iter().any(|queue| any_tethered(snapshot, queue));

    let mut best = by_batch(state, mark, preferring.clone(), effort);
    if best.as_ref().is_some_and(|draft| draft.left.is_empty() && draft.cost.1 == 0) {
        return Vec::new();
    }
    let could_gain =
        |state: &State, draft: &Draft| draft.left.iter().any(|queue| could_be_bought_for(state, queue.class));
    let mut changes = state.undo(mark);
    for bare in [false, true] {
        let incomplete = best.as_ref().is_none_or(|draft| could_gain(state, draft));
        if !(if bare { incomplete && !is_bare } else { incomplete || tethered || pods.len() <= FEW_PODS }) {
            continue;
        }
        let mut queues = if bare { queues(snapshot, pods, |class| snapshot.bare(class)) } else { preferring.clone() };
        first_fit(state, &mut queues, mark.nodes, Rigor::AnyOrder);
        first_fit(state, &mut queues, mark.nodes, Rigor::KnownDomains);
        // On many nodes it is far behind the batch, and packing it again would only repeat that work.
        if incomplete || best.as_ref().is_some_and(|best| best.cost.1 <= 12 || state.price_since(mark) <= best.cost.0) {
            repack(state, mark.nodes, effort / 4);
        }
        let draft = Draft::finish(state, mark, queues);
        let undone = state.undo(mark);
        if best.as_ref().is_none_or(|best| draft.beats(best)) {
            (best, changes) = (Some(draft), undone);
        }
    }
    state.redo(changes);
    best.into_iter().flat_map(|draft| draft.left).flat_map(|queue| queue.pods).collect()
}

fn by_batch(state: &mut State, mark: Mark, queues: Vec<Queue>, effort: u64) -> Option<Draft> {
    let (mut tethered, mut queues): (Vec<_>, Vec<_>) =
        queues.into_iter().partition(|it| any_tethered(state.snapshot, it));
    together::assign_groups(state, &mut tethered, mark.nodes);
    first_fit(state, &mut tethered, mark.nodes, Rigor::AnyOrder);
    if !batch(state, &mut queues, effort) {
        return None;
    }
    queues.append(&mut tethered);
    let packed = state.price_since(mark);
    first_fit(state, &mut queues, mark.nodes, Rigor::AnyOrder);
    first_fit(state, &mut queues, mark.nodes, Rigor::KnownDomains);
    if state.price_since(mark) > packed {
        repack(state, mark.nodes, effort);
    }
    Some(Draft::finish(state, mark, queues))
}

/// One way to place a batch.
struct Draft {
    left: Vec<Queue>,
    /// How many pods it leaves out at each priority, the highest first.
    shortfall: Vec<(i32, usize)>,
    /// How many preferences its pods keep.
    preferences: usize,
    cost: Cost,
}

impl Draft {
    fn finish(state: &mut State, mark: Mark, mut left: Vec<Queue>) -> Self {
        // Packing again may have freed some of a limit, so this round starts with nodes that can still be bought.
        for rigor in [Rigor::KnownDomains, Rigor::KnownNodes] {
            first_fit(state, &mut left, mark.nodes, rigor);
        }
        let snapshot = state.snapshot;
        // Were the cloud free to pick other domains, the verdict on these pods would change with its pick.
        for queue in &left {
            state.freeze(&snapshot.classes[snapshot.bare(queue.class)]);
        }
        let mut shortfall = BTreeMap::new();
        left.iter().for_each(|queue| {
            *shortfall.entry(snapshot.classes[queue.class].priority).or_default() += queue.pods.len()
        });
        Self {
            left,
            shortfall: shortfall.into_iter().rev().collect(),
            preferences: state
                .assigned_since(mark)
                .map(|(class, by)| by * (snapshot.levels(class).count() as isize - 1))
                .sum::<isize>() as usize,
            cost: (state.price_since(mark), state.bought(mark.nodes).count()),
        }
    }

    fn beats(&self, other: &Self) -> bool {
        let buys = |draft: &Self| draft.cost.1 > 0;
        match self
            .shortfall
            .cmp(&other.shortfall)
            .then(buys(self).cmp(&buys(other)))
            .then(other.preferences.cmp(&self.preferences))
        {
            Ordering::Equal => is_cheaper(self.cost, other.cost),
            order => order.is_lt(),
        }
    }
}

/// Whether affinity ties a class to other pods on the same node, which the packer cannot express.
fn is_tethered(class: &Class) -> bool {
    class.local.iter().any(|role| role.rule == Rule::Together)
}

fn any_tethered(snapshot: &Snapshot, queue: &Queue) -> bool {
    is_tethered(&snapshot.classes[queue.class])
}

/// Whether some node for sale could hold a pod of a class, other pods aside.
fn could_be_bought_for(state: &State, class: usize) -> bool {
    let snapshot = state.snapshot;
    let class = &snapshot.classes[snapshot.bare(class)];
    let order = state.order_for(class);
    let mut sites = snapshot.kinds(class.fit).iter();
    sites.any(|(site, kinds)| snapshot.market.cheapest(site, order, f64::INFINITY, |kind| kinds.has(kind)).is_some())
}

/// By priority, then the largest first.
fn queues(snapshot: &Snapshot, pods: &[usize], level: impl Fn(usize) -> usize) -> Vec<Queue> {
    let mut by_class = FxHashMap::<_, Vec<_>>::default();
    pods.iter().for_each(|pod| by_class.entry(level(snapshot.pods[*pod].class)).or_default().push(*pod));
    let mut queues: Vec<_> = by_class.into_iter().map(|(class, pods)| Queue { class, pods }).collect();
    for queue in &mut queues {
        queue.pods.sort_by_cached_key(|pod| Reverse((snapshot.pods[*pod].pod.created, *pod)));
    }
    queues.sort_unstable_by_key(|queue| {
        let class = &snapshot.classes[queue.class];
        (Reverse((class.priority, &class.requests[..])), queue.class)
    });
    queues
}

/// Goes round the queues until none moves, since one pod's place can be what another's affinity or spread waits for.
fn until_stuck(queues: &mut Vec<Queue>, mut serve: impl FnMut(&mut Queue)) {
    let waiting = |queues: &[Queue]| queues.iter().map(|queue| queue.pods.len()).sum::<usize>();
    loop {
        let before = waiting(queues);
        queues.iter_mut().for_each(&mut serve);
        queues.retain(|queue| !queue.pods.is_empty());
        if queues.is_empty() || waiting(queues) == before {
            return;
        }
    }
}
