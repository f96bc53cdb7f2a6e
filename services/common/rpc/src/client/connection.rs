//! One connection to one address, made again when it would lead somewhere better.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::uri::Authority;
use http::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tower::ServiceExt;

use crate::tls::{Credentials, Loaded, Security};
use crate::{Identity, PING_INTERVAL, PING_TIMEOUT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A Kubernetes Service sends each new connection to a replica of its choice. A few of them stand in for a list of the
/// replicas, which would take DNS or credentials to get.
const CONNECTIONS_TO_A_SERVICE: usize = 4;
/// While no replica leads, every connection is refused. This bounds the handshakes that are spent on looking.
const MIN_AGE: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    authority: Authority,
    is_service: bool,
    endpoint: Endpoint,
    credentials: Option<Arc<Credentials>>,
    open: Mutex<Option<Open>>,
}

/// Dropping it lets the calls and streams that are on it finish.
struct Open {
    channel: transport::Channel,
    /// Who the server must be, and the files with which it was asked.
    tls: Option<(Identity, Arc<Loaded>)>,
    since: Instant,
}

impl Connection {
    pub(super) fn all_to(address: &str, security: &Security) -> anyhow::Result<impl Iterator<Item = Self>> {
        let service = address.strip_prefix("tcp://");
        let authority = service.unwrap_or(address).parse::<Authority>().ok();
        let authority = authority.filter(|a| a.port_u16().is_some() && !a.host().is_empty());
        let authority = authority.with_context(|| {
            // Kubernetes leaves a reference to a variable that it lacks as it stands.
            let cause =
                if address.starts_with("$(") { "names a Service that does not exist yet" } else { "is not host:port" };
            format!("the address {address:?} {cause}")
        })?;
        security.permit(authority.host()).with_context(|| format!("calling {address}"))?;
        let endpoint = Endpoint::from_shared(format!("http://{authority}"))
            .with_context(|| format!("reading the address {address:?}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let is_service = service.is_some();
        Ok((0..if is_service { CONNECTIONS_TO_A_SERVICE } else { 1 }).map(move |_| Self {
            authority: authority.clone(),
            is_service,
            endpoint: endpoint.clone(),
            credentials: security.credentials().cloned(),
            open: Mutex::new(None),
        }))
    }

    pub(super) fn address(&self) -> &str {
        self.authority.as_str()
    }

    /// After a failure: behind a Service, the next connection may reach another replica.
    pub(super) fn look_elsewhere(&self) {
        self.open.lock().take_if(|open| self.is_service && open.since.elapsed() >= MIN_AGE);
    }

    pub(super) async fn send(&self, request: Request<Body>) -> anyhow::Result<Response<Body>> {
        Ok(self.channel_for(request.uri().path())?.oneshot(request).await?)
    }

    fn channel_for(&self, path: &str) -> anyhow::Result<transport::Channel> {
        let tls = self.credentials.as_ref().map(|credentials| (Identity::serving(path), credentials.current()));
        let key = |tls: &Option<(Identity, Arc<Loaded>)>| tls.as_ref().map(|(who, files)| (*who, Arc::as_ptr(files)));
        let mut open = self.open.lock();
        if let Some(open) = open.as_ref().filter(|open| key(&open.tls) == key(&tls)) {
            return Ok(open.channel.clone());
        }
        let channel = match &tls {
            Some((server, loaded)) => self.secured(*server, loaded)?,
            None => self.endpoint.connect_lazy(),
        };
        Ok(open.insert(Open { channel, tls, since: Instant::now() }).channel.clone())
    }

    /// The server is checked against the identity's name, never the address, so no certificate needs an address in it.
    fn secured(&self, server: Identity, loaded: &Loaded) -> anyhow::Result<transport::Channel> {
        let (name, connector) = (ServerName::try_from(server.name())?, TlsConnector::from(loaded.client.clone()));
        let authority = self.authority.clone();
        let connect = tower::service_fn(move |_: Uri| {
            let (name, connector, authority) = (name.clone(), connector.clone(), authority.clone());
            async move {
                let socket = TcpStream::connect(authority.as_str()).await?;
                socket.set_nodelay(true)?;
                io::Result::Ok(TokioIo::new(connector.connect(name, socket).await?))
            }
        });
        let origin = format!("https://{}", server.name()).parse()?;
        Ok(self.endpoint.clone().origin(origin).connect_with_connector_lazy(connect))
    }
}
