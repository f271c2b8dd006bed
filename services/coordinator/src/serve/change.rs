//! Carries out the requests that change a stack.

use lazuli_api::{
    ErrorCode, Format, StatusFilter, Time,
    v1::{DeletionMode, Error, EventPosition, Stack, StackRecord, StackSpec},
};
use lazuli_fleet::Networks;
use lazuli_runtime::{trace, unique_id};
use lazuli_store::{BusError, Incoming};

use prost::Message;

use super::{
    Coordinator,
    history::audit_event,
    records::max_applied_bytes,
    request::{self, Change, Control, Failed},
    second_look::Look,
    stack_state::StackState,
};
use crate::decide::{
    StackName, Tracked,
    admit::{self, Apply, Asked},
    archive, expiry, guards, history, wall,
};

impl Change {
    fn in_words(&self) -> String {
        let words = match self {
            Self::Apply(apply) => {
                return apply
                    .rollback_to
                    .map_or("applied".into(), |to| format!("applied as a rollback to {to}"));
            }
            Self::Restore { .. } => "restored",
            Self::Move(request) => return format!("moved to revision {}", request.revision),
            Self::Control(Control::Delete(DeletionMode::Delete), _) => "deletion asked for",
            Self::Control(Control::Delete(DeletionMode::Orphan), _) => "orphaned",
            Self::Control(Control::Delete(DeletionMode::Abandon), _) => "abandoned",
            Self::Control(Control::Reconcile, _) => "check asked for",
            Self::Control(Control::Pause, request) if !request.reason().is_empty() => {
                return format!("paused ({})", request.reason());
            }
            Self::Control(Control::Pause, _) => "paused",
            Self::Control(Control::Resume, _) => "resumed",
        };
        words.into()
    }
}

