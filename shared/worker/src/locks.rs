//! One operation at a time on a resource, first come, first served.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use lazuli_api::{ArmId, ItemKey};
use tokio::sync::Semaphore;

/// Below this many entries, dead ones are not worth a sweep.
const MIN_SWEEP: usize = 1024;

#[derive(Default)]
pub(crate) struct Locks(Mutex<Table>);

#[derive(Default)]
struct Table {
    locks: HashMap<ItemKey, Weak<Semaphore>>,
    sweep_at: usize,
}

impl Locks {
    /// A lock exists for as long as somebody holds it or waits for it.
    pub fn of(&self, id: &ArmId) -> Arc<Semaphore> {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lock) = table.locks.get(&id.key()).and_then(Weak::upgrade) {
            return lock;
        }
        if table.locks.len() >= table.sweep_at {
            table.locks.retain(|_, lock| lock.strong_count() > 0);
            table.sweep_at = MIN_SWEEP.max(2 * table.locks.len());
        }
        let lock = Arc::new(Semaphore::new(1));
        table.locks.insert(id.key(), Arc::downgrade(&lock));
        lock
    }
}
