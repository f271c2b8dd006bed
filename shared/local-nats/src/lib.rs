//! Obtains `nats-server` without root, and runs it as a child that cannot outlive its parent.

mod error;
mod obtain;
mod server;
mod source;
mod watchdog;

pub use error::Error;
pub use obtain::{Places, obtain};
pub use server::Server;

/// The version that is built or downloaded. Debian's package has its own.
pub const VERSION: &str = "v2.15.3";
