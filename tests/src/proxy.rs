//! Stands between a service and the real API server, and makes the network between them misbehave.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube::Client;
use parking_lot::Mutex;
use serde_json::json;
use tenon::control_plane::ControlPlane;
use tenon_k8s::client::KubeArgs;
use tokio::net::TcpListener;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

/// A request on its way to the API server.
#[derive(Debug)]
pub struct Call {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub body: String,
}

/// What becomes of a request.
pub enum Fate {
    Pass,
    /// It is answered with this status, and never reaches the server.
    Refuse(u16),
    /// It reaches the server once the future is done.
    HoldRequest(BoxFuture<'static, ()>),
    /// It takes effect, and is answered once the future is done.
    HoldReply(BoxFuture<'static, ()>),
    /// It takes effect, and the caller is told of a timeout.
    LoseReply,
}

/// What becomes of one event of a watch.
pub enum EventFate {
    Pass,
    Drop,
    /// It and all after it wait for the future.
    Hold(BoxFuture<'static, ()>),
    /// The watch ends with 410 Gone.
    Expire,
}

type CallRule = Box<dyn FnMut(&Call) -> Fate + Send>;
/// Gets the watch's path, and the event as a line of JSON.
type EventRule = Box<dyn FnMut(&str, &str) -> EventFate + Send>;

struct Shared {
    upstream: Client,
    calls: Mutex<CallRule>,
    events: Mutex<EventRule>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Self {
        let unlimited = KubeArgs { kube_client_qps: 10_000, ..KubeArgs::for_file(plane.autoscaler_kubeconfig()) };
        let shared = Arc::new(Shared {
            upstream: unlimited.client().await.unwrap(),
            calls: Mutex::new(Box::new(|_| Fate::Pass)),
            events: Mutex::new(Box::new(|_, _| EventFate::Pass)),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        });
        let kubeconfig = plane.dir().join(format!("proxy-{}.kubeconfig", address.port()));
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let router = axum::Router::new().fallback(forward).with_state(shared.clone());
        Self {
            shared,
            kubeconfig,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())),
        }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn on_call(&self, rule: impl FnMut(&Call) -> Fate + Send + 'static) {
        *self.shared.calls.lock() = Box::new(rule);
    }

    pub fn on_event(&self, rule: impl FnMut(&str, &str) -> EventFate + Send + 'static) {
        *self.shared.events.lock() = Box::new(rule);
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return failure(400) };
    let call =
        Call { method: head.method.clone(), path: head.uri.to_string(), body: String::from_utf8_lossy(&body).into() };
    let fate = shared.calls.lock()(&call);
    let (before, after, lose) = match fate {
        Fate::Pass => (None, None, false),
        Fate::Refuse(code) => return failure(code),
        Fate::HoldRequest(wait) => (Some(wait), None, false),
        Fate::HoldReply(wait) => (None, Some(wait), false),
        Fate::LoseReply => (None, None, true),
    };
    futures::future::join_all(before).await;
    head.headers.remove(http::header::HOST);
    let Ok(reply) = shared.upstream.send(http::Request::from_parts(head, body.into())).await else {
        return failure(502);
    };
    futures::future::join_all(after).await;
    if lose {
        return failure(504);
    }
    let (mut head, body) = reply.into_parts();
    head.headers.remove(http::header::TRANSFER_ENCODING);
    if !call.path.contains("watch=true") || !head.status.is_success() {
        return Response::from_parts(head, Body::new(body));
    }
    let lines =
        FramedRead::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)), LinesCodec::new());
    let events = lines.try_filter_map(move |line| {
        let fate = shared.events.lock()(&call.path, &line);
        async move {
            let line = match fate {
                EventFate::Pass => line,
                EventFate::Drop => return Ok(None),
                EventFate::Hold(wait) => wait.map(|()| line).await,
                EventFate::Expire => json!({"type": "ERROR", "object": status(410)}).to_string(),
            };
            Ok(Some(Bytes::from(line + "\n")))
        }
    });
    Response::from_parts(head, Body::from_stream(events.boxed()))
}

fn status(code: u16) -> serde_json::Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": "an injected fault"})
}

fn failure(code: u16) -> Response {
    (StatusCode::from_u16(code).unwrap(), status(code).to_string()).into_response()
}
