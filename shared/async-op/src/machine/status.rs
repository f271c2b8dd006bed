//! The changes that the machine makes to the item's status.

use lazuli_api::{
    Reason, Time, shorten,
    v1::{Agreement, Cause, Drift, EndedOperation, FieldChange, Operation, OperationOutcome, Phase, Verb},
};

use super::{Action, Machine};

const MAX_SHOWN_FIELDS: usize = 5;
pub(super) const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_REMEMBERED_OPERATIONS: usize = 3;

impl Machine {
    /// Starts on a new version of the inputs, and forgets what was concluded about earlier ones. The last
    /// error stays.
    pub(super) fn start_version(&mut self, now: Time) {
        self.record.failures = 0;
        (self.record.failing_since, self.record.refused_since) = (None, None);
        (self.record.repairs, self.record.recurrences, self.record.creations) = (0, 0, 0);
        self.record.repaired_fields.clear();
        self.record.leaving = None;
        self.record.raw.iter_mut().for_each(|raw| raw.writes = 0);
        self.guess_write();
        self.status.stalled = false;
        self.status.needs_emptying &= self.is_removing();
        self.status.set_agreement(Agreement::Unknown);
        if let Some(operation) = &mut self.record.operation {
            operation.superseded = true;
            self.show_operation();
        } else if now.0 < self.record.not_before {
            self.show(self.working_phase(), Reason::Throttled, "ARM has asked for a pause".into());
        } else {
            let phase = self.working_phase();
            self.show_text(phase, phase.name().to_owned(), "about to read Azure".into());
        }
        self.status.was_ready = false;
    }

    /// The phase to show while the item still has work to do.
    pub(super) fn working_phase(&self) -> Phase {
        match self.record.operation.as_ref().map(|operation| operation.verb()) {
            _ if self.is_removing() => Phase::Deleting,
            _ if self.is_rotating() => Phase::Updating,
            Some(Verb::Create) => Phase::Creating,
            Some(Verb::Update | Verb::Delete) => Phase::Updating,
            None if self.status.owned => Phase::Updating,
            None if self.item.rules.create => Phase::Creating,
            None => Phase::Pending,
        }
    }

    pub(super) fn show(&mut self, phase: Phase, reason: Reason, message: String) {
        self.show_text(phase, reason.to_string(), message);
    }

    pub(super) fn show_text(&mut self, phase: Phase, reason: String, message: String) {
        self.status.was_ready |= self.status.is_ready();
        if self.status.reason != reason {
            self.status.since = None;
        }
        self.status.set_phase(phase);
        self.status.reason = reason;
        self.status.message = shorten(message, MAX_MESSAGE_BYTES);
        self.record.awaited_user = None;
        self.status.waiting_for.clear();
        self.status.poll_interval = None;
    }

    pub(super) fn show_operation(&mut self) {
        let Some(operation) = &self.record.operation else { return };
        let (since, interval) = (operation.started_at, operation.retry_after);
        let subject = match operation.is_on_stand_in {
            true => format!("its stand-in {}", self.target().name()),
            false if self.is_rotating() && !self.is_removing() => {
                "it, while a stand-in does its work".to_owned()
            }
            false => "it".to_owned(),
        };
        let mut message = match (operation.verb(), operation.superseded) {
            (Verb::Create, false) => format!("Azure is creating {subject}"),
            (Verb::Update, false) => format!("Azure is updating {subject}"),
            (Verb::Delete, false) => format!("Azure is deleting {subject}"),
            (_, true) => "an earlier operation must end first".to_owned(),
        };
        if let Some(error) = &self.status.last_error {
            message += &format!("; the last try ended with {error}");
        }
        let phase = self.working_phase();
        self.show_text(phase, phase.name().to_owned(), message);
        self.status.waiting_for = "Azure".into();
        self.status.since = Some(since);
        self.status.poll_interval = interval;
    }

    /// Shows in the status that another operation holds the item's lock.
    pub fn queue(&mut self, now: Time) {
        if !self.status.is_ready() && self.status.phase() != Phase::Failed {
            let lock = self.item.lock();
            self.show(
                self.working_phase(),
                Reason::Busy,
                format!("another operation on {} comes first", lock.name()),
            );
            self.status.waiting_for = lock.to_string();
            self.status.since.get_or_insert(now.0);
        }
    }

    /// Shows in the status that ARM's request limits have no room for the item's write yet.
    pub fn await_budget(&mut self, _now: Time) {
        if self.status.last_error.is_none() {
            self.show(
                self.working_phase(),
                Reason::Queued,
                "waiting its turn under ARM's request limits".into(),
            );
        }
    }

