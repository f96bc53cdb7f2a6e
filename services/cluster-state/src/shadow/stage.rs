//! Stands in for the leader towards schedulers, which need not know of shadow mode: it streams a cluster of its own
//! choosing, leases one question about it, and keeps the plan instead of committing it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tenon_model::timeouts::HEARTBEAT;
use tenon_model::{Cluster, Plan};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{
    LeaseWorkResponse, ObjectRef, Revision, SubmitPlanRequest, SubmitPlanResponse, WatchStateResponse, WorkKind,
};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::codegen::BoxStream;

use crate::state_stream::parts;

const TIME_LIMIT: Duration = Duration::from_secs(120);

pub struct Answer {
    pub plan: Plan,
    pub pool_prices: BTreeMap<String, f64>,
}

pub struct Stage {
    scene: watch::Sender<(Arc<Cluster>, Revision)>,
    question: watch::Sender<Option<Question>>,
    /// Ends the streams, so that schedulers look for the leader.
    pub(super) closed: CancellationToken,
}

struct Question {
    work: LeaseWorkResponse,
    leased: bool,
    answer: oneshot::Sender<Answer>,
}

impl Stage {
    pub(super) fn new() -> Self {
        // No leader's term, and no earlier shadow's, has this epoch.
        let revision = Revision { epoch: rand::random::<u64>() | (1 << 63), sequence: 0 };
        let scene = watch::Sender::new((Arc::default(), revision));
        Self { scene, question: watch::Sender::new(None), closed: CancellationToken::new() }
    }

    /// With several replicas on standby, the schedulers may all follow another.
    pub(super) fn is_followed(&self) -> bool {
        self.scene.receiver_count() > 0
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

/// The calls of `ClusterStateService`.
impl Stage {
    pub fn watch_state(&self) -> BoxStream<WatchStateResponse> {
        let mut scenes = self.scene.subscribe();
        scenes.mark_changed();
        let deltas = stream::unfold((scenes, Arc::<Cluster>::default()), |(mut scenes, known)| async move {
            let _ = timeout(HEARTBEAT, scenes.changed()).await;
            let (cluster, revision) = scenes.borrow_and_update().clone();
            Some((stream::iter(delta(&known, &cluster, revision)), (scenes, cluster)))
        });
        deltas.flatten().map(Ok).take_until(self.closed.clone().cancelled_owned()).boxed()
    }

    pub fn lease_work(self: Arc<Self>, epoch: Option<u64>) -> Result<BoxStream<LeaseWorkResponse>, Status> {
        if epoch.is_some_and(|epoch| epoch != self.scene.borrow().1.epoch) {
            return Err(Status::unavailable("this replica is on standby, and the scheduler follows another"));
        }
        let (closed, stage) = (self.closed.clone().cancelled_owned(), self);
        let leased = stream::once(async move {
            let work = stage.lease().await;
            let lease = Lease(stage, work.lease_id.clone());
            stream::iter([Ok(work)]).chain(stream::pending()).take_until(lease.ended())
        });
        Ok(leased.flatten().take_until(closed).boxed())
    }

    pub fn submit_plan(&self, request: SubmitPlanRequest) -> Result<SubmitPlanResponse, Status> {
        let SubmitPlanRequest { lease_id, plan, pool_prices, .. } = request;
        let plan = Convert::from_wire(plan)?;
        let question = self.withdraw(&lease_id);
        let question =
            question.ok_or_else(|| Status::aborted(format!("lease {lease_id:?} has ended or has been used")))?;
        // The round may just have run out of time.
        let _ = question.answer.send(Answer { plan, pool_prices });
        Ok(SubmitPlanResponse::default())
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
