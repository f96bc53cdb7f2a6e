//! Which change wakes what. Events only make things faster: whatever is unfinished also has a timer.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::conditions::READY;
use tenon_model::{DoNotDisrupt, Key, Node, NodeClaim, Object, Pod};

use super::Leader;
use crate::disruption::Record;
use crate::mirror::{Change, State, Subscription};

pub fn subscribe(leader: &Arc<Leader>) -> Subscription {
    let weak = Arc::downgrade(leader);
    leader.mirror.subscribe(move |state, change| {
        if let Some(leader) = weak.upgrade() {
            route(&leader, state, change);
        }
    })
}

pub fn wake_all(leader: &Leader) {
    let state = leader.mirror.read();
    state.cluster.node_classes.keys().for_each(|key| leader.class_actors.wake(key));
    state.cluster.pools.keys().for_each(|name| leader.pool_actors.wake(name));
    state.cluster.buffers.keys().for_each(|key| leader.buffer_actors.wake(key));
    state.cluster.claims.values().for_each(|claim| wake_claim(leader, claim));
    state.cluster.nodes.values().for_each(|node| wake_node(leader, &state, node));
    let released = state.cluster.pods.values().filter(|pod| pod.shape.released.is_some());
    released.for_each(|pod| leader.released_actors.wake(&pod.key));
    state.cluster.pods.values().for_each(|pod| report_annotation(leader, pod));
    review(leader, &state);
}

/// Which overlays conflict depends on all of them, and on the pools.
fn review(leader: &Leader, state: &State) {
    if state.cluster.overlays.is_empty() { leader.work.provision_soon() } else { leader.work.review() }
}

fn route(leader: &Leader, state: &State, change: &Change) {
    leader.work.note_change();
    match (&change.old, &change.new) {
        (Some(Object::Pod(old)), Some(Object::Pod(new))) => pod_changed(leader, state, Some(old), new),
        (Some(Object::Pod(pod)), None) => wake_host(leader, state, pod),
        (None, Some(Object::Pod(pod))) => pod_changed(leader, state, None, pod),

        (old, Some(Object::NodeClaim(claim))) => {
            if let Some(Object::NodeClaim(old)) = old {
                wake_claim(leader, old);
            }
            wake_claim(leader, claim);
            claim.pool().into_iter().for_each(|pool| leader.pool_actors.wake(&pool.into()));
            let was_leaving = matches!(old, Some(Object::NodeClaim(old)) if old.is_leaving());
            if claim.is_leaving() != was_leaving {
                leader.work.provision_soon();
            }
        }
        (Some(Object::NodeClaim(claim)), None) => {
            wake_claim(leader, claim);
            claim.pool().into_iter().for_each(|pool| leader.pool_actors.wake(&pool.into()));
            if state.cluster.node_classes.get(&claim.spec.node_class.key()).is_some_and(|class| class.deleted.is_some())
            {
                leader.class_actors.wake(&claim.spec.node_class.key());
            }
            state.moves().for_each(|id| leader.move_actors.wake(id));
            leader.work.provision_soon();
        }

        (_, Some(Object::Node(node))) | (Some(Object::Node(node)), None) => wake_node(leader, state, node),
        (Some(Object::Attachment(attachment)), None) => wake_machine(leader, state, &attachment.node),

        (old, Some(Object::NodePool(pool))) => {
            leader.pool_actors.wake(&pool.name);
            let gist = |pool: &tenon_model::NodePool| (pool.generation, pool.status.conditions.is_true(READY));
            if !matches!(old, Some(Object::NodePool(old)) if gist(old) == gist(pool)) {
                state.cluster.claims_of(&pool.name).for_each(|claim| leader.claim_actors.wake(&claim.name));
                review(leader, state);
            }
        }
        (Some(Object::NodePool(pool)), None) => {
            leader.pool_actors.wake(&pool.name);
            review(leader, state);
        }
        (_, Some(Object::NodeOverlay(_))) | (Some(Object::NodeOverlay(_)), None) => {
            leader.overlay_actors.wake(&change.key);
            review(leader, state);
        }
        (_, Some(Object::Buffer(_))) | (Some(Object::Buffer(_)), None) => leader.buffer_actors.wake(&change.key),
        (_, Some(Object::NodeClass(class))) | (Some(Object::NodeClass(class)), None) => {
            leader.class_actors.wake(&change.key);
            let users = state.cluster.pools.values().filter(|pool| pool.spec.node_class == class.reference);
            users.for_each(|pool| leader.pool_actors.wake(&pool.name));
        }
        (_, Some(Object::Pdb(pdb))) if pdb.disruptions_allowed > 0 || pdb.is_met => {
            state
                .cluster
                .claims
                .values()
                .filter(|claim| claim.is_leaving())
                .for_each(|claim| wake_claim(leader, claim));
        }
        (Some(Object::Closure(_) | Object::Backoff(_)), None) => leader.work.provision_soon(),
        _ => {}
    }
}

fn pod_changed(leader: &Leader, state: &State, old: Option<&Pod>, new: &Pod) {
    // The engine plans for the replicas of a pending pod without waiting for kube-scheduler to try each.
    let old = old.filter(|old| old.uid == new.uid);
    let pending = state.pending_like(&new.shape);
    let joins = new.is_waiting() && pending > 0 && !old.is_some_and(Pod::is_waiting);
    let refused = new.is_pending() && !old.is_some_and(Pod::is_pending);
    if joins || (refused && (pending == 1 || !new.volume_claims.is_empty())) {
        leader.work.batch_pod();
    } else if refused {
        leader.work.prolong_batch();
    }
    if new.ready && !old.is_some_and(|old| old.ready) && state.moves().next().is_some() {
        leader.evacuation.wake();
    }
    if old.is_none_or(|old| old.shape.do_not_disrupt != new.shape.do_not_disrupt) {
        report_annotation(leader, new);
    }
    if new.shape.released.is_some() {
        leader.released_actors.wake(&new.key);
    }
    wake_host(leader, state, new);
}

fn report_annotation(leader: &Leader, pod: &Pod) {
    if pod.shape.do_not_disrupt == DoNotDisrupt::Unreadable
        && let Some(why) = pod.annotated_hold(Timestamp::now())
    {
        leader.events.warning(&pod.reference(), "InvalidDoNotDisrupt", &why);
    }
}

/// Pods matter to a node's own steps only while it is drained.
fn wake_host(leader: &Leader, state: &State, pod: &Pod) {
    pod.node_name.iter().for_each(|node| wake_machine(leader, state, node));
}

fn wake_machine(leader: &Leader, state: &State, node: &Key) {
    match state.claim_on(node) {
        Some(claim) if claim.is_leaving() => wake_claim(leader, &claim),
        None if state.node(node).is_some_and(|node| node.deleted.is_some()) => leader.node_actors.wake(node),
        _ => {}
    }
}

fn wake_claim(leader: &Leader, claim: &NodeClaim) {
    leader.claim_actors.wake(&claim.name);
    if let Some(record) = Record::on(claim) {
        leader.move_actors.wake(&record.id);
    }
}

fn wake_node(leader: &Leader, state: &State, node: &Node) {
    if node.is_steered() {
        leader.steering.wake();
    }
    match state.claim_with(&node.provider_id) {
        Some(claim) => leader.claim_actors.wake(&claim.name),
        None if node.deleted.is_some() => leader.node_actors.wake(&node.name),
        None => {}
    }
}
