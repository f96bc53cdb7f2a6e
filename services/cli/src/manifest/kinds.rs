//! The kinds that bear on a plan.

use super::Document;

pub(crate) struct KnownKind {
    pub(crate) group: &'static str,
    pub(crate) version: &'static str,
    pub(crate) kind: &'static str,
}

const fn kind(group: &'static str, version: &'static str, kind: &'static str) -> KnownKind {
    KnownKind { group, version, kind }
}

pub(crate) const DEVICES: &str = "resource.k8s.io";

/// What a plan reads and a snapshot saves. Each has an entry in `fields.yaml`. Nodes come before pods, so that a
/// snapshot never shows a node as emptier than it was.
pub(crate) const PLANNED: [KnownKind; 31] = [
    kind("karpenter.sh", "v1", "NodePool"),
    kind("karpenter.sh", "v1", "NodeClaim"),
    kind("karpenter.sh", "v1alpha1", "NodeOverlay"),
    kind("autoscaling.x-k8s.io", "v1beta1", "CapacityBuffer"),
    kind("autoscaling.x-k8s.io", "v1", "ProvisioningRequest"),
    kind("tenon.dev", "v1alpha1", "Commitment"),
    kind("argoproj.io", "v1alpha1", "Rollout"),
    kind("autoscaling", "v2", "HorizontalPodAutoscaler"),
    kind("", "v1", "Node"),
    kind("", "v1", "Namespace"),
    kind("", "v1", "LimitRange"),
    kind("", "v1", "PersistentVolume"),
    kind("", "v1", "PersistentVolumeClaim"),
    kind("", "v1", "PodTemplate"),
    kind("", "v1", "ReplicationController"),
    kind("", "v1", "Service"),
    kind("apps", "v1", "DaemonSet"),
    kind("apps", "v1", "Deployment"),
    kind("apps", "v1", "ReplicaSet"),
    kind("apps", "v1", "StatefulSet"),
    kind("batch", "v1", "Job"),
    kind("node.k8s.io", "v1", "RuntimeClass"),
    kind("policy", "v1", "PodDisruptionBudget"),
    kind(DEVICES, "v1", "DeviceClass"),
    kind(DEVICES, "v1", "ResourceSlice"),
    kind(DEVICES, "v1", "ResourceClaim"),
    kind(DEVICES, "v1", "ResourceClaimTemplate"),
    kind("scheduling.k8s.io", "v1", "PriorityClass"),
    kind("storage.k8s.io", "v1", "CSINode"),
    kind("storage.k8s.io", "v1", "StorageClass"),
    kind("", "v1", "Pod"),
];

pub(crate) const KWOK_CLASS: KnownKind = kind("karpenter.kwok.sh", "v1alpha1", "KWOKNodeClass");
pub(crate) const EC2_CLASS: KnownKind = kind("karpenter.k8s.aws", "v1", "EC2NodeClass");
pub(crate) const AKS_CLASS: KnownKind = kind("karpenter.azure.com", "v1beta1", "AKSNodeClass");
pub(crate) const NODE_CLASSES: [KnownKind; 3] = [KWOK_CLASS, EC2_CLASS, AKS_CLASS];

impl KnownKind {
    pub(crate) fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// A cluster that has never had an autoscaler, or is older than 1.34, lacks these.
    pub(crate) fn may_be_absent(&self) -> bool {
        self.group == DEVICES || (self.group.contains('.') && !self.group.ends_with(".k8s.io"))
    }

    /// A plan can do without these, so nobody needs the right to list them.
    pub(crate) fn is_optional(&self) -> bool {
        ["Commitment", "Rollout", "HorizontalPodAutoscaler", "ProvisioningRequest", "Service"].contains(&self.kind)
            || self.kind.ends_with("NodeClass")
            || self.group == DEVICES
    }

    /// In any version. Other projects have a NodePool or a Job too, in groups of their own.
    pub(crate) fn matches(&self, document: &Document) -> bool {
        let is_ours = |group| group == self.group || (group == "extensions" && self.group == "apps");
        document.kind() == self.kind && document.api_version().is_none_or(|(group, _)| is_ours(group))
    }
}
