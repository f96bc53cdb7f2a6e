//! Stands between the core and a provider, and makes the provider misbehave.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use prost::Message;
use tenon_rpc::Channel;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::Service;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

/// A message's prefix: whether it is compressed, and its length.
const PREFIX: usize = 5;

/// What becomes of a call.
pub enum RpcFate {
    Pass,
    /// It reaches the provider once the future is done, even if the caller has given up by then.
    HoldRequest(BoxFuture<'static, ()>),
    /// It takes effect, and fails with this code.
    LoseReply(Code),
    /// It takes effect, and its reply never gets past the headers.
    Stall,
    /// It takes effect, and the encoded messages of its reply are edited. Not for endless streams.
    EditReply(Edit),
}

type Edit = Box<dyn FnOnce(&mut Vec<Vec<u8>>) + Send>;
/// Gets the method's name, such as `CreateInstance`.
type Rule = Box<dyn FnMut(&str) -> RpcFate + Send>;

impl RpcFate {
    /// Edits each message of the reply.
    pub fn edit<M: Message + Default>(mut edit: impl FnMut(&mut M) + Send + 'static) -> Self {
        Self::EditReply(Box::new(move |messages| {
            for bytes in messages {
                let mut message = M::decode(bytes.as_slice()).unwrap();
                edit(&mut message);
                *bytes = message.encode_to_vec();
            }
        }))
    }
}

struct Shared {
    upstream: Channel,
    rule: Mutex<Rule>,
}

pub struct ProviderProxy {
    shared: Arc<Shared>,
    address: String,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl ProviderProxy {
    pub async fn start(replicas: &[String]) -> Self {
        let rule: Rule = Box::new(|_| RpcFate::Pass);
        let shared = Arc::new(Shared { upstream: Channel::new(replicas).unwrap(), rule: Mutex::new(rule) });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = axum::Router::new().fallback(forward).with_state(shared.clone());
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder().add_routes(router.into()).serve_with_incoming(incoming);
        Self { shared, address, _server: AbortOnDropHandle::new(tokio::spawn(server)) }
    }

    /// For [`Services::provider_override`](crate::Services::provider_override).
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn on_call(&self, rule: impl FnMut(&str) -> RpcFate + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    relay(shared, request).await.unwrap_or_else(Status::into_http)
}

async fn relay(shared: Arc<Shared>, request: Request) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| Status::cancelled("the caller has gone"))?.to_bytes();
    let fate = shared.rule.lock()(head.uri.path().rsplit('/').next().unwrap_or_default());
    let (wait, fate) = match fate {
        RpcFate::HoldRequest(wait) => (Some(wait), RpcFate::Pass),
        other => (None, other),
    };
    let sending = tokio::spawn(async move {
        futures::future::join_all(wait).await;
        shared.upstream.clone().call(Request::from_parts(head, tonic::body::Body::new(Full::new(body)))).await
    });
    let (head, body) = sending.await.map_err(|_| Status::cancelled("the test has ended"))??.into_parts();
    let body = match fate {
        RpcFate::LoseReply(code) => return Err(Status::new(code, "an injected fault")),
        RpcFate::Stall => Body::from_stream(futures::stream::pending::<Result<Bytes, Infallible>>()),
        RpcFate::EditReply(edit) if Status::from_header_map(&head.headers).is_none() => {
            let whole = body.collect().await?;
            let trailers = whole.trailers().cloned();
            let mut messages = unframe(&whole.to_bytes());
            edit(&mut messages);
            Body::new(Full::new(frame(&messages)).with_trailers(std::future::ready(trailers.map(Ok))))
        }
        _ => Body::new(body),
    };
    Ok(Response::from_parts(head, body))
}

fn unframe(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut messages = vec![];
    while let Some(([_, length @ ..], rest)) = bytes.split_first_chunk::<PREFIX>() {
        let (message, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
        messages.push(message.to_vec());
        bytes = rest;
    }
    messages
}

fn frame(messages: &[Vec<u8>]) -> Bytes {
    messages.iter().flat_map(|message| [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()).collect()
}
