//! What a pod's volumes ask of its node.

use rustc_hash::FxHashMap;
use tenon_model::{
    AttachLimits, Cause, Cluster, NodeTerm, Operator, Pod, Requirement, VolumeClaim, VolumeSource, cause, keys,
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct VolumeNeeds<'a> {
    /// The node must match one term of each list.
    pub topology: Vec<&'a [NodeTerm]>,
    /// A node for which one of the volumes is being provisioned.
    pub node: Option<&'a str>,
    /// The driver of each volume.
    pub drivers: Vec<&'a str>,
    pub shared: Vec<SharedClaim<'a>>,
    /// The claims that attach to one node, and that other pods of its node mount too.
    pub tied: Vec<&'a str>,
    pub needs_new_node: bool,
}

/// A claim that several pods mount. It attaches to a node once.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SharedClaim<'a> {
    pub key: &'a str,
    pub driver: &'a str,
    /// The first pod to be bound decides the volume's zone.
    pub unbound: bool,
}

impl VolumeNeeds<'_> {
    pub fn clauses(&self) -> impl Iterator<Item = Vec<NodeTerm>> {
        let named = |name| NodeTerm {
            labels: Vec::new(),
            fields: vec![Requirement::new("metadata.name", Operator::In, [name])],
        };
        self.topology.iter().map(|terms| terms.to_vec()).chain(self.node.map(|name| vec![named(name)]))
    }
}

pub(crate) struct Volumes<'a> {
    cluster: &'a Cluster,
    /// The pods that mount each claim, the bound ones first.
    users: FxHashMap<&'a str, Vec<&'a Pod>>,
}

impl<'a> Volumes<'a> {
    pub fn new(cluster: &'a Cluster, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut users = FxHashMap::<_, Vec<&Pod>>::default();
        for pod in pods {
            pod.volume_claims.iter().for_each(|claim| users.entry(&**claim).or_default().push(pod));
        }
        for pods in users.values_mut() {
            pods.dedup_by_key(|pod| &pod.key);
            pods.sort_by_key(|pod| pod.node_name.is_none());
        }
        Self { cluster, users }
    }

    /// Also says why no node can run the pod, if one of its claims is the cause.
    pub fn needs(&self, pod: &'a Pod) -> (VolumeNeeds<'a>, Option<Cause>) {
        let (mut needs, mut obstacle) = (VolumeNeeds::default(), None);
        for (index, key) in pod.volume_claims.iter().enumerate() {
            if pod.volume_claims[..index].contains(key) {
                continue;
            }
            let claim = self.cluster.volume_claims.get(key).ok_or_else(|| "does not exist".to_owned());
            if let Err(fault) = claim.and_then(|claim| self.add(pod, claim, &mut needs)) {
                obstacle.get_or_insert_with(|| {
                    cause!(VolumeUnusable, "its PersistentVolumeClaim {key} {fault}", claim = key)
                });
            }
        }
        (needs, obstacle)
    }

    fn add(&self, pod: &Pod, claim: &'a VolumeClaim, needs: &mut VolumeNeeds<'a>) -> Result<(), String> {
        let VolumeSource { terms, driver, needs_new_node } = self.cluster.volume_source(pod, claim)?;
        needs.needs_new_node |= needs_new_node;
        if !terms.is_empty() && !needs.topology.contains(&terms) {
            needs.topology.push(terms);
        }
        if claim.volume.is_none() {
            needs.node =
                claim.selected_node.as_deref().filter(|node| self.cluster.nodes.contains_key(*node)).or(needs.node);
        }
        needs.drivers.extend(driver);
        let users = self.users.get(&*claim.key).map_or(&[][..], Vec::as_slice);
        if let Some(driver) = driver.filter(|_| users.len() > 1 && !claim.single_pod) {
            needs.shared.push(SharedClaim { key: &claim.key, driver, unbound: claim.volume.is_none() });
        }
        let mut bound = users.iter().filter_map(|user| user.node_name.as_ref());
        if !claim.many_nodes && bound.clone().count() > 1 && bound.all(|node| Some(node) == pod.node_name.as_ref()) {
            needs.tied.push(&claim.key);
        }
        match users.first() {
            _ if claim.deleting => Err("is being deleted".to_owned()),
            _ if claim.lost => Err("has lost its volume".to_owned()),
            Some(first) if claim.single_pod && first.key != pod.key => {
                Err(format!("is ReadWriteOncePod and pod {} uses it", first.key))
            }
            _ => Ok(()),
        }
    }
}

/// The attach limits that nodes report, by instance type.
pub(crate) struct SeenLimits<'a> {
    cluster: &'a Cluster,
    live: FxHashMap<&'a str, AttachLimits>,
}

impl<'a> SeenLimits<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut live = FxHashMap::<_, AttachLimits>::default();
        for (name, reported) in &cluster.csi_nodes {
            let Some(kind) = cluster.nodes.get(name).and_then(|node| node.labels.get(keys::INSTANCE_TYPE)) else {
                continue;
            };
            for (driver, limit) in &reported.limits {
                let least = live.entry(kind.as_str()).or_default().entry(driver.clone()).or_insert(*limit);
                *least = (*least).min(*limit);
            }
        }
        Self { cluster, live }
    }

    /// The sources for a type, the most trusted first.
    pub fn of<'s>(&'s self, kind: &str, declared: Option<&'s AttachLimits>) -> [Option<&'s AttachLimits>; 3] {
        [declared, self.cluster.learnt_limits.get(kind).map(|learnt| &learnt.limits), self.live.get(kind)]
    }
}
