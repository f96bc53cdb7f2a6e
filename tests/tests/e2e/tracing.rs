//! One trace across all three services.

use std::collections::{BTreeSet, HashMap};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::json;
use tenon_tests::objects::{deployment, never_consolidates};
use tenon_tests::{PATIENCE, Setup};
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

/// From the root down to each span whose ancestors have all arrived, as `service:span` joined by ` > `.
fn paths(spans: &Spans) -> BTreeSet<String> {
    fn path(spans: &Spans, (service, span): &(String, Span)) -> Option<String> {
        let own = format!("{}:{}", service.strip_prefix("tenon-")?, span.name.rsplit('/').next()?);
        if span.parent_span_id.is_empty() {
            return Some(own);
        }
        let parent = spans.get(&span.parent_span_id).filter(|(_, parent)| parent.trace_id == span.trace_id)?;
        Some(format!("{} > {own}", path(spans, parent)?))
    }
    spans.values().filter_map(|span| path(spans, span)).collect()
}

#[tokio::test]
async fn traces_run_from_a_pending_pod_to_its_node_and_from_a_move_to_the_machines_end() {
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
    world.add_pool("default", never_consolidates(), &[("fault-boot-delay", "2s")]).await;
    world.apply([deployment("web", 1, "1", &[])]).await;
    world.until_running("web", 1).await;
    world.patch("KWOKNodeClass", "default", json!({"metadata": {"annotations": {"tenon.dev/image": "v2"}}})).await;

    let commit = "scheduler:plan > scheduler:SubmitPlan > cluster-state:SubmitPlan > cluster-state:commit";
    let (batch, disruption) = (
        format!("cluster-state:provision > {commit}"),
        format!("cluster-state:disrupt > {commit} > cluster-state:move"),
    );
    let create = "cluster-state:launch > cluster-state:CreateInstance > provider-kwok:CreateInstance";
    let wanted = BTreeSet::from([
        "cluster-state:provision > cluster-state:batch pending pods".to_owned(),
        "cluster-state:provision > scheduler:plan > scheduler:solve".to_owned(),
        format!("{batch} > {create}"),
        format!("{batch} > cluster-state:initialize"),
        format!("{disruption} > {create}"),
        format!("{disruption} > cluster-state:vacate > cluster-state:evict"),
        format!("{disruption} > cluster-state:terminate > cluster-state:DeleteInstance > provider-kwok:DeleteInstance"),
    ]);
    let arrived =
        tokio::time::timeout(PATIENCE, spans.wait_for(|spans| paths(spans).is_superset(&wanted))).await.is_ok();
    let paths = paths(&spans.borrow());
    assert!(arrived, "missing: {:#?}\namong: {paths:#?}", wanted.difference(&paths));
}
