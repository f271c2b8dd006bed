//! The simulator's settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

/// How to run a [`Simulator`](crate::Simulator).
#[derive(Clone, Debug)]
pub struct Config {
    /// Where to listen. Port 0 picks a free one.
    pub listen: SocketAddr,
    /// Multiplies operation durations, `Retry-After` and bucket refill times. 0 is instant.
    pub time_scale: f64,
    /// A fixed time that replaces the recorded duration and `Retry-After` of every operation. When it is set,
    /// creating a NIC starts an operation too.
    pub operation_time: Option<Duration>,
    /// With this seed, durations vary from one operation to the next as the recorded ones do.
    pub vary: Option<u64>,
    /// How long each call takes, except those of the control API. The time scale does not change it.
    pub latency: Duration,
    /// The file that keeps resources, operations, tokens and the CA between runs.
    pub state_file: Option<PathBuf>,
    /// The file to which the CA certificate is written before the first connection is accepted.
    pub ca_out: Option<PathBuf>,
    /// Whether Azure's documented request limits apply.
    pub throttle: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            time_scale: 1.0,
            operation_time: None,
            vary: None,
            latency: Duration::ZERO,
            state_file: None,
            ca_out: None,
            throttle: true,
        }
    }
}
