//! Serves HTTPS on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

/// For [`axum::serve()`].
pub struct HttpsListener(TcpListener, TlsAcceptor);

impl HttpsListener {
    /// On a free port, with a certificate and its key in PEM.
    pub async fn bind(certificate: &[u8], key: &[u8]) -> Self {
        #[allow(deprecated, reason = "ring is the provider that kube links already")]
        let ring = crypto::ring::default_provider();
        let builder = ServerConfig::builder_with_provider(ring.into()).with_safe_default_protocol_versions().unwrap();
        let (certificate, key) = (CertificateDer::from_pem_slice(certificate), PrivateKeyDer::from_pem_slice(key));
        let config = builder.with_no_client_auth().with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap();
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(config).into())
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.0.local_addr().unwrap())
    }
}

impl axum::serve::Listener for HttpsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (connection, address) = self.0.accept().await.unwrap();
            connection.set_nodelay(true).ok();
            if let Ok(stream) = self.1.accept(connection).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
