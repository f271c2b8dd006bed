//! Rebuilds the coordinator's memory from JetStream.

use lazuli_api::{
    Time,
    v1::{AuditEvent, ReconcileEvent, StackRecord, SummaryRecord},
};
use lazuli_runtime::{BadSetting, IdentityFile};
use lazuli_store::{Bucket, Bus, Follower, Incoming, Lease, Revision, Stream, decode_stored, subject};

use super::{
    Coordinator,
    announce::summary_key,
    discovery::Discovery,
    dispatcher::Dispatcher,
    history::{audit_event, time_of},
    records::Records,
    replies::Replies,
    search::Searches,
    stacks::Stacks,
};
use crate::decide::admit;

/// Returns the loaded coordinator, and a follower for the status events that arrive from now on.
pub(super) async fn load(
    bus: Bus,
    lease: Lease,
    installation: String,
    identities: IdentityFile,
) -> anyhow::Result<(Coordinator, Follower)> {
    let first_beat = bus.heartbeat(crate::PROGRAM).await?;
    let mut coordinator = Coordinator {
        stacks: Stacks::new(Records::new(bus.clone(), lease.clone(), first_beat)),
        dispatcher: Dispatcher::new(bus.clone(), lease.clone(), first_beat),
        replies: Replies::new(bus.clone()),
        bus: bus.clone(),
        lease,
        installation,
        identities,
        discovery: Discovery::new(),
        searches: Searches::default(),
        survey: Default::default(),
        looks: Default::default(),
        definition_revisions: Default::default(),
        clock: super::expiry::Clock::resume(&bus).await?,
        down: Vec::new(),
        cannot_read_streams: false,
    };
    if let Some(latest) = coordinator.load_stacks().await? {
        coordinator.repeat_audit(&latest).await;
    }
    coordinator.load_definitions().await?;
    coordinator.load_summaries().await?;
    coordinator.load_reconcile_events().await?;

    let mut status_events = Follower::start(&bus, Stream::Status, &Stream::Status.subjects(), 0);
    while let Some(status_event) = status_events.next_stored().await {
        coordinator.take_status_event(&status_event).await?;
    }
    Ok((coordinator, status_events))
}

/// Checks that the last stored stack belongs to this installation. It runs before a replica counts as ready,
/// so that a rollout with the wrong name stops at its first pod. A failed read is ignored here, since
/// [`load`] checks every record.
pub(crate) async fn check_last_stack(bus: &Bus, installation: &str) -> Result<(), BadSetting> {
    let last = bus.get(Bucket::Stacks, "*.*").await.ok().flatten();
    let record = last.and_then(|last| decode_stored::<StackRecord>(&last.payload).ok());
    record.filter(|record| record.stack.is_some()).map_or(Ok(()), |it| check_installation(&it, installation))
}

fn check_installation(record: &StackRecord, given: &str) -> Result<(), BadSetting> {
    match &record.installation {
        found if found == given => Ok(()),
        found => Err(BadSetting::new(format!(
            "LAZULI_INSTALLATION is {given:?}, but this NATS holds the stacks of {found:?}"
        ))),
    }
}

impl Coordinator {
    /// Returns the audit event of the latest request among them.
    async fn load_stacks(&mut self) -> anyhow::Result<Option<AuditEvent>> {
        let (mut latest, mut has_ttl) = (None, false);
        let read = |stored: Incoming| {
            let key = Bucket::Stacks.key_of(&stored).to_owned();
            let counts = self.stacks.records.fences.admit(&stored);
            counts.then(|| (key, Revision(stored.sequence), Box::<[u8]>::from(&stored.payload[..])))
        };
        for (key, revision, payload) in self.bus.entries(Bucket::Stacks, ">", read).await? {
            let record = decode_stored::<StackRecord>(&payload).map_err(|cause| cause.to_string());
            match record
                .and_then(|record| record.stack.is_some().then_some(record).ok_or("it is empty".into()))
            {
                Ok(mut record) => {
                    admit::upgrade(&mut record);
                    check_installation(&record, &self.installation)?;
                    latest = latest.into_iter().chain(audit_event(&record)).max_by_key(time_of);
                    has_ttl |= record.expires_at != 0;
                    self.stacks.load(record, revision);
                }
                Err(cause) => {
                    tracing::error!("leaving the stack {key} alone, as its record cannot be read: {cause}");
                    self.stacks.load_unreadable(key, cause);
                }
            }
        }
        // The clock's record is kept only for stacks with a `ttl`, so without any it says nothing of an outage.
        if !has_ttl {
            self.clock.grace.outage_ended_at = Time(0);
        }
        Ok(latest)
    }

    async fn load_summaries(&mut self) -> anyhow::Result<()> {
        let bus = self.bus.clone();
        let take = |stored: Incoming| {
            let Some((_, entry)) =
                self.stacks.with_uid(stored.subject.rsplit('.').next().unwrap_or_default())
            else {
                return Some(stored);
            };
            // An unreadable summary is ignored, since only the transition times are lost with it.
            entry.summary = decode_stored::<SummaryRecord>(&stored.payload).unwrap_or_default();
            entry.status.conditions = std::mem::take(&mut entry.summary.conditions);
            entry.summary_revision = Revision(stored.sequence);
            None
        };
        for stray in bus.entries(Bucket::Progress, &summary_key("*"), take).await? {
            self.discard(Stream::Bucket(Bucket::Progress), &stray).await?;
        }
        Ok(())
    }

    async fn load_reconcile_events(&mut self) -> anyhow::Result<()> {
        let mut events = Follower::stored(&self.bus, Stream::Reconcile, &Stream::Reconcile.subjects());
        while let Some(message) = events.next_stored().await {
            if !self.dispatcher.admit(&message) {
                continue;
            }
            let item = subject::item_of(&message.subject)
                .and_then(|(uid, key)| Some((self.stacks.with_uid(uid)?, key)));
            let Some(((name, entry), key)) = item else {
                self.discard(Stream::Reconcile, &message).await?;
                continue;
            };
            entry.event_revisions.insert(key, Revision(message.sequence));
            let name = name.clone();
            match decode_stored::<ReconcileEvent>(&message.payload) {
                Ok(event) => self.stacks.load_event(&name, key, event),
                // The next fold sends the item a new reconcile event.
                Err(cause) => self.reject_internal(&message, &cause).await?,
            }
        }
        Ok(())
    }
}
