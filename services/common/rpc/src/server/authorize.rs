//! Refuses a call, before its message is read, unless the caller's identity has the right to it.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{self, Either, Ready};
use http::Request;
use rustls::pki_types::UnixTime;
use tonic::Status;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tower::{Layer, Service};

use crate::Identity;
use crate::tls::Credentials;

/// Without credentials there are no identities, and every call passes.
#[derive(Clone)]
pub(super) struct AuthorizeLayer(pub(super) Option<Arc<Credentials>>);

impl<S> Layer<S> for AuthorizeLayer {
    type Service = Authorize<S>;

    fn layer(&self, inner: S) -> Authorize<S> {
        Authorize { inner, credentials: self.0.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Authorize<S> {
    inner: S,
    credentials: Option<Arc<Credentials>>,
}

impl<S, In> Service<Request<In>> for Authorize<S>
where
    S: Service<Request<In>, Response = http::Response<tonic::body::Body>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        match self.credentials.as_ref().map_or(Ok(()), |credentials| check(credentials, &request)) {
            Ok(()) => Either::Left(self.inner.call(request)),
            Err(status) => Either::Right(future::ok(status.into_http())),
        }
    }
}

fn check<In>(credentials: &Credentials, request: &Request<In>) -> Result<(), Status> {
    let path = request.uri().path();
    let allowed = Identity::calling(path).ok_or_else(|| Status::unimplemented("there is no such method"))?;
    let chain = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>().and_then(TlsConnectInfo::peer_certs);
    // The caller may have a newer certificate by now, and a new connection would show it.
    let held = credentials
        .current()
        .identify(&chain.unwrap_or_default(), UnixTime::now())
        .map_err(|error| Status::unavailable(format!("this connection's certificate no longer holds: {error}")))?;
    if held.iter().any(|identity| allowed.contains(identity)) {
        return Ok(());
    }
    let names = |identities: &[Identity]| identities.iter().map(|one| one.name()).collect::<Vec<_>>().join(" or ");
    let caller = if held.is_empty() { "a certificate without a Tenon name".into() } else { names(&held) };
    let message = format!("{path} is for {}, not for {caller}", names(allowed));
    tracing::warn!(error = message, "refused a call");
    Err(Status::permission_denied(message))
}
