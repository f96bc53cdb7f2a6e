//! The provider contract.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::Resource;
use tenon_model::{Resources, Taint};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_server::ProviderService;
use tenon_proto::provider::v1::{self as pb, Capability};
use tonic::{Request, Response, Status};
use tracing::Instrument;

use crate::class::{self, Class};
use crate::crd::AksNodeClass;
use crate::fleet::{self, State};
use crate::launch::{self, Order};
use crate::names::label;
use crate::{Azure, catalog};

const LIST_CHUNK: usize = 1000;
/// Each condition and status, with the seconds for which it is borne.
const REPAIRS: [(&str, &str, u64); 4] = [
    ("PreemptionScheduled", "True", 0),
    ("kubernetes.azure.com/NodeHealthy", "False", 0),
    ("Ready", "False", 600),
    ("Ready", "Unknown", 600),
];

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Reply<BoxStream<'static, Result<T, Status>>>;

pub struct Provider(pub Arc<Azure>);

#[tonic::async_trait]
impl ProviderService for Provider {
    async fn handshake(&self, _: Request<pb::HandshakeRequest>) -> Reply<pb::HandshakeResponse> {
        let repair = |(kind, status, seconds): (&str, &str, u64)| pb::RepairPolicy {
            condition_type: kind.into(),
            condition_status: status.into(),
            toleration: Duration::from_secs(seconds).to_wire(),
        };
        let capabilities = [
            Capability::Prices,
            Capability::Drift,
            Capability::Events,
            Capability::Sweep,
            Capability::PreviewNodeClass,
        ];
        Ok(Response::new(pb::HandshakeResponse {
            name: "azure".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            node_class_kinds: vec![pb::NodeClassKind {
                group: AksNodeClass::group(&()).into(),
                version: AksNodeClass::version(&()).into(),
                kind: AksNodeClass::kind(&()).into(),
                plural: AksNodeClass::plural(&()).into(),
                ..Default::default()
            }],
            well_known_labels: label::WELL_KNOWN.iter().map(ToString::to_string).collect(),
            repair_policies: REPAIRS.map(repair).into(),
            capabilities: capabilities.map(Into::into).into(),
            ..Default::default()
        }))
    }

    async fn resolve_node_class(
        &self,
        request: Request<pb::ResolveNodeClassRequest>,
    ) -> Reply<pb::ResolveNodeClassResponse> {
        let pb::ResolveNodeClassRequest { node_class, cluster, .. } = request.into_inner();
        Ok(Response::new(class::resolve(&self.0, node_class.as_ref(), cluster.unwrap_or_default()).await))
    }

    async fn preview_node_class(
        &self,
        request: Request<pb::PreviewNodeClassRequest>,
    ) -> Reply<pb::PreviewNodeClassResponse> {
        let pb::PreviewNodeClassRequest { node_class, cluster, .. } = request.into_inner();
        let resolved = Some(class::resolve(&self.0, node_class.as_ref(), cluster.unwrap_or_default()).await);
        Ok(Response::new(pb::PreviewNodeClassResponse { resolved }))
    }

    async fn get_catalog(&self, request: Request<pb::GetCatalogRequest>) -> Reply<pb::GetCatalogResponse> {
        let request = request.into_inner();
        let catalog = catalog::catalog(&self.0, &Class::read(request.node_class.as_ref())?).await?;
        let mut reply = pb::GetCatalogResponse { revision: catalog.revision.clone(), instance_types: vec![] };
        if request.known_revision != catalog.revision {
            reply.instance_types = catalog.types().map(|(_, kind)| kind.to_wire()).collect();
        }
        Ok(Response::new(reply))
    }

    async fn get_prices(&self, request: Request<pb::GetPricesRequest>) -> Reply<pb::GetPricesResponse> {
        let (azure, request) = (&self.0, request.into_inner());
        let catalog = catalog::catalog(azure, &Class::read(request.node_class.as_ref())?).await?;
        if request.catalog_revision != catalog.revision {
            azure.market.doubt_sizes();
            return Err(Status::failed_precondition("the catalogue has changed"));
        }
        let prices = azure.market.prices().await.ok_or_else(|| Status::unavailable("the price list is being read"))?;
        let terms = catalog::terms(azure, &catalog, &prices).await;
        let is_known = request.known_revision == terms.revision;
        Ok(Response::new(if is_known {
            pb::GetPricesResponse { revision: terms.revision, ..Default::default() }
        } else {
            terms
        }))
    }

    async fn create_instance(&self, request: Request<pb::CreateInstanceRequest>) -> Reply<pb::CreateInstanceResponse> {
        let (azure, request) = (self.0.clone(), request.into_inner());
        let class = Class::read(request.node_class.as_ref());
        let order = order(request)?;
        detached(async move { Ok(launch::launch(&azure, &order, class).await?) }).await
    }

