//! Stands between a service and the real API server, and makes the network between them misbehave.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tenon::control_plane::ControlPlane;
use tenon_k8s::client::KubeArgs;
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// A request on its way to the API server.
#[derive(Debug)]
pub struct Call {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub body: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }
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
    /// It takes effect, and its reply is edited. Not for watches.
    EditReply(Box<dyn FnOnce(&mut Value) + Send>),
}

/// What becomes of one event of a watch.
pub enum EventFate {
    Pass,
    Drop,
    /// It and all after it wait for the future.
    Hold(BoxFuture<'static, ()>),
    /// The watch ends with 410 Gone.
    Expire,
    /// These lines are sent in its place.
    Replace(Vec<String>),
}

type CallRule = Box<dyn FnMut(&Call) -> Fate + Send>;
/// Gets the watch's path, and the event as a line of JSON.
type EventRule = Box<dyn FnMut(&str, &str) -> EventFate + Send>;

struct Shared {
    upstream: Client,
    calls: Mutex<CallRule>,
    events: Mutex<EventRule>,
    /// A label selector that is added to every list and watch outside a namespace.
    scope: Option<String>,
    /// Ends the watches that are open.
    expiry: Mutex<CancellationToken>,
    /// Read-locked by each write that the API server has yet to answer.
    writing: Arc<RwLock<()>>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Proxy {
    pub async fn start(plane: &ControlPlane) -> Self {
        Self::start_scoped(plane, "default", None).await
    }

    /// Its kubeconfig names `namespace`, and its callers see only what has the label `scope`.
    pub(crate) async fn start_scoped(plane: &ControlPlane, namespace: &str, scope: Option<String>) -> Self {
        let unlimited = KubeArgs { kube_client_qps: 10_000, ..KubeArgs::for_file(plane.autoscaler_kubeconfig()) };
        let shared = Arc::new(Shared {
            upstream: unlimited.client().await.unwrap(),
            calls: Mutex::new(Box::new(|_| Fate::Pass)),
            events: Mutex::new(Box::new(|_, _| EventFate::Pass)),
            scope,
            expiry: Mutex::default(),
            writing: Arc::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        // Without one of its own, each client would read all of the system's.
        let ca = plane.dir().join(format!("proxy-{}.crt", address.port()));
        std::fs::write(&ca, plane.ca_pem()).unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}"), "certificate-authority": ca}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "namespace": namespace}}],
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

    /// Ends every open watch with 410 Gone.
    pub fn expire_watches(&self) {
        std::mem::take(&mut *self.shared.expiry.lock()).cancel();
    }

    /// Waits for the writes that have reached the API server, even if their callers have gone.
    pub async fn settle(&self) {
        drop(self.shared.writing.write().await);
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return failure(400) };
    let call =
        Call { method: head.method.clone(), path: head.uri.to_string(), body: String::from_utf8_lossy(&body).into() };
    let expiry = shared.expiry.lock().clone();
    let mut fate = shared.calls.lock()(&call);
    match &mut fate {
        Fate::Refuse(code) => return failure(*code),
        Fate::HoldRequest(wait) => wait.await,
        _ => {}
    }
    if shared.scope.is_some() && is_never_in_scope(&call.path) {
        return nothing(&call);
    }
    let Some(reply) = shared.send(&call, head, body).await else { return failure(502) };
    let (mut head, body) = reply.into_parts();
    head.headers.remove(http::header::TRANSFER_ENCODING);
    match fate {
        Fate::HoldReply(wait) => wait.await,
        Fate::LoseReply => return failure(504),
        Fate::EditReply(edit) if head.status.is_success() => {
            let Ok(bytes) = body.collect_bytes().await else { return failure(502) };
            let mut reply = serde_json::from_slice(&bytes).unwrap();
            edit(&mut reply);
            return (head.status, axum::Json(reply)).into_response();
        }
        _ => {}
    }
    let is_stream = call.is_watch() && head.status.is_success();
    Response::from_parts(head, if is_stream { relay_events(shared, call.path, body, expiry) } else { Body::new(body) })
}

impl Shared {
    async fn send(&self, call: &Call, mut head: Parts, body: Bytes) -> Option<http::Response<kube::client::Body>> {
        head.headers.remove(http::header::HOST);
        if let Some(label) = self.scope.as_ref().filter(|_| !call.is_write() && !call.path.contains("/namespaces")) {
            head.uri = selecting(&call.path, label).parse().unwrap();
        }
        let writing = if call.is_write() { Some(self.writing.clone().read_owned().await) } else { None };
        let (upstream, request) = (self.upstream.clone(), http::Request::from_parts(head, body.into()));
        let sending = tokio::spawn(async move { upstream.send(request).inspect(|_| drop(writing)).await });
        sending.await.ok()?.ok()
    }
}

/// Tenants have none of these. Over half of their watches, each with a TLS handshake, are spared by saying so.
fn is_never_in_scope(path: &str) -> bool {
    ["/apis/storage.k8s.io/", "/api/v1/persistentvolume", "/apis/apps/v1/daemonsets", "/api/v1/namespaces?"]
        .iter()
        .any(|prefix| path.starts_with(prefix))
}

fn nothing(call: &Call) -> Response {
    if !call.is_watch() {
        return axum::Json(json!({"metadata": {"resourceVersion": "1"}, "items": []})).into_response();
    }
    let silence = tokio::time::sleep(Duration::from_secs(60)).map(|()| std::io::Result::Ok(Bytes::new()));
    Body::from_stream(silence.into_stream()).into_response()
}

/// They are half of every object, and nobody reads them.
fn without_managed_fields(mut event: String) -> String {
    const FIELD: &str = r#""managedFields":["#;
    if let Some(start) = event.find(FIELD).map(|at| at + FIELD.len())
        && let Some(length) = event[start..].find("}]")
    {
        event.replace_range(start..=start + length, "");
    }
    event
}

/// A read of one object ignores the selector.
fn selecting(path: &str, label: &str) -> String {
    const PARAMETER: &str = "labelSelector=";
    match path.split_once(PARAMETER) {
        Some((before, after)) => format!("{before}{PARAMETER}{label},{after}"),
        None => format!("{path}{}{PARAMETER}{label}", if path.contains('?') { '&' } else { '?' }),
    }
}

fn relay_events(shared: Arc<Shared>, path: String, body: kube::client::Body, expiry: CancellationToken) -> Body {
    let gone = || json!({"type": "ERROR", "object": status(410)}).to_string();
    let lines =
        FramedRead::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)), LinesCodec::new());
    let events = lines.try_filter_map(move |line| {
        let line = if shared.scope.is_some() { without_managed_fields(line) } else { line };
        let fate = shared.events.lock()(&path, &line);
        async move {
            Ok(match fate {
                EventFate::Pass => Some(line),
                EventFate::Drop => None,
                EventFate::Hold(wait) => wait.map(|()| Some(line)).await,
                EventFate::Expire => Some(gone()),
                EventFate::Replace(lines) => Some(lines.join("\n")),
            })
        }
    });
    let events = events.take_until(expiry.clone().cancelled_owned());
    let end = futures::stream::once(async move { expiry.is_cancelled().then(|| Ok(gone())) });
    Body::from_stream(events.chain(end.filter_map(std::future::ready)).map_ok(|line| Bytes::from(line + "\n")).boxed())
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": "Injected", "message": "an injected fault"})
}

fn failure(code: u16) -> Response {
    (StatusCode::from_u16(code).unwrap(), status(code).to_string()).into_response()
}
