//! Mutual TLS, with Tenon's own methods on a server that answers them all.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tenon_rpc::{Channel, Identity, Service, ServiceArgs, TlsArgs};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Server, ServerTlsConfig};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::support::{args, free_address};

const CREATE: &str = "/tenon.provider.v1.ProviderService/CreateInstance";
const CATALOG: &str = "/tenon.provider.v1.ProviderService/GetCatalog";
const LONG: &str = "120S";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn folder(&self, name: &str) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.hold(name, self, 2100);
        folder.trust(&[self]);
        folder
    }
}

struct Folder(TempDir);

impl Folder {
    fn hold(&self, name: &str, authority: &Authority, until_year: i32) {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        params.not_after = rcgen::date_time_ymd(until_year, 1, 1);
        self.write("tls.crt", &params.signed_by(&key, &authority.0).unwrap().pem());
        self.write("tls.key", &key.serialize_pem());
    }

    fn trust(&self, authorities: &[&Authority]) {
        self.write("ca.crt", &authorities.iter().map(|authority| authority.0.pem()).collect::<String>());
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.path().join("next"), text).unwrap();
        fs::rename(self.0.path().join("next"), self.0.path().join(file)).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn args(&self) -> TlsArgs {
        TlsArgs { tls_dir: Some(self.0.path().to_owned()), allow_plaintext: false }
    }

    fn channel(&self, address: SocketAddr) -> Channel {
        Channel::open(&[address.to_string()], &self.args()).unwrap()
    }

    /// Returns once it listens, with a count of the calls that got through.
    async fn serve(&self) -> (SocketAddr, Arc<AtomicUsize>) {
        let args = ServiceArgs { tls: self.args(), ..args() };
        let (routes, calls) = answering();
        tokio::spawn(Service::start("test", 1, &args).unwrap().serve(routes));
        while tokio::net::TcpStream::connect(args.listen.unwrap()).await.is_err() {
            sleep(Duration::from_millis(5)).await;
        }
        (args.listen.unwrap(), calls)
    }

    /// For a client or server that is not Tenon's.
    fn ordinary(&self) -> (Certificate, tonic::transport::Identity) {
        #[allow(deprecated, reason = "ring is the provider that Tenon links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let identity = tonic::transport::Identity::from_pem(self.read("tls.crt"), self.read("tls.key"));
        (Certificate::from_pem(self.read("ca.crt")), identity)
    }
}

/// Each answer takes a while, so that calls are under way whenever something changes.
fn answering() -> (Routes, Arc<AtomicUsize>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let count = calls.clone();
    let answer = tower::service_fn(move |_| {
        count.fetch_add(1, Ordering::SeqCst);
        async {
            sleep(Duration::from_millis(20)).await;
            Ok::<_, Infallible>(Status::ok("").into_http::<Body>())
        }
    });
    (Routes::from(axum::Router::new().fallback_service(answer)), calls)
}

fn request(path: &str, timeout: &str) -> http::Request<Body> {
    http::Request::post(path).header("grpc-timeout", timeout).body(Body::empty()).unwrap()
}

async fn call(channel: &Channel, path: &str, timeout: &str) -> Status {
    let reply = channel.clone().oneshot(request(path, timeout)).await;
    reply.map_or_else(|status| status, |reply| Status::from_header_map(reply.headers()).unwrap())
}

/// Calls until the failure gives this cause, which a slow machine may not get to within one deadline.
async fn fails_with(channel: &Channel, cause: &str) {
    for _ in 0..120 {
        let status = call(channel, CREATE, "1S").await;
        assert_ne!(status.code(), Code::Ok);
        if status.message().contains(cause) {
            return;
        }
    }
    panic!("no failure said {cause:?}: {}", call(channel, CREATE, "1S").await);
}

/// Whether one attempt by a client that is not Tenon's succeeds.
async fn admits(address: SocketAddr, tls: Option<ClientTlsConfig>) -> bool {
    let endpoint = match tls {
        Some(tls) => Endpoint::new(format!("https://{address}")).unwrap().tls_config(tls.domain_name("tenon-provider")),
        None => Endpoint::new(format!("http://{address}")),
    };
    let reply = endpoint.unwrap().connect_lazy().oneshot(request(CREATE, LONG)).await;
    reply.is_ok_and(|reply| Status::from_header_map(reply.headers()).unwrap().code() == Code::Ok)
}

fn client_of(folder: &Folder) -> Option<ClientTlsConfig> {
    let (authorities, identity) = folder.ordinary();
    Some(ClientTlsConfig::new().ca_certificate(authorities).identity(identity))
}

