//! Reads documents into a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;
use k8s_openapi::api::resource::v1::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use k8s_openapi::api::storage::v1::CSINode;
use tenon_k8s::compact::Compact;
use tenon_k8s::crds::{CapacityBuffer, Commitment, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};
use tenon_model::{self as model, Catalogs, Cluster, Object, Spread};

use super::admission::Admission;
use super::budgets::Budgets;
use super::volumes::Volumes;
pub(crate) use super::workloads::Declared;
use super::workloads::Workloads;
use super::{features, nodes, rollouts};
use crate::manifest::kinds::{DEVICES, NODE_CLASSES, PLANNED};
use crate::manifest::{Document, Notes, fields, kustomize, namespace, template};
use crate::text::{count, nearest};

/// Kinds that change how other objects are read, and so go first.
const POLICIES: [&str; 4] = ["LimitRange", "PriorityClass", "RuntimeClass", "StorageClass"];

/// What the objects say beyond the cluster's present state.
pub(crate) struct Declarations {
    workloads: Workloads,
    admission: Admission,
    budgets: Budgets,
}

impl Declarations {
    pub(crate) fn workloads(&self, cluster: &Cluster) -> anyhow::Result<Vec<Declared>> {
        self.workloads.declared(cluster, &self.admission)
    }

    pub(crate) fn budget(&self, key: &str) -> Option<&PodDisruptionBudgetSpec> {
        self.budgets.spec(key)
    }
}

/// The cluster as it would be once `documents` were applied and their pods created.
pub(super) fn cluster(
    mut documents: Vec<Document>,
    catalogs: &Catalogs,
    default_spread: &[Spread],
    notes: &mut Notes,
) -> anyhow::Result<(Cluster, Declarations)> {
    keep_planned_kinds(&mut documents, !default_spread.is_empty(), notes);
    rollouts::resolve(&mut documents)?;
    // What exists comes before what is applied over it.
    documents.sort_by_cached_key(|document| (!POLICIES.contains(&document.kind()), !document.is_stored()));

    let mut inventory = Inventory::default();
    let mut sources = BTreeMap::new();
    for (index, mut document) in documents.into_iter().enumerate() {
        if let (None, Some(prefix)) = (document.text("/metadata/name"), document.text("/metadata/generateName")) {
            document.value["metadata"]["name"] = format!("{prefix}{index}").into();
        }
        let label = document.label();
        if !document.is_stored() {
            let namespace = document.text("/metadata/namespace").unwrap_or("default");
            let identity = [document.kind(), namespace, document.name()].map(str::to_owned);
            let may_be_patch = kustomize::may_be_patch(&document);
            if let Some((earlier, was_patch)) = sources.insert(identity, (document.source.clone(), may_be_patch)) {
                let advice = kustomize::ADVICE;
                ensure!(
                    may_be_patch == was_patch,
                    "{label}: it or the one in {earlier} is a kustomize patch; {advice}"
                );
                notes.add(format!("{label}: it replaces the one of that name in {earlier}"));
            }
        }
        fields::narrow(&mut document, notes);
        inventory.add(document, catalogs, notes).context(label)?;
    }

    let Inventory { mut cluster, admission, volumes, mut workloads, budgets } = inventory;
    workloads.autoscale();
    features::size_buffers(&mut cluster, &workloads, notes);
    features::size_requests(&mut cluster, &workloads, notes);
    workloads.expand(&mut cluster, &admission, &volumes, notes)?;
    for mut pod in Vec::from_iter(cluster.pods.values().take_while(|_| !default_spread.is_empty()).cloned()) {
        cluster.apply_default_spread(&mut pod, default_spread);
        cluster.insert(Object::Pod(pod));
    }
    nodes::add_missing_claims(&mut cluster, notes);
    volumes.assume_ephemeral_classes(&mut cluster, notes);
    budgets.settle(&mut cluster);
    add_missing_namespaces(&mut cluster);
    add_missing_daemon_sets(&mut cluster);
    Ok((cluster, Declarations { workloads, admission, budgets }))
}

