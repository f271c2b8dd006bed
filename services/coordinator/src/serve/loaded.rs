//! The stacks as their stored messages show them, and all that is derived from those before a lease holder serves.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lazuli_api::{
    ItemKey,
    v1::{ReconcileEvent, StackRecord},
};
use lazuli_fleet::Library;
use lazuli_store::Revision;

use super::{
    dispatcher::range_of,
    settle::Folded,
    stack_state::{Notes, StackState},
    stacks::note_in_library,
};
use crate::decide::{
    CachedStack, Claims, Quota, StackName, Tracked,
    expiry::{self, Grace},
    ranges, schedule,
};

#[derive(Default)]
pub(super) struct Loaded {
    pub entries: BTreeMap<StackName, StackState>,
    pub by_uid: HashMap<String, StackName>,
    /// The keys of the records that this version cannot read, each with the cause.
    pub unreadable: HashMap<String, String>,
    pub claims: Claims,
    pub quota: Quota,
    pub library: Library,
    /// The stacks that need a fold. The others are just as the lease holder has announced them.
    pub unsettled: BTreeSet<StackName>,
    /// The subject ranges in which an item may have yet to get its first reconcile event.
    pub exposed: BTreeSet<String>,
    outlines: BTreeMap<StackName, Outline>,
    /// The stacks that have had a message since they were registered.
    changed: BTreeSet<StackName>,
    /// The stacks that the claims of another have affected since they were checked.
    affected: BTreeSet<StackName>,
}

/// What is needed of a stack without unpacking it.
#[derive(Default)]
struct Outline {
    /// The number of items that count towards the quota.
    size: usize,
    /// The items whose reconcile events show a grant.
    granted: HashSet<ItemKey>,
    /// The items that it no longer has, but that have events.
    strays: Vec<ItemKey>,
    has_ttl: bool,
    is_deleting: bool,
}

impl Loaded {
    /// Takes in a stack's record. Any earlier stack of its name must have been removed.
    pub fn set_record(&mut self, record: StackRecord, revision: Revision) {
        let Some(stack) = &record.stack else { return };
        let name = StackName::of(stack);
        let outline = self.outlines.entry(name.clone()).or_default();
        (outline.has_ttl, outline.is_deleting) = (record.expires_at != 0, stack.is_deleting());
        self.by_uid.insert(stack.uid().to_owned(), name.clone());
        self.changed.insert(name.clone());
        if let Some(entry) = self.entries.get_mut(&name) {
            entry.revision = revision;
            entry.tracked.open().set_record(record);
            entry.tracked.pack();
        } else {
            let entry = StackState { revision, tracked: CachedStack::of(record), ..StackState::default() };
            self.entries.insert(name, entry);
        }
    }

    /// Drops a stack whose record has gone, and returns its uid.
    pub fn remove(&mut self, name: &StackName) -> Option<String> {
        let uid = self.entries.remove(name)?.tracked.to_record().stack?.uid().to_owned();
        self.by_uid.remove(&uid);
        self.quota.resize(&name.namespace, self.outlines.remove(name)?.size, 0);
        note_in_library(&mut self.library, name, None);
        self.affected.extend(self.claims.update(name, None));
        self.changed.remove(name);
        self.unsettled.remove(name);
        Some(uid)
    }

    /// The stack with this uid, which the caller is about to change.
    pub fn change(&mut self, uid: &str) -> Option<&mut StackState> {
        let name = self.by_uid.get(uid)?;
        if !self.changed.contains(name) {
            self.changed.insert(name.clone());
        }
        self.entries.get_mut(name)
    }

    pub fn set_event(&mut self, uid: &str, key: ItemKey, event: ReconcileEvent) {
        let Some(outline) = self.by_uid.get(uid).and_then(|name| self.outlines.get_mut(name)) else { return };
        if Claims::is_shown_by(&event) {
            outline.granted.insert(key);
        } else {
            outline.granted.remove(&key);
        }
        if let Some(entry) = self.change(uid) {
            entry.tracked.record_dispatch(key, event);
        }
    }

    pub fn has_ttl(&self) -> bool {
        self.outlines.values().any(|outline| outline.has_ttl)
    }

    pub fn deleting(&self) -> impl Iterator<Item = &StackName> {
        self.outlines.iter().filter(|(_, outline)| outline.is_deleting).map(|(name, _)| name)
    }

    /// The uid of each stack that has events of items that it no longer has, with those items.
    pub fn strays(&self) -> impl Iterator<Item = (String, &[ItemKey])> {
        let with_strays = self.outlines.iter().filter(|(_, outline)| !outline.strays.is_empty());
        with_strays.filter_map(|(name, outline)| {
            let stack = self.entries.get(name)?.tracked.to_record().stack?;
            Some((stack.uid().to_owned(), &outline.strays[..]))
        })
    }

