//! Feeds a [`Mirror`] from the streams, and checks it against them.
//!
//! A purge leaves no message, so a mirror that has read everything holds what the store has, and perhaps more. It asks
//! about whatever is due to be purged. If it then counts as many subjects as the store, it holds no more.

use std::time::Duration;

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, select_all},
};
use lazuli_api::{ItemKey, Time, is_dns_label};
use lazuli_store::{Bucket, Bus, BusError, Fences, Follower, Stream, StreamFacts, subject};
use tokio::time::timeout;

use super::{
    announce::summary_key,
    mirror::{Mirror, RECORDS, SUMMARIES},
};
use crate::decide::expiry::Grace;

/// The records come first, so that the other messages find their stacks.
const STREAMS: [Stream; 4] = [RECORDS, SUMMARIES, Stream::Reconcile, Stream::Status];
/// A stored message that does not come in this time may have been purged.
const PATIENCE: Duration = Duration::from_millis(250);
/// How often the end of a stream is looked up. The limit keeps a reader from chasing a live writer for ever.
const MAX_LOOKS: usize = 4;
const CONCURRENT_QUESTIONS: usize = 32;

pub(super) struct Feeds {
    bus: Bus,
    pub mirror: Mirror,
    pub feeds: [Feed; STREAMS.len()],
    /// The store may come back older.
    connection_lost: BoxFuture<'static, ()>,
}

pub(super) struct Feed {
    stream: Stream,
    filter: String,
    created: i64,
    pub follower: Follower,
    /// The sequence of the last message that has been taken in.
    pub position: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    /// The store has changed during the comparison.
    Undecided,
    /// The mirror holds something that the store does not.
    Different,
}

/// Some subjects, each with its stream.
type Filters = Vec<(Stream, String)>;

impl Feeds {
    pub async fn start(bus: &Bus, installation: &str) -> Result<Self, BusError> {
        let connection_lost = bus.connection_lost();
        let facts = facts_of(bus).await?;
        let (record_fences, event_fences) =
            tokio::try_join!(Fences::of(bus, RECORDS), Fences::of(bus, Stream::Reconcile))?;
        let mirror = Mirror::new(installation.into(), record_fences, event_fences);
        let feeds = std::array::from_fn(|index| {
            let stream = STREAMS[index];
            let filter = if stream == SUMMARIES {
                Bucket::Progress.subject(&summary_key("*"))
            } else {
                stream.subjects()
            };
            let follower = Follower::start(bus, stream, &filter, 0);
            Feed { stream, filter, created: facts[index].created, follower, position: 0 }
        });
        Ok(Self { bus: bus.clone(), mirror, feeds, connection_lost })
    }

    /// Takes in messages as they come. It is safe to cancel, as are the other methods.
    pub async fn follow(&mut self) -> anyhow::Result<()> {
        loop {
            let (message, index, _) =
                select_all(self.feeds.iter_mut().map(|it| it.follower.next().boxed())).await;
            self.feeds[index].position = message.sequence;
            self.mirror.take(STREAMS[index], message)?;
        }
    }

    /// Takes in all that the streams hold.
    pub async fn catch_up(&mut self) -> anyhow::Result<()> {
        for feed in &mut self.feeds {
            // A write during the read replaces its subject's message with one past the end, so the end is looked up again.
            for _ in 0..MAX_LOOKS {
                let mut end = self.bus.last_sequence(feed.stream, &feed.filter).await?;
                if feed.position >= end {
                    break;
                }
                while feed.position < end {
                    match timeout(PATIENCE, feed.follower.next()).await {
                        Ok(message) => {
                            feed.position = message.sequence;
                            self.mirror.take(feed.stream, message)?;
                        }
                        Err(_) => end = self.bus.last_sequence(feed.stream, &feed.filter).await?,
                    }
                }
            }
        }
        Ok(())
    }

