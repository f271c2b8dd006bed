//! Lazuli's state in JetStream: streams, records, leases and fences.

#![deny(missing_docs)]

mod backend;
mod bucket;
mod fence;
mod follower;
mod format;
mod inventory;
mod jetstream;
mod lease;
mod listener;
mod roster;
mod topology;
mod wire;

pub use backend::{Backend, Bus, StreamFacts};
pub use bucket::Bucket;
pub use fence::{FenceFilter, Fences, Verdict};
pub use follower::Follower;
pub use format::{Unreadable, decode_stored};
pub use inventory::Inventory;
pub use lazuli_bus::{BusError, Incoming, Messaging, NatsSettings, Outgoing, Revision, subject};
pub use lease::{Lease, PULSE_EVERY, Program, serve_leases};
pub use roster::LEASE_TIMEOUT;
pub use topology::{MAX_WAITING_EVENTS, StoreSettings, Stream};
