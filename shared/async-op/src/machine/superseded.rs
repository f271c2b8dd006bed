//! Stops an item's writes when Azure shows a later state than the store knows of.
//!
//! The store may have been restored from an old copy, or a second installation may have this one's name. A
//! stamp that is later than the item's inputs proves one or the other. Some changes leave no stamp, and look
//! like drift. Those count as a sign only on the first read after a restart, since only then can the store
//! have been swapped.

use lazuli_api::{
    ArmId, Reason, Time,
    v1::{Agreement, FieldChange, Phase, Superseded, Verb},
};
use serde_json::Value;

use super::{Machine, Observation, decision::Decision, stale_reads::READ_LAG};
use crate::{Found, fields::Difference, marks};

/// The number of resync periods within which the same drift counts as a recurrence.
const RECURRENCE_PERIODS: u32 = 3;

impl Machine {
    /// Sets whether the machine's record was stored under an earlier lease, and has yet to be confirmed by a
    /// read.
    pub fn inherit(&mut self, is_inherited: bool) {
        self.is_inherited = is_inherited;
    }

    /// Whether the record was stored under an earlier lease, and no read has confirmed it yet.
    pub fn is_inherited(&self) -> bool {
        self.is_inherited
    }

    /// The stack's group, if its stamp must be read. That is so when an inherited record calls for a write,
    /// and the resource has no stamp of its own to confirm that the store is current.
    pub fn group_to_check(&self, observation: &Observation) -> Option<ArmId> {
        let group = self.group.clone().or_else(|| self.item.id.resource_group())?;
        (group != self.item.id && self.lacks_own_stamp(observation)).then_some(group)
    }

    fn lacks_own_stamp(&self, observation: &Observation) -> bool {
        if !self.is_inherited || self.item.is_only_observed() {
            return false;
        }
        match &observation.found.resource {
            None => !self.is_removing() && self.has_existed(),
            Some(resource) => {
                marks::stamp_of(&self.item, &self.item.id, resource).is_none()
                    && self.status.owned
                    && (self.is_removing() || !self.differences_in(observation).is_empty())
            }
        }
    }

    fn has_existed(&self) -> bool {
        self.record.ready_at.is_some()
            || self.record.operation.as_ref().is_some_and(|it| it.verb() == Verb::Update)
    }

    pub(super) fn differences_in(&self, observation: &Observation) -> Vec<Difference> {
        let both = observation.declaration.as_ref().zip(observation.found.resource.as_ref());
        both.map(|(declaration, resource)| self.differences(declaration, resource)).unwrap_or_default()
    }

    /// Whether the last read found the resource ready with these inputs.
    pub(super) fn was_as_declared(&self) -> bool {
        self.record.ready_at.is_some() && self.record.ready_at == self.status.version
    }

    pub(super) fn leaves_no_stamp(&self, difference: &Difference) -> bool {
        let has_no_place = self.item.kind.is_marked_on_parent() || self.record.is_unmarked;
        (has_no_place && !difference.is_derived) || difference.is_power()
    }

    /// Counts how often the same drift has come straight back. Without that count, two installations that
    /// differ only in what leaves no stamp would repair each other's writes for ever.
    pub(super) fn count_recurrence(&mut self, drift: &[FieldChange], now: Time) {
        if !self.was_as_declared() {
            return;
        }
        let is_back = self.status.last_drift.as_ref().is_some_and(|last| {
            // A drift's time is in whole seconds.
            let until =
                last.time.map(|it| Time((it.seconds + 1) * 1000) + self.periods.resync * RECURRENCE_PERIODS);
            last.fields.first() == drift.first() && until.is_some_and(|until| now < until)
        });
        self.record.recurrences = if is_back { self.record.recurrences + 1 } else { 1 };
    }

    /// The resource's stamp, if it comes from a later request than these inputs do.
    pub(super) fn later_stamp(&self, id: &ArmId, resource: &Value) -> Option<i64> {
        marks::stamp_of(&self.item, id, resource).filter(|stamp| *stamp > self.declared_at)
    }

