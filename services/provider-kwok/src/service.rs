//! The provider contract.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::Resource;
use tenon_k8s::crds::KwokNodeClass;
use tenon_model::{Operator, Requirement, Resources, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_server::ProviderService;
use tenon_proto::provider::v1::{self as pb, Capability, FailureClass, InstanceState};
use tokio::time::Instant;
use tonic::{Request, Response, Status};
use tracing::Instrument;

use crate::class::{Class, DEFAULT_IMAGE};
use crate::cloud::{Cloud, Order, api_failure};
use crate::kubelet::{Interruption, Kubelets};
use crate::machine::{self, Machine, PROVIDER_ID_PREFIX};

/// Faults are annotations, and changing one does not change the class's generation.
const RECHECK_CLASS_AFTER: Duration = Duration::from_secs(5);
const EVENT_POLL: Duration = Duration::from_millis(250);
const EVENT_REPEAT: Duration = Duration::from_secs(5);
const LIST_CHUNK: usize = 1000;

type Reply<T> = Result<Response<T>, Status>;

pub struct Provider {
    cloud: Arc<Cloud>,
    kubelets: Arc<Kubelets>,
    catalog_revision: String,
    /// Each reserved offering's reservation, and its terms while that is unused.
    reserved: Vec<(String, pb::Price)>,
}

impl Provider {
    pub fn new(cloud: Arc<Cloud>, kubelets: Arc<Kubelets>) -> Self {
        let mut reserved = vec![];
        for (instance_type, instance_type_index) in cloud.catalog().instance_types.iter().zip(0..) {
            for (offering, offering_index) in instance_type.offerings.iter().zip(0..) {
                if let Some(reservation) = &offering.reservation {
                    let (price, remaining) = (offering.price, reservation.remaining);
                    let terms = pb::Price { instance_type_index, offering_index, price, available: true, remaining };
                    reserved.push((reservation.id.clone(), terms));
                }
            }
        }
        Self { catalog_revision: revision(cloud.catalog()), cloud, kubelets, reserved }
    }

    /// The name of the machine that a reference means, or `None` if there can be no such machine.
    async fn name_of(&self, reference: Option<pb::InstanceRef>) -> Result<Option<String>, Status> {
        let pb::InstanceRef { provider_id, claim_uid, claim_name, .. } = reference.unwrap_or_default();
        let name = if !provider_id.is_empty() {
            // Saying "gone" of another cloud's machine would get its Node deleted.
            let foreign =
                || Status::invalid_argument(format!("instance.provider_id: {provider_id:?} is not a KWOK machine's"));
            provider_id.strip_prefix(PROVIDER_ID_PREFIX).ok_or_else(foreign)?.to_owned()
        } else if claim_uid.is_empty() {
            return Err(Status::invalid_argument("instance: needs a provider_id or a claim_uid"));
        } else if claim_name.is_empty() {
            let machines = self.cloud.list().await.map_err(api_failure)?;
            return Ok(machines
                .into_iter()
                .find(|machine| machine.facts.claim_uid == claim_uid)
                .map(|machine| machine.name));
        } else {
            machine::name_for(&claim_name, &claim_uid)
        };
        Ok(is_node_name(&name).then_some(name))
    }
}

#[tonic::async_trait]
impl ProviderService for Provider {
    async fn handshake(&self, _: Request<pb::HandshakeRequest>) -> Reply<pb::HandshakeResponse> {
        let prices = (!self.reserved.is_empty()).then_some(Capability::Prices);
        Ok(Response::new(pb::HandshakeResponse {
            name: "kwok".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            node_class_kinds: vec![pb::NodeClassKind {
                group: KwokNodeClass::group(&()).into(),
                version: KwokNodeClass::version(&()).into(),
                kind: KwokNodeClass::kind(&()).into(),
                plural: KwokNodeClass::plural(&()).into(),
                finalizer: String::new(),
            }],
            well_known_labels: self.cloud.catalog().well_known_labels.clone(),
            label_aliases: self.cloud.catalog().label_aliases.clone(),
            repair_policies: crate::repair_policies().to_wire(),
            capabilities: [Capability::Drift, Capability::Events, Capability::PreviewNodeClass]
                .into_iter()
                .chain(prices)
                .map(Into::into)
                .collect(),
        }))
    }

    async fn resolve_node_class(
        &self,
        request: Request<pb::ResolveNodeClassRequest>,
    ) -> Reply<pb::ResolveNodeClassResponse> {
        let ready = pb::NodeClassCondition { r#type: "Ready".into(), status: Some(true), ..Default::default() };
        let ready = match class(request.into_inner().node_class) {
            Ok(_) => ready,
            Err(pb::Failure { reason, message, .. }) => {
                pb::NodeClassCondition { status: Some(false), reason, message, ..ready }
            }
        };
        let recheck_after = RECHECK_CLASS_AFTER.to_wire();
        Ok(Response::new(pb::ResolveNodeClassResponse { conditions: vec![ready], recheck_after, ..Default::default() }))
    }

    async fn preview_node_class(
        &self,
        request: Request<pb::PreviewNodeClassRequest>,
    ) -> Reply<pb::PreviewNodeClassResponse> {
        let pb::PreviewNodeClassRequest { node_class, cluster, pools } = request.into_inner();
        let request = pb::ResolveNodeClassRequest { node_class, cluster, reports: vec![], pools };
        let resolved = self.resolve_node_class(Request::new(request)).await?;
        Ok(Response::new(pb::PreviewNodeClassResponse { resolved: Some(resolved.into_inner()), denials: vec![] }))
    }

    async fn get_catalog(&self, request: Request<pb::GetCatalogRequest>) -> Reply<pb::GetCatalogResponse> {
        let is_known = request.get_ref().known_revision == self.catalog_revision;
        let instance_types = if is_known { vec![] } else { self.cloud.catalog().instance_types.to_wire() };
        Ok(Response::new(pb::GetCatalogResponse {
            revision: self.catalog_revision.clone(),
            instance_types,
            prices_estimated: false,
        }))
    }

    async fn get_prices(&self, request: Request<pb::GetPricesRequest>) -> Reply<pb::GetPricesResponse> {
        if request.get_ref().catalog_revision != self.catalog_revision {
            return Err(Status::failed_precondition("the catalogue has changed"));
        }
        let taken = self.kubelets.nodes_by_reservation();
        let prices: Vec<_> = (self.reserved.iter())
            .filter_map(|(id, terms)| {
                let remaining = terms.remaining.saturating_sub(*taken.get(id)?);
                Some(pb::Price { remaining, available: remaining > 0, ..*terms })
            })
            .collect();
        Ok(Response::new(pb::GetPricesResponse { revision: revision(&prices), prices, ..Default::default() }))
    }

    async fn create_instance(&self, request: Request<pb::CreateInstanceRequest>) -> Reply<pb::CreateInstanceResponse> {
        let request = request.into_inner();
        let order = order(request.claim.unwrap_or_default(), request.closed_offerings)?;
        let cloud = self.cloud.clone();
        to_the_end(async move {
            let (machine, failures) = match class(request.node_class) {
                Ok(class) => cloud.launch(&order, &class).await?,
                // The failure promises that there is no machine, and the class may have been sound before.
                Err(failure) => {
                    let earlier = cloud.find(&machine::name_for(&order.name, &order.uid)).await.map_err(api_failure)?;
                    (earlier.ok_or(failure)?, vec![])
                }
            };
            Ok(pb::CreateInstanceResponse { instance: Some(instance(&cloud, machine)), failures })
        })
        .await
    }

    async fn get_instance(&self, request: Request<pb::GetInstanceRequest>) -> Reply<pb::GetInstanceResponse> {
        let machine = match self.name_of(request.into_inner().instance).await? {
            Some(name) => self.cloud.find(&name).await.map_err(api_failure)?,
            None => None,
        };
        let instance = machine.filter(|machine| !machine.terminated).map(|machine| instance(&self.cloud, machine));
        Ok(Response::new(pb::GetInstanceResponse { gone: instance.is_none(), instance }))
    }

    async fn delete_instance(&self, request: Request<pb::DeleteInstanceRequest>) -> Reply<pb::DeleteInstanceResponse> {
        let (name, cloud) = (self.name_of(request.into_inner().instance).await?, self.cloud.clone());
        to_the_end(async move {
            if let Some(name) = name {
                cloud.terminate(&name).await.map_err(api_failure)?;
            }
            Ok(pb::DeleteInstanceResponse { gone: true })
        })
        .await
    }

    async fn list_instances(
        &self,
        _: Request<pb::ListInstancesRequest>,
    ) -> Reply<BoxStream<'static, Result<pb::ListInstancesResponse, Status>>> {
        let (machines, cloud) = (self.cloud.list().await.map_err(api_failure)?, self.cloud.clone());
        let parts = stream::iter(machines).map(move |machine| instance(&cloud, machine)).chunks(LIST_CHUNK);
        let parts = parts.map(|instances| pb::ListInstancesResponse { instances, complete: false });
        let end = pb::ListInstancesResponse { instances: vec![], complete: true };
        Ok(Response::new(parts.chain(stream::iter([end])).map(Ok).boxed()))
    }

    async fn check_drift(&self, request: Request<pb::CheckDriftRequest>) -> Reply<pb::CheckDriftResponse> {
        let request = request.into_inner();
        let class = class(request.node_class)?;
        let drifted =
            request.instances.into_iter().filter(|instance| image_or_default(&instance.image_id) != class.image);
        let reasons = drifted.map(|instance| (instance.provider_id, "ImageDrift".into())).collect();
        Ok(Response::new(pb::CheckDriftResponse { reasons, ..Default::default() }))
    }

    async fn watch_events(
        &self,
        _: Request<pb::WatchEventsRequest>,
    ) -> Reply<BoxStream<'static, Result<pb::WatchEventsResponse, Status>>> {
        let start = (self.kubelets.clone(), HashMap::<String, Instant>::new());
        let rounds = stream::unfold(start, async |(kubelets, mut sent)| {
            tokio::time::sleep(EVENT_POLL).await;
            sent.retain(|_, time| time.elapsed() < EVENT_REPEAT);
            let mut due = kubelets.interruptions();
            due.retain(|interruption| !sent.contains_key(&interruption.node));
            sent.extend(due.iter().map(|interruption| (interruption.node.clone(), Instant::now())));
            Some((stream::iter(due), (kubelets, sent)))
        });
        let events =
            rounds.flatten().map(|interruption| Ok(pb::WatchEventsResponse { event: Some(event(interruption)) }));
        Ok(Response::new(events.boxed()))
    }

    async fn acknowledge_event(
        &self,
        request: Request<pb::AcknowledgeEventRequest>,
    ) -> Reply<pb::AcknowledgeEventResponse> {
        let node = request.into_inner().id;
        if !is_node_name(&node) {
            return Err(Status::invalid_argument("id: is not that of an event"));
        }
        self.kubelets.acknowledge_interruption(&node).await.map_err(api_failure)?;
        Ok(Response::new(pb::AcknowledgeEventResponse {}))
    }
}

