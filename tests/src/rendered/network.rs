//! What stands between pods: kube-proxy for a Service, and tunnels for those who speak plain text.

use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;

use rand::seq::SliceRandom;
use tenon::free_port;
use tenon_rpc::{Identity, TlsFiles};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::AbortOnDropHandle;

/// Apart from the test's own, which stands still while the test waits for a command.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[derive(Clone)]
pub(super) enum Crossing {
    /// Bytes pass as they are.
    Untouched,
    /// Plain text comes in, and goes on to this server with the certificate in this folder.
    IntoTls(Identity, PathBuf),
    /// TLS comes in, to the certificate in this folder, and plain text goes on.
    OutOfTls(PathBuf),
}

/// An address that hands each connection to a random one of its targets that accepts it.
pub(super) struct Forwarder {
    pub(super) address: String,
    _task: AbortOnDropHandle<()>,
}

impl Forwarder {
    pub(super) fn start(targets: Vec<String>, crossing: Crossing) -> Self {
        let address = format!("127.0.0.1:{}", free_port().unwrap());
        let listener = std::net::TcpListener::bind(&address).unwrap();
        listener.set_nonblocking(true).unwrap();
        let task = RUNTIME.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            loop {
                if let Ok((caller, _)) = listener.accept().await {
                    tokio::spawn(forward(caller, targets.clone(), crossing.clone()));
                }
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }
}

async fn forward(mut caller: TcpStream, mut targets: Vec<String>, crossing: Crossing) -> io::Result<(u64, u64)> {
    targets.shuffle(&mut rand::rng());
    let mut server = loop {
        if let Ok(server) = TcpStream::connect(targets.pop().ok_or(io::ErrorKind::ConnectionRefused)?).await {
            break server;
        }
    };
    caller.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let configs = |dir: PathBuf| TlsFiles::read(&dir).and_then(|files| files.configs()).map_err(io::Error::other);
    match crossing {
        Crossing::Untouched => copy_bidirectional(&mut caller, &mut server).await,
        Crossing::IntoTls(identity, dir) => {
            let secured = TlsConnector::from(configs(dir)?.1).connect(identity.name().try_into().unwrap(), server);
            copy_bidirectional(&mut caller, &mut secured.await?).await
        }
        Crossing::OutOfTls(dir) => {
            let secured = TlsAcceptor::from(configs(dir)?.0).accept(caller);
            copy_bidirectional(&mut secured.await?, &mut server).await
        }
    }
}
