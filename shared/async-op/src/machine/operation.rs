//! One write, from the stored intent to its end.

use std::time::Duration;

use lazuli_api::{
    Reason, Time,
    v1::{Operation, Pace, Phase, PollHandle, UnseenWrite, Verb, poll_handle::Target},
};
use lazuli_arm::{ArmError, ErrorClass, Response, is_resource};
use serde_json::Value;

use super::{
    Action, Machine, Write,
    children::may_be_a_childs,
    decision::{Intent, Purpose},
    declared,
    stale_reads::{INTENT_LAG, Read},
    tags::calls_for_a_put,
};
use crate::{Found, body::State, marks};

/// How many polls in a row may fail before Lazuli gives up on the URL and reads the resource instead.
const MAX_UNREADABLE_POLLS: u32 = 6;
/// How many failures in a row are retried quickly. After that, a failed operation counts as persistent.
const MAX_QUICK_RETRIES: u32 = 3;

impl Machine {
    /// Notes the intent, which the caller stores before it sends the write.
    pub(super) fn begin(
        &mut self,
        Intent { purpose, mut write, replaces, declared, raw_digest, secret_checks }: Intent,
        now: Time,
    ) -> Action {
        // Until the outcome is known, either set of fields may be in Azure.
        self.record.declared = declared::union(std::mem::take(&mut self.record.declared), &declared);
        let stand_in = self.item.stand_in().filter(|_| matches!(purpose, Purpose::StandIn(_)));
        if let Write::Put { body, .. } = &mut write
            && !self.is_removing()
        {
            marks::stamp(
                stand_in.as_ref().unwrap_or(&self.item),
                self.declared_at,
                &self.template_revision,
                body,
            );
        }
        if stand_in.is_some() {
            self.record.stand_in_write.get_or_insert_default();
        }
        self.is_tagging = matches!(write, Write::Tags(..));
        self.note_secrets_sent(secret_checks);
        if purpose.verb() == Verb::Delete {
            self.record.existed_under = None;
        }
        self.is_inherited = false;
        self.record.ready_at = None;
        self.expected = Some(write.kind());
        self.record.operation = Some(Operation {
            verb: purpose.verb().into(),
            started_at: now.0,
            revision: replaces,
            was_owned: std::mem::replace(&mut self.status.owned, true),
            declared,
            raw_digest,
            is_on_stand_in: stand_in.is_some(),
            ..Operation::default()
        });
        // A retry shows as work only once ARM accepts it, or a refused item would flicker.
        if self.status.phase() != Phase::Failed && self.status.last_error.is_none() || self.status.is_ready()
        {
            self.show_operation();
        }
        Action::Write(write)
    }

    /// Takes back the write that was just decided, before it is stored or sent. By the time that there
    /// is room for it, Azure must be read again.
    pub fn postpone(&mut self, now: Time) {
        if let Some(operation) = self.record.operation.take() {
            self.status.owned = operation.was_owned;
            self.await_budget(now);
            self.next_pass = now;
        }
    }

    /// Picks up the stored operation after a restart or a panic. Nobody knows then whether an intent without
    /// a handle was sent, nor when a handle was last polled.
    pub(super) fn resume_operation(&mut self, now: Time) {
        let Some(operation) = &mut self.record.operation else { return };
        self.next_pass = now + milliseconds(operation.retry_after).unwrap_or_default();
        let has_no_handle = operation.handle.as_ref().is_none_or(|handle| handle.target.is_none());
        operation.unanswered |= has_no_handle;
        if operation.unanswered {
            self.inherited_intent_shows_by = Some(Time(operation.started_at) + INTENT_LAG);
        }
        if has_no_handle {
            self.lose_handle(now);
        }
    }

