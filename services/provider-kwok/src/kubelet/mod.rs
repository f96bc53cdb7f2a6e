//! What would run on the machines. It touches only fake Nodes and their pods.
//!
//! Everything is worked out from the objects as they are, and every write carries a precondition, so any number of
//! replicas can do the same work and a restart loses nothing.

mod devices;
mod leases;
mod nodes;
mod pods;
mod worklist;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tenon_model::{Catalog, DevicePool};

use self::nodes::{ACKNOWLEDGED, FakeNode};
use self::pods::PodWork;
use self::worklist::{Work, Worklist};
use crate::cloud::{self, Cloud, unless_absent};
use crate::slim;

pub struct Kubelets {
    client: Client,
    /// A kwok controller keeps Nodes Ready and runs pods. What is left is what it cannot do: boot slowly.
    external_kwok: bool,
    /// By instance type.
    templates: HashMap<String, Vec<DevicePool>>,
    nodes: Worklist<FakeNode>,
}

/// A notice that has not been acknowledged.
#[derive(Clone)]
pub struct Interruption {
    pub node: String,
    pub instance_type: String,
    pub zone: String,
}

/// A machine that has no Node yet.
struct Waiting {
    name: String,
    joins: Timestamp,
}

impl Work for Waiting {
    fn due(&self) -> Option<Timestamp> {
        Some(self.joins)
    }
}

impl Kubelets {
    pub fn new(client: Client, catalog: &Catalog, external_kwok: bool) -> Self {
        let templates = catalog.instance_types.iter().map(|kind| (kind.name.clone(), kind.devices.clone())).collect();
        Self { client, external_kwok, templates, nodes: Worklist::default() }
    }

    pub async fn run(self: Arc<Self>, cloud: Arc<Cloud>, lease_client: Client, lease_renew_seconds: u16) {
        let this = &*self;
        let read_node = |node| FakeNode::of(node, this.external_kwok);
        let nodes =
            this.nodes.run(Api::all(this.client.clone()), Config::default(), read_node, |node| this.tend_node(node));

        let (waiting, cloud) = (Worklist::default(), &*cloud);
        let read_record = |record: ConfigMap| {
            Some(Waiting { name: record.name_any(), joins: cloud::recorded_machine(&record)?.facts.boot?.joins })
        };
        let join = |machine: Arc<Waiting>| async move { cloud.join(&machine.name).await.map(|()| None) };
        let joins =
            waiting.run(cloud.records.clone(), Config::default().labels(cloud::WAITING_RECORDS), read_record, join);

        let kubelets = async {
            if !this.external_kwok {
                let (pods, bound) = (Worklist::default(), Config::default().fields("spec.nodeName!="));
                let pods = pods.run(Api::all(this.client.clone()), bound, PodWork::of, |pod| this.tend_pod(pod));
                tokio::join!(pods, leases::renew(&this.nodes, lease_client, lease_renew_seconds));
            }
        };
        tokio::join!(nodes, joins, kubelets);
    }

    pub fn interruptions(&self) -> Vec<Interruption> {
        self.nodes.collect(|node| node.interruption.as_deref().cloned())
    }

    pub async fn acknowledge_interruption(&self, name: &str) -> kube::Result<()> {
        let api = Api::<slim::Node>::all(self.client.clone());
        let node = api.get_opt(name).await?.and_then(|node| FakeNode::of(node, self.external_kwok));
        if node.is_some_and(|node| node.interruption.is_some()) {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {ACKNOWLEDGED: "true"}}}));
            unless_absent(api.patch(name, &PatchParams::default(), &patch).await)?;
        }
        Ok(())
    }

    /// From the watch, so it may lag. A launch counts for itself.
    pub fn nodes_by_reservation(&self) -> HashMap<String, u32> {
        let mut counts = HashMap::new();
        for reservation in self.nodes.collect(|node| node.reservation.clone()) {
            *counts.entry(reservation).or_default() += 1;
        }
        counts
    }
}
