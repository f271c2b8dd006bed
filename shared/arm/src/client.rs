//! Sends requests.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lazuli_api::ArmId;
use lazuli_runtime::trace;
use reqwest::{
    Method,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use tracing::Instrument;
use url::Url;

use crate::{
    ArmError, ArmSettings, Caller, Permit, Request, Response, SettingsError, Target, Transport, WriteKind,
    budget::{Budgets, Charge},
    https::Https,
    telemetry::Call,
};

/// ARM's gateway answers 504 itself after 60 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(70);
/// A read is safe to repeat, so it is given up sooner.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// A zone's 25,000 record sets take 250.
const MAX_PAGES: usize = 1000;

/// What must hold for a write to take effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    None,
    Absent,
    Etag(String),
}

/// A handle on ARM as one identity. Its clones share connections, tokens and budgets.
#[derive(Clone)]
pub struct Arm {
    shared: Arc<Shared>,
    caller: Caller,
    reserved: Option<Arc<Mutex<Option<Permit>>>>,
}

struct Shared {
    transport: Box<dyn Transport>,
    endpoint: Url,
    budgets: Budgets,
}

impl Arm {
    /// Checks the settings. It contacts nobody.
    pub fn new(settings: &ArmSettings) -> Result<Self, SettingsError> {
        let (authority, endpoint) = settings.endpoints()?;
        Ok(Self::over(Https::new(settings, &authority, &endpoint)?, endpoint))
    }

    pub fn over(transport: impl Transport + 'static, endpoint: Url) -> Self {
        let shared = Shared { transport: Box::new(transport), endpoint, budgets: Budgets::default() };
        Self { shared: Arc::new(shared), caller: Caller::default(), reserved: None }
    }

    /// A handle whose requests queue as this caller's.
    pub fn on_behalf_of(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    /// Waits until ARM's limits have room for a write, so that the read which decides it can be fresh.
    pub fn reserve(&self, id: &ArmId, write: WriteKind) -> impl Future<Output = Permit> + Send + use<> {
        self.shared.budgets.admit(Charge::of_write(id, write), self.caller)
    }

    /// Takes over the rest of a pause that a throttled write to `id`, or else a read, earned another process.
    pub fn resume_pause(&self, id: &ArmId, write: Option<WriteKind>, code: &str, wait: Duration) {
        let charge = write.map_or_else(|| Charge::of_read(id), |write| Charge::of_write(id, write));
        self.shared.budgets.pause(charge, code, wait);
    }

    /// A handle whose first request does not queue.
    pub fn spending(&self, permit: Permit) -> Self {
        Self { reserved: Some(Arc::new(Mutex::new(Some(permit)))), ..self.clone() }
    }

    pub async fn sign_in(&self) -> Result<(), ArmError> {
        self.shared.transport.sign_in().await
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
        let (url, kind) = (target.url(&self.shared.endpoint)?, target.label());
        let reserved =
            self.reserved.as_ref().and_then(|it| it.lock().unwrap_or_else(PoisonError::into_inner).take());
        let mut permit = match reserved {
            Some(permit) => permit,
            None => self.shared.budgets.admit(Charge::of(&method, target, &url), self.caller).await,
        };
        let call = Call::start(&method, kind, &url);
        let request = Request {
            headers: call.span.in_scope(|| headers(&method, body.is_some(), precondition)),
            body: body.map(Value::to_string).unwrap_or_default().into_bytes(),
            timeout: if method == Method::GET { READ_TIMEOUT } else { WRITE_TIMEOUT },
            method,
            url,
        };
        permit.spend();
        let outcome = self.shared.transport.exchange(request).instrument(call.span.clone()).await;
        permit.settle(outcome.as_ref().ok());
        call.end(&outcome);
        let response = outcome?;
        if (200..300).contains(&response.status) { Ok(response) } else { Err(ArmError::refusal(&response)) }
    }
}

fn headers(method: &Method, has_body: bool, precondition: &Precondition) -> HeaderMap {
    let traceparent = trace::current();
    let request_id = lazuli_runtime::unique_id();
    let headers = [
        Some(("accept", "application/json")),
        Some(("x-ms-client-request-id", request_id.as_str())),
        traceparent.as_deref().map(|traceparent| (trace::HEADER, traceparent)),
        has_body.then_some(("content-type", "application/json")),
        // ARM answers 411 to a POST without a length.
        (method == Method::POST && !has_body).then_some(("content-length", "0")),
        match precondition {
            Precondition::None => None,
            Precondition::Absent => Some(("if-none-match", "*")),
            Precondition::Etag(etag) => Some(("if-match", etag.as_str())),
        },
    ];
    // An etag that no header can hold must fail the write, not free it of its condition.
    let value = |text: &str| text.parse().unwrap_or(HeaderValue::from_static("\"unusable\""));
    headers.into_iter().flatten().map(|(name, text)| (HeaderName::from_static(name), value(text))).collect()
}
