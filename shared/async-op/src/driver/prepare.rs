//! Prepares a pass. It looks at a shared list, takes the item's lock, and waits for room in ARM's budget.

use std::{panic::AssertUnwindSafe, pin::pin, time::Duration};

use futures::FutureExt;
use lazuli_api::Time;
use lazuli_runtime::now;
use tokio::{task::coop::unconstrained, time::timeout};
use tracing::Instrument;

use super::{
    Driver,
    host::{Host, give_way, unless_new_event},
};
use crate::{Found, Machine, listing::ListAnswer, service::describe};

/// A wait for a lock or a budget is reported once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(1);

impl<H: Host> Driver<'_, H> {
    /// Acquires the lock and the budget that a pass needs. Returns false if no pass is needed, or if a new
    /// reconcile event has arrived in the meantime.
    pub(super) async fn prepare(&mut self) -> Result<bool, H::Error> {
        // A pass that only reads may wait long for ARM's budget in its course.
        if self.machine.expected_write().is_none() {
            self.host.end_start();
        }
        if self.machine.is_quiet() {
            let span = self.observer.span(&self.machine, &self.host.origin());
            if Box::pin(self.can_skip_read().instrument(span)).await {
                self.machine.await_resync(now());
                return Ok(false);
            }
        }
        if self.lock.is_none() && !self.machine.item().rules.existing {
            self.lock = self.queue(self.host.lock(&self.machine.item().lock()), Machine::queue).await?;
            if self.lock.is_none() {
                return Ok(false);
            }
        }
        let Some(write) = self.machine.expected_write() else { return Ok(true) };
        let reserving = self.arm().reserve(&self.machine.item().id, write);
        self.permit =
            self.queue(reserving, Machine::await_budget).await?.map(|permit| Box::new((write, permit)));
        Ok(self.permit.is_some())
    }

    /// Waits for `turn`, or returns `None` if a new reconcile event arrives first. If the wait is long, `say`
    /// puts it in the item's status.
    async fn queue<T>(
        &mut self,
        turn: impl Future<Output = T>,
        say: fn(&mut Machine, Time),
    ) -> Result<Option<T>, H::Error> {
        let mut turn = pin!(turn);
        if let Some(got) = unconstrained(unless_new_event(self.host, &mut turn)).now_or_never() {
            return Ok(got);
        }
        self.host.end_start();
        if let Ok(got) = timeout(QUIET_WAIT, unless_new_event(self.host, &mut turn)).await {
            return Ok(got);
        }
        say(&mut self.machine, now());
        Box::pin(self.save()).await?;
        Ok(unless_new_event(self.host, turn).await)
    }

    /// Whether this drift check can be skipped: the shared list confirms the item, the list is throttled, or
    /// a new reconcile event has arrived.
    async fn can_skip_read(&mut self) -> bool {
        let Some(siblings) = self.host.siblings().map(|siblings| siblings.shared_list()) else {
            return false;
        };
        let (arm, item) = (self.arm(), self.machine.item());
        let looking = siblings.look_up(&arm, item, self.machine.resync());
        let mut resource = match give_way(self.host, looking).await {
            Some(ListAnswer::Entry(resource)) => resource,
            Some(ListAnswer::Unknown) => return false,
            Some(ListAnswer::Later) | None => return true,
        };
        let service = self.host.service();
        let Ok(handler) = service.handler(&item.id) else { return false };
        let judging = async {
            handler.interpret(&mut resource);
            let description = describe(handler, &arm, item, &resource).await;
            let found = Found { resource: Some(resource), ..Found::default() };
            let declaration = handler.declare(&arm, item, &found).await;
            declaration
                .is_ok_and(|declaration| self.machine.is_confirmed_by(&found, &declaration, &description))
        };
        let is_confirmed = AssertUnwindSafe(judging).catch_unwind().await.unwrap_or(false);
        if is_confirmed {
            self.machine.inherit(false);
        }
        is_confirmed
    }
}
