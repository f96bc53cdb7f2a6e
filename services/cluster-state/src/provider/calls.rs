//! The core's calls to a provider, over gRPC.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tenon_core::effect::{Answer, CloudCall, Reply};
use tenon_core::provider::{DriftReport, Instance, Notice, Registration, ResolvedClass};
use tenon_model::{Cluster, NodeClaim, NodeClass};
use tenon_proto::provider::v1::*;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::connection::Provider;
use super::wire;
use crate::error::{Error, Result};

const LIST_TIMEOUT: Duration = Duration::from_secs(120);
const DRIFT_CHECKS_AT_ONCE: usize = 1000;
const EVENTS_RETRY: Duration = Duration::from_secs(1);

fn failed(operation: &'static str, status: &Status) -> Error {
    let failure = wire::failure(Failure::from_status(status)).into();
    Error::Provider { operation, failure, is_invalid_argument: status.code() == Code::InvalidArgument }
}

impl Provider {
    /// Whether [`Provider::call`] passes the facts on.
    pub fn needs_facts(call: &CloudCall) -> bool {
        use CloudCall::{CheckDrift, Create, CreateBatch, PrepareBatch, ResolveClass};
        matches!(
            call,
            ResolveClass { .. } | CheckDrift { .. } | Create { .. } | PrepareBatch { .. } | CreateBatch { .. }
        )
    }

    pub async fn call(&self, call: CloudCall, facts: Option<ClusterFacts>) -> Reply {
        let (operation, _) = call.name();
        self.send(call, facts).await.map_err(|status| failed(operation, &status))
    }

    async fn send(&self, call: CloudCall, cluster: Option<ClusterFacts>) -> Result<Answer, Status> {
        let mut client = self.client();
        let on_wire = |class: Arc<NodeClass>| Some(class.as_ref().into());
        Ok(match call {
            CloudCall::ResolveClass { class, reports, pools } => {
                let (reports, pools) = (reports.into_iter().map(wire::node_report).collect(), self.pools(pools));
                let request = ResolveNodeClassRequest { node_class: on_wire(class), cluster, reports, pools };
                wire::resolved_class(client.resolve_node_class(request).await?.into_inner()).into()
            }
            CloudCall::FinalizeClass(class) => client
                .finalize_node_class(FinalizeNodeClassRequest { node_class: on_wire(class) })
                .await
                .map(drop)?
                .into(),
            CloudCall::CheckDrift { class, claims } => self.check_drift(&class, &claims, cluster).await?.into(),
            CloudCall::ListTypes(class) => {
                let request = GetCatalogRequest { node_class: on_wire(class), known_revision: String::new() };
                let types = client.get_catalog(request).await?.into_inner().instance_types;
                types.into_iter().map(|it| it.name).collect::<BTreeSet<_>>().into()
            }
            CloudCall::Create { claim, class, closed } => {
                let (claim, closed_offerings) = (Some(self.claim(&claim)), wire::selectors(closed));
                let request = CreateInstanceRequest { claim, node_class: on_wire(class), cluster, closed_offerings };
                let reply = client.create_instance(request).await?.into_inner();
                wire::launched(reply.instance, reply.failures).into()
            }
            CloudCall::PrepareBatch { claims, class, closed } => {
                let claims = claims.iter().map(|claim| self.claim(claim)).collect();
                let (node_class, closed_offerings) = (on_wire(class), wire::selectors(closed));
                let request = PrepareBatchRequest { claims, node_class, cluster, closed_offerings };
                client.prepare_batch(request).await?.into_inner().recipe.into()
            }
            CloudCall::CreateBatch { batch, claim, class } => {
                let (batch, claim) = (Some(wire::batch(batch)), Some(self.claim(&claim)));
                let request = CreateBatchRequest { batch, claim, node_class: on_wire(class), cluster };
                let reply = client.create_batch(request).await?.into_inner();
                wire::launched(reply.instances, reply.failures).into()
            }
            CloudCall::Register { claim, node } => {
                let (provider_id, node_name) = (claim.status.provider_id.clone(), node.to_string());
                let request = RegisterInstanceRequest { claim: Some(claim.as_ref().into()), provider_id, node_name };
                let RegisterInstanceResponse { labels, annotations } =
                    client.register_instance(request).await?.into_inner();
                Registration { labels, annotations }.into()
            }
            CloudCall::Get(instance) => {
                let reply = client.get_instance(GetInstanceRequest { instance: wire::reference(instance) }).await?;
                (reply.get_ref().gone && reply.get_ref().instance.is_none()).into()
            }
            CloudCall::Delete(instance) => {
                let request = DeleteInstanceRequest { instance: wire::reference(instance) };
                client.delete_instance(request).await?.into_inner().gone.into()
            }
            CloudCall::List => {
                let listed = timeout(LIST_TIMEOUT, self.list()).await;
                listed.map_err(|_| Status::deadline_exceeded("the list did not end"))??.into()
            }
            CloudCall::Acknowledge(id) => {
                client.acknowledge_event(AcknowledgeEventRequest { id: id.to_string() }).await.map(drop)?.into()
            }
            CloudCall::Sweep { classes, claims } => {
                let node_classes = classes.into_iter().filter_map(on_wire).collect();
                let claims =
                    claims.iter().map(|claim| Claim { requirements: vec![], ..claim.as_ref().into() }).collect();
                client.sweep(SweepRequest { node_classes, claims }).await.map(drop)?.into()
            }
        })
    }

