//! Replaces the reads before many siblings' creations with one LIST, inside a parent that has just been made.

use std::{collections::HashSet, time::Duration};

use lazuli_api::{ArmId, ItemKey};
use lazuli_arm::{Arm, Target};
use tokio::{sync::Mutex, time::Instant};

use crate::body::{PAGE, ids_of};

/// How long a list serves after its answer. A read of one resource may be as old when its write is sent.
const FRESH_FOR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct FirstReads(Mutex<State>);

#[derive(Default)]
enum State {
    #[default]
    Unread,
    Read(HashSet<ItemKey>, Instant),
    /// A list has failed, or has grown past one page, so each resource is read by itself.
    Useless,
}

impl FirstReads {
    /// Whether a fresh list of the resource's siblings lacks it.
    pub async fn lacks(&self, arm: &Arm, id: &ArmId) -> bool {
        let mut state = self.0.lock().await;
        match &*state {
            State::Useless => return false,
            State::Read(keys, at) if at.elapsed() < FRESH_FOR => return !keys.contains(&id.key()),
            State::Read(..) | State::Unread => {}
        }
        let listed = arm.list(Target::Siblings(id)).await.ok().and_then(|entries| ids_of(&entries).ok());
        let Some(ids) = listed.filter(|ids| ids.len() < PAGE) else {
            *state = State::Useless;
            return false;
        };
        *state = State::Read(ids.iter().map(ArmId::key).collect(), Instant::now());
        !ids.contains(id)
    }
}
