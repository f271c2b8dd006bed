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

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use lazuli_arm::{ArmError, Request, Response, Transport};
    use serde_json::json;

    use super::*;

    const NICS: usize = 40;

    /// Its entries show the number of the list that they are from.
    #[derive(Clone)]
    struct Lists {
        sent: Arc<Mutex<u32>>,
        status: u16,
    }

    fn nic(number: usize) -> ArmId {
        ArmId::group("s", "g").resource("Microsoft.Network/networkInterfaces", &format!("n{number}"))
    }

    #[async_trait::async_trait]
    impl Transport for Lists {
        async fn exchange(&self, _: Request) -> Result<Response, ArmError> {
            let list = self.sent.lock().map(|mut sent| (*sent += 1, *sent).1).unwrap();
            sleep(GAP / 2).await;
            let entries: Value = (0..NICS).map(|n| json!({"id": nic(n).as_str(), "list": list})).collect();
            Ok(Response { status: self.status, body: Some(json!({"value": entries})), ..Response::default() })
        }
    }

    /// For each operation, the list that has answered it or else 0; and how many lists were sent.
    async fn read_back(status: u16, items: usize, end: impl Fn(usize) -> Duration) -> (Vec<u64>, u32) {
        let (lists, read_backs) = (Lists { sent: Arc::default(), status }, ReadBacks::default());
        let arm = Arm::over(lists.clone(), "https://arm.test".parse().unwrap());
        let one = async |number| {
            sleep(end(number)).await;
            read_backs.entry(&arm, &nic(number), items).await.map_or(0, |it| it["list"].as_u64().unwrap())
        };
        (join_all((0..NICS).map(one)).await, *lists.sent.lock().unwrap())
    }

    fn in_two_waves(number: usize) -> Duration {
        if number < 20 { Duration::ZERO } else { GATHERING * 2 }
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_shares_a_list_but_never_one_that_was_sent_before_its_operation_ended() {
        let expected = [vec![0; 8], vec![1; 12], vec![2; 20]].concat();
        assert_eq!(read_back(200, NICS, in_two_waves).await, (expected, 2));
    }

    #[tokio::test(start_paused = true)]
    async fn no_list_is_sent_where_reads_are_as_cheap() {
        let one_by_one = |number| GAP / 2 * u32::try_from(number).unwrap();
        assert_eq!(read_back(200, NICS, one_by_one).await, (vec![0; NICS], 0));
        assert_eq!(read_back(200, 2000, in_two_waves).await, (vec![0; NICS], 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_has_failed_is_not_tried_again() {
        let far_apart = |number| in_two_waves(number) * 10;
        assert_eq!(read_back(403, NICS, far_apart).await, (vec![0; NICS], 1));
    }
}
