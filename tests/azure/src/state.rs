//! All that the subscription holds, and the faults that it plays.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::{Value, json};
use tenon_tests::kubelets::Machine;

use crate::{market, objects, text};

/// A request to Resource Manager, and its reply.
#[derive(Debug, Clone)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub request: Value,
    pub status: u16,
    pub reply: Value,
    pub at: Instant,
}

/// Launches that fail.
#[derive(Debug, Clone, Default)]
pub struct Refusal {
    pub code: &'static str,
    pub message: &'static str,
    /// Empty for every size.
    pub size: &'static str,
    /// Only in the zone that is asked for first.
    pub in_one_zone: bool,
    /// In the operation, after the request has been accepted.
    pub is_late: bool,
    pub zone: Option<Value>,
}

/// The next requests that match are answered with an error.
#[derive(Debug, Clone, Default)]
pub struct HttpFault {
    pub method: &'static str,
    /// Part of the path.
    pub path: &'static str,
    pub times: usize,
    pub status: u16,
    pub code: &'static str,
    pub retry_after: u64,
    /// They take effect all the same, as when a reply is lost.
    pub after_effect: bool,
}

pub(crate) struct Operation {
    pub resource: String,
    pub deletes: bool,
    pub error: Option<Value>,
    /// `None` once it has ended.
    pub due: Option<Instant>,
}

#[derive(Default)]
pub struct State {
    pub url: String,
    pub skus: Vec<Value>,
    /// Oldest first.
    pub image_versions: Vec<&'static str>,
    /// By name, the vCPUs that others use and the limit.
    pub quotas: BTreeMap<String, (i64, i64)>,
    /// Kubelets with another token do not join.
    pub bootstrap_token: String,
    pub refusals: Vec<Refusal>,
    pub http_faults: Vec<HttpFault>,
    /// No VM's or machine's operation ends.
    pub is_frozen: bool,
    /// New machines boot, and their kubelets stay silent.
    pub never_join: bool,
    /// Where the next pages of lists are said to be, instead of here.
    pub link_origin: Option<String>,
    /// What the provider's role leaves out.
    pub not_actions: Vec<&'static str>,
    /// So many requests for a later page of the price list are told to wait a second.
    pub throttled_price_pages: usize,
    /// The first row of each page of prices that was asked for.
    pub price_requests: Vec<usize>,
    pub calls: Vec<Call>,
    /// By the name of their VM.
    pub kubelets: BTreeMap<String, Machine>,
    /// By ID, in lower case.
    pub(crate) resources: BTreeMap<String, Value>,
    /// By the name of their VM, which ARM never shows again.
    pub(crate) custom_data: BTreeMap<String, String>,
    pub(crate) operations: Vec<Operation>,
}

impl State {
    pub(crate) fn new() -> Self {
        let mut state = Self {
            skus: market::skus(),
            image_versions: vec!["202609.09.0", objects::IMAGE_VERSION],
            quotas: market::quotas(),
            bootstrap_token: "abcdef.0123456789abcdef".into(),
            ..Self::default()
        };
        objects::cluster_resources().into_iter().for_each(|resource| state.insert(resource));
        state
    }

    pub fn insert(&mut self, mut resource: Value) {
        let id = text(&resource["id"]).to_owned();
        resource["name"] = id.rsplit('/').next().into();
        self.resources.insert(id.to_lowercase(), resource);
    }

    /// `Null` if there is none.
    pub fn get(&self, id: &str) -> &Value {
        self.resources.get(&id.to_lowercase()).unwrap_or(&Value::Null)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Value> {
        self.resources.get_mut(&id.to_lowercase())
    }

    pub fn remove(&mut self, id: &str) -> Option<Value> {
        self.resources.remove(&id.to_lowercase())
    }

    /// The resources of a kind, such as `virtualMachines`.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        let is_kind = |id: &str| id.rsplit('/').nth(1).is_some_and(|own| own.eq_ignore_ascii_case(kind));
        self.resources.iter().filter(|(id, _)| is_kind(id)).map(|(_, resource)| resource).collect()
    }

    /// The names of the machines, VMs and network interfaces.
    pub fn inventory(&self) -> Vec<&str> {
        ["machines", "virtualMachines", "networkInterfaces"]
            .iter()
            .flat_map(|kind| self.all(kind))
            .map(|it| text(&it["name"]))
            .collect()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.method != "GET")
    }

    /// Takes a spot VM away. Its Node lingers, as it does until the cloud controller notices.
    pub fn evict(&mut self, vm: &str) {
        let (id, kubelet) = (crate::vm_id(vm), self.kubelets.get(vm).cloned());
        assert_eq!(self.get(&id)["properties"]["priority"], "Spot");
        self.destroy_vm(&id);
        self.kubelets.extend(kubelet.map(|kubelet| (format!("{vm}, evicted"), kubelet)));
        for machine in self.resources.values_mut().filter(|it| it["properties"]["resourceId"] == id) {
            machine["properties"]["status"]["vmState"] = json!("Deleted");
        }
    }
}
