//! Carries out what the machine decides.

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use lazuli_api::{
    ArmId, Time,
    v1::{Assignment, OperationRecord, Standing, Version},
};
use lazuli_arm::{Arm, Target, api_version};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span};

use crate::{Action, Event, Failure, Found, InvalidItem, Item, Machine, Observation, ResourceService, Write};

/// A wait for a lock is reported once it has lasted this long.
const QUIET_LOCK_WAIT: Duration = Duration::from_secs(1);
/// Enough to name a few contents; a full group need not be read entry by entry.
const CONFIRMED_CONTENTS: usize = 4;

/// What the driver needs from the process around it, for one item.
#[async_trait]
pub trait Host: Send + Sync {
    type Error: From<InvalidItem> + Send;
    /// Releases what it holds when dropped.
    type Guard: Send + 'static;

    fn arm(&self) -> &Arm;
    fn service(&self) -> &dyn ResourceService;

    /// The span of one pass. `is_resync` says that no request is behind it.
    fn span(&self, is_resync: bool) -> Span;

    /// The assignment, if it has changed since it was last taken.
    fn take_assignment(&mut self) -> Option<Assignment>;
    fn has_assignment(&self) -> bool;
    /// Returns when there is an assignment to take. Safe to cancel.
    async fn await_assignment(&mut self);

    /// Waits until no other item operates on `id`.
    fn lock(&self, id: &ArmId) -> BoxFuture<'static, Self::Guard>;
    /// Waits for a turn to talk to Azure. The process does not stop while a turn is held, so that
    /// the handle of a write gets stored.
    async fn turn(&self) -> Self::Guard;

    /// Fails if another process may have taken over.
    fn may_write(&self) -> Result<(), Self::Error>;
    /// Stores the record, unless somebody else has since it was read.
    async fn store(&mut self, record: &OperationRecord) -> Result<(), Self::Error>;
    async fn report(&mut self, standing: &Standing) -> Result<(), Self::Error>;
}

/// Keeps one item as assigned, and gives the version whose removal it has ended and reported.
///
/// `stored` is the record that the machine resumed from, and `lock` the item's lock if that record
/// has an operation. It may be dropped at any point: the stored record is enough to carry on.
pub async fn drive<H: Host>(
    host: &mut H,
    machine: Machine,
    stored: OperationRecord,
    lock: Option<H::Guard>,
) -> Result<Option<Version>, H::Error> {
    let mut driver = Driver { host, machine, stored, reported: None, lock };
    loop {
        if let Some(assignment) = driver.host.take_assignment() {
            driver.machine.assign(assignment, Time::now())?;
        }
        if driver.machine.finish_untouched() {
            let span = driver.host.span(false);
            return driver.save().instrument(span).await.map(|()| driver.machine.standing().version);
        }
        match driver.machine.due().map(|due| due.since(Time::now())) {
            Some(Duration::ZERO) => {
                let span = driver.host.span(driver.machine.is_settled());
                // Boxed, so that the many items that only sleep stay small.
                Box::pin(driver.pass().instrument(span)).await?;
            }
            Some(wait) => {
                driver.save().await?;
                tokio::select! {
                    () = sleep(wait) => {}
                    () = driver.host.await_assignment() => {}
                }
            }
            None => {
                // Held inputs have not been looked at, so there may be nothing true to report.
                if driver.reported.is_some() {
                    driver.save().await?;
                }
                driver.host.await_assignment().await;
            }
        }
    }
}

struct Driver<'a, H: Host> {
    host: &'a mut H,
    machine: Machine,
    stored: OperationRecord,
    reported: Option<Standing>,
    lock: Option<H::Guard>,
}

