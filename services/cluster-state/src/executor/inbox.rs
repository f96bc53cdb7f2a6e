//! How schedulers and providers reach the executor.

use std::sync::Arc;

use tenon_core::Submission;
use tenon_core::provider::{Notice, ProviderId};
use tenon_model::timeouts::WORK_LEASE;
use tenon_model::{Key, Plan};
use tenon_proto::cluster::v1::{LeaseWorkResponse, Revision, SubmitPlanResponse};
use tenon_rpc::trace::traceparent;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tracing::{Span, info_span};

use crate::lease::Term;

pub enum Input {
    Wait { scheduler: Key, reply: oneshot::Sender<(LeaseWorkResponse, WorkLease)> },
    Release(Key),
    Submit(Box<Submission>, Commit),
    Notice(ProviderId, Box<Notice>),
}

/// A scheduler that waits for the outcome of its plan.
pub struct Commit {
    pub reply: oneshot::Sender<Result<SubmitPlanResponse, Status>>,
    pub span: Span,
}

#[derive(Clone)]
pub struct Inbox {
    pub term: Arc<Term>,
    pub(super) sender: mpsc::UnboundedSender<Input>,
}

/// A scheduler's hold on a piece of work. Dropping it hands the work on, unless the plan is being committed.
pub struct WorkLease {
    pub(super) inbox: Inbox,
    pub(super) id: Key,
    pub(super) committed: CancellationToken,
}

impl Inbox {
    fn send(&self, input: Input) {
        // It fails only once the term is over, and then any reply is dropped too.
        let _ = self.sender.send(input);
    }

    pub fn notify(&self, provider: ProviderId, notice: Notice) {
        self.send(Input::Notice(provider, notice.into()));
    }

    /// Waits for work, or for the end of the term.
    pub async fn lease(&self, scheduler: Key) -> Option<(LeaseWorkResponse, WorkLease)> {
        let (reply, leased) = oneshot::channel();
        self.send(Input::Wait { scheduler, reply });
        leased.await.ok()
    }

    /// The commit finishes even if the caller goes away.
    pub async fn submit(&self, lease: &str, revision: Revision, plan: Plan) -> Result<SubmitPlanResponse, Status> {
        let span = info_span!("commit", launches = plan.launches.len(), moves = plan.moves.len());
        let moves = plan.moves.iter().map(|it| {
            info_span!(parent: &span, "move", reason = %it.reason, nodes = it.removals.len(), replacements = it.launches.len())
        });
        let submission = Submission {
            lease: lease.strip_prefix(&format!("{}-", self.term.epoch)).unwrap_or_default().into(),
            sequence: Some(revision.sequence).filter(|_| revision.epoch == self.term.epoch),
            traceparent: traceparent(&span).unwrap_or_default(),
            move_traceparents: moves.map(|span| traceparent(&span).unwrap_or_default()).collect(),
            plan,
        };
        let (reply, outcome) = oneshot::channel();
        self.send(Input::Submit(submission.into(), Commit { reply, span }));
        outcome.await.unwrap_or_else(|_| Err(Status::aborted("the leader's term ended during the commit")))
    }
}

impl WorkLease {
    /// Resolves when the plan has been committed or the time is up.
    pub async fn ended(self) {
        let _ = tokio::time::timeout(WORK_LEASE, self.committed.cancelled()).await;
    }
}

impl Drop for WorkLease {
    fn drop(&mut self) {
        self.inbox.send(Input::Release(self.id.clone()));
    }
}
