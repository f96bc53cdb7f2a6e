//! Machines, kept in the Kubernetes API. Every read here goes to the API server, so any replica gives the same answer.
//!
//! A machine is its Node. One that joins late or never also has a *record* from launch to termination: a ConfigMap of
//! the same name that holds the Node to come.

mod launch;
mod ledger;
mod node;
mod offerings;
mod order;

use std::collections::BTreeMap;
use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt, Result};
use serde::de::DeserializeOwned;
use serde_json::json;
use tenon_model::Catalog;

use self::ledger::Ledger;
use self::offerings::Offerings;
pub use self::order::Order;
use crate::machine::{self, Machine};
use crate::slim;

/// On a record: `waiting` until its Node has been created, then `joined`.
const RECORD_LABEL: &str = "tenon.dev/kwok-machine";
pub const WAITING_RECORDS: &str = "tenon.dev/kwok-machine=waiting";
const RECORD_KEY: &str = "node.json";
/// A Node takes some 60 kB while it is being read, and a page is read whole.
const PAGE_SIZE: u32 = 100;

pub struct Cloud {
    client: Client,
    nodes: Api<slim::Node>,
    pub records: Api<ConfigMap>,
    ledger: Ledger,
    offerings: Offerings,
    external_kwok: bool,
}

impl Cloud {
    pub fn new(client: Client, catalog: Catalog, external_kwok: bool) -> Self {
        let records = Api::default_namespaced(client.clone());
        Self {
            nodes: Api::all(client.clone()),
            ledger: Ledger::new(records.clone()),
            records,
            client,
            offerings: Offerings::new(catalog),
            external_kwok,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.offerings.catalog
    }

    /// The machine of that name, even if it has terminated and only its Node lingers.
    pub async fn find(&self, name: &str) -> Result<Option<Machine>> {
        match self.nodes.get_opt(name).await? {
            Some(node) => Ok(Machine::of(&node)),
            None => Ok(self.records.get_opt(name).await?.as_ref().and_then(recorded_machine)),
        }
    }

    /// Every machine that has not terminated.
    pub async fn list(&self) -> Result<Vec<Machine>> {
        let recorded = list_all(&self.records, ListParams::default().labels(RECORD_LABEL), recorded_machine).await?;
        let joined = list_all(&self.nodes, ListParams::default(), Machine::of).await?;
        let by_name: BTreeMap<_, _> =
            recorded.into_iter().chain(joined).map(|machine| (machine.name.clone(), machine)).collect();
        Ok(by_name.into_values().filter(|machine| !machine.terminated).collect())
    }

    /// Terminates a machine and deletes its Node, as a cloud's node controller would.
    pub async fn terminate(&self, name: &str) -> Result<()> {
        // The record goes first, so that a `join` in progress sees that it came too late.
        if self.records.get_opt(name).await?.as_ref().and_then(recorded_machine).is_some() {
            unless_absent(self.records.delete(name, &DeleteParams::default()).await)?;
        }
        let Some(node) = self.nodes.get_opt(name).await? else { return Ok(()) };
        let Some(machine) = Machine::of(&node) else { return Ok(()) };
        if !machine.terminated {
            let patch =
                json!({"metadata": {"annotations": {machine::TERMINATED: machine::api_time(Timestamp::now())}}});
            unless_absent(self.nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await)?;
        }
        if node.metadata.deletion_timestamp.is_none() {
            unless_absent(self.nodes.delete(name, &DeleteParams::default()).await)?;
        }
        Ok(())
    }

    /// Creates the Node of a machine that has been waiting to join.
    pub async fn join(&self, name: &str) -> Result<()> {
        let Some(record) = self.records.get_opt(name).await? else { return Ok(()) };
        let is_waiting = record.labels().get(RECORD_LABEL).is_some_and(|state| state == "waiting");
        let Some(node) = recorded_node(&record).filter(|_| is_waiting) else { return Ok(()) };
        self.create_node(node.into()).await?;
        let joined = Patch::Merge(json!({"metadata": {"labels": {RECORD_LABEL: "joined"}}}));
        match unless_absent(self.records.patch(name, &PatchParams::default(), &joined).await)? {
            Some(_) => Ok(()),
            None => self.terminate(name).await,
        }
    }

    /// `None` if there is one of that name already.
    async fn create_node(&self, json: Vec<u8>) -> Result<Option<slim::Node>> {
        let request = kube::core::Request::new(self.nodes.resource_url()).create(&PostParams::default(), json);
        unless_conflict(self.client.request(request.map_err(kube::Error::BuildRequest)?).await)
    }

    /// `None` if there is one of that name already.
    async fn create_record(&self, name: &str, node: String) -> Result<Option<ConfigMap>> {
        let mut record = ConfigMap { data: Some([(RECORD_KEY.into(), node)].into()), ..ConfigMap::default() };
        record.metadata.name = Some(name.into());
        record.labels_mut().insert(RECORD_LABEL.into(), "waiting".into());
        unless_conflict(self.records.create(&PostParams::default(), &record).await)
    }
}

fn recorded_node(record: &ConfigMap) -> Option<&str> {
    record.data.as_ref()?.get(RECORD_KEY).map(String::as_str)
}

pub fn recorded_machine(record: &ConfigMap) -> Option<Machine> {
    Machine::of(&serde_json::from_str(recorded_node(record)?).ok()?)
}

async fn list_all<K, T>(api: &Api<K>, params: ListParams, read: fn(&K) -> Option<T>) -> Result<Vec<T>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let (mut params, mut all) = (params.limit(PAGE_SIZE), vec![]);
    loop {
        let page = api.list(&params).await?;
        all.extend(page.items.iter().filter_map(read));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    unless_code(404, result)
}

/// A conflict is a name that is taken, or a precondition that failed.
pub fn unless_conflict<T>(result: Result<T>) -> Result<Option<T>> {
    unless_code(409, result)
}

fn unless_code<T>(code: u16, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(None),
        other => other.map(Some),
    }
}

/// Every replica talks to the same API server, so this is not `UNAVAILABLE`.
pub fn api_failure(error: kube::Error) -> tonic::Status {
    use tenon_proto::provider::v1::{Failure, FailureClass};
    let (class, message) = match error {
        kube::Error::Api(status) if matches!(status.code, 401 | 403) => (FailureClass::Denied, status.message),
        kube::Error::Api(status) if status.code == 429 => (FailureClass::Throttled, status.message),
        kube::Error::Api(status) => (FailureClass::Unspecified, status.message),
        other => (FailureClass::Unspecified, other.to_string()),
    };
    let message = format!("the Kubernetes API failed: {message}");
    Failure { class: class.into(), reason: "KubernetesAPIError".into(), message, ..Failure::default() }.into()
}
