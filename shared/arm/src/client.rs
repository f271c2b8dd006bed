//! Sends requests.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use lazuli_api::{ArmId, Time};
use lazuli_runtime::trace;
use prometheus::{IntCounterVec, register_int_counter_vec};
use reqwest::{Certificate, Method, redirect};
use serde_json::Value;
use tracing::{Instrument, Span, field::Empty};
use url::Url;

use crate::{ArmError, ArmSettings, Response, SettingsError, Target, credential::Tokens, settings::set_path};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// ARM's gateway answers 504 itself after 60 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(70);
/// A read is safe to repeat, so it is given up sooner.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// Twice what the gateway lets through.
const MAX_BODY_BYTES: usize = 16 << 20;
/// A zone's 25,000 record sets take 250.
const MAX_PAGES: usize = 1000;

static REQUESTS: LazyLock<Option<IntCounterVec>> = LazyLock::new(|| {
    register_int_counter_vec!("lazuli_arm_requests_total", "Requests to ARM.", &["method", "kind", "status"])
        .ok()
});

/// What must hold for a write to take effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    None,
    Absent,
    Etag(String),
}

#[derive(Clone)]
pub struct Arm {
    http: reqwest::Client,
    endpoint: Arc<Url>,
    tokens: Arc<Tokens>,
}

impl Arm {
    /// Checks the settings. It contacts nobody.
    pub fn new(settings: &ArmSettings) -> Result<Self, SettingsError> {
        lazuli_runtime::install_tls_provider();
        let (authority, endpoint) = settings.endpoints()?;
        let unusable = |source| SettingsError::Unusable { variables: "SSL_CERT_FILE", source };
        let http =
            http_client(settings, is_loopback(&endpoint) && is_loopback(&authority)).map_err(unusable)?;
        let tokens = Tokens::new(settings, &authority, http.clone())?;
        Ok(Self { http, endpoint: Arc::new(endpoint), tokens: Arc::new(tokens) })
    }

