//! Supervises the items of one partition for the length of one lease, with a task for each that has work to
//! do.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use lazuli_api::{
    Format, Reason,
    v1::{self, OperationRecord, Pace, ReconcileEvent, Version},
};
use lazuli_async_op::{Host, Machine, Resumed, Siblings, Stop, drive};
use lazuli_runtime::{metrics::Counter, now};
use lazuli_store::{
    Bucket, FenceFilter, Follower, Incoming, PULSE_EVERY, Revision, Stream, Unreadable, Verdict,
    decode_stored, subject,
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout},
};

use crate::{
    admission::{Admission, Flow, Permit},
    hints::Hints,
    host::{ItemHost, Revisions, Shared, Slot, TracedEvent},
    item_failure::{self, Panicked},
    items::{Arrival, ItemState, Items, Queued, Sleeper},
    stored::{self, Stored},
};

/// How long a shutdown waits for requests that are on their way.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// How long the other items get to store their poll handles when one item's failure ends the partition's
/// work.
const FAILURE_GRACE: Duration = Duration::from_secs(5);
/// How long to wait before looking for orphaned records. By then, a write to the store that was given up has
/// arrived, or never will.
const SWEEP_AFTER: Duration = Duration::from_mins(1);

static SKIPPED_CHECKS: Counter<0> =
    Counter::new("lazuli_drift_checks_skipped_total", "Drift checks that gave way to queued changes.", []);

/// Why an item's task has ended.
enum Ended {
    /// The task has nothing more to do up to this version, which is the last that it saw.
    Removed(Slot, Option<Version>),
    Settled(ItemHost, Box<Machine>),
    /// The item has had a failure of its own. It starts again from this record.
    Failed(Slot, Option<Stored>),
}

struct Supervisor {
    shared: Arc<Shared>,
    filter: FenceFilter,
    items: Items,
    admission: Admission,
    tasks: JoinSet<anyhow::Result<Ended>>,
}

pub(crate) async fn serve(shared: Arc<Shared>) -> anyhow::Result<()> {
    // This makes the counter show before any check is due.
    SKIPPED_CHECKS.add([], 0);
    let mut supervisor = Supervisor {
        shared: shared.clone(),
        filter: FenceFilter::default(),
        items: Items::default(),
        admission: Admission::new(),
        tasks: JoinSet::new(),
    };
    let failed = shared.lease.ending.run_until_cancelled(supervisor.run()).await;
    let grace = if failed.is_some() { FAILURE_GRACE } else { SHUTDOWN_GRACE };
    let _hushed = timeout(grace, shared.quiesce()).await;
    supervisor.tasks.shutdown().await;
    failed.unwrap_or(Ok(()))
}

