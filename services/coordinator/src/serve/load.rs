//! Rebuilds the coordinator's memory from JetStream.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use lazuli_api::v1::{Assignment, StackRecord, SummaryRecord};
use lazuli_bus::{Bucket, Bus, Follower, Revision, Stream, Term, decode_stored, subject};
use lazuli_runtime::{BadSetting, IdentityFile};
use tokio::sync::Semaphore;

use super::{Coordinator, Entry, Positions, discovery::Discovery, events::Events, settle::summary_key};
use crate::decide::Claims;

const MAX_FORWARDS: usize = 256;

/// Gives the coordinator, then the reports and the events that it has yet to take.
pub(super) async fn load(
    bus: Bus,
    term: Term,
    installation: String,
    identities: IdentityFile,
) -> anyhow::Result<(Coordinator, Follower, Events)> {
    let mut coordinator = Coordinator {
        bus: bus.clone(),
        term,
        installation,
        identities,
        discovery: Discovery::new(),
        stacks: BTreeMap::new(),
        by_uid: HashMap::new(),
        unreadable: HashMap::new(),
        claims: Claims::default(),
        unsettled: BTreeMap::new(),
        down: Vec::new(),
        items: 0,
        known: Positions::default(),
        forwards: Arc::new(Semaphore::new(MAX_FORWARDS)),
    };
    coordinator.load_stacks().await?;
    coordinator.load_summaries().await?;
    coordinator.load_assignments().await?;

    let mut reports = Follower::start(&bus, Stream::Status, &Stream::Status.subjects(), 0);
    while let Some(report) = reports.next_stored().await {
        coordinator.take_report(&report).await?;
    }
    for entry in coordinator.stacks.values() {
        coordinator.claims.restore(&entry.tracked);
    }
    for (name, entry) in &coordinator.stacks {
        coordinator.claims.update(name, Some(&entry.tracked));
        coordinator.unsettled.insert(name.clone(), None);
    }
    Ok((coordinator, reports, Events::resume(&bus).await?))
}

impl Coordinator {
    async fn load_stacks(&mut self) -> anyhow::Result<()> {
        for stored in self.bus.entries(Bucket::Stacks, ">").await? {
            let key = Bucket::Stacks.key_of(&stored);
            let record = decode_stored::<StackRecord>(&stored.payload).map_err(|cause| cause.to_string());
            match record
                .and_then(|record| record.stack.is_some().then_some(record).ok_or("it is empty".into()))
            {
                Ok(record) if record.installation != self.installation => {
                    let (found, given) = (record.installation, &self.installation);
                    let message = format!(
                        "LAZULI_INSTALLATION is {given:?}, but this NATS holds the stacks of {found:?}"
                    );
                    return Err(BadSetting::new(message).into());
                }
                Ok(record) => {
                    let mut entry = Entry { revision: Revision(stored.sequence), ..Entry::default() };
                    entry.tracked.set_record(record);
                    self.items += entry.tracked.size();
                    self.by_uid.insert(entry.tracked.stack().uid().to_owned(), entry.tracked.name());
                    self.stacks.insert(entry.tracked.name(), entry);
                }
                Err(cause) => {
                    tracing::error!("leaving the stack {key} alone, as its record cannot be read: {cause}");
                    self.unreadable.insert(key.to_owned(), cause);
                }
            }
        }
        Ok(())
    }

    async fn load_summaries(&mut self) -> anyhow::Result<()> {
        for stored in self.bus.entries(Bucket::Progress, &summary_key("*")).await? {
            match self.entry_of(stored.subject.rsplit('.').next().unwrap_or_default()) {
                Some(entry) => {
                    // Without it, only transition times are lost.
                    entry.summary = decode_stored::<SummaryRecord>(&stored.payload).unwrap_or_default();
                    entry.summary_revision = Revision(stored.sequence);
                }
                None => self.discard(Stream::Bucket(Bucket::Progress), &stored).await?,
            }
        }
        Ok(())
    }

    async fn load_assignments(&mut self) -> anyhow::Result<()> {
        let mut events = Follower::stored(&self.bus, Stream::Reconcile, &Stream::Reconcile.subjects());
        while let Some(event) = events.next_stored().await {
            self.known.reconcile = event.sequence;
            let mut item =
                subject::item_of(&event.subject).and_then(|(uid, key)| Some((self.entry_of(uid)?, key)));
            if let Some((entry, key)) = &mut item {
                entry.assigned_at.insert(*key, Revision(event.sequence));
            }
            match (item, decode_stored::<Assignment>(&event.payload)) {
                (Some((entry, key)), Ok(assignment)) => drop(entry.tracked.assigned.insert(key, assignment)),
                // The next plan sends it again.
                (Some(_), Err(cause)) => self.reject_internal(&event, &cause).await?,
                (None, _) => self.discard(Stream::Reconcile, &event).await?,
            }
        }
        Ok(())
    }

    pub(super) fn entry_of(&mut self, uid: &str) -> Option<&mut Entry> {
        self.stacks.get_mut(self.by_uid.get(uid)?)
    }
}
