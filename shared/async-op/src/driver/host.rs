//! The process around a driver, and waits that end when it has a new assignment.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use lazuli_api::{
    ArmId,
    v1::{Assignment, OperationRecord, Standing},
};
use lazuli_arm::Arm;
use tokio::time::timeout;

use crate::{InvalidItem, Item, Origin, ResourceService, Siblings};

/// How long a change waits for its item's drift check.
const CHECK_GRACE: Duration = Duration::from_millis(250);

/// What the driver needs from the process around it, for one item.
#[async_trait]
pub trait Host: Send + Sync {
    type Error: From<InvalidItem> + Send;
    /// Releases what it holds when dropped.
    type Guard: Send + 'static;

    /// As the item's identity.
    fn arm(&self, item: &Item) -> Arm;
    fn service(&self) -> Arc<dyn ResourceService>;
    /// The items that share this one's drift checks.
    fn siblings(&self) -> Option<&Arc<Siblings>>;

    fn origin(&self) -> Origin;

    /// The assignment, if it has changed since it was last taken.
    fn take_assignment(&mut self) -> Option<Assignment>;
    fn has_assignment(&self) -> bool;
    /// Returns when there is an assignment to take. Safe to cancel.
    async fn await_assignment(&mut self);

    /// Waits until no other item operates on `id`.
    fn lock(&self, id: &ArmId) -> BoxFuture<'static, Self::Guard>;
    /// Waits for a turn to write. The process does not stop while a turn is held, so that the handle
    /// of a write gets stored.
    async fn turn(&self) -> Self::Guard;
    /// The same for a poll, so that the wait which its answer asks for gets stored.
    async fn turn_to_poll(&self) -> Self::Guard;

    /// Fails if another process may have taken over.
    fn may_write(&self) -> Result<(), Self::Error>;
    /// Stores the record, unless somebody else has since it was read.
    async fn store(&mut self, record: &OperationRecord) -> Result<(), Self::Error>;
    async fn report(&mut self, standing: &Standing) -> Result<(), Self::Error>;
}

pub(super) async fn unless_reassigned<T>(host: &mut impl Host, work: impl Future<Output = T>) -> Option<T> {
    if host.has_assignment() {
        return None;
    }
    tokio::select! {
        biased;
        () = host.await_assignment() => None,
        done = work => Some(done),
    }
}

/// A drift check makes room for a new assignment, but an answer that is on its way may be a 429.
pub(super) async fn give_way<T>(host: &mut impl Host, check: impl Future<Output = T>) -> Option<T> {
    if host.has_assignment() {
        return None;
    }
    let mut check = pin!(check);
    match unless_reassigned(host, &mut check).await {
        None => timeout(CHECK_GRACE, check).await.ok(),
        done => done,
    }
}
