//! A folder of certificates, followed as it changes.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_parser::extensions::GeneralName;

use super::Identity;

/// The files are looked at when they are needed, and at most this often.
const RECHECK: Duration = Duration::from_secs(1);
/// As much as a Kubernetes Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;
const HTTP2: &[u8] = b"h2";

/// What is in `--tls-dir`, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsFiles {
    /// The holder's own, then any that lead from it to an authority.
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub authorities: Vec<u8>,
}

impl TlsFiles {
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const AUTHORITIES: &str = "ca.crt";

    pub fn read(dir: &Path) -> anyhow::Result<Self> {
        let read = |name: &str| {
            let mut bytes = vec![];
            let file = File::open(dir.join(name));
            file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).context(name.to_owned())?;
            ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is larger than 1 MiB");
            // Some editors begin a file with a byte order mark.
            Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok(Self { certificate: read(Self::CERTIFICATE)?, key: read(Self::KEY)?, authorities: read(Self::AUTHORITIES)? })
    }

    /// How a service with these files serves and calls.
    pub fn configs(&self) -> anyhow::Result<(Arc<ServerConfig>, Arc<ClientConfig>)> {
        Loaded::new(self.clone()).map(|loaded| (loaded.server, loaded.client))
    }

    /// Whether a service with these files would let in the holder of `other` at that time, and as whom.
    pub fn admit(&self, other: &Self, at: UnixTime) -> anyhow::Result<Vec<Identity>> {
        Loaded::new(self.clone())?.identify(&certificates(&other.certificate, Self::CERTIFICATE)?, at)
    }
}

pub(crate) struct Credentials {
    dir: PathBuf,
    state: Mutex<State>,
}

struct State {
    loaded: Arc<Loaded>,
    checked: Instant,
    /// Why the files on disk are not the ones in use.
    fault: Option<String>,
}

impl Credentials {
    pub(crate) fn open(dir: &Path) -> anyhow::Result<Self> {
        let loaded = TlsFiles::read(dir).and_then(Loaded::new);
        let loaded = Arc::new(loaded.with_context(|| format!("reading --tls-dir {}", dir.display()))?);
        Ok(Self { dir: dir.to_owned(), state: Mutex::new(State { loaded, checked: Instant::now(), fault: None }) })
    }

    /// The newest files that made sense together. Half of a replacement does not.
    pub(crate) fn current(&self) -> Arc<Loaded> {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= RECHECK {
            state.checked = Instant::now();
            let fault = self.reload(&mut state.loaded).err().map(|error| format!("{error:#}"));
            if let Some(error) = fault.as_ref().filter(|_| fault != state.fault) {
                tracing::warn!(error, dir = %self.dir.display(), "keeping the last good certificates");
            }
            state.fault = fault;
        }
        state.loaded.clone()
    }

    fn reload(&self, loaded: &mut Arc<Loaded>) -> anyhow::Result<()> {
        let files = TlsFiles::read(&self.dir)?;
        if files != loaded.files {
            *loaded = Arc::new(Loaded::new(files)?);
            tracing::info!(expires = loaded.expires, "took up new certificates");
        }
        Ok(())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dir.fmt(f)
    }
}

impl Collector for Credentials {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("tenon_tls_certificate_expiry_timestamp_seconds", "When the certificate in use expires");
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&self.current().expires)
    }
}

/// One version of the files.
pub(crate) struct Loaded {
    pub(crate) server: Arc<ServerConfig>,
    pub(crate) client: Arc<ClientConfig>,
    files: TlsFiles,
    expires: i64,
    verifier: Arc<dyn ClientCertVerifier>,
    /// The certificates that these files have admitted, so that a call need not check signatures.
    callers: Mutex<HashMap<CertificateDer<'static>, Holder>>,
}

impl Loaded {
    fn new(files: TlsFiles) -> anyhow::Result<Self> {
        #[allow(deprecated, reason = "ring is the provider that kube links already")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let chain = certificates(&files.certificate, TlsFiles::CERTIFICATE)?;
        let holder = Holder::of(&chain).context(TlsFiles::CERTIFICATE)?;
        let names = Identity::ALL.map(Identity::name).join(", ");
        ensure!(!holder.identities.is_empty(), "{} has none of the DNS names {names}", TlsFiles::CERTIFICATE);
        // The parser's own error may quote the file.
        let key = PrivateKeyDer::from_pem_slice(&files.key)
            .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM", TlsFiles::KEY))?;
        let mut roots = RootCertStore::empty();
        for authority in certificates(&files.authorities, TlsFiles::AUTHORITIES)? {
            roots.add(authority).context(TlsFiles::AUTHORITIES)?;
        }
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), crypto.clone()).build()?;

        let mut server = ServerConfig::builder_with_provider(crypto.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_single_cert(chain.clone(), key.clone_key())
            .with_context(|| format!("{} does not go with {}", TlsFiles::KEY, TlsFiles::CERTIFICATE))?;
        server.alpn_protocols = vec![HTTP2.into()];
        // A resumed session would skip the check of certificates.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        let mut client = ClientConfig::builder_with_provider(crypto)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        client.alpn_protocols = vec![HTTP2.into()];
        let (server, client) = (Arc::new(server), Arc::new(client));
        Ok(Self { server, client, files, expires: holder.expires, verifier, callers: Mutex::default() })
    }

    /// Who a caller is. Asked at each call, because a connection may outlast its certificate or our trust in it.
    pub(crate) fn identify(&self, chain: &[CertificateDer<'static>], now: UnixTime) -> anyhow::Result<Vec<Identity>> {
        let (own, intermediates) = chain.split_first().context("there is no certificate")?;
        let mut callers = self.callers.lock();
        if let Some(known) = callers.get(own).filter(|known| now.as_secs().cast_signed() < known.expires) {
            return Ok(known.identities.clone());
        }
        self.verifier.verify_client_cert(own, intermediates, now)?;
        Ok(callers.entry(own.clone()).insert_entry(Holder::of(chain)?).get().identities.clone())
    }
}

struct Holder {
    identities: Vec<Identity>,
    /// In seconds since 1970.
    expires: i64,
}

impl Holder {
    fn of(chain: &[CertificateDer<'_>]) -> anyhow::Result<Self> {
        let parsed = chain.iter().map(|der| x509_parser::parse_x509_certificate(der).map(|(_, parsed)| parsed));
        let parsed = parsed.collect::<Result<Vec<_>, _>>()?;
        let own = parsed.first().context("there is no certificate")?;
        let names = own.subject_alternative_name()?.map_or(&[][..], |names| &names.value.general_names[..]);
        let named = |identity: &Identity| names.contains(&GeneralName::DNSName(identity.name()));
        let expiries = parsed.iter().map(|certificate| certificate.validity().not_after.timestamp());
        Ok(Self { identities: Identity::ALL.into_iter().filter(named).collect(), expires: expiries.min().unwrap_or(0) })
    }
}

fn certificates(pem: &[u8], file: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).with_context(|| format!("{file} holds no certificate in PEM"))
}
