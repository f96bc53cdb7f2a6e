//! One random cluster on the control plane, and the nodes that are launched into it.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1 as resource;
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tenon_engine::testing::{Outcome, Scenario, bound_pod, labels};
use tenon_k8s::compact::Compact;
use tenon_k8s::slices;
use tenon_model::{
    AttachLimits, DevicePool, Key, NamedAttachLimits, Node, NodePool, Object, Pod, PodShape, ResourceClaim,
    ResourceSlice, Volume, keys,
};

use super::claims;
use super::manifests::{self, split};
use super::scheduler::{Scheduler, Verdict, create, dry_run, until};

/// On the nodes that are only tried out, and on all that comes with them.
const TRIAL: &str = "example.com/trial";

pub struct World<'a> {
    pub scheduler: &'a mut Scheduler,
    /// As `compact` read it from the API server.
    pub scenario: Scenario,
    nodes: BTreeSet<String>,
    offers: u32,
}

/// A node that a pool could launch.
#[derive(Clone)]
pub struct NewNode {
    pub node: Node,
    attach_limits: AttachLimits,
    devices: Vec<DevicePool>,
}

impl NewNode {
    pub fn new(name: String, pool: &NodePool, outcome: &Outcome) -> Self {
        let mut all = outcome.labels.clone();
        all.extend(labels([(keys::HOSTNAME, &name), (keys::REGISTERED, "true"), (keys::INITIALIZED, "true")]));
        let node = Node {
            provider_id: format!("test://{name}"),
            name: name.into(),
            labels: all,
            taints: pool.spec.taints.clone(),
            ready: true,
            capacity: outcome.kind.capacity.clone(),
            allocatable: outcome.kind.allocatable.clone(),
            ..Node::default()
        };
        Self { node, attach_limits: outcome.kind.attach_limits.clone(), devices: outcome.kind.devices.clone() }
    }
}

impl<'a> World<'a> {
    /// Creates everything but the pending pods, which come one by one later.
    pub async fn create(scheduler: &'a mut Scheduler, generated: &Scenario) -> Self {
        let (pods, others): (Vec<_>, Vec<_>) = generated.cluster.objects().partition(|it| matches!(it, Object::Pod(_)));
        let (namespaces, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|it| matches!(it, Object::Namespace(_)));
        let mut stored = vec![];
        for objects in [namespaces, others, pods] {
            stored.extend(join_all(objects.into_iter().map(|object| store(scheduler, object))).await);
        }
        let scenario = Scenario { cluster: stored.into_iter().collect(), ..generated.clone() };
        Self { scheduler, nodes: scenario.cluster.nodes.keys().map(ToString::to_string).collect(), scenario, offers: 0 }
    }

    /// As [`Scheduler::offer`]. No controller runs here, so the pod is given claims in place of its templates.
    pub async fn offer(&mut self, pod: &Pod, target: Option<&str>) -> Verdict {
        let mut pod = pod.clone();
        self.offers += 1;
        for entry in Arc::make_mut(&mut pod.shape).resource_claims.iter_mut().filter(|it| it.is_template) {
            let template = &self.scenario.cluster.claim_templates[&entry.source];
            (entry.source, entry.is_template) = (format!("{}-offer-{}", entry.source, self.offers).into(), false);
            let claim = claims::claim(&ResourceClaim { key: entry.source.clone(), ..ResourceClaim::clone(template) });
            create(&self.scheduler.within::<resource::ResourceClaim>(split(&entry.source).0), claim).await;
        }
        self.scheduler.offer(manifests::pod(&pod), target).await
    }

    pub async fn launch(&mut self, nodes: &[NewNode]) {
        self.nodes.extend(nodes.iter().map(|new| new.node.name.to_string()));
        join_all(nodes.iter().map(|new| self.boot(new, false))).await;
        self.scheduler.learn(&self.nodes).await;
    }

