//! The pods that Deployments, Argo Rollouts, ReplicaSets, ReplicationControllers, StatefulSets and Jobs stand for.

mod declared;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::{DeploymentStrategy, StatefulSetOrdinals};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::JobStatus;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodSpec, PodTemplate, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use tenon_k8s::compact::{pod_shape, with_strategy};
use tenon_model::{Cluster, Controller, Key, Object, Operator, Owner, Pod, PodShape, Requirement, keys};

pub(crate) use self::declared::Declared;
use super::admission::Admission;
use super::volumes::Volumes;
use crate::manifest::{Document, Notes, namespace};

/// Several times what the largest clusters hold.
const MAX_PODS: usize = 1_000_000;
/// Where both have one name, the Rollout has taken over from the Deployment.
const OWNERS_OF_SETS: [&str; 2] = ["Rollout", "Deployment"];

/// The fields of all six kinds.
#[derive(Deserialize)]
struct Manifest {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: JobStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    template: PodTemplateSpec,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    #[serde(default)]
    suspend: bool,
    strategy: Option<DeploymentStrategy>,
    pod_management_policy: Option<String>,
    ordinals: Option<StatefulSetOrdinals>,
    #[serde(default)]
    volume_claim_templates: Vec<PersistentVolumeClaim>,
    #[serde(rename = "workloadRef")]
    _workload_ref: Option<serde_json::Value>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Id {
    namespace: String,
    name: String,
    kind: String,
}

impl Id {
    /// That of its pods.
    fn owner(&self) -> Owner {
        let kind = if OWNERS_OF_SETS.contains(&&*self.kind) { "ReplicaSet" } else { &self.kind };
        Owner { kind: kind.into(), name: self.name.clone() }
    }
}

struct Workload {
    label: String,
    manifest: Manifest,
    /// As written, before admission.
    shape: PodShape,
    /// The replicas and shape of the first definition, if a later one was applied over it.
    was: Option<(usize, PodShape)>,
}

#[derive(Default)]
pub(super) struct Workloads {
    all: BTreeMap<Id, Workload>,
    templates: BTreeMap<Id, PodShape>,
    /// The least and the most replicas that a HorizontalPodAutoscaler allows.
    ranges: BTreeMap<Id, (u32, u32)>,
}

impl Workloads {
    pub(super) fn add_template(&mut self, document: &Document, notes: &mut Notes) -> anyhow::Result<()> {
        let PodTemplate { metadata, template } = document.decode(notes)?;
        let PodTemplateSpec { metadata: of_pods, spec } = template.unwrap_or_default();
        let namespace = namespace(&metadata.namespace).to_owned();
        let shape = pod_shape(&namespace, &of_pods.unwrap_or_default(), &spec.unwrap_or_default());
        let id = Id { namespace, name: document.name().into(), kind: document.kind().into() };
        self.templates.insert(id, shape.map_err(|fault| fault.under("template"))?);
        Ok(())
    }

    pub(super) fn add_autoscaler(&mut self, document: &Document, notes: &mut Notes) -> anyhow::Result<()> {
        let HorizontalPodAutoscaler { metadata, spec, .. } = document.decode(notes)?;
        let (target, least) = (spec.scale_target_ref, spec.min_replicas.unwrap_or(1).max(0));
        ensure!(least <= spec.max_replicas, "spec.maxReplicas: is missing, or is less than minReplicas");
        let id = Id { namespace: namespace(&metadata.namespace).into(), name: target.name, kind: target.kind };
        self.ranges.insert(id, (least.unsigned_abs(), spec.max_replicas.unsigned_abs()));
        Ok(())
    }

    /// An autoscaler leaves a workload alone that has been scaled to zero.
    pub(super) fn autoscale(&mut self) {
        for (id, (least, most)) in &self.ranges {
            let Some(workload) = self.all.get_mut(id) else { continue };
            let replicas = workload.manifest.spec.replicas.unwrap_or(1);
            if replicas > 0 && !(*least..=*most).contains(&replicas) {
                workload.was.get_or_insert_with(|| (replicas as usize, workload.shape.clone()));
                workload.manifest.spec.replicas = Some(replicas.clamp(*least, *most));
            }
        }
    }

