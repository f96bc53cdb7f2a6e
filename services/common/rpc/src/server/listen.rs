//! Sockets, and the TLS handshake on them.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, future};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::TcpIncoming;

use crate::tls::Credentials;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 512;
/// A caller that is refused tries again at once, and for ever.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// `[::]` is every address of both families, also on a machine without IPv6.
pub(super) async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

/// The connections whose callers have shown a certificate that we trust.
pub(super) fn secured(
    incoming: TcpIncoming,
    credentials: Arc<Credentials>,
) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let handshakes = incoming.map(move |socket| {
        let acceptor = TlsAcceptor::from(credentials.current().server.clone());
        async move {
            let socket = socket?;
            let peer = socket.peer_addr()?;
            let shaken = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await;
            let shaken = shaken.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            shaken.map_err(|error| io::Error::new(error.kind(), format!("{peer}: {error}")))
        }
    });
    let mut quiet_until = Instant::now();
    handshakes.buffer_unordered(MAX_HANDSHAKES).filter(move |shaken| {
        // A probe of the port hangs up without a word.
        if let Err(error) = shaken
            && error.kind() != io::ErrorKind::UnexpectedEof
            && Instant::now() >= quiet_until
        {
            quiet_until = Instant::now() + WARNING_INTERVAL;
            tracing::warn!(%error, "refused a connection");
        }
        future::ready(shaken.is_ok())
    })
}