    /// Puts these nodes in place of those that were last tried.
    pub async fn try_out(&mut self, nodes: &[NewNode]) {
        let namespaces: Vec<_> = self.scenario.cluster.namespaces.keys().map(|name| &**name).collect();
        self.scheduler.remove_labelled(TRIAL, &namespaces).await;
        join_all(nodes.iter().map(|new| self.boot(new, true))).await;
        let all = self.nodes.iter().cloned().chain(nodes.iter().map(|new| new.node.name.to_string()));
        self.scheduler.learn(&all.collect()).await;
    }

    pub async fn clear(self) {
        let namespaces: Vec<_> = self.scenario.cluster.namespaces.keys().map(|name| &**name).collect();
        self.scheduler.clear(&namespaces).await;
    }

    /// The node, with its attach limits, its devices and the pods of the DaemonSets that select it.
    async fn boot(&self, NewNode { node, attach_limits, devices }: &NewNode, is_trial: bool) {
        let marked = |mut object: Value| {
            if is_trial {
                object["metadata"]["labels"][TRIAL] = "true".into();
            }
            object
        };
        if !attach_limits.is_empty() {
            let limits = NamedAttachLimits { name: node.name.clone(), limits: attach_limits.clone() };
            create(&self.scheduler.all::<CSINode>(), marked(manifests::csi_node(&limits))).await;
        }
        for slice in ResourceSlice::of_node(&node.name, devices) {
            create(&self.scheduler.all::<resource::ResourceSlice>(), marked(slices::manifest(&slice))).await;
        }
        for set in self.scenario.cluster.daemon_sets.values() {
            if set.shape.selects(&node.name, &node.labels)
                && !node.taints.iter().any(|taint| set.shape.is_barred_by(taint))
            {
                let pod = bound_pod(&format!("{}-{}", split(&set.key).1, node.name), &node.name, set.shape.clone());
                create(&self.scheduler.within::<core::Pod>(&set.shape.namespace), marked(manifests::pod(&pod))).await;
            }
        }
        create(&self.scheduler.all::<core::Node>(), marked(manifests::node(node))).await;
    }

    /// Plays the provisioner for pods that kube-scheduler has accepted, and waits until each is bound to its node.
    pub async fn finish_binding(&self, assignments: &[(Arc<Pod>, Key)]) {
        let finish = async |(pod, node): &(Arc<Pod>, Key)| {
            let claims = pod.volume_claims.iter().map(|key| &self.scenario.cluster.volume_claims[key]);
            for claim in claims.filter(|claim| claim.volume.is_none()) {
                let (namespace, name) = split(&claim.key);
                let api = self.scheduler.within::<core::PersistentVolumeClaim>(namespace);
                let is_selected = async || {
                    api.get(name).await.unwrap().annotations().contains_key("volume.kubernetes.io/selected-node")
                };
                until(async || is_selected().await.then_some(())).await;
                let driver =
                    self.scenario.cluster.storage_classes[claim.storage_class.as_ref().unwrap()].driver.clone();
                let volume = Volume {
                    name: format!("for-{namespace}-{name}").into(),
                    driver: Some(driver),
                    node_affinity: vec![],
                };
                create(&self.scheduler.all::<core::PersistentVolume>(), manifests::volume(&volume)).await;
                let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": volume.name}});
                api.patch(name, &PatchParams::default(), &Patch::Merge(bound)).await.unwrap();
            }
            let pods = self.scheduler.within::<core::Pod>(&pod.shape.namespace);
            let bound_to = until(async || pods.get(pod.name()).await.unwrap().spec?.node_name).await;
            assert_eq!(bound_to, **node, "{}", pod.key);
        };
        join_all(assignments.iter().map(finish)).await;
    }
}

