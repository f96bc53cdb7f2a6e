use std::collections::BTreeMap;

use crate::{Key, NodeTerm};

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
