//! Carries out what the machine decides.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use lazuli_api::{
    ArmId, Time, digest,
    v1::{Assignment, OperationRecord, Standing, Version},
};
use lazuli_arm::{Arm, Caller, Permit, WriteKind};
use lazuli_runtime::now;
use tokio::time::timeout;
use tracing::Instrument;

use crate::{
    Action, Event, Found, InvalidItem, Item, Machine, ResourceService, Siblings,
    listing::Listed,
    perform::perform_in_crowd,
    telemetry::{Marks, Observer, Origin},
};

/// A wait for a lock or a budget is reported once it has lasted this long.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A write, or its operation, is reported by itself once ARM has taken this long over it.
const QUIET_WRITE: Duration = Duration::from_millis(250);
/// How long a change waits for its item's drift check.
const CHECK_GRACE: Duration = Duration::from_millis(250);
/// A write that has to wait longer for its budget is decided again from a new read.
const READ_FRESH_FOR: Duration = Duration::from_millis(500);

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

/// Where an item's driver starts.
pub struct Resumed<Guard> {
    pub machine: Machine,
    /// The record that the machine resumed from.
    pub stored: OperationRecord,
    /// Whether the coordinator has that record's standing.
    pub is_reported: bool,
    /// The item's lock, if that record has an operation and the lock was free.
    pub lock: Option<Guard>,
}

/// Why a driver has stopped.
#[derive(Debug)]
pub enum Stop {
    /// The removal of this version has ended, and has been reported.
    Removed(Option<Version>),
    /// All is stored and reported, and nothing is due but the next drift check.
    Settled(Box<Machine>),
}

/// Brings one item to where it is assigned to be.
///
/// It may be dropped at any point: the stored record is enough to carry on.
pub fn drive<H: Host>(
    host: &mut H,
    resumed: Resumed<H::Guard>,
) -> impl Future<Output = Result<Stop, H::Error>> {
    let Resumed { machine, stored, is_reported, lock } = resumed;
    let reported = stored.standing.as_ref().filter(|_| is_reported);
    let mut driver = Driver {
        host,
        machine: Box::new(machine),
        stored: fingerprint(&stored),
        reported: reported.map(Reported::of),
        inherited: stored.standing.as_ref().and_then(|standing| standing.version),
        lock,
        permit: None,
        observer: Observer::default(),
    };
    async move {
        driver.run().await?;
        Ok(match driver.machine.standing() {
            standing if standing.is_finished() => Stop::Removed(standing.version),
            _ => Stop::Settled(driver.machine),
        })
    }
}

/// Tells a message from the last one without keeping that.
fn fingerprint(message: &impl prost::Message) -> u64 {
    digest(&message.encode_to_vec())
}

#[derive(Clone, Copy, PartialEq)]
struct Reported {
    version: Option<Version>,
    fingerprint: u64,
}

impl Reported {
    fn of(standing: &Standing) -> Self {
        Self { version: standing.version, fingerprint: fingerprint(standing) }
    }
}

struct Driver<'a, H: Host> {
    host: &'a mut H,
    machine: Box<Machine>,
    stored: u64,
    reported: Option<Reported>,
    /// The version of the record that it resumed from, on which a predecessor may have reported.
    inherited: Option<Version>,
    lock: Option<H::Guard>,
    permit: Option<Box<(WriteKind, Permit)>>,
    observer: Observer,
}

