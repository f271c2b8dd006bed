//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Context as _;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;

/// Which of the process's services have reached NATS. A standby counts as ready.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, bool>>>);

impl Health {
    pub fn set(&self, service: &'static str, ready: bool) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(service, ready);
    }

    pub fn is_ready(&self) -> bool {
        let services = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        !services.is_empty() && services.values().all(|ready| *ready)
    }

    pub(crate) async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} (LAZULI_HTTP_ADDR)"))?;
        tracing::info!("serving health and metrics on http://{}", listener.local_addr()?);
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(self.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for NATS\n")
    }
}

async fn metrics(State(health): State<Health>) -> Result<String, StatusCode> {
    let mut text = format!(
        "# HELP lazuli_ready Whether this process has reached NATS.\n# TYPE lazuli_ready gauge\nlazuli_ready {}\n",
        u8::from(health.is_ready())
    );
    let encoded = prometheus::TextEncoder::new().encode_utf8(&prometheus::gather(), &mut text);
    encoded.map(|()| text).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
