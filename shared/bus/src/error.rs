//! What can go wrong on the bus.

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    #[error("NATS_URL is not a list of URLs such as nats://127.0.0.1:4222")]
    BadUrl(#[source] Cause),
    #[error("cannot reach NATS at {servers} (set NATS_URL, or run `lazuli up`)")]
    Unreachable { servers: String, source: Cause },
    /// Somebody else has written the key since we read it.
    #[error("{0} was changed by another process")]
    Superseded(String),
    #[error("a message of {size} bytes is over the NATS server's limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("cannot {action}")]
    Nats { action: String, source: Cause },
}

/// For `map_err`: keeps the cause under the step that failed.
pub(crate) fn failed<E: Into<Cause>>(verb: &str, object: &str) -> impl FnOnce(E) -> BusError {
    move |cause| BusError::Nats { action: format!("{verb} {object}"), source: cause.into() }
}
