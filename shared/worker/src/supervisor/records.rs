//! Takes over the records of a partition's items, and drops those whose items have gone.

use std::collections::HashMap;

use lazuli_api::v1::OperationRecord;
use lazuli_runtime::now;
use lazuli_store::{Bucket, Follower, Stream, subject};

use super::{Supervisor, read_event};
use crate::{
    host::{Revisions, Shared, Slot, TracedEvent},
    items::{Arrival, ItemState, Sleeper},
    stored::{self, Stored},
};

impl Supervisor {
    pub(super) async fn take_over(&mut self, events: &mut Follower) -> anyhow::Result<()> {
        let (records, mut statuses) = stored::read_all(&self.shared).await?;
        for (slot, record) in records {
            self.items.set(slot, ItemState::Stored(record));
        }
        // Items with a running operation or a `Retry-After` go first, so that their locks and the pauses of
        // their budgets are restored before any other task starts.
        let mut waiting = HashMap::new();
        while let Some(message) = events.next_stored().await {
            let Some((slot, traced)) = read_event(&mut self.filter, &message) else { continue };
            let record = self.items.stored(&slot).and_then(|stored| stored.record().ok());
            let goes_first =
                record.as_ref().is_some_and(|it| it.operation.is_some() || it.not_before > now().0);
            waiting.remove(&slot);
            match record.and_then(|record| self.left_settled(&slot, &traced, record, statuses.get(&slot)?)) {
                Some(sleeper) => {
                    statuses.remove(&slot);
                    self.items.set(slot, ItemState::Sleeping(sleeper.into()));
                }
                None => {
                    waiting.insert(slot, ((!goes_first, message.sequence), Box::new(traced)));
                }
            }
        }
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort_by_key(|(_, (turn, _))| *turn);
        for (slot, (_, traced)) in waiting {
            let arrival = Arrival::AtTakeover(statuses.remove(&slot));
            self.accept(slot, *traced, arrival)?;
        }
        // A crash may have come between reporting the end of a removal and dropping its record.
        for (slot, stored) in self.items.remove_finished_records() {
            self.shared
                .bus
                .remove(Bucket::Operations, &self.shared.record_key(&slot), stored.revision)
                .await?;
        }
        Ok(())
    }

    /// Returns a sleeper for an item that was left settled and reported under the last lease, and so needs no
    /// task.
    fn left_settled(
        &self,
        slot: &Slot,
        traced: &TracedEvent,
        record: OperationRecord,
        status_event: &Stored,
    ) -> Option<Sleeper> {
        status_event.reported().filter(|reported| Some(reported) == record.status.as_ref())?;
        let revisions =
            Revisions { record: self.items.stored(slot)?.revision, status_event: status_event.revision };
        let mut machine = self.shared.resume(&traced.event, record).ok()?;
        machine.inherit(true);
        Sleeper::new(&traced.event, &machine, revisions, self.shared.listings.join(machine.item()))
    }

    /// Deletes the records of items that no longer exist. A record's first write names no revision, so one
    /// that arrives late can bring the record back after its item has been removed. Returns whether any
    /// record has to stay until its reconcile event has gone too.
    pub(super) async fn drop_orphans(&mut self) -> anyhow::Result<bool> {
        let mut is_any_left = false;
        let Shared { bus, share, lease, .. } = &*self.shared;
        let unkept = |entry| {
            Stored::by_slot(entry).filter(|(slot, it)| !self.items.is_kept(slot) && it.record().is_ok())
        };
        for (slot, stored) in bus.entries(Bucket::Operations, &format!("{share}.>"), unkept).await? {
            if bus.last(Stream::Reconcile, &subject::reconcile(share, &slot.to_string())).await?.is_none() {
                lease.check()?;
                bus.remove(Bucket::Operations, &self.shared.record_key(&slot), stored.revision).await?;
                self.items.remove(&slot);
            } else {
                is_any_left = true;
            }
        }
        Ok(is_any_left)
    }
}