    /// Drops the events of the items that a stack no longer has, and returns their keys.
    pub fn forget_strays(&mut self, uid: &str) -> Vec<ItemKey> {
        let Some(entry) = self.change(uid) else { return Vec::new() };
        let (strays, name) = (entry.tracked.open().forget_strays(), entry.tracked.open().name());
        entry.tracked.pack();
        strays.iter().for_each(|stray| _ = entry.event_revisions.remove(stray));
        let outline = self.outlines.entry(name).or_default();
        strays.iter().for_each(|stray| _ = outline.granted.remove(stray));
        strays
    }

    /// Marks the stacks whose expiry was worked out for another grace period, or has come near since.
    pub fn review_expiry(&mut self, grace: Grace) {
        let now = lazuli_runtime::now();
        let is_outdated = |entry: &StackState| {
            entry.notes.expiry.is_some_and(|expiry| {
                expiry.is_near(grace, now) || entry.status.expiry_time != Some(expiry.time(grace).timestamp())
            })
        };
        self.affected
            .extend(self.entries.iter().filter(|(_, it)| is_outdated(it)).map(|(name, _)| name.clone()));
    }

    /// Registers the claims of the stacks that have changed, and finds out which stacks need a fold.
    pub fn register(&mut self, grace: Grace, max_message_bytes: usize) {
        for name in self.restore_grants() {
            let Some((entry, outline)) = self.entries.get_mut(&name).zip(self.outlines.get_mut(&name)) else {
                continue;
            };
            let stack = entry.tracked.read().into_owned();
            // A packed stack keeps every event that is added to it, and after the first reading those replace each other.
            if outline.size > 0 {
                entry.tracked = CachedStack::Open(stack.clone().into());
                entry.tracked.pack();
            }
            self.quota.resize(
                &name.namespace,
                std::mem::replace(&mut outline.size, stack.size()),
                stack.size(),
            );
            outline.strays = stack.strays();
            note_in_library(&mut self.library, &name, Some(&stack));
            let unsent = stack.ids().filter(|(_, id)| !entry.event_revisions.contains_key(&id.key()));
            self.exposed.extend(unsent.map(|(kind, id)| range_of(kind, id)));
            self.affected.extend(self.claims.update(&name, Some(&stack)));
            self.check(name, &stack, grace, max_message_bytes);
        }
        for name in self.affected.clone() {
            if let Some(stack) = self.entries.get(&name).map(|entry| entry.tracked.read().into_owned()) {
                self.check(name, &stack, grace, max_message_bytes);
            }
        }
        let affected_again = std::mem::take(&mut self.affected);
        self.unsettled.extend(affected_again.into_iter().filter(|name| self.entries.contains_key(name)));
    }

    /// Leaves the changed stacks with no claims but those that their reconcile events show, and returns their names.
    /// A stack that holds one of those ids counts as changed too, since the lease holder has decided otherwise.
    fn restore_grants(&mut self) -> BTreeSet<StackName> {
        let (mut waiting, mut released) =
            (Vec::from_iter(std::mem::take(&mut self.changed)), BTreeSet::new());
        let granted =
            |name: &StackName| self.outlines.get(name).into_iter().flat_map(|it| &it.granted).copied();
        while let Some(name) = waiting.pop() {
            if released.insert(name.clone()) {
                self.affected.extend(self.claims.update(&name, None));
                waiting
                    .extend(granted(&name).filter_map(|key| self.claims.other_holder(key, &name)).cloned());
            }
        }
        for name in &released {
            granted(name).for_each(|key| self.claims.restore(name, key));
        }
        released
    }

    /// Grants the stack what it can have, and leaves it unsettled unless a fold would change nothing.
    fn check(&mut self, name: StackName, stack: &Tracked, grace: Grace, max_message_bytes: usize) {
        self.affected.extend(self.claims.grant(stack));
        self.affected.remove(&name);
        self.unsettled.insert(name.clone());
        // The outcome of a removal depends on the claims of stacks that may not have been registered yet.
        let has_open_ranges = stack.followed_spec().is_some() || ranges::unseen(stack).next().is_some();
        if !stack.is_plain() || stack.record().needs_search || has_open_ranges {
            return;
        }
        let Some(entry) = self.entries.get_mut(&name) else { return };
        let (schedule, announced) =
            (schedule(stack, &self.claims, max_message_bytes), &entry.status.conditions);
        entry.notes = Notes::of(stack, &schedule);
        let mut outcome = Folded::of(&schedule, stack, announced, &[]);
        expiry::note(&mut outcome.status, stack, &self.claims, announced, grace, lazuli_runtime::now());
        if schedule.with_held_again(stack).is_empty() && outcome.is_told_by(&entry.summary) {
            entry.status = outcome.status;
            self.unsettled.remove(&name);
        }
    }
}