impl Supervisor {
    async fn run(&mut self) -> anyhow::Result<()> {
        let Shared { bus, share, .. } = &*self.shared.clone();
        let mut connection_lost = bus.connection_lost();
        self.filter = FenceFilter::of(bus, Stream::Reconcile).await?;
        let mut events = Follower::start(bus, Stream::Reconcile, &subject::reconcile(share, ">"), 0);
        self.take_over(&mut events).await?;
        let (mut announcements, mut hints) =
            (bus.subscribe(&subject::hints(share), None).await?, Hints::new());

        let mut sweep_at = Some(Instant::now() + SWEEP_AFTER);
        let mut pulses = interval_at(Instant::now() + PULSE_EVERY, PULSE_EVERY);
        pulses.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let first_check = self.items.first_check().map(|(time, _)| time.since(now()));
            tokio::select! {
                biased;
                () = &mut connection_lost => anyhow::bail!("the connection to NATS was lost"),
                _ = pulses.tick() => {
                    if !events.is_stuck() {
                        self.shared.lease.pulse();
                    }
                    for (slot, permit) in self.admission.widen_stuck_flows() {
                        self.admit(slot, permit)?;
                    }
                }
                Some(ended) = self.tasks.join_next() => match ended?? {
                    Ended::Failed(slot, stored) => self.restart(slot, stored),
                    Ended::Settled(host, machine) => self.rest(host, *machine),
                    Ended::Removed(slot, version) => {
                        sweep_at = Some(Instant::now() + SWEEP_AFTER);
                        // The item may have been declared again while its task was ending.
                        let traced = self.items.remove_running(&slot);
                        if let Some(traced) = traced.filter(|traced| traced.event.version > version) {
                            self.start(slot, traced, Arrival::Later, None);
                        }
                    }
                },
                (slot, permit) = self.admission.next() => self.admit(slot, permit)?,
                message = events.next() => {
                    if let Some((slot, traced)) = read_event(&mut self.filter, &message) {
                        self.accept(slot, traced, Arrival::Later)?;
                    }
                }
                () = sleep_until(sweep_at.unwrap_or_else(Instant::now)), if sweep_at.is_some() => {
                    let is_any_left = self.drop_orphans().await?;
                    sweep_at = is_any_left.then(|| Instant::now() + SWEEP_AFTER);
                }
                () = sleep_until(hints.next().unwrap_or_else(Instant::now)), if hints.next().is_some() => {
                    for slot in hints.take_due(Instant::now()) {
                        if let Some(sleeper) = self.items.remove_sleeping(&slot) {
                            self.wake(&slot, *sleeper, None)?;
                        }
                        if let Some(ItemState::Running(events)) = self.items.get(&slot) {
                            events.send_modify(|traced| traced.event.hints = traced.event.hints.wrapping_add(1));
                        }
                    }
                }
                Some(message) = announcements.next() => {
                    let announced: v1::Hints = Format::Protobuf.decode(&message.payload).unwrap_or_default();
                    let slots = announced.items.iter().filter_map(|item| Slot::of(item));
                    let known = slots.filter(|slot| self.items.is_kept(slot));
                    known.for_each(|slot| hints.add(slot, Instant::now()));
                }
                () = sleep(first_check.unwrap_or_default()), if first_check.is_some() => {
                    while let Some((_, slot)) = self.items.first_check().filter(|(time, _)| *time <= now()).cloned() {
                        self.check(slot)?;
                    }
                }
            }
        }
    }

    async fn take_over(&mut self, events: &mut Follower) -> anyhow::Result<()> {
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
    async fn drop_orphans(&mut self) -> anyhow::Result<bool> {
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

    /// Passes a reconcile event to its item's task, which may have to be started or queued for first.
    fn accept(&mut self, slot: Slot, traced: TracedEvent, arrival: Arrival) -> anyhow::Result<()> {
        if let Some(queued) = self.items.queued(&slot) {
            queued.update(traced);
            return Ok(());
        }
        let sleeper = self.items.remove_sleeping(&slot);
        // An item that has only a record may be in an operation, whose lock must be restored at once.
        if self.items.get(&slot).is_some() {
            return self.deliver(slot, traced, arrival, None, None);
        }
        match self.admission.ask(Flow::of(&traced.event, sleeper.is_none()), &slot) {
            Some(permit) => return self.deliver(slot, traced, arrival, sleeper, Some(permit)),
            None => self.items.set(slot, ItemState::Queued(Queued::new(traced, arrival, sleeper).into())),
        }
        Ok(())
    }

    fn admit(&mut self, slot: Slot, permit: Permit) -> anyhow::Result<()> {
        let Some(ItemState::Queued(queued)) = self.items.remove(&slot) else {
            anyhow::bail!("{slot} has left its queue")
        };
        self.deliver(slot, queued.unpack()?, queued.arrival, queued.sleeper, Some(permit))
    }

    fn deliver(
        &mut self,
        slot: Slot,
        mut traced: TracedEvent,
        arrival: Arrival,
        sleeper: Option<Box<Sleeper>>,
        mut permit: Option<Permit>,
    ) -> anyhow::Result<()> {
        if let Some(sleeper) = sleeper {
            self.wake(&slot, *sleeper, permit.take())?;
        }
        let Some(ItemState::Running(events)) = self.items.get(&slot) else {
            self.start(slot, traced, arrival, permit);
            return Ok(());
        };
        events.send_if_modified(|current| {
            traced.event.hints = current.event.hints;
            // A repeated or older event changes nothing.
            let is_news = traced.event.version >= current.event.version && traced.event != current.event;
            if is_news {
                *current = traced;
            }
            is_news
        });
        Ok(())
    }

    fn start(&mut self, slot: Slot, traced: TracedEvent, arrival: Arrival, permit: Option<Permit>) {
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
        let host = self.host(slot, traced, revisions, self.shared.listings.join(item));
        self.spawn(
            ItemHost { permit, ..host },
            Resumed { machine, stored: record, is_reported, lock },
            may_be_over,
        );
    }

    fn host(
        &mut self,
        slot: Slot,
        traced: TracedEvent,
        revisions: Revisions,
        siblings: Option<Arc<Siblings>>,
    ) -> ItemHost {
        let (sender, events) = watch::channel(traced);
        self.items.set(slot.clone(), ItemState::Running(sender));
        ItemHost { shared: self.shared.clone(), slot, events, revisions, siblings, permit: None }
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

    fn restart(&mut self, slot: Slot, stored: Option<Stored>) {
        let Some(traced) = self.items.remove_running(&slot) else { return };
        if let Some(stored) = stored {
            self.items.set(slot.clone(), ItemState::Stored(stored));
        }
        self.start(slot, traced, Arrival::Later, None);
    }

    fn rest(&mut self, host: ItemHost, machine: Machine) {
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

    /// Starts a sleeping item's drift check. If the changes of its namespace and subscription are behind, it skips this one.
    fn check(&mut self, slot: Slot) -> anyhow::Result<()> {
        let Some(mut sleeper) = self.items.remove_sleeping(&slot) else { return Ok(()) };
        let is_skipped = self.admission.has_queue() && self.admission.is_behind(&sleeper.event()?);
        SKIPPED_CHECKS.add([], is_skipped.into());
        if !is_skipped {
            return self.wake(&slot, *sleeper, None);
        }
        sleeper.until = sleeper.until + self.shared.periods.resync;
        self.items.set(slot, ItemState::Sleeping(sleeper));
        Ok(())
    }

    /// Starts a task for an item, from the state in which it went to sleep.
    fn wake(&mut self, slot: &Slot, sleeper: Sleeper, permit: Option<Permit>) -> anyhow::Result<()> {
        let (event, stored) = (sleeper.event()?, sleeper.record()?);
        let mut machine = self.shared.resume(&event, stored.clone())?;
        machine.check_at(sleeper.until);
        machine.inherit(sleeper.is_inherited);
        let traced = TracedEvent { event, traceparent: None };
        let host = self.host(slot.clone(), traced, sleeper.revisions, sleeper.siblings);
        self.spawn(
            ItemHost { permit, ..host },
            Resumed { machine, stored, is_reported: true, lock: None },
            false,
        );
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

fn read_event(filter: &mut FenceFilter, message: &Incoming) -> Option<(Slot, TracedEvent)> {
    if filter.judge(message) != Verdict::Valid {
        return None;
    }
    let cause = match (Slot::of(&message.subject), decode_stored::<ReconcileEvent>(&message.payload)) {
        (Some(slot), Ok(event)) => {
            return Some((
                slot,
                TracedEvent { event, traceparent: message.traceparent().map(str::to_owned) },
            ));
        }
        (_, Err(cause)) => cause.to_string(),
        (None, _) => "it names no item".into(),
    };
    tracing::warn!("passing over the event on {:?}: {cause}", message.subject);
    None
}
