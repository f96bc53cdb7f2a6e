//! The provider contract.

use std::sync::Arc;

use futures::StreamExt;
use kube::Resource;
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_server::ProviderService;
use tenon_proto::provider::v1::{self as pb, Capability};
use tenon_provider_kit::{Replies, Reply, detached, digest, list_in_parts, repair_policy};
use tonic::{Request, Response, Status};

use crate::api::Mode;
use crate::class::Class;
use crate::cloud::Cloud;
use crate::crd::Ec2NodeClass;
use crate::instances::{Machine, Sighting};
use crate::keys;

/// The kubelet's conditions and those of the EKS node monitoring agent, with the minutes that each may last.
const REPAIRS: [(&str, &str, u64); 7] = [
    ("Ready", "False", 30),
    ("Ready", "Unknown", 30),
    ("AcceleratedHardwareReady", "False", 10),
    ("StorageReady", "False", 30),
    ("NetworkingReady", "False", 30),
    ("KernelReady", "False", 30),
    ("ContainerRuntimeReady", "False", 30),
];

pub struct Provider(pub Arc<Cloud>);

#[tonic::async_trait]
impl ProviderService for Provider {
    async fn handshake(&self, _: Request<pb::HandshakeRequest>) -> Reply<pb::HandshakeResponse> {
        let capabilities = [
            Capability::Prices,
            Capability::Batch,
            Capability::Drift,
            Capability::Events,
            Capability::Register,
            Capability::FinalizeNodeClass,
            Capability::Sweep,
            Capability::PreviewNodeClass,
        ];
        Ok(Response::new(pb::HandshakeResponse {
            name: "aws".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            node_class_kinds: vec![pb::NodeClassKind {
                group: Ec2NodeClass::group(&()).into(),
                version: Ec2NodeClass::version(&()).into(),
                kind: Ec2NodeClass::kind(&()).into(),
                plural: Ec2NodeClass::plural(&()).into(),
                finalizer: String::new(),
            }],
            well_known_labels: keys::WELL_KNOWN.iter().map(ToString::to_string).collect(),
            label_aliases: [(keys::EBS_ZONE.into(), tenon_model::keys::ZONE.into())].into(),
            repair_policies: REPAIRS.map(repair_policy).into(),
            capabilities: capabilities.map(Into::into).into(),
        }))
    }

    async fn resolve_node_class(
        &self,
        request: Request<pb::ResolveNodeClassRequest>,
    ) -> Reply<pb::ResolveNodeClassResponse> {
        let cloud = self.0.clone();
        detached(async move { Ok(cloud.resolver.resolve(request.into_inner(), Mode::Apply).await?.0) }).await
    }

    async fn preview_node_class(
        &self,
        request: Request<pb::PreviewNodeClassRequest>,
    ) -> Reply<pb::PreviewNodeClassResponse> {
        Ok(Response::new(self.0.preview(request.into_inner()).await?))
    }

    async fn finalize_node_class(
        &self,
        request: Request<pb::FinalizeNodeClassRequest>,
    ) -> Reply<pb::FinalizeNodeClassResponse> {
        // A class that cannot be read must still be deletable. A sweep finds whatever was made for it.
        let class = Class::from_wire(request.into_inner().node_class).ok();
        let cloud = self.0.clone();
        detached(async move {
            if let Some(class) = class {
                cloud.sweeper.finalize(&class).await?;
            }
            Ok(pb::FinalizeNodeClassResponse {})
        })
        .await
    }

    async fn get_catalog(&self, request: Request<pb::GetCatalogRequest>) -> Reply<pb::GetCatalogResponse> {
        let request = request.into_inner();
        let class = Class::from_wire(request.node_class)?;
        let catalog = self.0.catalogs.catalog(&class).await?;
        let mut reply =
            pb::GetCatalogResponse { revision: catalog.revision(), instance_types: vec![], prices_estimated: true };
        if reply.revision != request.known_revision {
            reply.instance_types = catalog.instance_types().map(|instance_type| instance_type.to_wire()).collect();
        }
        Ok(Response::new(reply))
    }

