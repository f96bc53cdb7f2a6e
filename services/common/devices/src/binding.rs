//! What Kubernetes writes when it binds a pod with claims, for those who play its part.

use std::sync::Arc;

use tenon_model::{Allocation, Cluster, Key, NodeTerm, Operator, Pod, Requirement, ResourceClaim};

use crate::demand::{Demand, lacking};
use crate::{Allocator, Published, allocation_of};

/// Allocates a pod's claims on a node. Returns the pod with the claims that were made for it, and all its claims.
/// `None` if the node cannot have it.
pub fn allocate(cluster: &Cluster, pod: &Pod, node: &Key) -> Option<(Pod, Vec<ResourceClaim>)> {
    let (published, mut allocator) = (Published::for_node(cluster, node), Allocator::new(cluster));
    let (names, claims): (Vec<_>, Vec<_>) = lacking(cluster, pod).into_iter().unzip();
    let (stock, demand) = (allocator.stock(published.on(node), []), allocator.demand(Demand(claims.clone())).ok()?);
    let allocations = allocator.allocate(stock, demand, published.on(node))?;

    let (mut pod, mut all) = (pod.clone(), Vec::<ResourceClaim>::new());
    let labels = &cluster.nodes.get(node)?.labels;
    for claim in pod.claim_keys().filter_map(|key| cluster.resource_claims.get(&key)) {
        let Some(Allocation { node_terms, .. }) = allocation_of(cluster, claim) else { continue };
        (node_terms.is_empty() || node_terms.iter().any(|term| term.matches(node, labels))).then_some(())?;
        all.push(ResourceClaim::clone(claim));
    }
    let here =
        NodeTerm { labels: Vec::new(), fields: vec![Requirement::new("metadata.name", Operator::In, [&**node])] };
    for ((name, claim), devices) in names.into_iter().zip(claims).zip(allocations) {
        if claim.resource.is_some() && devices.is_empty() {
            continue;
        }
        let key = claim.shared.or_else(|| {
            let own = format!("{}-{name}", pod.key.split_once('/')?.1);
            pod.made_claims.entry(name.to_owned()).or_insert(own);
            pod.made_claim(name)
        })?;
        match all.iter_mut().find(|it| it.key == key).and_then(|it| it.allocation.as_mut()) {
            Some(allocation) => allocation.devices.extend(devices),
            None => {
                let allocation = Some(Allocation { devices, node_terms: vec![here.clone()] });
                all.push(ResourceClaim { key, spec: Arc::clone(&claim.spec), allocation, ..ResourceClaim::default() });
            }
        }
    }
    for claim in &mut all {
        claim.reserved_for.retain(|it| it.key != pod.key);
        claim.reserved_for.push(pod.reference());
    }
    let is_whole = all.iter().filter(|it| pod.made_claim(Pod::EXTENDED_CLAIM).as_ref() != Some(&it.key)).count()
        >= pod.shape.resource_claims.len();
    is_whole.then_some((pod, all))
}