fn keep_planned_kinds(documents: &mut Vec<Document>, needs_services: bool, notes: &mut Notes) {
    let planned = || PLANNED.iter().filter(|it| needs_services || it.kind != "Service");
    // Every cluster and snapshot has some, which is no news.
    documents.retain(|document| needs_services || document.kind() != "Service" || !document.is_stored());
    let mut ignored = BTreeMap::<String, usize>::new();
    documents.retain(|document| {
        let (kind, known) = (document.kind(), || planned().chain(&NODE_CLASSES));
        if !known().any(|known| known.matches(document)) {
            match nearest(kind, known().map(|known| known.kind)).and_then(|kind| known().find(|k| k.kind == kind)) {
                Some(meant) => notes.add(format!(
                    "{}: it was ignored; did you mean kind {} in apiVersion {}?",
                    document.label(),
                    meant.kind,
                    meant.api_version()
                )),
                None => *ignored.entry(kind.to_owned()).or_default() += 1,
            }
        }
        // Before v1beta2, claims and slices had another layout.
        if let Some((DEVICES, version)) = document.api_version().filter(|(_, it)| !["v1", "v1beta2"].contains(it)) {
            notes.add(format!("{}: it was ignored, because it is {version} and not v1", document.label()));
            return false;
        }
        planned().any(|planned| planned.matches(document))
    });
    if !ignored.is_empty() {
        let total = count(ignored.values().sum(), "object");
        notes.add(format!("ignored {total} of other kinds: {}", ignored.into_keys().collect::<Vec<_>>().join(", ")));
    }
}

#[derive(Default)]
struct Inventory {
    cluster: Cluster,
    admission: Admission,
    volumes: Volumes,
    workloads: Workloads,
    budgets: Budgets,
}

impl Inventory {
    fn add(&mut self, mut document: Document, catalogs: &Catalogs, notes: &mut Notes) -> anyhow::Result<()> {
        ensure!(!document.name().is_empty(), "metadata.name: is missing, or is not text");
        template::ensure_rendered(&document.value)?;
        // The typed readers insist on their own version, and older ones differ in nothing that is read here.
        if let ("NodePool" | "NodeClaim", Some((_, version))) = (document.kind(), document.api_version()) {
            ensure!(version == "v1", "apiVersion: {version} is neither v1 nor v1beta1");
        } else if let Some(fields) = document.value.as_object_mut() {
            fields.remove("apiVersion");
        }
        let object = match document.kind() {
            "NodePool" => setting::<NodePool>(&document, notes)?,
            "NodeOverlay" => setting::<NodeOverlay>(&document, notes)?,
            "CapacityBuffer" => setting::<CapacityBuffer>(&document, notes)?,
            "ProvisioningRequest" => setting::<ProvisioningRequest>(&document, notes)?,
            "DeviceClass" => document.decode::<DeviceClass>(notes)?.compact()?,
            "ResourceSlice" => document.decode::<ResourceSlice>(notes)?.compact()?,
            "ResourceClaimTemplate" => document.decode::<ResourceClaimTemplate>(notes)?.compact()?,
            "ResourceClaim" => self.resource_claim(&document, notes)?,
            "Service" => document.decode::<Service>(notes)?.compact()?,
            "Commitment" => document.decode::<Commitment>(notes)?.compact()?,
            "HorizontalPodAutoscaler" => return self.workloads.add_autoscaler(&document, notes),
            "PodTemplate" => return self.workloads.add_template(&document, notes),
            "NodeClaim" => claim(&document, notes)?,
            "Node" => nodes::read(&document, catalogs, notes)?,
            "Namespace" => document.decode::<Namespace>(notes)?.compact()?,
            "PersistentVolume" => document.decode::<PersistentVolume>(notes)?.compact()?,
            "CSINode" => document.decode::<CSINode>(notes)?.compact()?,
            "StorageClass" => self.volumes.add_class(&document.decode(notes)?)?,
            "PodDisruptionBudget" => self.budgets.add(document.decode(notes)?)?,
            "DaemonSet" => self.daemon_set(&document, notes)?,
            "Pod" => return self.add_pod(&document, notes),
            "PersistentVolumeClaim" => {
                return self.volumes.add_claim(document.decode(notes)?, &mut self.cluster, notes);
            }
            "LimitRange" | "PriorityClass" | "RuntimeClass" => return self.admission.add(&document, notes),
            _ => return self.workloads.add(&document, notes),
        };
        self.cluster.insert(object);
        Ok(())
    }

    /// Applying a claim's manifest again does not take its devices away.
    fn resource_claim(&self, document: &Document, notes: &mut Notes) -> anyhow::Result<Object> {
        let claim = document.decode::<ResourceClaim>(notes)?.compact()?;
        Ok(self.cluster.get(claim.kind(), &claim.key()).filter(|_| !document.is_stored()).unwrap_or(claim))
    }

