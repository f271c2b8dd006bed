//! The `lazuli-arm-sim` program.

use std::error::Error as StdError;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Parser};
use lazuli_arm_sim::{Config, Error, Simulator};

/// A local Azure Resource Manager for tests and trials.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(long, env = "LAZULI_SIM_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// Write the CA certificate that clients must trust to this file
    #[arg(long, env = "LAZULI_SIM_CA_OUT", value_name = "FILE")]
    ca_out: Option<PathBuf>,
    /// Multiply Azure's durations, Retry-After and bucket refill times by this; 0 is instant
    #[arg(
        long,
        env = "LAZULI_SIM_TIME_SCALE",
        value_name = "F",
        default_value_t = 1.0,
        allow_negative_numbers = true
    )]
    time_scale: f64,
    /// Make every operation and its Retry-After this long, such as 1s, in place of Azure's durations
    #[arg(long, env = "LAZULI_SIM_OPERATION_TIME", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    operation_time: Option<Duration>,
    /// Let durations vary from one operation to the next as Azure's do, drawn from this seed
    #[arg(long, env = "LAZULI_SIM_VARY", value_name = "SEED", conflicts_with = "operation_time")]
    vary: Option<u64>,
    /// Make each call take this long, such as 100ms
    #[arg(long, env = "LAZULI_SIM_LATENCY", value_name = "DURATION", default_value = "0s")]
    #[arg(value_parser = humantime::parse_duration)]
    latency: Duration,
    /// Keep resources, operations, tokens and the CA in this file between runs
    #[arg(long, env = "LAZULI_SIM_STATE", value_name = "FILE")]
    state: Option<PathBuf>,
    /// Apply Azure's documented request limits
    #[arg(
        long,
        env = "LAZULI_SIM_THROTTLE",
        value_name = "on|off",
        default_value = "on",
        hide_possible_values = true
    )]
    #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    throttle: bool,
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Args::parse()).await else { return ExitCode::SUCCESS };
    let causes = std::iter::successors(Some(&*error), |error| (*error).source());
    eprintln!("lazuli-arm-sim: {}", causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    if matches!(error.downcast_ref(), Some(Error::TimeScale(_))) {
        ExitCode::from(2)
    } else {
        ExitCode::FAILURE
    }
}

async fn run(args: Args) -> Result<(), Box<dyn StdError>> {
    // The signal handler is registered first, because whoever reads the line below may signal at once.
    let interrupted = stop_signal()?;
    let Args { listen, ca_out, time_scale, operation_time, vary, latency, state: state_file, throttle } =
        args;
    let config = Config { listen, time_scale, operation_time, vary, latency, state_file, ca_out, throttle };
    let simulator = Simulator::start(config).await?;
    writeln!(io::stdout(), "listening on {}", simulator.endpoint())?;
    interrupted.await;
    simulator.stop().await;
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
