//! The connection to NATS.

use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use lazuli_runtime::{Context, error_chain};

use crate::{Bus, BusError, nats::Nats};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// A server that misses three of these is given up for another.
const PING_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, clap::Args)]
pub struct NatsSettings {
    /// The NATS server, or a comma-separated list for a cluster
    #[arg(long, env = "NATS_URL", value_name = "URL", default_value = "nats://127.0.0.1:4222")]
    #[arg(hide_env_values = true, global = true)]
    pub nats_url: String,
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

        let options = ConnectOptions::new()
            .name(name)
            .ping_interval(PING_EVERY)
            .connection_timeout(CONNECT_TIMEOUT)
            .reconnect_delay_callback(
                |attempts| if attempts <= 1 { Duration::ZERO } else { RECONNECT_DELAY },
            );
        let options = match servers.first().map(|server| (server.username(), server.password())) {
            Some((Some(user), Some(password))) => options.user_and_password(user.into(), password.into()),
            Some((Some(token), None)) => options.token(token.into()),
            _ => options,
        };
        let client = (options.connect(servers).await)
            .map_err(|cause| BusError::Unreachable { servers: shown.join(", "), source: cause.into() })?;
        Ok(Self::new(Nats::new(client)))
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
}
