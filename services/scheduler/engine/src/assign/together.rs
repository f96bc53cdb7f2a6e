//! Pods that must share a node, and of which none has one yet. The first may go anywhere, so it must go where there is
//! room for all.

use std::collections::BTreeMap;

use super::Queue;
use super::first_fit::first_fit;
use crate::snapshot::amounts::{add, fits};
use crate::snapshot::groups::Rule;
use crate::state::{Rigor, State};

/// How many of the nodes that have room for a group are tried.
const MOST_TRIED: usize = 8;

/// Places the groups that fit a node whole, and leaves all else in `queues`. Nodes from index `first` on may grow.
pub(super) fn assign_groups(state: &mut State, queues: &mut Vec<Queue>, first: usize) {
    let (mut groups, mut order) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for queue in std::mem::take(queues) {
        let mut roles = state.snapshot.classes[state.snapshot.bare(queue.class)].local.iter();
        match roles.find(|it| it.rule == Rule::Together && it.obeys && it.counted && state.total(it.group) == 0) {
            Some(role) => {
                order.extend((!groups.contains_key(&role.group)).then_some(role.group));
                groups.entry(role.group).or_default().push(queue);
            }
            None => queues.push(queue),
        }
    }
    for group in order.into_iter().filter_map(|group| groups.remove(&group)) {
        if !assign_whole(state, &group, first) {
            queues.extend(group);
        }
    }
}

fn assign_whole(state: &mut State, group: &[Queue], first: usize) -> bool {
    let (snapshot, usable) = (state.snapshot, state.first_usable);
    let mut need = snapshot.dimensions.zero();
    group.iter().for_each(|it| add(&mut need, &snapshot.classes[it.class].requests, it.pods.len() as i64));
    let has_room = |node: &usize| {
        let mut total = need.clone();
        add(&mut total, &state.nodes[*node].load.used, 1);
        state.has_room(*node, &snapshot.classes[snapshot.bare(group[0].class)]) && fits(&total, state.room(*node))
    };
    let roomy = (usable..state.nodes.len()).filter(has_room).take(MOST_TRIED);
    let starts: Vec<_> = roomy.chain([first.max(usable), state.nodes.len()]).collect();
    let assigned = starts.into_iter().any(|start| {
        let (mark, mut left) = (state.mark(), group.to_vec());
        state.first_usable = start;
        first_fit(state, &mut left, first.max(start), Rigor::AnyOrder);
        if !left.is_empty() {
            state.undo(mark);
        }
        left.is_empty()
    });
    state.first_usable = usable;
    assigned
}
