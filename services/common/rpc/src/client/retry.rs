//! Repeats a call over the replicas until one answers or the deadline passes.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, sleep_until};
use tonic::Status;
use tonic::body::Body;
use tower::Service;

use super::deadline;
use super::replicas::Replicas;

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
/// Short, because this is also how long a client may take to notice a new leader.
const MAX_BACKOFF: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Retry {
    replicas: Arc<Replicas>,
}

impl Retry {
    pub(super) fn new(replicas: Arc<Replicas>) -> Self {
        Self { replicas }
    }
}

impl Service<Request<Body>> for Retry {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(call(self.replicas.clone(), request))
    }
}

async fn call(replicas: Arc<Replicas>, request: Request<Body>) -> Result<Response<Body>, Status> {
    let (head, body) = request.into_parts();
    let allowed = deadline::read(&head.headers);
    let deadline = Instant::now() + allowed;
    let message = body.collect().await?.to_bytes();

    let mut backoff = FIRST_BACKOFF;
    let mut last_failure: Option<Status> = None;
    loop {
        // A whole round goes without a pause: a follower's refusal says nothing about the leader.
        for replica in replicas.in_order() {
            let mut attempt = Request::from_parts(head.clone(), Body::new(Full::new(message.clone())));
            deadline::write(attempt.headers_mut(), deadline);
            tokio::select! {
                // tonic runs timers of its own on the header, which read as CANCELLED. Ours must win.
                biased;
                () = sleep_until(deadline) => {
                    replica.mark_failed();
                    let cause = last_failure.map(|s| format!("; the last failure was {}", s.message()));
                    let message = format!("no reply within {allowed:?}{}", cause.unwrap_or_default());
                    return Err(Status::deadline_exceeded(message));
                }
                result = replica.send(attempt) => match result {
                    Ok(response) => return Ok(response.map(|body| deadline::bound(head.uri.path(), body, deadline))),
                    Err(status) => last_failure = Some(status),
                },
            }
        }
        let resume = Instant::now() + backoff.mul_f64(rand::random_range(0.5..=1.0));
        sleep_until(resume.min(deadline)).await;
        if let Some(status) = last_failure.take_if(|_| resume >= deadline) {
            return Err(status);
        }
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}
