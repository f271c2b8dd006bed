//! Connects one item's driver to NATS.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use lazuli_api::{
    ArmId, BASE_FORMAT_VERSION, Format, ItemKey, Kind,
    v1::{ItemStatus, OperationRecord, ReconcileEvent, StatusEvent, Version},
};
use lazuli_arm::{Arm, Azure};
use lazuli_async_op::{
    DesiredItem, Host, InvalidItem, Listings, Machine, Origin, Periods, ResourceService, SecretSettings,
    Siblings,
};
use lazuli_store::{Bucket, Bus, BusError, Lease, Outgoing, Revision, Stream, decode_stored, subject};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::sleep,
};

use crate::{admission::Permit, locks::Locks};

/// How many items of a partition may be between storing an intent and storing its outcome.
const TURNS: u32 = 1024;
/// The number of permits for polls. It exceeds the number of items, since polls are only counted, not
/// limited.
const POLLS: u32 = 1 << 28;
/// How many reconcile events are confirmed with the store at once. Without a limit, the requests of a mass
/// deletion would all time out together.
const CONFIRMATIONS: usize = 64;
/// How often to try storing a poll URL. If it is lost, so is the operation's result.
const HANDLE_TRIES: u32 = 4;
const HANDLE_RETRY_DELAY: Duration = Duration::from_millis(500);

/// What all items of a partition share for the length of one lease.
pub(crate) struct Shared {
    pub bus: Bus,
    pub azure: Azure,
    pub resources: Arc<ResourceService>,
    pub lease: Lease,
    /// The subject tokens that name the service and the partition.
    pub share: String,
    pub periods: Periods,
    secrets: SecretSettings,
    pub locks: Locks,
    pub listings: Listings,
    turns: Arc<Semaphore>,
    polls: Arc<Semaphore>,
    confirmations: Semaphore,
}

/// An item of one stack. Two stacks that declare one id have a record each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub stack_uid: Arc<str>,
    pub item: ItemKey,
}

/// A reconcile event, with the `traceparent` header of its message.
#[derive(Clone)]
pub(crate) struct TracedEvent {
    pub event: ReconcileEvent,
    pub traceparent: Option<String>,
}

/// The revisions of an item's last record and last status event, which its next writes must name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Revisions {
    pub record: Revision,
    pub status_event: Revision,
}

pub(crate) struct ItemHost {
    pub shared: Arc<Shared>,
    pub slot: Slot,
    pub events: watch::Receiver<TracedEvent>,
    pub revisions: Revisions,
    pub siblings: Option<Arc<Siblings>>,
    /// This is held while the item counts as starting.
    pub permit: Option<Permit>,
}

impl Shared {
    pub fn new(
        bus: Bus,
        azure: Azure,
        resources: Arc<ResourceService>,
        lease: Lease,
        periods: Periods,
        secrets: SecretSettings,
    ) -> Self {
        let share = subject::share(resources.service(), lease.partition);
        Self {
            bus,
            azure,
            resources,
            lease,
            share,
            periods,
            secrets,
            locks: Locks::default(),
            listings: Listings::default(),
            turns: Arc::new(Semaphore::new(TURNS as usize)),
            polls: Arc::new(Semaphore::new(POLLS as usize)),
            confirmations: Semaphore::new(CONFIRMATIONS),
        }
    }

    /// Waits until no write or poll is in flight. No other can start until the result is dropped.
    pub async fn quiesce(&self) -> impl Sized {
        tokio::join!(self.turns.acquire_many(TURNS), self.polls.acquire_many(POLLS))
    }

    pub fn kind_of(&self, event: &ReconcileEvent) -> Result<Kind, InvalidItem> {
        Ok(self.resources.handler_for(event.inputs.as_ref())?.kind())
    }

    /// Resumes an item's state machine from this record.
    pub fn resume(&self, event: &ReconcileEvent, record: OperationRecord) -> Result<Machine, InvalidItem> {
        Machine::resume(self.kind_of(event)?, event.clone(), record, self.periods, lazuli_runtime::now())
    }

    pub fn record_key(&self, slot: &Slot) -> String {
        format!("{}.{slot}", self.share)
    }

    /// Whether a reconcile event that was read a while ago, or from a server that lags, has been dealt with
    /// since. If it were carried out again, it would act on a later stack of the same name.
    pub async fn is_over(&self, slot: &Slot, version: Option<Version>) -> anyhow::Result<bool> {
        let _turn = self.confirmations.acquire().await;
        // The status event is read first, because the coordinator removes the reconcile event before it.
        let (share, item) = (&self.share, slot.to_string());
        let status_event = self.bus.last(Stream::Status, &subject::status(share, &item)).await?;
        let status = status_event.and_then(|it| decode_stored::<StatusEvent>(&it.payload).ok()?.status);
        Ok(status.is_some_and(|it| it.is_finished() && it.version >= version)
            || self.bus.last(Stream::Reconcile, &subject::reconcile(share, &item)).await?.is_none())
    }

