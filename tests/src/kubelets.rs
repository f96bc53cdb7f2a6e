//! Joins a fake cloud's machines to the cluster, as their kubelets and the cloud's controller manager would.
//!
//! The Nodes are marked as fake, so the KWOK provider, which must be running, makes them Ready and runs their pods.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tenon_k8s::crds;
use tenon_model::{Labels, Resources, Taint, keys};
use tokio_util::task::AbortOnDropHandle;

const POLL: Duration = Duration::from_millis(100);

/// What a running machine registers.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    /// Of its Node. Never reused.
    pub name: String,
    pub provider_id: String,
    /// Besides the hostname.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
}

/// Until the result is dropped, registers each machine once when `running` first has it, and deletes its Node when
/// `running` no longer does.
pub fn run(client: &Client, running: impl Fn() -> Vec<Machine> + Send + 'static) -> AbortOnDropHandle<()> {
    let api = Api::<Node>::all(client.clone());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut joined = HashSet::new();
        loop {
            let machines = running();
            for machine in &machines {
                if !joined.contains(&machine.name) && is_done(register(&api, machine).await, 409) {
                    joined.insert(machine.name.clone());
                }
            }
            for name in &joined - &machines.into_iter().map(|machine| machine.name).collect() {
                if is_done(remove(&api, &name).await, 404) {
                    joined.remove(&name);
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }))
}

fn is_done(outcome: kube::Result<()>, done_before: u16) -> bool {
    match outcome {
        Ok(()) => true,
        Err(kube::Error::Api(status)) if status.code == done_before => true,
        Err(error) => {
            eprintln!("a simulated kubelet will try again: {error}");
            false
        }
    }
}

async fn register(api: &Api<Node>, machine: &Machine) -> kube::Result<()> {
    let mut labels = machine.labels.clone();
    labels.insert(keys::HOSTNAME.into(), machine.name.clone());
    let taints: Vec<_> = machine.taints.iter().map(crds::Taint::from).collect();
    let node = json!({
        "metadata": {"name": machine.name, "labels": labels, "annotations": {"kwok.x-k8s.io/node": "fake"}},
        "spec": {"providerID": machine.provider_id, "taints": taints},
        "status": {"capacity": machine.capacity.quantities(), "allocatable": machine.allocatable.quantities()},
    });
    api.create(&PostParams::default(), &serde_json::from_value(node).map_err(kube::Error::SerdeError)?).await.map(drop)
}

/// A finalizer may keep the Node for a while, and it must not look alive meanwhile.
async fn remove(api: &Api<Node>, name: &str) -> kube::Result<()> {
    let silence = json!({"metadata": {"annotations": {"tenon.dev/kwok-terminated": "true"}}});
    api.patch(name, &PatchParams::default(), &Patch::Merge(silence)).await?;
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    api.patch_status(name, &PatchParams::default(), &Patch::Strategic(unknown)).await?;
    api.delete(name, &DeleteParams::default()).await.map(drop)
}
