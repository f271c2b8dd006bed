//! Keeps one task for each assigned item, for one term on one partition.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use lazuli_api::{
    Format, Reason,
    v1::{self, Assignment, OperationRecord, Phase, Report, Standing, Version},
};
use lazuli_async_op::{Machine, Resumed, drive};
use lazuli_bus::{Bucket, Follower, Incoming, Revision, Stream, Unreadable, decode_stored, subject};
use lazuli_runtime::now;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    hints::Hints,
    host::{ItemHost, Order, Shared, Slot, TURNS},
};

/// How long a shutdown waits for requests that are on their way.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// By then a write to the store that was given up has arrived, or never will.
const SWEEP_AFTER: Duration = Duration::from_mins(1);

/// An item whose removal has ended, and the last version that its task saw.
type Ended = anyhow::Result<(Slot, Option<Version>)>;

struct Supervisor {
    shared: Arc<Shared>,
    /// The stored records that no task has taken yet.
    records: BTreeMap<Slot, Incoming>,
    /// While it starts: what the coordinator was last told.
    reports: HashMap<Slot, Incoming>,
    orders: HashMap<Slot, watch::Sender<Order>>,
    tasks: JoinSet<Ended>,
}

pub(crate) async fn serve(shared: Arc<Shared>) -> anyhow::Result<()> {
    let mut supervisor = Supervisor {
        shared: shared.clone(),
        records: BTreeMap::new(),
        reports: HashMap::new(),
        orders: HashMap::new(),
        tasks: JoinSet::new(),
    };
    if let Some(failed) = shared.term.ending.run_until_cancelled(supervisor.run()).await {
        return failed;
    }
    let _all_turns = timeout(SHUTDOWN_GRACE, shared.turns.acquire_many(TURNS)).await;
    supervisor.tasks.shutdown().await;
    Ok(())
}

