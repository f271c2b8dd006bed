//! Settings, telemetry, health and shutdown for every Lazuli program.

#![deny(missing_docs)]

mod apart;
mod exporter;
mod health;
mod identities;
mod logs;
pub mod metrics;
mod telemetry;
pub mod trace;
mod turn;

use std::{io, net::SocketAddr, process::ExitCode};

pub use apart::{apart, in_background};
pub use health::{Health, Trouble};
pub use identities::{IdentityFile, IdentitySettings};
pub use lazuli_common::{error_chain, install_tls_provider, make_repeatable, now, unique_id, wall_clock};
pub use logs::LogFormat;
pub use telemetry::Telemetry;
pub use tokio_util::sync::CancellationToken;
pub use turn::in_turn;

/// The number of worker threads in each Tokio runtime. One far outruns ARM's limits, and more would cost
/// wake-ups and memory.
const THREADS: usize = 1;

/// The settings that every service has.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct RuntimeSettings {
    /// Where to serve /healthz, /readyz and /metrics; port 0 picks a free one
    #[arg(long, env = "LAZULI_HTTP_ADDR", value_name = "ADDR")]
    pub http_addr: Option<SocketAddr>,

    /// Which log lines to write, such as `warn` or `info,lazuli_arm=debug`
    #[arg(long, env = "LAZULI_LOG", value_name = "FILTER")]
    pub log: Option<String>,

    /// How to write log lines
    #[arg(long, env = "LAZULI_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The part of the drift checks whose traces are exported, from 0 to 1 [default: 0.01]
    #[arg(long, env = "LAZULI_RESYNC_SAMPLING", value_name = "RATIO", value_parser = ratio)]
    pub resync_sampling: Option<f64>,
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio)).ok_or("must be a number from 0 to 1")
}

/// What a service gets from the process that hosts it.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// A token that is cancelled when the process is told to stop.
    pub shutdown: CancellationToken,
    /// Where the service reports whether it is ready.
    pub health: Health,
}

/// A setting that is missing or wrong. As the cause of a failure it makes the exit code 2.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct BadSetting(Box<dyn std::error::Error + Send + Sync>);

impl BadSetting {
    /// Marks an error or a message as being about a setting.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

/// The whole `main` of a service: runs it until it fails or a signal stops it.
pub fn run(
    program: &'static str,
    settings: &RuntimeSettings,
    service: impl AsyncFnOnce(Context) -> anyhow::Result<()>,
) -> ExitCode {
    let serve = || {
        let _telemetry = Telemetry::start(program, settings, "info")?;
        // The TLS library gathers entropy for 50 ms on its first use, which no request should wait for.
        std::thread::spawn(|| rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut [0]));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
        runtime.block_on(async { service(Context::start(settings).await?).await })
    };
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{program}: {error:#}");
            ExitCode::from(if error.is::<BadSetting>() { 2 } else { 1 })
        }
    }
}

impl Context {
    /// Serves health if asked to, and turns the signals that end a process into `shutdown`.
    pub async fn start(settings: &RuntimeSettings) -> anyhow::Result<Self> {
        // Each open call to ARM has a connection, so calls that hang could reach the usual soft limit of 1,024 files.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit of open files: {error}");
        }
        let context = Self::default();
        let (signal, shutdown) = (termination()?, context.shutdown.clone());
        tokio::spawn(async move {
            signal.await;
            shutdown.cancel();
        });
        if let Some(address) = settings.http_addr {
            context.health.serve(address).await?;
        }
        Ok(context)
    }
}

#[cfg(unix)]
fn termination() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn termination() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rlimit::Resource;

    use super::*;

    #[tokio::test]
    async fn a_program_may_open_as_many_files_as_its_hard_limit_allows() {
        let hard = Resource::NOFILE.get_hard().unwrap();
        Resource::NOFILE.set(512, hard).unwrap();
        Context::start(&RuntimeSettings::default()).await.unwrap();
        assert_eq!(Resource::NOFILE.get_soft().unwrap(), hard);
    }
}
