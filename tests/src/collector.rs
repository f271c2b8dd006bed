//! An OTLP/HTTP receiver on loopback.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, routing::post};
use prost::Message;
use tokio::net::TcpListener;

/// It serves until the test's runtime ends.
pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Vec<ResourceSpans>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = collector.received.clone();
        let export = move |body: Bytes| async move {
            received.lock().unwrap().extend(Export::decode(body).unwrap().resource_spans);
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(export))).into_future());
        collector
    }

    /// The names of the services that have exported a span of this trace.
    pub fn services_in(&self, trace_id: &str) -> BTreeSet<String> {
        let received = self.received.lock().unwrap();
        let takes_part = |batch: &&ResourceSpans| {
            let mut spans = batch.scope_spans.iter().flat_map(|scope| &scope.spans);
            spans.any(|span| hex::encode(&span.trace_id) == trace_id)
        };
        (received.iter().filter(takes_part))
            .flat_map(|batch| batch.resource.iter().flat_map(|resource| &resource.attributes))
            .filter(|attribute| attribute.key == "service.name")
            .filter_map(|attribute| Some(attribute.value.as_ref()?.string_value.clone()))
            .collect()
    }
}

// The few fields of OTLP's trace messages that the tests read.

#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    string_value: String,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
}
