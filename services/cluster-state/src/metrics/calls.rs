//! Calls to providers, as Karpenter counts those to its cloud provider.

use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use http::{Request, Response};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tenon_proto::provider::v1::{Failure, FailureClass};
use tenon_rpc::Channel;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Service;

use super::series::{Histograms, Labels, SECONDS, add, add_as};

#[derive(Clone)]
pub struct ProviderCalls {
    seconds: Histograms,
    errors: Family<Labels, Counter>,
}

impl ProviderCalls {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let seconds = Histograms::new_with_constructor(|| Histogram::new(SECONDS));
        Self {
            seconds: add_as(registry, "karpenter_cloudprovider_duration_seconds", "Calls to providers", seconds),
            errors: add(registry, "karpenter_cloudprovider_errors", "Calls to providers that failed"),
        }
    }

    pub fn timed(&self, channel: Channel, provider: &str) -> Timed {
        Timed { channel, calls: self.clone(), provider: provider.to_owned() }
    }
}

#[derive(Clone)]
pub struct Timed {
    channel: Channel,
    calls: ProviderCalls,
    provider: String,
}

impl Service<Request<Body>> for Timed {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.channel.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (controller, method) = match request.uri().path().rsplit('/').next().unwrap_or_default() {
            "Handshake" => return self.channel.call(request),
            "CreateInstance" | "CreateBatch" => ("nodeclaim.lifecycle", "Create"),
            "DeleteInstance" => ("nodeclaim.lifecycle", "Delete"),
            "GetInstance" => ("node.termination", "Get"),
            "ListInstances" => ("nodeclaim.garbagecollection", "List"),
            "CheckDrift" => ("nodeclaim.disruption", "IsDrifted"),
            "GetCatalog" => ("nodeclaim.disruption", "GetInstanceTypes"),
            other => ("", other),
        };
        let mut labels =
            vec![("controller", controller.into()), ("method", method.into()), ("provider", self.provider.clone())];
        let (calls, began, response) = (self.calls.clone(), Instant::now(), self.channel.call(request));
        Box::pin(async move {
            let response = response.await;
            calls.seconds.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
            let status = match &response {
                Ok(response) => Status::from_header_map(response.headers()),
                Err(status) => Some(status.clone()),
            };
            if let Some(status) = status.filter(|status| status.code() != Code::Ok) {
                labels.push(("error", error_label(&status).into()));
                calls.errors.get_or_create(&labels).inc();
            }
            response
        })
    }
}

fn error_label(status: &Status) -> &'static str {
    match Failure::from_status(status).class() {
        FailureClass::Capacity | FailureClass::Quota => "InsufficientCapacityError",
        FailureClass::NodeClassNotReady => "NodeClassNotReadyError",
        FailureClass::Throttled => "ThrottledError",
        FailureClass::Refused => "RefusedError",
        FailureClass::Denied => "DeniedError",
        FailureClass::Unspecified => "",
    }
}
