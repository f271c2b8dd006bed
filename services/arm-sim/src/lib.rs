//! A local Azure Resource Manager for tests and trials.

mod config;
mod error;

pub use config::Config;
pub use error::Error;

/// A running simulator.
pub struct Simulator {
    endpoint: String,
    ca_pem: String,
}

impl Simulator {
    /// Starts serving.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Err(Error::Listen { address: config.listen, source: std::io::ErrorKind::Unsupported.into() })
    }

    /// The base URL of ARM, of the token endpoint and of the control API.
    pub fn endpoint(&self) -> String {
        self.endpoint.clone()
    }

    /// The certificate that clients must trust.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// Closes every connection and saves the state.
    pub async fn stop(self) {}
}
