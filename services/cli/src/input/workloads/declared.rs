//! Each workload as a whole, for a simulation that scales it.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::apps::v1::DeploymentStrategy;
use tenon_model::{Cluster, Pod, PodShape};

use super::{Id, Workloads, pod_spec, shape};
use crate::input::admission::Admission;
use crate::manifest::Notes;

pub(crate) struct Declared {
    pub(crate) name: String,
    /// `Pod` for one that nothing owns.
    pub(crate) kind: String,
    /// Of its newest pod, or else of the one that it would make.
    pub(crate) shape: PodShape,
    pub(crate) pods: Vec<Arc<Pod>>,
    pub(crate) strategy: Option<DeploymentStrategy>,
}

impl Workloads {
    /// Also those that the input shows only by their pods.
    pub(in crate::input) fn declared(&self, cluster: &Cluster, admission: &Admission) -> anyhow::Result<Vec<Declared>> {
        let mut owned: std::collections::BTreeMap<Id, Vec<Arc<Pod>>> = Default::default();
        owned.extend(self.all.keys().filter(|id| self.deployment_of(id).is_none()).map(|id| (id.clone(), vec![])));
        for (mut id, pods) in self.pods_by_workload(cluster) {
            let hash = pods[0].shape.labels.iter().find(|(key, _)| key.ends_with("pod-template-hash"));
            if let Some(name) = hash.and_then(|(_, hash)| id.name.strip_suffix(hash)?.strip_suffix('-')) {
                id = Id { name: name.into(), kind: "Deployment".into(), ..id };
            }
            owned.entry(id).or_default().extend(pods.into_iter().filter(|pod| pod.is_active()));
        }
        for pod in cluster.pods.values().filter(|pod| pod.is_active() && pod.shape.owner.is_none()) {
            let id = Id { namespace: pod.shape.namespace.clone(), name: pod.name().into(), kind: "Pod".into() };
            owned.insert(id, vec![pod.clone()]);
        }
        let mut all = Vec::new();
        for (id, mut pods) in owned {
            pods.sort_by_key(|pod| pod.created);
            let manifest = self.all.get(&id).map(|it| &it.manifest);
            let shape = match (pods.last(), manifest) {
                (Some(pod), _) => PodShape::clone(&pod.shape),
                (None, Some(manifest)) => {
                    let mut spec = pod_spec(manifest)?.clone();
                    admission.admit(&id.namespace, &mut spec, &mut Notes::default());
                    shape(&id, &manifest.spec.template, &spec).with_context(|| self.all[&id].label.clone())?
                }
                (None, None) => continue,
            };
            if !shape.belongs_to_node() && !shape.gated && shape.released.is_none() {
                let strategy = manifest.and_then(|it| it.spec.strategy.clone());
                all.push(Declared { name: id.name, kind: id.kind, shape, pods, strategy });
            }
        }
        Ok(all)
    }
}
