//! `tenon.scheduler.v1.SchedulerService`.

use std::sync::Arc;

use tenon_model::{Object, Scope};
use tenon_proto::Convert;
use tenon_proto::scheduler::v1::scheduler_service_server::{SchedulerService, SchedulerServiceServer};
use tenon_proto::scheduler::v1::{PreviewRequest, PreviewResponse};
use tenon_rpc::MAX_MESSAGE_BYTES;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::solver::Solver;

pub fn routes(solver: Arc<Solver>) -> Routes {
    Routes::new(SchedulerServiceServer::new(Server(solver)).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct Server(Arc<Solver>);

#[tonic::async_trait]
impl SchedulerService for Server {
    async fn preview(&self, request: Request<PreviewRequest>) -> Result<Response<PreviewResponse>, Status> {
        let request = request.into_inner();
        let kind = request.kind();
        let mut view =
            self.0.cache.current().ok_or_else(|| Status::unavailable("this scheduler has no copy of the state"))?;
        for object in Vec::<Object>::from_wire(request.objects)? {
            Arc::make_mut(&mut view.cluster).insert(object);
        }
        let (plan, _) = self.0.solve(kind, Scope::default(), view.cluster).await?;
        Ok(Response::new(PreviewResponse { plan: plan.to_wire(), revision: Some(view.revision) }))
    }
}
