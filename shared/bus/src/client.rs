//! The `lazuli.api` subjects, for publishers written in Rust and for the command line.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use lazuli_api::{
    ALL_NAMESPACES, DEFAULT_NAMESPACE, ErrorCode, Format, is_dns_label,
    v1::{
        self, ApplyRequest, DoctorReply, DoctorRequest, ErrorReply, ExportReply, ExportedStack, Finding,
        HistoryReply, HistoryRequest, ImportReply, ImportRequest, KubeconfigReply, KubeconfigRequest,
        ListReply, ListRequest, PlanReply, RestoreRequest, SecretReply, SecretRequest, Stack, StackReply,
        StackRequest, StateEvent,
    },
};
use lazuli_common::wall_clock;
use prost::{Message, Name};
use tokio::time::{Instant, sleep};

use crate::{BusError, Connection, Messaging, NatsSettings, Outgoing, subject};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A plan or an import reads every item, at the pace that ARM allows.
const AZURE_READ_TIMEOUT: Duration = Duration::from_mins(15);
/// A request waits this long for a coordinator, which is enough for a standby to take over.
pub const COORDINATOR_PATIENCE: Duration = Duration::from_secs(9);
/// How often a wait reads the stack again, in case it has missed a state event.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// After this long without an answer, the client assumes that its NATS server is split off from the
/// coordinator's.
const SPLIT_AFTER: Duration = Duration::from_secs(5);
const BACK_OFF: Duration = Duration::from_millis(500);

