//! The backend on a real NATS server or cluster.

use std::{sync::Arc, time::Duration};

use async_nats::{
    Client, RequestErrorKind,
    jetstream::{
        self,
        consumer::{AckPolicy, DeliverPolicy, pull},
        context::{GetStreamErrorKind, PublishErrorKind},
        stream::{Config, LastRawMessageErrorKind},
    },
};
use async_trait::async_trait;
use futures::{StreamExt, future::ready, stream::BoxStream};
use lazuli_api::Time;
use lazuli_runtime::metrics::Timer;

use crate::{
    Backend, BusError, Incoming, Outgoing, Revision, StoreSettings, Stream, denials::Denials, error::failed,
};

/// Shorter than a lease, so that one lost reply does not cost it.
const JETSTREAM_TIMEOUT: Duration = Duration::from_secs(3);
/// How many messages of a stream are on their way at once.
const BATCH: usize = 256;
const HEARTBEAT: Duration = Duration::from_secs(1);
const PULL_EXPIRY: Duration = Duration::from_secs(10);
/// The server forgets a consumer that has not pulled for this long.
const CONSUMER_EXPIRY: Duration = Duration::from_secs(30);
/// For a cluster, unless the settings say otherwise.
const CLUSTER_REPLICAS: usize = 3;
/// No stream gets this far.
const UNREACHED: Revision = Revision(1 << 62);

static LAG: Timer<1> = Timer::new(
    "lazuli_queue_lag_seconds",
    "From storing a message to reading it, on two clocks.",
    ["stream"],
);

#[derive(Debug)]
pub(crate) struct Nats {
    client: Client,
    jetstream: jetstream::Context,
    denials: Arc<Denials>,
}

impl Nats {
    pub fn new(client: Client, denials: Arc<Denials>) -> Self {
        let builder =
            jetstream::ContextBuilder::new().timeout(JETSTREAM_TIMEOUT).backpressure_on_inflight(true);
        Self { jetstream: builder.build(client.clone()), client, denials }
    }

    async fn handle(&self, stream: Stream) -> Result<jetstream::stream::Stream<()>, BusError> {
        let name = stream.name();
        self.jetstream.get_stream_no_info(&name).await.map_err(failed("open", &name))
    }

    /// `None` only if the server says that there is no such stream.
    async fn config(&self, name: &str) -> Result<Option<Config>, BusError> {
        match self.jetstream.get_stream(name).await {
            Ok(found) => Ok(Some(found.cached_info().config.clone())),
            Err(cause) if matches!(cause.kind(), GetStreamErrorKind::JetStream(error) if error.code() == 404) => {
                Ok(None)
            }
            Err(cause) => Err(failed("look up the JetStream stream", name)(cause)),
        }
    }

    fn too_large(&self, size: usize) -> BusError {
        BusError::TooLarge { size, limit: self.max_message_size() }
    }
}

