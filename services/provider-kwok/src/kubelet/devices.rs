//! The DRA drivers: they publish a node's devices as its type's template has them.

use k8s_openapi::api::resource::v1::ResourceSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Api;
use kube::api::PostParams;
use tenon_k8s::slices;
use tenon_model as model;

use super::Kubelets;
use super::nodes::FakeNode;
use crate::cloud::{unless_absent, unless_conflict};

impl Kubelets {
    /// A cluster without `resource.k8s.io/v1` gets nothing.
    pub(super) async fn publish(&self, node: &FakeNode, instance_type: &str) -> kube::Result<()> {
        let template = self.templates.get(instance_type).map_or(&[][..], Vec::as_slice);
        for slice in model::ResourceSlice::of_node(&node.name.as_str().into(), template) {
            let mut slice: ResourceSlice =
                serde_json::from_value(slices::manifest(&slice)).map_err(kube::Error::SerdeError)?;
            slice.metadata = ObjectMeta { name: slice.metadata.name, ..node.owned_metadata() };
            match self.create(&slice).await {
                // From Kubernetes 1.35, counters need a slice of their own.
                Err(kube::Error::Api(status))
                    if status.code == 422 && slice.spec.shared_counters.iter().flatten().next().is_some() =>
                {
                    slice.spec.pool.resource_slice_count = 2;
                    let mut counters = slice.clone();
                    counters.metadata.name.iter_mut().for_each(|name| name.push_str("-counters"));
                    (counters.spec.devices, slice.spec.shared_counters) = (None, None);
                    self.create(&counters).await?;
                    self.create(&slice).await?;
                }
                created => created?,
            }
        }
        Ok(())
    }

    async fn create(&self, slice: &ResourceSlice) -> kube::Result<()> {
        unless_absent(unless_conflict(Api::all(self.client.clone()).create(&PostParams::default(), slice).await))
            .map(drop)
    }
}
