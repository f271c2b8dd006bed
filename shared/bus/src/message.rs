//! Messages with the headers that Lazuli reads and writes.

use async_nats::HeaderMap;
use bytes::Bytes;
use lazuli_api::{ErrorCode, Format, Payload, Time, v1};
use lazuli_common::traceparent as trace;

use crate::subject;

const CONTENT_TYPE: &str = "Content-Type";
const MESSAGE_ID: &str = "Nats-Msg-Id";
const DEADLINE: &str = "Lazuli-Deadline";
const ACTOR: &str = "Lazuli-Actor";
const MAX_HEADER_BYTES: usize = 500;
const EXPECTED_REVISION: &str = "Nats-Expected-Last-Subject-Sequence";

/// A message that is to be sent or stored.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The subject to publish to.
    pub subject: String,
    /// The NATS headers. [`Self::with_header`] adds one safely.
    pub headers: HeaderMap,
    /// The encoded body.
    pub payload: Bytes,
}

/// A message that has been received, or read from a stream.
#[derive(Clone, Debug, Default)]
pub struct Incoming {
    /// The subject that it was published to.
    pub subject: String,
    /// The reply subject, unless there is none or [`subject::may_answer_to`] forbids it.
    pub reply: Option<String>,
    /// The message's sequence in its stream, or 0 for core NATS.
    pub sequence: u64,
    /// The encoded body, whose format [`Self::format`] gives.
    pub payload: Bytes,
    /// The NATS headers. [`Self::header`] looks one up in any case.
    pub headers: Option<HeaderMap>,
    /// When the stream stored the message, by the server's clock. It is set only on messages from a consumer.
    pub stored_at: Time,
    /// A reason to refuse the message whatever it says, such as a header that cannot be read.
    pub flaw: Option<String>,
}

/// The stream sequence of a key's latest write. The default, 0, means that the key has no value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision(pub u64);

impl Outgoing {
    /// Encodes a message, with its `Content-Type` and with the current span as its `traceparent`.
    pub fn new(subject: String, format: Format, message: &impl Payload) -> Self {
        let outgoing = Self { subject, headers: HeaderMap::new(), payload: format.encode(message).into() };
        let outgoing = outgoing.with_header(CONTENT_TYPE, format.content_type());
        match trace::current() {
            Some(traceparent) => outgoing.with_header(trace::HEADER, &traceparent),
            None => outgoing,
        }
    }

    /// A message with no headers, for a payload that is already encoded, such as another protocol's JSON.
    pub fn raw(subject: String, payload: impl Into<Bytes>) -> Self {
        Self { subject, headers: HeaderMap::new(), payload: payload.into() }
    }

    /// An error reply, with the headers by which NATS tools recognise one.
    pub fn refusal(subject: String, format: Format, error: v1::Error) -> Self {
        let (status, summary) = (error.status(), error.to_string());
        Self::new(subject, format, &v1::ErrorReply { error: Some(error) })
            .with_header("Nats-Service-Error", &summary)
            .with_header("Nats-Service-Error-Code", &status.to_string())
    }

    /// The payload's format, according to `Content-Type`.
    pub fn format(&self) -> Format {
        Format::from_content_type(self.headers.get(CONTENT_TYPE).map(|value| value.as_str()))
    }

    /// Sets `Nats-Msg-Id`, so that the stream drops a second message with this id.
    pub fn with_id(self, id: &str) -> Self {
        self.with_header(MESSAGE_ID, id)
    }

    /// Sets the time after which the coordinator refuses the request.
    pub fn with_deadline(self, deadline: Time) -> Self {
        self.with_header(DEADLINE, &deadline.0.to_string())
    }

    /// Says who asks, for the stack's history.
    pub fn with_actor(self, actor: &str) -> Self {
        self.with_header(ACTOR, actor)
    }

    /// Makes the stream refuse the message unless the subject's last message still has the revision `last`.
    pub fn replacing(self, last: Revision) -> Self {
        self.with_header(EXPECTED_REVISION, &last.0.to_string())
    }

