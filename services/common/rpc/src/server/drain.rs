//! Ends open streams when the service stops, so that their clients move to another replica at once.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, Service};

#[derive(Clone)]
pub(super) struct DrainLayer(pub(super) CancellationToken);

impl<S> Layer<S> for DrainLayer {
    type Service = Drain<S>;

    fn layer(&self, inner: S) -> Drain<S> {
        Drain { inner, shutdown: self.0.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Drain<S> {
    inner: S,
    shutdown: CancellationToken,
}

impl<S, In> Service<Request<In>> for Drain<S>
where
    S: Service<Request<In>, Response = Response<Body>, Error = std::convert::Infallible>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.inner.poll_ready(cx).map_err(|never| match never {})
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let response = self.inner.call(request);
        let shutdown = Box::pin(self.shutdown.clone().cancelled_owned());
        Box::pin(async move {
            let Ok(response) = response.await;
            Ok(response.map(|inner| Body::new(DrainBody { inner, shutdown })))
        })
    }
}

struct DrainBody {
    inner: Body,
    shutdown: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl http_body::Body for DrainBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        // What is ready goes out first, so a unary reply is never cut short.
        if let Poll::Ready(frame) = Pin::new(&mut self.inner).poll_frame(cx) {
            return Poll::Ready(frame);
        }
        ready!(self.shutdown.as_mut().poll(cx));
        self.inner = Body::empty();
        let mut trailers = HeaderMap::new();
        let added = Status::unavailable("the server is stopping").add_header(&mut trailers);
        Poll::Ready(Some(added.map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}
