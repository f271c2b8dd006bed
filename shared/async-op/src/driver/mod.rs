//! Carries out what the machine decides.

mod host;
mod pass;
mod prepare;

use std::time::Duration;

use lazuli_api::{
    digest,
    v1::{OperationRecord, Standing, Version},
};
use lazuli_arm::{Arm, Caller, Permit, WriteKind};
use lazuli_runtime::now;
use tokio::time::timeout;
use tracing::Instrument;

pub use self::host::Host;
use crate::{Machine, telemetry::Observer};

/// A write, or its operation, is reported by itself once ARM has taken this long over it.
const QUIET_WRITE: Duration = Duration::from_millis(250);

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
