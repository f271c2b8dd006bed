//! Reads the stored stacks and their events into memory. It writes nothing, so a standby can do so too.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lazuli_api::{
    ItemKey,
    v1::{AuditEvent, ReconcileEvent, StackRecord, StatusEvent, SummaryRecord},
};
use lazuli_runtime::BadSetting;
use lazuli_store::{Bucket, Fences, Incoming, Revision, Stream, Unreadable, decode_stored, subject};

use super::{
    history::{audit_event, time_of},
    load::check_installation,
    loaded::Loaded,
};
use crate::decide::{StackName, admit};

pub(super) const RECORDS: Stream = Stream::Bucket(Bucket::Stacks);
pub(super) const SUMMARIES: Stream = Stream::Bucket(Bucket::Progress);

pub(super) struct Mirror {
    installation: String,
    pub loaded: Loaded,
    pub record_fences: Fences,
    pub event_fences: Fences,
    /// The audit event of the latest request.
    pub latest_request: Option<AuditEvent>,
    /// The messages of each uid that no stack has, by subject. The stack's record may still be on its way.
    pub unclaimed: BTreeMap<String, BTreeMap<String, (Stream, Incoming)>>,
    /// The uids of the stacks whose records have gone, and whose events may not have.
    pub gone: BTreeSet<String>,
    /// The events that cannot be read, by subject.
    pub damaged: BTreeMap<String, (Incoming, Unreadable)>,
    /// The markers that a KV client leaves when it deletes a key.
    pub tombstones: Vec<(Bucket, Incoming)>,
    /// The subjects in the bucket of stacks.
    record_subjects: HashSet<String>,
    /// The subjects in the reconcile stream, as the items of each uid. A subject that names no item stands for a uid.
    event_subjects: HashMap<String, HashSet<ItemKey>>,
    /// Whether it holds something that a message which does not count has replaced.
    pub is_outdated: bool,
}

impl Mirror {
    pub fn new(installation: String, record_fences: Fences, event_fences: Fences) -> Self {
        Self {
            installation,
            loaded: Loaded::default(),
            record_fences,
            event_fences,
            latest_request: None,
            unclaimed: BTreeMap::new(),
            gone: BTreeSet::new(),
            damaged: BTreeMap::new(),
            tombstones: Vec::new(),
            record_subjects: HashSet::new(),
            event_subjects: HashMap::new(),
            is_outdated: false,
        }
    }

    /// The number of subjects in the bucket of stacks, as far as it knows.
    pub fn record_count(&self) -> u64 {
        self.record_subjects.len() as u64
    }

    /// The same for the reconcile stream.
    pub fn event_count(&self) -> u64 {
        self.event_subjects.values().map(|items| items.len() as u64).sum()
    }

    /// Takes in a stream's next message.
    pub fn take(&mut self, stream: Stream, message: Incoming) -> Result<(), BadSetting> {
        match stream {
            RECORDS => return self.take_record(message),
            SUMMARIES if message.is_tombstone() => self.tombstones.push((Bucket::Progress, message)),
            Stream::Reconcile => {
                let (uid, key) = subject::item_of(&message.subject).unwrap_or((&message.subject, ItemKey(0)));
                let is_new = self.event_subjects.entry(uid.to_owned()).or_default().insert(key);
                if self.event_fences.admit(&message) {
                    self.add_to_stack(stream, message);
                } else {
                    self.is_outdated |= !is_new;
                }
            }
            _ => self.add_to_stack(stream, message),
        }
        Ok(())
    }

    fn take_record(&mut self, message: Incoming) -> Result<(), BadSetting> {
        let key = Bucket::Stacks.key_of(&message).to_owned();
        let is_new = self.record_subjects.insert(message.subject.clone());
        if message.is_tombstone() {
            self.drop_stack(&key);
            self.tombstones.push((Bucket::Stacks, message));
            return Ok(());
        }
        if !self.record_fences.admit(&message) {
            self.is_outdated |= !is_new;
            return Ok(());
        }
        let record = decode_stored::<StackRecord>(&message.payload).map_err(|cause| cause.to_string());
        let mut record =
            match record.and_then(|it| it.stack.is_some().then_some(it).ok_or("it is empty".into())) {
                Ok(record) => record,
                Err(cause) => {
                    self.drop_stack(&key);
                    self.loaded.unreadable.insert(key, cause);
                    return Ok(());
                }
            };
        admit::upgrade(&mut record);
        check_installation(&record, &self.installation)?;
        self.latest_request =
            self.latest_request.take().into_iter().chain(audit_event(&record)).max_by_key(time_of);
        let uid = record.stack.as_ref().map(|stack| stack.uid().to_owned()).unwrap_or_default();
        if !self.loaded.by_uid.contains_key(&uid) {
            self.drop_stack(&key);
            // The stack has been here before, and its events were dropped with it.
            self.is_outdated |= self.gone.remove(&uid);
        }
        self.loaded.set_record(record, Revision(message.sequence));
        for (stream, early) in self.unclaimed.remove(&uid).unwrap_or_default().into_values() {
            self.add_to_stack(stream, early);
        }
        Ok(())
    }

