//! The shares in which a service's work is divided among its replicas.

use std::fmt;

use crate::digest;

/// The items of some subscriptions. ARM's limits and locks never reach across subscriptions, so the
/// replica that holds a partition can keep them in its own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition(pub u32);

impl Partition {
    /// Part of the stored format: subjects and keys hold the partition.
    pub const COUNT: u32 = 8;

    pub fn of(subscription: &str) -> Self {
        Self((digest(subscription.to_ascii_lowercase().as_bytes()) % u64::from(Self::COUNT)) as u32)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
