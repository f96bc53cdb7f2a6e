//! `tenon.cluster.v1.ClusterStateService`.

use std::sync::Arc;

use futures::StreamExt;
use tenon_model::Plan;
use tenon_proto::Convert;
use tenon_proto::cluster::v1::cluster_state_service_server::{ClusterStateService, ClusterStateServiceServer};
use tenon_proto::cluster::v1::{
    LeaseWorkRequest, LeaseWorkResponse, SubmitPlanRequest, SubmitPlanResponse, WatchStateRequest, WatchStateResponse,
};
use tenon_rpc::MAX_MESSAGE_BYTES;
use tokio::sync::watch;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::executor::Inbox;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::role::Role;
use crate::shadow::Stage;
use crate::state_stream;

type Reply<T> = Result<Response<T>, Status>;

pub fn routes(mirror: Arc<Mirror>, role: watch::Receiver<Role>, metrics: Metrics) -> Routes {
    Routes::new(
        ClusterStateServiceServer::new(Server { mirror, role, metrics }).max_decoding_message_size(MAX_MESSAGE_BYTES),
    )
}

struct Server {
    mirror: Arc<Mirror>,
    role: watch::Receiver<Role>,
    metrics: Metrics,
}

impl Server {
    fn leader(&self) -> Result<Inbox, Status> {
        match &*self.role.borrow() {
            Role::Leader(leader) if leader.term.check().is_ok() => Ok(leader.clone()),
            _ => Err(Status::unavailable("this replica is not the leader")),
        }
    }

    fn stage(&self) -> Option<Arc<Stage>> {
        if let Role::Standby(stage) = &*self.role.borrow() { Some(stage.clone()) } else { None }
    }
}

#[tonic::async_trait]
impl ClusterStateService for Server {
    async fn watch_state(&self, request: Request<WatchStateRequest>) -> Reply<BoxStream<WatchStateResponse>> {
        if let Some(stage) = self.stage() {
            return Ok(Response::new(stage.watch_state()));
        }
        let term = match self.leader() {
            Ok(leader) => Some(leader.term.clone()),
            Err(status) if request.get_ref().leader_only => return Err(status),
            Err(_) if !self.mirror.freshness().is_synced() => {
                return Err(Status::unavailable("this replica has not synced"));
            }
            Err(_) => None,
        };
        let parts = state_stream::state(self.mirror.clone(), term.as_ref().map_or(0, |term| term.epoch)).map(Ok);
        Ok(Response::new(match term {
            Some(term) => parts.take_until(term.ended.clone().cancelled_owned()).boxed(),
            None => parts.boxed(),
        }))
    }

    async fn lease_work(&self, request: Request<LeaseWorkRequest>) -> Reply<BoxStream<LeaseWorkResponse>> {
        if let Some(stage) = self.stage() {
            return stage.lease_work(request.get_ref().epoch).map(Response::new);
        }
        let leader = self.leader()?;
        let ended = leader.term.ended.clone().cancelled_owned();
        let leased = futures::stream::once(async move { leader.lease(request.into_inner().scheduler.into()).await });
        // The stream owns the lease, so the lease ends when the scheduler hangs up.
        let work = leased.filter_map(std::future::ready).flat_map(|(work, lease)| {
            futures::stream::iter([Ok(work)]).chain(futures::stream::pending()).take_until(lease.ended())
        });
        Ok(Response::new(work.take_until(ended).boxed()))
    }

    async fn submit_plan(&self, request: Request<SubmitPlanRequest>) -> Reply<SubmitPlanResponse> {
        if let Some(stage) = self.stage() {
            return stage.submit_plan(request.into_inner()).map(Response::new);
        }
        let leader = self.leader()?;
        let request = request.into_inner();
        let plan: Plan = Convert::from_wire(request.plan)?;
        let outcome = leader.submit(&request.lease_id, request.revision.unwrap_or_default(), plan).await?;
        self.metrics.priced(request.pool_prices, request.spending.unwrap_or_default());
        Ok(Response::new(outcome))
    }
}