#[tokio::test]
async fn identity_decides_rights() {
    use Identity::{ClusterState, Provider, Reader, Scheduler};
    let authority = Authority::new("ours");
    let readers = &[ClusterState, Scheduler, Reader][..];
    let rights = [
        (Provider, CREATE, &[ClusterState][..]),
        (Provider, "/tenon.provider.v1.ProviderService/CreateBatch", &[ClusterState]),
        (Provider, "/tenon.provider.v1.ProviderService/DeleteInstance", &[ClusterState]),
        (Provider, "/tenon.provider.v1.ProviderService/ListInstances", &[ClusterState]),
        (Provider, "/tenon.provider.v1.ProviderService/WatchEvents", &[ClusterState]),
        (Provider, CATALOG, readers),
        (ClusterState, "/tenon.cluster.v1.ClusterStateService/SubmitPlan", &[Scheduler]),
        (ClusterState, "/tenon.cluster.v1.ClusterStateService/LeaseWork", &[Scheduler]),
        (ClusterState, "/tenon.cluster.v1.ClusterStateService/WatchState", readers),
        (Scheduler, "/tenon.scheduler.v1.SchedulerService/Preview", readers),
    ];
    for (server, path, allowed) in rights {
        let files = authority.folder(server.name());
        let (address, calls) = files.serve().await;
        for name in Identity::ALL.map(Identity::name).into_iter().chain(["web.example"]) {
            let caller = authority.folder(name);
            let code = if name == "web.example" {
                // Tenon's own client would not start with this certificate.
                let endpoint = Endpoint::new(format!("https://{address}")).unwrap();
                let endpoint = endpoint.tls_config(client_of(&caller).unwrap().domain_name(server.name())).unwrap();
                let reply = endpoint.connect_lazy().oneshot(request(path, LONG)).await.unwrap();
                Status::from_header_map(reply.headers()).unwrap().code()
            } else {
                call(&caller.channel(address), path, LONG).await.code()
            };
            let may = allowed.iter().any(|identity| identity.name() == name);
            assert_eq!(code, if may { Code::Ok } else { Code::PermissionDenied }, "{name} calls {path}");
        }
        assert_eq!(calls.load(Ordering::SeqCst), allowed.len(), "{path}");
    }
}

