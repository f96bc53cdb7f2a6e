//! Reads as much of the cluster as one explanation needs.

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceSlice};
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use serde::Serialize;
use tenon_engine::Alternative;
use tenon_k8s::crds::{CapacityBuffer, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};
use tenon_k8s::records::Group;
use tenon_model::{Cluster, Kind, Unreadable, keys};

use super::Subject;
use crate::input::catalog::Source;
use crate::inspect::machine::{Machine, Stage};
use crate::inspect::objects::{api_error, every, having, load};
use crate::inspect::prices::{self, Costs, Prices};
use crate::inspect::records::{Part, Records};
use crate::text::{causes, nearest};

const MOST_EVENTS: usize = 5;
const NAME: &str = "metadata.name";

#[derive(Default)]
pub(super) struct Facts {
    pub(super) cluster: Cluster,
    pub(super) records: Records,
    /// Tenon's latest about the subject, one for each reason, the oldest first.
    pub(super) events: Vec<Happening>,
    /// What kube-scheduler last said of a pod.
    pub(super) scheduler_says: String,
    pub(super) costs: Costs,
    /// For a node that has no cause to go but its price: the best that was found.
    pub(super) alternative: Option<Alternative>,
    pub(super) now: Timestamp,
}

#[derive(Serialize)]
pub(super) struct Happening {
    pub(super) time: Timestamp,
    pub(super) warning: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Facts {
    pub(super) async fn gather(
        client: &Client,
        home: Option<&str>,
        source: &Source,
        kind: Subject,
        key: &str,
    ) -> anyhow::Result<Self> {
        let mut facts = Self::default();
        load(&mut facts.cluster, every::<NodeClaim>(client), Config::default()).await?;
        match kind {
            Subject::Pod => facts.read_pod(client, key).await?,
            Subject::Node | Subject::NodeClaim => facts.read_machine(client, key).await?,
            Subject::NodeOverlay => load(&mut facts.cluster, every::<NodeOverlay>(client), Config::default()).await?,
            Subject::CapacityBuffer => {
                let api = Api::namespaced(client.clone(), key.split_once('/').unwrap_or_default().0);
                load::<CapacityBuffer>(&mut facts.cluster, api, Config::default()).await?;
            }
            Subject::ProvisioningRequest => {
                let api = Api::namespaced(client.clone(), key.split_once('/').unwrap_or_default().0);
                load::<ProvisioningRequest>(&mut facts.cluster, api, Config::default()).await?;
            }
            Subject::NodePool => {
                load(&mut facts.cluster, every::<NodePool>(client), Config::default()).await?;
                let members = Config::default().labels(&format!("{}={key}", keys::NODE_POOL));
                if facts.cluster.pools.contains_key(key) {
                    load(&mut facts.cluster, every::<Node>(client), members).await?;
                }
            }
        }
        facts.records =
            Records::or_note(client, home, if kind == Subject::Pod { Part::Reasons } else { Part::Both }).await;
        if let Err(error) = facts.read_events(client, kind, key).await {
            facts.records.notes.push(format!("Events cannot be read: {}", causes(&api_error(error))));
        }
        facts.costs = Prices::read(client, home, source).await?.of(&facts.cluster);
        if matches!(kind, Subject::Node | Subject::NodeClaim)
            && let Err(error) = facts.find_alternative(client, home, source, key).await
        {
            facts.records.notes.push(format!("No alternative can be worked out: {}", causes(&error)));
        }
        Ok(Self { now: Timestamp::now(), ..facts })
    }

    /// It takes all that a plan reads.
    async fn find_alternative(
        &mut self,
        client: &Client,
        home: Option<&str>,
        source: &Source,
        name: &str,
    ) -> anyhow::Result<()> {
        let may_have_one = |it: &Machine| {
            it.stage(None) == Stage::Ready
                && self.kept(it).and_then(|kept| kept.wanted.as_deref()).is_none_or(|why| why == "Underutilized")
        };
        if let Some(claim) = self.machine(name).filter(may_have_one).and_then(|it| it.claim) {
            let (loaded, catalogs) = prices::load(client, |_| true, home, source).await?;
            loaded.ensure_catalogs()?;
            self.alternative = tenon_engine::alternative(loaded.input(&catalogs), &claim.name);
        }
        Ok(())
    }

    async fn read_pod(&mut self, client: &Client, key: &str) -> anyhow::Result<()> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        load::<Pod>(&mut self.cluster, Api::namespaced(client.clone(), namespace), having(NAME, name)).await?;
        let Some(pod) = self.cluster.pods.get(key).cloned() else { return Ok(()) };
        if let Some(node) = &pod.node_name {
            load(&mut self.cluster, every::<Node>(client), having(NAME, node)).await?;
            let budgets = Api::namespaced(client.clone(), namespace);
            return load::<PodDisruptionBudget>(&mut self.cluster, budgets, Config::default()).await;
        }
        // Only an answer on standby needs them, and not everybody who may read pods may read these.
        let _ = load(&mut self.cluster, every::<NodePool>(client), Config::default()).await;
        let whole = Api::<Pod>::namespaced(client.clone(), namespace).get_opt(name).await.map_err(api_error)?;
        let mut conditions = whole.and_then(|pod| pod.status?.conditions).into_iter().flatten();
        let said = conditions.find(|it| it.type_ == "PodScheduled").and_then(|it| it.message).unwrap_or_default();
        // After the count of nodes for each objection comes kube-scheduler's shop talk.
        self.scheduler_says = said.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned();
        Ok(())
    }

