//! Counts and durations of calls, under the names that gRPC dashboards expect.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Method {
    grpc_service: String,
    grpc_method: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct Outcome {
    grpc_code: String,
    #[prometheus(flatten)]
    method: Method,
}

#[derive(Clone)]
pub(crate) struct CallMetrics {
    handled: Family<Outcome, Counter>,
    seconds: Family<Method, Histogram, fn() -> Histogram>,
}

impl Default for CallMetrics {
    fn default() -> Self {
        Self {
            handled: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
        }
    }
}

impl CallMetrics {
    /// `side` is `client` or `server`.
    pub(crate) fn register(side: &str, registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(format!("grpc_{side}_handled"), "Calls answered, by status", metrics.handled.clone());
        registry.register(
            format!("grpc_{side}_handling_seconds"),
            "Time until the reply, or until a stream opens",
            metrics.seconds.clone(),
        );
        metrics
    }

    pub(crate) fn record(&self, path: &str, code: Code, took: Duration) {
        // Callers choose the path, so only methods that exist may become labels.
        let (service, method) = split_path(path).filter(|_| code != Code::Unimplemented).unwrap_or(("other", "other"));
        let method = Method { grpc_service: service.to_owned(), grpc_method: method.to_owned() };
        self.seconds.get_or_create(&method).observe(took.as_secs_f64());
        let grpc_code = if code == Code::Ok { "OK".to_owned() } else { format!("{code:?}") };
        self.handled.get_or_create(&Outcome { grpc_code, method }).inc();
    }
}

fn split_path(path: &str) -> Option<(&str, &str)> {
    path.strip_prefix('/')?.split_once('/')
}
