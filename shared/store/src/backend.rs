//! What Lazuli asks of JetStream.

use std::{ops::Deref, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use lazuli_bus::{Client, Connection, Messaging, NatsSettings};
use lazuli_runtime::{Context, Trouble, error_chain};

use crate::{BusError, Incoming, Outgoing, StoreSettings, Stream};

const RETRY_CONNECTING_AFTER: Duration = Duration::from_millis(250);

/// What the server says about a stream itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamFacts {
    /// When the stream was created, in seconds since 1970. This tells it from an earlier one of the same
    /// name.
    pub created: i64,
    /// The stream's size limit, or `usize::MAX` if it has none.
    pub max_bytes: usize,
    /// The number of messages that it holds.
    pub messages: u64,
    /// The number of subjects on which it holds a message.
    pub subjects: u64,
    /// The sequence of the last message that it has taken, even if that has been purged since.
    pub last_sequence: u64,
}

/// The JetStream operations that Lazuli uses. The simulation has an implementation of its own.
///
/// After an error other than [`BusError::Superseded`] or one that [would repeat](BusError::would_repeat), a
/// write may have taken effect, or may yet.
#[async_trait]
pub trait Backend: Messaging {
    /// Creates the streams that are missing, and updates the others in place to match `settings`.
    async fn set_up(&self, settings: &StoreSettings) -> Result<(), BusError>;

    /// Fails while the server is still creating `stream`, if a read would then harm the server. The caller
    /// must have the right to write `subject`, which is left as it is.
    async fn check_made(&self, _stream: Stream, _subject: String) -> Result<(), BusError> {
        Ok(())
    }

    /// Looks up what the server says about a stream.
    async fn facts(&self, stream: Stream) -> Result<StreamFacts, BusError>;

    /// Stores a message in its stream and gives its sequence.
    async fn store(&self, message: Outgoing) -> Result<u64, BusError>;

    /// Reads the last message that matches `filter` from the stream's leader. The result is `None` only if
    /// the leader says that nothing matches.
    async fn last(&self, stream: Stream, filter: &str) -> Result<Option<Incoming>, BusError>;

    /// The sequence of the message that [`Self::last`] would return, or 0 if there is none. This works even
    /// if that message cannot be parsed.
    async fn last_sequence(&self, stream: Stream, filter: &str) -> Result<u64, BusError> {
        Ok(self.last(stream, filter).await?.map_or(0, |last| last.sequence))
    }

    /// The messages past the sequence `after`, in order. They end rather than leave a gap.
    async fn read(
        &self,
        stream: Stream,
        filter: &str,
        after: u64,
    ) -> Result<BoxStream<'static, Incoming>, BusError>;

    /// Removes what matches `filter`, up to the sequence `through`. That bound keeps a purge that
    /// arrives late from taking newer messages.
    async fn purge(&self, stream: Stream, filter: &str, through: u64) -> Result<(), BusError>;

    /// Works like [`Messaging::subscribe`], for subjects on which anybody may send anything. The messages end
    /// when their connection does.
    async fn listen(&self, subjects: &[&str]) -> Result<BoxStream<'static, Incoming>, BusError>;
}

/// A handle on NATS and its JetStream store. Clones share the connection.
#[derive(Clone, Debug)]
pub struct Bus(Arc<dyn Backend>);

impl Bus {
    /// Wraps a backend, which is a real connection or a simulated one.
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(backend))
    }

    /// A client of Lazuli's API on this connection.
    pub fn client(&self) -> Client {
        Client::over(self.0.clone())
    }

    /// Tries once to connect. After that has succeeded, the bus reconnects by itself.
    pub async fn connect(settings: &NatsSettings, name: &str) -> Result<Self, BusError> {
        Connection::open(settings, name).await.map(Self::new)
    }

    /// Tries to connect until NATS answers, even if with a refusal. The result is `None` if the process is
    /// told to stop first.
    pub async fn wait_for(
        settings: &NatsSettings,
        name: &'static str,
        context: &Context,
    ) -> Result<Option<Self>, BusError> {
        context.health.set(name, Err(Trouble::Starting));
        let mut told = false;
        let connecting = async {
            loop {
                match Self::connect(settings, name).await {
                    Err(error @ BusError::Unreachable { .. }) => {
                        if !std::mem::replace(&mut told, true) {
                            tracing::warn!("{}; waiting for it", error_chain(&error));
                        }
                        tokio::time::sleep(RETRY_CONNECTING_AFTER).await;
                    }
                    done => return done,
                }
            }
        };
        context.shutdown.run_until_cancelled(connecting).await.transpose()
    }
}

impl Deref for Bus {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref()
    }
}
