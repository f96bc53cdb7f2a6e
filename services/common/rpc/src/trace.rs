//! W3C trace context, for where it travels outside a call's headers: in messages and annotations.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub(crate) const TRACEPARENT: &str = "traceparent";
pub(crate) const TRACESTATE: &str = "tracestate";

/// The span's `traceparent`, or `None` when it is not part of a trace.
pub fn traceparent(span: &Span) -> Option<String> {
    inject(span).remove(TRACEPARENT)
}

/// Makes `span` a child of `traceparent`. Call it before the span is first entered. A malformed value is ignored.
pub fn set_parent(span: &Span, traceparent: &str) {
    extract(span, &HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]));
}

pub(crate) fn inject(span: &Span) -> HashMap<String, String> {
    let mut fields = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut fields);
    fields
}

pub(crate) fn extract(span: &Span, fields: &HashMap<String, String>) {
    use opentelemetry::trace::TraceContextExt;

    let parent = TraceContextPropagator::new().extract_with_context(&opentelemetry::Context::new(), fields);
    if parent.span().span_context().is_valid() {
        // This fails when export is off, and then there is no trace to join.
        let _ = span.set_parent(parent);
    }
}
