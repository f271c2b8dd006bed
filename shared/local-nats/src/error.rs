//! Why there is no running server.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no home folder to keep nats-server in; set LAZULI_CACHE_DIR or NATS_SERVER_BIN")]
    NoCache,
    #[error("cannot use NATS_SERVER_BIN, {}: {failure}", binary.display())]
    Unusable { binary: PathBuf, failure: String },
    #[error("cannot write to {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot obtain nats-server; install it on PATH or set NATS_SERVER_BIN ({})", failures.join("; "))]
    NoSource { failures: Vec<String> },
    #[error("cannot run {}", program.display())]
    Spawn { program: PathBuf, source: io::Error },
    #[error("nats-server stopped before it was ready: {complaint}")]
    Exited { complaint: String },
    #[error("nats-server did not become ready; see {}", log.display())]
    NotReady { log: PathBuf },
}

/// For `map_err`.
pub(crate) fn unwritable(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Write { path: path.into(), source }
}