impl Supervisor {
    async fn run(&mut self) -> anyhow::Result<()> {
        let (bus, share) = (self.shared.bus.clone(), self.shared.share.clone());
        let mut events = Follower::start(&bus, Stream::Reconcile, &subject::reconcile(&share, ">"), 0);
        let mut reports = Follower::stored(&bus, Stream::Status, &subject::status(&share, ">"));
        let by_slot = |entry: Incoming| Some((Slot::of(&entry.subject)?, entry));
        let records = bus.entries(Bucket::Operations, &format!("{share}.>")).await?;
        self.records = records.into_iter().filter_map(by_slot).collect();
        self.reports = reports.backlog().await.into_iter().filter_map(by_slot).collect();

        // Running operations get their locks back, and ARM's pauses their budgets, before any other item starts.
        let mut backlog = events.backlog().await;
        backlog.sort_by_cached_key(|event| !self.goes_first(event));
        for event in backlog {
            self.accept(&event);
        }
        self.reports = HashMap::new();
        self.drop_finished_records().await?;
        let (mut announcements, mut hints) =
            (bus.subscribe(&subject::hints(&share), None).await?, Hints::new());

        let mut sweep_at = Some(Instant::now() + SWEEP_AFTER);
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    let (slot, version) = ended??;
                    sweep_at = Some(Instant::now() + SWEEP_AFTER);
                    // The item may have been declared again while its task was ending.
                    let order = self.orders.remove(&slot).map(|orders| orders.borrow().clone());
                    if let Some(order) = order.filter(|order| order.assignment.version > version) {
                        self.start(slot, order);
                    }
                }
                event = events.next() => self.accept(&event),
                () = sleep_until(sweep_at.unwrap_or_else(Instant::now)), if sweep_at.is_some() => {
                    sweep_at = None;
                    self.drop_orphans().await?;
                }
                () = sleep_until(hints.next().unwrap_or_else(Instant::now)), if hints.next().is_some() => {
                    for orders in hints.take_due(Instant::now()).iter().filter_map(|slot| self.orders.get(slot)) {
                        orders.send_modify(|order| order.assignment.hints = order.assignment.hints.wrapping_add(1));
                    }
                }
                Some(message) = announcements.next() => {
                    let announced: v1::Hints = Format::Protobuf.decode(&message.payload).unwrap_or_default();
                    let slots = announced.items.iter().filter_map(|item| Slot::of(item));
                    slots.filter(|slot| self.orders.contains_key(slot)).for_each(|slot| hints.add(slot, Instant::now()));
                }
            }
        }
    }

    fn goes_first(&self, event: &Incoming) -> bool {
        let entry = Slot::of(&event.subject).and_then(|slot| self.records.get(&slot));
        entry.is_some_and(|entry| {
            decode_stored::<OperationRecord>(&entry.payload)
                .is_ok_and(|r| r.operation.is_some() || r.not_before > now().0)
        })
    }

    /// A crash may have come between reporting the end of a removal and dropping its record.
    async fn drop_finished_records(&mut self) -> anyhow::Result<()> {
        let is_finished = |entry: &mut Incoming| {
            decode_stored::<OperationRecord>(&entry.payload)
                .is_ok_and(|r| r.standing.is_some_and(|s| s.is_finished()))
        };
        let finished: Vec<_> = self.records.extract_if(.., |_, entry| is_finished(entry)).collect();
        for (slot, entry) in finished {
            let key = self.shared.record_key(&slot);
            self.shared.bus.remove(Bucket::Operations, &key, Revision(entry.sequence)).await?;
        }
        Ok(())
    }

    /// A record's first write names no revision, so one that arrives late can bring it back after its
    /// item has been removed.
    async fn drop_orphans(&mut self) -> anyhow::Result<()> {
        let Shared { bus, share, term, .. } = self.shared.as_ref();
        for entry in bus.entries(Bucket::Operations, &format!("{share}.>")).await? {
            let slot = Slot::of(&entry.subject).filter(|slot| !self.orders.contains_key(slot));
            if let Some(slot) = slot
                && decode_stored::<OperationRecord>(&entry.payload).is_ok()
                && bus.last(Stream::Reconcile, &subject::reconcile(share, &slot.to_string())).await?.is_none()
            {
                term.check()?;
                bus.remove(Bucket::Operations, &self.shared.record_key(&slot), Revision(entry.sequence))
                    .await?;
                self.records.remove(&slot);
            }
        }
        Ok(())
    }

    fn accept(&mut self, event: &Incoming) {
        let (slot, assignment) = match (Slot::of(&event.subject), decode_stored::<Assignment>(&event.payload))
        {
            (Some(slot), Ok(assignment)) => (slot, assignment),
            (_, Err(cause)) => {
                return tracing::warn!("passing over the event on {:?}: {cause}", event.subject);
            }
            (None, _) => {
                return tracing::warn!("passing over the event on {:?}: it names no item", event.subject);
            }
        };
        let mut order = Order { assignment, traceparent: event.traceparent().map(str::to_owned) };
        match self.orders.get(&slot) {
            // A repeated or older event changes nothing.
            Some(orders) => drop(orders.send_if_modified(|current| {
                order.assignment.hints = current.assignment.hints;
                let is_news = order.assignment.version >= current.assignment.version
                    && order.assignment != current.assignment;
                is_news.then(|| *current = order).is_some()
            })),
            None => self.start(slot, order),
        }
    }

    fn start(&mut self, slot: Slot, order: Order) {
        let report = self.reports.remove(&slot);
        let last_report = Revision(report.as_ref().map_or(0, |report| report.sequence));
        let reported = report.and_then(|report| decode_stored::<Report>(&report.payload).ok()?.standing);
        if reported.as_ref().is_some_and(|end| end.is_finished() && end.version == order.assignment.version) {
            return;
        }
        let entry = self.records.get(&slot);
        let revision = Revision(entry.map_or(0, |entry| entry.sequence));
        let record = match entry.map(|entry| decode_stored::<OperationRecord>(&entry.payload)) {
            None => OperationRecord::default(),
            Some(Ok(record)) => record,
            Some(Err(cause @ Unreadable::Newer(_))) => {
                return self.refuse(slot, order, format!("its record: {cause}"));
            }
            Some(Err(cause)) => {
                tracing::warn!("starting {} afresh from Azure; its record: {cause}", order.assignment.path);
                OperationRecord { was_reset: true, ..OperationRecord::default() }
            }
        };
        let machine =
            match Machine::resume(order.assignment.clone(), record.clone(), self.shared.resync, now()) {
                Ok(machine) => machine,
                Err(cause) => return self.refuse(slot, order, cause.to_string()),
            };
        self.records.remove(&slot);
        if let Some((write, code, wait)) = machine.throttling(now()) {
            self.shared.azure.arm(machine.item().identity()).resume_pause(
                &machine.item().id,
                write,
                code,
                wait,
            );
        }
        let lock = machine
            .is_operating()
            .then(|| self.shared.locks.of(&machine.item().lock()).try_acquire_owned().ok());

        let (sender, orders) = watch::channel(order);
        self.orders.insert(slot.clone(), sender);
        let shared = self.shared.clone();
        let mut host = ItemHost { shared, slot, orders, revision, last_report, is_awaited: false };
        let is_reported = reported.is_some() && reported == record.standing;
        let resumed = Box::new(Resumed { machine, stored: record, is_reported, lock });
        self.tasks.spawn(async move {
            let version = drive(&mut host, *resumed).await?;
            let key = host.shared.record_key(&host.slot);
            Box::pin(host.shared.bus.remove(Bucket::Operations, &key, host.revision)).await?;
            Ok((host.slot, version))
        });
    }

    /// For an item that only a newer Lazuli understands: says so, and leaves its record alone.
    fn refuse(&mut self, slot: Slot, order: Order, message: String) {
        let shared = self.shared.clone();
        let standing = Standing {
            version: order.assignment.version,
            nudge: order.assignment.nudge,
            phase: Phase::Failed.into(),
            reason: Reason::NewerFormat.to_string(),
            message,
            stalled: true,
            owned: true,
            ..Standing::default()
        };
        self.tasks.spawn(async move {
            shared.report(&slot, &standing, Revision::default()).await.map(|_| (slot, standing.version))
        });
    }
}
