//! Lazuli on NATS: subjects, streams, records, leases and the client.

mod backend;
mod bucket;
mod client;
mod connection;
mod error;
mod follower;
mod lease;
mod message;
mod nats;
mod roster;
pub mod subject;
mod topology;

pub use backend::{Backend, Bus};
pub use bucket::{Bucket, Revision};
pub use client::{Client, ClientError};
pub use connection::NatsSettings;
pub use error::BusError;
pub use follower::Follower;
pub use lease::{Program, Term, serve_terms};
pub use message::{Incoming, Outgoing, Unreadable, decode_stored};
pub use roster::LEASE_TIMEOUT;
pub use topology::{StoreSettings, Stream};
