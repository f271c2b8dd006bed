//! W3C trace context, as the text that headers and stored records carry.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const HEADER: &str = "traceparent";

/// The `traceparent` that makes the current span the parent; `None` outside any span.
pub fn current() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(HEADER)
}

/// Places a span that has not been entered under `traceparent`. With none, or a malformed one, the
/// span starts a trace of its own.
pub fn continued(span: Span, traceparent: Option<&str>) -> Span {
    let carrier: HashMap<String, String> =
        traceparent.map(|value| (HEADER.into(), value.into())).into_iter().collect();
    let parent = TraceContextPropagator::new().extract_with_context(&opentelemetry::Context::new(), &carrier);
    // This fails only in a program that has set up no tracing.
    let _ = span.set_parent(parent);
    span
}
