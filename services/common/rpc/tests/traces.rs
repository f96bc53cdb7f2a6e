//! Export is set by variables and installed once for a process, so each case runs this program again as a child.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use parking_lot::Mutex;
use prost::Message;
use tenon_rpc::{LogFormat, Service, ServiceArgs, TlsArgs, trace};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tracing::Instrument;

const PROTOCOL: &str = "OTEL_EXPORTER_OTLP_PROTOCOL";
const IS_CHILD: &str = "TENON_TEST_TRACED_CHILD";
const PARENT: &str = "00-11111111111111111111111111111111-2222222222222222-01";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    fn keep(&self, request: ExportTraceServiceRequest) {
        let scopes = request.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.keep(request.into_inner());
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

/// A service calls itself once outside any span and once under one. Any gRPC service will do for that.
async fn make_calls() {
    let listen = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let args = ServiceArgs {
        listen: Some(listen),
        metrics_listen: Some(SocketAddr::new(listen.ip(), 0)),
        log_level: "warn".into(),
        log_format: LogFormat::Json,
        tls: TlsArgs::default(),
    };
    let service = Service::start("test", 1, &args).unwrap();
    let mut client = TraceServiceClient::new(service.channel(&[listen.to_string()]).unwrap());
    let shutdown = service.shutdown();
    let serving = tokio::spawn(service.serve(Routes::new(TraceServiceServer::new(Collector::default()))));

    client.export(ExportTraceServiceRequest::default()).await.unwrap();
    let batch = tracing::info_span!("batch");
    trace::set_parent(&batch, PARENT);
    assert!(trace::traceparent(&batch).unwrap().starts_with(&PARENT[..36]));
    client.export(ExportTraceServiceRequest::default()).instrument(batch).await.unwrap();
    shutdown.cancel();
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn one_trace_crosses_a_call_and_is_flushed_over_either_protocol() {
    if std::env::var_os(IS_CHILD).is_some() {
        return make_calls().await;
    }
    for protocol in ["grpc", "http/protobuf"] {
        let collector = Collector::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let sink = collector.clone();
        if protocol == "grpc" {
            tokio::spawn(
                Server::builder().serve_with_incoming(TraceServiceServer::new(sink), TcpIncoming::from(listener)),
            );
        } else {
            let keep = move |body: Bytes| async move { sink.keep(Message::decode(body).unwrap()) };
            tokio::spawn(
                axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(keep))).into_future(),
            );
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.env_clear().envs([(IS_CHILD, "1"), (PROTOCOL, protocol), ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]);
        let output = tokio::process::Command::from(child).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");

        let spans = collector.0.lock();
        assert_eq!(spans.len(), 3, "{protocol}: {spans:?}");
        let of_kind = |kind| spans.iter().find(|span| span.kind() == kind).unwrap();
        let (batch, client, server) =
            (of_kind(SpanKind::Internal), of_kind(SpanKind::Client), of_kind(SpanKind::Server));
        assert!(spans.iter().all(|span| span.trace_id == [0x11; 16]));
        assert_eq!(batch.parent_span_id, [0x22; 8]);
        assert_eq!(client.parent_span_id, batch.span_id);
        assert_eq!(server.parent_span_id, client.span_id);
        assert_eq!(server.name, "opentelemetry.proto.collector.trace.v1.TraceService/Export");
    }

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    let output =
        child.env_clear().envs([(IS_CHILD, "1"), ("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("traces are being lost"), "{output:?}");
}
