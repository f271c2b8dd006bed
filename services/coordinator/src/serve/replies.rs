//! Sends replies. The reply to a change is held back until the changed stack has been folded.

use lazuli_api::{
    ErrorCode, Format, Payload,
    v1::{Error, Stack, StackReply},
};
use lazuli_runtime::error_chain;
use lazuli_store::{Bus, BusError, Incoming, Outgoing};
use tracing::Span;

use crate::decide::StackName;

/// The room that is reserved for headers, and for the fields around a list.
const ENVELOPE_BYTES: usize = 16 * 1024;
/// However much the server allows, a page stays within the default limit.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// A status in JSON is well under this many times its protobuf, with every character escaped.
const MAX_JSON_GROWTH: usize = 32;

/// The room that a message has left for its lists.
pub(super) struct SpaceLeft {
    format: Format,
    bytes: usize,
}

impl SpaceLeft {
    pub fn new(bus: &Bus, format: Format) -> Self {
        Self {
            format,
            bytes: bus
                .max_message_size()
                .min(MAX_PAGE_BYTES)
                .saturating_sub(ENVELOPE_BYTES.min(bus.max_message_size() / 4)),
        }
    }

    /// Whether this many bytes of protobuf are sure to fit in either format, which saves measuring each part.
    pub fn surely_holds(&self, protobuf_bytes: usize) -> bool {
        protobuf_bytes * MAX_JSON_GROWTH < self.bytes
    }

    /// Counts a part of the message, and says whether it still fits.
    pub fn take<M: Payload>(&mut self, part: &M) -> bool {
        let size =
            if self.format == Format::Protobuf { part.encoded_len() } else { self.format.encode(part).len() };
        self.bytes = self.bytes.saturating_sub(size + 8);
        self.bytes > 0
    }
}

/// The reply to a change that has been stored.
struct PendingReply {
    request: Incoming,
    /// The reply subjects of the requests that were merged with it.
    repeats: Vec<String>,
    span: Span,
    name: StackName,
    changed: bool,
    stored: Option<Stack>,
}

pub(super) struct Replies {
    bus: Bus,
    pending: Vec<PendingReply>,
}

impl Replies {
    pub fn new(bus: Bus) -> Self {
        Self { bus, pending: Vec::new() }
    }

    pub async fn reply<M: Payload>(&self, request: &Incoming, reply: &M) {
        if let Some(reply_to) = request.reply.clone() {
            send(&self.bus, Outgoing::new(reply_to, request.format(), reply)).await;
        }
    }

    pub async fn refuse(&self, request: &Incoming, error: Error) {
        if let Some(reply_to) = request.reply.clone() {
            send(&self.bus, Outgoing::refusal(reply_to, request.format(), error)).await;
        }
    }

    /// Holds back the reply to a change. The reply shows `stored` if the stack has gone by the time it is
    /// sent.
    pub fn owe(&mut self, request: &Incoming, name: StackName, changed: bool, stored: Option<Stack>) {
        self.pending.push(PendingReply {
            request: request.clone(),
            repeats: Vec::new(),
            span: Span::current(),
            name,
            changed,
            stored,
        });
    }

    /// Gives these requests the same reply as the last one that is owed.
    pub fn owe_too(&mut self, repeats: impl Iterator<Item = Incoming>) {
        if let Some(pending) = self.pending.last_mut() {
            pending.repeats.extend(repeats.filter_map(|repeat| repeat.reply));
        }
    }

    /// The stacks whose changes have not been replied to.
    pub fn pending_stacks(&self) -> impl Iterator<Item = &StackName> {
        self.pending.iter().map(|pending| &pending.name)
    }

    /// Sends all the replies that were held back. `page` returns a stack as it is now.
    pub async fn send_pending(&mut self, page: impl Fn(&StackName, Format) -> Option<StackReply>) {
        for PendingReply { request, repeats, span, name, changed, stored } in
            std::mem::take(&mut self.pending)
        {
            let page = page(&name, request.format())
                .unwrap_or(StackReply { stack: stored, ..StackReply::default() });
            let reply = span
                .in_scope(|| Outgoing::new(String::new(), request.format(), &StackReply { changed, ..page }));
            for subject in request.reply.into_iter().chain(repeats) {
                send(&self.bus, Outgoing { subject, ..reply.clone() }).await;
            }
        }
    }

    /// Tells everybody who is owed a reply that the outcome is unknown.
    pub async fn fail_pending(&mut self, cause: &anyhow::Error) {
        for PendingReply { request, repeats, span, .. } in std::mem::take(&mut self.pending) {
            for subject in request.reply.iter().cloned().chain(repeats) {
                let refusal = span.in_scope(|| Outgoing::refusal(subject, request.format(), in_doubt(cause)));
                send(&self.bus, refusal).await;
            }
        }
    }
}

/// Sends a reply. If it is too large, a refusal is sent instead, so that the caller does not wait in vain.
pub(super) async fn send(bus: &Bus, reply: Outgoing) {
    let (reply_to, format) = (reply.subject.clone(), reply.format());
    let Err(error) = bus.send(reply).await else { return };
    tracing::warn!("{}", error_chain(&error));
    if matches!(error, BusError::TooLarge { .. }) {
        let refusal = Error::new(ErrorCode::TooLarge, format!("the answer cannot be sent: {error}"));
        let _already_told = bus.send(Outgoing::refusal(reply_to, format, refusal)).await;
    }
}

pub(super) fn in_doubt(cause: &anyhow::Error) -> Error {
    let message = format!("the request may or may not have been stored, so repeat it: {cause:#}");
    Error::new(ErrorCode::Unavailable, message)
}
