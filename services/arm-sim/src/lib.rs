//! A local Azure Resource Manager for tests and trials.
//!
//! [`Simulator`] serves ARM, a token endpoint and a control API on one HTTPS listener. The
//! behaviour is all in `model`, which does no I/O; the other modules give it a socket, a clock and a
//! state file. It shares no code with Lazuli's ARM client, so that one wrong belief about Azure
//! cannot pass on both sides.

mod config;
mod error;
mod files;
mod journal;
mod live;
pub mod model;
mod server;
mod simulator;
#[cfg(test)]
mod tests;
mod tls;

pub use config::Config;
pub use error::Error;
pub use simulator::Simulator;