    /// Makes the item ready, with the outputs that it has.
    pub(super) fn settle(&mut self, now: Time) -> Action {
        self.record.ready_at = self.status.version;
        self.is_inherited = false;
        self.conclude(self.settling, Cause { reason: String::new(), message: self.notices.clone() });
        self.await_resync(now);
        Action::Rest
    }

    /// Ends a removal.
    pub(super) fn finish(&mut self, phase: Phase, cause: Cause) -> Action {
        self.status.owned = false;
        self.status.outputs.clear();
        self.status.set_agreement(Agreement::Same);
        self.record.declared.clear();
        (self.record.raw, self.record.existed_under, self.record.vanished_at) = (None, None, None);
        (self.status.is_preexisting, self.status.was_created) = (false, false);
        self.record.stand_in_write = None;
        self.record.replaced_body.clear();
        self.status.secret_checks.clear();
        self.conclude(phase, cause);
        Action::Rest
    }

    /// Sets the final phase. Nothing is left to do, so earlier failures are forgotten.
    fn conclude(&mut self, phase: Phase, cause: Cause) {
        self.show_text(phase, cause.reason, cause.message);
        (self.status.was_ready, self.status.superseded) = (false, None);
        self.forget_failures();
        if let Some(outcome) = &mut self.status.last_operation {
            outcome.failure = None;
        }
    }

    pub(super) fn forget_failures(&mut self) {
        self.record.failures = 0;
        (self.record.failing_since, self.record.refused_since) = (None, None);
        self.status.retry_at = None;
        self.status.last_error = None;
        self.status.stalled = false;
    }

    pub(super) fn note_phase(&mut self, before: Phase, now: Time) {
        if self.status.phase() != before {
            self.status.phase_since = Some(now.0);
        }
    }

    /// Adds an ended operation to the history that `lazuli describe` shows. `error_code` is empty after a
    /// success.
    pub(super) fn remember(&mut self, operation: &Operation, error_code: &str, now: Time) {
        let operations = &mut self.status.operations;
        operations.drain(..operations.len().saturating_sub(MAX_REMEMBERED_OPERATIONS - 1));
        let (verb, started_at) = (operation.verb, operation.started_at);
        operations.push(EndedOperation {
            verb,
            started_at,
            ended_at: now.0,
            error_code: error_code.to_owned(),
            was_refused: false,
            is_on_stand_in: operation.is_on_stand_in,
        });
    }

    /// Adds a refused write to the history. It replaces the same refusal of the last try, so that retries do not
    /// push out what came before.
    pub(super) fn remember_refusal(&mut self, operation: &Operation, error_code: &str, now: Time) {
        self.status
            .operations
            .pop_if(|last| last.was_refused && last.verb == operation.verb && last.error_code == error_code);
        self.remember(operation, error_code, now);
        self.status.operations.iter_mut().rev().take(1).for_each(|last| last.was_refused = true);
    }

    pub(super) fn note_outcome(&mut self, verb: Verb, failure: Option<lazuli_api::v1::ArmFailure>) {
        // The steps of a rotation together are an update of the item.
        let verb = if self.is_rotating() && !self.is_removing() { Verb::Update } else { verb };
        self.status.last_operation = Some(OperationOutcome { verb: verb.into(), failure });
    }

    /// Records as drift that the resource has lost our mark. It may be another resource under the old name,
    /// so only `adopt` makes it ours again.
    pub(super) fn note_lost_mark(&mut self, now: Time) {
        let new = serde_json::Value::from(self.item.owner().mark(&self.item.id)).to_string();
        self.note_drift(vec![FieldChange { field: "owner mark".into(), old: "null".into(), new }], now);
    }

    /// Records somebody else's change, once. Empty `fields` mean that the resource was deleted, which counts
    /// as drift whichever version was last ready.
    pub(super) fn note_drift(&mut self, mut fields: Vec<FieldChange>, now: Time) {
        let version = self.status.version;
        if self.record.ready_at.take().is_some_and(|ready_at| fields.is_empty() || Some(ready_at) == version)
        {
            self.status.disappearances += u32::from(fields.is_empty());
            fields.truncate(MAX_SHOWN_FIELDS);
            self.status.last_drift =
                Some(Drift { time: Some(now.timestamp()), deleted: fields.is_empty(), fields });
        }
    }
}

/// Formats the first few changes as `a is 1, not 2; b is ...`.
pub(super) fn list_changes<'a>(changes: impl IntoIterator<Item = &'a FieldChange>) -> String {
    let lines =
        changes.into_iter().map(|change| format!("{} is {}, not {}", change.field, change.old, change.new));
    lines.take(MAX_SHOWN_FIELDS).collect::<Vec<_>>().join("; ")
}
