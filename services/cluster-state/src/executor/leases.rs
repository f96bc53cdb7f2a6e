//! The schedulers that wait for work or have some, and the traces of that work.

use std::collections::HashMap;

use jiff::Timestamp;
use tenon_core::effect::WorkKind;
use tenon_core::{Core, Grant, NotAccepted, State, Submission};
use tenon_model::timeouts::WORK_LEASE;
use tenon_model::{Cause, Key};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{self as pb, LeaseWorkResponse, Revision, SubmitPlanResponse};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::inbox::{Commit, Inbox, WorkLease};

#[derive(Default)]
pub struct Leases {
    pub waiting: Vec<(Key, oneshot::Sender<(LeaseWorkResponse, WorkLease)>)>,
    out: HashMap<Key, Out>,
    /// The open batch's trace: its root, and the span of the wait.
    batch: Option<(Span, Span)>,
}

struct Out {
    commit: Option<Commit>,
    _root: Span,
    _ends_stream: DropGuard,
}

impl Leases {
    /// Hands out all the work that is due, and returns when there may be more.
    pub fn grant(&mut self, core: &mut Core, state: &State, inbox: &Inbox) -> Option<Timestamp> {
        self.waiting.retain(|(_, reply)| !reply.is_closed());
        if core.is_batching() && self.batch.is_none() {
            let root = provision_span();
            self.batch = Some((root.clone(), info_span!(parent: &root, "batch pending pods")));
        }
        let names = |this: &Self| this.waiting.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>();
        while let Some(grant) = core.grant(state, &names(self)) {
            self.hand_out(grant, state, inbox);
        }
        self.batch.take_if(|_| !core.is_batching());
        core.next_work(state).filter(|_| !self.waiting.is_empty())
    }

    fn hand_out(&mut self, grant: Grant, state: &State, inbox: &Inbox) {
        let (scheduler, epoch, committed) = (&*grant.scheduler, inbox.term.epoch, CancellationToken::new());
        let (kind, root) = if grant.kind == WorkKind::Provision {
            let root = self.batch.take().map_or_else(provision_span, |(root, _)| root);
            let pending: usize = state.pending_shapes().map(|shape| state.pending_like(shape)).sum();
            root.record("scheduler", scheduler).record("pending_pods", pending);
            (pb::WorkKind::Provision, root)
        } else {
            (pb::WorkKind::Disrupt, info_span!(parent: None, "disrupt", scheduler))
        };
        let work = LeaseWorkResponse {
            lease_id: format!("{epoch}-{}", grant.id),
            kind: kind.into(),
            revision: Some(Revision { epoch, sequence: grant.sequence }),
            time_limit: WORK_LEASE.to_wire(),
            traceparent: tenon_rpc::trace::traceparent(&root).unwrap_or_default(),
            pools: grant.scope.0.iter().map(ToString::to_string).collect(),
        };
        self.out
            .insert(grant.id.clone(), Out { commit: None, _root: root, _ends_stream: committed.clone().drop_guard() });
        let lease = WorkLease { inbox: inbox.clone(), id: grant.id, committed };
        if let Some(at) = self.waiting.iter().position(|(name, _)| *name == grant.scheduler) {
            // If it has hung up, the lease is dropped, which hands the work on.
            let _ = self.waiting.remove(at).1.send((work, lease));
        }
    }

    pub fn release(&mut self, core: &mut Core, state: &State, id: &Key) {
        core.release(state, id);
        if self.out.get(id).is_some_and(|out| out.commit.is_none()) {
            self.out.remove(id);
        }
    }

    pub fn submit(&mut self, core: &mut Core, state: &State, submission: Submission, commit: Commit) {
        let id = submission.lease.clone();
        let status = match core.submit(state, submission) {
            Ok(()) => return drop(self.out.get_mut(&id).map(|out| out.commit.replace(commit))),
            Err(error @ NotAccepted::NoLease) => Status::aborted(error.to_string()),
            Err(error @ NotAccepted::TooOld) => Status::failed_precondition(error.to_string()),
        };
        let _ = commit.reply.send(Err(status));
    }

    pub fn committed(&mut self, id: &Key, created: &[Key], dropped: &[Cause]) {
        if let Some(commit) = self.out.remove(id).and_then(|out| out.commit) {
            let created = created.iter().map(ToString::to_string).collect();
            let rejections = dropped.iter().map(ToString::to_string).collect();
            let _ = commit.reply.send(Ok(SubmitPlanResponse { created, rejections }));
        }
    }

    pub fn commit_span(&self, id: &Key) -> Option<Span> {
        Some(self.out.get(id)?.commit.as_ref()?.span.clone())
    }
}

fn provision_span() -> Span {
    info_span!(parent: None, "provision", scheduler = Empty, pending_pods = Empty)
}
