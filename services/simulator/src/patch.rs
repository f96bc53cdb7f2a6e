//! What each of the core's patches makes of an object.

use std::sync::Arc;

use tenon_core::effect::{Changes, NodePatch, Patch};
use tenon_model::{Labels, Node, Object, Owner, keys};

/// # Panics
/// If the patch is not one for that kind.
pub fn apply(object: &mut Object, patch: &Patch) {
    match (object, patch) {
        (Object::Node(node), Patch::Node(patch)) => apply_to_node(Arc::make_mut(node), patch),
        (Object::NodeClaim(claim), Patch::Metadata(patch)) => {
            let claim = Arc::make_mut(claim);
            merge(&mut claim.labels, &patch.labels);
            merge(&mut claim.annotations, &patch.annotations);
            patch.finalizers.iter().for_each(|all| claim.finalizers.clone_from(all));
        }
        (Object::NodeClaim(claim), Patch::ClaimStatus(status)) => Arc::make_mut(claim).status.clone_from(status),
        (Object::NodePool(pool), Patch::Metadata(patch)) => {
            merge(&mut Arc::make_mut(pool).settings, &patch.annotations)
        }
        (Object::NodePool(pool), Patch::PoolStatus(status)) => Arc::make_mut(pool).status.clone_from(status),
        (Object::NodeClass(class), Patch::Metadata(patch)) => {
            patch.finalizers.iter().for_each(|all| Arc::make_mut(class).finalizers.clone_from(all));
        }
        (Object::NodeClass(class), Patch::Status { conditions, .. }) => {
            Arc::make_mut(class).conditions.clone_from(conditions)
        }
        (Object::Pod(pod), Patch::Nominate(node)) => Arc::make_mut(pod).nominated_node_name = Some(node.clone()),
        (Object::Pod(pod), Patch::ScaleInCost(cost)) => Arc::make_mut(pod).scale_in_cost = *cost,
        // The ReplicaSet lets go of the pod, and adopts it again, in the same instant.
        (Object::Pod(pod), Patch::Release { released, .. }) => {
            let shape = Arc::make_mut(&mut Arc::make_mut(pod).shape);
            shape.labels.remove(keys::TEMPLATE_HASH);
            (shape.owner, shape.released) = (None, Some(released.clone()));
        }
        (Object::Pod(pod), Patch::GiveBack { template_hash }) => {
            let shape = Arc::make_mut(&mut Arc::make_mut(pod).shape);
            shape.labels.insert(keys::TEMPLATE_HASH.into(), template_hash.clone());
            if let Some(released) = shape.released.take() {
                shape.owner = Some(Owner { kind: "ReplicaSet".into(), name: released.replica_set });
            }
        }
        (object, patch) => panic!("{patch:?} is not modelled for a {}", object.kind()),
    }
}

fn apply_to_node(node: &mut Node, patch: &NodePatch) {
    merge(&mut node.labels, &patch.labels);
    patch
        .finalizer
        .iter()
        .for_each(|present| node.finalizers = Vec::from_iter(present.then(|| keys::FINALIZER.into())));
    patch.taints.iter().for_each(|all| node.taints.clone_from(all));
    node.cordoned = patch.cordoned.unwrap_or(node.cordoned);
    node.held = patch.annotations.get(keys::STEERING_HOLD).map_or(node.held, Option::is_some);
}

fn merge(labels: &mut Labels, changes: &Changes) {
    for (key, value) in changes {
        match value {
            Some(value) => labels.insert(key.clone(), value.clone()),
            None => labels.remove(key),
        };
    }
}

/// In a few words, for the trace.
pub fn describe(patch: &Patch) -> String {
    match patch {
        Patch::Metadata(it) => {
            let keys =
                it.annotations.iter().map(|(key, value)| format!("{}{key}", if value.is_some() { '+' } else { '-' }));
            keys.chain(it.finalizers.iter().map(|all| format!("finalizers {all:?}"))).collect::<Vec<_>>().join(" ")
        }
        Patch::Node(it) => {
            let taints =
                it.taints.iter().map(|all| format!("taints {:?}", Vec::from_iter(all.iter().map(|it| &it.key))));
            taints.chain(it.cordoned.map(|it| format!("cordoned {it}"))).collect::<Vec<_>>().join(" ")
        }
        Patch::ClaimStatus(it) => it
            .conditions
            .0
            .iter()
            .filter(|it| it.status == tenon_model::Status::True)
            .map(|it| &*it.kind)
            .collect::<Vec<_>>()
            .join(" "),
        Patch::PoolStatus(_) | Patch::Status { .. } => "status".into(),
        Patch::Nominate(node) => format!("nominated to {node}"),
        Patch::ScaleInCost(cost) => format!("deletion cost {cost:?}"),
        Patch::Release { .. } => "released".into(),
        Patch::GiveBack { .. } => "given back".into(),
    }
}