/// tonic drops a handler whose caller has gone, which must not leave a change half made.
async fn to_the_end<T: Send + 'static>(change: impl Future<Output = Result<T, Status>> + Send + 'static) -> Reply<T> {
    let outcome = tokio::spawn(change.in_current_span()).await;
    outcome.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
}

/// Names go into URLs.
fn is_node_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

fn revision(content: &impl std::fmt::Debug) -> String {
    format!("{:016x}", tenon_model::stable_hash(format!("{content:?}")))
}

fn image_or_default(image: &str) -> &str {
    if image.is_empty() { DEFAULT_IMAGE } else { image }
}

fn class(class: Option<pb::NodeClass>) -> Result<Class, pb::Failure> {
    let class = class.unwrap_or_default();
    Class::from_json(&class.json).map_err(|error| pb::Failure {
        class: FailureClass::NodeClassNotReady.into(),
        reason: "InvalidNodeClass".into(),
        message: format!("KWOKNodeClass {}: {error:#}", class.name),
        ..Default::default()
    })
}

fn order(claim: pb::Claim, closed: Vec<pb::OfferingSelector>) -> Result<Order, Status> {
    if claim.uid.is_empty() || claim.name.is_empty() {
        return Err(Status::invalid_argument("claim: needs a uid and a name"));
    }
    Ok(Order {
        uid: claim.uid,
        name: claim.name,
        requirements: Convert::from_wire(claim.requirements)?,
        requests: Resources(claim.requests),
        labels: claim.labels,
        taints: Convert::from_wire(claim.taints)?,
        startup_taints: Convert::from_wire(claim.startup_taints)?,
        closed: closed
            .into_iter()
            .map(|selector| Convert::from_wire(selector.requirements))
            .collect::<Result<_, _>>()?,
    })
}