    /// The pods that a workload or a PodTemplate describes, and how many it asks for.
    pub(super) fn described_by(&self, namespace: &str, source: &Owner) -> Option<(&PodShape, u32)> {
        let id = Id { namespace: namespace.into(), name: source.name.clone(), kind: source.kind.clone() };
        let of_workload = self.all.get(&id).map(|it| (&it.shape, it.manifest.spec.replicas.unwrap_or(1)));
        of_workload.or_else(|| Some((self.templates.get(&id)?, 0)))
    }

    pub(super) fn add(&mut self, document: &Document, notes: &mut Notes) -> anyhow::Result<()> {
        let mut manifest: Manifest = document.decode(notes)?;
        let namespace = namespace(&manifest.metadata.namespace).to_owned();
        let id = Id { namespace, name: document.name().into(), kind: document.kind().into() };
        let shape = shape(&id, &manifest.spec.template, pod_spec(&manifest)?)?;
        let was = self.all.remove(&id).map(|old| {
            // Where a manifest leaves the replicas to an autoscaler, applying it does not change them.
            manifest.spec.replicas = manifest.spec.replicas.or(old.manifest.spec.replicas);
            let replicas = old.replicas(&id);
            old.was.unwrap_or((replicas, old.shape))
        });
        self.all.insert(id, Workload { label: document.label(), manifest, shape, was });
        Ok(())
    }

    pub(super) fn expand(
        &self,
        cluster: &mut Cluster,
        admission: &Admission,
        volumes: &Volumes,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        self.adopt(cluster);
        let mut owned = self.pods_by_workload(cluster);
        let mut order: Vec<_> = self.all.iter().filter(|(id, _)| self.deployment_of(id).is_none()).collect();
        // A StatefulSet's pods must have their names, which its volume claims repeat. Any other's can make way.
        order.sort_by_key(|(id, _)| id.kind != "StatefulSet");
        for (id, workload) in order {
            let missing = workload.reconcile(id, owned.remove(id).unwrap_or_default(), cluster);
            if missing > 0 {
                let mut spec = pod_spec(&workload.manifest)?.clone();
                admission.admit(&id.namespace, &mut spec, notes);
                let created = workload.create_pods(id, &spec, missing, cluster, volumes, notes);
                created.with_context(|| workload.label.clone())?;
            }
        }
        self.add_controllers(cluster);
        Ok(())
    }

    /// Each wants the pods that it has: an input may hold only some of them.
    fn add_controllers(&self, cluster: &mut Cluster) {
        let mut counts = BTreeMap::<Id, (u32, Arc<PodShape>)>::new();
        for pod in cluster.pods.values().filter(|pod| pod.is_active()) {
            let Some(Owner { kind, name }) = pod.shape.owner.clone() else { continue };
            let id = Id { namespace: pod.shape.namespace.clone(), name, kind };
            counts.entry(id).or_insert_with(|| (0, pod.shape.clone())).0 += 1;
        }
        let key = |id: &Id| Key::from(format!("{}/{}", id.namespace, id.name));
        for (id, (replicas, first)) in counts {
            let deployment = self.deployment_of(&id);
            let Some(Workload { manifest, shape, .. }) = self.all.get(deployment.as_ref().unwrap_or(&id)) else {
                continue;
            };
            let names_node =
                pod_spec(manifest).is_ok_and(|spec| spec.node_name.as_ref().is_some_and(|it| !it.is_empty()));
            let (spec, own) =
                (&manifest.spec, Controller { key: key(&id), replicas, names_node, ..Controller::default() });
            // Snapshots hold no selectors. The labels that the pods have from the template pick out the same ones.
            let labels = first
                .labels
                .iter()
                .filter(|(key, _)| shape.labels.contains_key(*key) || key.ends_with(keys::TEMPLATE_HASH));
            let selector = labels.map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect();
            // No successor starts first for a Rollout, whose strategy Tenon does not know.
            let deployment = deployment.filter(|it| it.kind == "Deployment");
            if let Some(deployment) = &deployment {
                let whole =
                    Controller { key: key(deployment), replicas: spec.replicas.unwrap_or(replicas), ..own.clone() };
                cluster.insert(Object::Deployment(with_strategy(whole, spec.strategy.as_ref()).into()));
            }
            let first = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0).unsigned_abs();
            let is_whole = spec.replicas.unwrap_or(1) == replicas;
            let ordered_from = (is_whole && spec.pod_management_policy.as_deref() != Some("Parallel")).then_some(first);
            let own = Controller { selector, ..own };
            cluster.insert(match id.kind.as_str() {
                "ReplicaSet" => {
                    Object::ReplicaSet(Controller { deployment: deployment.map(|it| it.name), ..own }.into())
                }
                "ReplicationController" => Object::ReplicationController(own.into()),
                "StatefulSet" => Object::StatefulSet(Controller { ordered_from, ..own }.into()),
                _ => continue,
            });
        }
    }