    /// The reason to think that the resource in Azure is newer than the one that this removal is about, if
    /// any. A later apply confirms the manifest, but not the removals that were waiting in an old copy of the
    /// store.
    pub(super) fn successor(&self, found: &Found, now: Time) -> Option<String> {
        let (item, removed_at) = (&self.item, self.item.inputs.removed_at);
        let later = |id: &ArmId, resource: &Value| {
            marks::stamp_of(item, id, resource).filter(|stamp| removed_at > 0 && *stamp > removed_at)
        };
        if !item.kind.is_marked_on_parent() {
            later(&item.id, found.resource.as_ref()?)?;
            return Some(
                "it was written after the request that removed it, so it stays, with its owner mark".into(),
            );
        }
        let (id, parent) = item.id.parent().zip(found.parent.as_ref())?;
        let noun = item.kind.locked_parent()?.noun;
        if self.is_inherited && marks::is_listed_by_another(item, &id, parent) {
            return Some(format!("its {noun} now belongs to another stack, which lists it as its own"));
        }
        let has_been_deleted = (self.record.unseen_write.as_ref())
            .is_some_and(|write| write.verb() == Verb::Delete && now >= Time(write.ended_at) + READ_LAG);
        if self.is_inherited && has_been_deleted && marks::stamp_of(item, &id, parent).is_none() {
            return Some("it was deleted, and has been made again since, so it stays".into());
        }
        let (stamp, known) = (later(&id, parent)?, &self.recent_stamps);
        (stamp > *known.first()? && !known.contains(&stamp)).then(|| {
            format!("its {noun} was written for a later request that this store does not have, so it stays")
        })
    }

    /// Records any sign in this read that Azure is ahead of the store. It runs before anything else is
    /// decided.
    pub(super) fn check_for_supersession(&mut self, observation: &Observation, now: Time) {
        if !self.item.rules.existing && self.status.superseded.is_none() {
            self.status.superseded = self.proof(observation).or_else(|| self.unproven_sign(observation, now));
        }
    }

    pub(super) fn stall_if_superseded(&mut self, found: &Found) -> Option<Decision> {
        let message = self.status.superseded.as_ref()?.message.clone();
        if found.resource.is_none() {
            self.status.outputs.clear();
        }
        self.status.set_agreement(Agreement::Different);
        Some(Decision::stall(Phase::Failed, Reason::Superseded, message))
    }

    pub(super) fn note_lifted(&mut self) {
        (self.is_inherited, self.status.stalled) = (false, false);
        let phase = self.working_phase();
        self.show_text(phase, phase.name().to_owned(), "about to read Azure".into());
    }

    fn proof(&self, observation: &Observation) -> Option<Superseded> {
        let Observation { found, group, .. } = observation;
        let parent = self
            .item
            .id
            .parent()
            .zip(found.parent.as_ref())
            .filter(|_| self.is_removing() || self.lacks_own_stamp(observation));
        let group = group.as_ref().and_then(|(id, group)| Some((id.clone(), group.as_ref()?)));
        let own = found.resource.as_ref().map(|resource| (self.item.id.clone(), resource));
        let stand_in = found.stand_in.as_ref().and_then(|body| Some((self.item.stand_in()?.id, body)));
        let (id, time, template_revision) =
            [own, stand_in, parent, group].into_iter().flatten().find_map(|(id, resource)| {
                let time = self.later_stamp(&id, resource)?;
                let revision = marks::stamped_revision(&self.item, &id, resource);
                Some((id, time, revision))
            })?;
        let message = format!(
            "{} was written for a request of {} that this store does not have: the store is an old copy, or \
             another installation has this one's name. Nothing is written until the stack is applied or resumed",
            id.name(),
            Time(time).timestamp()
        );
        Some(Superseded { time, is_proven: true, message, template_revision })
    }

    fn unproven_sign(&self, observation: &Observation, now: Time) -> Option<Superseded> {
        if !self.is_inherited || self.is_removing() || self.item.is_only_observed() {
            return None;
        }
        let is_group_gone = observation.found.resource.is_none()
            && if self.item.id.is_group() {
                self.has_existed()
            } else {
                matches!(observation.group, Some((_, None)))
            };
        let evidence = if is_group_gone {
            "the stack's resource group has gone"
        } else if observation.found.resource.is_none()
            && self.has_existed()
            && self.item.inputs.asks_for_ranges()
        {
            "it has gone, and another network may have been given its range,"
        } else if self.was_as_declared()
            && self.status.owned
            && self.item.rules.update
            && self.differences_in(observation).iter().any(|it| self.leaves_no_stamp(it))
        {
            "it has changed"
        } else {
            return None;
        };
        let message = format!(
            "{evidence} while Lazuli was not watching. If the store is an old copy, that may have been asked \
             for, so nothing is written until the stack is applied or resumed"
        );
        Some(Superseded {
            time: now.0.max(self.confirmed_at.saturating_add(1)),
            is_proven: false,
            message,
            ..Superseded::default()
        })
    }
}
