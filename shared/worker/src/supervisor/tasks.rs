//! Starts the task that drives an item, and deals with its end.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use lazuli_api::{
    Reason,
    v1::{OperationRecord, Pace, Version},
};
use lazuli_async_op::{Host, Machine, Resumed, Siblings, Stop, drive};
use lazuli_runtime::now;
use lazuli_store::{Bucket, Revision, Unreadable};
use tokio::sync::watch;

use super::Supervisor;
use crate::{
    admission::Permit,
    host::{ItemHost, Revisions, Slot, TracedEvent},
    item_failure::{self, Panicked},
    items::{Arrival, ItemState, Sleeper},
    stored::Stored,
};

/// Why an item's task has ended.
pub(super) enum Ended {
    /// The task has nothing more to do up to this version, which is the last that it saw.
    Removed(Slot, Option<Version>),
    Settled(ItemHost, Box<Machine>),
    /// The item has had a failure of its own. It starts again from this record.
    Failed(Slot, Option<Stored>),
}

impl Supervisor {
    pub(super) fn start(
        &mut self,
        slot: Slot,
        traced: TracedEvent,
        arrival: Arrival,
        permit: Option<Permit>,
    ) {
        let stored = self.items.stored(&slot);
        // An item without a record has nothing to put on hold. If its removal has already ended, no later
        // event would end a task that started now.
        if traced.event.pace() == Pace::Hold && stored.is_none() {
            return;
        }
        let status_event =
            if let Arrival::AtTakeover(status_event) = &arrival { status_event.as_ref() } else { None };
        let reported = status_event.and_then(Stored::reported);
        if reported.as_ref().is_some_and(|end| end.is_finished() && end.version == traced.event.version) {
            return;
        }
        let revision = |stored: Option<&Stored>| stored.map(|stored| stored.revision).unwrap_or_default();
        let revisions = Revisions { record: revision(stored), status_event: revision(status_event) };
        let record = match stored.map(Stored::record) {
            None => OperationRecord::default(),
            Some(Ok(record)) => record,
            Some(Err(cause @ Unreadable::Newer(_))) => {
                return self.refuse(slot, traced, format!("its record: {cause}"));
            }
            Some(Err(cause)) => {
                tracing::warn!("starting {} afresh from Azure; its record: {cause}", traced.event.path);
                OperationRecord { was_reset: true, ..OperationRecord::default() }
            }
        };
        let mut machine = match self.shared.resume(&traced.event, record.clone()) {
            Ok(machine) => machine,
            Err(cause) => return self.refuse(slot, traced, cause.to_string()),
        };
        machine.inherit(stored.is_some());
        let item = machine.item();
        if let Some((write, code, wait)) = machine.throttling(now()) {
            self.shared
                .azure
                .arm(item.identity())
                .for_kind(item.kind)
                .resume_pause(&item.id, write, code, wait);
        }
        let lock = machine.is_operating().then(|| self.shared.locks.of(&item.lock()));
        let lock = lock.and_then(|lock| lock.try_acquire_owned().ok());
        let is_reported = reported.is_some() && reported == record.status;
        let may_be_over =
            machine.is_removing() || (matches!(arrival, Arrival::AtTakeover(_)) && record.status.is_none());
        let host = self.host(slot, traced, revisions, self.shared.listings.join(item), permit);
        self.spawn(host, Resumed { machine, stored: record, is_reported, lock }, may_be_over);
    }

    fn host(
        &mut self,
        slot: Slot,
        traced: TracedEvent,
        revisions: Revisions,
        siblings: Option<Arc<Siblings>>,
        permit: Option<Permit>,
    ) -> ItemHost {
        let (sender, events) = watch::channel(traced);
        self.items.set(slot.clone(), ItemState::Running(sender));
        ItemHost { shared: self.shared.clone(), slot, events, revisions, siblings, permit }
    }

    /// Starts the item's task. With `may_be_over`, the task first asks the store whether its reconcile event
    /// has been dealt with since it was read.
    fn spawn(&mut self, mut host: ItemHost, resumed: Resumed<<ItemHost as Host>::Guard>, may_be_over: bool) {
        let resumed = Box::new(resumed);
        self.tasks.spawn(async move {
            let version = resumed.machine.status().version;
            let is_over = may_be_over && Box::pin(host.shared.is_over(&host.slot, version)).await?;
            let stop = if is_over {
                Stop::Removed(version)
            } else {
                let driving = AssertUnwindSafe(drive(&mut host, *resumed)).catch_unwind();
                match driving.await.unwrap_or_else(|_| Err(Panicked.into())) {
                    Ok(stop) => stop,
                    Err(error) => {
                        host.end_start();
                        let Some(reason) = item_failure::reason_of(&error) else { return Err(error) };
                        let stored =
                            Box::pin(item_failure::wait_for_new_event(&mut host, reason, &error)).await?;
                        return Ok(Ended::Failed(host.slot, stored));
                    }
                }
            };
            match stop {
                Stop::Settled(machine) => Ok(Ended::Settled(host, machine)),
                Stop::Removed(version) => {
                    let key = host.shared.record_key(&host.slot);
                    Box::pin(host.shared.bus.remove(Bucket::Operations, &key, host.revisions.record)).await?;
                    Ok(Ended::Removed(host.slot, version))
                }
            }
        });
    }

    pub(super) fn restart(&mut self, slot: Slot, stored: Option<Stored>) {
        let Some(traced) = self.items.remove_running(&slot) else { return };
        if let Some(stored) = stored {
            self.items.set(slot.clone(), ItemState::Stored(stored));
        }
        self.start(slot, traced, Arrival::Later, None);
    }

    pub(super) fn rest(&mut self, host: ItemHost, machine: Machine) {
        let sleeper =
            Sleeper::new(&host.events.borrow().event, &machine, host.revisions, host.siblings.clone());
        // An event may have come while its task was ending.
        match sleeper.filter(|_| !host.has_event()) {
            Some(sleeper) => self.items.set(host.slot, ItemState::Sleeping(sleeper.into())),
            None => self.spawn(
                host,
                Resumed { stored: machine.record(), machine, is_reported: true, lock: None },
                false,
            ),
        }
    }

    /// Starts a task for an item, from the state in which it went to sleep.
    pub(super) fn wake(
        &mut self,
        slot: &Slot,
        sleeper: Sleeper,
        permit: Option<Permit>,
    ) -> anyhow::Result<()> {
        let (event, stored) = (sleeper.event()?, sleeper.record()?);
        let mut machine = self.shared.resume(&event, stored.clone())?;
        machine.check_at(sleeper.until);
        machine.inherit(sleeper.is_inherited);
        let traced = TracedEvent { event, traceparent: None };
        let host = self.host(slot.clone(), traced, sleeper.revisions, sleeper.siblings, permit);
        self.spawn(host, Resumed { machine, stored, is_reported: true, lock: None }, false);
        Ok(())
    }

    /// Reports that only a newer Lazuli understands this item, and leaves its record alone.
    fn refuse(&mut self, slot: Slot, traced: TracedEvent, message: String) {
        let shared = self.shared.clone();
        let status = item_failure::status(&traced.event, Reason::NewerFormat, message, true);
        self.tasks.spawn(async move {
            shared
                .report(&slot, &status, Revision::default())
                .await
                .map(|_| Ended::Removed(slot, status.version))
        });
    }
}
