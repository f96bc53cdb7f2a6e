//! The core's writes, as the JSON that Kubernetes takes.

use serde_json::{Map, Value, json};
use tenon_core::effect::{Changes, Metadata, NodePatch, Patch};
use tenon_model::{ClaimStatus, Conditions, NodeClaim, Object, PoolStatus, Released, Taint, duration, keys};

/// `pool` is the UID of its owner.
pub fn claim(claim: &NodeClaim, pool: &str) -> Value {
    let (spec, class) = (&claim.spec, &claim.spec.node_class);
    let requirements = spec.requirements.iter().map(|it| {
        let values = Some(&it.values).filter(|values| !values.is_empty());
        json!({"key": it.key, "operator": it.operator.to_string(), "values": values, "minValues": it.min_values})
    });
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": claim.name,
            "labels": claim.labels,
            "annotations": claim.annotations,
            "finalizers": claim.finalizers,
            "ownerReferences": [owner("NodePool", claim.pool().unwrap_or_default(), pool)],
        },
        "spec": {
            "nodeClassRef": {"group": class.group, "kind": class.kind, "name": class.name},
            "requirements": requirements.collect::<Vec<_>>(),
            "resources": {"requests": claim.requests.quantities()},
            "taints": (!spec.taints.is_empty()).then(|| taints(&spec.taints)),
            "startupTaints": (!spec.startup_taints.is_empty()).then(|| taints(&spec.startup_taints)),
            "expireAfter": spec.expire_after.map_or("Never".into(), duration::format),
            "terminationGracePeriod": spec.termination_grace_period.map(duration::format),
        },
    })
}

/// A merge patch; a strategic one for Kubernetes' own kinds.
pub fn patch(object: &Object, patch: &Patch) -> Value {
    match patch {
        Patch::Metadata(Metadata { labels, annotations, finalizers }) => {
            let mut patch = metadata(labels, annotations);
            finalizers.iter().for_each(|all| patch["metadata"]["finalizers"] = json!(all));
            patch
        }
        Patch::Node(patch) => node(patch),
        Patch::ClaimStatus(new) => json!({"status": claim_status(object, new)}),
        Patch::PoolStatus(new) => json!({"status": pool_status(object, new)}),
        Patch::Status { conditions: all, fields } => {
            let mut patch = json!({"status": fields});
            patch["status"]["conditions"] = conditions(all);
            patch
        }
        Patch::Nominate(node) => json!({"status": {"nominatedNodeName": node}}),
        Patch::ScaleInCost(cost) => {
            let cost = cost.map(|cost| cost.to_string());
            json!({"metadata": {"annotations": {keys::DELETION_COST: cost, keys::SCALE_IN_COST: cost}}})
        }
        Patch::Release { released: Released { replica_set, since, until, serving }, owner } => {
            let serving = serving.map_or_else(String::new, |serving| format!(" {serving}"));
            json!({"metadata": {
                "labels": {keys::TEMPLATE_HASH: Value::Null},
                "annotations": {keys::RELEASED: format!("{replica_set} {since} {until}{serving}")},
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": owner, "controller": false}],
            }})
        }
        Patch::GiveBack { template_hash } => json!({"metadata": {
            "labels": {keys::TEMPLATE_HASH: template_hash},
            "annotations": {keys::RELEASED: Value::Null},
        }}),
    }
}

pub fn conditions(all: &Conditions) -> Value {
    let each = all.0.iter().map(|condition| {
        json!({
            "type": condition.kind,
            "status": format!("{:?}", condition.status),
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": condition.since,
            "observedGeneration": condition.observed_generation,
        })
    });
    each.collect()
}

fn metadata(labels: &Changes, annotations: &Changes) -> Value {
    let parts = [("labels", labels), ("annotations", annotations)].into_iter().filter(|(_, it)| !it.is_empty());
    json!({"metadata": parts.map(|(name, changes)| (name.to_owned(), json!(changes))).collect::<Map<_, _>>()})
}

fn node(edit: &NodePatch) -> Value {
    let mut patch = metadata(&edit.labels, &edit.annotations);
    if let Some(present) = edit.finalizer {
        let field = if present { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
        patch["metadata"][field] = json!([keys::FINALIZER]);
    }
    if let Some((name, uid)) = &edit.owner {
        patch["metadata"]["ownerReferences"] = json!([owner("NodeClaim", name, uid)]);
    }
    edit.taints.iter().for_each(|all| patch["spec"]["taints"] = taints(all));
    edit.cordoned.iter().for_each(|cordoned| patch["spec"]["unschedulable"] = json!(cordoned.then_some(true)));
    patch
}

/// What is unchanged is left out, so that another writer's spelling of it stays.
fn claim_status(object: &Object, new: &ClaimStatus) -> Value {
    let fields = |status: &ClaimStatus| {
        let text = |text: &String| json!(Some(text).filter(|it| !it.is_empty()));
        [
            ("providerID", text(&status.provider_id)),
            ("nodeName", text(&status.node_name)),
            ("imageID", text(&status.image_id)),
            ("capacity", json!(status.capacity.quantities())),
            ("allocatable", json!(status.allocatable.quantities())),
        ]
    };
    let old =
        if let Object::NodeClaim(claim) = object { fields(&claim.status) } else { fields(&ClaimStatus::default()) };
    let mut status = json!({"conditions": conditions(&new.conditions)});
    fields(new).into_iter().filter(|field| !old.contains(field)).for_each(|(name, value)| status[name] = value);
    new.last_pod_event.iter().for_each(|time| status["lastPodEventTime"] = json!(time));
    status
}

fn pool_status(object: &Object, new: &PoolStatus) -> Value {
    let mut amounts = Map::new();
    // A merge patch keeps a key unless it is given as null.
    if let Object::NodePool(pool) = object {
        amounts.extend(pool.status.resources.iter().map(|(name, _)| (name.to_owned(), Value::Null)));
    }
    amounts.extend(new.resources.quantities().into_iter().map(|(name, amount)| (name, amount.into())));
    json!({
        "conditions": conditions(&new.conditions),
        "resources": amounts,
        "nodes": new.nodes,
        "nodeClassObservedGeneration": new.node_class_observed_generation,
    })
}

fn owner(kind: &str, name: &str, uid: &str) -> Value {
    json!({"apiVersion": "karpenter.sh/v1", "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": true})
}

fn taints(taints: &[Taint]) -> Value {
    let each = taints.iter().map(|taint| {
        let value = Some(&taint.value).filter(|value| !value.is_empty());
        json!({"key": taint.key, "value": value, "effect": taint.effect.to_string()})
    });
    each.collect()
}