fn instance(cloud: &Cloud, machine: Machine) -> pb::Instance {
    let amounts = |text: &str| text.parse::<Resources>().unwrap_or_default().0;
    pb::Instance {
        provider_id: format!("{PROVIDER_ID_PREFIX}{}", machine.name),
        state: if machine.terminated { InstanceState::Terminating } else { InstanceState::Present }.into(),
        created: machine.launched.to_wire(),
        labels: cloud.offering_labels(&machine),
        annotations: Default::default(),
        capacity: amounts(&machine.facts.capacity),
        allocatable: amounts(&machine.facts.allocatable),
        image_id: image_or_default(&machine.facts.image).into(),
        price: machine.facts.price,
        claim_uid: machine.facts.claim_uid,
    }
}

fn event(interruption: Interruption) -> pb::Event {
    let message = "the machine is being reclaimed".to_owned();
    let offering = [
        (keys::INSTANCE_TYPE, interruption.instance_type),
        (keys::ZONE, interruption.zone),
        (keys::CAPACITY_TYPE, keys::SPOT.into()),
    ];
    let requirements = offering.map(|(key, value)| Requirement::new(key, Operator::In, [value]).to_wire()).into();
    pb::Event {
        kind: pb::EventKind::Interruption.into(),
        instance: Some(pb::InstanceRef {
            provider_id: format!("{PROVIDER_ID_PREFIX}{}", interruption.node),
            ..Default::default()
        }),
        id: interruption.node,
        reason: "SpotInterrupted".into(),
        failure: Some(pb::Failure {
            class: FailureClass::Capacity.into(),
            reason: "SpotInterrupted".into(),
            message: message.clone(),
            offerings: vec![pb::OfferingSelector { requirements }],
            ..Default::default()
        }),
        message,
        ..Default::default()
    }
}
