//! The stacks in memory, and all that is derived from their records.
//!
//! A record changes only through [`Stacks::store`], which writes it to JetStream first.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use lazuli_api::{
    ErrorCode, ItemKey, Service, condition,
    v1::{Error, StackRecord},
};
use lazuli_fleet::Library;
use lazuli_runtime::trace;

use super::{loaded::Loaded, records::Records, stack_state::StackState, unsettled::Unsettled};
use crate::decide::{Claims, Quota, StackName, Tracked, ranges::Withheld};

/// Stacks that are still at work stay unpacked for their next fold, up to this many items together.
const MAX_OPEN_ITEMS: usize = 2500;

pub(super) struct Stacks {
    pub records: Records,
    pub unsettled: Unsettled,
    pub library: Library,
    entries: BTreeMap<StackName, StackState>,
    by_uid: HashMap<String, StackName>,
    /// The keys of the records that this version cannot read, and so leaves alone, each with the cause.
    unreadable: HashMap<String, String>,
    claims: Claims,
    quota: Quota,
    /// The stacks that were left unpacked after a fold, oldest first, each with its size.
    open: VecDeque<(StackName, usize)>,
    open_items: usize,
}

impl Stacks {
    pub fn new(records: Records, loaded: Loaded) -> Self {
        let Loaded { mut entries, by_uid, unreadable, claims, quota, library, unsettled: names, .. } = loaded;
        let settled = entries.iter_mut().filter(|(name, _)| !names.contains(name));
        settled.for_each(|(_, entry)| entry.tally.count(&entry.status));
        let (mut unsettled, open) = (Unsettled::default(), VecDeque::new());
        unsettled.extend(names);
        Self { records, unsettled, library, entries, by_uid, unreadable, claims, quota, open, open_items: 0 }
    }

    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    /// Notes which of a stack's new networks may not be created yet.
    pub fn withhold(&mut self, name: &StackName, networks: HashMap<ItemKey, Withheld>) {
        self.claims.withheld.remove(name);
        self.claims.withheld.extend((!networks.is_empty()).then(|| (name.clone(), networks)));
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    pub fn all(&self) -> &BTreeMap<StackName, StackState> {
        &self.entries
    }

    pub fn of_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a StackName, &'a StackState)> {
        let first = StackName { namespace: namespace.into(), name: String::new() };
        self.entries.range(first..).take_while(move |(name, _)| name.namespace == namespace)
    }

    pub fn get(&self, name: &StackName) -> Option<&StackState> {
        self.entries.get(name)
    }

    pub fn get_mut(&mut self, name: &StackName) -> Option<&mut StackState> {
        self.entries.get_mut(name)
    }

    /// Looks a stack up as [`Self::get`] does, but fails if its record cannot be read, so that nothing
    /// replaces it.
    pub fn find(&self, name: &StackName) -> Result<Option<&StackState>, Error> {
        match self.unreadable.get(&name.key()) {
            Some(cause) => Err(Error::new(
                ErrorCode::Unavailable,
                format!("the record of {name} cannot be read: {cause}"),
            )),
            None => Ok(self.get(name)),
        }
    }

    pub fn name_of(&self, uid: &str) -> Option<&StackName> {
        self.by_uid.get(uid)
    }

    pub fn with_uid(&mut self, uid: &str) -> Option<(&StackName, &mut StackState)> {
        let name = self.by_uid.get(uid)?;
        Some((name, self.entries.get_mut(name)?))
    }

    pub fn size_of(&self, name: &StackName) -> usize {
        self.get(name).map_or(0, |entry| entry.tracked.read().size())
    }

    pub fn has_unreadable(&self) -> bool {
        !self.unreadable.is_empty()
    }

    /// Whether the service must run. Every stack has a group, so the service that keeps groups always must.
    pub fn need(&self, service: Service) -> bool {
        service == Service::REQUIRED
            || self.entries.values().any(|entry| entry.notes.services.contains(&service))
    }

    /// Repeats the grants of each unsettled stack, so that they reflect the claims of the stacks registered
    /// after it.
    pub fn grant_again(&mut self) {
        for name in self.unsettled.names() {
            if let Some(entry) = self.entries.get(&name) {
                self.unsettled.extend(self.claims.grant(&entry.tracked.read()));
            }
        }
    }

