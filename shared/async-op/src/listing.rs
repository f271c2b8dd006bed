//! One LIST for all the items of a type in a group, vnet, zone or cluster.
//!
//! Their drift checks fall due together. A list only confirms: whatever it leaves in doubt is read.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use lazuli_api::{ArmId, ItemKey};
use lazuli_arm::{Arm, ErrorClass, Target};
use serde_json::Value;

use crate::{Failure, Item, read_back::ReadBacks, shared_reads::SharedReads};

/// For this long a list answers for the items that wake beside the one that asked.
const KEPT_FOR: Duration = Duration::from_secs(2);
/// Azure's shortest pages. A list is worth it while it takes fewer pages than we have items in it.
pub(crate) const PAGE: usize = 100;
/// Below this many entries, dead ones are not worth a sweep.
const MIN_SWEEP: usize = 1024;

#[derive(Default)]
pub struct Listings(Mutex<Table>);

#[derive(Default)]
struct Table {
    lists: HashMap<ItemKey, Weak<Siblings>>,
    sweep_at: usize,
}

/// Each item of ours in the list holds one reference.
#[derive(Default)]
pub struct Siblings(Arc<Lists>);

#[derive(Default)]
struct Lists {
    for_drift: tokio::sync::Mutex<State>,
    read_backs: ReadBacks,
    shared_reads: SharedReads,
}

#[derive(Default)]
struct State {
    fresh: Option<Result<HashMap<ItemKey, Value>, ErrorClass>>,
    pages: usize,
}

pub(crate) enum Listed {
    Entry(Value),
    /// Read the resource itself.
    Unknown,
    /// Reading each in place of a throttled list would make things worse.
    Later,
}

impl Listings {
    pub fn join(&self, item: &Item) -> Option<Arc<Siblings>> {
        let key = item.list_key()?;
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if table.lists.len() >= table.sweep_at {
            table.lists.retain(|_, list| list.strong_count() > 0);
            table.sweep_at = MIN_SWEEP.max(2 * table.lists.len());
        }
        let siblings = table.lists.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        table.lists.insert(key, Arc::downgrade(&siblings));
        Some(siblings)
    }
}

/// A way to the list that does not count as one more item.
pub(crate) struct Viewer {
    lists: Arc<Lists>,
    items: usize,
}

impl Siblings {
    pub(crate) fn viewer(self: &Arc<Self>) -> Viewer {
        Viewer { lists: self.0.clone(), items: Arc::strong_count(self) }
    }
}

pub(crate) fn by_key(entries: Vec<Value>) -> HashMap<ItemKey, Value> {
    let keyed = |entry: Value| Some((entry["id"].as_str()?.parse::<ArmId>().ok()?.key(), entry));
    entries.into_iter().filter_map(keyed).collect()
}

impl Viewer {
    pub async fn read_back(&self, arm: &Arm, id: &ArmId) -> Option<Value> {
        self.lists.read_backs.entry(arm, id, self.items).await
    }

    pub async fn read(&self, arm: &Arm, id: &ArmId, is_check: bool) -> Result<Option<Value>, Failure> {
        self.lists.shared_reads.read(arm, id, is_check).await
    }

    pub async fn look_up(&self, arm: &Arm, id: &ArmId, resync: Duration) -> Listed {
        let mut state = self.lists.for_drift.lock().await;
        if state.fresh.is_none() {
            if self.items <= 1 + state.pages.max(1) {
                return Listed::Unknown;
            }
            let listed = arm.list(Target::Siblings(id)).await.map_err(|error| error.class());
            state.pages = listed.as_ref().map_or(state.pages, |entries| entries.len().div_ceil(PAGE));
            state.fresh = Some(listed.map(by_key));
            let expiring = self.lists.clone();
            tokio::spawn(async move {
                tokio::time::sleep(KEPT_FOR.min(resync / 2)).await;
                expiring.for_drift.lock().await.fresh = None;
            });
        }
        match &state.fresh {
            Some(Ok(entries)) => entries.get(&id.key()).cloned().map_or(Listed::Unknown, Listed::Entry),
            Some(Err(ErrorClass::Throttled)) => Listed::Later,
            _ => Listed::Unknown,
        }
    }
}
