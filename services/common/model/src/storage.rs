use std::collections::BTreeMap;

use crate::{Cluster, Key, NodeTerm, Pod};

/// How many volumes can attach to one node, by CSI driver. A driver that is absent has no known limit.
pub type AttachLimits = BTreeMap<String, u32>;

/// A PersistentVolumeClaim.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VolumeClaim {
    pub key: Key,
    pub storage_class: Option<Key>,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<Key>,
    /// The node for which a volume is being provisioned.
    pub selected_node: Option<Key>,
    pub deleting: bool,
    pub lost: bool,
    /// Its access mode is `ReadWriteOncePod`.
    pub single_pod: bool,
    /// Its access modes let several nodes mount it at once.
    pub many_nodes: bool,
}

/// A PersistentVolume.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Volume {
    pub name: Key,
    /// The CSI driver, also for in-tree volumes that have migrated to one.
    pub driver: Option<String>,
    /// Alternatives; none means any node. Zone and region labels on the volume are folded in.
    pub node_affinity: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StorageClass {
    pub name: Key,
    /// The provisioner, by its CSI name.
    pub driver: String,
    pub wait_for_first_consumer: bool,
    /// Alternatives; none means any node.
    pub allowed_topologies: Vec<NodeTerm>,
}

impl StorageClass {
    /// Whether its volumes are made by something else, such as an agent on each node.
    pub fn has_no_provisioner(&self) -> bool {
        self.driver == "kubernetes.io/no-provisioner"
    }
}

/// Where a claim's volume is or can be made.
#[derive(Debug, Clone, Copy, Default)]
pub struct VolumeSource<'a> {
    /// Alternatives; none means any node.
    pub terms: &'a [NodeTerm],
    pub driver: Option<&'a str>,
    /// No node that there is has a volume for it, or kube-scheduler would have bound it. A new one may bring one.
    pub needs_new_node: bool,
}

impl Cluster {
    /// For a pod that has a node, that of its successor's claim. The error goes on from the claim's name.
    pub fn volume_source(&self, pod: &Pod, claim: &VolumeClaim) -> Result<VolumeSource<'_>, String> {
        let class = claim.storage_class.as_ref().map(|name| (name, self.storage_classes.get(name)));
        let is_made_anew = pod.node_name.is_some()
            && pod.ephemeral_claims.contains(&claim.key)
            && class.is_some_and(|(_, class)| {
                class.is_none_or(|it| it.wait_for_first_consumer && !it.has_no_provisioner())
            });
        if let Some(name) = claim.volume.as_ref().filter(|_| !is_made_anew) {
            let volume =
                self.volumes.get(name).ok_or_else(|| format!("is bound to volume {name}, which does not exist"))?;
            return Ok(VolumeSource {
                terms: &volume.node_affinity,
                driver: volume.driver.as_deref(),
                needs_new_node: false,
            });
        }
        match class.ok_or("is unbound and has no storage class")? {
            (name, None) => Err(format!("names storage class {name}, which does not exist")),
            (name, Some(class)) if !class.wait_for_first_consumer => {
                Err(format!("is not bound yet, and storage class {name} binds without waiting for a node"))
            }
            (_, Some(class)) => Ok(VolumeSource {
                terms: &class.allowed_topologies,
                driver: Some(&*class.driver).filter(|_| !class.has_no_provisioner()),
                needs_new_node: class.has_no_provisioner(),
            }),
        }
    }
}

/// A VolumeAttachment of a PersistentVolume.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attachment {
    pub name: Key,
    pub node: Key,
    /// `None` for an inline volume.
    pub volume: Option<Key>,
}

/// The attach limits of a node (its CSINode) or those last seen on an instance type, under that one's name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NamedAttachLimits {
    pub name: Key,
    pub limits: AttachLimits,
}