    /// Gives owners to the pods of dumps that lack owner references.
    fn adopt(&self, cluster: &mut Cluster) {
        let bare = cluster.pods.values().filter(|pod| pod.shape.owner.is_none() && pod.shape.released.is_none());
        let adopted: Vec<_> = bare.filter_map(|pod| Some((Pod::clone(pod), self.adopter_of(pod)?))).collect();
        for (mut pod, id) in adopted {
            Arc::make_mut(&mut pod.shape).owner = Some(id.owner());
            cluster.insert(Object::Pod(pod.into()));
        }
    }

    /// The Deployment or Rollout in the input that a ReplicaSet belongs to, whether or not the ReplicaSet is there too.
    fn deployment_of(&self, set: &Id) -> Option<Id> {
        let known = |kind: &str, name: &str| {
            let id = Id { namespace: set.namespace.clone(), name: name.into(), kind: kind.into() };
            (OWNERS_OF_SETS.contains(&kind) && self.all.contains_key(&id)).then_some(id)
        };
        let named = |name: &str| OWNERS_OF_SETS.into_iter().find_map(|kind| known(kind, name));
        let without_hash = set.name.rsplit_once('-').map_or(set.name.as_str(), |(name, _hash)| name);
        match self.all.get(set).map(|it| (&it.manifest.metadata.owner_references, &it.shape.labels)) {
            _ if set.kind != "ReplicaSet" => None,
            Some((Some(owners), _)) => owners.iter().find_map(|owner| known(&owner.kind, &owner.name)),
            Some((None, labels)) => {
                named(without_hash).filter(|_| labels.keys().any(|it| it.ends_with("pod-template-hash")))
            }
            None => named(&set.name).or_else(|| named(without_hash)),
        }
    }

    fn pods_by_workload(&self, cluster: &Cluster) -> HashMap<Id, Vec<Arc<Pod>>> {
        let mut owned = HashMap::<_, Vec<_>>::new();
        for pod in cluster.pods.values() {
            let Some(Owner { kind, name }) = pod.shape.owner.clone() else { continue };
            let id = Id { namespace: pod.shape.namespace.clone(), name, kind };
            let id = self.deployment_of(&id).unwrap_or(id);
            // A failed pod is replaced, except that a Job's finished pods are its work done.
            if pod.is_active() || id.kind == "Job" {
                owned.entry(id).or_default().push(pod.clone());
            }
        }
        owned
    }

    /// The workload whose name and labels the pod bears.
    fn adopter_of(&self, pod: &Pod) -> Option<Id> {
        pod.name().rmatch_indices('-').find_map(|(end, _)| {
            let first =
                Id { namespace: pod.shape.namespace.clone(), name: pod.name()[..end].into(), kind: String::new() };
            let mut named =
                self.all.range(&first..).take_while(|(id, _)| id.namespace == first.namespace && id.name == first.name);
            let bears = |(key, value)| pod.shape.labels.get::<String>(key) == Some(value);
            let (id, _) = named.find(|(_, workload)| workload.shape.labels.iter().all(bears))?;
            Some(id.clone())
        })
    }
}

impl Workload {
    fn replicas(&self, id: &Id) -> usize {
        let Manifest { metadata, spec, status } = &self.manifest;
        let mut conditions = status.conditions.iter().flatten();
        let finished = conditions.any(|c| c.status == "True" && ["Complete", "Failed"].contains(&c.type_.as_str()));
        if metadata.deletion_timestamp.is_some() || finished || spec.suspend {
            return 0;
        }
        if id.kind != "Job" {
            return spec.replicas.unwrap_or(1) as usize;
        }
        let succeeded = status.succeeded.unwrap_or(0).try_into().unwrap_or(0);
        let left = spec.completions.map_or(u32::MAX, |completions| completions.saturating_sub(succeeded));
        spec.parallelism.unwrap_or(1).min(left) as usize
    }

