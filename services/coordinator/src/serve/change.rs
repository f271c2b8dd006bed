//! Carries out the requests that change a stack.

use lazuli_api::{
    ErrorCode, Format, MAX_INSTALLATION_ITEMS,
    v1::{Error, EventPosition, Farewell, StackRecord},
};
use lazuli_bus::BusError;
use lazuli_runtime::{now, trace, unique_id};

use super::{
    Coordinator, Entry,
    request::{Change, Failed, Steer},
};
use crate::decide::{
    StackName, Tracked, Use,
    admit::{self, Apply},
    history,
};

impl Change {
    fn in_words(&self) -> &'static str {
        match self {
            Self::Apply(_) => "applied",
            Self::Restore { .. } => "restored",
            Self::Steer(Steer::Delete(Farewell::Delete), _) => "deletion asked for",
            Self::Steer(Steer::Delete(Farewell::Orphan), _) => "orphaned",
            Self::Steer(Steer::Delete(Farewell::Abandon), _) => "abandoned",
            Self::Steer(Steer::Reconcile, _) => "check asked for",
            Self::Steer(Steer::Pause, _) => "paused",
            Self::Steer(Steer::Resume, _) => "resumed",
        }
    }
}

impl Coordinator {
    /// `None` if there is no such stack.
    pub(super) fn find(&self, name: &StackName) -> Result<Option<&Entry>, Error> {
        match self.unreadable.get(&name.key()) {
            Some(cause) => Err(Error::new(
                ErrorCode::Unavailable,
                format!("the record of {name} cannot be read: {cause}"),
            )),
            None => Ok(self.stacks.get(name)),
        }
    }

    /// The record that a change calls for; `None` if it changes nothing.
    pub(super) fn admit(&self, name: &StackName, change: Change) -> Result<Option<StackRecord>, Error> {
        let current = self.find(name)?.map(|entry| entry.tracked.read());
        let current = current.as_deref();
        if let Change::Apply(apply) | Change::Restore { apply, .. } = &change {
            self.check_allowance(name, apply, current)?;
        }
        let record = match (change, current) {
            (Change::Apply(apply), None) => {
                Some(admit::create(*apply, &self.installation, unique_id(), now())?)
            }
            (Change::Apply(apply), Some(current)) => admit::update(current, *apply)?,
            (Change::Restore { installation, .. }, _) if installation != self.installation => {
                let message = format!(
                    "the export is of the installation {installation:?}, and this is {:?}",
                    self.installation
                );
                return Err(Error::new(ErrorCode::Conflict, message));
            }
            (Change::Restore { apply, owned, .. }, None) => {
                Some(admit::restore(*apply, &owned, &self.installation, unique_id(), now())?)
            }
            (Change::Restore { .. }, Some(_)) => None,
            (Change::Steer(..), None) => return Err(admit::not_found(name)),
            (Change::Steer(steer, request), Some(current)) => {
                admit::check_preconditions(Some(current.stack()), &request.uid, request.generation)?;
                match steer {
                    Steer::Delete(farewell) => admit::delete(current, farewell, now())?,
                    Steer::Reconcile => return Ok(Some(admit::reconcile(current))),
                    Steer::Pause => return Ok(admit::set_paused(current, true)),
                    Steer::Resume => admit::set_paused(current, false),
                }
            }
        };
        if let Some((current, record)) = current.zip(record.as_ref()) {
            admit::check_others(current, record, |id| {
                let users = self.claims.other_users(id.key(), name, Use::Lasting);
                users.into_iter().filter_map(|user| Some(self.stacks.get(user)?.tracked.read())).collect()
            })?;
        }
        Ok(record)
    }

    fn check_allowance(
        &self,
        name: &StackName,
        apply: &Apply,
        current: Option<&Tracked>,
    ) -> Result<(), Error> {
        let identities = self.identities.current();
        for item in &apply.graph.items {
            let at = |error: Error| Error { message: format!("{}: {}", item.path, error.message), ..error };
            identities.allow_item(item, &name.namespace).map_err(at)?;
        }
        if self.items + apply.graph.items.len() > MAX_INSTALLATION_ITEMS + current.map_or(0, Tracked::size) {
            let message = format!("an installation may have {MAX_INSTALLATION_ITEMS} items in all");
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(())
    }

    /// Says whether anything changed. `event` is set for a message of `lazuli.event`.
    pub(super) async fn change(
        &mut self,
        name: &StackName,
        change: Change,
        format: Format,
        event: Option<EventPosition>,
    ) -> Result<bool, Failed> {
        if event.is_some()
            && self.find(name)?.is_some_and(|entry| entry.tracked.read().record().last_event == event)
        {
            return Ok(false);
        }
        let (is_apply, what) = (matches!(change, Change::Apply(_)), change.in_words());
        // The last term may have announced the end of a deletion, and this event may follow from that.
        let is_ending = |entry: &Entry| entry.tracked.read().stack().is_deleting();
        if is_apply
            && event.is_some()
            && self.unsettled.contains_key(name)
            && self.find(name)?.is_some_and(is_ending)
        {
            self.settle_all().await?;
        }
        let Some(mut record) = self.admit(name, change)? else {
            self.confirm(name).await.map_err(unstored)?;
            return Ok(false);
        };
        history::note_request(&mut record, what, now());
        record.last_event = event.or(record.last_event);
        record.traceparent = trace::current().unwrap_or_default();
        if is_apply {
            record.protobuf = format == Format::Protobuf;
        }
        let is_timed = is_apply || record.stack.as_ref().is_some_and(|stack| stack.is_deleting());
        let (asked_at, stored) = (now(), self.store(name, record).await);
        if let Some(entry) = self.stacks.get_mut(name).filter(|_| is_timed && stored.is_ok()) {
            entry.tally.asked_at = Some(asked_at);
        }
        stored.map(|()| true).map_err(unstored)
    }
}

/// A record that is too large would be so in every term.
fn unstored(error: anyhow::Error) -> Failed {
    match error.downcast_ref() {
        Some(BusError::TooLarge { .. }) => {
            Error::new(ErrorCode::TooLarge, format!("the stack cannot be stored: {error}")).into()
        }
        _ => error.into(),
    }
}