/// Why a request failed, and whether it may have had an effect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The request was refused. Nothing was changed, unless the code is `Unavailable`. [`Self::is`] tests the
    /// code.
    #[error(transparent)]
    Refused(#[from] v1::Error),
    /// No coordinator was listening, so nothing was changed.
    #[error("no coordinator answers on NATS; start lazuli-coordinator, or run `lazuli up`")]
    NoCoordinator,
    /// The reply cannot be decoded. The request may have been carried out.
    #[error("the coordinator's answer cannot be read")]
    BadReply(#[source] v1::Error),
    /// NATS failed, and the request may or may not have been carried out. Every request is safe to repeat.
    #[error(transparent)]
    Bus(#[from] BusError),
}

/// A connection to Lazuli's API. Clones share it.
///
/// Each method joins the pages of a long reply, and waits out a coordinator's takeover. A request times
/// out after 30 s, or 15 minutes for a plan or an import, and is refused if it arrives later than that.
/// Dropping a future never undoes or stops what the coordinator has accepted, and every request is safe
/// to repeat.
#[derive(Clone, Debug)]
pub struct Client {
    bus: Arc<dyn Messaging>,
    format: Format,
    actor: Option<String>,
}

impl Client {
    /// Tries once to connect. After that has succeeded, the client reconnects by itself. Its actor is
    /// `LAZULI_ACTOR`, if that is set.
    pub async fn connect(settings: &NatsSettings) -> Result<Self, BusError> {
        let client = Self::over(Arc::new(Connection::open(settings, "lazuli").await?));
        Ok(Self { actor: std::env::var("LAZULI_ACTOR").ok(), ..client })
    }

    /// A client on a connection that is already there.
    pub fn over(bus: Arc<dyn Messaging>) -> Self {
        Self { bus, format: Format::Json, actor: None }
    }

    /// Sets the format of requests and replies, and of the state events of stacks that this client applies.
    pub fn with_format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Sets who the stacks' histories show as having asked.
    pub fn with_actor(self, actor: impl Into<String>) -> Self {
        Self { actor: Some(actor.into()), ..self }
    }

    /// Stores a stack, in its own namespace or else the default one. The reply has at most the first
    /// page of its resources.
    ///
    /// `allow_destroy` has the paths of the clusters, pools, zones, vnets and subnets that it may remove.
    pub async fn apply(&self, stack: Stack, allow_destroy: Vec<String>) -> Result<StackReply, ClientError> {
        self.apply_request(&ApplyRequest { stack: Some(stack), allow_destroy, ..Default::default() }).await
    }

    /// Works like [`Self::apply`], but is refused with `Conflict` if the stack exists.
    pub async fn create(&self, stack: Stack) -> Result<StackReply, ClientError> {
        self.apply_request(&ApplyRequest {
            stack: Some(stack),
            create_only: Some(true),
            ..Default::default()
        })
        .await
    }

    /// Works like [`Self::apply`], but takes the whole request.
    pub async fn apply_request(&self, request: &ApplyRequest) -> Result<StackReply, ClientError> {
        self.call("apply", &request.stack.as_ref().map(namespace_of).unwrap_or_default(), request).await
    }

    /// Says what [`Self::apply`] would do to Azure as it is now. It writes nothing, and is refused whenever
    /// the apply would be.
    pub async fn plan(&self, stack: Stack, allow_destroy: Vec<String>) -> Result<PlanReply, ClientError> {
        let namespace = namespace_of(&stack);
        self.plan_request(
            &namespace,
            ApplyRequest { stack: Some(stack), allow_destroy, ..Default::default() },
        )
        .await
    }

    /// Works like [`Self::plan`], but takes the whole request, which may be for a deletion.
    pub async fn plan_request(
        &self,
        namespace: &str,
        mut request: ApplyRequest,
    ) -> Result<PlanReply, ClientError> {
        let mut items = Vec::new();
        loop {
            let mut reply: PlanReply = self.call("plan", namespace, &request).await?;
            items.append(&mut reply.items);
            let Some(token) = reply.next_page_token.take() else { return Ok(PlanReply { items, ..reply }) };
            request.page_token = token;
        }
    }

    /// Calls [`Self::apply`] with an empty `allow_destroy`, and then [`Self::wait_ready`].
    pub async fn apply_and_wait(&self, stack: Stack) -> Result<Stack, ClientError> {
        let applied = self.apply(stack, Vec::new()).await?.stack.unwrap_or_default();
        self.wait_ready(&applied).await
    }

    /// Takes the stack from a reply, and returns it once it is Ready for that generation or a later one.
    ///
    /// It outlasts `Stalled` and an absent coordinator, so put a time-out around it. If the stack is
    /// deleted meanwhile, it fails with `Conflict` or `NotFound`.
    pub async fn wait_ready(&self, applied: &Stack) -> Result<Stack, ClientError> {
        // Watching before the first read leaves no gap for a change to fall into.
        let mut events = self.watch(applied.namespace(), applied.name()).await?;
        loop {
            match self.get(applied.namespace(), applied.name()).await {
                Ok(found) if found.uid() != applied.uid() || found.is_deleting() => {
                    return Err(v1::Error::new(ErrorCode::Conflict, "the stack was deleted meanwhile").into());
                }
                Ok(found) if found.is_ready() => return Ok(found),
                Err(error @ ClientError::Refused(_)) if !error.is(ErrorCode::Unavailable) => {
                    return Err(error);
                }
                Err(ClientError::Bus(error)) if error.is_denial() => return Err(error.into()),
                _ => drop(tokio::time::timeout(LOOK_AGAIN_AFTER, events.next()).await),
            }
        }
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

    /// The stacks of a namespace, or of [`ALL_NAMESPACES`], sorted by name and without their resources.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Stack>, ClientError> {
        self.list_matching(namespace, ListRequest::default()).await
    }

    /// Works like [`Self::list`], for the stacks with the request's name, labels and status.
    pub async fn list_matching(
        &self,
        namespace: &str,
        mut request: ListRequest,
    ) -> Result<Vec<Stack>, ClientError> {
        let mut stacks = Vec::new();
        loop {
            let reply: ListReply = self.call("list", namespace, &request).await?;
            stacks.extend(reply.stacks);
            let Some(token) = reply.next_page_token else { return Ok(stacks) };
            request.page_token = token;
        }
    }

    /// The requests that have changed the stack, or else its manifest as of `generation`.
    pub async fn history(
        &self,
        namespace: &str,
        name: &str,
        generation: Option<u32>,
    ) -> Result<HistoryReply, ClientError> {
        self.call(
            "history",
            namespace,
            &HistoryRequest { name: name.into(), generation, namespace: String::new() },
        )
        .await
    }

    /// The request that applies an earlier manifest again: that of generation `to`, or else the one before the
    /// present. It is a `Conflict` if the stack changes first.
    pub async fn rollback_request(
        &self,
        namespace: &str,
        name: &str,
        to: Option<u32>,
    ) -> Result<ApplyRequest, ClientError> {
        let now = self.history(namespace, name, None).await?;
        let none =
            || v1::Error::new(ErrorCode::NotFound, format!("{namespace}/{name} keeps no earlier manifest"));
        let (wanted, to) = match (to, &now.generations[..]) {
            (Some(to), _) => (to, to),
            // The manifest just before the present one may not have been kept, and an older one is not what was meant.
            (None, [.., earlier, present]) => (present.saturating_sub(1), *earlier),
            (None, _) => return Err(none().into()),
        };
        let mut stack = self.history(namespace, name, Some(wanted)).await?.manifest.unwrap_or_default();
        let metadata = stack.metadata.get_or_insert_default();
        (metadata.uid, metadata.generation) = (now.uid, now.generation);
        Ok(ApplyRequest { stack: Some(stack), rollback_to: Some(to), ..Default::default() })
    }

    /// Starts the deletion, unless other stacks depend on this one. The stack's last state event says that
    /// the deletion has ended.
    pub async fn delete(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("delete", namespace, &named(name)).await
    }

    /// Works like [`Self::delete`], but takes preconditions, `force`, `orphan` or `abandon`.
    pub async fn delete_as(
        &self,
        namespace: &str,
        request: &StackRequest,
    ) -> Result<StackReply, ClientError> {
        self.call("delete", namespace, request).await
    }

    /// Deletes the stack, but leaves its resources in Azure and takes Lazuli's owner marks off them.
    pub async fn orphan(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("delete", namespace, &StackRequest { orphan: true, ..named(name) }).await
    }

    /// Deletes the stack without calling Azure. The stack's last state event lists what may remain.
    pub async fn abandon(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("delete", namespace, &StackRequest { abandon: true, ..named(name) }).await
    }

    /// Pauses the stack until it is resumed, whatever its publisher applies meanwhile.
    pub async fn pause(
        &self,
        namespace: &str,
        name: &str,
        reason: Option<String>,
    ) -> Result<StackReply, ClientError> {
        self.call("pause", namespace, &StackRequest { reason, ..named(name) }).await
    }

    /// Pauses the stack without giving a reason, or resumes it. This also works during a deletion.
    pub async fn set_paused(
        &self,
        namespace: &str,
        name: &str,
        paused: bool,
    ) -> Result<StackReply, ClientError> {
        self.call(if paused { "pause" } else { "resume" }, namespace, &named(name)).await
    }

    /// Sends `pause`, `resume` or `reconcile` with the whole request, which may have preconditions.
    pub async fn control(&self, verb: &str, request: &StackRequest) -> Result<StackReply, ClientError> {
        self.call(token("verb", verb)?, &request.namespace, request).await
    }

    /// Builds a manifest of what a resource group holds. Nothing is stored.
    pub async fn import(&self, namespace: &str, request: &ImportRequest) -> Result<ImportReply, ClientError> {
        self.call("import", namespace, request).await
    }

    /// The stacks of a namespace, or of [`ALL_NAMESPACES`], as [`Self::restore`] takes them.
    pub async fn export(&self, namespace: &str) -> Result<ExportReply, ClientError> {
        let mut whole = self.export_page(namespace, String::new()).await?;
        while let Some(token) = whole.next_page_token.take() {
            let mut page = self.export_page(namespace, token).await?;
            whole.stacks.append(&mut page.stacks);
            whole.format_version = whole.format_version.max(page.format_version);
            whole.next_page_token = page.next_page_token;
        }
        Ok(whole)
    }

    /// One page of [`Self::export`]. An empty token asks for the first page.
    pub async fn export_page(&self, namespace: &str, page_token: String) -> Result<ExportReply, ClientError> {
        self.call("export", namespace, &ListRequest { page_token, ..ListRequest::default() }).await
    }

    /// Recreates an exported stack, paused. A stack that exists is left as it is, and the reply says
    /// `changed: false`.
    pub async fn restore(
        &self,
        installation: &str,
        exported: ExportedStack,
    ) -> Result<StackReply, ClientError> {
        let namespace = exported.stack.as_ref().map(namespace_of).unwrap_or_default();
        self.call(
            "restore",
            &namespace,
            &RestoreRequest { installation: installation.into(), exported: Some(exported) },
        )
        .await
    }

    /// Checks each service, with the credentials and the subscriptions that the namespace uses.
    pub async fn doctor(
        &self,
        namespace: &str,
        request: &DoctorRequest,
    ) -> Result<Vec<Finding>, ClientError> {
        self.call("doctor", namespace, request).await.map(|reply: DoctorReply| reply.findings)
    }

    /// Makes the services read every item of the stack now, and retry every failed one.
    pub async fn reconcile(&self, namespace: &str, name: &str) -> Result<StackReply, ClientError> {
        self.call("reconcile", namespace, &named(name)).await
    }

    /// Fetches a cluster's kubeconfig from Azure. Lazuli keeps no copy.
    pub async fn kubeconfig(
        &self,
        namespace: &str,
        request: &KubeconfigRequest,
    ) -> Result<String, ClientError> {
        self.call("kubeconfig", namespace, request).await.map(|reply: KubeconfigReply| reply.kubeconfig)
    }

    /// Fetches the value of one of a stack's secrets.
    pub async fn secret(&self, namespace: &str, stack: &str, secret: &str) -> Result<String, ClientError> {
        let request = SecretRequest { name: stack.into(), secret: secret.into(), namespace: String::new() };
        self.call("secret", namespace, &request).await.map(|reply: SecretReply| reply.value)
    }

    /// A stack's state events from now on. Any that come while the connection is down are missed,
    /// so use it beside [`Self::get`].
    pub async fn watch(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<BoxStream<'static, StateEvent>, ClientError> {
        let subject = subject::state(token("namespace", namespace)?, token("stack name", name)?);
        self.states(&subject).await
    }

    /// Works like [`Self::watch`], for every stack of a namespace or of [`ALL_NAMESPACES`].
    pub async fn watch_all(&self, namespace: &str) -> Result<BoxStream<'static, StateEvent>, ClientError> {
        let namespace = if namespace == ALL_NAMESPACES { "*" } else { token("namespace", namespace)? };
        self.states(&subject::state(namespace, "*")).await
    }

    async fn states(&self, subject: &str) -> Result<BoxStream<'static, StateEvent>, ClientError> {
        let events = self.bus.subscribe(subject, None).await?;
        Ok(events.filter_map(async |event| event.format().decode(&event.payload).ok()).boxed())
    }

    pub(crate) async fn call<Q, R>(&self, verb: &str, namespace: &str, request: &Q) -> Result<R, ClientError>
    where
        Q: lazuli_api::Payload,
        R: Message + Name + Default,
    {
        let namespace = if namespace == ALL_NAMESPACES { namespace } else { token("namespace", namespace)? };
        self.call_on(subject::api(verb, namespace), verb, request).await
    }

    pub(crate) async fn call_on<Q, R>(
        &self,
        subject: String,
        verb: &str,
        request: &Q,
    ) -> Result<R, ClientError>
    where
        Q: lazuli_api::Payload,
        R: Message + Name + Default,
    {
        let message = Outgoing::new(subject, self.format, request);
        let message = self.actor.iter().fold(message, |message, actor| message.with_actor(actor));
        let is_slow = matches!(verb, "plan" | "import" | "start" | "undo");
        let timeout = if is_slow { AZURE_READ_TIMEOUT } else { REQUEST_TIMEOUT };
        let (give_up_at, mut has_deadline) = (Instant::now() + COORDINATOR_PATIENCE, true);
        let mut is_impatient = matches!(verb, "get" | "list");
        loop {
            let stamped = || {
                if has_deadline {
                    message.clone().with_deadline(wall_clock() + timeout)
                } else {
                    message.clone()
                }
            };
            match self.ask(stamped, if is_impatient { SPLIT_AFTER } else { timeout }).await {
                // We are still waiting, so the request was not late: this machine's clock is behind.
                Err(error) if error.is(ErrorCode::Expired) && has_deadline => has_deadline = false,
                Err(error) if error.is(ErrorCode::TooManyRequests) && Instant::now() < give_up_at => {
                    sleep(BACK_OFF).await
                }
                Err(error @ ClientError::Bus(BusError::Nats { .. })) => {
                    self.bus.change_server().await;
                    // A second copy of a read can undo nothing, so only a read is sent again this soon.
                    if !std::mem::take(&mut is_impatient) {
                        return Err(error);
                    }
                }
                answer => return answer,
            }
        }
    }

    async fn ask<R>(&self, message: impl Fn() -> Outgoing, timeout: Duration) -> Result<R, ClientError>
    where
        R: Message + Name + Default,
    {
        let (began, mut has_moved) = (Instant::now(), false);
        let reply = loop {
            match self.bus.request(message(), timeout).await? {
                Some(reply) => break reply,
                None if began.elapsed() >= COORDINATOR_PATIENCE => return Err(ClientError::NoCoordinator),
                None if began.elapsed() >= SPLIT_AFTER && !std::mem::replace(&mut has_moved, true) => {
                    self.bus.change_server().await
                }
                None => sleep(ASK_AGAIN_AFTER).await,
            }
        };
        match reply.format().decode::<ErrorReply>(&reply.payload).map_err(ClientError::BadReply)?.error {
            Some(refusal) => Err(refusal.into()),
            None => reply.format().decode(&reply.payload).map_err(ClientError::BadReply),
        }
    }
}

impl ClientError {
    /// Whether this is a refusal with that code.
    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.is(code))
    }

    /// Whether NATS does not let this user send the request.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Bus(BusError::Denied(_)))
    }
}

pub(crate) fn namespace_of(stack: &Stack) -> String {
    Some(stack.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or(DEFAULT_NAMESPACE).to_owned()
}

fn named(name: &str) -> StackRequest {
    StackRequest { name: name.to_owned(), ..StackRequest::default() }
}

pub(crate) fn token<'a>(what: &str, text: &'a str) -> Result<&'a str, v1::Error> {
    let refusal = || v1::Error::new(ErrorCode::Invalid, format!("the {what} {text:?} is not a DNS label"));
    is_dns_label(text).then_some(text).ok_or_else(refusal)
}