    async fn get_prices(&self, request: Request<pb::GetPricesRequest>) -> Reply<pb::GetPricesResponse> {
        let request = request.into_inner();
        let class = Class::from_wire(request.node_class)?;
        let catalog = self.0.catalogs.catalog(&class).await?;
        if catalog.revision() != request.catalog_revision {
            return Err(Status::failed_precondition("the catalogue has changed"));
        }
        let market = self.0.catalogs.market(&class).await;
        let (mut prices, shortages) = (catalog.prices(&market), market.shortages());
        let terms: Vec<_> = prices.iter().map(|price| (price.price, price.available, price.remaining)).collect();
        let revision =
            format!("{:016x}", digest(&(request.catalog_revision, terms, &market.shifted, market.is_estimated())));
        if revision == request.known_revision {
            prices.clear();
        }
        Ok(Response::new(pb::GetPricesResponse {
            revision,
            prices,
            shortages,
            prices_estimated: market.is_estimated(),
        }))
    }

    async fn create_instance(&self, request: Request<pb::CreateInstanceRequest>) -> Reply<pb::CreateInstanceResponse> {
        let cloud = self.0.clone();
        detached(async move { cloud.launcher.create_instance(request.into_inner()).await }).await
    }

    async fn prepare_batch(&self, request: Request<pb::PrepareBatchRequest>) -> Reply<pb::PrepareBatchResponse> {
        let cloud = self.0.clone();
        detached(async move {
            Ok(pb::PrepareBatchResponse { recipe: cloud.launcher.prepare_batch(request.into_inner()).await? })
        })
        .await
    }

    async fn create_batch(&self, request: Request<pb::CreateBatchRequest>) -> Reply<pb::CreateBatchResponse> {
        let cloud = self.0.clone();
        detached(async move { cloud.launcher.create_batch(request.into_inner()).await }).await
    }

    async fn get_instance(&self, request: Request<pb::GetInstanceRequest>) -> Reply<pb::GetInstanceResponse> {
        let reference = request.into_inner().instance.unwrap_or_default();
        let mut instance = match self.0.instances.find(&reference).await? {
            Sighting::Found(machine) => machine.in_brief(),
            Sighting::Gone => return Ok(Response::new(pb::GetInstanceResponse { instance: None, gone: true })),
            Sighting::Unseen => return Err(Status::aborted("EC2 does not list the instance, which may be too new")),
        };
        if reference.provider_id.is_empty() {
            instance.claim_uid = reference.claim_uid;
        }
        Ok(Response::new(pb::GetInstanceResponse { instance: Some(instance), gone: false }))
    }

    async fn delete_instance(&self, request: Request<pb::DeleteInstanceRequest>) -> Reply<pb::DeleteInstanceResponse> {
        let reference = request.into_inner().instance.unwrap_or_default();
        let cloud = self.0.clone();
        detached(async move { Ok(pb::DeleteInstanceResponse { gone: cloud.terminator.delete(&reference).await? }) })
            .await
    }

    async fn list_instances(&self, _: Request<pb::ListInstancesRequest>) -> Replies<pb::ListInstancesResponse> {
        list_in_parts(self.0.instances.list().await?.iter().map(Machine::in_brief).collect())
    }

    async fn check_drift(&self, request: Request<pb::CheckDriftRequest>) -> Reply<pb::CheckDriftResponse> {
        self.0.drift.check_drift(request.into_inner()).await.map(Response::new)
    }

    async fn register_instance(
        &self,
        request: Request<pb::RegisterInstanceRequest>,
    ) -> Reply<pb::RegisterInstanceResponse> {
        self.0.tagger.register(request.into_inner()).await.map(Response::new)
    }

    async fn watch_events(&self, _: Request<pb::WatchEventsRequest>) -> Replies<pb::WatchEventsResponse> {
        let events = self.0.events.clone().events().map(|event| Ok(pb::WatchEventsResponse { event: Some(event) }));
        Ok(Response::new(events.boxed()))
    }

    async fn acknowledge_event(
        &self,
        request: Request<pb::AcknowledgeEventRequest>,
    ) -> Reply<pb::AcknowledgeEventResponse> {
        let id = request.into_inner().id;
        if id.is_empty() {
            return Err(Status::invalid_argument("id: is required"));
        }
        self.0.events.acknowledge(&id).await?;
        Ok(Response::new(pb::AcknowledgeEventResponse {}))
    }

    async fn sweep(&self, request: Request<pb::SweepRequest>) -> Reply<pb::SweepResponse> {
        let cloud = self.0.clone();
        detached(async move { Ok(cloud.sweeper.sweep(request.into_inner()).await.map(|()| pb::SweepResponse {})?) })
            .await
    }
}
