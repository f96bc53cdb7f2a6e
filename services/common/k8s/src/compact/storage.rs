//! Volumes, their claims and classes, and attach limits.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use tenon_model::{self as model, Kind, NodeTerm, Object, Operator, Requirement, keys};

use super::fields::{self, annotation, choice, list, text};
use super::{Compact, Invalid};

/// An in-tree plugin, the CSI driver that has taken over from it, and whether a volume uses it.
type Migration = (&'static str, &'static str, fn(&PersistentVolumeSpec) -> bool);

const MIGRATIONS: [Migration; 7] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com", |spec| spec.aws_elastic_block_store.is_some()),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com", |spec| spec.azure_disk.is_some()),
    ("kubernetes.io/azure-file", "file.csi.azure.com", |spec| spec.azure_file.is_some()),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org", |spec| spec.cinder.is_some()),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", |spec| spec.gce_persistent_disk.is_some()),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com", |spec| spec.portworx_volume.is_some()),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com", |spec| spec.vsphere_volume.is_some()),
];

impl Compact for PersistentVolumeClaim {
    const KIND: Kind = Kind::VolumeClaim;

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, spec) = (&self.metadata, self.spec.as_ref());
        let class = annotation(meta, "volume.beta.kubernetes.io/storage-class")
            .or_else(|| spec?.storage_class_name.as_deref())
            .filter(|class| !class.is_empty());
        Ok(Object::VolumeClaim(Arc::new(model::VolumeClaim {
            key: fields::namespaced_key(meta)?,
            storage_class: class.map(Into::into),
            volume: spec.and_then(|spec| text(&spec.volume_name)).map(Into::into),
            selected_node: annotation(meta, "volume.kubernetes.io/selected-node").map(Into::into),
            deleting: meta.deletion_timestamp.is_some(),
            lost: self.status.as_ref().and_then(|status| text(&status.phase)) == Some("Lost"),
            many_nodes: spec.is_some_and(|spec| list(&spec.access_modes).iter().any(|mode| mode.ends_with("Many"))),
            single_pod: spec.is_some_and(|spec| list(&spec.access_modes).iter().any(|mode| mode == "ReadWriteOncePod")),
        })))
    }
}

impl Compact for PersistentVolume {
    const KIND: Kind = Kind::Volume;

    fn compact(&self) -> Result<Object, Invalid> {
        let spec = self.spec.as_ref().ok_or_else(|| Invalid::new("spec", "is missing"))?;
        let migrated = || MIGRATIONS.iter().find(|(_, _, uses)| uses(spec)).map(|(_, driver, _)| (*driver).to_owned());
        let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let mut node_affinity = fields::node_terms("spec.nodeAffinity.required", required)?;

        // Older volumes say where they are with labels, joining several zones with two underscores.
        let places: Vec<_> = (self.metadata.labels.iter().flatten())
            .map(|(key, value)| (keys::normalize(key), value))
            .filter(|(key, value)| [keys::ZONE, keys::REGION].contains(key) && !value.is_empty())
            .map(|(key, value)| Requirement::new(key, Operator::In, value.split("__")))
            .collect();
        for term in node_affinity.iter_mut().filter(|term| **term != NodeTerm::default()) {
            term.labels.extend(places.iter().cloned());
        }
        if node_affinity.is_empty() && !places.is_empty() {
            node_affinity.push(NodeTerm { labels: places, fields: vec![] });
        }
        Ok(Object::Volume(Arc::new(model::Volume {
            name: fields::name(&self.metadata)?.into(),
            driver: spec.csi.as_ref().map(|csi| csi.driver.clone()).or_else(migrated),
            node_affinity,
        })))
    }
}

impl Compact for StorageClass {
    const KIND: Kind = Kind::StorageClass;

    fn compact(&self) -> Result<Object, Invalid> {
        let migration = MIGRATIONS.iter().find(|(plugin, _, _)| *plugin == self.provisioner);
        let modes = [("Immediate", false), ("WaitForFirstConsumer", true)];
        let allowed_topologies = list(&self.allowed_topologies).iter().map(|term| NodeTerm {
            labels: (list(&term.match_label_expressions).iter())
                .map(|expression| Requirement::new(&expression.key, Operator::In, &expression.values))
                .collect(),
            fields: vec![],
        });
        Ok(Object::StorageClass(Arc::new(model::StorageClass {
            name: fields::name(&self.metadata)?.into(),
            driver: migration.map_or(self.provisioner.as_str(), |(_, driver, _)| driver).to_owned(),
            wait_for_first_consumer: choice("volumeBindingMode", text(&self.volume_binding_mode), &modes)?,
            allowed_topologies: allowed_topologies.collect(),
        })))
    }
}

impl Compact for VolumeAttachment {
    const KIND: Kind = Kind::Attachment;

    fn compact(&self) -> Result<Object, Invalid> {
        Ok(Object::Attachment(Arc::new(model::Attachment {
            name: fields::name(&self.metadata)?.into(),
            node: self.spec.node_name.as_str().into(),
            volume: text(&self.spec.source.persistent_volume_name).map(Into::into),
        })))
    }
}

impl Compact for CSINode {
    const KIND: Kind = Kind::CsiNode;

    fn compact(&self) -> Result<Object, Invalid> {
        let limits = self.spec.drivers.iter().filter_map(|driver| {
            Some((driver.name.clone(), driver.allocatable.as_ref()?.count?.try_into().unwrap_or(0)))
        });
        let name = fields::name(&self.metadata)?.into();
        Ok(Object::CsiNode(Arc::new(model::NamedAttachLimits { name, limits: limits.collect() })))
    }
}