    /// `name` may be either's.
    async fn read_machine(&mut self, client: &Client, name: &str) -> anyhow::Result<()> {
        let node = self.cluster.claims.get(name).map_or(name, |claim| &claim.status.node_name).to_owned();
        if !node.is_empty() {
            load(&mut self.cluster, every::<Node>(client), having(NAME, &node)).await?;
            load(&mut self.cluster, every::<Pod>(client), having("spec.nodeName", &node)).await?;
            load(&mut self.cluster, every::<PodDisruptionBudget>(client), Config::default()).await?;
            // Not every cluster has these, and not everybody may read them.
            let slices = load(&mut self.cluster, every::<ResourceSlice>(client), having("spec.nodeName", &node)).await;
            if slices.is_ok()
                && !self.cluster.slices.is_empty()
                && load(&mut self.cluster, every::<ResourceClaim>(client), Config::default()).await.is_err()
            {
                self.cluster.slices.clear();
            }
        }
        Ok(())
    }

    async fn read_events(&mut self, client: &Client, kind: Subject, key: &str) -> kube::Result<()> {
        let cluster = &self.cluster;
        let machine = self.machine(key).filter(|_| matches!(kind, Subject::Node | Subject::NodeClaim));
        let uids = match (kind, machine) {
            (Subject::Pod, _) => [cluster.pods.get(key).map(|pod| &pod.uid), None],
            (_, Some(machine)) => [machine.claim.map(|claim| &claim.uid), machine.node.map(|node| &node.uid)],
            _ => [cluster.pools.get(key).filter(|_| kind == Subject::NodePool).map(|pool| &pool.uid), None],
        };
        let api =
            Api::<Event>::namespaced(client.clone(), key.split_once('/').map_or("default", |(namespace, _)| namespace));
        let mut events = vec![];
        for uid in uids.into_iter().flatten() {
            let ours = ListParams::default().fields(&format!("involvedObject.uid={uid},source=tenon"));
            events.extend(api.list(&ours).await?);
        }
        // Their times are whole seconds.
        let order = |event: &Event| event.metadata.resource_version.as_ref().and_then(|it| it.parse::<u64>().ok());
        events.sort_by_key(|event| std::cmp::Reverse(order(event)));
        for event in events {
            let reason = event.reason.unwrap_or_default();
            if self.events.len() < MOST_EVENTS && self.events.iter().all(|newer| newer.reason != reason) {
                let (time, message) =
                    (event.last_timestamp.map(|it| it.0).unwrap_or_default(), event.message.unwrap_or_default());
                self.events.insert(
                    0,
                    Happening { time, warning: event.type_.is_some_and(|it| it == "Warning"), reason, message },
                );
            }
        }
        Ok(())
    }

    pub(super) fn machine(&self, name: &str) -> Option<Machine<'_>> {
        Machine::all(&self.cluster).into_iter().find(|machine| machine.is_called(name))
    }

    pub(super) fn kept(&self, machine: &Machine) -> Option<&Group> {
        Group::holding(&self.records.nodes.kept, &machine.claim?.name)
    }

    pub(super) fn missing(&self, kind: Subject, key: &str) -> anyhow::Error {
        if let Some(object) = self.cluster.unreadable.get(&Unreadable::key_for(&format!("{kind:?}"), key)) {
            return anyhow!("{kind:?} {key} cannot be read, so Tenon leaves it alone: {}", object.error);
        }
        let names: Vec<&str> = match kind {
            Subject::Pod => vec![],
            Subject::NodeOverlay => self.cluster.keys(Kind::NodeOverlay).map(|name| &**name).collect(),
            Subject::CapacityBuffer => self.cluster.keys(Kind::Buffer).map(|name| &**name).collect(),
            Subject::ProvisioningRequest => self.cluster.requests.keys().map(|name| &**name).collect(),
            Subject::Node => self.cluster.claims.values().map(|claim| &*claim.status.node_name).collect(),
            Subject::NodeClaim => self.cluster.keys(Kind::NodeClaim).map(|name| &**name).collect(),
            Subject::NodePool => self.cluster.keys(Kind::NodePool).map(|name| &**name).collect(),
        };
        let hint = nearest(key, names).map_or_else(String::new, |name| format!("; did you mean {name}?"));
        anyhow!("there is no {kind:?} {key}{hint}")
    }
}
