mod connection;
mod deadline;
mod replicas;
mod retry;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{Request, Response};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service};

use self::replicas::Replicas;
use self::retry::Retry;
use crate::TlsArgs;
use crate::metrics::CallMetrics;
use crate::observe::{Observe, ObserveLayer, Side};
use crate::tls::Security;

/// A connection to every replica of one service, for any generated client.
///
/// It connects on first use. A call that meets a transport failure or `UNAVAILABLE` moves to the next replica until
/// its deadline, so every method called through it must be idempotent and take a single request message. The deadline
/// is the request's own timeout, or else 30 s, and ends when the response begins: it does not limit a stream.
#[derive(Clone)]
pub struct Channel {
    stack: Observe<Retry>,
    replicas: Arc<Replicas>,
}

impl Channel {
    /// Plain text, to services on this machine.
    pub fn new(addresses: &[String]) -> anyhow::Result<Self> {
        Self::open(addresses, &TlsArgs::default())
    }

    /// Each address is a replica's `host:port`, or a Kubernetes Service's `tcp://host:port`, as pods find it in their
    /// environment. Services use [`crate::Service::channel`], which adds metrics.
    pub fn open(addresses: &[String], tls: &TlsArgs) -> anyhow::Result<Self> {
        Self::with_metrics(addresses, &Security::new(tls)?, CallMetrics::default())
    }

    pub(crate) fn with_metrics(
        addresses: &[String],
        security: &Security,
        metrics: CallMetrics,
    ) -> anyhow::Result<Self> {
        let replicas = Arc::new(Replicas::new(addresses, security)?);
        let stack = ObserveLayer { side: Side::Client, metrics }.layer(Retry::new(replicas.clone()));
        Ok(Self { stack, replicas })
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.stack.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.stack.call(request)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.replicas.addresses()).finish()
    }
}
