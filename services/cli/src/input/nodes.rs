//! Nodes from dumps that lack NodeClaims, and nodes written by hand.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::bail;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_k8s::compact::Compact;
use tenon_model::conditions::{INITIALIZED, LAUNCHED, READY, REGISTERED};
use tenon_model::{
    Catalogs, ClaimStatus, Cluster, Condition, Conditions, Node, NodeClaim, NodePool, Object, PODS, Status, keys,
};

use crate::manifest::{Document, Notes};
use crate::text::count;

const KUBELET_MAX_PODS: i64 = 110;

/// Fills in what a kubelet would have reported.
pub(super) fn read(document: &Document, catalogs: &Catalogs, notes: &mut Notes) -> anyhow::Result<Object> {
    let Object::Node(node) = document.decode::<core::Node>(notes)?.compact()? else { bail!("it is not a node") };
    let mut node = Arc::unwrap_or_clone(node);
    if !document.is_stored() {
        node.ready |= document.value["status"]["conditions"].is_null();
        node.labels.entry(keys::HOSTNAME.into()).or_insert_with(|| node.name.to_string());
        let name = node.labels.get(keys::INSTANCE_TYPE).filter(|_| node.allocatable.is_empty());
        if let Some(instance_type) = catalogs.values().find_map(|catalog| catalog.instance_type(name?)) {
            (node.capacity, node.allocatable) = (instance_type.capacity.clone(), instance_type.allocatable.clone());
        }
        if !node.allocatable.0.contains_key(PODS) {
            node.allocatable.set(PODS, KUBELET_MAX_PODS);
        }
        if node.capacity.is_empty() {
            node.capacity = node.allocatable.clone();
        }
    }
    Ok(Object::Node(Arc::new(node)))
}

/// A Node that is labelled with a pool in the input, and has no claim, stands for its claim.
pub(super) fn add_missing_claims(cluster: &mut Cluster, notes: &mut Notes) {
    join_claims_by_node_name(cluster);
    let claimed: HashSet<_> = cluster.claims.values().map(|claim| claim.status.provider_id.clone()).collect();
    for node in cluster.nodes.values_mut() {
        let Some(pool) = node.labels.get(keys::NODE_POOL).and_then(|name| cluster.pools.get(name.as_str())) else {
            continue;
        };
        if (node.provider_id.is_empty() || !claimed.contains(&node.provider_id))
            && !cluster.claims.contains_key(&node.name)
        {
            cluster.claims.insert(node.name.clone(), Arc::new(claim_for(Arc::make_mut(node), pool)));
        }
    }

    let is_adrift = |name: &&tenon_model::Key| !cluster.nodes.contains_key(*name);
    let adrift = cluster.pods.values().filter_map(|pod| pod.node_name.as_ref()).filter(is_adrift).count();
    if adrift > 0 {
        notes.add(format!("left out {} on nodes that are not in the input", count(adrift, "pod")));
    }
}

/// The engine pairs them by provider ID, which objects written by hand may lack.
fn join_claims_by_node_name(cluster: &mut Cluster) {
    for claim in cluster.claims.values_mut() {
        if let Some(node) = cluster.nodes.get_mut(claim.status.node_name.as_str())
            && (node.provider_id.is_empty() || !claim.is_launched())
        {
            if node.provider_id.is_empty() && claim.is_launched() {
                Arc::make_mut(node).provider_id.clone_from(&claim.status.provider_id);
            }
            Arc::make_mut(claim).status.provider_id = provider_id(Arc::make_mut(node));
        }
    }
}

fn provider_id(node: &mut Node) -> String {
    if node.provider_id.is_empty() {
        node.provider_id = format!("file://{}", node.name);
    }
    node.provider_id.clone()
}

fn claim_for(node: &mut Node, pool: &NodePool) -> NodeClaim {
    let mut spec = pool.spec.clone();
    let is_booting = node.taints.iter().any(|taint| spec.startup_taints.iter().any(|startup| startup.same_slot(taint)));
    let mut conditions = vec![LAUNCHED, REGISTERED];
    node.labels.insert(keys::REGISTERED.into(), "true".into());
    if node.is_initialized() || (node.ready && !is_booting) {
        conditions.extend([INITIALIZED, READY]);
        node.labels.insert(keys::INITIALIZED.into(), "true".into());
    }
    if node.created == Timestamp::default() {
        // Its age is unknown, not infinite.
        spec.expire_after = None;
    }
    NodeClaim {
        name: node.name.clone(),
        uid: node.name.clone(),
        created: node.created,
        deleted: node.deleted,
        labels: node.labels.clone(),
        spec,
        status: ClaimStatus {
            provider_id: provider_id(node),
            node_name: node.name.to_string(),
            capacity: node.capacity.clone(),
            allocatable: node.allocatable.clone(),
            conditions: true_since(node.created, &conditions),
            ..ClaimStatus::default()
        },
        ..NodeClaim::default()
    }
}

pub(crate) fn true_since(since: Timestamp, kinds: &[&str]) -> Conditions {
    let condition =
        |kind: &&str| Condition { kind: (*kind).into(), status: Status::True, since, ..Condition::default() };
    Conditions(kinds.iter().map(condition).collect())
}
