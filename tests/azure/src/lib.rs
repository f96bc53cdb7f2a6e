//! A fake Azure on loopback: Resource Manager, sign-in and retail prices, over TLS.
//!
//! Tests read and steer it through [`Azure::state`]. Microsoft's Python SDK keeps it honest: see `sdk/check.py`.

mod compute;
mod kubelet;
mod market;
pub mod objects;
mod server;
mod state;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::core::TypeMeta;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
pub use state::{Call, HttpFault, Refusal, State};
use tempfile::TempDir;
use tenon_tests::{Cloud, Json, World, kubelets};
use tokio_util::task::AbortOnDropHandle;

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-00000000000a";
pub const TENANT: &str = "00000000-0000-0000-0000-00000000000b";
pub const LOCATION: &str = "eastus";
/// With capitals, which provider IDs lose.
pub const NODE_GROUP: &str = "MC_shop_Test_eastus";
pub const POOL: &str = "tenon";
/// As a client secret, and as a federated token.
pub const PASSWORD: &str = "not-a-real-secret";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Scriptless,
    Machines,
}

impl Mode {
    /// Also the name of its [`Cloud`].
    pub fn name(self) -> &'static str {
        if self == Self::Machines { "aksmachineapi" } else { "aksscriptless" }
    }
}

/// The ID of something in the nodes' resource group.
pub fn in_node_group(rest: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{NODE_GROUP}/providers/{rest}")
}

pub fn vm_id(name: &str) -> String {
    in_node_group(&format!("Microsoft.Compute/virtualMachines/{name}"))
}

pub fn nic_id(name: &str) -> String {
    in_node_group(&format!("Microsoft.Network/networkInterfaces/{name}"))
}

pub fn subnet_id() -> String {
    in_node_group("Microsoft.Network/virtualNetworks/aks-vnet-12345678/subnets/aks-subnet")
}

pub fn cluster_id() -> String {
    format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/shop/providers/Microsoft.ContainerService/managedClusters/test"
    )
}

pub fn machine_id(name: &str) -> String {
    format!("{}/agentPools/{POOL}/machines/{name}", cluster_id())
}

pub fn provider_id(vm: &str) -> String {
    format!("azure://{}", vm_id(vm).replace(NODE_GROUP, &NODE_GROUP.to_lowercase()))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The whole of a program that is the provider.
pub fn provider_main() -> ExitCode {
    tenon_provider_azure::main()
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[derive(Clone)]
pub struct Azure {
    state: Arc<Mutex<State>>,
    dir: Arc<TempDir>,
    _server: Arc<AbortOnDropHandle<()>>,
}

impl Azure {
    pub async fn start() -> Self {
        let (dir, state) = (TempDir::new().unwrap(), Arc::new(Mutex::new(State::new())));
        let (server, ca) = server::start(state.clone()).await;
        let url = state.lock().url.clone();
        let environment = json!({"name": "AzurePublicCloud", "resourceManagerEndpoint": url, "activeDirectoryEndpoint": url, "tokenAudience": url});
        for (file, content) in
            [("ca.pem", ca), ("environment.json", environment.to_string()), ("token", PASSWORD.into())]
        {
            std::fs::write(dir.path().join(file), content).unwrap();
        }
        Self { state, dir: dir.into(), _server: server.into() }
    }

    /// With every operation that is due finished.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.advance();
        state
    }

    /// `ca.pem`, say.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The provider, which knows no address but ours. It signs in by workload identity in one mode and by a client
    /// secret in the other.
    pub fn cloud(&self, program: &str, mode: Mode, replicas: usize) -> Cloud {
        let file = |name| self.file(name).display().to_string();
        let mut env = vec![
            ("SSL_CERT_FILE", file("ca.pem")),
            ("AZURE_ENVIRONMENT_FILEPATH", file("environment.json")),
            ("PRICING_ENDPOINT", format!("{}/api/retail/prices", self.state().url)),
            ("AZURE_CLIENT_ID", "tenon".into()),
            ("AZURE_TENANT_ID", TENANT.into()),
            ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION.into()),
            ("LOCATION", LOCATION.into()),
            ("CLUSTER_NAME", "test".into()),
            ("ARM_RESOURCE_GROUP", "shop".into()),
            ("AZURE_NODE_RESOURCE_GROUP", NODE_GROUP.into()),
            ("VNET_SUBNET_ID", subnet_id()),
            ("PROVISION_MODE", mode.name().into()),
            ("POLL_INTERVAL", "1s".into()),
            ("CLASS_RECHECK_INTERVAL", "1s".into()),
        ];
        env.extend(match mode {
            Mode::Machines => {
                vec![("AZURE_FEDERATED_TOKEN_FILE", file("token")), ("AKS_MACHINES_POOL_NAME", POOL.into())]
            }
            Mode::Scriptless => vec![
                ("AZURE_CLIENT_SECRET", PASSWORD.into()),
                ("CLUSTER_ENDPOINT", "https://test.aks.example:443".into()),
                ("SSH_PUBLIC_KEY", "ssh-ed25519 AAAA test".into()),
                ("NODE_IDENTITIES", in_node_group("Microsoft.ManagedIdentity/userAssignedIdentities/kubelet")),
                ("KUBELET_IDENTITY_CLIENT_ID", "kubelet".into()),
            ],
        });
        let args = vec!["--kubeconfig".into(), file("kubeconfig")];
        Cloud {
            name: mode.name(),
            program: program.into(),
            args,
            env,
            replicas,
            crd: json!(tenon_provider_azure::crd()),
        }
    }

    /// Makes a cluster this subscription's. Call it before the services start. The provider gets no more rights there
    /// than the docs list, and machines join until the result is dropped.
    pub async fn attach(&self, world: &World) -> AbortOnDropHandle<()> {
        let mut config = json!(Kubeconfig::read_from(world.plane.kubeconfig()).unwrap());
        config["users"][0]["user"]["as"] = objects::USER.into();
        std::fs::write(self.file("kubeconfig"), config.to_string()).unwrap();
        let token = objects::bootstrap_token(&self.state().bootstrap_token);
        for object in objects::rights().into_iter().chain([token]) {
            apply(world, &object, false).await.unwrap();
        }
        let azure = self.clone();
        kubelets::run(&world.client, move || azure.state().kubelets.values().cloned().collect())
    }
}

/// Applies an object of any kind, in the version that it names.
pub async fn apply(world: &World, object: &Value, dry_run: bool) -> kube::Result<Value> {
    let types = TypeMeta { api_version: text(&object["apiVersion"]).into(), kind: text(&object["kind"]).into() };
    let (client, resource) = (world.client.clone(), ApiResource::from_gvk(&types.try_into().unwrap()));
    let api: Api<DynamicObject> = match object["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let params = PatchParams { dry_run, ..PatchParams::apply("test").force() };
    api.patch(object.name(), &params, &Patch::Apply(object)).await.map(|stored| json!(stored))
}