    pub async fn report(&self, slot: &Slot, status: &ItemStatus, last: Revision) -> anyhow::Result<Revision> {
        let status_event = StatusEvent {
            format_version: BASE_FORMAT_VERSION,
            stack_uid: slot.stack_uid.to_string(),
            item_key: slot.item.0,
            status: Some(status.clone()),
        };
        let subject = subject::status(&self.share, &slot.to_string());
        self.bus
            .store_after(
                Stream::Status,
                Outgoing::new(subject, Format::Protobuf, &status_event),
                last,
                &self.lease,
            )
            .await
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.stack_uid, self.item)
    }
}

impl Slot {
    pub fn of(subject: &str) -> Option<Self> {
        subject::item_of(subject).map(|(stack_uid, item)| Self { stack_uid: stack_uid.into(), item })
    }
}

async fn acquire(semaphore: Arc<Semaphore>) -> OwnedSemaphorePermit {
    match semaphore.acquire_owned().await {
        Ok(permit) => permit,
        Err(_never_closed) => std::future::pending().await,
    }
}

#[async_trait]
impl Host for ItemHost {
    type Error = anyhow::Error;
    type Guard = OwnedSemaphorePermit;

    fn arm(&self, item: &DesiredItem) -> Arm {
        self.shared.secrets.attach(self.shared.azure.arm(item.identity()), &item.inputs)
    }

    fn service(&self) -> Arc<ResourceService> {
        self.shared.resources.clone()
    }

    fn siblings(&self) -> Option<&Arc<Siblings>> {
        self.siblings.as_ref()
    }

    fn origin(&self) -> Origin {
        let TracedEvent { event, traceparent } = &*self.events.borrow();
        Origin {
            stack: event.stack.clone(),
            path: event.path.clone(),
            subject: subject::reconcile(&self.shared.share, &self.slot.to_string()),
            traceparent: traceparent.clone(),
        }
    }

    fn take_event(&mut self) -> Option<ReconcileEvent> {
        let traced = self.events.borrow_and_update();
        let event = traced.has_changed().then(|| traced.event.clone())?;
        // The item joins its siblings anew, because its identity may have changed, and only items with the
        // same identity share reads.
        let item = self
            .shared
            .kind_of(&event)
            .and_then(|kind| DesiredItem::new(kind, event.inputs.clone().unwrap_or_default()));
        self.siblings = item.ok().and_then(|item| self.shared.listings.join(&item));
        Some(event)
    }

    fn has_event(&self) -> bool {
        self.events.has_changed().unwrap_or(false)
    }

    async fn await_event(&mut self) {
        // The sender is dropped only when the partition's work ends, which ends this task too.
        if self.events.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        // Waiting has cleared the flag, which only taking the event may do.
        self.events.mark_changed();
    }

    fn end_start(&mut self) {
        self.permit = None;
    }

    fn lock(&self, id: &ArmId) -> BoxFuture<'static, Self::Guard> {
        acquire(self.shared.locks.of(id)).boxed()
    }

    async fn turn(&self) -> Self::Guard {
        acquire(self.shared.turns.clone()).await
    }

    async fn turn_to_poll(&self) -> Self::Guard {
        acquire(self.shared.polls.clone()).await
    }

    fn may_write(&self) -> anyhow::Result<()> {
        self.shared.lease.check()
    }

    async fn store(&mut self, record: &OperationRecord) -> anyhow::Result<()> {
        let (Shared { bus, lease, .. }, key) = (&*self.shared, self.shared.record_key(&self.slot));
        let has_handle = record.operation.as_ref().is_some_and(|operation| operation.handle.is_some());
        let mut tries_left = if has_handle { HANDLE_TRIES } else { 1 };
        self.revisions.record = loop {
            lease.check()?;
            tries_left -= 1;
            match bus.put(Bucket::Operations, &key, record, self.revisions.record).await {
                // A retry is safe: if this write was stored after all, the revision check refuses the next.
                Err(BusError::Nats { .. }) if tries_left > 0 => sleep(HANDLE_RETRY_DELAY).await,
                stored => break stored?,
            }
        };
        Ok(())
    }

    async fn report(&mut self, status: &ItemStatus) -> anyhow::Result<()> {
        tracing::info!(phase = status.phase().name(), reason = status.reason, detail = status.message);
        self.revisions.status_event =
            self.shared.report(&self.slot, status, self.revisions.status_event).await?;
        Ok(())
    }
}
