//! The streams and buckets. Whichever service starts first creates them.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, StorageType};

use crate::{Bucket, Bus, BusError, error::failed};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
const MIB: i64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Events,
    State,
    Rejected,
    Reconcile,
    Status,
    Bucket(Bucket),
}

impl Stream {
    const ALL: [Self; 9] = [
        Self::Events,
        Self::State,
        Self::Rejected,
        Self::Reconcile,
        Self::Status,
        Self::Bucket(Bucket::Stacks),
        Self::Bucket(Bucket::Progress),
        Self::Bucket(Bucket::Operations),
        Self::Bucket(Bucket::Leases),
    ];

    pub fn name(self) -> String {
        match self {
            Self::Events => "LAZULI_EVENTS".into(),
            Self::State => "LAZULI_STATE".into(),
            Self::Rejected => "LAZULI_REJECTED".into(),
            Self::Reconcile => "LAZULI_RECONCILE".into(),
            Self::Status => "LAZULI_STATUS".into(),
            Self::Bucket(bucket) => format!("KV_{}", bucket.name()),
        }
    }

    /// The wildcard that covers all of its subjects.
    pub fn subjects(self) -> String {
        match self {
            Self::Events => "lazuli.event.>".into(),
            Self::State => "lazuli.state.>".into(),
            Self::Rejected => "lazuli.rejected.>".into(),
            Self::Reconcile => "lazuli.reconcile.>".into(),
            Self::Status => "lazuli.status.>".into(),
            Self::Bucket(bucket) => bucket.subject(">"),
        }
    }

    fn config(self) -> Config {
        let base = Config {
            name: self.name(),
            subjects: vec![self.subjects()],
            storage: StorageType::File,
            ..Config::default()
        };
        match self {
            // When it is full a publisher gets an error; dropping the oldest would lose a request.
            Self::Events => Config { max_bytes: 256 * MIB, discard: DiscardPolicy::New, ..base },
            Self::State => Config { max_bytes: 256 * MIB, max_age: WEEK, ..base },
            Self::Rejected => Config { max_bytes: 32 * MIB, max_age: WEEK, ..base },
            // The last event of each item is its stored state, so no crash falls between storing
            // and telling.
            Self::Reconcile | Self::Status => Config { max_messages_per_subject: 1, ..base },
            // The layout of a KV bucket, but without direct gets, which a lagging replica may answer.
            Self::Bucket(_) => Config {
                max_messages_per_subject: 1,
                discard: DiscardPolicy::New,
                allow_rollup: true,
                deny_delete: true,
                allow_direct: false,
                ..base
            },
        }
    }
}

impl Bus {
    /// Creates what is missing. What exists is never recreated.
    pub(crate) async fn ensure_topology(&self) -> Result<(), BusError> {
        for stream in Stream::ALL {
            let created = self.jetstream.get_or_create_stream(stream.config()).await;
            created.map_err(failed("set up the JetStream stream", &stream.name()))?;
        }
        Ok(())
    }

    /// When the stream was made, which tells it from an earlier one of its name.
    pub async fn created(&self, stream: Stream) -> Result<i64, BusError> {
        let name = stream.name();
        let found = self.jetstream.get_stream(&name).await.map_err(failed("look up", &name))?;
        Ok(found.cached_info().created.unix_timestamp())
    }

    /// Removes the messages that match `filter`.
    pub async fn purge(&self, stream: Stream, filter: &str) -> Result<(), BusError> {
        self.handle(stream).await?.purge().filter(filter).await.map(drop).map_err(failed("purge", filter))
    }

    /// Removes the messages up to `sequence`, that one included.
    pub async fn purge_through(&self, stream: Stream, sequence: u64) -> Result<(), BusError> {
        let purged = self.handle(stream).await?.purge().sequence(sequence + 1).await;
        purged.map(drop).map_err(failed("purge", &stream.name()))
    }

    pub(crate) async fn handle(
        &self,
        stream: Stream,
    ) -> Result<async_nats::jetstream::stream::Stream<()>, BusError> {
        let name = stream.name();
        self.jetstream.get_stream_no_info(&name).await.map_err(failed("open", &name))
    }
}