    fn claim(&self, claim: &NodeClaim) -> Claim {
        let mut claim = Claim::from(claim);
        self.resolve_aliases(&mut claim.requirements);
        claim
    }

    fn pools(&self, pools: Vec<Vec<tenon_model::Requirement>>) -> Vec<OfferingSelector> {
        let mut pools = wire::selectors(pools);
        pools.iter_mut().for_each(|pool| self.resolve_aliases(&mut pool.requirements));
        pools
    }

    async fn check_drift(
        &self,
        class: &NodeClass,
        claims: &[Arc<NodeClaim>],
        cluster: Option<ClusterFacts>,
    ) -> Result<DriftReport, Status> {
        let mut report = DriftReport::default();
        for chunk in claims.chunks(DRIFT_CHECKS_AT_ONCE) {
            let instances = chunk.iter().map(|claim| wire::instance_of(claim)).collect();
            let request = CheckDriftRequest { node_class: Some(class.into()), cluster: cluster.clone(), instances };
            let reply = self.client().check_drift(request).await?.into_inner();
            report.reasons.extend(reply.reasons);
            report.relabels.extend(reply.relabels.into_iter().map(|(id, Relabel { set, remove })| {
                let set = set.into_iter().map(|(key, value)| (key, Some(value)));
                (id, remove.into_iter().map(|key| (key, None)).chain(set).collect())
            }));
        }
        Ok(report)
    }

    async fn list(&self) -> Result<Vec<Instance>, Status> {
        let mut parts = self.client().list_instances(ListInstancesRequest {}).await?.into_inner();
        let mut by_id = BTreeMap::new();
        while let Some(part) = parts.message().await? {
            let named = part.instances.into_iter().filter(|instance| !instance.provider_id.is_empty());
            by_id.extend(named.map(|instance| (instance.provider_id.clone(), wire::instance(instance))));
            if part.complete {
                return Ok(by_id.into_values().collect());
            }
        }
        Err(Status::data_loss("the provider's list of instances was cut short"))
    }

    /// Resolves a node class without any side effect. Also returns the rights that the provider lacks.
    pub async fn preview_class(
        &self,
        class: &NodeClass,
        cluster: &Cluster,
        facts: ClusterFacts,
    ) -> Result<(ResolvedClass, Vec<String>)> {
        let pools = self.pools(cluster.requirements_of_pools(&class.reference));
        let request = PreviewNodeClassRequest { node_class: Some(class.into()), cluster: Some(facts), pools };
        let reply = self.client().preview_node_class(request).await.map_err(|it| failed("preview a node class", &it));
        let PreviewNodeClassResponse { resolved, denials } = reply?.into_inner();
        Ok((wire::resolved_class(resolved.unwrap_or_default()), denials))
    }

    /// Passes its events on, for ever. One that is not acknowledged comes again.
    pub async fn listen(&self, hear: impl Fn(Notice)) {
        loop {
            self.attached(Some(Capability::Events)).await;
            let followed = async {
                let mut events = self.client().watch_events(WatchEventsRequest {}).await?.into_inner();
                while let Some(part) = events.message().await? {
                    hear(wire::notice(part.event.unwrap_or_default()));
                }
                Ok::<_, Status>(())
            };
            if let Err(status) = followed.await {
                tracing::warn!(error = status.message(), "a provider's stream of events broke");
            }
            sleep(EVENTS_RETRY).await;
        }
    }
}
