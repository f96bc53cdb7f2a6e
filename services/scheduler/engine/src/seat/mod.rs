//! Finds seats for pods: on the nodes that there are, then on new ones.

mod first_fit;
mod vacancies;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use self::first_fit::first_fit;
use crate::snapshot::Snapshot;
use crate::state::{Rigor, State};

/// The pods of one class that have no seat yet. The oldest is last, and is seated first.
#[derive(Debug, Clone)]
struct Queue {
    class: usize,
    pods: Vec<usize>,
}

/// Seats `pods`, buying nodes as needed, and returns those for which there is no seat.
pub(crate) fn seat(state: &mut State, pods: &[usize]) -> Vec<usize> {
    let mut queues = queues(state.snapshot, pods, |class| class);
    let first = state.nodes.len();
    for rigor in [Rigor::AnyOrder, Rigor::KnownDomains, Rigor::KnownNodes] {
        first_fit(state, &mut queues, first, rigor);
    }
    queues.into_iter().flat_map(|queue| queue.pods).collect()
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

/// Goes round the queues until none moves, since one pod's seat can be what another's affinity or spread waits for.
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
