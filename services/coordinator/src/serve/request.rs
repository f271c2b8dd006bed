//! Reads a request, and carries out those that change a stack.

use lazuli_api::{
    ErrorCode, Format, MAX_INSTALLATION_ITEMS, check, is_dns_label,
    v1::{ApplyRequest, Error, EventPosition, Problem, StackRecord, StackRequest},
};
use lazuli_bus::{Bucket, BusError, Incoming, subject};
use lazuli_runtime::trace;
use prost::{Message, Name};
use tracing::Span;

use super::{Coordinator, Entry};
use crate::decide::{
    StackName, Tracked, Use,
    admit::{self, Apply},
};

/// Why a request did not go through.
pub(super) enum Failed {
    /// Nothing was changed.
    Refused(Error),
    /// The store may or may not have it, so the term must end.
    Broken(anyhow::Error),
}

pub(super) enum Change {
    Apply(Box<Apply>),
    Delete(StackRequest),
    Reconcile(StackRequest),
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<anyhow::Error> for Failed {
    fn from(error: anyhow::Error) -> Self {
        Self::Broken(error)
    }
}

/// The span of a request or an event, in its publisher's trace.
pub(super) fn span(message: &Incoming) -> Span {
    let (verb, _) = subject::verb_and_namespace(&message.subject);
    let verb = ["apply", "delete", "reconcile", "get", "list", "kubeconfig"]
        .into_iter()
        .find(|known| *known == verb);
    let span = tracing::info_span!(parent: None, "request", otel.name = verb.unwrap_or("unknown"), otel.kind = "server");
    trace::continued(span, message.traceparent())
}

/// The subject's namespace, which a body may repeat but not contradict.
pub(super) fn namespace(message: &Incoming, in_body: &str) -> Result<String, Error> {
    match subject::verb_and_namespace(&message.subject).1 {
        namespace if !is_dns_label(namespace) => Err(Error::new(
            ErrorCode::Invalid,
            format!("the subject must end in a namespace, and {namespace:?} is not one"),
        )),
        namespace if in_body.is_empty() || in_body == namespace => Ok(namespace.to_owned()),
        namespace => {
            let message =
                format!("the subject is for the namespace {namespace}, but the body names {in_body:?}");
            Err(Error::new(ErrorCode::Forbidden, message))
        }
    }
}

pub(super) fn read<M: Message + Name + Default>(message: &Incoming) -> Result<M, Error> {
    message.format().read_request(&message.payload).accept()
}

pub(super) fn stack_name(message: &Incoming, in_body: &str, name: &str) -> Result<StackName, Error> {
    let namespace = namespace(message, in_body)?;
    match name {
        "" => Err(Error::listing(ErrorCode::Invalid, vec![Problem::new("name", "required")])),
        name if is_dns_label(name) => Ok(StackName { namespace, name: name.to_owned() }),
        name => Err(Error::listing(
            ErrorCode::Invalid,
            vec![Problem::new("name", format!("{name:?} is not a DNS label"))],
        )),
    }
}

/// The name of the stack, as far as it can be read, and the change that is asked of it.
pub(super) fn read_change(message: &Incoming) -> (String, Result<(StackName, Change), Error>) {
    let change = match subject::verb_and_namespace(&message.subject).0 {
        "apply" => return read_apply(message),
        "delete" => Change::Delete,
        "reconcile" => Change::Reconcile,
        verb => {
            return (
                String::new(),
                Err(Error::new(ErrorCode::Invalid, format!("there is no verb {verb:?} here"))),
            );
        }
    };
    let document = message.format().read_request::<StackRequest>(&message.payload);
    let name = document.message.name.clone();
    let named = |request: StackRequest| {
        Ok((stack_name(message, &request.namespace, &request.name)?, change(request)))
    };
    (name, document.accept().and_then(named))
}

fn read_apply(message: &Incoming) -> (String, Result<(StackName, Change), Error>) {
    let mut document = message.format().read_request::<ApplyRequest>(&message.payload);
    let name = document.message.stack.as_ref().map(|stack| stack.name().to_owned()).unwrap_or_default();
    let missing = || Err((ErrorCode::Invalid, vec![Problem::new("", "required")]));
    let graph = match document.message.stack.as_mut().map_or_else(missing, check) {
        Ok(graph) => graph,
        Err((ErrorCode::TooLarge, problems)) => {
            return (name, Err(Error::listing(ErrorCode::TooLarge, problems)));
        }
        Err((_, problems)) => {
            document.add_problems("stack", problems);
            lazuli_api::Graph::default()
        }
    };
    let change = document.accept().and_then(|ApplyRequest { stack, allow_destroy }| {
        let mut stack = stack.unwrap_or_default();
        stack.metadata.get_or_insert_default().namespace = namespace(message, stack.namespace())?;
        Ok((StackName::of(&stack), Change::Apply(Box::new(Apply { stack, graph, allow_destroy }))))
    });
    (name, change)
}

impl Coordinator {
    /// `None` if there is no such stack.
    pub(super) fn find(&self, name: &StackName) -> Result<Option<&Entry>, Error> {
        match self.unreadable.get(&name.key()) {
            Some(cause) => Err(Error::new(
                ErrorCode::Unavailable,
                format!("the record of {name} cannot be read: {cause}"),
            )),
            None => Ok(self.stacks.get(name)),
        }
    }

