//! A span and metrics for each call, on either side.

use std::collections::HashMap;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::time::Instant;
use tonic::{Code, Status};
use tower::{Layer, Service};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::metrics::CallMetrics;
use crate::trace::{self, TRACEPARENT, TRACESTATE};

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Client,
    Server,
}

#[derive(Clone)]
pub(crate) struct ObserveLayer {
    pub(crate) side: Side,
    pub(crate) metrics: CallMetrics,
}

impl<S> Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Observe<S> {
        Observe { inner, side: self.side, metrics: self.metrics.clone() }
    }
}

/// Observes a call until its response headers: a stream may stay open for days.
#[derive(Clone)]
pub(crate) struct Observe<S> {
    inner: S,
    side: Side,
    metrics: CallMetrics,
}

impl<S, In, Out> Service<Request<In>> for Observe<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
    S::Error: Into<Status>,
{
    type Response = Response<Out>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Out>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let path = request.uri().path().to_owned();
        let span = match self.side {
            _ if path.starts_with("/grpc.health.") => Span::none(),
            Side::Client => client_span(&path, request.headers_mut()),
            Side::Server => server_span(&path, request.headers()),
        };
        let response = self.inner.call(request).instrument(span.clone());
        let call = Call { metrics: self.metrics.clone(), path, span, began: Instant::now(), code: Code::Cancelled };
        Box::pin(async move {
            let result = response.await.map_err(Into::into);
            match &result {
                Ok(response) => call.finish(Status::from_header_map(response.headers()).as_ref()),
                Err(status) => call.finish(Some(status)),
            }
            result
        })
    }
}

/// Records on drop, so that a call that is abandoned counts too.
struct Call {
    metrics: CallMetrics,
    path: String,
    span: Span,
    began: Instant,
    code: Code,
}

impl Call {
    fn finish(mut self, status: Option<&Status>) {
        self.code = status.map_or(Code::Ok, Status::code);
        if let Some(status) = status.filter(|status| status.code() != Code::Ok) {
            self.span.record("otel.status_description", status.message());
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.span.record("rpc.grpc.status_code", self.code as i32);
        self.metrics.record(&self.path, self.code, self.began.elapsed());
    }
}

fn call_span(path: &str, kind: &str) -> Span {
    tracing::info_span!(
        "grpc",
        otel.name = path.trim_start_matches('/'),
        otel.kind = kind,
        otel.status_description = Empty,
        rpc.system = "grpc",
        rpc.grpc.status_code = Empty,
    )
}

/// A call made outside any span is housekeeping, and a trace of its own would be noise.
fn client_span(path: &str, headers: &mut HeaderMap) -> Span {
    if trace::traceparent(&Span::current()).is_none() {
        return Span::none();
    }
    let span = call_span(path, "client");
    let fields = trace::inject(&span);
    for name in [TRACEPARENT, TRACESTATE] {
        if let Some(value) = fields.get(name).filter(|v| !v.is_empty()).and_then(|v| HeaderValue::from_str(v).ok()) {
            headers.insert(name, value);
        }
    }
    span
}

fn server_span(path: &str, headers: &HeaderMap) -> Span {
    if !headers.contains_key(TRACEPARENT) {
        return Span::none();
    }
    let fields: HashMap<_, _> = [TRACEPARENT, TRACESTATE]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned())))
        .collect();
    let span = call_span(path, "server");
    trace::extract(&span, &fields);
    span
}
