//! What a pod's claims ask of the node that it, or its successor, goes to.

use std::sync::Arc;

use tenon_model::{
    Cause, ClaimedDevices, Cluster, DeviceChoice, DeviceRequest, Key, NodeTerm, Pod, PodClaim, PodRef, PodShape,
    ResourceClaim, cause,
};

use crate::published::allocation_of;

/// The claims that are to be allocated for one pod, in kube-scheduler's order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Demand(pub(crate) Vec<Claim>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub spec: Arc<ClaimedDevices>,
    /// Its key, if several pods use it. The first of them gets the devices for all.
    pub shared: Option<Key>,
    /// The extended resource that it stands for. A node without such devices may have that from a device plugin.
    pub resource: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Needs<'a> {
    pub demand: Demand,
    /// For claims that are allocated already. The node must match one term of each list.
    pub topology: Vec<&'a [NodeTerm]>,
    /// The claims that tie it to the node of other pods.
    pub shared: Vec<&'a str>,
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// That of a pod which does not exist yet. Claims that cannot be found are left out.
    pub fn of_shape(cluster: &Cluster, shape: &PodShape) -> Self {
        Self::unallocated(cluster, &Pod { shape: shape.clone().into(), ..Pod::default() })
    }

    /// For one device that stands for an extended resource.
    pub(crate) fn of_resource(cluster: &Cluster, resource: &str) -> Self {
        Self::of_shape(cluster, &PodShape { requests: [(resource, 1)].into_iter().collect(), ..PodShape::default() })
    }

    /// What a pod is yet to be given where it is.
    pub fn unallocated(cluster: &Cluster, pod: &Pod) -> Self {
        Self(lacking(cluster, pod).into_iter().map(|(_, claim)| claim).collect())
    }

    /// The fewest devices that each of its own requests takes, with the request.
    pub(crate) fn least(&self) -> impl Iterator<Item = (usize, usize, u32)> {
        let own = self.0.iter().enumerate().filter(|(_, claim)| claim.shared.is_none() && claim.resource.is_none());
        own.flat_map(|(claim, it)| {
            let taken = |choice: &DeviceChoice| if choice.admin_access { 0 } else { choice.count.unwrap_or(1) };
            let requests = it.spec.requests.iter().enumerate();
            requests.map(move |(request, it)| (claim, request, it.choices.iter().map(taken).min().unwrap_or(0)))
        })
    }
}

impl<'a> Needs<'a> {
    /// Those of a pod that waits, or of a bound pod's successor. `is_shared` says whether a claim has other users.
    pub fn of(cluster: &'a Cluster, pod: &'a Pod, is_shared: impl Fn(&str) -> bool) -> Result<Self, Cause> {
        if pod.shape.has_unknown_claims {
            return Err(cause!(UnsupportedPod, "it has a resource claim of a kind that Tenon does not know"));
        }
        let mut needs = Self::default();
        for entry in &pod.shape.resource_claims {
            needs.add(cluster, pod, entry, &is_shared).map_err(|fault| {
                let kind = if entry.is_template { "ResourceClaimTemplate" } else { "ResourceClaim" };
                cause!(ResourceClaimUnusable, "its {kind} {claim} {fault}", claim = entry.source)
            })?;
        }
        let own = made(cluster, pod, Pod::EXTENDED_CLAIM).filter(|_| pod.node_name.is_none());
        match own.and_then(|claim| allocation_of(cluster, claim)) {
            Some(allocation) => needs.stay_within(&allocation.node_terms),
            None => needs.demand.0.extend(extended(cluster, &pod.shape)),
        }
        Ok(needs)
    }

