//! Decides from a read what an item that should exist needs.

use lazuli_api::{
    Creation, Grant, Mark, PowerGoal, Reason, Time, WhenForeign,
    v1::{Agreement, Pace, ParentOwner, Phase},
};
use lazuli_arm::{ErrorClass, Precondition};
use serde_json::Value;

use super::{
    Machine, Observation, Write,
    decision::{Decision, Purpose},
    stale_reads::Read,
    status::list_changes,
};
use crate::{
    Declaration, Description, Found,
    body::{State, etag},
    fields::{ChangedBy, Difference, Earlier},
    marks::{self, Memory},
};

pub(super) const NOT_SHOWN_YET: &str = "written, but Azure does not show it yet";

impl Machine {
    /// Decides what the item needs.
    pub(super) fn apply(
        &mut self,
        observation: &Observation,
        declaration: &Declaration,
        now: Time,
    ) -> Decision {
        let found = &observation.found;
        if let Some(decision) = self.await_stand_in(found, now) {
            return decision;
        }
        let Some(resource) = &found.resource else { return self.absent(observation, declaration, now) };
        self.note_unmarked(found, declaration);
        let (mark, was_owned) = (self.mark(found), self.status.owned);
        self.note_embedded(observation, &mark);
        if was_owned && mark != Mark::Ours && !self.item.rules.existing {
            self.note_lost_mark(now);
        }
        let adopts = self.item.rules.adopt && mark == Mark::None && self.item.inputs.is_granted();
        let came_with_parent = !adopts && self.comes_with_parent(&mark);
        self.status.owned = mark == Mark::Ours || came_with_parent;
        let is_older = self.status.is_preexisting || came_with_parent || self.may_be_a_namesake();
        self.status.is_preexisting = is_older && self.status.owned && !self.item.rules.adopt;
        self.status.was_created |=
            came_with_parent && self.item.inputs.parent_owner() == ParentOwner::Created;
        if (self.status.owned || adopts) && !was_owned {
            self.doubt_secrets();
        }
        if self.status.owned || adopts {
            self.update(observation, resource, declaration, now)
        } else if self.may_use_foreign() || self.item.is_only_observed() {
            match self.foreign_owner(found).filter(|_| !self.status.is_ready()) {
                Some(owner) => self.forbid("it", &owner),
                None => self.watch(resource, declaration, now),
            }
        } else {
            self.status.set_agreement(Agreement::Different);
            self.status.outputs.clear();
            Decision::stall(Phase::Failed, Reason::NotOwned, self.whose(&mark))
        }
    }

    fn may_use_foreign(&self) -> bool {
        self.item.kind.when_foreign == WhenForeign::Use
    }

    pub(super) fn mark(&self, found: &Found) -> Mark {
        let memory = match (self.status.owned, self.record.was_reset) {
            (true, _) => Memory::Ours,
            (false, true) => Memory::Lost,
            (false, false) if self.may_be_embedded() => Memory::MayBeEmbedded,
            (false, false) => Memory::NotOurs,
        };
        match marks::read(&self.item, found, memory) {
            _ if self.item.rules.existing => Mark::None,
            Mark::None if self.record.is_unmarked && self.status.owned => Mark::Ours,
            mark => mark,
        }
    }

    pub(super) fn whose(&self, mark: &Mark) -> String {
        match (mark, self.item.inputs.grant()) {
            (Mark::Other(owner), _) => format!("it belongs to {owner}"),
            (_, Grant::HeldBy(owner)) => format!("it belongs to {owner}"),
            (_, Grant::Ours) if self.record.is_unmarked => {
                "it exists, and is neither this stack's making nor inside a resource of this stack's"
                    .to_owned()
            }
            (_, Grant::Ours) => "it exists without this stack's owner mark".to_owned(),
        }
    }

