//! Deletes the stacks whose `ttl` has ended.

use std::time::Duration;

use lazuli_api::{
    BASE_FORMAT_VERSION, Format, Time, condition,
    v1::{ClockRecord, DeletionMode, StackRecord},
};
use lazuli_store::{Bucket, Bus, Outgoing, decode_stored};
use tracing::Instrument;

use super::{Coordinator, backlog::Backlog, unless_refused};
use crate::decide::{
    StackName,
    admit::{self, Asked},
    expiry::{self, Grace},
    history,
};

/// If the clock has moved by more than this between two looks, it has jumped or the coordinator has stood still.
const MAX_STEP: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// How many stacks are deleted at once, since requests wait meanwhile.
const MAX_AT_ONCE: usize = 50;

const CLOCK_KEY: &str = "clock";
const STORE_CLOCK_EVERY: Duration = Duration::from_mins(1);

/// Notices outages and jumps of the clock.
pub(super) struct Clock {
    pub grace: Grace,
    last_look: Time,
    stored_at: Time,
}

impl Clock {
    pub async fn resume(bus: &Bus) -> anyhow::Result<Self> {
        let (stored, now) = (bus.get(Bucket::Progress, CLOCK_KEY).await?, lazuli_runtime::now());
        let last: ClockRecord = stored.and_then(|it| decode_stored(&it.payload).ok()).unwrap_or_default();
        let is_old = now.since(Time(last.serving_at)) > expiry::MAX_STORE_AGE;
        let outage_ended_at = if is_old { now } else { Time(last.outage_ended_at).min(now) };
        Ok(Self { grace: Grace { steady_since: now, outage_ended_at }, last_look: now, stored_at: Time(0) })
    }

    /// Notes in the store that the coordinator is serving, unless it has done so lately.
    pub async fn store(&mut self, bus: &Bus, now: Time) -> anyhow::Result<()> {
        if (self.stored_at..self.stored_at + STORE_CLOCK_EVERY).contains(&now) {
            return Ok(());
        }
        let record = ClockRecord {
            format_version: BASE_FORMAT_VERSION,
            serving_at: now.0,
            outage_ended_at: self.grace.outage_ended_at.0,
        };
        let message = Outgoing::new(Bucket::Progress.subject(CLOCK_KEY), Format::Protobuf, &record);
        unless_refused(bus.store(message).await.map_err(Into::into))?;
        self.stored_at = now;
        Ok(())
    }

    /// Returns the time, and whether it has jumped since the last look.
    fn look(&mut self) -> (Time, bool) {
        let now = lazuli_runtime::now();
        let has_jumped = now.since(std::mem::replace(&mut self.last_look, now)) > MAX_STEP;
        if has_jumped {
            self.grace.steady_since = now;
        }
        (now, has_jumped)
    }
}

impl Coordinator {
    /// Announces each expiry that is near, and carries out those that have been announced and are due.
    pub(super) async fn expire_stacks(&mut self, backlog: &Backlog) -> anyhow::Result<()> {
        let (now, has_jumped) = self.clock.look();
        let (grace, mut to_fold, mut due) = (self.clock.grace, Vec::new(), Vec::new());
        for (name, entry) in self.stacks.all() {
            let Some(expiry) = entry.notes.expiry else { continue };
            let is_announced =
                entry.status.conditions.iter().any(|it| it.r#type == condition::EXPIRING && it.is_true());
            if has_jumped || expiry.is_near(grace, now) != is_announced {
                to_fold.push(name.clone());
            } else if now >= expiry.time(grace).max(entry.next_expiry_try) && due.len() < MAX_AT_ONCE {
                // A renewal may be among the events that wait, or that cannot be read.
                let may_be_renewed =
                    self.cannot_read_streams || backlog.waiting.backlog(&name.namespace).0 > 0;
                due.extend((!may_be_renewed).then(|| name.clone()));
            }
        }
        self.stacks.unsettled.extend(to_fold);
        if self.stacks.all().values().any(|entry| entry.notes.expiry.is_some()) {
            self.clock.store(&self.bus, now).await?;
        }
        for name in due {
            let span = tracing::info_span!(parent: None, "expire", stack = %name);
            self.expire(&name, now).instrument(span).await?;
        }
        Ok(())
    }

    async fn expire(&mut self, name: &StackName, now: Time) -> anyhow::Result<()> {
        self.settle([name.clone()]).await?;
        let grace = self.clock.grace;
        let Some(entry) = self.stacks.get_mut(name) else { return Ok(()) };
        let Some(expiry) = entry.notes.expiry.filter(|expiry| now >= expiry.time(grace)) else {
            return Ok(());
        };
        let is_being_read = entry.is_read_for_expiry && entry.status.reconciling;
        let must_read = !entry.is_confirmed && !entry.is_read_for_expiry;
        entry.next_expiry_try = now + expiry.ttl.min(RETRY_AFTER);
        let Some(deletion) = self.deletion(name, now) else {
            // The fold says what the stack waits for.
            self.stacks.unsettled.extend([name.clone()]);
            return Ok(());
        };
        let Some(entry) = self.stacks.get_mut(name).filter(|_| !is_being_read) else { return Ok(()) };
        // The store may be an old copy, which only the stamps in Azure can tell.
        let (verb, what, record) = match must_read {
            true => ("reconcile", "checked before its expiry", admit::reconcile(&entry.tracked.read())),
            false => ("delete", "expired", deletion),
        };
        let request = history::Request { verb, what: what.into(), actor: Some("ttl"), ..Default::default() };
        let stored = unless_refused(self.commit(name, record, request, now).await)?;
        self.stacks.get_mut(name).into_iter().for_each(|entry| entry.is_read_for_expiry |= stored.is_some());
        Ok(())
    }

    fn deletion(&self, name: &StackName, now: Time) -> Option<StackRecord> {
        let current = self.stacks.get(name)?.tracked.read();
        if expiry::obstacle(&current, self.stacks.claims()).is_some() {
            return None;
        }
        // Nobody has looked at the stack, so this confirms nothing about it.
        let asked = Asked::Earlier { stored_at: Time(0), now };
        let record = admit::delete(&current, DeletionMode::Delete, asked).ok()??;
        Some(StackRecord { has_expired: true, ..record })
    }
}
