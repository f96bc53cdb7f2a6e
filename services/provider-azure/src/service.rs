//! The provider contract.

use std::sync::Arc;

use futures::StreamExt;
use kube::Resource;
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_server::ProviderService;
use tenon_proto::provider::v1::{self as pb, Capability};
use tenon_provider_kit::{Replies, Reply, detached, list_in_parts, repair_policy};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use crate::args::Settings;
use crate::arm::Arm;
use crate::catalog::Market;
use crate::class::Class;
use crate::cluster::Cluster;
use crate::crd::AksNodeClass;
use crate::environment::Environment;
use crate::fleet::{Events, Fleet, State, Sweeper};
use crate::launch::{Launcher, Machines, Order, Vms};
use crate::names::label;
use crate::network::Networks;
use crate::resolve::{Galleries, Resolver, denials};

/// Each condition and status, with the minutes for which it is borne.
const REPAIRS: [(&str, &str, u64); 3] =
    [("kubernetes.azure.com/NodeHealthy", "False", 0), ("Ready", "False", 10), ("Ready", "Unknown", 10)];

pub struct Provider {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    market: Arc<Market>,
    fleet: Arc<Fleet>,
    events: Arc<Events>,
    resolver: Resolver,
    launcher: Arc<Launcher>,
    sweeper: Arc<Sweeper>,
    _node_watch: AbortOnDropHandle<()>,
}

impl Provider {
    pub fn start(
        settings: Settings,
        environment: Environment,
        arm: Arm,
        http: reqwest::Client,
        kube: kube::Client,
    ) -> Self {
        let (settings, environment, arm) = (Arc::new(settings), Arc::new(environment), Arc::new(arm));
        let price_list = settings.pricing_endpoint.clone().or_else(|| environment.pricing_endpoint());
        let cluster = Arc::new(Cluster::new(settings.clone(), kube));
        let market = Arc::new(Market::start(settings.clone(), arm.clone(), http, price_list));
        let networks = Arc::new(Networks::new(settings.clone(), arm.clone()));
        let fleet = Arc::new(Fleet::new(settings.clone(), arm.clone(), market.clone()));
        let vms = Vms {
            settings: settings.clone(),
            environment: environment.clone(),
            arm: arm.clone(),
            cluster: cluster.clone(),
            networks: networks.clone(),
        };
        let machines = Machines::new(settings.clone(), arm.clone());
        Self {
            _node_watch: AbortOnDropHandle::new(tokio::spawn(cluster.clone().follow_nodes())),
            events: Events::new(settings.clone(), arm.clone(), cluster.clone(), market.clone(), fleet.clone()).into(),
            launcher: Launcher {
                settings: settings.clone(),
                arm: arm.clone(),
                market: market.clone(),
                fleet: fleet.clone(),
                machines,
                vms,
            }
            .into(),
            sweeper: Sweeper {
                settings: settings.clone(),
                environment,
                arm: arm.clone(),
                fleet: fleet.clone(),
                turn: Default::default(),
            }
            .into(),
            resolver: Resolver {
                galleries: Galleries::new(settings.clone(), arm.clone()),
                settings: settings.clone(),
                arm: arm.clone(),
                cluster,
                market: market.clone(),
                networks,
                fleet: fleet.clone(),
            },
            settings,
            arm,
            market,
            fleet,
        }
    }
}

