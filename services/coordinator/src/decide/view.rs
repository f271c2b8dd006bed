//! One item as users see it.

use std::time::Duration;

use lazuli_api::{
    ArmId, Kind, Reason, Service, Time, poll_interval,
    v1::{ItemStatus, Phase, ResourceStatus, Verb},
};

use super::{StackName, ranges::Withheld, wall::Crossing};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Progress<'a> {
    /// The item waits for something, so its current inputs have not been sent.
    Blocked(Wait<'a>),
    /// The item's service has sent no status for its current inputs.
    Unanswered,
    Answered(&'a ItemStatus),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait<'a> {
    /// The item waits for the item at this path to be ready.
    For(&'a str),
    /// The item waits for the removal of the item at this path to end.
    Gone(&'a str),
    /// The deletion of the item at this path is to take the item along.
    Along(&'a str),
    /// The item waits for another stack to finish removing what it has in or on this resource.
    Stack(&'a StackName),
    Paused,
    /// The item waits for the stack to be applied or resumed. The text says why.
    Superseded(&'a str),
    /// The item waits for another namespace to share a resource that it names.
    Forbidden(Crossing<'a>),
    /// An output has given the item the id of a resource that this stack owns, and does not share with it.
    ClosedOutput(&'a StackName),
    /// The item at this path is ready, and has no output of this name.
    MissingOutput(&'a str, &'a str),
    /// The item's reconcile event would take this many bytes, which NATS cannot carry. It waits for a smaller
    /// manifest.
    TooLarge(usize),
    /// The network may not use the range that its pool has given it.
    Range(&'a Withheld),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct View<'a> {
    pub path: &'a str,
    pub id: &'a ArmId,
    pub kind: Kind,
    pub progress: Progress<'a>,
    pub is_removal: bool,
    /// Whether the manifest says that somebody else provides it.
    pub is_existing: bool,
    /// The item's newest status, which may be for earlier inputs.
    pub last_status: Option<&'a ItemStatus>,
}

impl<'a> Progress<'a> {
    pub fn status(self) -> Option<&'a ItemStatus> {
        if let Self::Answered(status) = self { Some(status) } else { None }
    }

    pub fn is_ready(self) -> bool {
        self.status().is_some_and(ItemStatus::is_ready)
    }

    /// Whether the coordinator holds the item back until a person acts.
    pub fn is_refused(self) -> bool {
        matches!(
            self,
            Self::Blocked(
                Wait::Superseded(_)
                    | Wait::Forbidden(_)
                    | Wait::ClosedOutput(_)
                    | Wait::MissingOutput(..)
                    | Wait::TooLarge(_)
                    | Wait::Range(Withheld::Taken(_) | Withheld::Unlisted(_))
            )
        )
    }

    pub fn is_finished(self) -> bool {
        self.status().is_some_and(ItemStatus::is_finished)
    }
}

impl View<'_> {
    /// Builds the item's entry in the stack's status. `down` lists the services that have no live replica.
    pub fn resource_status(&self, down: &[Service], now: Time) -> ResourceStatus {
        let mut shown = ResourceStatus {
            path: self.path.to_owned(),
            id: self.id.to_string(),
            phase: if self.is_removal { Phase::Deleting } else { Phase::Pending }.name().to_owned(),
            outputs: self.last_status.map(|status| status.outputs.clone()).unwrap_or_default(),
            last_error: self.last_status.and_then(|status| status.last_error.clone()),
            last_drift: self.last_status.and_then(|status| status.last_drift.clone()),
            ..ResourceStatus::default()
        };
        let program = self.kind.service.program();
        let mut waits = |reason: Reason, subject: Option<&str>, message: String| {
            (shown.reason, shown.waiting_for, shown.message) =
                (reason.to_string(), subject.map(Into::into), message);
        };
        let is_down = down.contains(&self.kind.service) && !self.progress.is_ready();
        match self.progress {
            Progress::Blocked(Wait::For(path)) => {
                waits(Reason::WaitingForDependency, Some(path), format!("waiting for {path} to be ready"));
            }
            Progress::Blocked(Wait::Along(path)) => {
                waits(Reason::WaitingForDependency, Some(path), format!("it goes with {path}"));
            }
            Progress::Blocked(Wait::Gone(path)) => {
                waits(Reason::WaitingForDependency, Some(path), format!("waiting for {path} to go"));
            }
            Progress::Blocked(Wait::Stack(stack)) => {
                let message = format!("waiting for the stack {stack} to remove what it has here");
                waits(Reason::WaitingForDependency, Some(&stack.to_string()), message);
            }
            Progress::Blocked(Wait::Paused) => waits(Reason::Paused, None, "the stack is paused".into()),
            Progress::Blocked(Wait::Superseded(message)) => waits(Reason::Superseded, None, message.into()),
            Progress::Blocked(Wait::Forbidden(crossing)) => {
                waits(Reason::Forbidden, Some(&crossing.holder.to_string()), crossing.message())
            }
            Progress::Blocked(Wait::ClosedOutput(holder)) => {
                let message = format!(
                    "an output names a resource of the stack {holder}; ask its owner to add this namespace to shareWith"
                );
                waits(Reason::Forbidden, Some(&holder.to_string()), message);
            }
            Progress::Blocked(Wait::MissingOutput(path, output)) => {
                waits(
                    Reason::MissingOutput,
                    Some(path),
                    format!("{path} is ready, but Azure shows no {output} for it"),
                );
            }
            Progress::Blocked(Wait::TooLarge(bytes)) => {
                waits(
                    Reason::TooLarge,
                    None,
                    format!(
                        "its inputs take {bytes} bytes, which is more than NATS carries; declare less on it"
                    ),
                );
            }
            Progress::Blocked(Wait::Range(Withheld::Taken(message))) => {
                waits(Reason::RangeTaken, None, message.clone())
            }
            Progress::Blocked(Wait::Range(Withheld::Unlisted(cause))) => {
                let message = format!(
                    "the networks of its subscription cannot be listed, and one may have its range: {cause}"
                );
                waits(Reason::Failed, None, message);
            }
            _ if is_down => {
                waits(Reason::ServiceUnavailable, Some(program), format!("{program} is not running"))
            }
            Progress::Blocked(Wait::Range(Withheld::Unchecked)) => {
                let message = "waiting for Azure's lists to show that no other network has its range";
                waits(Reason::WaitingForService, Some(program), message.into());
            }
            Progress::Unanswered => {
                waits(Reason::WaitingForService, Some(program), format!("waiting for {program}"))
            }
            Progress::Answered(status) => {
                shown.reason.clone_from(&status.reason);
                shown.message.clone_from(&status.message);
                shown.waiting_for = Some(status.waiting_for.clone()).filter(|subject| !subject.is_empty());
                shown.next_try_time = next_try(self.kind, status, now).map(Time::timestamp);
            }
        }
        if self.progress.is_refused() {
            shown.phase = Phase::Failed.name().to_owned();
        }
        if let Some(status) = self.progress.status() {
            shown.phase = status.phase().name().to_owned();
            shown.phase_time = status.phase_since.map(|since| Time(since).timestamp());
            shown.operation_start_time = status.since.map(|since| Time(since).timestamp());
        }
        shown
    }
}

/// Returns the time of the item's next retry or poll. A service sends no status event for each poll, so for a
/// poll this is the latest possible time.
fn next_try(kind: Kind, status: &ItemStatus, now: Time) -> Option<Time> {
    let asked = status.poll_interval.map(|millis| Duration::from_millis(millis.unsigned_abs()));
    let verb = match status.phase() {
        Phase::Creating => Verb::Create,
        Phase::Deleting => Verb::Delete,
        _ => Verb::Update,
    };
    let usual = |age| kind.poll_interval(verb, age).max(poll_interval(age));
    let poll = status.since.map(|since| now + asked.unwrap_or_else(|| usual(now.since(Time(since)))));
    status.retry_at.map(Time).or(poll)
}