impl<H: Host> Driver<'_, H> {
    /// What it awaits in a box is large, and the many items that only wait must stay small.
    async fn run(&mut self) -> Result<(), H::Error> {
        loop {
            if let Some(assignment) = self.host.take_assignment() {
                self.machine.assign(assignment, now())?;
                self.observer.take_request();
            }
            if self.machine.finish_untouched() {
                let span = self.observer.span(&self.machine, &self.host.origin());
                return Box::pin(self.save().instrument(span)).await;
            }
            match self.machine.due().map(|due| due.since(now())) {
                Some(Duration::ZERO) => {
                    if Box::pin(self.prepare()).await? {
                        let span = self.observer.span(&self.machine, &self.host.origin());
                        Box::pin(self.pass().instrument(span)).await?;
                    }
                    self.permit = None;
                    self.lock.take_if(|_| !self.machine.is_operating());
                }
                Some(wait) => {
                    Box::pin(self.save()).await?;
                    if self.machine.rests_until().is_some() {
                        return Ok(());
                    }
                    let _ = timeout(wait, self.host.await_assignment()).await;
                }
                None => {
                    // Held inputs have not been looked at, so there may be nothing true to report.
                    if self.reported.is_some() {
                        Box::pin(self.save()).await?;
                    }
                    self.host.await_assignment().await;
                }
            }
        }
    }

    /// A stack's new items queue apart from the others, so that a change does not wait behind them.
    fn arm(&self) -> Arm {
        let flow = digest(self.machine.item().inputs.stack_uid.as_bytes())
            ^ u64::from(self.machine.standing().owned);
        self.host
            .arm(self.machine.item())
            .on_behalf_of(Caller { flow, is_background: self.machine.is_settled() })
    }

    /// Gets what a pass needs. False if none is needed, or a new assignment has come meanwhile.
    async fn prepare(&mut self) -> Result<bool, H::Error> {
        if self.machine.is_quiet() {
            let span = self.observer.span(&self.machine, &self.host.origin());
            if Box::pin(self.is_listed_as_settled().instrument(span)).await {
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

    /// `None` if a new assignment comes first. `say` tells users of a long wait.
    async fn queue<T>(
        &mut self,
        turn: impl Future<Output = T>,
        say: fn(&mut Machine, Time),
    ) -> Result<Option<T>, H::Error> {
        let mut turn = pin!(turn);
        if let Ok(got) = timeout(QUIET_WAIT, unless_reassigned(self.host, &mut turn)).await {
            return Ok(got);
        }
        say(&mut self.machine, now());
        Box::pin(self.save()).await?;
        Ok(unless_reassigned(self.host, turn).await)
    }

    /// Whether a list makes this drift check needless.
    async fn is_listed_as_settled(&mut self) -> bool {
        let Some(siblings) = self.host.siblings().map(|siblings| siblings.viewer()) else { return false };
        let (arm, item) = (self.arm(), self.machine.item());
        let looking = siblings.look_up(&arm, &item.id, self.machine.resync());
        let resource = match give_way(self.host, looking).await {
            Some(Listed::Entry(resource)) => resource,
            Some(Listed::Unknown) => return false,
            Some(Listed::Later) | None => return true,
        };
        let service = self.host.service();
        let judging = async {
            let description = service.describe(&arm, item, &resource).await;
            let found = Found { resource: Some(resource), ..Found::default() };
            let declaration = service.declare(&arm, item, &found).await;
            declaration
                .is_ok_and(|declaration| self.machine.is_confirmed_by(&found, &declaration, &description))
        };
        AssertUnwindSafe(judging).catch_unwind().await.unwrap_or(false)
    }

    async fn pass(&mut self) -> Result<(), H::Error> {
        self.host.may_write()?;
        let (mut action, mut _turn, before) = (self.machine.wake(), None, Marks::of(&self.machine));
        let mut was_poll = false;
        loop {
            let mut arm = self.arm();
            if let Action::Write(write) = &action {
                let Some(permit) =
                    self.permit_for(write.kind()).await.filter(|_| !self.host.has_assignment())
                else {
                    self.machine.postpone(now());
                    break;
                };
                arm = arm.spending(permit);
                _turn = None;
                _turn = Some(self.host.turn().await);
                self.store().await?;
                if self.has_reported_version() {
                    report(self.host, &mut self.reported, self.machine.standing()).await?;
                }
                self.host.may_write()?;
            }
            if matches!(action, Action::Poll(_)) {
                _turn = Some(self.host.turn_to_poll().await);
            }
            // A drift check may queue for long behind users' changes, and one may come for this item.
            let is_check = self.machine.is_settled() && matches!(action, Action::Observe { .. });
            let is_unreported_poll = matches!(action, Action::Poll(_)) && !self.has_reported_version();
            let (service, is_news) =
                (self.host.service(), is_unreported_poll || matches!(action, Action::Write(_)));
            let follows_poll = std::mem::replace(&mut was_poll, matches!(action, Action::Poll(_)));
            let viewer = self.host.siblings().map(|siblings| siblings.viewer());
            let performing =
                perform_in_crowd(&arm, service.as_ref(), &self.machine, action, viewer, follows_poll);
            let performing = AssertUnwindSafe(performing).catch_unwind();
            let mut failed_report = None;
            let outcome = {
                let mut performing = pin!(performing);
                if is_check {
                    give_way(self.host, performing).await
                } else if !is_news {
                    Some(performing.await)
                } else if let Ok(outcome) = timeout(QUIET_WRITE, &mut performing).await {
                    Some(outcome)
                } else {
                    let (outcome, reported) = tokio::join!(
                        performing,
                        report(self.host, &mut self.reported, self.machine.standing())
                    );
                    failed_report = reported.err();
                    Some(outcome)
                }
            };
            let event = match outcome {
                Some(Ok(Some(event))) => event,
                Some(Ok(None)) | None => break,
                Some(Err(panic)) => Event::Panicked(panic_message(panic.as_ref())),
            };
            // No write is decided from inputs that have been replaced while Azure was read.
            if matches!(event, Event::Observed(Ok(_)) | Event::Inspected(Ok(_), _))
                && self.host.has_assignment()
            {
                break;
            }
            let stepping = AssertUnwindSafe(|| self.machine.step(event, now()));
            action = std::panic::catch_unwind(stepping).unwrap_or_else(|panic| {
                self.machine.step(Event::Panicked(panic_message(panic.as_ref())), now())
            });
            if let Some(error) = failed_report {
                // The answer may have brought a handle.
                self.store().await?;
                return Err(error);
            }
            if matches!(action, Action::Describe(_) | Action::Rest) {
                self.permit = None;
            }
        }
        self.observer.note(&self.machine, before, &self.host.origin());
        self.save().await
    }

    async fn permit_for(&mut self, write: WriteKind) -> Option<Permit> {
        match self
            .permit
            .take()
            .map(|reserved| *reserved)
            .filter(|(kind, it)| *kind == write && it.is_usable())
        {
            Some((_, permit)) => Some(permit),
            None => timeout(READ_FRESH_FOR, self.arm().reserve(&self.machine.item().id, write)).await.ok(),
        }
    }

    /// The record goes first, so that a report never tells what a restart would forget.
    async fn save(&mut self) -> Result<(), H::Error> {
        self.store().await?;
        if self.machine.polls_within(QUIET_WRITE) && !self.has_reported_version() {
            return Ok(());
        }
        report(self.host, &mut self.reported, self.machine.standing()).await
    }

    /// Until it hears of a version, the coordinator assumes that it is being written.
    fn has_reported_version(&self) -> bool {
        let last = self.reported.map_or(self.inherited, |last| last.version);
        last.is_some() && last == self.machine.standing().version
    }

    async fn store(&mut self) -> Result<(), H::Error> {
        let record = self.machine.record();
        let stored = fingerprint(&record);
        if stored != self.stored {
            self.host.store(&record).await?;
            self.stored = stored;
        }
        Ok(())
    }
}

async fn report<H: Host>(
    host: &mut H,
    last: &mut Option<Reported>,
    standing: &Standing,
) -> Result<(), H::Error> {
    let reported = Some(Reported::of(standing));
    if reported != *last {
        host.report(standing).await?;
        *last = reported;
    }
    Ok(())
}

async fn unless_reassigned<T>(host: &mut impl Host, work: impl Future<Output = T>) -> Option<T> {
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
async fn give_way<T>(host: &mut impl Host, check: impl Future<Output = T>) -> Option<T> {
    if host.has_assignment() {
        return None;
    }
    let mut check = pin!(check);
    match unless_reassigned(host, &mut check).await {
        None => timeout(CHECK_GRACE, check).await.ok(),
        done => done,
    }
}

fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("Lazuli has a bug: {}", text.unwrap_or("a panic without a message"))
}