/// A cluster has a code of its own for a write to a subject on which another is still being agreed.
fn is_overtaken(error: &dyn std::error::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    cause.is_some_and(|cause| cause.error_code() == jetstream::ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}

#[async_trait]
impl Backend for Nats {
    async fn set_up(&self, settings: &StoreSettings) -> Result<(), BusError> {
        let num_replicas = if self.client.server_info().cluster.is_some() { CLUSTER_REPLICAS } else { 1 };
        for stream in Stream::ALL {
            let name = stream.name();
            let Some(found) = self.config(&name).await? else {
                let config = settings.applied(stream, Config { num_replicas, ..stream.config() });
                self.jetstream
                    .create_stream(config)
                    .await
                    .map_err(failed("create the JetStream stream", &name))?;
                continue;
            };
            let wanted = settings.applied(stream, found.clone());
            if wanted != found {
                self.jetstream
                    .update_stream(wanted)
                    .await
                    .map_err(failed("update the JetStream stream", &name))?;
            }
        }
        Ok(())
    }

    /// NATS 2.9 crashes on a read of a stream that it is still making, and shows that stream in lookups.
    /// It takes writes only afterwards, so one that it must refuse tells when.
    async fn check_made(&self, stream: Stream, subject: String) -> Result<(), BusError> {
        if !self.client.server_info().version.starts_with("2.9.") {
            return Ok(());
        }
        let Outgoing { subject, headers, payload } = Outgoing::raw(subject, "").replacing(UNREACHED);
        let sending = self.jetstream.publish_with_headers(subject.clone(), headers, payload);
        match async { sending.await?.await }.await {
            Err(cause) if cause.kind() == PublishErrorKind::StreamNotFound => {
                Err(BusError::NotSetUp(stream.name()))
            }
            Err(cause) if cause.kind() != PublishErrorKind::WrongLastSequence => {
                Err(failed("reach", &subject)(cause))
            }
            _ => Ok(()),
        }
    }

    async fn created(&self, stream: Stream) -> Result<i64, BusError> {
        let name = stream.name();
        let found = self.jetstream.get_stream(&name).await.map_err(failed("look up", &name))?;
        Ok(found.cached_info().created.unix_timestamp())
    }

    async fn store(&self, message: Outgoing) -> Result<u64, BusError> {
        let Outgoing { subject, headers, payload } = message;
        let size = payload.len();
        let sending = self.jetstream.publish_with_headers(subject.clone(), headers, payload);
        match async { sending.await?.await }.await {
            Ok(ack) => Ok(ack.sequence),
            Err(cause) => Err(match cause.kind() {
                PublishErrorKind::WrongLastSequence => BusError::Superseded(subject),
                PublishErrorKind::Other if is_overtaken(&cause) => BusError::Superseded(subject),
                PublishErrorKind::MaxPayloadExceeded => self.too_large(size),
                _ => failed("store", &subject)(cause),
            }),
        }
    }

    async fn last(&self, stream: Stream, filter: &str) -> Result<Option<Incoming>, BusError> {
        match self.handle(stream).await?.get_last_raw_message_by_subject(filter).await {
            Ok(found) => Ok(Some(Incoming {
                subject: found.subject.to_string(),
                reply: None,
                sequence: found.sequence,
                payload: found.payload,
                headers: Some(found.headers),
            })),
            Err(cause) => match cause.kind() {
                LastRawMessageErrorKind::NoMessageFound => Ok(None),
                LastRawMessageErrorKind::JetStream(error)
                    if error.error_code() == jetstream::ErrorCode::STREAM_NOT_FOUND =>
                {
                    Err(BusError::NotSetUp(stream.name()))
                }
                _ => Err(failed("read", filter)(cause)),
            },
        }
    }

    async fn read(
        &self,
        stream: Stream,
        filter: &str,
        after: u64,
    ) -> Result<BoxStream<'static, Incoming>, BusError> {
        let name = stream.name();
        let config = pull::Config {
            // With a name, the filter is part of the request's subject, where permissions can limit it.
            name: Some(lazuli_runtime::unique_id()),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: after + 1 },
            ack_policy: AckPolicy::None,
            filter_subject: filter.to_owned(),
            inactive_threshold: CONSUMER_EXPIRY,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = self.jetstream.create_consumer_on_stream(config, &name).await;
        let consumer = consumer.map_err(failed("follow", &name))?;
        let pulling =
            consumer.stream().max_messages_per_batch(BATCH).heartbeat(HEARTBEAT).expires(PULL_EXPIRY);
        let messages = pulling.messages().await.map_err(failed("follow", &name))?;
        let began = lazuli_runtime::now();
        let in_turn = move |delivered: &mut u64, message: Result<jetstream::Message, _>| {
            *delivered += 1;
            let message = message.ok()?;
            let info = message.info().ok().filter(|info| info.consumer_sequence == *delivered)?;
            let stored_at = Time((info.published.unix_timestamp_nanos() / 1_000_000) as i64);
            // What the other streams held at the start is state, which nobody was waiting to take.
            if stream == Stream::Events || stored_at >= began {
                LAG.observe([&name], lazuli_runtime::now().since(stored_at));
            }
            Some(Incoming { sequence: info.stream_sequence, reply: None, ..message.message.into() })
        };
        Ok(messages.scan(0, move |delivered, message| ready(in_turn(delivered, message))).boxed())
    }

    async fn purge(&self, stream: Stream, filter: &str, through: u64) -> Result<(), BusError> {
        // To the server, a bound of 1 means none.
        if through == 0 {
            return Ok(());
        }
        let purged = self.handle(stream).await?.purge().filter(filter).sequence(through + 1).await;
        purged.map(drop).map_err(failed("purge", filter))
    }

    async fn send(&self, message: Outgoing) -> Result<(), BusError> {
        let Outgoing { subject, headers, payload } = message;
        self.client
            .publish_with_headers(subject.clone(), headers, payload)
            .await
            .map_err(failed("send to", &subject))
    }

    async fn request(&self, message: Outgoing, timeout: Duration) -> Result<Option<Incoming>, BusError> {
        let Outgoing { subject, headers, payload } = message;
        let size = payload.len();
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(Some(timeout));
        let denied = self.denials.of_request(&subject);
        let answered = tokio::select! {
            biased;
            answered = self.client.send_request(subject.clone(), request) => answered,
            denial = denied => return Err(denial),
        };
        match answered {
            Ok(reply) => Ok(Some(reply.into())),
            Err(cause) => match cause.kind() {
                RequestErrorKind::NoResponders => Ok(None),
                RequestErrorKind::MaxPayloadExceeded => Err(self.too_large(size)),
                _ => Err(failed("get an answer on", &subject)(cause)),
            },
        }
    }

    async fn subscribe(
        &self,
        subject: &str,
        queue: Option<&str>,
    ) -> Result<BoxStream<'static, Incoming>, BusError> {
        let subscriber = match queue {
            Some(queue) => self.client.queue_subscribe(subject.to_owned(), queue.to_owned()).await,
            None => self.client.subscribe(subject.to_owned()).await,
        };
        Ok(subscriber.map_err(failed("subscribe to", subject))?.map(Incoming::from).boxed())
    }

    fn max_message_size(&self) -> usize {
        self.client.max_payload()
    }
}