    /// Says whether anything changed. `event` is set for a message of `lazuli.event`.
    pub(super) async fn change(
        &mut self,
        name: &StackName,
        change: Change,
        format: Format,
        event: Option<EventPosition>,
    ) -> Result<bool, Failed> {
        let current = self.find(name)?.map(|entry| &entry.tracked);
        if event.is_some() && current.is_some_and(|current| current.record().last_event == event) {
            return Ok(false);
        }
        if let Change::Apply(apply) = &change
            && self.items + apply.graph.items.len()
                > MAX_INSTALLATION_ITEMS + current.map_or(0, Tracked::size)
        {
            let message = format!("an installation may have {MAX_INSTALLATION_ITEMS} items in all");
            return Err(Error::new(ErrorCode::TooLarge, message).into());
        }
        let is_apply = matches!(change, Change::Apply(_));
        let record = match (change, current) {
            (Change::Apply(apply), None) => Some(admit::create(
                *apply,
                &self.installation,
                lazuli_runtime::unique_id(),
                lazuli_runtime::now(),
            )?),
            (Change::Apply(apply), Some(current)) => admit::update(current, *apply)?,
            (Change::Delete(_) | Change::Reconcile(_), None) => return Err(admit::not_found(name).into()),
            (Change::Delete(request), Some(current)) => {
                admit::check_preconditions(Some(current.stack()), &request.uid, request.generation)?;
                admit::delete(current, lazuli_runtime::now())?
            }
            (Change::Reconcile(request), Some(current)) => {
                admit::check_preconditions(Some(current.stack()), &request.uid, request.generation)?;
                Some(admit::reconcile(current))
            }
        };
        let Some(mut record) = record else { return Ok(false) };
        if let Some(current) = current {
            admit::check_others(current, &record, |id| {
                let users = self.claims.other_users(id.key(), name, Use::Lasting);
                users.into_iter().filter_map(|user| Some(&self.stacks.get(user)?.tracked)).collect()
            })?;
        }
        record.last_event = event.or(record.last_event);
        record.traceparent = trace::current().unwrap_or_default();
        if is_apply {
            record.protobuf = format == Format::Protobuf;
        }
        match self.store(name, record).await {
            Err(error) if matches!(error.downcast_ref(), Some(BusError::TooLarge { .. })) => {
                Err(Error::new(ErrorCode::TooLarge, format!("the stack cannot be stored: {error}")).into())
            }
            stored => Ok(stored.map(|()| true)?),
        }
    }

    /// Memory follows the store, never the other way round.
    pub(super) async fn store(&mut self, name: &StackName, record: StackRecord) -> anyhow::Result<()> {
        self.term.check()?;
        let expected = self.stacks.get(name).map(|entry| entry.revision).unwrap_or_default();
        let revision = self.bus.put(Bucket::Stacks, &name.key(), &record, expected).await?;
        let entry = self.stacks.entry(name.clone()).or_default();
        entry.revision = revision;
        self.items -= entry.tracked.size();
        entry.tracked.set_record(record);
        self.items += entry.tracked.size();
        self.by_uid.insert(entry.tracked.stack().uid().to_owned(), name.clone());
        let affected = self.claims.update(name, Some(&entry.tracked));
        self.claims.grant(&entry.tracked);
        self.unsettled
            .extend(affected.into_iter().chain([name.clone()]).map(|name| (name, trace::current())));
        Ok(())
    }
}