#[tokio::test]
async fn a_refusal_says_who_may_and_an_unknown_method_is_for_nobody() {
    let authority = Authority::new("ours");
    let (provider, scheduler) = (authority.folder("tenon-provider"), authority.folder("tenon-scheduler"));
    let (address, calls) = provider.serve().await;
    let channel = scheduler.channel(address);
    let refusal = call(&channel, CREATE, LONG).await;
    assert_eq!(refusal.message(), format!("{CREATE} is for tenon-cluster-state, not for tenon-scheduler"));
    assert_eq!(call(&channel, &format!("{CATALOG}s"), LONG).await.code(), Code::Unimplemented);
    assert_eq!(calls.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn a_caller_needs_a_valid_certificate_of_our_authority() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (provider, caller) = (ours.folder("tenon-provider"), ours.folder("tenon-cluster-state"));
    let (address, calls) = provider.serve().await;
    assert!(admits(address, client_of(&caller)).await);

    assert!(!admits(address, None).await, "plain text");
    assert!(!admits(address, Some(ClientTlsConfig::new().ca_certificate(caller.ordinary().0))).await, "no certificate");
    caller.hold("tenon-cluster-state", &theirs, 2100);
    assert!(!admits(address, client_of(&caller)).await, "another authority's");
    caller.hold("tenon-cluster-state", &ours, 2001);
    assert!(!admits(address, client_of(&caller)).await, "expired");
    assert_eq!(calls.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn a_server_needs_the_name_that_the_method_asks_for() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (caller, stranger) = (ours.folder("tenon-cluster-state"), theirs.folder("tenon-provider"));
    stranger.trust(&[&ours]);
    for (server, cause) in [(ours.folder("tenon-scheduler"), "not valid for name"), (stranger, "UnknownIssuer")] {
        let (address, calls) = server.serve().await;
        fails_with(&caller.channel(address), cause).await;
        assert_eq!(calls.load(Ordering::SeqCst), 0);
    }
}

#[tokio::test]
async fn a_provider_with_ordinary_mutual_tls_can_be_called() {
    let authority = Authority::new("ours");
    let (authorities, identity) = authority.folder("tenon-provider").ordinary();
    let tls = ServerTlsConfig::new().identity(identity).client_ca_root(authorities);
    let address = free_address();
    tokio::spawn(Server::builder().tls_config(tls).unwrap().serve(address, answering().0));
    assert_eq!(call(&authority.folder("tenon-cluster-state").channel(address), CREATE, LONG).await.code(), Code::Ok);
}

#[tokio::test]
async fn replacing_the_authority_under_load_fails_and_repeats_no_call() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (provider, caller) = (old.folder("tenon-provider"), old.folder("tenon-cluster-state"));
    let (left_behind, early) = (old.folder("tenon-cluster-state"), new.folder("tenon-cluster-state"));
    left_behind.trust(&[&old, &new]);
    let (address, served) = provider.serve().await;
    let (channel, old_channel) = (caller.channel(address), left_behind.channel(address));
    assert_eq!(call(&old_channel, CATALOG, LONG).await.code(), Code::Ok);
    let mut health = tonic_health::pb::health_client::HealthClient::new(channel.clone());
    let mut stream = health.watch(crate::support::request(Duration::from_secs(120))).await.unwrap().into_inner();
    stream.message().await.unwrap();

    let stop = CancellationToken::new();
    let load = futures::future::join_all([(); 8].map(async |()| {
        let mut answered = 0;
        while !stop.is_cancelled() {
            let status = call(&channel, CREATE, LONG).await;
            assert_eq!(status.code(), Code::Ok, "{status}");
            answered += 1;
        }
        answered
    }));
    let rotation = async {
        let _stop = stop.clone().drop_guard();
        // Longer than a process goes without looking at its files.
        let settle = || sleep(Duration::from_millis(1500));
        for folder in [&provider, &caller] {
            folder.trust(&[&old, &new]);
        }
        settle().await;
        // Half of a replacement: the key is no longer the certificate's.
        provider.write("tls.key", &early.read("tls.key"));
        settle().await;
        provider.hold("tenon-provider", &new, 2100);
        caller.hold("tenon-cluster-state", &new, 2100);
        settle().await;
        for folder in [&provider, &caller] {
            folder.trust(&[&new]);
        }
        settle().await;
    };
    let (answered, ()) = tokio::join!(load, rotation);
    assert!(answered.iter().all(|answered| *answered > 0));
    assert_eq!(served.load(Ordering::SeqCst), answered.iter().sum::<usize>() + 1);
    assert!(futures::poll!(std::pin::pin!(stream.message())).is_pending(), "the stream is still open");

    assert_eq!(call(&channel, CREATE, LONG).await.code(), Code::Ok);
    assert!(admits(address, client_of(&early)).await);
    fails_with(&old_channel, "this connection's certificate no longer holds").await;
}

#[tokio::test]
async fn bad_files_are_named_and_never_quoted() {
    let authority = Authority::new("ours");
    let other_key = authority.folder("tenon-reader").read("tls.key");
    for (file, text, cause) in [
        ("tls.crt", "", "tls.crt holds no certificate in PEM"),
        ("tls.crt", &authority.0.pem(), "tls.crt has none of the DNS names tenon-cluster-state, "),
        ("tls.key", &other_key, "tls.key does not go with tls.crt"),
        ("tls.key", &other_key.replace('\n', " "), "tls.key holds no unencrypted private key in PEM"),
        ("ca.crt", &other_key, "ca.crt holds no certificate in PEM"),
        ("ca.crt", &"\n".repeat(2 << 20), "ca.crt is larger than 1 MiB"),
    ] {
        let folder = authority.folder("tenon-reader");
        folder.write(file, text);
        let error = format!("{:#}", Channel::open(&["127.0.0.1:1".into()], &folder.args()).unwrap_err());
        assert!(error.starts_with("reading --tls-dir ") && error.contains(cause), "{error}");
        assert!(!error.contains(other_key.lines().nth(1).unwrap()), "{error}");
    }
    let from_windows = authority.folder("tenon-reader");
    for file in ["tls.crt", "tls.key", "ca.crt"] {
        from_windows.write(file, &format!("\u{feff}{}", from_windows.read(file).replace('\n', "\r\n")));
    }
    from_windows.channel(free_address());
}

/// Neither a channel nor a service touches the network until it is used, and these never are.
#[tokio::test]
async fn plain_text_beyond_loopback_needs_a_flag() {
    let allowed = TlsArgs { tls_dir: None, allow_plaintext: true };
    for address in ["192.0.2.1:7400", "tcp://[2001:db8::1]:7400", "localhost.invalid:7400"] {
        let error = Channel::new(&[address.into()]).unwrap_err();
        assert!(format!("{error:#}").contains("needs --tls-dir, or else --allow-plaintext"), "{error:#}");
        Channel::open(&[address.into()], &allowed).unwrap();
    }
    Channel::new(&["localhost:1".into(), "[::1]:1".into(), "tcp://127.0.0.2:1".into()]).unwrap();

    let everywhere = ServiceArgs { listen: Some("[::]:7400".parse().unwrap()), ..args() };
    let error = Service::start("test", 1, &everywhere).err().unwrap();
    assert!(format!("{error:#}").starts_with("listening on [::]:7400 (--listen): :: is not loopback"), "{error:#}");
    Service::start("test", 1, &ServiceArgs { tls: allowed, ..everywhere }).unwrap();
}
