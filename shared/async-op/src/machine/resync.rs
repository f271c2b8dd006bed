//! When a settled item is checked for drift, and whether an entry in a list can replace a read.

use std::time::Duration;

use lazuli_api::{Creation, Listing, Mark, PowerGoal, Time, shorten, v1::Agreement};

use super::{Machine, status::MAX_MESSAGE_BYTES};
use crate::{Declaration, Description, Found, body::State, fields::Earlier};

/// For how long a parent counts as just made.
const NEW_PARENT_AGE: Duration = Duration::from_mins(2);

impl Machine {
    /// The time between two checks for drift.
    pub fn resync(&self) -> Duration {
        self.periods.resync
    }

    /// Schedules the next drift check. Each list has a fixed offset in the period, which a restart does not
    /// move. So its items share one LIST, and different lists are spread out.
    pub fn await_resync(&mut self, now: Time) {
        let period = i64::try_from(self.periods.resync.as_millis()).unwrap_or(i64::MAX).max(1);
        let list = self.item.list_key().map(|own| self.item.wide_list_key().unwrap_or(own));
        let moment = (list.unwrap_or(self.item.id.key()).0 >> 1).cast_signed() % period;
        // A check right after the read that has settled it would be wasted.
        let earliest = now.0 + period / 10;
        self.next_pass = Time(earliest + (moment - earliest).rem_euclid(period));
    }

    /// The time of the next drift check, if nothing else is due. The machine's whole state is then in its
    /// reconcile event and its record, so it can be dropped and resumed later.
    pub fn rests_until(&self) -> Option<Time> {
        self.due().filter(|_| self.is_quiet() && !self.is_operating())
    }

    /// Restores the time that [`Self::rests_until`] returned, after the machine was dropped and resumed.
    pub fn check_at(&mut self, time: Time) {
        self.next_pass = time;
    }

    /// Whether a list could stand in for the next pass.
    pub fn is_quiet(&self) -> bool {
        !self.is_hinted
            && self.is_settled()
            && self.status.agreement() == Agreement::Same
            && self.status.last_error.is_none()
    }

    /// Whether the read that follows a finished write may come from a list.
    pub fn may_read_back_from_list(&self) -> bool {
        self.item.kind.listing == Listing::DriftChecksAndReadBacks
            && !self.is_removing()
            && !self.is_operating()
    }

    /// Whether the creation's precondition may take the place of the read before it. The name is very likely free inside
    /// a parent that this stack has just made. A list cannot take that place, since ARM's lists can lag by minutes.
    pub fn may_create_unread(&self, now: Time) -> bool {
        let is_untried =
            self.status.operations.is_empty() && self.status.last_error.is_none() && !self.status.owned;
        self.item.kind.creation == Creation::Guarded
            && now < Time(self.parent_created_at) + NEW_PARENT_AGE
            && is_untried
            && !self.is_inherited
            && self.expected_write().is_some()
            && !self.is_removing()
    }

    /// Whether this resource is ours and as declared, so that no write can follow from it.
    pub fn is_content_with(&self, found: &Found, declaration: &Declaration) -> bool {
        found.resource.as_ref().is_some_and(|resource| {
            State::of(resource) == State::Succeeded
                && self.mark(found) == Mark::Ours
                && self.later_stamp(&self.item.id, resource).is_none()
                && self.record.raw.as_ref().is_none_or(|raw| raw.unechoed.is_none())
                && self.differences(declaration, resource).is_empty()
        })
    }

    /// Whether a pass over this resource would change nothing.
    pub fn is_confirmed_by(
        &self,
        found: &Found,
        declaration: &Declaration,
        description: &Description,
    ) -> bool {
        let Some(resource) = &found.resource else { return false };
        let owned = self.status.owned;
        let earlier = Earlier { declared: &[], raw: self.record.raw.as_ref(), is_lenient: !owned };
        State::of(resource) == State::Succeeded
            && (!self.item.kind.is_stopped(resource) || self.item.inputs.power_goal() != PowerGoal::Running)
            && (self.mark(found) == Mark::Ours) == owned
            && (self.item.rules.existing || self.later_stamp(&self.item.id, resource).is_none())
            && declaration.differences(resource, earlier).iter().all(|difference| difference.is_tag && !owned)
            && shorten(declaration.notices(), MAX_MESSAGE_BYTES) == self.status.message
            && description.failure.is_none()
            && description.not_ready.is_none()
            && description.outputs == self.status.outputs
    }
}
