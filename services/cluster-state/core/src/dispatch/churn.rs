//! Tells the everyday coming and going of pods from the changes that call for a new search for disruptions at once.

use tenon_model::conditions::DRIFTED;
use tenon_model::{Kind, Node, NodePool, Object};

use crate::state::{Change, State};

/// How many pods have come to a node or left one, if the change is no more than that or what follows from it.
pub fn pods_moved(state: &State, change: &Change) -> Option<usize> {
    let host = |it: &Option<Object>| match it {
        Some(Object::Pod(pod)) if pod.is_active() && pod.running && !pod.shape.belongs_to_node() => {
            pod.node_name.clone()
        }
        _ => None,
    };
    let is_everyday = match (&change.old, &change.new) {
        (Some(Object::Pod(old)), Some(Object::Pod(new)))
            if old.shape.released == new.shape.released && old.shape != new.shape =>
        {
            false
        }
        (_, Some(Object::Pod(pod))) if pod.unschedulable && pod.shape.belongs_to_node() => false,
        _ if change.kind == Kind::Pod => {
            let (old, new) = (host(&change.old), host(&change.new));
            let has_emptied = |node: &&_| {
                new.is_none() && !state.is_leaving(node) && !state.pods_on(node).any(|pod| pod.is_reschedulable())
            };
            return old.as_deref().filter(has_emptied).is_none().then_some(usize::from(old != new));
        }
        (Some(Object::NodeClaim(old)), Some(Object::NodeClaim(new))) => {
            let drifts = old.status.conditions.is_true(DRIFTED) != new.status.conditions.is_true(DRIFTED);
            let stays_empty = new.is_initialized() && !old.is_initialized() && state.meant_for(new).is_empty();
            !drifts && !stays_empty && (!old.is_leaving() || new.is_leaving())
        }
        (Some(Object::Node(old)), Some(Object::Node(new))) => {
            let gist = |it: &Node| (it.do_not_disrupt, it.ready, it.cordoned);
            !old.is_initialized() || old.is_steered() || gist(old) == gist(new)
        }
        (Some(Object::NodePool(old)), Some(Object::NodePool(new))) => {
            NodePool { status: new.status.clone(), ..NodePool::clone(old) } == **new
                && old.status.conditions == new.status.conditions
        }
        _ => {
            use Kind::*;
            [Node, NodeClaim, Deployment, ReplicaSet, StatefulSet, Pdb, Turnover, Headroom, ObservedRoom, ResourceClaim]
                .contains(&change.kind)
        }
    };
    is_everyday.then_some(0)
}