    fn drop_stack(&mut self, key: &str) {
        self.loaded.unreadable.remove(key);
        self.gone.extend(self.loaded.remove(&StackName::of_key(key)));
    }

    /// Notes that a record has been purged.
    pub fn forget_record(&mut self, key: &str) {
        self.record_subjects.remove(&Bucket::Stacks.subject(key));
        self.drop_stack(key);
    }

    /// Notes that a fence has been purged.
    pub fn forget_fence(&mut self, subject: &str) {
        self.record_fences.forget(subject);
        self.event_fences.forget(subject);
        self.record_subjects.remove(subject);
        self.event_subjects.remove(subject);
    }

    /// Notes that all the messages of a uid that no stack has have been purged.
    pub fn forget_uid(&mut self, uid: &str) {
        self.gone.remove(uid);
        self.unclaimed.remove(uid);
        self.event_subjects.remove(uid);
    }

    /// Notes that the events of the items that a stack no longer has have been purged.
    pub fn forget_strays(&mut self, uid: &str) {
        let strays = self.loaded.forget_strays(uid);
        if let Some(items) = self.event_subjects.get_mut(uid) {
            strays.iter().for_each(|stray| _ = items.remove(stray));
        }
    }

    /// Adds a summary or an event to its stack.
    fn add_to_stack(&mut self, stream: Stream, message: Incoming) {
        self.damaged.remove(&message.subject);
        let added = match stream {
            SUMMARIES => Ok(self.add_summary(&message)),
            Stream::Reconcile => self.add_reconcile_event(&message),
            _ => self.add_status_event(&message),
        };
        match added {
            Ok(Added::ToStack) => {}
            Ok(Added::Nowhere(uid)) => {
                self.unclaimed.entry(uid).or_default().insert(message.subject.clone(), (stream, message));
            }
            Err(cause) => drop(self.damaged.insert(message.subject.clone(), (message, cause))),
        }
    }

    fn add_summary(&mut self, message: &Incoming) -> Added {
        let uid = message.subject.rsplit('.').next().unwrap_or_default();
        let Some(entry) = self.loaded.change(uid) else { return Added::Nowhere(uid.into()) };
        // An unreadable summary is ignored, since only the transition times are lost with it.
        entry.summary = decode_stored::<SummaryRecord>(&message.payload).unwrap_or_default();
        entry.status.conditions = std::mem::take(&mut entry.summary.conditions);
        entry.summary_revision = Revision(message.sequence);
        Added::ToStack
    }

    fn add_reconcile_event(&mut self, message: &Incoming) -> Result<Added, Unreadable> {
        let Some((uid, key)) = subject::item_of(&message.subject) else {
            return Ok(Added::Nowhere(String::new()));
        };
        let Some(entry) = self.loaded.change(uid) else { return Ok(Added::Nowhere(uid.into())) };
        let is_replacement = entry.event_revisions.insert(key, Revision(message.sequence)).is_some();
        // After an error, the next fold sends the item a new reconcile event.
        let event = decode_stored::<ReconcileEvent>(&message.payload);
        self.is_outdated |= is_replacement && event.is_err();
        self.loaded.set_event(uid, key, event?);
        Ok(Added::ToStack)
    }

    fn add_status_event(&mut self, message: &Incoming) -> Result<Added, Unreadable> {
        let StatusEvent { stack_uid, item_key, status, .. } = decode_stored(&message.payload)?;
        let Some(entry) = self.loaded.change(&stack_uid) else { return Ok(Added::Nowhere(stack_uid)) };
        entry.tracked.absorb(ItemKey(item_key), status.unwrap_or_default(), message.sequence);
        Ok(Added::ToStack)
    }
}

enum Added {
    ToStack,
    /// No stack has this uid.
    Nowhere(String),
}