    /// Brings the mirror up to date, and compares it with the store.
    pub async fn compare(&mut self) -> anyhow::Result<Comparison> {
        let before = facts_of(&self.bus).await?;
        let is_replaced = |(feed, facts): (&Feed, &StreamFacts)| {
            facts.created != feed.created || facts.last_sequence < feed.position
        };
        if self.feeds.iter().zip(&before).any(is_replaced) {
            return Ok(Comparison::Different);
        }
        self.catch_up().await?;
        let no_grace = Grace { steady_since: Time(0), outage_ended_at: Time(0) };
        self.mirror.loaded.register(no_grace, self.bus.max_message_size());
        let [records, _, events, _] = before;
        self.forget_purged(records.subjects).await?;
        let [records_after, _, events_after, _] = facts_of(&self.bus).await?;
        if (&mut self.connection_lost).now_or_never().is_some() || self.mirror.is_outdated {
            return Ok(Comparison::Different);
        }
        // The other two streams lose messages only together with these, and services keep writing to one of them.
        let counts = (self.mirror.record_count(), self.mirror.event_count());
        Ok(if (records, events) != (records_after, events_after) {
            Comparison::Undecided
        } else if (records.subjects, events.subjects) == counts {
            Comparison::Equal
        } else {
            Comparison::Different
        })
    }

    async fn forget_purged(&mut self, stored_records: u64) -> Result<(), BusError> {
        let fences = [(RECORDS, &self.mirror.record_fences), (Stream::Reconcile, &self.mirror.event_fences)];
        let lower = fences.into_iter().flat_map(|(stream, fences)| {
            fences.lower().map(move |subject| (vec![(stream, subject.clone())], subject.clone()))
        });
        let lower = lower.collect();
        purged(&self.bus, lower).await?.iter().for_each(|subject| self.mirror.forget_fence(subject));

        if self.mirror.record_count() > stored_records {
            let record = |key: String| (vec![(RECORDS, Bucket::Stacks.subject(&key))], key);
            let deleting = self.mirror.loaded.deleting().map(|name| record(name.key())).collect();
            purged(&self.bus, deleting).await?.iter().for_each(|key| self.mirror.forget_record(key));
        }

        let uids =
            self.mirror.gone.iter().chain(self.mirror.unclaimed.keys()).filter(|uid| is_dns_label(uid));
        let stacks = uids.map(|uid| {
            let summary = (SUMMARIES, Bucket::Progress.subject(&summary_key(uid)));
            (events_of(uid, None).chain([summary]).collect(), uid.clone())
        });
        let stacks = stacks.collect();
        purged(&self.bus, stacks).await?.iter().for_each(|uid| self.mirror.forget_uid(uid));

        let strays = (self.mirror.loaded.strays())
            .map(|(uid, items)| (items.iter().flat_map(|item| events_of(&uid, Some(*item))).collect(), uid));
        let strays = strays.collect();
        purged(&self.bus, strays).await?.iter().for_each(|uid| self.mirror.forget_strays(uid));
        Ok(())
    }
}

async fn facts_of(bus: &Bus) -> Result<[StreamFacts; STREAMS.len()], BusError> {
    let [records, summaries, events, statuses] = STREAMS.map(|stream| bus.facts(stream));
    Ok(tokio::try_join!(records, summaries, events, statuses)?.into())
}

fn events_of(uid: &str, item: Option<ItemKey>) -> impl Iterator<Item = (Stream, String)> + use<> {
    [Stream::Reconcile, Stream::Status].into_iter().zip(subject::internal_filters(uid, item))
}

/// Returns the names whose filters all match nothing.
async fn purged(bus: &Bus, candidates: Vec<(Filters, String)>) -> Result<Vec<String>, BusError> {
    let asking = candidates.into_iter().map(|(filters, name)| {
        let bus = bus.clone();
        async move {
            for (stream, filter) in filters {
                if bus.last_sequence(stream, &filter).await? != 0 {
                    return Ok::<_, BusError>(None);
                }
            }
            Ok(Some(name))
        }
    });
    let answers = futures::stream::iter(Vec::from_iter(asking)).buffered(CONCURRENT_QUESTIONS);
    Ok(answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
