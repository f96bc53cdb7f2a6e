mod admin;
mod authorize;
mod drain;
mod listen;
mod readiness;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use self::authorize::AuthorizeLayer;
use self::drain::DrainLayer;
pub use self::readiness::Readiness;
use crate::metrics::CallMetrics;
use crate::observe::{ObserveLayer, Side};
use crate::telemetry::Telemetry;
use crate::tls::Security;
use crate::{Channel, PING_INTERVAL, PING_TIMEOUT, ServiceArgs};

/// How long calls in progress may take to finish once the service is told to stop.
const GRACE: Duration = Duration::from_secs(3);
const METRICS_PORT_OFFSET: u16 = 1000;

/// What every service is besides its own logic: logs, traces, metrics, health and a way to stop.
pub struct Service {
    name: &'static str,
    listen: SocketAddr,
    metrics_listen: SocketAddr,
    security: Security,
    telemetry: Telemetry,
    registry: Registry,
    client_metrics: CallMetrics,
    readiness: Readiness,
    shutdown: CancellationToken,
}

impl Service {
    /// Sets up logs, traces and signal handling. Needs a tokio runtime. Nothing listens until [`Self::serve`].
    pub fn start(name: &'static str, default_port: u16, args: &ServiceArgs) -> anyhow::Result<Self> {
        let telemetry = Telemetry::install(name, args)?;
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let mut registry = Registry::default();
        let client_metrics = CallMetrics::register("client", &mut registry);
        let listen = args.listen.unwrap_or(loopback(default_port));
        let security = Security::new(&args.tls)?;
        security.permit(&listen.ip().to_string()).with_context(|| format!("listening on {listen} (--listen)"))?;
        if let Some(credentials) = security.credentials() {
            registry.register_collector(Box::new(credentials.clone()));
        }
        Ok(Self {
            name,
            listen,
            security,
            metrics_listen: args.metrics_listen.unwrap_or(loopback(default_port.saturating_add(METRICS_PORT_OFFSET))),
            telemetry,
            registry,
            client_metrics,
            readiness: Readiness::default(),
            shutdown: cancelled_by_signals()?,
        })
    }

    /// Cancelled on SIGTERM or SIGINT, and when serving ends. Cancelling it stops the service.
    pub fn shutdown(&self) -> CancellationToken {
        self.shutdown.clone()
    }

    /// What `/metrics` serves. Names get no prefix.
    pub fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// A channel to the replicas of another service, counted in this one's metrics.
    pub fn channel(&self, addresses: &[String]) -> anyhow::Result<Channel> {
        Channel::with_metrics(addresses, &self.security, self.client_metrics.clone())
    }

    /// Serves `routes`, health and reflection until shutdown. Open streams then end with `UNAVAILABLE`, and other
    /// calls get three seconds to finish.
    pub async fn serve(self, routes: Routes) -> anyhow::Result<()> {
        let Self { name, listen, metrics_listen, security, telemetry, mut registry, readiness, shutdown, .. } = self;
        let _stop_background_work = shutdown.clone().drop_guard();
        let grpc = listen::bind(listen).await.with_context(|| format!("listening on {listen} (--listen)"))?;
        let http = listen::bind(metrics_listen)
            .await
            .with_context(|| format!("listening on {metrics_listen} (--metrics-listen)"))?;
        let tls = security.credentials();
        tracing::info!(service = name, grpc = %grpc.local_addr()?, tls = tls.is_some(), metrics = %http.local_addr()?, "serving");

        let (reporter, health) = tonic_health::server::health_reporter();
        let _health = AbortOnDropHandle::new(tokio::spawn(readiness.report_to(reporter).await));
        let routes = routes
            .add_service(health)
            .add_service(reflection().build_v1().context("building reflection")?)
            .add_service(reflection().build_v1alpha().context("building reflection")?);

        let metrics = CallMetrics::register("server", &mut registry);
        let admin = axum::serve(http, admin::router(registry, readiness, shutdown.clone()));
        let _admin = AbortOnDropHandle::new(tokio::spawn(admin.into_future()));

        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .layer(ObserveLayer { side: Side::Server, metrics })
            .layer(AuthorizeLayer(tls.cloned()))
            .layer(DrainLayer(shutdown.clone()));
        let (routes, stop) = (routes.prepare(), shutdown.cancelled());
        let incoming = TcpIncoming::from(grpc).with_nodelay(Some(true));
        let server = match tls {
            Some(tls) => {
                server.serve_with_incoming_shutdown(routes, listen::secured(incoming, tls.clone()), stop).boxed()
            }
            None => server.serve_with_incoming_shutdown(routes, incoming, stop).boxed(),
        };
        let out_of_grace = async {
            shutdown.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let result = tokio::select! {
            result = server => result.context("serving gRPC"),
            () = out_of_grace => {
                tracing::warn!("stopping with calls still in progress");
                Ok(())
            }
        };
        telemetry.flush().await;
        result
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tenon_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}

fn cancelled_by_signals() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("handling SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("handling SIGINT")?;
    let token = CancellationToken::new();
    let shutdown = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
            () = shutdown.cancelled() => {}
        }
        shutdown.cancel();
    });
    Ok(token)
}