impl<H: Host> Driver<'_, H> {
    async fn pass(&mut self) -> Result<(), H::Error> {
        self.take_lock().await?;
        let _turn = self.host.turn().await;
        let mut action = self.machine.wake();
        loop {
            if matches!(action, Action::Write(_)) {
                self.save().await?;
                self.host.may_write()?;
            }
            let performing = perform(self.host.arm(), self.host.service(), &self.machine, action);
            let event = match AssertUnwindSafe(performing).catch_unwind().await {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(panic) => Event::Panicked(panic_message(panic.as_ref())),
            };
            // No write is decided from inputs that have been replaced while Azure was read.
            if matches!(event, Event::Observed(Ok(_)) | Event::Inspected(Ok(_), _))
                && self.host.has_assignment()
            {
                break;
            }
            let stepping = AssertUnwindSafe(|| self.machine.step(event, Time::now()));
            action = std::panic::catch_unwind(stepping).unwrap_or_else(|panic| {
                self.machine.step(Event::Panicked(panic_message(panic.as_ref())), Time::now())
            });
        }
        self.save().await?;
        if !self.machine.is_operating() {
            self.lock = None;
        }
        Ok(())
    }

    async fn take_lock(&mut self) -> Result<(), H::Error> {
        if self.lock.is_some() || self.machine.item().rules.existing {
            return Ok(());
        }
        let mut locking = self.host.lock(&self.machine.item().lock());
        self.lock = Some(match timeout(QUIET_LOCK_WAIT, &mut locking).await {
            Ok(guard) => guard,
            Err(_) => {
                self.machine.queue(Time::now());
                self.save().await?;
                locking.await
            }
        });
        Ok(())
    }

    /// The record goes first, so that a report never tells what a restart would forget.
    async fn save(&mut self) -> Result<(), H::Error> {
        let record = self.machine.record();
        if record != self.stored {
            self.host.store(&record).await?;
            self.stored = record;
        }
        if self.reported.as_ref() != Some(self.machine.standing()) {
            self.host.report(self.machine.standing()).await?;
            self.reported = Some(self.machine.standing().clone());
        }
        Ok(())
    }
}

/// Carries out one action, and gives the event for the machine; `None` for [`Action::Rest`].
pub async fn perform(
    arm: &Arm,
    service: &dyn ResourceService,
    machine: &Machine,
    action: Action,
) -> Option<Event> {
    let item = machine.item();
    Some(match action {
        Action::Rest => return None,
        Action::Observe { shown } => Event::Observed(observe(arm, service, machine, shown).await),
        Action::Inspect(resource) => Event::Inspected(inspect(arm, service, item, &resource).await, resource),
        Action::Describe(resource) => Event::Described(service.describe(arm, item, &resource).await),
        Action::Poll(url) => Event::Polled(arm.get(Target::Link(&url)).await),
        Action::Write(Write::Put { mut body, precondition }) => {
            service.correct(item, &mut body);
            Event::Written(arm.put(&item.id, &body, &precondition).await)
        }
        Action::Write(Write::Act(action)) => Event::Written(arm.post(Target::Below(&item.id, action)).await),
        Action::Write(Write::Delete { precondition }) => {
            Event::Written(arm.delete(&item.id, &precondition).await)
        }
    })
}

async fn observe(
    arm: &Arm,
    service: &dyn ResourceService,
    machine: &Machine,
    shown: Option<Value>,
) -> Result<Box<Observation>, Failure> {
    let (item, is_shown) = (machine.item(), shown.is_some());
    let resource = if is_shown { shown } else { arm.read(&item.id).await? };
    let parent = match item.locking_parent().filter(|_| !item.rules.existing) {
        Some(id) => arm.read(&id).await?,
        None => None,
    };
    let found = Found { resource, parent, is_retry: machine.is_retrying() };
    let declaration =
        if machine.is_removing() { None } else { Some(service.declare(arm, item, &found).await?) };
    Ok(Box::new(Observation { found, declaration, shown: is_shown }))
}

async fn inspect(
    arm: &Arm,
    service: &dyn ResourceService,
    item: &Item,
    resource: &Value,
) -> Result<Vec<ArmId>, Failure> {
    let mut confirmed = Vec::new();
    for id in service.contents(arm, item, resource).await? {
        // What cannot be read is taken to be there.
        let is_there = api_version(&id).is_none()
            || match arm.read(&id).await {
                Err(error) if error.status() == Some(403) => true,
                read => read?.is_some(),
            };
        confirmed.extend(is_there.then_some(id));
        if confirmed.len() == CONFIRMED_CONTENTS {
            break;
        }
    }
    Ok(confirmed)
}

fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("Lazuli has a bug: {}", text.unwrap_or("a panic without a message"))
}