/// Sends an object to the API server, and reads back what that made of it.
async fn store(scheduler: &Scheduler, object: Object) -> Object {
    let read = match &object {
        Object::Namespace(namespace) => {
            let patch = Patch::Apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace.name, "labels": namespace.labels}}),
            );
            scheduler
                .all::<core::Namespace>()
                .patch(&namespace.name, &PatchParams::apply("test"), &patch)
                .await
                .unwrap()
                .compact()
        }
        Object::Node(node) => create(&scheduler.all::<core::Node>(), manifests::node(node)).await.compact(),
        Object::CsiNode(node) => create(&scheduler.all::<CSINode>(), manifests::csi_node(node)).await.compact(),
        Object::StorageClass(class) => {
            create(&scheduler.all::<StorageClass>(), manifests::storage_class(class)).await.compact()
        }
        Object::Volume(volume) => {
            create(&scheduler.all::<core::PersistentVolume>(), manifests::volume(volume)).await.compact()
        }
        Object::VolumeClaim(claim) => create(
            &scheduler.within::<core::PersistentVolumeClaim>(split(&claim.key).0),
            manifests::volume_claim(claim),
        )
        .await
        .compact(),
        Object::DaemonSet(set) => {
            dry_run(&scheduler.within::<DaemonSet>(split(&set.key).0), manifests::daemon_set(set)).await.compact()
        }
        Object::DeviceClass(class) => {
            create(&scheduler.all::<resource::DeviceClass>(), claims::class(class)).await.compact()
        }
        Object::ResourceSlice(slice) => {
            create(&scheduler.all::<resource::ResourceSlice>(), slices::manifest(slice)).await.compact()
        }
        Object::ResourceClaimTemplate(template) => {
            let api = scheduler.within::<resource::ResourceClaimTemplate>(split(&template.key).0);
            dry_run(&api, claims::template(template)).await.compact()
        }
        Object::ResourceClaim(claim) => return store_claim(scheduler, claim).await,
        Object::Pod(pod) => return store_pod(scheduler, pod).await,
        // kube-scheduler does not read these.
        Object::NodePool(_) | Object::NodeClaim(_) | Object::NodeClass(_) => return object,
        other => panic!("the generator now makes a {:?}, which this test must learn to write", other.kind()),
    };
    read.unwrap()
}

async fn store_claim(scheduler: &Scheduler, claim: &ResourceClaim) -> Object {
    let api = scheduler.within::<resource::ResourceClaim>(split(&claim.key).0);
    let mut stored = create(&api, claims::claim(claim)).await;
    if let Some(status) = claims::status(claim) {
        stored = api.patch_status(&stored.name_any(), &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    }
    let Object::ResourceClaim(read) = stored.compact().unwrap() else { panic!("a claim is read as a claim") };
    assert_eq!((&read.allocation, &read.reserved_for), (&claim.allocation, &claim.reserved_for));
    Object::ResourceClaim(ResourceClaim { key: claim.key.clone(), ..ResourceClaim::clone(&read) }.into())
}

async fn store_pod(scheduler: &Scheduler, pod: &Pod) -> Object {
    let (api, manifest) = (scheduler.within::<core::Pod>(&pod.shape.namespace), manifests::pod(pod));
    let stored = if pod.node_name.is_some() { create(&api, manifest).await } else { dry_run(&api, manifest).await };
    let Object::Pod(read) = stored.compact().unwrap() else { panic!("a pod is read as a pod") };
    // The API server adds tolerations and a grace period.
    let (tolerations, termination_grace_period) = (pod.shape.tolerations.clone(), pod.shape.termination_grace_period);
    assert!(read.shape.tolerations.starts_with(&tolerations));
    assert_eq!(PodShape { tolerations, termination_grace_period, ..PodShape::clone(&read.shape) }, *pod.shape);
    // The generator's ages and UIDs keep the plan the same from run to run.
    let Pod { unschedulable, created, uid, made_claims, .. } = pod.clone();
    Object::Pod(Pod { unschedulable, created, uid, made_claims, ..Pod::clone(&read) }.into())
}
