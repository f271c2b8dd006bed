//! What the machine decides from a read, and how each decision is carried out.

use std::time::Duration;

use lazuli_api::{
    ArmId, Reason, Time, poll_interval,
    v1::{Cause, Phase, Verb},
};
use serde_json::Value;

use super::{Action, Machine, Observation, Write};
use crate::{Declaration, Failure, body::revision};

/// The shortest time between reads while the item waits for something that only a person can mend.
const MIN_STALLED_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) enum Decision {
    Write(Intent),
    /// The resource is as declared, so its outputs are next.
    Describe {
        resource: Value,
        phase: Phase,
        adopts: bool,
    },
    /// The outputs are known, so the item is ready.
    Settle,
    /// The container may go only if it is empty.
    Inspect(Value),
    /// Something is in the way that will pass by itself.
    Wait(Obstacle),
    /// A container waits for this resource to stop using it.
    WaitForUser(ArmId),
    /// A container waits this long for ARM's lists to catch up with the request that removes it, and shows this message.
    WaitForLists(Duration, String),
    /// Something is in the way that only a person can change.
    Stall(Obstacle),
    /// The resource cannot be brought to where it should be.
    Fail(Failure),
    /// Azure could not be read, which says nothing of the resource.
    FailToRead(Failure),
    /// The removal ends, because the resource is gone.
    Gone,
    /// The removal ends by giving up a resource of ours without a write.
    Release(Cause),
    /// The removal ends at a resource that is not ours to touch.
    Leave(Cause),
    /// The code that follows an operation of ours has already chosen the next action.
    Continue(Action),
}

/// A write that has been decided on.
#[derive(Debug)]
pub(super) struct Intent {
    pub purpose: Purpose,
    pub write: Write,
    /// The revision of the resource that it replaces, which is empty for a creation.
    pub replaces: String,
    /// The paths in the body that will be ours to clear once it has succeeded.
    pub declared: Vec<String>,
    /// A hash of the raw values that it sends.
    pub raw_digest: Option<u64>,
    /// The check values of the generated secrets that it sends.
    pub secret_checks: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Create,
    Update,
    /// The write puts our mark on a resource that has none.
    Adopt,
    Delete,
    /// The write deletes the resource, so that it can be created as it is declared.
    Replace,
    /// The write takes our mark off a resource that stays.
    Release,
    /// The write is to the stand-in, which does the resource's work while that is replaced.
    StandIn(Verb),
}

/// What keeps an item from being ready or gone.
#[derive(Debug)]
pub(super) struct Obstacle {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
    /// The resource that must change, if the status should name one.
    pub subject: Option<ArmId>,
}

impl Purpose {
    pub fn verb(self) -> Verb {
        match self {
            Self::Create => Verb::Create,
            Self::Update | Self::Adopt | Self::Release => Verb::Update,
            Self::Delete | Self::Replace => Verb::Delete,
            Self::StandIn(verb) => verb,
        }
    }
}

impl Decision {
    pub fn write(purpose: Purpose, write: Write, replaces: Option<&Value>, declared: Vec<String>) -> Self {
        let replaces = replaces.map(revision).unwrap_or_default();
        Self::Write(Intent {
            purpose,
            write,
            replaces,
            declared,
            raw_digest: None,
            secret_checks: Vec::new(),
        })
    }

    /// Notes that a write carries the declaration's raw values and secrets.
    pub fn sending(mut self, declaration: &Declaration, observation: &Observation) -> Self {
        if let Self::Write(intent) = &mut self {
            intent.raw_digest = declaration.raw_digest();
            intent.secret_checks.clone_from(&observation.secret_checks);
        }
        self
    }

    pub fn wait(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self::Wait(Obstacle { phase, reason, message: message.into(), subject: None })
    }

    pub fn stall(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self::Stall(Obstacle { phase, reason, message: message.into(), subject: None })
    }

    /// Names the resource that a wait or a stall is about.
    pub fn on(mut self, id: ArmId) -> Self {
        if let Self::Wait(obstacle) | Self::Stall(obstacle) = &mut self {
            obstacle.subject = Some(id);
        }
        self
    }
}

impl Machine {
    /// Puts a decision into the record and the status, and gives the driver's next action.
    pub(super) fn carry_out(&mut self, decision: Decision, now: Time) -> Action {
        match decision {
            Decision::Write(intent) => self.begin(intent, now),
            Decision::Describe { resource, phase, .. } => {
                self.settling = phase;
                Action::Describe(resource)
            }
            Decision::Settle => self.settle(now),
            Decision::Inspect(resource) => Action::Inspect(resource),
            Decision::Wait(obstacle) => self.wait(obstacle, now),
            Decision::WaitForUser(user) => {
                self.status.since = self.used_since(&user);
                let waiting =
                    Decision::wait(Phase::Deleting, Reason::Busy, format!("it is in use by {user}"));
                let action = self.carry_out(waiting, now);
                self.record.awaited_user = Some(user.key().0);
                action
            }
            Decision::WaitForLists(wait, message) => {
                self.show(Phase::Deleting, Reason::Deleting, message);
                self.status.waiting_for = "Azure".into();
                self.rest_for(wait, now)
            }
            Decision::Stall(obstacle) => self.stall(obstacle, now),
            Decision::Fail(failure) => self.failed(failure, now),
            Decision::FailToRead(failure) => self.read_failed(failure, now),
            Decision::Gone => self.finish(Phase::Gone, Cause::default()),
            Decision::Release(cause) | Decision::Leave(cause) => self.finish(Phase::Left, cause),
            Decision::Continue(action) => action,
        }
    }

    /// When the item began to wait for this user of its resource, if that is what it waits for.
    pub(super) fn used_since(&self, user: &ArmId) -> Option<i64> {
        self.status.since.filter(|_| self.record.awaited_user == Some(user.key().0))
    }

    /// Shows the obstacle, and reads again as often as it would poll. A wait that outlasts the kind's
    /// deadline counts as stalled.
    fn wait(&mut self, Obstacle { phase, reason, message, subject }: Obstacle, now: Time) -> Action {
        self.show(phase, reason, message);
        self.status.waiting_for = subject.map_or("Azure".into(), |id| id.to_string());
        let age = now.since(Time(*self.status.since.get_or_insert(now.0)));
        self.status.stalled = age >= self.item.kind.deadline;
        self.rest_for(poll_interval(age), now)
    }

    /// Shows the obstacle, and reads again at growing intervals, up to the resync period.
    fn stall(&mut self, Obstacle { phase, reason, message, subject }: Obstacle, now: Time) -> Action {
        self.show(phase, reason, message);
        self.status.waiting_for = subject.map(|id| id.to_string()).unwrap_or_default();
        let age = now.since(Time(*self.status.since.get_or_insert(now.0)));
        self.status.stalled = reason != Reason::Paused;
        self.status.poll_interval = i64::try_from(self.periods.resync.as_millis()).ok();
        self.rest_for(age.max(MIN_STALLED_WAIT).min(self.periods.resync), now)
    }
}
