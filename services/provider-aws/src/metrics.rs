use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct Metrics {
    pub requests: Family<[(&'static str, String); 2], Counter>,
    pub received_messages: Family<[(&'static str, &'static str); 1], Counter>,
    pub deleted_messages: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("tenon_aws_requests", "Calls to AWS, by action and outcome", metrics.requests.clone());
        registry.register(
            "karpenter_interruption_received_messages",
            "Messages read from the interruption queue",
            metrics.received_messages.clone(),
        );
        registry.register(
            "karpenter_interruption_deleted_messages",
            "Messages deleted from the interruption queue",
            metrics.deleted_messages.clone(),
        );
        metrics
    }
}