    pub(super) fn written(&mut self, outcome: Result<Response, ArmError>, now: Time) -> Action {
        let Some(operation) = &mut self.record.operation else { return Action::Rest };
        let verb = operation.verb();
        // The reply to a write is too early to show what Azure makes of raw values.
        let may_be_shown = verb == Verb::Create && operation.raw_digest.is_none();
        let response = match outcome {
            Ok(response) => response,
            Err(error) if verb == Verb::Delete && error.is_not_found() => return self.succeeded(None, now),
            Err(error)
                if verb == Verb::Delete && error.is_unsupported() && self.item.kind.takes_any_type() =>
            {
                (self.record.operation, self.record.cannot_be_deleted) = (None, true);
                return Action::Observe { shown: None };
            }
            Err(error) if self.is_tagging && !self.record.lacks_tags_api && calls_for_a_put(&error) => {
                self.status.owned = operation.was_owned;
                (self.record.operation, self.record.lacks_tags_api) = (None, true);
                return Action::Observe { shown: None };
            }
            // One bad child must not keep its parent, and so all its siblings, from being created.
            Err(error) if self.is_embedding && verb == Verb::Create && may_be_a_childs(&error) => {
                self.status.owned = operation.was_owned;
                (self.record.operation, self.record.embeds_nothing) = (None, true);
                return Action::Observe { shown: None };
            }
            Err(error) => return self.refused(error, now),
        };

        let body = response.body.filter(|body| body["id"].is_string());
        let is_shown = may_be_shown && body.as_ref().is_some_and(|body| is_resource(body, &self.item.id));
        let is_running = body.as_ref().is_some_and(|body| State::of(body) != State::Succeeded);
        let target = match (response.async_operation, response.location) {
            (Some(url), _) => Target::AsyncOperation(url),
            (None, Some(url)) if response.status == 202 || is_running => Target::Location(url),
            _ if response.status == 202 || is_running => Target::Resource(true),
            _ => return self.succeeded(body.filter(|_| is_shown), now),
        };
        operation.handle = Some(PollHandle { target: Some(target) });
        self.newer_location = None;
        self.unreadable_polls = 0;
        self.keep_waiting(response.retry_after, now)
    }

    fn refused(&mut self, error: ArmError, now: Time) -> Action {
        let Some(operation) = &mut self.record.operation else { return Action::Rest };
        let (verb, was_owned) = (operation.verb(), operation.was_owned);
        let (is_definite, is_unanswered) = (error.is_definite(), error.is_unanswered());
        operation.unanswered = is_unanswered;

        let operation = operation.clone();
        let failure = self.judge(error.into(), now);
        if failure.stated && failure.class != ErrorClass::Throttled {
            self.remember_refusal(&operation, &failure.error.code, now);
        }
        if failure.stated && matches!(failure.class, ErrorClass::Transient | ErrorClass::Persistent) {
            self.note_outcome(verb, Some(failure.error.clone()));
        }
        let action = self.failed(failure, now);
        if is_definite {
            self.status.owned = was_owned;
        } else {
            self.lose_handle(now);
        }
        if !is_unanswered {
            self.record.operation = None;
        }
        action
    }

    /// Whether the next poll is due before the operation has reached this age.
    pub fn polls_within(&self, age: Duration) -> bool {
        let limit = self.record.operation.as_ref().map(|operation| Time(operation.started_at) + age);
        self.is_polling() && self.due().zip(limit).is_some_and(|(due, limit)| due < limit)
    }

    pub(super) fn is_polling(&self) -> bool {
        self.poll_url().is_some()
    }

    pub(super) fn poll_url(&self) -> Option<String> {
        match self.record.operation.as_ref()?.handle.as_ref()?.target.as_ref()? {
            Target::AsyncOperation(url) => Some(url.clone()),
            Target::Location(url) => Some(self.newer_location.as_ref().unwrap_or(url).clone()),
            Target::Resource(_) => None,
        }
    }

