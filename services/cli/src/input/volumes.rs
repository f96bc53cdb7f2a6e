//! Volume claims: the default StorageClass, and the claims that controllers make from templates.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use tenon_k8s::compact::Compact;
use tenon_model::{self as model, Cluster, Key, Object, VolumeClaim};

use crate::manifest::Notes;

const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
/// The name of a default class that is assumed. No real class can have it.
const ASSUMED_DEFAULT: &str = "(default)";

#[derive(Default)]
pub(super) struct Volumes {
    /// Each class in the input, with when it was made if it is a default.
    classes: BTreeMap<String, Option<Timestamp>>,
}

/// A claim that lacks only its name.
pub(super) struct ClaimTemplate(VolumeClaim);

impl ClaimTemplate {
    /// A claim that exists is reused, with its volume.
    pub(super) fn create(&self, key: Key, cluster: &mut Cluster) {
        cluster.volume_claims.entry(key.clone()).or_insert_with(|| Arc::new(VolumeClaim { key, ..self.0.clone() }));
    }
}

impl Volumes {
    pub(super) fn add_class(&mut self, class: &StorageClass) -> anyhow::Result<Object> {
        let meta = &class.metadata;
        let mut annotations = meta.annotations.iter().flatten();
        let is_default = annotations.any(|(key, value)| DEFAULT_MARKS.contains(&key.as_str()) && value == "true");
        let created = meta.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0);
        self.classes.insert(meta.name.clone().unwrap_or_default(), is_default.then_some(created));
        Ok(class.compact()?)
    }

    pub(super) fn add_claim(
        &self,
        claim: PersistentVolumeClaim,
        cluster: &mut Cluster,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let claim = self.read(claim, cluster, notes)?;
        // Applying a claim's manifest again does not unbind it.
        if claim.volume.is_some() || cluster.volume_claims.get(&claim.key).is_none_or(|old| old.volume.is_none()) {
            cluster.insert(Object::VolumeClaim(Arc::new(claim)));
        }
        Ok(())
    }

    /// The templates of a pod's generic ephemeral volumes, by volume name.
    pub(super) fn ephemeral_claims(
        &self,
        pod: &PodSpec,
        cluster: &mut Cluster,
        notes: &mut Notes,
    ) -> anyhow::Result<Vec<(String, ClaimTemplate)>> {
        let mut templates = Vec::new();
        for volume in pod.volumes.iter().flatten() {
            if let Some(template) = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.clone()) {
                let mut metadata = template.metadata.unwrap_or_default();
                metadata.name = Some(volume.name.clone());
                let claim = PersistentVolumeClaim { metadata, spec: template.spec.into(), status: None };
                templates.push((volume.name.clone(), self.template(claim, cluster, notes)?));
            }
        }
        Ok(templates)
    }

    /// A pod's successor gets a new ephemeral volume, so its class matters even though the claim is bound.
    pub(super) fn assume_ephemeral_classes(&self, cluster: &mut Cluster, notes: &mut Notes) {
        let pods = cluster.pods.values().filter(|pod| self.classes.is_empty() && pod.node_name.is_some());
        for key in pods.flat_map(|pod| pod.ephemeral_claims.clone()).collect::<Vec<_>>() {
            let Some(claim) = cluster.volume_claims.get_mut(&key).map(Arc::make_mut) else { continue };
            assume(claim.storage_class.get_or_insert(ASSUMED_DEFAULT.into()).clone(), cluster, notes);
        }
    }

    pub(super) fn template(
        &self,
        claim: PersistentVolumeClaim,
        cluster: &mut Cluster,
        notes: &mut Notes,
    ) -> anyhow::Result<ClaimTemplate> {
        let mut claim = self.read(claim, cluster, notes)?;
        let class = claim.storage_class.as_ref().and_then(|name| cluster.storage_classes.get(name));
        // Its volumes would exist before their pods were scheduled, in zones that cannot be known now.
        if let Some(class) = class.filter(|class| !class.wait_for_first_consumer) {
            notes.add(format!("StorageClass {} binds at once; new volumes are assumed to suit their pods", class.name));
            let name: Key = format!("{} (new volumes)", class.name).into();
            let twin = model::StorageClass { name: name.clone(), wait_for_first_consumer: true, ..(**class).clone() };
            cluster.insert(Object::StorageClass(Arc::new(twin)));
            claim.storage_class = Some(name);
        }
        Ok(ClaimTemplate(claim))
    }

    fn read(
        &self,
        source: PersistentVolumeClaim,
        cluster: &mut Cluster,
        notes: &mut Notes,
    ) -> anyhow::Result<VolumeClaim> {
        let Object::VolumeClaim(claim) = source.compact()? else { bail!("it is not a volume claim") };
        let mut claim = Arc::unwrap_or_clone(claim);
        if claim.volume.is_some() {
            return Ok(claim);
        }
        // An application's manifests rarely carry the cluster's classes. Where some are given, they are all there is.
        let assume_class = self.classes.is_empty() && source.metadata.uid.is_none() && source.status.is_none();
        if claim.storage_class.is_none() && source.spec.is_none_or(|spec| spec.storage_class_name.is_none()) {
            let newest = self.classes.iter().rev().filter(|(_, made)| made.is_some()).max_by_key(|(_, made)| **made);
            let default = newest.map(|(name, _)| name.as_str()).or(assume_class.then_some(ASSUMED_DEFAULT));
            claim.storage_class = default.map(Into::into);
        }
        if let Some(name) = claim.storage_class.clone().filter(|_| assume_class) {
            assume(name, cluster, notes);
        }
        Ok(claim)
    }
}

fn assume(name: Key, cluster: &mut Cluster, notes: &mut Notes) {
    notes.add("the input has no StorageClass, so new volumes are assumed to be possible in any zone".into());
    let class = model::StorageClass { name, wait_for_first_consumer: true, ..Default::default() };
    cluster.insert(Object::StorageClass(Arc::new(class)));
}