    fn daemon_set(&self, document: &Document, notes: &mut Notes) -> anyhow::Result<Object> {
        let mut set: DaemonSet = document.decode(notes)?;
        if let Some(spec) = &mut set.spec.template.spec {
            self.admission.admit(namespace(&set.metadata.namespace), spec, notes);
        }
        Ok(set.compact()?)
    }

    fn add_pod(&mut self, document: &Document, notes: &mut Notes) -> anyhow::Result<()> {
        let mut source: Pod = document.decode(notes)?;
        let namespace = namespace(&source.metadata.namespace).to_owned();
        if let Some(spec) = source.spec.as_mut().filter(|spec| spec.node_name.is_none() && !document.is_stored()) {
            ensure!(!spec.containers.is_empty(), "spec.containers: is missing");
            self.admission.admit(&namespace, spec, notes);
        }
        // Owners that were written by hand often leave this out.
        if let Some([only]) = source.metadata.owner_references.as_deref_mut().filter(|_| !document.is_stored()) {
            only.controller.get_or_insert(true);
        }
        let Object::Pod(pod) = source.compact()? else { bail!("it is not a pod") };
        let mut pod = Arc::unwrap_or_clone(pod);
        // Applying a pod's manifest again does not take it off its node.
        if pod.node_name.is_none() && self.cluster.pods.get(&pod.key).is_some_and(|old| old.node_name.is_some()) {
            return Ok(());
        }
        if pod.uid.is_empty() {
            pod.uid = pod.key.clone();
        }
        pod.unschedulable = pod.node_name.is_none();
        pod.ready |= pod.node_name.is_some() && document.value["status"]["conditions"].is_null();
        if let Some(spec) = &source.spec {
            for (volume, template) in self.volumes.ephemeral_claims(spec, &mut self.cluster, notes)? {
                template.create(format!("{}-{volume}", pod.key).into(), &mut self.cluster);
            }
        }
        self.cluster.insert(Object::Pod(Arc::new(pod)));
        Ok(())
    }
}

/// A faulty one in a file is the user's to mend. One that a cluster holds is a fact, and has no effect.
fn setting<K: Compact>(document: &Document, notes: &mut Notes) -> anyhow::Result<Object> {
    let object = document.decode::<K>(notes)?.compact()?;
    let fault = match &object {
        Object::NodePool(pool) => pool.invalid.clone().or_else(|| pool.budget_fault()),
        Object::NodeOverlay(overlay) => overlay.invalid.clone(),
        Object::Buffer(buffer) => buffer.invalid.clone(),
        Object::ProvisioningRequest(request) => request.invalid.clone(),
        _ => None,
    };
    if let Some(fault) = &fault {
        ensure!(document.is_stored(), "{fault}");
    }
    if let (Some(fault), Object::NodePool(pool)) = (fault, &object) {
        let verb = if pool.invalid.is_some() { "launches" } else { "disrupts" };
        notes.add(format!("{}: it {verb} nothing: {fault}", document.label()));
    }
    Ok(object)
}

fn claim(document: &Document, notes: &mut Notes) -> anyhow::Result<Object> {
    let mut claim: NodeClaim = document.decode(notes)?;
    if document.value["metadata"]["creationTimestamp"].is_null() {
        // Its age is unknown, not infinite.
        claim.spec.expire_after = "Never".into();
    }
    Ok(claim.compact()?)
}

/// Affinity terms select namespaces by the label that holds the name, which every namespace has.
fn add_missing_namespaces(cluster: &mut Cluster) {
    for pod in cluster.pods.values() {
        let name = pod.shape.namespace.as_str();
        if !cluster.namespaces.contains_key(name) {
            let labels = [("kubernetes.io/metadata.name".to_owned(), name.to_owned())].into();
            cluster.namespaces.insert(name.into(), Arc::new(model::Namespace { name: name.into(), labels }));
        }
    }
}

/// A dump of pods and nodes alone still shows what each new node would have to run.
fn add_missing_daemon_sets(cluster: &mut Cluster) {
    for pod in cluster.pods.values().filter(|pod| pod.is_active() && pod.node_name.is_some()) {
        if let Some(owner) = pod.shape.owner.as_ref().filter(|owner| owner.kind == "DaemonSet") {
            let key = model::Key::from(format!("{}/{}", pod.shape.namespace, owner.name));
            let set = || Arc::new(model::DaemonSet { key: key.clone(), shape: pod.shape.clone() });
            cluster.daemon_sets.entry(key.clone()).or_insert_with(set);
        }
    }
}