    /// Decides for a resource that reads as absent.
    fn absent(&mut self, observation: &Observation, declaration: &Declaration, now: Time) -> Decision {
        self.status.set_agreement(Agreement::Different);
        if !self.can_believe(Read::Absent, now) {
            return Decision::wait(Phase::Creating, Reason::Creating, NOT_SHOWN_YET);
        }
        self.record.unseen_write = None;
        if self.record.is_unmarked && self.status.owned {
            self.count_recurrence(&[], now);
        }
        if self.status.owned || observation.equivalent.is_none() {
            self.note_drift(Vec::new(), now);
        }
        self.status.owned = self.is_rotating() || (self.status.owned && self.may_yet_be_written(now));
        if let Some(equivalent) = &observation.equivalent {
            return self.watch(equivalent, declaration, now);
        }
        self.status.outputs.clear();
        self.status.is_preexisting = false;

        let is_granted = self.item.inputs.is_granted();
        if self.item.rules.existing || (!is_granted && self.may_use_foreign()) {
            return Decision::wait(Phase::Pending, Reason::WaitingForResource, "it does not exist yet")
                .on(self.item.id.clone());
        }
        if !is_granted {
            return Decision::stall(Phase::Failed, Reason::NotOwned, self.whose(&Mark::None));
        }
        if !self.item.rules.create {
            let message = "it does not exist, and its managementPolicies do not allow Create";
            return Decision::stall(Phase::Pending, Reason::WaitingForResource, message);
        }
        let obstacle = self
            .stall_if_vanished()
            .or_else(|| self.stall_if_deleted_again())
            .or_else(|| self.stall_if_secret_is_unknown(declaration))
            .or_else(|| refuse_clash(declaration))
            .or_else(|| self.hold_back(&observation.found, "it does not exist"));
        if let Some(decision) = obstacle.or_else(|| self.blocked(declaration)) {
            return decision;
        }
        // What was known of an earlier resource of this name says nothing of the new one.
        (self.record.raw, self.record.is_unmarked) =
            (None, !declaration.has_tags() && self.item.kind.may_lack_tags());
        let precondition = match self.item.kind.creation {
            Creation::Guarded | Creation::Visible | Creation::Hidden => Precondition::Absent,
            Creation::Unconditional => Precondition::None,
        };
        let mut body = self.body_to_create(&observation.found, declaration);
        self.embed(observation, &mut body);
        let write = Write::Put { body, precondition };
        Decision::write(Purpose::Create, write, None, declaration.clearable())
            .sending(declaration, observation)
    }

    /// Decides for a resource that is somebody else's, and that the stack only uses.
    fn watch(&mut self, resource: &Value, declaration: &Declaration, now: Time) -> Decision {
        let mut differences = declaration.differences(resource, Earlier::UNWRITTEN);
        differences.retain(|difference| !difference.is_tag && !difference.is_derived);
        self.note_differences(&differences, now);
        match State::of(resource) {
            State::Failed(word) => {
                let message = format!("it is {word} in Azure, and not this stack's to mend");
                Decision::stall(Phase::Failed, Reason::Failed, message)
            }
            // A shared resource is `Updating` whenever anybody adds to it, so its ready users stay ready.
            State::Running(word)
                if !(self.status.is_ready() && word == "Updating" && self.may_use_foreign()) =>
            {
                Decision::wait(Phase::Pending, Reason::Busy, format!("it is {word} in Azure"))
            }
            _ if self.item.kind.is_stopped(resource) => {
                Decision::stall(Phase::Pending, Reason::Stopped, "it is stopped")
            }
            _ if differences.is_empty() => {
                Decision::Describe { resource: resource.clone(), phase: Phase::Unmanaged, adopts: false }
            }
            _ => mismatch(Phase::Unmanaged, "it is not this stack's to change", &differences),
        }
    }