    /// Whether the stream takes it only if its subject has no message.
    pub fn is_first(&self) -> bool {
        self.headers.get(EXPECTED_REVISION).is_some_and(|revision| revision.as_str() == "0")
    }

    /// Sets a header. The value is cut to 500 bytes, and its control characters become spaces.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        // A value may quote a user's text, which must not start a header of its own.
        let line = &value[..value.floor_char_boundary(MAX_HEADER_BYTES)];
        self.headers.insert(name, line.replace(char::is_control, " "));
        self
    }
}

impl Incoming {
    /// The first value of a header. The name's case is ignored, because NATS keeps it and clients differ in
    /// it.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.as_ref()?.iter();
        let (_, values) =
            headers.find(|(other, _)| AsRef::<str>::as_ref(other).eq_ignore_ascii_case(name))?;
        values.first().map(|value| value.as_str())
    }

    /// The payload's format, according to `Content-Type`.
    pub fn format(&self) -> Format {
        Format::from_content_type(self.header(CONTENT_TYPE))
    }

    /// The sender's W3C trace context, if it sent one.
    pub fn traceparent(&self) -> Option<&str> {
        self.header(trace::HEADER)
    }

    /// Who the sender says that it is.
    pub fn actor(&self) -> Option<&str> {
        self.header(ACTOR)
    }

    /// The `Nats-Msg-Id`, by which a repeated message is recognised.
    pub fn message_id(&self) -> Option<&str> {
        self.header(MESSAGE_ID)
    }

    /// Fails with `Invalid` if the message has a [`flaw`](Self::flaw).
    pub fn check_flawless(&self) -> Result<(), v1::Error> {
        self.flaw.as_ref().map_or(Ok(()), |flaw| Err(v1::Error::new(ErrorCode::Invalid, flaw)))
    }

    /// An estimate of the memory that the message takes, in bytes.
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().flat_map(HeaderMap::iter).flat_map(|(_, values)| values);
        self.subject.len()
            + self.payload.len()
            + headers.map(|value| value.as_str().len() + 64).sum::<usize>()
    }

    /// Fails with `Expired` if the request's deadline has passed. A NATS server that was frozen delivers a
    /// request after its sender has given up, and perhaps after later ones, which it would undo.
    pub fn check_deadline(&self, now: Time) -> Result<(), v1::Error> {
        let Some(header) = self.header(DEADLINE) else { return Ok(()) };
        let deadline = header.trim().parse().map(Time).map_err(|_| {
            let message = format!("{DEADLINE} must be milliseconds since 1970, and {header:?} is not");
            v1::Error::new(ErrorCode::Invalid, message)
        })?;
        if now < deadline {
            return Ok(());
        }
        let late = humantime::format_duration(now.since(deadline));
        let message = format!("by the coordinator's clock, the request came {late} after its {DEADLINE}");
        Err(v1::Error::new(ErrorCode::Expired, message))
    }

    /// Whether this is the marker that a KV client leaves for a key that it deletes.
    pub fn is_tombstone(&self) -> bool {
        self.header("KV-Operation").is_some()
    }
}

impl From<async_nats::Message> for Incoming {
    fn from(message: async_nats::Message) -> Self {
        Self {
            subject: message.subject.to_string(),
            reply: message.reply.map(|reply| reply.to_string()).filter(|reply| subject::may_answer_to(reply)),
            payload: message.payload,
            headers: message.headers,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use lazuli_api::ErrorCode;

    use super::*;

    #[test]
    fn a_users_text_stays_inside_its_header() {
        let refusal =
            Outgoing::refusal("r".into(), Format::Json, v1::Error::new(ErrorCode::NotFound, "a\r\nX: y"));
        assert_eq!(refusal.headers.get("Nats-Service-Error").unwrap().as_str(), "NotFound: a  X: y");
        assert_eq!(refusal.headers.get("Nats-Service-Error-Code").unwrap().as_str(), "404");
    }
}
