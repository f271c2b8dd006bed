//! Decides for one item at a time whether its service gets a reconcile event.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
};

use lazuli_api::{
    ArmId, BASE_FORMAT_VERSION, FORMAT_VERSION, Item, ItemKey, Kind, Owner, Reason,
    v1::{EmbeddedChild, Goal, Inputs, ItemStatus, Pace, ReconcileEvent, Rules, Version},
};
use prost::Message;

use super::{
    Claims, StackName, Tracked,
    view::{Progress, Wait},
    wall,
};

/// A reconcile event leaves this much room for its headers.
const HEADER_BYTES: usize = 1024;
/// How much of a revision's digest a stamp holds.
const STAMPED_DIGITS: usize = 12;

pub(super) struct Scheduler<'a> {
    pub stack: &'a Tracked,
    pub claims: &'a Claims,
    pub name: StackName,
    pub may_write: bool,
    pub max_message_bytes: usize,
    group: String,
    secret_checks: OnceCell<BTreeSet<&'a String>>,
    /// The children that each parent's next event offers for its creation.
    pub offers: HashMap<ItemKey, Vec<EmbeddedChild>>,
    /// The events that have been decided on so far.
    pub dispatch: Vec<(ItemKey, Kind, ReconcileEvent)>,
}

impl<'a> Scheduler<'a> {
    pub fn new(stack: &'a Tracked, claims: &'a Claims, max_message_bytes: usize) -> Self {
        let group = stack
            .stack()
            .spec
            .as_ref()
            .map(|spec| ArmId::group(&spec.subscription_id, &spec.resource_group).to_string());
        Self {
            stack,
            claims,
            name: stack.name(),
            may_write: stack.may_write(),
            max_message_bytes,
            group: group.unwrap_or_default(),
            secret_checks: OnceCell::new(),
            offers: HashMap::new(),
            dispatch: Vec::new(),
        }
    }

    /// Queues a reconcile event if the item's inputs have changed and need not wait, and returns the item's
    /// progress.
    ///
    /// If the service already has these inputs, it keeps working on them even when `wait` is set. If it has
    /// outdated inputs and the new ones must wait, the item is put on hold.
    pub fn schedule(
        &mut self,
        key: ItemKey,
        kind: Kind,
        path: &str,
        inputs: Option<Inputs>,
        wait: Option<Wait<'a>>,
    ) -> Progress<'a> {
        let (record, dispatched, status) =
            (self.stack.record(), self.stack.dispatched.get(&key), self.stack.last_status(key));
        // A service does not watch a held item, which may have been deleted with its parent since its last
        // status event.
        let is_watched = |it: &ReconcileEvent| it.pace() != Pace::Hold || is_removal(it.inputs.as_ref());
        let current = dispatched.filter(|it| {
            is_same_version(it.inputs.as_ref(), inputs.as_ref())
                && is_watched(it)
                && !self.stack.is_ahead(key)
        });
        if let Some(wait) = wait.filter(|_| current.is_none()) {
            // A part that is declared again may be created with its parent. It gets a new version, so that
            // the status of its last removal cannot pass for the end of its next one.
            let is_revived = |it: &&ReconcileEvent| {
                kind.is_part_of_parent()
                    && !is_removal(inputs.as_ref())
                    && is_removal(it.inputs.as_ref())
                    && it.version.is_some_and(|last| last.generation < self.stack.stack().generation())
            };
            return self.hold(key, kind, wait, dispatched.filter(is_revived).map(|_| self.next_version(key)));
        }

