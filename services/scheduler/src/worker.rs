//! Lease, solve, submit.

use std::sync::Arc;
use std::time::Duration;

use tenon_model::timeouts::CATCH_UP;
use tenon_model::{Key, Scope};
use tenon_proto::Convert;
use tenon_proto::cluster::v1::{LeaseWorkRequest, LeaseWorkResponse, SubmitPlanRequest};
use tokio::time::{sleep, timeout};
use tonic::{Request, Status};
use tracing::Instrument;

use crate::ClusterState;
use crate::solver::Solver;

/// A commit creates its NodeClaims before it answers, and there may be thousands.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub async fn work(mut client: ClusterState, solver: Arc<Solver>) {
    let name = format!("{}_{}", std::env::var("HOSTNAME").unwrap_or_else(|_| "scheduler".into()), std::process::id());
    loop {
        // Without a copy, work would only wait here while another replica could do it.
        solver.cache.ready().await;
        if let Err(status) = lease(&mut client, &solver, &name).await {
            tracing::warn!(error = status.message(), "a piece of work was not done");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

async fn lease(client: &mut ClusterState, solver: &Solver, name: &str) -> Result<(), Status> {
    let Some(epoch) = solver.cache.current().map(|view| view.revision.epoch) else { return Ok(()) };
    let waiting = async {
        let request = LeaseWorkRequest { scheduler: name.to_owned(), epoch: Some(epoch) };
        let mut lease = client.lease_work(request).await?.into_inner();
        Ok::<_, Status>(lease.message().await?.map(|work| (work, lease)))
    };
    let leased = tokio::select! {
        leased = waiting => leased?,
        () = solver.cache.leaves(epoch) => None,
    };
    let Some((work, mut lease)) = leased else { return Ok(()) };
    let span = tracing::info_span!("plan", kind = work.kind().as_str_name());
    tenon_rpc::trace::set_parent(&span, &work.traceparent);
    // The stream is the lease: it stays open until the plan is in, and if it ends first the work is no longer ours.
    tokio::select! {
        biased;
        done = carry_out(client, solver, work).instrument(span) => done,
        ended = async { let ended = lease.message().await; sleep(PAUSE_AFTER_FAILURE).await; ended } => ended.map(drop),
    }
}

async fn carry_out(client: &mut ClusterState, solver: &Solver, work: LeaseWorkResponse) -> Result<(), Status> {
    let view = timeout(CATCH_UP, solver.cache.at_least(work.revision.unwrap_or_default())).await.ok().flatten();
    let view = view.ok_or_else(|| Status::deadline_exceeded("the copy of the state is behind the work"))?;
    let scope = Scope(work.pools.iter().map(|pool| Key::from(pool.as_str())).collect());
    let (plan, prices) = solver.solve(work.kind(), scope, view.cluster).await?;
    let mut request = Request::new(SubmitPlanRequest {
        lease_id: work.lease_id,
        revision: Some(view.revision),
        plan: plan.to_wire(),
        pool_prices: prices.by_pool,
        spending: Some(prices.spending),
    });
    request.set_timeout(COMMIT_TIMEOUT);
    let outcome = client.submit_plan(request).await?.into_inner();
    tracing::debug!(created = outcome.created.len(), rejected = outcome.rejections.len(), "a plan was committed");
    Ok(())
}