    fn add(
        &mut self,
        cluster: &'a Cluster,
        pod: &Pod,
        entry: &'a PodClaim,
        is_shared: impl Fn(&str) -> bool,
    ) -> Result<(), String> {
        let own = existing(cluster, pod, entry);
        let is_renewed = entry.is_template && pod.node_name.is_some();
        if let Some((claim, allocation)) = own.and_then(|claim| Some((claim, allocation_of(cluster, claim)?))) {
            let Some(node) = &pod.node_name else {
                self.stay_within(&allocation.node_terms);
                return Ok(());
            };
            let is_local = |term: &NodeTerm| term.fields.iter().any(|field| field.values == [&**node]);
            if !allocation.devices.is_empty() && !allocation.node_terms.iter().any(is_local) {
                return Err("has devices that several nodes can reach, which Tenon does not plan for".to_owned());
            }
            let leaves = |it: &PodRef| {
                let pod = cluster.pods.get(&it.key).filter(|pod| pod.uid == it.uid && pod.is_active());
                !it.key.is_empty() && pod.is_none_or(|pod| pod.is_reschedulable())
            };
            if !claim.reserved_for.iter().all(leaves) {
                return Err("is also reserved for something that would not move with it".to_owned());
            }
        }
        let source = own.filter(|_| !is_renewed).or_else(|| template(cluster, entry)).ok_or("does not exist")?;
        if source.deleting {
            return Err("is being deleted".to_owned());
        }
        if let Some(field) = &source.spec.unmodelled {
            return Err(format!("sets {field}, which Tenon does not model"));
        }
        let shared = (!entry.is_template && is_shared(&entry.source)).then_some(&entry.source);
        if shared.is_none_or(|key| !self.shared.contains(&&**key)) {
            self.shared.extend(shared.filter(|_| !source.spec.requests.is_empty()).map(|key| &**key));
            self.demand.0.push(Claim { spec: source.spec.clone(), shared: shared.cloned(), resource: None });
        }
        Ok(())
    }

    fn stay_within(&mut self, terms: &'a [NodeTerm]) {
        self.topology.extend((!terms.is_empty()).then_some(terms));
    }
}

/// A pod's claims that are not allocated, each under the name that the pod gives it.
pub(crate) fn lacking<'p>(cluster: &Cluster, pod: &'p Pod) -> Vec<(&'p str, Claim)> {
    let is_allocated = |claim: Option<&ResourceClaim>| claim.is_some_and(|it| allocation_of(cluster, it).is_some());
    let named = pod.shape.resource_claims.iter().filter_map(|entry| {
        let own = existing(cluster, pod, entry);
        let source = own.or_else(|| template(cluster, entry)).filter(|_| !is_allocated(own))?;
        let shared = (!entry.is_template).then(|| source.key.clone());
        Some((entry.name.as_str(), Claim { spec: source.spec.clone(), shared, resource: None }))
    });
    let extended = extended(cluster, &pod.shape).filter(|_| !is_allocated(made(cluster, pod, Pod::EXTENDED_CLAIM)));
    named.chain(extended.map(|claim| (Pod::EXTENDED_CLAIM, claim))).collect()
}

fn made<'a>(cluster: &'a Cluster, pod: &Pod, name: &str) -> Option<&'a ResourceClaim> {
    cluster.resource_claims.get(&pod.made_claim(name)?).map(|claim| &**claim)
}

fn existing<'a>(cluster: &'a Cluster, pod: &Pod, entry: &PodClaim) -> Option<&'a ResourceClaim> {
    if entry.is_template {
        made(cluster, pod, &entry.name)
    } else {
        cluster.resource_claims.get(&entry.source).map(|it| &**it)
    }
}

fn template<'a>(cluster: &'a Cluster, entry: &PodClaim) -> Option<&'a ResourceClaim> {
    cluster.claim_templates.get(&entry.source).filter(|_| entry.is_template).map(|template| &**template)
}

/// The claims that kube-scheduler makes up for extended resources that a class backs.
fn extended<'a>(cluster: &'a Cluster, shape: &'a PodShape) -> impl Iterator<Item = Claim> + 'a {
    shape.requests.iter().filter(|(name, amount)| *amount > 0 && name.contains('/')).filter_map(|(name, amount)| {
        let (class, count) = (cluster.class_backing(name)?.name.clone(), Some(amount.try_into().unwrap_or(u32::MAX)));
        let request =
            DeviceRequest { name: name.to_owned(), choices: vec![DeviceChoice { class, count, ..Default::default() }] };
        let spec = ClaimedDevices { requests: vec![request], ..ClaimedDevices::default() };
        Some(Claim { spec: spec.into(), shared: None, resource: Some(name.to_owned()) })
    })
}