    pub(super) fn polled(&mut self, outcome: Result<Response, ArmError>, now: Time) -> Action {
        let handle = self.record.operation.as_ref().and_then(|operation| operation.handle.as_ref());
        let is_location = handle.is_some_and(|handle| matches!(handle.target, Some(Target::Location(_))));
        let response = match outcome {
            Ok(response) => response,
            Err(error) => return self.poll_failed(error, is_location, now),
        };

        // The body's status decides. The HTTP status does not, and nor does an `error` beside it.
        let word = response.body.as_ref().and_then(|body| body["status"].as_str());
        match word.map(State::parse) {
            Some(State::Failed(word)) => self.ended_badly(ArmError::operation(&response, word), now),
            Some(State::Succeeded) if !is_location => self.succeeded(None, now),
            None | Some(State::Succeeded) if is_location && response.status != 202 => {
                self.succeeded(None, now)
            }
            None if response.status != 202 => {
                self.poll_failed(ArmError::Malformed("a status"), is_location, now)
            }
            _ => {
                self.unreadable_polls = 0;
                self.newer_location =
                    response.location.or(self.newer_location.take()).filter(|_| is_location);
                self.keep_waiting(response.retry_after, now)
            }
        }
    }

    fn poll_failed(&mut self, error: ArmError, is_location: bool, now: Time) -> Action {
        if error.class() != ErrorClass::Throttled {
            self.unreadable_polls += 1;
        }
        match error.status() {
            // The handle is dead, which says nothing about the resource.
            _ if matches!(error, ArmError::ForeignUrl) => {}
            Some(403 | 404 | 410) => {}
            // A `Location` answers as the operation itself would have.
            Some(400..500) if is_location && !matches!(error.status(), Some(401 | 408 | 429)) => {
                return self.ended_badly(error, now);
            }
            _ if self.unreadable_polls < MAX_UNREADABLE_POLLS => {
                self.note_retry_after(error.retry_after(), now);
                let asked = self.record.operation.as_ref().and_then(|operation| operation.retry_after);
                return self.keep_waiting(milliseconds(asked), now);
            }
            _ => self.note_retry_after(error.retry_after(), now),
        }
        self.lose_handle(now);
        self.rest_for(Duration::ZERO, now)
    }

    fn keep_waiting(&mut self, retry_after: Option<Duration>, now: Time) -> Action {
        let Some(operation) = &mut self.record.operation else { return Action::Rest };
        let age = now.since(Time(operation.started_at));
        // The wait is rounded up, because times are cut to whole milliseconds.
        let wait = retry_after.map_or(self.item.kind.poll_interval(operation.verb(), age), |wait| {
            wait + Duration::from_millis(1)
        });
        operation.retry_after = retry_after.and_then(|wait| i64::try_from(wait.as_millis()).ok());
        if age < self.item.kind.deadline {
            self.show_operation();
            return self.rest_for(wait, now);
        }
        if self.is_polling() {
            self.lose_handle(now);
        }
        let message = format!(
            "Azure has not ended the operation in {} minutes",
            self.item.kind.deadline.as_secs() / 60
        );
        self.show(self.working_phase(), Reason::DeadlineExceeded, message);
        self.status.stalled = true;
        self.rest_for(wait, now)
    }

    /// Gives up on polling. From here on, only reading the resource can tell how the operation goes.
    fn lose_handle(&mut self, now: Time) {
        if let Some(operation) = &mut self.record.operation {
            operation.handle = Some(PollHandle { target: Some(Target::Resource(true)) });
            self.record.unknown_write_at = Some(now.0);
            self.record.doubted_revision.clone_from(&operation.revision);
        }
    }

    /// Follows an operation that has no poll URL, by reading its resource. Returns `None` once no operation
    /// is open, so that the read can decide what is next.
    pub(super) fn follow_by_reading(&mut self, found: &Found, now: Time) -> Option<Action> {
        let operation = self.record.operation.as_ref()?;
        let (verb, age) = (operation.verb(), now.since(Time(operation.started_at)));
        // Once the operation is past its deadline, it no longer holds up a delete of this item or of its
        // parent.
        let is_in_the_way = self.is_removing() || self.pace == Pace::Hold;
        let resource =
            if operation.is_on_stand_in { found.stand_in.as_ref() } else { found.resource.as_ref() };
        if !self.can_believe(resource.map_or(Read::Absent, Read::Different), now) {
            return Some(self.keep_waiting(None, now));
        }
        match resource.map(State::of) {
            Some(State::Running(_)) if !(is_in_the_way && age >= self.item.kind.deadline) => {
                return Some(self.keep_waiting(None, now));
            }
            Some(State::Failed(word)) if !operation.unanswered => {
                return Some(self.ended_badly(ArmError::operation(&Response::default(), word), now));
            }
            Some(State::Succeeded)
                if verb == Verb::Update && !operation.unanswered && !operation.superseded =>
            {
                self.record.repairs += 1;
            }
            _ => {}
        }
        let operation = self.record.operation.take()?;
        if resource.is_some() != (verb == Verb::Delete) {
            self.note_step(&operation, now);
        }
        if resource.is_some() && !operation.is_on_stand_in {
            self.note_read_outcome(operation, now);
        }
        if self.status.last_operation.is_none() && resource.is_some() != (verb == Verb::Delete) {
            self.note_outcome(verb, None);
        }
        (self.pace == Pace::Hold).then_some(Action::Rest)
    }

