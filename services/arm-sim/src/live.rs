//! The model on the real clock, shared between connections.

use parking_lot::{Mutex, MutexGuard};

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::model::{Cloud, Millis, Reply, Request};

pub struct LiveCloud {
    cloud: Mutex<Cloud>,
    /// How long each call takes.
    pub latency: Duration,
    started: Instant,
    /// The wall clock is read once, so that the model's time never runs backwards.
    started_since_epoch: Duration,
}

impl LiveCloud {
    pub fn new(cloud: Cloud, latency: Duration) -> Self {
        let started_since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { cloud: Mutex::new(cloud), latency, started: Instant::now(), started_since_epoch }
    }

    pub fn handle(&self, request: &Request) -> Reply {
        // The clock is read under the lock, so that the log's order and its times agree.
        let mut cloud = self.lock();
        let now = (self.started_since_epoch + self.started.elapsed()).as_millis() as Millis;
        cloud.handle(request, now)
    }

    pub fn lock(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock()
    }
}
