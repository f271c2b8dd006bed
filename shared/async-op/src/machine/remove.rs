//! Deciding from a read what an item that is being removed needs.

use lazuli_api::{
    ArmId, Kind, Mark, Reason, Time,
    v1::{Agreement, Cause, Goal, Phase, Verb},
};
use serde_json::Value;

use super::{Action, DOUBT, MAX_REPAIRS, Machine, Write, apply::unchanged};
use crate::{Found, fields::writable, marks, resource::State};

const MAX_NAMED_CONTENTS: usize = 3;

impl Machine {
    pub(super) fn remove(&mut self, found: Found, now: Time) -> Action {
        self.standing.set_agreement(Agreement::Different);
        let Some(resource) = &found.resource else { return self.confirm_absence(now) };
        if let State::Running(word) = State::of(resource)
            && (self.standing.owned || self.mark(&found) == Mark::Ours)
            && !self.standing.stalled
        {
            return self.wait(Phase::Deleting, Reason::Busy, format!("it is {word} in Azure"), now);
        }
        let mark = self.mark(&found);
        self.standing.owned = mark == Mark::Ours;
        if !self.standing.owned {
            return match self.record.leaving.take() {
                Some(cause) => self.finish(Phase::Left, cause.reason, cause.message),
                None => self.leave(Reason::NotOwned, self.whose(&mark)),
            };
        }
        let awaits_change = self.record.leaving.is_some();
        if self.may_be_stale(resource, awaits_change, now) {
            return self.wait(
                Phase::Deleting,
                Reason::Deleting,
                "written, but Azure does not show it yet".into(),
                now,
            );
        }
        self.record.unseen_write = None;
        if let Some(action) = self.hold_back(&found, "it is to be removed", now) {
            return action;
        }

        // Both must agree, so that one wrong field cannot delete.
        if self.item.inputs.goal() != Goal::Delete || !self.item.rules.delete {
            self.release(self.item.inputs.release_cause.clone().unwrap_or_default(), resource, now)
        } else if self.item.kind.is_container() {
            Action::Inspect(resource.clone())
        } else {
            self.inspected(&[], resource, now)
        }
    }

    /// All of ours that was inside has gone by now, so whatever is left is somebody else's, or was
    /// meant to stay.
    pub(super) fn inspected(&mut self, contents: &[ArmId], resource: &Value, now: Time) -> Action {
        if contents.is_empty() {
            self.record.leaving = None;
            return self.begin(
                Verb::Delete,
                Write::Delete { precondition: unchanged(resource) },
                Vec::new(),
                now,
            );
        }
        // A cluster's nodes may be listed in their subnet for a while after it has gone, and cannot
        // be read to find out.
        let is_unconfirmed =
            self.item.kind == Kind::Subnet && contents.iter().all(|id| Kind::of(id).is_none());
        let message = format!("it is in use by {}", contents[0]);
        let waited = self
            .standing
            .since
            .filter(|_| self.standing.message == message)
            .map(|since| now.since(Time(since)));
        if is_unconfirmed && waited.is_none_or(|waited| waited < DOUBT) {
            self.standing.since = self.standing.since.filter(|_| waited.is_some());
            return self.wait(Phase::Deleting, Reason::Busy, message, now);
        }
        let named: Vec<&str> = contents.iter().take(MAX_NAMED_CONTENTS).map(ArmId::as_str).collect();
        let more = if contents.len() > named.len() { " and more" } else { "" };
        let message = format!("it holds what this stack may not delete: {}{more}", named.join(", "));
        self.release(Cause { reason: Reason::NotEmpty.to_string(), message }, resource, now)
    }

    fn release(&mut self, cause: Cause, resource: &Value, now: Time) -> Action {
        if marks::tags_path(self.item.kind).is_none() {
            return self.finish(Phase::Left, cause.reason, cause.message);
        }
        if self.record.repairs >= MAX_REPAIRS {
            return self.finish(
                Phase::Left,
                cause.reason,
                format!("{}; its owner mark keeps coming back", cause.message),
            );
        }
        self.record.leaving = Some(cause);
        let mut body = writable(resource);
        marks::remove(self.item.kind, &mut body);
        self.begin(Verb::Update, Write::Put { body, precondition: unchanged(resource) }, Vec::new(), now)
    }

    /// A recent write may yet appear, and ending the deletion now would leak it.
    fn confirm_absence(&mut self, now: Time) -> Action {
        let unseen = self.record.unseen_write.as_ref().filter(|write| write.verb() == Verb::Create);
        if self.is_in_doubt(now) || unseen.is_some_and(|write| now < Time(write.ended_at) + DOUBT) {
            let message = "it reads as absent, but a recent write may still take effect";
            return self.wait(Phase::Deleting, Reason::Deleting, message.into(), now);
        }
        self.finish(Phase::Gone, String::new(), String::new())
    }
}
