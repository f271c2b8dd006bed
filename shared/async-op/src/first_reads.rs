//! Replaces the reads before many siblings' creations with one LIST, inside a parent that has just been made.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use lazuli_api::{ArmId, ItemKey};
use lazuli_arm::{Arm, Target};
use tokio::{sync::Mutex, time::sleep};

use crate::body::{PAGE, ids_of};

/// How long a list waits for others to join it.
const GATHERING: Duration = Duration::from_millis(15);

#[derive(Default)]
pub(crate) struct FirstReads {
    sent: AtomicU64,
    last: Mutex<Last>,
}

#[derive(Default)]
enum Last {
    #[default]
    None,
    /// The number of the last list, and what it has shown.
    List(u64, HashSet<ItemKey>),
    /// A list has failed, or has grown past one page, so each resource is read by itself.
    Useless,
}

impl FirstReads {
    /// Whether the resource is missing from a list that was sent after this call.
    pub async fn lacks(&self, arm: &Arm, id: &ArmId) -> bool {
        let too_old = self.sent.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        match &*last {
            Last::Useless => return false,
            Last::List(number, keys) if *number > too_old => return !keys.contains(&id.key()),
            Last::List(..) | Last::None => {}
        }
        sleep(GATHERING).await;
        let number = self.sent.fetch_add(1, Ordering::SeqCst) + 1;
        let listed = arm.list(Target::Siblings(id)).await.ok().and_then(|entries| ids_of(&entries).ok());
        let Some(ids) = listed.filter(|ids| ids.len() < PAGE) else {
            *last = Last::Useless;
            return false;
        };
        *last = Last::List(number, ids.iter().map(ArmId::key).collect());
        !ids.contains(id)
    }
}
