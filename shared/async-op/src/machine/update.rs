//! Chooses the write that updates a resource, or the reason to send none.

use lazuli_api::{
    Reason,
    v1::{Pace, Phase},
};
use lazuli_arm::ErrorClass;
use serde_json::Value;

use super::{
    MAX_REPAIRS, Machine, Observation, Write,
    apply::{changes, mismatch, unchanged},
    decision::{Decision, Purpose},
    declared,
};
use crate::{
    Declaration, Failure, Found, NotReady,
    body::State,
    fields::{ChangedBy, Difference},
};

/// The most fields whose repair is tracked. Beyond that, a new field no longer restarts the count of repairs.
const MAX_REPAIRED_FIELDS: usize = 64;

impl Machine {
    /// Chooses the smallest write that brings a resource nearer to its declaration.
    pub(super) fn write_update(
        &mut self,
        observation: &Observation,
        resource: &Value,
        declaration: &Declaration,
        differences: &[Difference],
    ) -> Decision {
        let purpose = if self.status.owned { Purpose::Update } else { Purpose::Adopt };
        let has_failed = State::of(resource) != State::Succeeded;
        // A write that sends only part of the declaration leaves the rest to be cleared by a later one.
        let partly = |write| {
            let declared = declared::union(self.record.declared.clone(), &declaration.clearable());
            Decision::write(purpose, write, Some(resource), declared)
        };
        // A stopped resource accepts no PUT, so it is started before any other change, and stopped after
        // them.
        let must_start = self.item.kind.is_stopped(resource) && differences.iter().any(Difference::is_power);
        let must_only_stop = !has_failed && matches!(differences, [only] if only.is_power());
        if let Some(power) = self.item.kind.hooks.power.filter(|_| must_start || must_only_stop) {
            return partly(Write::Act(if must_start { power.start } else { power.stop }));
        }
        if let Some(decision) = self.blocked(declaration) {
            return decision;
        }
        let mut body = declaration.merged(resource, &self.record.declared);
        if !has_failed
            && self.has_tags_api()
            && differences.iter().all(|difference| difference.is_tag)
            && let Some(write) = self.tag_write(resource, body.clone())
        {
            return partly(write);
        }
        self.leave_out_read_only(declaration, &mut body);
        if has_failed {
            self.unembed(resource, &mut body);
        }
        let write = Write::Put { body, precondition: unchanged(resource) };
        Decision::write(purpose, write, Some(resource), declaration.clearable())
            .sending(declaration, observation)
    }

    /// Decides against a write that the handler knows Azure would refuse.
    pub(super) fn blocked(&self, declaration: &Declaration) -> Option<Decision> {
        declaration.blocker().cloned().map(|blocker| self.not_ready(blocker))
    }

    pub(super) fn not_ready(&self, why: NotReady) -> Decision {
        match why {
            NotReady::Passing(message) => Decision::wait(self.working_phase(), Reason::Busy, message),
            NotReady::Lasting(reason, message) => Decision::stall(Phase::Failed, reason, message),
        }
    }

    /// Decides against a write that would be useless, or that is not allowed.
    pub(super) fn give_up(
        &mut self,
        declaration: &Declaration,
        differences: &[Difference],
        failed_state: Option<&str>,
        follows_our_write: bool,
    ) -> Option<Decision> {
        if !self.item.rules.update {
            let policy = "its managementPolicies do not allow Update";
            return Some(match failed_state {
                Some(word) => {
                    Decision::stall(Phase::Failed, Reason::Failed, format!("it is {word}, and {policy}"))
                }
                None => mismatch(Phase::Unmanaged, policy, differences),
            });
        }
        let is_fixed_field = self.item.is_fixed();
        let may_replace = self.status.owned && self.item.rules.delete && self.item.rules.create;
        let is_fixed = |it: &&Difference| match it.changed_by {
            ChangedBy::Nothing => true,
            ChangedBy::Replacement => !may_replace,
            ChangedBy::Put | ChangedBy::PowerAction => is_fixed_field(&it.change.field),
        };
        let fixed: Vec<Difference> = differences.iter().filter(is_fixed).cloned().collect();
        if !fixed.is_empty() {
            let advice = self.item.kind.hooks.advice_on_fixed_fields.map(|advice| format!("; {advice}"));
            let message =
                format!("this cannot be changed in place: {}{}", changes(&fixed), advice.unwrap_or_default());
            return Some(Decision::stall(Phase::Failed, Reason::Mismatch, message));
        }
        if let Some(word) = failed_state {
            let message = format!("the operation succeeded, yet the resource is {word}");
            let failure = Failure::new(ErrorClass::Transient, "ProvisioningFailed", message);
            return follows_our_write.then_some(Decision::Fail(failure));
        }

        for field in differences.iter().map(|difference| &difference.change.field).chain(declaration.step()) {
            if self.record.repaired_fields.len() < MAX_REPAIRED_FIELDS
                && !self.record.repaired_fields.contains(field)
            {
                self.record.repaired_fields.push(field.clone());
                self.record.repairs = 0;
                self.allow_another_raw_write();
            }
        }
        if self.has_sent_raw_values_twice() && differences.iter().all(|difference| difference.is_raw) {
            let message =
                format!("Azure has overruled it twice, so Lazuli has stopped: {}", changes(differences));
            return Some(Decision::stall(Phase::Failed, Reason::DriftPersists, message));
        }
        if self.record.recurrences > MAX_REPAIRS && differences.iter().any(|it| self.leaves_no_stamp(it)) {
            let message = format!(
                "something keeps changing it back, perhaps another installation with this one's name, so \
                 Lazuli has stopped: {}",
                changes(differences)
            );
            return Some(Decision::stall(Phase::Failed, Reason::DriftPersists, message));
        }
        (self.record.repairs >= MAX_REPAIRS).then(|| {
            let message =
                format!("something undoes each repair, so Lazuli has stopped: {}", changes(differences));
            Decision::stall(Phase::Failed, Reason::DriftPersists, message)
        })
    }

    /// Decides against a write that must wait until the stack is resumed, or until the parent can take it.
    pub(super) fn hold_back(&self, found: &Found, needed: &str) -> Option<Decision> {
        if self.pace != Pace::Run {
            return Some(Decision::stall(
                Phase::Pending,
                Reason::Paused,
                format!("the stack is paused, and {needed}"),
            ));
        }
        let id = self.item.locking_parent()?;
        let busy = |state: &str| {
            Decision::wait(self.working_phase(), Reason::Busy, format!("{} {state}", id.name()))
        };
        let decision = match found.parent.as_ref().map(State::of) {
            // A child cannot exist without its parent, so one of the two reads lags.
            None if found.resource.is_some() => busy("reads as absent"),
            Some(State::Running(word)) => busy(&format!("is {word}")),
            _ if self.is_parent_stopped(found) => {
                Decision::stall(Phase::Pending, Reason::Stopped, format!("{} is stopped", id.name()))
            }
            _ => return None,
        };
        Some(decision.on(id))
    }

    pub(super) fn is_parent_stopped(&self, found: &Found) -> bool {
        self.item
            .kind
            .locked_parent()
            .zip(found.parent.as_ref())
            .is_some_and(|(kind, parent)| kind.is_stopped(parent))
    }
}