    /// Takes note of an operation whose resource is there and at rest. That shows a creation to have arrived. An
    /// update counts only if Lazuli never lost sight of it, since a withheld value leaves no sign.
    fn note_read_outcome(&mut self, operation: Operation, now: Time) {
        let was_followed = self.record.unknown_write_at.is_none_or(|at| at < operation.started_at);
        let is_creation = operation.verb() == Verb::Create;
        if was_followed || is_creation {
            self.note_sent(&operation);
        }
        if was_followed && is_creation && self.item.kind.hooks.may_drop_mark {
            self.record.unseen_write = Some(UnseenWrite { ended_at: now.0, ..UnseenWrite::default() });
        }
    }

    /// Ends an operation that has succeeded. A read follows to confirm it, unless the reply was the finished
    /// resource.
    fn succeeded(&mut self, shown: Option<Value>, now: Time) -> Action {
        self.show_operation();
        let Some(operation) = self.record.operation.take() else { return Action::Rest };
        let verb = operation.verb();
        self.expected = None;
        self.remember(&operation, "", now);
        self.note_step(&operation, now);
        if !operation.is_on_stand_in {
            self.note_sent(&operation);
            self.record.unseen_write = Some(UnseenWrite {
                verb: verb.into(),
                ended_at: now.0,
                replaced_revision: operation.revision,
                shown: shown.is_some(),
            });
            self.record.declared = operation.declared;
            self.record.repairs += u32::from(verb == Verb::Update && !operation.superseded);
        }
        self.record.doubted_revision.clear();
        (self.record.failed_at, self.record.refused_since) = (None, None);
        self.note_outcome(verb, None);
        // The count of failures stays until a clean read, so that the backoff keeps growing for a
        // resource that is `Failed` after every success.
        self.status.last_error = None;
        self.status.stalled = false;
        self.next_pass = now;
        if self.pace == Pace::Hold { Action::Rest } else { Action::Observe { shown } }
    }

    fn ended_badly(&mut self, error: ArmError, now: Time) -> Action {
        let Some(operation) = self.record.operation.take() else { return Action::Rest };
        let mut failure = self.judge(error.into(), now);
        self.record.lacks_tags_api |= self.is_tagging && failure.class != ErrorClass::Contention;
        self.remember(&operation, &failure.error.code, now);
        self.record.failed_at = Some(now.0);
        self.record.embeds_nothing |= !self.embedded_children.is_empty();
        // A failed create may have left a failed resource behind, which a lagging read does not show.
        if operation.verb() == Verb::Create {
            self.record.unknown_write_at = Some(now.0);
        }
        if failure.class != ErrorClass::Contention {
            self.note_outcome(operation.verb(), Some(failure.error.clone()));
        }
        if operation.superseded {
            // The failure says nothing about the newer inputs, so they are tried at once.
            self.status.last_error = Some(failure.error);
            return self.rest_for(Duration::ZERO, now);
        }
        if failure.class == ErrorClass::Transient && self.record.failures >= MAX_QUICK_RETRIES {
            failure.class = ErrorClass::Persistent;
        }
        self.failed(failure, now)
    }
}

fn milliseconds(stored: Option<i64>) -> Option<Duration> {
    stored.and_then(|count| u64::try_from(count).ok()).map(Duration::from_millis)
}
