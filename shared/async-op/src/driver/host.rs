//! The driver's interface to its process, and waits that end when a new reconcile event arrives.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use lazuli_api::{
    ArmId,
    v1::{ItemStatus, OperationRecord, ReconcileEvent},
};
use lazuli_arm::Arm;
use tokio::time::timeout;

use crate::{DesiredItem, InvalidItem, Origin, ResourceService, Siblings};

/// How long a new reconcile event waits for its item's running drift check.
const CHECK_GRACE: Duration = Duration::from_millis(250);

/// What the driver needs from the process around it, for one item.
#[async_trait]
pub trait Host: Send + Sync {
    /// An error that stops the driver, such as a failure of the store or a lost lease.
    type Error: From<InvalidItem> + Send;
    /// A held lock or turn, which is released when it is dropped.
    type Guard: Send + 'static;

    /// An ARM client that signs in as the item's identity, and carries its secrets.
    fn arm(&self, item: &DesiredItem) -> Arm;
    /// The service that has the item's handler.
    fn service(&self) -> Arc<ResourceService>;
    /// The items that share this one's drift checks, or `None` if it is never checked in a list.
    fn siblings(&self) -> Option<&Arc<Siblings>>;

    /// The reconcile event that the item's spans follow from.
    fn origin(&self) -> Origin;

    /// Takes the item's reconcile event, if it has changed since it was last taken.
    fn take_event(&mut self) -> Option<ReconcileEvent>;
    /// Whether [`Self::take_event`] would return an event.
    fn has_event(&self) -> bool;
    /// Waits until there is a reconcile event to take. It is safe to cancel.
    async fn await_event(&mut self);

    /// Notes that the item no longer counts as starting, because it has made its first write or is about to wait.
    fn end_start(&mut self) {}

    /// Waits until no other item operates on `id`.
    fn lock(&self, id: &ArmId) -> BoxFuture<'static, Self::Guard>;
    /// Waits for a turn to write. A process that is stopping waits briefly for the turns that are held, so
    /// that a write's poll handle gets stored.
    async fn turn(&self) -> Self::Guard;
    /// Waits for a turn to poll. It delays a stop in the same way, so that the answer's `Retry-After` gets
    /// stored.
    async fn turn_to_poll(&self) -> Self::Guard;

    /// Fails if another process may have taken over.
    fn may_write(&self) -> Result<(), Self::Error>;
    /// Stores the record. Fails if somebody else has written it since it was read.
    async fn store(&mut self, record: &OperationRecord) -> Result<(), Self::Error>;
    /// Publishes the item's status as a status event.
    async fn report(&mut self, status: &ItemStatus) -> Result<(), Self::Error>;
}

pub(super) async fn unless_new_event<T>(host: &mut impl Host, work: impl Future<Output = T>) -> Option<T> {
    if host.has_event() {
        return None;
    }
    tokio::select! {
        biased;
        () = host.await_event() => None,
        done = work => Some(done),
    }
}

/// Runs a drift check, and abandons it for a new reconcile event. The check first gets `CHECK_GRACE` to
/// finish, because an answer that is on its way may be a 429.
pub(super) async fn give_way<T>(host: &mut impl Host, check: impl Future<Output = T>) -> Option<T> {
    if host.has_event() {
        return None;
    }
    let mut check = pin!(check);
    match unless_new_event(host, &mut check).await {
        None => timeout(CHECK_GRACE, check).await.ok(),
        done => done,
    }
}
