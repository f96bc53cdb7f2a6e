//! Stands in for the leader towards schedulers, which need not know of shadow mode: it streams a cluster of its own
//! choosing, leases one question about it, and keeps the plan instead of committing it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tenon_model::{Cluster, Plan};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::cluster_state_service_server::{ClusterStateService, ClusterStateServiceServer};
use tenon_proto::cluster::v1::{
    LeaseWorkRequest, LeaseWorkResponse, ObjectRef, Revision, SubmitPlanRequest, SubmitPlanResponse, WatchStateRequest,
    WatchStateResponse, WorkKind,
};
use tenon_rpc::MAX_MESSAGE_BYTES;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tonic::codegen::BoxStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::grpc::stream::{HEARTBEAT, parts};

const TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct Answer {
    pub plan: Plan,
    pub pool_prices: BTreeMap<String, f64>,
}

pub struct Stage {
    scene: watch::Sender<(Arc<Cluster>, Revision)>,
    question: watch::Sender<Option<Question>>,
}

struct Question {
    work: LeaseWorkResponse,
    leased: bool,
    answer: oneshot::Sender<Answer>,
}

impl Stage {
    pub fn new() -> Self {
        // No leader's term, and no earlier shadow's, has this epoch.
        let revision = Revision { epoch: rand::random::<u64>() | (1 << 63), sequence: 0 };
        Self { scene: watch::Sender::new((Arc::default(), revision)), question: watch::Sender::new(None) }
    }

    /// `None` if no scheduler took the question in time, or the one that did went away.
    pub async fn ask(&self, kind: WorkKind, cluster: Cluster) -> Option<Answer> {
        let last = self.scene.borrow().1;
        let revision = Revision { sequence: last.sequence + 1, ..last };
        self.scene.send_replace((Arc::new(cluster), revision));
        let work = LeaseWorkResponse {
            lease_id: format!("shadow-{:016x}", rand::random::<u64>()),
            kind: kind.into(),
            revision: Some(revision),
            time_limit: TIME_LIMIT.to_wire(),
            ..LeaseWorkResponse::default()
        };
        let (answer, answered) = oneshot::channel();
        self.question.send_replace(Some(Question { work, leased: false, answer }));
        let answer = timeout(TIME_LIMIT, answered).await;
        self.question.send_replace(None);
        answer.ok()?.ok()
    }

    async fn lease(&self) -> LeaseWorkResponse {
        let mut changes = self.question.subscribe();
        loop {
            let mut taken = None;
            self.question.send_if_modified(|question| {
                if let Some(question) = question.as_mut().filter(|question| !question.leased) {
                    (question.leased, taken) = (true, Some(question.work.clone()));
                }
                false
            });
            match taken {
                Some(work) => return work,
                // The sender is ours, so this cannot fail.
                None => drop(changes.changed().await),
            }
        }
    }

    fn withdraw(&self, lease_id: &str) -> Option<Question> {
        let mut taken = None;
        self.question.send_if_modified(|question| {
            taken = question.take_if(|question| question.work.lease_id == lease_id);
            taken.is_some()
        });
        taken
    }
}

/// A scheduler's hold on a question. Dropping it withdraws the question.
struct Lease(Arc<Stage>, String);

impl Lease {
    async fn ended(self) {
        let is_over = |question: &Option<Question>| question.as_ref().is_none_or(|it| it.work.lease_id != self.1);
        let _ = self.0.question.subscribe().wait_for(is_over).await.map(drop);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.withdraw(&self.1);
    }
}

pub fn routes(stage: Arc<Stage>) -> Routes {
    Routes::new(ClusterStateServiceServer::new(Server(stage)).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct Server(Arc<Stage>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl ClusterStateService for Server {
    async fn watch_state(&self, _: Request<WatchStateRequest>) -> Reply<BoxStream<WatchStateResponse>> {
        let mut scenes = self.0.scene.subscribe();
        scenes.mark_changed();
        let deltas = stream::unfold((scenes, Arc::<Cluster>::default()), |(mut scenes, known)| async move {
            let _ = timeout(HEARTBEAT, scenes.changed()).await;
            let (cluster, revision) = scenes.borrow_and_update().clone();
            Some((stream::iter(delta(&known, &cluster, revision)), (scenes, cluster)))
        });
        Ok(Response::new(deltas.flatten().map(Ok).boxed()))
    }

    async fn lease_work(&self, _: Request<LeaseWorkRequest>) -> Reply<BoxStream<LeaseWorkResponse>> {
        let stage = self.0.clone();
        let leased = stream::once(async move {
            let work = stage.lease().await;
            let lease = Lease(stage, work.lease_id.clone());
            stream::iter([Ok(work)]).chain(stream::pending()).take_until(lease.ended())
        });
        Ok(Response::new(leased.flatten().boxed()))
    }

    async fn submit_plan(&self, request: Request<SubmitPlanRequest>) -> Reply<SubmitPlanResponse> {
        let SubmitPlanRequest { lease_id, plan, pool_prices, .. } = request.into_inner();
        let plan = Convert::from_wire(plan)?;
        let question = self.0.withdraw(&lease_id);
        let question =
            question.ok_or_else(|| Status::aborted(format!("lease {lease_id:?} has ended or has been used")))?;
        // The round may just have run out of time.
        let _ = question.answer.send(Answer { plan, pool_prices });
        Ok(Response::new(SubmitPlanResponse::default()))
    }
}

fn delta(
    old: &Arc<Cluster>,
    new: &Arc<Cluster>,
    revision: Revision,
) -> impl Iterator<Item = WatchStateResponse> + use<> {
    if Arc::ptr_eq(old, new) {
        return parts(vec![], vec![], revision);
    }
    let upserts = new.objects().filter(|object| old.get(object.kind(), &object.key()).as_ref() != Some(object));
    let gone = old.objects().filter(|object| new.get(object.kind(), &object.key()).is_none());
    let deletions = gone.map(|object| ObjectRef { kind: object.kind().to_wire(), key: object.key().to_wire() });
    parts(upserts.collect(), deletions.collect(), revision)
}
