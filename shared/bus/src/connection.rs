//! The connection to NATS.

use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr, jetstream, jetstream::context::PublishErrorKind};
use futures::{StreamExt, stream::BoxStream};
use lazuli_runtime::{Context, error_chain};

use crate::{BusError, Incoming, Outgoing, error::failed};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// Shorter than a lease, so that one lost reply does not cost it.
const JETSTREAM_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, clap::Args)]
pub struct NatsSettings {
    /// The NATS server, or a comma-separated list for a cluster
    #[arg(long, env = "NATS_URL", value_name = "URL", default_value = "nats://127.0.0.1:4222")]
    #[arg(hide_env_values = true, global = true)]
    pub nats_url: String,
}

#[derive(Clone, Debug)]
pub struct Bus {
    pub(crate) client: async_nats::Client,
    pub(crate) jetstream: jetstream::Context,
}

impl Bus {
    /// Tries once. After it has succeeded, the connection mends itself.
    pub async fn connect(settings: &NatsSettings, name: &str) -> Result<Self, BusError> {
        lazuli_runtime::install_tls_provider();
        let servers: Vec<ServerAddr> = (settings.nats_url.split(',').map(|url| url.trim().parse()))
            .collect::<Result<_, _>>()
            .map_err(|cause| BusError::BadUrl(Box::new(cause)))?;
        // Host and port only: a URL may hold a password.
        let shown: Vec<String> =
            servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();

        let options =
            ConnectOptions::new().name(name).connection_timeout(CONNECT_TIMEOUT).reconnect_delay_callback(
                |attempts| if attempts <= 1 { Duration::ZERO } else { RECONNECT_DELAY },
            );
        let options = match servers.first().map(|server| (server.username(), server.password())) {
            Some((Some(user), Some(password))) => options.user_and_password(user.into(), password.into()),
            Some((Some(token), None)) => options.token(token.into()),
            _ => options,
        };
        let client = (options.connect(servers).await)
            .map_err(|cause| BusError::Unreachable { servers: shown.join(", "), source: cause.into() })?;
        let builder =
            jetstream::ContextBuilder::new().timeout(JETSTREAM_TIMEOUT).backpressure_on_inflight(true);
        Ok(Self { jetstream: builder.build(client.clone()), client })
    }

    /// Tries until NATS answers. `None` if the process is told to stop first.
    pub async fn wait_for(
        settings: &NatsSettings,
        name: &'static str,
        context: &Context,
    ) -> Result<Option<Self>, BusError> {
        context.health.set(name, false);
        let mut told = false;
        let connecting = async {
            loop {
                match Self::connect(settings, name).await {
                    Err(error @ BusError::Unreachable { .. }) => {
                        if !std::mem::replace(&mut told, true) {
                            tracing::warn!("{}; waiting for it", error_chain(&error));
                        }
                        tokio::time::sleep(RECONNECT_DELAY).await;
                    }
                    done => return done,
                }
            }
        };
        context.shutdown.run_until_cancelled(connecting).await.transpose()
    }

    /// The largest message that the server takes, headers included.
    pub fn max_message_size(&self) -> usize {
        self.client.max_payload()
    }

    /// Stores a message in its stream and gives its sequence.
    pub async fn store(&self, message: Outgoing) -> Result<u64, BusError> {
        let Outgoing { subject, headers, payload } = message;
        let size = payload.len();
        let sending = self.jetstream.publish_with_headers(subject.clone(), headers, payload);
        match async { sending.await?.await }.await {
            Ok(ack) => Ok(ack.sequence),
            Err(cause) => Err(match cause.kind() {
                PublishErrorKind::WrongLastSequence => BusError::Superseded(subject),
                PublishErrorKind::MaxPayloadExceeded => {
                    BusError::TooLarge { size, limit: self.max_message_size() }
                }
                _ => failed("store", &subject)(cause),
            }),
        }
    }

    /// Sends a message by core NATS, which stores nothing.
    pub async fn send(&self, message: Outgoing) -> Result<(), BusError> {
        let Outgoing { subject, headers, payload } = message;
        self.client
            .publish_with_headers(subject.clone(), headers, payload)
            .await
            .map_err(failed("send to", &subject))
    }

    /// A core NATS request. `None` if nobody listens, in which case nobody has acted on it.
    pub async fn request(&self, message: Outgoing, timeout: Duration) -> Result<Option<Incoming>, BusError> {
        let Outgoing { subject, headers, payload } = message;
        let size = payload.len();
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(Some(timeout));
        match self.client.send_request(subject.clone(), request).await {
            Ok(reply) => Ok(Some(reply.into())),
            Err(cause) => match cause.kind() {
                async_nats::RequestErrorKind::NoResponders => Ok(None),
                async_nats::RequestErrorKind::MaxPayloadExceeded => {
                    Err(BusError::TooLarge { size, limit: self.max_message_size() })
                }
                _ => Err(failed("get an answer on", &subject)(cause)),
            },
        }
    }

    /// Messages from now on. With a queue, each goes to one of its members.
    pub async fn subscribe(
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
}