    async fn get_instance(&self, request: Request<pb::GetInstanceRequest>) -> Reply<pb::GetInstanceResponse> {
        let reference = request.into_inner().instance.unwrap_or_default();
        let found = fleet::find(&self.0, &reference).await?.filter(|record| record.state != State::Evicted);
        if found.as_ref().is_some_and(|record| record.vm.is_empty()) {
            return Err(Status::unknown("the machine exists, but AKS has not made its VM"));
        }
        let instance = found.map(|record| record.instance(&self.0.settings));
        Ok(Response::new(pb::GetInstanceResponse { gone: instance.is_none(), instance }))
    }

    async fn delete_instance(&self, request: Request<pb::DeleteInstanceRequest>) -> Reply<pb::DeleteInstanceResponse> {
        let (azure, reference) = (self.0.clone(), request.into_inner().instance.unwrap_or_default());
        detached(async move { Ok(pb::DeleteInstanceResponse { gone: fleet::delete(&azure, &reference).await? }) }).await
    }

    async fn list_instances(&self, _: Request<pb::ListInstancesRequest>) -> Replies<pb::ListInstancesResponse> {
        let mut records = fleet::all(&self.0).await?;
        records.retain(|record| !record.vm.is_empty());
        let mut parts: Vec<_> = (records.chunks(LIST_CHUNK))
            .map(|chunk| chunk.iter().map(|record| record.instance(&self.0.settings)).collect())
            .map(|instances| pb::ListInstancesResponse { instances, complete: false })
            .collect();
        parts.push(pb::ListInstancesResponse { instances: vec![], complete: true });
        Ok(Response::new(stream::iter(parts).map(Ok).boxed()))
    }

    async fn check_drift(&self, request: Request<pb::CheckDriftRequest>) -> Reply<pb::CheckDriftResponse> {
        let request = request.into_inner();
        let reasons =
            class::check_drift(&self.0, &Class::read(request.node_class.as_ref())?, &request.instances).await?;
        Ok(Response::new(pb::CheckDriftResponse { reasons, ..Default::default() }))
    }

    async fn watch_events(&self, _: Request<pb::WatchEventsRequest>) -> Replies<pb::WatchEventsResponse> {
        let events = fleet::watch(self.0.clone()).map(|event| Ok(pb::WatchEventsResponse { event: Some(event) }));
        Ok(Response::new(events.boxed()))
    }

    async fn acknowledge_event(
        &self,
        request: Request<pb::AcknowledgeEventRequest>,
    ) -> Reply<pb::AcknowledgeEventResponse> {
        match fleet::acknowledge(&self.0, &request.get_ref().id) {
            true => Ok(Response::new(pb::AcknowledgeEventResponse {})),
            false => Err(Status::invalid_argument("id: is not that of an event")),
        }
    }

    async fn sweep(&self, request: Request<pb::SweepRequest>) -> Reply<pb::SweepResponse> {
        let azure = self.0.clone();
        detached(async move { Ok(fleet::sweep(&azure, request.get_ref()).await.map(|()| pb::SweepResponse {})?) }).await
    }
}

/// Goes on when the caller has gone, which would otherwise leave a change half made.
async fn detached<T: Send + 'static>(change: impl Future<Output = Result<T, Status>> + Send + 'static) -> Reply<T> {
    match tokio::spawn(change.in_current_span()).await {
        Ok(outcome) => outcome.map(Response::new),
        Err(panic) => Err(Status::internal(panic.to_string())),
    }
}

fn order(request: pb::CreateInstanceRequest) -> Result<Order, Status> {
    let claim = request.claim.unwrap_or_default();
    if claim.uid.is_empty() || !claim.name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(Status::invalid_argument("claim: needs a uid and a name"));
    }
    let mut taints: Vec<Taint> = vec![];
    let stated: Vec<Taint> = Convert::from_wire([claim.taints, claim.startup_taints].concat())?;
    for taint in stated.into_iter().chain([Taint::unregistered()]) {
        if !taints.iter().any(|other| other.same_slot(&taint)) {
            taints.push(taint);
        }
    }
    // They become lists on the kubelet's command line. Kubernetes allows no other characters in them.
    let labels = claim.labels.iter().flat_map(|(key, value)| [key, value]);
    let words: Vec<_> = labels.chain(taints.iter().flat_map(|taint| [&taint.key, &taint.value])).collect();
    if let Some(bad) = words.iter().find(|word| !word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)))
    {
        return Err(Status::invalid_argument(format!("claim: {bad:?} cannot be part of a label or a taint")));
    }
    let closed = request.closed_offerings.into_iter().map(|selector| Convert::from_wire(selector.requirements));
    Ok(Order {
        uid: claim.uid,
        name: claim.name,
        requirements: Convert::from_wire(claim.requirements)?,
        requests: Resources(claim.requests),
        labels: claim.labels,
        taints,
        closed: closed.collect::<Result<_, _>>()?,
        cluster: request.cluster.unwrap_or_default(),
    })
}
