//! Reads a stream in order and without gaps, across restarts of NATS.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures::StreamExt;
use lazuli_runtime::error_chain;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{Bus, BusError, Incoming, Stream, error::failed};

/// Bounds both the messages in flight and those waiting to be taken.
const BATCH: usize = 128;
const HEARTBEAT: Duration = Duration::from_secs(1);
const PULL_EXPIRY: Duration = Duration::from_secs(10);
/// The server forgets a consumer that has not pulled for this long.
const CONSUMER_EXPIRY: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// It acknowledges nothing: the reader's own records say what has been dealt with. Its methods are
/// safe to cancel, except [`Self::backlog`].
#[derive(Debug)]
pub struct Follower {
    /// One `None` divides what the stream held at the start from what came later.
    messages: mpsc::Receiver<Option<Incoming>>,
    caught_up: bool,
    _reader: AbortOnDropHandle<()>,
}

struct Reader {
    bus: Bus,
    stream: Stream,
    filter: String,
    last_sequence: u64,
    caught_up: bool,
    messages: mpsc::Sender<Option<Incoming>>,
}

impl Follower {
    /// Follows the messages that match `filter` and come after the sequence `after`.
    pub fn start(bus: &Bus, stream: Stream, filter: &str, after: u64) -> Self {
        let (sender, messages) = mpsc::channel(BATCH);
        let mut reader = Reader {
            bus: bus.clone(),
            stream,
            filter: filter.to_owned(),
            last_sequence: after,
            caught_up: false,
            messages: sender,
        };
        let task = tokio::spawn(async move {
            loop {
                if let Err(error) = reader.read().await {
                    tracing::debug!("{}", error_chain(&error));
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        });
        Self { messages, caught_up: false, _reader: AbortOnDropHandle::new(task) }
    }

    /// The next message that the stream already held, or `None` once there are no more.
    pub async fn next_stored(&mut self) -> Option<Incoming> {
        if self.caught_up { None } else { self.receive().await }
    }

    /// All that the stream already held.
    pub async fn backlog(&mut self) -> Vec<Incoming> {
        let mut messages = Vec::new();
        while let Some(message) = self.next_stored().await {
            messages.push(message);
        }
        messages
    }

    pub async fn next(&mut self) -> Incoming {
        loop {
            if let Some(message) = self.receive().await {
                return message;
            }
        }
    }

    async fn receive(&mut self) -> Option<Incoming> {
        // The reader ends only with the runtime. Its end must not pass for an empty stream.
        let Some(message) = self.messages.recv().await else { return std::future::pending().await };
        self.caught_up |= message.is_none();
        message
    }
}

impl Reader {
    /// Reads through one consumer until there is any doubt about it.
    async fn read(&mut self) -> Result<(), BusError> {
        let name = self.stream.name();
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.last_sequence + 1 },
            ack_policy: AckPolicy::None,
            filter_subject: self.filter.clone(),
            inactive_threshold: CONSUMER_EXPIRY,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = self.bus.jetstream.create_consumer_on_stream(config, &name).await;
        let consumer = consumer.map_err(failed("follow", &name))?;
        self.note_pending(consumer.cached_info().num_pending).await;

        let pulling =
            consumer.stream().max_messages_per_batch(BATCH).heartbeat(HEARTBEAT).expires(PULL_EXPIRY);
        let mut messages = pulling.messages().await.map_err(failed("follow", &name))?;
        for expected in 1.. {
            // What was pending may be purged before it is delivered. A new consumer counts again.
            let patience = if self.caught_up { Duration::MAX } else { 2 * HEARTBEAT };
            let Ok(Some(message)) = tokio::time::timeout(patience, messages.next()).await else { break };
            let message = message.map_err(failed("follow", &name))?;
            let info = message.info().map_err(failed("follow", &name))?;
            if info.consumer_sequence != expected {
                break;
            }
            let (sequence, pending) = (info.stream_sequence, info.pending);
            self.last_sequence = sequence;
            self.deliver(Some(Incoming { sequence, reply: None, ..message.message.into() })).await;
            self.note_pending(pending).await;
        }
        Ok(())
    }

    async fn note_pending(&mut self, pending: u64) {
        if pending == 0 && !std::mem::replace(&mut self.caught_up, true) {
            self.deliver(None).await;
        }
    }

    async fn deliver(&self, message: Option<Incoming>) {
        // This fails only when the follower is gone, which also ends this task.
        let _ = self.messages.send(message).await;
    }
}