    /// `None` only if ARM says that the resource is absent.
    pub async fn read(&self, id: &ArmId) -> Result<Option<Value>, ArmError> {
        match self.get(Target::Resource(id)).await {
            Ok(Response { body: Some(body), .. }) if body["id"].is_string() => Ok(Some(body)),
            Ok(_) => Err(ArmError::Malformed("a resource")),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Every entry of every page. An empty page may still have a next one.
    pub async fn list(&self, target: Target<'_>) -> Result<Vec<Value>, ArmError> {
        let (mut entries, mut next) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let mut page =
                self.get(next.as_deref().map_or(target, Target::Link)).await?.body.unwrap_or_default();
            match page.get_mut("value").map(Value::take) {
                Some(Value::Array(values)) => entries.extend(values),
                _ => return Err(ArmError::Malformed("a list")),
            }
            next = page["nextLink"].as_str().filter(|link| !link.is_empty()).map(str::to_owned);
            if next.is_none() {
                return Ok(entries);
            }
        }
        Err(ArmError::Malformed("a list that ends"))
    }

    pub async fn get(&self, target: Target<'_>) -> Result<Response, ArmError> {
        self.send(Method::GET, target, None, &Precondition::None).await
    }

    pub async fn post(&self, target: Target<'_>) -> Result<Response, ArmError> {
        self.send(Method::POST, target, None, &Precondition::None).await
    }

    pub async fn put(
        &self,
        id: &ArmId,
        body: &Value,
        precondition: &Precondition,
    ) -> Result<Response, ArmError> {
        self.send(Method::PUT, Target::Resource(id), Some(body), precondition).await
    }

    pub async fn delete(&self, id: &ArmId, precondition: &Precondition) -> Result<Response, ArmError> {
        self.send(Method::DELETE, Target::Resource(id), None, precondition).await
    }

    async fn send(
        &self,
        method: Method,
        target: Target<'_>,
        body: Option<&Value>,
        precondition: &Precondition,
    ) -> Result<Response, ArmError> {
        let (url, kind) = (target.url(&self.endpoint)?, target.label());
        let span = tracing::info_span!(
            "arm",
            otel.name = %format_args!("{method} {kind}"),
            otel.kind = "client",
            http.request.method = %method,
            http.response.status_code = Empty,
            az.service_request_id = Empty,
        );
        let sending = async {
            let mut request = (self.http.request(method.clone(), url))
                .timeout(if method == Method::GET { READ_TIMEOUT } else { WRITE_TIMEOUT })
                .header("accept", "application/json")
                .header("x-ms-client-request-id", uuid::Uuid::new_v4().to_string());
            if let Some(traceparent) = trace::current() {
                request = request.header(trace::HEADER, traceparent);
            }
            request = match precondition {
                Precondition::None => request,
                Precondition::Absent => request.header("if-none-match", "*"),
                Precondition::Etag(etag) => request.header("if-match", etag),
            };
            request = match body {
                Some(body) => request.json(body),
                // ARM answers 411 to a POST without a length.
                None if method == Method::POST => request.header("content-length", "0"),
                None => request,
            };
            let outcome = self.authorised(request).await;

            let status = outcome.as_ref().map_or(0, |response| response.status);
            Span::current().record("http.response.status_code", i64::from(status));
            if let Some(requests) = REQUESTS.as_ref() {
                requests.with_label_values(&[method.as_str(), &kind, &status.to_string()]).inc();
            }
            let response = outcome?;
            Span::current().record("az.service_request_id", &response.request_id);
            tracing::debug!("{method} {kind}: {status}");
            if (200..300).contains(&status) { Ok(response) } else { Err(ArmError::refusal(&response)) }
        };
        sending.instrument(span).await
    }

    /// A 401 has changed nothing, so it is the one answer after which a request is sent again.
    async fn authorised(&self, request: reqwest::RequestBuilder) -> Result<Response, ArmError> {
        let (again, token) = (request.try_clone(), self.tokens.get().await?);
        let response = exchange(request.bearer_auth(token.secret.secret())).await?;
        match again {
            Some(request) if response.status == 401 => {
                self.tokens.discard(&token);
                exchange(request.bearer_auth(self.tokens.get().await?.secret.secret())).await
            }
            _ => Ok(response),
        }
    }
}

async fn exchange(request: reqwest::RequestBuilder) -> Result<Response, ArmError> {
    // A poll URL is signed, so errors lose theirs.
    let failed = |cause: reqwest::Error| match cause.without_url() {
        cause if cause.is_connect() || cause.is_builder() => ArmError::Unreachable(cause.into()),
        cause => ArmError::NoAnswer(cause.into()),
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(ArmError::Malformed("of a size that ARM sends"));
        }
    }
    Ok(Response::new(response.status().as_u16(), response.headers(), &body, Time::now()))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

/// `is_local` turns `HTTPS_PROXY` off, since a proxy's loopback is not ours.
fn http_client(
    settings: &ArmSettings,
    is_local: bool,
) -> Result<reqwest::Client, Box<dyn std::error::Error + Send + Sync>> {
    // With SSL_CERT_FILE set, the platform's verifier reads that file instead of the system's
    // roots. They are added back, so that the file only ever adds authorities.
    const SYSTEM_BUNDLES: [&str; 3] =
        ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("lazuli/", env!("CARGO_PKG_VERSION")))
        .https_only(true)
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(READ_TIMEOUT);
    if is_local {
        builder = builder.no_proxy();
    }
    if let Some(file) = set_path(&settings.ca_file) {
        let pem = std::fs::read(file).map_err(|cause| format!("{}: {cause}", file.display()))?;
        let extra = Certificate::from_pem_bundle(&pem)?;
        if extra.is_empty() {
            return Err(format!("{} holds no PEM certificate", file.display()).into());
        }
        let system = SYSTEM_BUNDLES
            .iter()
            .find_map(|path| Certificate::from_pem_bundle(&std::fs::read(path).ok()?).ok());
        builder = builder.tls_certs_merge(extra).tls_certs_merge(system.unwrap_or_default());
    }
    Ok(builder.build()?)
}
