//! Connects one item's driver to NATS.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use lazuli_api::{
    ArmId, FORMAT_VERSION, Format, ItemKey,
    v1::{Assignment, OperationRecord, Report, Standing},
};
use lazuli_arm::{Arm, Azure};
use lazuli_async_op::{Host, Item, Listings, Origin, ResourceService, Siblings};
use lazuli_bus::{Bucket, Bus, Outgoing, Revision, Stream, Term, subject};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::locks::Locks;

/// How many items of a partition may be between storing an intent and storing its outcome.
pub(crate) const TURNS: u32 = 1024;

/// What all items of one term share.
pub(crate) struct Shared {
    pub bus: Bus,
    pub azure: Azure,
    pub resources: Arc<dyn ResourceService>,
    pub term: Term,
    /// The service and the partition, as subjects have them.
    pub share: String,
    pub resync: Duration,
    pub locks: Locks,
    pub listings: Listings,
    pub turns: Arc<Semaphore>,
}

/// An item of one stack. Two stacks that declare one id have a record each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    pub stack_uid: Arc<str>,
    pub item: ItemKey,
}

/// A reconcile event.
#[derive(Clone)]
pub(crate) struct Order {
    pub assignment: Assignment,
    pub traceparent: Option<String>,
}

/// Of an item's last writes, which its next ones must name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Revisions {
    pub record: Revision,
    pub report: Revision,
}

pub(crate) struct ItemHost {
    pub shared: Arc<Shared>,
    pub slot: Slot,
    pub orders: watch::Receiver<Order>,
    pub revisions: Revisions,
    pub siblings: Option<Arc<Siblings>>,
    /// The assignment has changed, and waiting for that has used up the channel's own flag.
    pub is_awaited: bool,
}

impl Shared {
    pub fn new(
        bus: Bus,
        azure: Azure,
        resources: Arc<dyn ResourceService>,
        term: Term,
        resync: Duration,
    ) -> Self {
        let turns = Arc::new(Semaphore::new(TURNS as usize));
        let share = subject::share(resources.service(), term.partition);
        Self {
            bus,
            azure,
            resources,
            term,
            share,
            resync,
            locks: Locks::default(),
            listings: Listings::default(),
            turns,
        }
    }

    pub fn record_key(&self, slot: &Slot) -> String {
        format!("{}.{slot}", self.share)
    }

    pub async fn report(&self, slot: &Slot, standing: &Standing, last: Revision) -> anyhow::Result<Revision> {
        let report = Report {
            format_version: FORMAT_VERSION,
            stack_uid: slot.stack_uid.to_string(),
            item_key: slot.item.0,
            standing: Some(standing.clone()),
        };
        let subject = subject::status(&self.share, &slot.to_string());
        self.bus
            .store_after(Stream::Status, Outgoing::new(subject, Format::Protobuf, &report), last, &self.term)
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

#[async_trait]
impl Host for ItemHost {
    type Error = anyhow::Error;
    /// Never `None`, since no semaphore is closed.
    type Guard = Option<OwnedSemaphorePermit>;

    fn arm(&self, item: &Item) -> Arm {
        self.shared.azure.arm(item.identity())
    }

    fn service(&self) -> Arc<dyn ResourceService> {
        self.shared.resources.clone()
    }

    fn siblings(&self) -> Option<&Arc<Siblings>> {
        self.siblings.as_ref()
    }

    fn origin(&self) -> Origin {
        let Order { assignment, traceparent } = &*self.orders.borrow();
        Origin {
            stack: assignment.stack.clone(),
            path: assignment.path.clone(),
            subject: subject::reconcile(&self.shared.share, &self.slot.to_string()),
            traceparent: traceparent.clone(),
        }
    }

    fn take_assignment(&mut self) -> Option<Assignment> {
        let order = self.orders.borrow_and_update();
        let is_new = std::mem::take(&mut self.is_awaited) || order.has_changed();
        let assignment = is_new.then(|| order.assignment.clone())?;
        // Its identity may have changed, and reads are shared only within one.
        let item = Item::try_from(assignment.inputs.clone().unwrap_or_default());
        self.siblings = item.ok().and_then(|item| self.shared.listings.join(&item));
        Some(assignment)
    }

    fn has_assignment(&self) -> bool {
        self.is_awaited || self.orders.has_changed().unwrap_or(false)
    }

    async fn await_assignment(&mut self) {
        // The sender goes only with the term, which ends this task too.
        if self.orders.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.is_awaited = true;
    }

    fn lock(&self, id: &ArmId) -> BoxFuture<'static, Self::Guard> {
        self.shared.locks.of(id).acquire_owned().map(Result::ok).boxed()
    }

    async fn turn(&self) -> Self::Guard {
        self.shared.turns.clone().acquire_owned().await.ok()
    }

    fn may_write(&self) -> anyhow::Result<()> {
        self.shared.term.check()
    }

    async fn store(&mut self, record: &OperationRecord) -> anyhow::Result<()> {
        self.shared.term.check()?;
        let key = self.shared.record_key(&self.slot);
        self.revisions.record =
            self.shared.bus.put(Bucket::Operations, &key, record, self.revisions.record).await?;
        Ok(())
    }

    async fn report(&mut self, standing: &Standing) -> anyhow::Result<()> {
        tracing::info!(phase = standing.phase().name(), reason = standing.reason, detail = standing.message);
        self.revisions.report = self.shared.report(&self.slot, standing, self.revisions.report).await?;
        Ok(())
    }
}
