//! Finding room on nodes as they are.

use crate::state::{Rigor, State};

/// A first-fit search for the pods of one class. It passes each node once, and keeps those that had room.
#[derive(Debug, Clone)]
struct Cursor {
    next: usize,
    roomy: Vec<usize>,
}

/// The searches for a class at each of its levels of relaxation.
pub(super) struct Vacancies {
    pub levels: Vec<usize>,
    running: Vec<Cursor>,
    coming: Vec<Cursor>,
    /// Where the running hosts end.
    boundary: usize,
    rigor: Rigor,
}

impl Vacancies {
    pub fn new(state: &State, class: usize, rigor: Rigor) -> Self {
        let levels: Vec<_> = state.snapshot.levels(class).collect();
        let boundary = state.snapshot.hosts.partition_point(|host| host.machine.booting().is_none());
        let running = vec![Cursor { next: state.first_usable, roomy: Vec::new() }; levels.len()];
        let coming = vec![Cursor { next: boundary.max(state.first_usable), roomy: Vec::new() }; levels.len()];
        Self { levels, running, coming, boundary, rigor }
    }

    /// A running node, and the class as relaxed for it. kube-scheduler would use that room rather than wait for a node
    /// that the pod prefers, so a preference buys nothing while there is any.
    pub fn running(&mut self, state: &State) -> Option<(usize, usize)> {
        let mut searches = self.running.iter_mut().zip(&self.levels);
        searches.find_map(|(cursor, class)| Some((cursor.find(state, *class, self.boundary, self.rigor)?, *class)))
    }

    /// A node that is on its way or has just been bought.
    pub fn coming(&mut self, state: &State, level: usize) -> Option<usize> {
        self.coming[level].find(state, self.levels[level], state.nodes.len(), self.rigor)
    }
}

impl Cursor {
    fn find(&mut self, state: &State, class: usize, end: usize, rigor: Rigor) -> Option<usize> {
        let class = &state.snapshot.classes[class];
        // Room and the pods on a node only ever get worse, but a domain opens up as the others fill.
        let viable = |node: usize| {
            state.has_room(node, class)
                && (rigor == Rigor::KnownNodes
                    || state.local_allows(&state.nodes[node].load, state.place(node), class, rigor))
        };
        let allowed = |node: usize| {
            state.wide_objection(state.place(node), class, rigor).is_none()
                && (rigor < Rigor::KnownNodes
                    || state.local_allows(&state.nodes[node].load, state.place(node), class, rigor))
        };
        let mut at = 0;
        while let Some(&node) = self.roomy.get(at) {
            if !allowed(node) {
                at += 1;
            } else if viable(node) {
                return Some(node);
            } else {
                self.roomy.remove(at);
            }
        }
        while self.next < end {
            let node = self.next;
            self.next += 1;
            if viable(node) {
                self.roomy.push(node);
                if allowed(node) {
                    return Some(node);
                }
            }
        }
        None
    }
}