    /// Stores a stack's new record, and then takes it into memory.
    pub async fn store(&mut self, name: &StackName, mut record: StackRecord) -> anyhow::Result<()> {
        self.records.prepare(&mut record);
        self.write(name, &record).await?;
        let stack = self.entries.entry(name.clone()).or_default().tracked.open();
        let before = stack.size();
        stack.set_record(record);
        self.quota.resize(&name.namespace, before, stack.size());
        note_in_library(&mut self.library, name, Some(stack));
        self.by_uid.insert(stack.stack().uid().to_owned(), name.clone());
        self.unsettled.insert(name.clone(), trace::current());
        self.unsettled.extend(self.claims.update(name, Some(stack)));
        self.unsettled.extend(self.claims.grant(stack));
        Ok(())
    }

    /// Checks that the stack's record is still stored, and makes sure that no earlier request can take effect
    /// later. Call this before acknowledging a request that changes nothing.
    pub async fn confirm(&mut self, name: &StackName) -> anyhow::Result<()> {
        let Some(entry) = self.get(name) else { return Ok(()) };
        if entry.is_written {
            return self.records.verify(name, entry.revision).await;
        }
        let record = entry.tracked.read().to_record();
        self.write(name, &record).await
    }

    async fn write(&mut self, name: &StackName, record: &StackRecord) -> anyhow::Result<()> {
        let replaced = self.get(name).map(|entry| entry.revision).unwrap_or_default();
        let revision = self.records.write(name, record, replaced).await?;
        let entry = self.entries.entry(name.clone()).or_default();
        (entry.revision, entry.is_written) = (revision, true);
        Ok(())
    }

    /// Takes a stack out for a fold, after which it must be put back or forgotten.
    pub fn take_out(&mut self, name: &StackName) -> Option<StackState> {
        self.entries.remove(name)
    }

    /// Updates the claims of a stack that has been taken out, to match its item statuses. Returns the other
    /// stacks that this may affect.
    pub fn refresh_claims(&mut self, name: &StackName, stack: &Tracked) -> Vec<StackName> {
        let released =
            if stack.removals.is_empty() { BTreeSet::new() } else { self.claims.update(name, Some(stack)) };
        released.into_iter().chain(self.claims.grant(stack)).collect()
    }

    pub fn put_back(&mut self, name: StackName, mut entry: StackState) {
        let is_ready = entry.status.conditions.iter().any(|it| it.r#type == condition::READY && it.is_true());
        if is_ready && !entry.status.reconciling {
            entry.tracked.pack();
        } else if !std::mem::replace(&mut entry.is_listed_open, true) {
            let size = entry.tracked.open().size();
            self.open.push_back((name.clone(), size));
            self.open_items += size;
        }
        self.entries.insert(name, entry);
        while self.open_items > MAX_OPEN_ITEMS
            && let Some((oldest, size)) = self.open.pop_front()
        {
            self.open_items -= size;
            if let Some(entry) = self.entries.get_mut(&oldest) {
                entry.is_listed_open = false;
                entry.tracked.pack();
            }
        }
    }

    /// Drops a stack that has been taken out, and whose record has been deleted.
    pub fn forget(&mut self, name: &StackName, stack: &Tracked) {
        self.quota.resize(&name.namespace, stack.size(), 0);
        note_in_library(&mut self.library, name, None);
        self.by_uid.remove(stack.stack().uid());
        // Its place in the list would otherwise get a later stack of this name packed after each fold.
        self.open.retain(|(open, _)| open != name);
        self.open_items = self.open.iter().map(|(_, size)| size).sum();
        self.unsettled.extend(self.claims.update(name, None));
    }
}

/// Tells the library which template and which address ranges a stack has, or that the stack has gone.
pub(super) fn note_in_library(library: &mut Library, name: &StackName, stack: Option<&Tracked>) {
    let (name, template) = (name.to_string(), stack.and_then(|stack| stack.record().template.as_ref()));
    library.set_user(&name, template, stack.is_some_and(|stack| stack.stack().is_deleting()));
    library.addresses.set_stack(&name, stack.map(Tracked::networks).unwrap_or_default());
}
