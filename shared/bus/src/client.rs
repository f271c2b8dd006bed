//! The `lazuli.api` subjects, for publishers written in Rust and for the command line.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use lazuli_api::{
    DEFAULT_NAMESPACE, ErrorCode, Format, is_dns_label,
    v1::{
        self, ApplyRequest, ErrorReply, KubeconfigReply, KubeconfigRequest, ListReply, ListRequest, Stack,
        StackReply, StackRequest, StateEvent,
    },
};
use prost::{Message, Name};
use tokio::time::{Instant, sleep};

use crate::{Bus, BusError, LEASE_TIMEOUT, NatsSettings, Outgoing, subject};

/// Long enough for the slowest request, a kubeconfig, which waits for Azure.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a standby coordinator to take over.
const COORDINATOR_PATIENCE: Duration = LEASE_TIMEOUT.saturating_add(Duration::from_secs(3));
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing was changed.
    #[error(transparent)]
    Refused(#[from] v1::Error),
    /// Nothing was changed.
    #[error("no coordinator answers on NATS; start lazuli-coordinator, or run `lazuli up`")]
    NoCoordinator,
    #[error("the coordinator's answer cannot be read")]
    BadReply(#[source] v1::Error),
    /// The request may or may not have been carried out. Every request is safe to repeat.
    #[error(transparent)]
    Bus(#[from] BusError),
}

#[derive(Clone, Debug)]
pub struct Client {
    bus: Bus,
    format: Format,
}

impl Client {
    pub async fn connect(settings: &NatsSettings) -> Result<Self, BusError> {
        Ok(Self::over(Bus::connect(settings, "lazuli").await?))
    }

    pub fn over(bus: Bus) -> Self {
        Self { bus, format: Format::Json }
    }

    /// The form of requests and replies, and of the state events of stacks that this client applies.
    pub fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Stores a stack, in its own namespace or else the default one. The reply has at most the first
    /// page of its resources.
    pub async fn apply(&self, stack: Stack, allow_destroy: Vec<String>) -> Result<StackReply, ClientError> {
        let namespace = Some(stack.namespace()).filter(|namespace| !namespace.is_empty());
        let namespace = namespace.unwrap_or(DEFAULT_NAMESPACE).to_owned();
        self.call("apply", &namespace, &ApplyRequest { stack: Some(stack), allow_destroy }).await
    }

    /// The stack with all of its resources.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<Stack, ClientError> {
        let mut request = named(name);
        let mut whole = Stack::default();
        loop {
            let reply: StackReply = self.call("get", namespace, &request).await?;
            let page = reply.stack.unwrap_or_default();
            if request.page_token.is_empty() {
                whole = page;
            } else if page.metadata == whole.metadata {
                whole.status.get_or_insert_default().resources.extend_from_slice(page.resources());
            } else {
                // The stack changed between two pages.
                request.page_token.clear();
                continue;
            }
            let Some(token) = reply.next_page_token else { return Ok(whole) };
            request.page_token = token;
        }
    }

    /// The namespace's stacks by name, without their resources.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Stack>, ClientError> {
        let (mut request, mut stacks) = (ListRequest::default(), Vec::new());
        loop {
            let reply: ListReply = self.call("list", namespace, &request).await?;
            stacks.extend(reply.stacks);
            let Some(token) = reply.next_page_token else { return Ok(stacks) };
            request.page_token = token;
        }
    }

    /// Starts the deletion. The stack's last state event tells its end.
    pub async fn delete(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("delete", namespace, &named(name)).await
    }

    /// Has every item read, and every failed one tried, at once.
    pub async fn reconcile(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("reconcile", namespace, &named(name)).await
    }

    pub async fn kubeconfig(
        &self,
        namespace: &str,
        request: &KubeconfigRequest,
    ) -> Result<String, ClientError> {
        self.call("kubeconfig", namespace, request).await.map(|reply: KubeconfigReply| reply.kubeconfig)
    }

    /// A stack's state events from now on. Any that come while the connection is down are missed,
    /// so use it beside [`Self::get`].
    pub async fn watch(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<BoxStream<'static, StateEvent>, ClientError> {
        let subject = subject::state(token("namespace", namespace)?, token("stack name", name)?);
        let events = self.bus.subscribe(&subject, None).await?;
        Ok(events.filter_map(async |event| event.format().decode(&event.payload).ok()).boxed())
    }

    async fn call<Q, R>(&self, verb: &str, namespace: &str, request: &Q) -> Result<R, ClientError>
    where
        Q: Message + Name,
        R: Message + Name + Default,
    {
        let message = Outgoing::new(subject::api(verb, token("namespace", namespace)?), self.format, request);
        let give_up_at = Instant::now() + COORDINATOR_PATIENCE;
        let reply = loop {
            match self.bus.request(message.clone(), REQUEST_TIMEOUT).await? {
                Some(reply) => break reply,
                None if Instant::now() < give_up_at => sleep(ASK_AGAIN_AFTER).await,
                None => return Err(ClientError::NoCoordinator),
            }
        };
        match reply.format().decode::<ErrorReply>(&reply.payload).map_err(ClientError::BadReply)?.error {
            Some(refusal) => Err(refusal.into()),
            None => reply.format().decode(&reply.payload).map_err(ClientError::BadReply),
        }
    }
}

impl ClientError {
    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.is(code))
    }
}

fn named(name: &str) -> StackRequest {
    StackRequest { name: name.to_owned(), ..StackRequest::default() }
}

fn token<'a>(what: &str, text: &'a str) -> Result<&'a str, v1::Error> {
    let refusal = || v1::Error::new(ErrorCode::Invalid, format!("the {what} {text:?} is not a DNS label"));
    is_dns_label(text).then_some(text).ok_or_else(refusal)
}
