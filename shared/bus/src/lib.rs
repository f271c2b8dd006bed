//! Lazuli on NATS: subjects, streams, records, leases and the client.

mod bucket;
mod client;
mod connection;
mod error;
mod follower;
mod lease;
mod message;
pub mod subject;
mod topology;

pub use bucket::{Bucket, Revision};
pub use client::{Client, ClientError};
pub use connection::{Bus, NatsSettings};
pub use error::BusError;
pub use follower::Follower;
pub use lease::{LEASE_TIMEOUT, Term, serve_terms};
pub use message::{Incoming, Outgoing, Unreadable, decode_stored};
pub use topology::Stream;