    /// Decides for a resource that is ours, or that is to be adopted.
    fn update(
        &mut self,
        observation: &Observation,
        resource: &Value,
        declaration: &Declaration,
        now: Time,
    ) -> Decision {
        let mut differences = self.differences(declaration, resource);
        // The marks that a parent holds for its children are our own bookkeeping, so they are not a mismatch
        // where we may not update it.
        differences.retain(|difference| self.item.rules.update || !difference.is_mark());
        let failed_state = match State::of(resource) {
            State::Running(word) => {
                let phase = if word == "Creating" { Phase::Creating } else { Phase::Updating };
                return Decision::wait(phase, Reason::Busy, format!("it is {word} in Azure"));
            }
            State::Failed(word) => Some(word),
            State::Succeeded => None,
        };
        let is_expected = differences.is_empty() && !self.may_precede_echo(resource);
        let read = if is_expected { Read::AsExpected(resource) } else { Read::Different(resource) };
        if !self.can_believe(read, now) {
            return Decision::wait(Phase::Updating, Reason::Updating, NOT_SHOWN_YET);
        }
        // An earlier read may be from before our own deletion, which must not pass for somebody else's.
        self.note_existence();
        let follows_our_write = self.record.unseen_write.take_if(|_| !observation.shown).is_some();
        self.remember_echoes(declaration, resource);
        self.note_differences(&differences, now);
        if failed_state.is_some() {
            self.status.set_agreement(Agreement::Different);
        }

        let (is_stopped, is_at_rest) =
            (self.item.kind.is_stopped(resource), differences.is_empty() && failed_state.is_none());
        let must_start = is_stopped && differences.iter().any(Difference::is_power);
        let is_stopped_as_declared = is_at_rest && self.item.inputs.power_goal() != PowerGoal::Running;
        if is_stopped && !must_start && !is_stopped_as_declared {
            let pending =
                if differences.is_empty() { String::new() } else { format!("; {}", changes(&differences)) };
            let message = format!("it is stopped, so Lazuli only reads it{pending}");
            return Decision::stall(Phase::Pending, Reason::Stopped, message);
        }

        if let Some(decision) = self.rotate(&observation.found, declaration, &differences) {
            return decision;
        }
        let adopts = !self.status.owned;
        if is_at_rest && (!adopts || self.pace == Pace::Run) {
            // A child whose parent holds its mark is adopted here, since it has no tag to write.
            self.status.owned = true;
            self.record.declared = declaration.clearable();
            (self.record.repairs, self.record.creations) = (0, 0);
            self.record.repaired_fields.clear();
            self.record.replaced_body.clear();
            self.record.raw.iter_mut().for_each(|raw| raw.writes = 0);
            return Decision::Describe { resource: resource.clone(), phase: Phase::Ready, adopts };
        }
        let needed =
            failed_state.map_or_else(|| changes(&differences), |word| format!("it is {word} in Azure"));
        if let Some(decision) = self
            .stall_if_secret_is_unknown(declaration)
            .or_else(|| refuse_clash(declaration))
            .or_else(|| self.give_up(declaration, &differences, failed_state, follows_our_write))
            .or_else(|| self.hold_back(&observation.found, &needed))
        {
            return decision;
        }
        if differences.iter().any(|it| it.changed_by == ChangedBy::Replacement) {
            let write = Write::Delete { precondition: unchanged(resource) };
            self.record.replaced_body = resource.to_string();
            return Decision::write(Purpose::Replace, write, Some(resource), self.record.declared.clone());
        }
        self.write_update(observation, resource, declaration, &differences)
    }

    /// Decides from the outputs of a resource that is as declared.
    pub(super) fn described(&mut self, description: Description) -> Decision {
        if let Some(failure) = description.failure {
            self.status.outputs.extend(description.outputs);
            let is_news = !self.status.is_ready() || failure.class != ErrorClass::Throttled;
            return if is_news { Decision::Fail(failure) } else { Decision::FailToRead(failure) };
        }
        self.status.outputs = description.outputs;
        description.not_ready.map_or(Decision::Settle, |why| self.not_ready(why))
    }

    fn note_differences(&mut self, differences: &[Difference], now: Time) {
        self.status.set_agreement(if differences.is_empty() {
            Agreement::Same
        } else {
            Agreement::Different
        });
        let drift: Vec<_> = differences.iter().filter(|d| !d.is_mark()).map(|d| d.change.clone()).collect();
        if !drift.is_empty() {
            if differences.iter().any(|it| self.leaves_no_stamp(it)) {
                self.count_recurrence(&drift, now);
            }
            self.note_drift(drift, now);
        }
    }
}

fn refuse_clash(declaration: &Declaration) -> Option<Decision> {
    let message =
        format!("{} sets what a field of the manifest sets; use that field instead", declaration.clash()?);
    Some(Decision::stall(Phase::Failed, Reason::Mismatch, message))
}

pub(super) fn mismatch(phase: Phase, why: &str, differences: &[Difference]) -> Decision {
    Decision::stall(phase, Reason::Mismatch, format!("{why}: {}", changes(differences)))
}

pub(super) fn changes(differences: &[Difference]) -> String {
    list_changes(differences.iter().map(|difference| &difference.change))
}

/// The precondition that the resource is still as it was read, where ARM offers one.
pub(super) fn unchanged(resource: &Value) -> Precondition {
    match etag(resource) {
        "" => Precondition::None,
        etag => Precondition::Etag(etag.to_owned()),
    }
}
