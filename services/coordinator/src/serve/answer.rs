//! Answers on `lazuli.api`.

use lazuli_api::{
    ErrorCode, Format,
    v1::{Error, ListReply, ListRequest, Stack, StackReply, StackRequest, StackStatus},
};
use lazuli_bus::{Bus, Incoming, Outgoing, subject};
use lazuli_runtime::error_chain;
use prost::{Message, Name};
use tracing::Instrument;

use super::{
    Coordinator,
    request::{self, Failed},
};
use crate::decide::{StackName, admit, plan};

/// Room for headers and for what surrounds a list.
const ENVELOPE_BYTES: usize = 16 * 1024;
/// However much the server allows, a page stays within the default limit.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// What is left of a message for its lists.
pub(super) struct Room {
    format: Format,
    bytes: usize,
}

impl Room {
    pub fn new(bus: &Bus, format: Format) -> Self {
        Self { format, bytes: bus.max_message_size().min(MAX_PAGE_BYTES).saturating_sub(ENVELOPE_BYTES) }
    }

    /// Counts a part of the message, and says whether it still fits.
    pub fn take<M: Message + Name>(&mut self, part: &M) -> bool {
        self.bytes = self.bytes.saturating_sub(self.format.encode(part).len() + 8);
        self.bytes > 0
    }
}

pub(super) async fn send(bus: &Bus, reply: Outgoing) {
    if let Err(error) = bus.send(reply).await {
        tracing::warn!("{}", error_chain(&error));
    }
}

impl Coordinator {
    pub(super) async fn answer(&mut self, request: &Incoming) -> anyhow::Result<()> {
        // A replica that was frozen leaves the answer to its successor.
        self.term.check()?;
        let answering = async {
            let (error, broken) = match self.serve_request(request).await {
                Ok(()) => return Ok(()),
                Err(Failed::Refused(error)) => (error, None),
                Err(Failed::Broken(cause)) => {
                    let message =
                        format!("the request may or may not have been stored, so repeat it: {cause:#}");
                    (Error::new(ErrorCode::Unavailable, message), Some(cause))
                }
            };
            if let Some(reply_to) = request.reply.clone() {
                send(&self.bus, Outgoing::refusal(reply_to, request.format(), error)).await;
            }
            broken.map_or(Ok(()), Err)
        };
        answering.instrument(request::span(request)).await
    }

    async fn serve_request(&mut self, request: &Incoming) -> Result<(), Failed> {
        let format = request.format();
        match subject::verb_and_namespace(&request.subject).0 {
            "get" => {
                let StackRequest { name, namespace, uid, generation, page_token } = request::read(request)?;
                let name = request::stack_name(request, &namespace, &name)?;
                let reply = self.page(&name, &page_token, format)?;
                admit::check_preconditions(reply.stack.as_ref(), &uid, generation)?;
                self.reply(request, &reply).await;
            }
            "list" => {
                let ListRequest { namespace, page_token } = request::read(request)?;
                self.reply(request, &self.list(request::namespace(request, &namespace)?, page_token, format))
                    .await;
            }
            "kubeconfig" => self.forward_kubeconfig(request)?,
            _ => {
                let (name, change) = request::read_change(request).1?;
                let changed = self.change(&name, change, format, None).await?;
                let stored = self.stacks.get(&name).map(|entry| entry.tracked.stack().clone());
                // Before the reply, so that a pause or a hold is on its way once the caller knows.
                self.settle_all().await?;
                // A deletion may have ended already.
                let reply = self
                    .page(&name, "", format)
                    .unwrap_or(StackReply { stack: stored, ..StackReply::default() });
                self.reply(request, &StackReply { changed, ..reply }).await;
            }
        }
        Ok(())
    }

    async fn reply<M: Message + Name>(&self, request: &Incoming, reply: &M) {
        if let Some(reply_to) = request.reply.clone() {
            send(&self.bus, Outgoing::new(reply_to, request.format(), reply)).await;
        }
    }

    /// The first page has the spec and as many resources as fit. Later ones have only resources.
    fn page(&self, name: &StackName, token: &str, format: Format) -> Result<StackReply, Error> {
        let entry = self.find(name)?.ok_or_else(|| admit::not_found(name))?;
        let bad_token =
            |_| Error::new(ErrorCode::Invalid, format!("{token:?} is not a pageToken that `get` gave"));
        let skipped = if token.is_empty() { None } else { Some(token.parse::<usize>().map_err(bad_token)?) };

        let (mut room, mut status) = (Room::new(&self.bus, format), entry.status.clone());
        let mut stack = entry.tracked.stack().clone();
        if skipped.is_some() {
            (stack.spec, status) = (None, StackStatus::default());
        }
        room.take(&stack);
        status.conditions.iter().for_each(|condition| _ = room.take(condition));
        status.left.retain(|left| room.take(left));

        let (plan, now) = (plan(&entry.tracked, &self.claims), lazuli_runtime::now());
        let mut views = plan
            .views
            .iter()
            .filter(|view| !view.progress.is_finished())
            .enumerate()
            .skip(skipped.unwrap_or(0));
        let next = views.find_map(|(index, view)| {
            let resource = view.status(&self.down, now);
            // A later page always moves on, however small the server's messages are.
            if room.take(&resource) || (skipped.is_some() && status.resources.is_empty()) {
                status.resources.push(resource);
                return None;
            }
            Some(index.to_string())
        });
        stack.status = Some(status);
        Ok(StackReply { stack: Some(stack), next_page_token: next, ..StackReply::default() })
    }

    /// A page token is the name to start at.
    fn list(&self, namespace: String, token: String, format: Format) -> ListReply {
        let (mut room, mut reply) = (Room::new(&self.bus, format), ListReply::default());
        let first = StackName { namespace, name: token };
        for (name, entry) in
            self.stacks.range(&first..).take_while(|(name, _)| name.namespace == first.namespace)
        {
            let status = StackStatus { left: Vec::new(), ..entry.status.clone() };
            let stack = Stack { status: Some(status), ..entry.tracked.stack().clone() };
            if !room.take(&stack) && !reply.stacks.is_empty() {
                reply.next_page_token = Some(name.name.clone());
                break;
            }
            reply.stacks.push(stack);
        }
        reply
    }
}
