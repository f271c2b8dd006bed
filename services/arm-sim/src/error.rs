//! Why the simulator could not start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// The step that failed, with its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the time scale must be a finite number, 0 or more, not {0}")]
    TimeScale(f64),
    #[error("cannot listen on {address}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("line {line} of {} is not simulator state; delete the file to start afresh", path.display())]
    State { path: PathBuf, line: usize, source: serde_json::Error },
}
