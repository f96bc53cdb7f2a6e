use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tenon_rpc::{Channel, LogFormat, ServiceArgs, TlsArgs};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

/// An address that nothing listens on. It is below the ephemeral ports, and its UDP twin keeps other tests off it.
pub fn free_address() -> SocketAddr {
    let claim = |port| {
        let lock = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        let address = TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok();
        std::mem::forget(lock);
        address
    };
    (12_000..30_000).find_map(claim).unwrap()
}

pub fn args() -> ServiceArgs {
    ServiceArgs {
        listen: Some(free_address()),
        metrics_listen: Some(free_address()),
        log_level: "error".into(),
        log_format: LogFormat::Text,
        tls: TlsArgs::default(),
    }
}

pub fn client(addresses: &[SocketAddr]) -> HealthClient<Channel> {
    HealthClient::new(Channel::new(&addresses.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap())
}

pub fn request(timeout: Duration) -> Request<HealthCheckRequest> {
    let mut request = Request::new(HealthCheckRequest::default());
    request.set_timeout(timeout);
    request
}

#[derive(Clone, Copy)]
pub enum Reply {
    Answer,
    Refuse(Code),
    Hang,
}

/// A server that replies as told. It borrows the health protocol for its one unary and one streaming method.
#[derive(Clone)]
pub struct Scripted {
    reply: Reply,
    /// The name asked about and the timeout, for each call.
    pub calls: Arc<Mutex<Vec<(String, String)>>>,
    pub streams: Arc<Mutex<Vec<mpsc::UnboundedSender<HealthCheckResponse>>>>,
}

pub struct Replica {
    pub address: SocketAddr,
    pub server: Scripted,
    _task: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Replica {
    pub fn start(reply: Reply) -> Self {
        Self::start_at(free_address(), reply)
    }

    pub fn start_at(address: SocketAddr, reply: Reply) -> Self {
        let server = Scripted { reply, calls: Arc::default(), streams: Arc::default() };
        let incoming = TcpIncoming::bind(address).unwrap().with_nodelay(Some(true));
        let task = tokio::spawn(Server::builder().serve_with_incoming(HealthServer::new(server.clone()), incoming));
        Self { address, server, _task: AbortOnDropHandle::new(task) }
    }

    pub fn calls(&self) -> usize {
        self.server.calls.lock().len()
    }
}

#[tonic::async_trait]
impl Health for Scripted {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Result<Response<HealthCheckResponse>, Status> {
        let timeout = request.metadata().get("grpc-timeout").unwrap().to_str().unwrap().to_owned();
        self.calls.lock().push((request.into_inner().service, timeout));
        match self.reply {
            Reply::Answer => Ok(Response::new(HealthCheckResponse::default())),
            Reply::Refuse(code) => Err(Status::with_details(code, "not the leader", "details".into())),
            Reply::Hang => std::future::pending().await,
        }
    }

    async fn watch(&self, _: Request<HealthCheckRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.streams.lock().push(sender);
        Ok(Response::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok).boxed()))
    }
}