#[tonic::async_trait]
impl ProviderService for Provider {
    async fn handshake(&self, _: Request<pb::HandshakeRequest>) -> Reply<pb::HandshakeResponse> {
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
            repair_policies: REPAIRS.map(repair_policy).into(),
            capabilities: capabilities.map(Into::into).into(),
            ..Default::default()
        }))
    }

    async fn resolve_node_class(
        &self,
        request: Request<pb::ResolveNodeClassRequest>,
    ) -> Reply<pb::ResolveNodeClassResponse> {
        let pb::ResolveNodeClassRequest { node_class, cluster, .. } = request.into_inner();
        Ok(Response::new(self.resolver.resolve(node_class.as_ref(), cluster.unwrap_or_default()).await))
    }

    async fn preview_node_class(
        &self,
        request: Request<pb::PreviewNodeClassRequest>,
    ) -> Reply<pb::PreviewNodeClassResponse> {
        let pb::PreviewNodeClassRequest { node_class, cluster, .. } = request.into_inner();
        let resolved = Some(self.resolver.resolve(node_class.as_ref(), cluster.unwrap_or_default()).await);
        let class = Class::read(node_class.as_ref()).unwrap_or_else(|_| Class::plain());
        let denials = denials(&self.settings, &self.arm, &class).await;
        Ok(Response::new(pb::PreviewNodeClassResponse { resolved, denials }))
    }

    async fn get_catalog(&self, request: Request<pb::GetCatalogRequest>) -> Reply<pb::GetCatalogResponse> {
        let request = request.into_inner();
        let catalog = self.market.catalog(&Class::read(request.node_class.as_ref())?).await?;
        let mut reply = pb::GetCatalogResponse {
            revision: catalog.revision.clone(),
            instance_types: vec![],
            prices_estimated: true,
        };
        if request.known_revision != catalog.revision {
            reply.instance_types = catalog.types().map(|(_, kind)| kind.to_wire()).collect();
        }
        Ok(Response::new(reply))
    }

    async fn get_prices(&self, request: Request<pb::GetPricesRequest>) -> Reply<pb::GetPricesResponse> {
        let request = request.into_inner();
        let catalog = self.market.catalog(&Class::read(request.node_class.as_ref())?).await?;
        if request.catalog_revision != catalog.revision {
            self.market.recheck_sizes().await?;
            return Err(Status::failed_precondition("the catalogue has changed"));
        }
        let terms = self.market.terms(&catalog).await;
        let is_known = request.known_revision == terms.revision;
        Ok(Response::new(if is_known {
            pb::GetPricesResponse { revision: terms.revision, ..Default::default() }
        } else {
            terms
        }))
    }

    async fn create_instance(&self, request: Request<pb::CreateInstanceRequest>) -> Reply<pb::CreateInstanceResponse> {
        let (launcher, request) = (self.launcher.clone(), request.into_inner());
        let class = Class::read(request.node_class.as_ref());
        let order = Order::read(request)?;
        detached(async move { Ok(launcher.launch(&order, class).await?) }).await
    }

    async fn get_instance(&self, request: Request<pb::GetInstanceRequest>) -> Reply<pb::GetInstanceResponse> {
        let reference = request.into_inner().instance.unwrap_or_default();
        let found = self.fleet.find(&reference).await?.filter(|record| record.state != State::Evicted);
        if found.as_ref().is_some_and(|record| record.vm.is_empty()) {
            return Err(Status::unknown("the machine exists, but AKS has not made its VM"));
        }
        let instance = found.map(|record| record.instance(&self.settings));
        Ok(Response::new(pb::GetInstanceResponse { gone: instance.is_none(), instance }))
    }

    async fn delete_instance(&self, request: Request<pb::DeleteInstanceRequest>) -> Reply<pb::DeleteInstanceResponse> {
        let (fleet, reference) = (self.fleet.clone(), request.into_inner().instance.unwrap_or_default());
        detached(async move { Ok(pb::DeleteInstanceResponse { gone: fleet.delete(&reference).await? }) }).await
    }

    async fn list_instances(&self, _: Request<pb::ListInstancesRequest>) -> Replies<pb::ListInstancesResponse> {
        let records = self.fleet.all().await?;
        list_in_parts(records.iter().filter(|it| !it.vm.is_empty()).map(|it| it.instance(&self.settings)).collect())
    }

    async fn check_drift(&self, request: Request<pb::CheckDriftRequest>) -> Reply<pb::CheckDriftResponse> {
        let request = request.into_inner();
        let reasons = self.resolver.check_drift(&Class::read(request.node_class.as_ref())?, &request.instances).await?;
        Ok(Response::new(pb::CheckDriftResponse { reasons, ..Default::default() }))
    }

    async fn watch_events(&self, _: Request<pb::WatchEventsRequest>) -> Replies<pb::WatchEventsResponse> {
        let events = self.events.clone().watch().map(|event| Ok(pb::WatchEventsResponse { event: Some(event) }));
        Ok(Response::new(events.boxed()))
    }

    async fn acknowledge_event(
        &self,
        request: Request<pb::AcknowledgeEventRequest>,
    ) -> Reply<pb::AcknowledgeEventResponse> {
        match self.events.acknowledge(&request.get_ref().id) {
            true => Ok(Response::new(pb::AcknowledgeEventResponse {})),
            false => Err(Status::invalid_argument("id: is not that of an event")),
        }
    }

    async fn sweep(&self, request: Request<pb::SweepRequest>) -> Reply<pb::SweepResponse> {
        let sweeper = self.sweeper.clone();
        detached(async move { Ok(sweeper.sweep(request.get_ref()).await.map(|()| pb::SweepResponse {})?) }).await
    }
}
