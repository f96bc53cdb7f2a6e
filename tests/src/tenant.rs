//! Several Tenons on one control plane, each of which believes that the cluster is its own.
//!
//! A tenant's objects carry its label, and its services reach the API server through proxies that select by it.

use std::sync::Arc;

use kube::api::{DeleteParams, DynamicObject, ListParams, PartialObjectMeta, Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon_k8s::client::KubeArgs;

use crate::objects::merged;
use crate::provider_proxy::ProviderProxy;
use crate::proxy::Proxy;
use crate::{Role, Services, Setup, World};

const LABEL: &str = "tenant";

/// A control plane with Tenon's CRDs.
pub async fn shared_plane() -> Arc<ControlPlane> {
    let plane = ControlPlane::start(&Programs::locate().await.unwrap(), Options::default()).await.unwrap();
    tenon::install_missing_crds(&KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap()).await.unwrap();
    Arc::new(plane)
}

pub struct Tenant {
    /// Also that of the namespace with its Lease.
    pub name: String,
    pub world: World,
    /// Between cluster-state and the API server.
    pub api: Proxy,
    pub provider: ProviderProxy,
    _providers_api: Proxy,
}

impl Tenant {
    pub async fn start(plane: &Arc<ControlPlane>, name: &str, setup: Setup) -> Self {
        let selector = format!("{LABEL}={name}");
        let proxy = || Proxy::start_scoped(plane, name, Some(selector.clone()));
        let (api, providers_api) = (proxy().await, proxy().await);
        let dir = plane.dir().join(name);
        std::fs::create_dir(&dir).unwrap();
        let mut services = Services::new(setup, &dir, providers_api.kubeconfig());
        let provider = ProviderProxy::start(&services.addresses(Role::Provider)).await;
        services.cluster_state_kubeconfig = api.kubeconfig().to_owned();
        services.provider_override = Some(provider.address().to_owned());

        let mut world = World::new(plane.clone(), services, watcher::Config::default().labels(&selector)).await;
        let mut namespace = k8s_openapi::api::core::v1::Namespace::default();
        namespace.metadata.name = Some(name.into());
        Api::all(world.client.clone()).create(&Default::default(), &namespace).await.unwrap();
        world.watch_afresh().await;
        world.services.start();
        Self { name: name.into(), world, api, provider, _providers_api: providers_api }
    }

    /// Makes an object the tenant's, and so whatever is made from its template. Pods keep to the tenant's nodes.
    pub fn own(&self, object: Value) -> Value {
        let labelled = json!({"metadata": {"labels": {LABEL: self.name}}});
        let template = match object["kind"].as_str() {
            Some("NodePool") => labelled.clone(),
            Some("Deployment") => merged(labelled.clone(), json!({"spec": {"nodeSelector": {LABEL: self.name}}})),
            _ => return merged(object, labelled),
        };
        merged(merged(object, labelled), json!({"spec": {"template": template}}))
    }

    pub fn kill(&mut self, role: Role) {
        for index in 0..self.world.services.addresses(role).len() {
            self.world.services.process(role, index).kill();
        }
    }

    /// The tenant's objects of a kind, from the API server rather than the view.
    pub async fn list(&self, kind: &str) -> Vec<PartialObjectMeta<DynamicObject>> {
        let own = ListParams::default().labels(&format!("{LABEL}={}", self.name));
        self.world.api(kind).list_metadata(&own).await.unwrap().items
    }

    /// Removes the tenant's objects of a kind at once, whatever their finalizers.
    pub async fn erase(&self, kind: &str) {
        let api = self.world.api(kind);
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        for object in self.list(kind).await {
            // Either fails if the garbage collector was quicker.
            if !object.finalizers().is_empty() {
                let _ = api.patch_metadata(&object.name_any(), &PatchParams::default(), &release).await;
            }
            let _ = api.delete(&object.name_any(), &DeleteParams::background().grace_period(0)).await;
        }
    }

    /// Stops the services, and leaves nothing behind that would slow the other tenants down.
    pub async fn leave(mut self) {
        [Role::ClusterState, Role::Scheduler, Role::Provider].into_iter().for_each(|role| self.kill(role));
        for kind in ["Deployment", "PodDisruptionBudget", "Node", "NodeClaim", "NodePool", "KWOKNodeClass", "Pod"] {
            self.erase(kind).await;
        }
    }
}