        let embedded_children = if kind.marks_children() { self.take_offers(key) } else { Vec::new() };
        let pace = if self.may_write { Pace::Run } else { Pace::Paused };
        let answer = self.stack.answer(key).filter(|_| current.is_some());
        let is_shared = self.claims.foreign_owner(key, &self.name.namespace).is_some();
        let lifted =
            status.and_then(|it| it.superseded.as_ref()).filter(|_| self.stack.supersession(key).is_none());
        let unclaimed_ids = || match self.stack.graph.get(key).filter(|_| !is_removal(inputs.as_ref())) {
            Some(item) => wall::unclaimed_ids(self.stack, item, inputs.as_ref(), self.claims),
            None => Vec::new(),
        };
        let is_walled_off = answer.is_some_and(|it| it.has_reason(Reason::Forbidden));
        let is_news = |sent: &ReconcileEvent| {
            // An item that has yet to act on one `reconcile` request gets a single event for all the later
            // ones.
            let is_behind =
                answer.is_some_and(|it| it.reconcile_count < sent.reconcile_count && it.last_error.is_none());
            sent.pace() != pace
                || embedded_children.iter().any(|it| it.is_withdrawn && !sent.embedded_children.contains(it))
                || has_surroundings(sent.inputs.as_ref()) != has_surroundings(inputs.as_ref())
                || (sent.reconcile_count != record.reconcile_count && !is_behind)
                || lifted.is_some_and(|supersession| !supersession.is_lifted_by(sent))
                || (is_shared && !sent.may_cross && !answer.is_some_and(ItemStatus::is_ready))
                || (is_walled_off && sent.unclaimed_ids != unclaimed_ids())
        };
        if current.is_none_or(is_news) {
            let lacks_own_stamp = kind.is_marked_on_parent() && is_removal(inputs.as_ref());
            let item = self.stack.graph.get(key);
            let secrets = inputs.as_ref().map_or(&[][..], |inputs| &inputs.secrets);
            let checks =
                (!secrets.is_empty()).then(|| self.secret_checks.get_or_init(|| self.stack.secret_checks()));
            let takes_along = inputs
                .as_ref()
                .is_some_and(|it| !it.taken_along.is_empty() || !it.taken_along_if_embedded.is_empty());
            let is_used = |check: &&&String| secrets.iter().any(|secret| secret.has_check(check));
            let event = ReconcileEvent {
                secret_checks: checks
                    .into_iter()
                    .flatten()
                    .filter(is_used)
                    .map(|check| (*check).clone())
                    .collect(),
                granted_at: item.map_or(0, |item| self.granted_at(item)),
                embedded_children,
                template_revision: record
                    .template
                    .as_ref()
                    .map(|it| it.digest.chars().take(STAMPED_DIGITS).collect())
                    .unwrap_or_default(),
                embedded_as: kind
                    .hooks
                    .can_be_embedded
                    .then(|| self.embedded_as(key, inputs.as_ref()))
                    .flatten(),
                parent_created_at: item.map_or(0, |item| self.parent_created_at(item)),
                // An older service would send a secret's placeholder to Azure, drop a field that it lacks, and leave a
                // parent behind for the children that were to go with it.
                format_version: if secrets.is_empty()
                    && !takes_along
                    && !item.is_some_and(|it| self.has_new_fields(it))
                {
                    BASE_FORMAT_VERSION
                } else {
                    FORMAT_VERSION
                },
                stack_uid: self.stack.stack().uid().to_owned(),
                stack: self.name.to_string(),
                path: path.to_owned(),
                version: current.map_or_else(|| Some(self.next_version(key)), |sent| sent.version),
                unclaimed_ids: unclaimed_ids(),
                inputs,
                pace: pace.into(),
                reconcile_count: record.reconcile_count,
                hints: 0,
                declared_at: record.declared_at,
                confirmed_at: record.confirmed_at.max(dispatched.map_or(0, |sent| sent.confirmed_at)),
                removal_requested_at: record.removal_requested_at,
                recent_stamps: if lacks_own_stamp { record.recent_stamps.clone() } else { Vec::new() },
                group: self.group.clone(),
                may_cross: is_shared || status.is_some_and(ItemStatus::has_been_ready),
            };
            let bytes = event.encoded_len() + HEADER_BYTES;
            if bytes > self.max_message_bytes {
                return self.hold(key, kind, Wait::TooLarge(bytes), None);
            }
            self.dispatch.push((key, kind, event));
        }
        answer.filter(|_| lifted.is_none()).map_or(Progress::Unanswered, Progress::Answered)
    }

    /// Stops the item's service from starting anything on the inputs that it has.
    pub fn hold(
        &mut self,
        key: ItemKey,
        kind: Kind,
        wait: Wait<'a>,
        new_version: Option<Version>,
    ) -> Progress<'a> {
        let running =
            self.stack.dispatched.get(&key).filter(|it| it.pace() != Pace::Hold || new_version.is_some());
        if let Some(sent) = running {
            let held = ReconcileEvent {
                pace: Pace::Hold.into(),
                version: new_version.or(sent.version),
                ..sent.clone()
            };
            self.dispatch.push((key, kind, held));
        }
        Progress::Blocked(wait)
    }

    /// Returns a version higher than any that the item's service has seen, even if the reconcile and status
    /// streams were restored from different backups.
    fn next_version(&self, key: ItemKey) -> Version {
        let sent = self.stack.dispatched.get(&key).and_then(|it| it.version);
        let last = sent.max(self.stack.last_status(key).and_then(|it| it.version)).unwrap_or_default();
        Version { generation: self.stack.stack().generation().max(last.generation), serial: last.serial + 1 }
    }

    fn has_new_fields(&self, item: &Item) -> bool {
        item.has_new_fields
            || item.first_children.iter().any(|child| self.stack.graph.items[*child].has_new_fields)
    }

    pub fn granted_to(&self, key: ItemKey, rules: &Rules) -> String {
        let holder = self.claims.other_holder(key, &self.name).filter(|_| !rules.existing);
        let installation = &self.stack.record().installation;
        holder.map(|holder| Owner::name(installation, &holder.namespace, &holder.name)).unwrap_or_default()
    }
}

fn has_surroundings(inputs: Option<&Inputs>) -> bool {
    inputs.is_some_and(|inputs| inputs.surroundings.is_some())
}

/// Whether the inputs need no new version. Those that the first release stored have no surroundings, and getting
/// them must not take an item out of Ready.
fn is_same_version(sent: Option<&Inputs>, new: Option<&Inputs>) -> bool {
    match new.filter(|_| has_surroundings(new) && !has_surroundings(sent)) {
        Some(new) => sent == Some(&Inputs { surroundings: None, ..new.clone() }),
        None => sent == new,
    }
}

fn is_removal(inputs: Option<&Inputs>) -> bool {
    inputs.is_some_and(|inputs| inputs.goal() != Goal::Apply)
}
