//! Applies `lazuli.event` messages once and in order.
//!
//! A cursor is stored after each. After a crash the one event past it is taken again, before any
//! request, and the stack's record shows whether it has already been applied.

use std::time::Duration;

use lazuli_api::{
    DEFAULT_NAMESPACE, ErrorCode, FORMAT_VERSION, Format, digest, is_dns_label,
    v1::{CursorRecord, Error, EventPosition, RejectedEvent},
};
use lazuli_bus::{
    Bucket, Bus, Follower, Incoming, Outgoing, Revision, Stream, Unreadable, decode_stored, subject,
};
use tokio::time::{Instant, Interval, interval_at};
use tracing::Instrument;

use super::{
    Coordinator,
    request::{self, Failed},
};

const CURSOR_KEY: &str = "events";
/// Applied events stay at least this long, which covers the window in which a restarted server
/// rebuilds its memory of `Nats-Msg-Id`s from them.
const KEPT_FOR: Duration = Duration::from_mins(2);
const MAX_QUOTED_CHARS: usize = 256;

pub(super) struct Events {
    pub follower: Follower,
    done: EventPosition,
    revision: Revision,
    /// What was done at the last purge, and at the one before.
    purgeable: u64,
    purged: u64,
}

pub(super) fn purge_timer() -> Interval {
    interval_at(Instant::now() + KEPT_FOR, KEPT_FOR)
}

impl Events {
    pub async fn resume(bus: &Bus) -> anyhow::Result<Self> {
        let stream_created = bus.created(Stream::Events).await?;
        let stored = bus.get(Bucket::Progress, CURSOR_KEY).await?;
        // Guessing could repeat an old deletion.
        let cursor = stored.as_ref().map(|entry| decode_stored::<CursorRecord>(&entry.payload)).transpose();
        let cursor = cursor
            .map_err(|cause| anyhow::anyhow!("the record of applied events cannot be read: {cause}"))?;
        let done = cursor.and_then(|cursor| cursor.done).filter(|done| done.stream_created == stream_created);
        let done = done.unwrap_or(EventPosition { stream_created, sequence: 0 });
        Ok(Self {
            follower: Follower::start(bus, Stream::Events, &Stream::Events.subjects(), done.sequence),
            done,
            revision: Revision(stored.map_or(0, |entry| entry.sequence)),
            purgeable: done.sequence,
            purged: 0,
        })
    }

    pub async fn purge(&mut self, bus: &Bus) -> anyhow::Result<()> {
        if self.purgeable > self.purged {
            bus.purge(Stream::Events, &Stream::Events.subjects(), self.purgeable).await?;
        }
        (self.purged, self.purgeable) = (self.purgeable, self.done.sequence);
        Ok(())
    }
}

impl Coordinator {
    pub(super) async fn take_event(&mut self, events: &mut Events, event: &Incoming) -> anyhow::Result<()> {
        let position = EventPosition { sequence: event.sequence, ..events.done };
        let taking = async {
            let (name, change) = request::read_change(event);
            let outcome = match change {
                Ok((name, change)) => self.change(&name, change, event.format(), Some(position)).await,
                Err(error) => Err(error.into()),
            };
            request::note_outcome(event, &outcome);
            match outcome {
                Ok(_) => Ok(()),
                Err(Failed::Broken(error)) => Err(error),
                Err(Failed::Refused(error)) => {
                    let (_, namespace) = subject::verb_and_namespace(&event.subject);
                    let id = format!("{}.{}", position.stream_created, position.sequence);
                    self.reject(event, namespace, event.format(), &id, &name, error).await
                }
            }
        };
        taking.instrument(request::span(event)).await?;

        let cursor = CursorRecord { format_version: FORMAT_VERSION, done: Some(position) };
        self.term.check()?;
        events.revision = self.bus.put(Bucket::Progress, CURSOR_KEY, &cursor, events.revision).await?;
        events.done = position;
        Ok(())
    }

    /// For a reconcile or status event that cannot be read. It stays until its item's next event.
    pub(super) async fn reject_internal(&self, event: &Incoming, cause: &Unreadable) -> anyhow::Result<()> {
        let stack = subject::item_of(&event.subject).and_then(|(uid, _)| self.by_uid.get(uid));
        let (namespace, name) = stack.map_or(("", ""), |stack| (&stack.namespace, &stack.name));
        let id = format!("{:x}.{}", digest(event.subject.as_bytes()), event.sequence);
        let error = Error::new(ErrorCode::Invalid, format!("the message cannot be read: {cause}"));
        self.reject(event, namespace, Format::Json, &id, name, error).await
    }

    async fn reject(
        &self,
        event: &Incoming,
        namespace: &str,
        format: Format,
        id: &str,
        name: &str,
        error: Error,
    ) -> anyhow::Result<()> {
        tracing::warn!("refused the event on {:?}: {:?}", event.subject, error.to_string());
        let quoted = |text: &str| text.chars().take(MAX_QUOTED_CHARS).collect();
        let rejected = RejectedEvent {
            name: quoted(name),
            subject: quoted(&event.subject),
            message_id: quoted(event.message_id().unwrap_or_default()),
            error: Some(error),
        };
        let namespace = if is_dns_label(namespace) { namespace } else { DEFAULT_NAMESPACE };
        self.bus.store(Outgoing::new(subject::rejected(namespace), format, &rejected).with_id(id)).await?;
        Ok(())
    }
}