    /// Removes the pods that a newly applied definition would end, and returns how many to create.
    fn reconcile(&self, id: &Id, mut pods: Vec<Arc<Pod>>, cluster: &mut Cluster) -> usize {
        let wanted = self.replicas(id);
        let keep = match &self.was {
            Some((_, shape)) if *shape != self.shape => 0,
            Some((replicas, _)) if *replicas != wanted => wanted,
            _ => return if pods.is_empty() { wanted } else { 0 },
        };
        pods.retain(|pod| pod.is_active());
        // A StatefulSet ends its highest ordinals first; the others, the pods that have no node.
        pods.sort_by_key(|pod| (id.kind != "StatefulSet" && pod.node_name.is_none(), pod.key.len()));
        for pod in pods.iter().skip(keep) {
            cluster.pods.remove(&pod.key);
        }
        wanted - keep.min(pods.len())
    }

    fn create_pods(
        &self,
        id: &Id,
        spec: &PodSpec,
        count: usize,
        cluster: &mut Cluster,
        volumes: &Volumes,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        ensure!(cluster.pods.len() + count <= MAX_PODS, "its {count} pods take the plan over its limit of {MAX_PODS}");
        let Id { namespace, name, .. } = id;
        let shape = Arc::new(shape(id, &self.manifest.spec.template, spec)?);
        let mut per_replica = Vec::new();
        for (at, claim) in self.manifest.spec.volume_claim_templates.iter().enumerate() {
            let template = volumes.template(claim.clone(), cluster, notes);
            let template = template.with_context(|| format!("spec.volumeClaimTemplates[{at}]"))?;
            per_replica.push((claim.metadata.name.as_deref().unwrap_or_default(), template));
        }
        let ephemeral = volumes.ephemeral_claims(spec, cluster, notes)?;
        let mut shared: Vec<Key> = (spec.volumes.iter().flatten())
            .filter(|volume| per_replica.iter().all(|(name, _)| *name != volume.name))
            .filter_map(|volume| {
                Some(format!("{namespace}/{}", volume.persistent_volume_claim.as_ref()?.claim_name).into())
            })
            .collect();
        shared.sort();
        shared.dedup();

        let node_name: Option<Key> = spec.node_name.as_deref().filter(|name| !name.is_empty()).map(Into::into);
        let first = self.manifest.spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0);
        let mut ordinal = i64::from(first) - 1;
        for _ in 0..count {
            let key: Key = loop {
                ordinal += 1;
                let key = format!("{namespace}/{name}-{ordinal}");
                if !cluster.pods.get(key.as_str()).is_some_and(|pod| pod.is_active()) {
                    break key.into();
                }
            };
            let of_set =
                per_replica.iter().map(|(volume, claim)| (format!("{namespace}/{volume}-{name}-{ordinal}"), claim));
            let of_pod = ephemeral.iter().map(|(volume, claim)| (format!("{key}-{volume}"), claim));
            let mut volume_claims = shared.clone();
            for (key, template) in of_set.chain(of_pod) {
                let key = Key::from(key);
                template.create(key.clone(), cluster);
                volume_claims.push(key);
            }
            let pod = Pod {
                key: key.clone(),
                uid: key.clone(),
                unschedulable: node_name.is_none(),
                ready: node_name.is_some(),
                node_name: node_name.clone(),
                ephemeral_claims: volume_claims[volume_claims.len() - ephemeral.len()..].to_vec(),
                volume_claims,
                shape: shape.clone(),
                ..Pod::default()
            };
            // The replicas share one shape already, so `Cluster::insert` would hash it each time for nothing.
            cluster.pods.insert(key, Arc::new(pod));
        }
        Ok(())
    }
}

fn pod_spec(manifest: &Manifest) -> anyhow::Result<&PodSpec> {
    let spec = manifest.spec.template.spec.as_ref().filter(|spec| !spec.containers.is_empty());
    spec.context("spec.template.spec.containers: is missing")
}

fn shape(id: &Id, template: &PodTemplateSpec, spec: &PodSpec) -> anyhow::Result<PodShape> {
    let mut metadata = template.metadata.clone().unwrap_or_default();
    if id.kind == "Job" {
        let labels = ["job-name", "batch.kubernetes.io/job-name"].map(|key| (key.to_owned(), id.name.clone()));
        metadata.labels.get_or_insert_default().extend(labels);
    }
    let shape = pod_shape(&id.namespace, &metadata, spec).map_err(|fault| fault.under("spec.template"))?;
    Ok(PodShape { owner: Some(id.owner()), ..shape })
}
