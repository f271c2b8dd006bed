//! Starting and stopping the simulator.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, mpsc};

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::files::{self, Readers};
use crate::journal::{self, Header, Journal};
use crate::live::LiveCloud;
use crate::model::{Cloud, Settings, TimeScale};
use crate::{Config, Error, server};

/// A running simulator. Dropping it stops it too, but does not wait for that.
pub struct Simulator {
    address: SocketAddr,
    ca_pem: String,
    server: (oneshot::Sender<()>, JoinHandle<()>),
    saver: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Simulator {
    /// Starts a simulator, and returns once it accepts connections and has written `config.ca_out`.
    pub async fn start(config: Config) -> Result<Self, Error> {
        if !config.time_scale.is_finite() || config.time_scale < 0.0 {
            return Err(Error::TimeScale(config.time_scale));
        }
        let unavailable = |source| Error::Listen { address: config.listen, source };
        let listener = TcpListener::bind(config.listen).await.map_err(unavailable)?;
        let address = listener.local_addr().map_err(unavailable)?;

        let (header, records) = match config.state_file.as_deref().map(journal::load).transpose()?.flatten() {
            Some(saved) => saved,
            None => (Header::generate()?, Vec::new()),
        };
        let mut cloud = Cloud::new(&Settings {
            scale: TimeScale(config.time_scale),
            operation_time: config.operation_time,
            vary: config.vary,
            throttle: config.throttle,
            seed: fastrand::u64(..),
            token_key: header.token_key,
        });
        if config.state_file.is_some() {
            cloud.restore(records);
        }
        let cloud = Arc::new(LiveCloud::new(cloud, config.latency));

        let tls = header.authority.acceptor(address.ip())?;
        let ca_pem = header.authority.certificate_pem.clone();
        let journal =
            config.state_file.map(|path| Journal::create(path, header, cloud.clone())).transpose()?;
        if let Some(path) = &config.ca_out {
            files::replace(path, ca_pem.as_bytes(), Readers::Anyone)?;
        }

        let saver = journal.map(|journal| {
            let (stop, stopped) = mpsc::channel();
            (stop, tokio::task::spawn_blocking(move || journal.keep_saving(&stopped)))
        });
        let (stop, stopped) = oneshot::channel();
        let server = (stop, tokio::spawn(server::serve(listener, tls, cloud, stopped)));
        Ok(Self { address, ca_pem, server, saver })
    }

    /// The base URL of ARM, of the token endpoint and of the control API.
    pub fn endpoint(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("https://{address}")
    }

    /// The certificate that clients must trust.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// Closes every connection and only then saves the state, so that the file holds every answered write.
    pub async fn stop(self) {
        stop_and_wait(self.server).await;
        if let Some(saver) = self.saver {
            stop_and_wait(saver).await;
        }
    }
}

async fn stop_and_wait<Signal>((signal, task): (Signal, JoinHandle<()>)) {
    drop(signal);
    // A task that panicked has already said so, and is stopped all the same.
    let _ = task.await;
}