impl Coordinator {
    /// Checks a change, and returns the record that it calls for, or `None` if it changes nothing.
    pub(super) fn admit(
        &self,
        name: &StackName,
        change: Change,
        asked: Asked,
    ) -> Result<Option<StackRecord>, Error> {
        let current = self.stacks.find(name)?.map(|entry| entry.tracked.read());
        let current = current.as_deref();
        let change = match change {
            Change::Apply(apply) => Change::Apply(self.resolve(current, *apply)?.into()),
            Change::Move(request) => {
                let apply = Apply::moving(current.ok_or_else(|| admit::not_found(name))?, request)?;
                Change::Apply(self.resolve(current, apply)?.into())
            }
            other => other,
        };
        if let Change::Apply(apply) | Change::Restore { apply, .. } = &change {
            guards::check_identities(&apply.graph, &name.namespace, &self.identities.current())?;
            let (before, is_restore) =
                (current.map_or(0, Tracked::size), matches!(change, Change::Restore { .. }));
            self.stacks.quota().check(&name.namespace, before, apply.graph.items.len(), is_restore)?;
        }
        let (is_apply, mut minds_dependents) = (matches!(change, Change::Apply(_)), false);
        let record = match (change, current) {
            (Change::Apply(apply), current) => {
                wall::check(&apply.graph, &name.namespace, self.stacks.claims())?;
                self.check_ranges(name, &apply)?;
                match current {
                    None => Some(admit::create(*apply, &self.installation, unique_id(), asked)?),
                    Some(current) => admit::update(current, *apply, asked)?,
                }
            }
            (Change::Restore { installation, .. }, _) if installation != self.installation => {
                let message = format!(
                    "the export is of the installation {installation:?}, and this is {:?}",
                    self.installation
                );
                return Err(Error::new(ErrorCode::Conflict, message));
            }
            (Change::Restore { apply, mut exported, .. }, None) => {
                exported
                    .template
                    .iter_mut()
                    .for_each(|used| used.revision = self.stacks.library.number_of(used));
                Some(admit::restore(*apply, *exported, &self.installation, unique_id(), asked)?)
            }
            (Change::Restore { .. }, Some(_)) => None,
            (Change::Control(..), None) | (Change::Move(_), _) => return Err(admit::not_found(name)),
            (Change::Control(control, request), Some(current)) => {
                admit::check_preconditions(Some(current.stack()), &request.uid, request.generation)?;
                match control {
                    Control::Delete(deletion_mode) => {
                        minds_dependents = deletion_mode == DeletionMode::Delete && !request.force();
                        admit::delete(current, deletion_mode, asked)?
                    }
                    Control::Reconcile => return Ok(Some(admit::reconcile(current))),
                    Control::Pause => return admit::pause(current, request.reason(), asked.now()),
                    Control::Resume => admit::resume(current, asked),
                }
            }
        };
        let Some(record) = record else { return Ok(None) };
        if let Some(current) = current {
            guards::check_parts(current, &record, |id| {
                let users = self.stacks.claims().dependents(id.key(), name);
                users.filter_map(|user| Some(self.stacks.get(user)?.tracked.read())).collect()
            })?;
            if minds_dependents {
                guards::check_unused(current, self.stacks.claims())?;
            }
        }
        let (bytes, max) = (record.encoded_len(), max_applied_bytes(self.bus.max_message_size()));
        if is_apply && bytes > max {
            let message = format!(
                "with what it removes, the stack takes {bytes} bytes, and NATS has room for {max}; declare less, or remove in several applies"
            );
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        Ok(Some(record))
    }

    /// Renders the manifest's template and allocates its ranges, if it has any of those. It reserves nothing.
    pub(super) fn resolve(&self, current: Option<&Tracked>, mut apply: Apply) -> Result<Apply, Error> {
        if apply.stack.template().is_none()
            && !apply.stack.spec.as_ref().is_some_and(StackSpec::asks_for_ranges)
        {
            return Ok(apply);
        }
        let uses = current.and_then(|current| current.record().template.as_ref());
        // An old store knows nothing of a later roll-out, which an apply must not undo.
        let stamped = uses
            .filter(|it| apply.stack.template() == Some(&it.name))
            .zip(current.and_then(Tracked::revision_in_azure));
        let stamped = stamped
            .map(|(uses, digest)| self.stacks.library.stamped_revision(&uses.name, digest))
            .transpose()?;
        let earlier = current.map(Tracked::earlier_ranges).unwrap_or_default();
        let resolved = self.stacks.library.resolve(
            std::mem::take(&mut apply.stack),
            uses,
            apply.move_to.or(stamped),
            &earlier,
        )?;
        Ok(apply.with(resolved))
    }

    fn check_ranges(&self, name: &StackName, apply: &Apply) -> Result<(), Error> {
        let Some(spec) = &apply.stack.spec else { return Ok(()) };
        // Anybody can name a network that no stack owns, and must not block its other users by that.
        let counts = |other: &str, peer| {
            let is_ready = |entry: &StackState| StatusFilter::Ready.matches(&entry.status, false, false);
            self.stacks.claims().is_held(peer)
                || self.stacks.get(&StackName::parse(other)).is_some_and(is_ready)
        };
        self.stacks.library.addresses.check(&name.to_string(), &Networks::of(spec, &apply.graph, &[]), counts)
    }

    /// Admits and stores a change, and returns whether anything changed. `event` is set for a message of
    /// `lazuli.event`.
    pub(super) async fn change(
        &mut self,
        name: &StackName,
        mut change: Change,
        message: &Incoming,
        asked: Asked,
        event: Option<EventPosition>,
        look: Option<&Look>,
    ) -> Result<bool, Failed> {
        if event.is_some()
            && self.stacks.find(name)?.is_some_and(|entry| entry.tracked.read().record().last_event == event)
        {
            return Ok(false);
        }
        if let Change::Apply(apply) = &mut change
            && let Some(to) = apply.rollback_to
            && !self
                .stacks
                .get(name)
                .is_some_and(|entry| (1..=entry.tracked.declared().generation()).contains(&to))
        {
            return Err(
                Error::new(ErrorCode::Conflict, format!("the stack has had no generation {to}")).into()
            );
        }
        let (is_apply, what) = (matches!(change, Change::Apply(_)), change.in_words());
        let has_manifest = is_apply || matches!(change, Change::Move(_));
        // A roll-out goes on by itself, even in an old copy of the store, so it is as old as the last word of a person.
        let asked = match &change {
            Change::Move(request) => {
                let stored_at = request.request_time.map_or(Time(0), Time::from).min(asked.now());
                Asked::Earlier { stored_at, now: asked.now() }
            }
            _ => asked,
        };
        let confirms = matches!(asked, Asked::Now(_))
            && !matches!(
                change,
                Change::Control(Control::Reconcile | Control::Pause, _) | Change::Restore { .. }
            );
        // The stack is folded first, so that the request is judged by every status event so far. The end of
        // its deletion may even have been announced already.
        self.settle([name.clone()]).await?;
        if let Change::Apply(apply) = &mut change {
            apply.followed = self.followed(name, look);
        }
        let exported_manifests = match &mut change {
            Change::Restore { exported, .. } => std::mem::take(&mut exported.earlier),
            _ => Vec::new(),
        };
        let admitted = self.admit(name, change, asked)?;
        let Some(mut record) = admitted else {
            match self.renewed(name, asked.now()).filter(|_| is_apply) {
                Some(record) => {
                    self.stacks
                        .store(name, StackRecord { last_event: event.or(record.last_event), ..record })
                        .await
                }
                None => self.stacks.confirm(name).await,
            }
            .map_err(unstored)?;
            if let Some(entry) = self.stacks.get_mut(name) {
                entry.is_confirmed |= confirms;
            }
            return Ok(false);
        };
        let (verb, actor, user) = (request::verb(message), message.actor(), request::nats_user(message)?);
        let mut request = history::Request { verb, what, actor, user, changes: Vec::new() };
        let mut manifests = archive::restore(&mut record, exported_manifests);
        if let Some(current) =
            self.stacks.get(name).filter(|_| has_manifest).map(|entry| entry.tracked.read())
        {
            if current.record().pause.is_some() && record.pause.is_none() {
                request.what += " and resumed";
            }
            request.changes = archive::changes(&current, &record);
            manifests.extend(archive::replace(&current, &mut record));
        }
        self.shelve(&mut record, manifests).await?;
        record.last_event = event.or(record.last_event);
        if is_apply {
            record.protobuf = message.format() == Format::Protobuf;
            let used = record.template.as_ref();
            let first_use =
                used.and_then(|used| self.stacks.library.before_first_use(&used.name, used.revision));
            self.write_definitions(first_use).await.map_err(unstored)?;
        }
        self.commit(name, record, request, asked.now()).await.map_err(unstored)?;
        if let Some(entry) = self.stacks.get_mut(name) {
            entry.is_confirmed |= confirms;
        }
        Ok(true)
    }

    /// The stack's record with its `ttl` counted from now, if it has one.
    fn renewed(&self, name: &StackName, now: Time) -> Option<StackRecord> {
        let current = self.stacks.get(name).filter(|entry| entry.notes.has_ttl)?.tracked.read();
        Some(StackRecord { expires_at: expiry::deadline(current.stack(), now), ..current.to_record() })
    }

    /// Stores the record that a request has led to, with its history and its audit event.
    pub(super) async fn commit(
        &mut self,
        name: &StackName,
        mut record: StackRecord,
        request: history::Request<'_>,
        now: Time,
    ) -> anyhow::Result<()> {
        let is_timed =
            matches!(request.verb, "apply" | "move") || record.stack.as_ref().is_some_and(Stack::is_deleting);
        history::note_request(&mut record, request, now);
        record.traceparent = trace::current().unwrap_or_default();
        let audit = audit_event(&record);
        if record.expires_at != 0 {
            self.clock.store(&self.bus, now).await?;
        }
        self.stacks.store(name, record).await?;
        if let Some(event) = audit {
            self.audit(&event).await;
        }
        if let Some(entry) = self.stacks.get_mut(name).filter(|_| is_timed) {
            entry.tally.asked_at = Some(now);
        }
        Ok(())
    }
}

/// Classifies a failure to store a record. If NATS has refused the record, it would do so under any lease, so
/// only the request fails.
pub(super) fn unstored(error: anyhow::Error) -> Failed {
    let code = match error.downcast_ref() {
        Some(BusError::TooLarge { .. }) => ErrorCode::TooLarge,
        Some(BusError::Full { .. }) => ErrorCode::Unavailable,
        _ => return error.into(),
    };
    Error::new(code, format!("it cannot be stored: {error:#}")).into()
}
