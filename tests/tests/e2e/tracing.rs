//! One trace across all three services.

use std::collections::HashMap;

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::json;
use tenon_tests::Setup;
use tenon_tests::objects::deployment;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

/// Each span with its service, by its ID.
type Spans = HashMap<Vec<u8>, (String, Span)>;

struct Receiver(watch::Sender<Spans>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let name = batch.resource.unwrap().attributes.into_iter().find(|attribute| attribute.key == "service.name");
            let Some(Value::StringValue(service)) = name.unwrap().value.unwrap().value else {
                panic!("no service name")
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.send_modify(|all| all.extend(spans.map(|span| (span.span_id.clone(), (service.clone(), span)))));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

/// From the root down to the provider's create, once every span in between has arrived.
fn path_to_create(spans: &Spans) -> Option<Vec<String>> {
    let mut at =
        spans.values().find(|(service, span)| service.contains("kwok") && span.name.ends_with("CreateInstance"))?;
    let mut path = vec![];
    loop {
        path.insert(0, format!("{} {}", at.0, at.1.name.rsplit('/').next()?));
        if at.1.parent_span_id.is_empty() {
            return Some(path);
        }
        at = spans.get(&at.1.parent_span_id).filter(|(_, parent)| parent.trace_id == at.1.trace_id)?;
    }
}

#[tokio::test]
async fn one_trace_follows_a_batch_to_the_providers_create() {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let (sender, mut spans) = watch::channel(Spans::new());
    tokio::spawn(
        tonic::transport::Server::builder().serve_with_incoming(TraceServiceServer::new(Receiver(sender)), incoming),
    );
    let env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc".into()),
        ("OTEL_BSP_SCHEDULE_DELAY", "200".into()),
    ];
    let world = Setup { env, ..crate::setup() }.start().await;
    world.add_pool("default", json!({}), &[]).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;

    let arrived = tokio::time::timeout(
        std::time::Duration::from_secs(120),
        spans.wait_for(|spans| path_to_create(spans).is_some()),
    );
    let path = path_to_create(&arrived.await.expect("the trace has a gap").unwrap()).unwrap();
    assert_eq!(
        path,
        [
            "tenon-cluster-state provision",
            "tenon-scheduler plan",
            "tenon-scheduler SubmitPlan",
            "tenon-cluster-state SubmitPlan",
            "tenon-cluster-state commit",
            "tenon-cluster-state launch",
            "tenon-cluster-state CreateInstance",
            "tenon-provider-kwok CreateInstance",
        ]
    );
}
