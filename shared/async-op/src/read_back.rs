//! One LIST in place of the reads that follow many siblings' operations, when those end together.
//!
//! Each asynchronous write costs three reads, so ARM's read bucket would run dry before its write bucket.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lazuli_api::{ArmId, ItemKey};
use lazuli_arm::{Arm, Target};
use serde_json::Value;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use crate::listing::{PAGE, by_key};

/// So many ends, each within `GAP` of the last, are a crowd. Up to there nobody waits for a list.
const CROWD: u32 = 8;
const GAP: Duration = Duration::from_millis(100);
/// How long a list waits for others to join it.
const GATHERING: Duration = Duration::from_millis(15);

#[derive(Default)]
pub(crate) struct ReadBacks(Mutex<State>);

#[derive(Default)]
struct State {
    streak: u32,
    last_end: Option<Instant>,
    /// The list that has not been sent yet, and how many wait for it.
    next: Option<(Arc<Shared>, usize)>,
    /// Of the last list; the greatest number once one has failed.
    pages: usize,
}

type Shared = OnceCell<HashMap<ItemKey, Value>>;

impl ReadBacks {
    /// The resource as shown by a list that is sent after this call, or `None` if it should be read.
    /// The list has at least `items` entries.
    pub async fn entry(&self, arm: &Arm, id: &ArmId, items: usize) -> Option<Value> {
        let shared = self.join()?;
        let listing = async || {
            sleep(GATHERING).await;
            if !self.close(&shared, items) {
                return HashMap::new();
            }
            let listed = arm.list(Target::Siblings(id)).await;
            self.state().pages = listed.as_ref().map_or(usize::MAX, |entries| entries.len().div_ceil(PAGE));
            by_key(listed.unwrap_or_default())
        };
        shared.get_or_init(listing).await.get(&id.key()).cloned()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn join(&self) -> Option<Arc<Shared>> {
        let (mut state, now) = (self.state(), Instant::now());
        let follows = state.last_end.replace(now).is_some_and(|last| now - last <= GAP);
        state.streak = if follows { state.streak.saturating_add(1) } else { 1 };
        (state.streak > CROWD).then(|| {
            let (shared, waiting) = state.next.get_or_insert_default();
            *waiting += 1;
            shared.clone()
        })
    }

    /// Lets nobody else join, and says whether the list takes clearly fewer calls than the reads.
    fn close(&self, shared: &Arc<Shared>, items: usize) -> bool {
        let mut state = self.state();
        let waiting = state.next.take_if(|(next, _)| Arc::ptr_eq(next, shared)).map_or(0, |(_, count)| count);
        waiting / 2 > state.pages.max(items.div_ceil(PAGE))
    }
}
