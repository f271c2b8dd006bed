//! Writes the stacks' records, and keeps an earlier lease holder's late writes from changing them unnoticed.
//!
//! A write that has timed out may still be stored, as long as its record has not been written since.

use std::collections::VecDeque;

use anyhow::ensure;
use lazuli_api::{
    BASE_FORMAT_VERSION, FORMAT_VERSION, Format, Kind, Service,
    v1::{LeftResource, RemovedItem, Stack, StackRecord},
};
use lazuli_store::{Bucket, Bus, Fences, Incoming, Lease, Outgoing, Revision, Stream};
use prost::Message;

use crate::decide::StackName;

/// The size limit of each of a record's lists `left` and `undeclared`, which share one message with the
/// manifest.
const MAX_LIST_BYTES: usize = 48 << 10;
/// The room that an apply must leave free for those two lists, the history and the headers.
const SPARE_BYTES: usize = 2 * MAX_LIST_BYTES + (8 << 10);

const HEADER_BYTES: usize = 512;

/// Keeps as many resources as a record has room for, and replaces the rest with one entry that counts them.
pub(super) fn within_bounds(mut resources: Vec<LeftResource>) -> Vec<LeftResource> {
    let mut bytes = 0;
    let fitting = resources.iter().take_while(|resource| {
        bytes += resource.encoded_len();
        bytes <= MAX_LIST_BYTES
    });
    let fitting = fitting.count();
    let rest = resources.split_off(fitting);
    resources.extend(rest.first().map(|first| LeftResource {
        reason: first.reason.clone(),
        message: format!("and {} more", rest.len()),
        ..LeftResource::default()
    }));
    resources
}

/// The largest record that an apply may make, so that a later pause or deletion can always be stored.
pub(super) fn max_applied_bytes(max_message_bytes: usize) -> usize {
    max_message_bytes - SPARE_BYTES.min(max_message_bytes / 4)
}

pub(super) struct Records {
    bus: Bus,
    lease: Lease,
    pub fences: Fences,
    /// The sequences of the writes under this lease that have yet to be read back, in order.
    unread: VecDeque<u64>,
}

impl Records {
    pub fn new(bus: Bus, lease: Lease, fences: Fences) -> Self {
        Self { bus, lease, fences, unread: VecDeque::new() }
    }

    /// Fails for a record that was not written under this lease and that no fence voids, so that the
    /// coordinator reloads it at once.
    pub fn check(&mut self, stored: &Incoming) -> anyhow::Result<()> {
        let passed = self.unread.partition_point(|own| *own <= stored.sequence);
        match self.unread.drain(..passed).next_back() {
            Some(own) if own == stored.sequence => Ok(()),
            _ => self.fences.check_late(stored),
        }
    }

    /// Stores a fence, which voids any first write of an earlier lease holder that arrives later.
    pub async fn shut_out_predecessors(&mut self) -> anyhow::Result<()> {
        self.fences.shut(&self.bus, &self.lease, [Bucket::Stacks.range()].into()).await
    }

    /// Sets the record's format version. If the record would be too large, this drops its purely informative
    /// lists, which must not keep a stack from being paused or deleted.
    pub fn prepare(&self, record: &mut StackRecord) {
        // An older build would forget the removal of an item whose kind it does not know.
        let is_new = |item: &RemovedItem| {
            item.id.parse().is_ok_and(|id| Kind::of_item(&id).service == Service::RESOURCES)
        };
        let has_new_parts =
            !record.secret_salt.is_empty() || record.template.is_some() || record.removed.iter().any(is_new);
        let declared = record.stack.as_ref().map_or(BASE_FORMAT_VERSION, Stack::format_version);
        record.format_version = if has_new_parts { FORMAT_VERSION } else { declared };
        if record.encoded_len() + HEADER_BYTES > self.bus.max_message_size() {
            record.requests.iter_mut().for_each(|request| request.changes.clear());
        }
        if record.encoded_len() + HEADER_BYTES > self.bus.max_message_size() {
            (record.left, record.undeclared, record.requests) = Default::default();
        }
    }

    /// Replaces the record of this revision, and returns the new revision.
    pub async fn write(
        &mut self,
        name: &StackName,
        record: &StackRecord,
        replaced: Revision,
    ) -> anyhow::Result<Revision> {
        let message = Outgoing::new(Bucket::Stacks.subject(&name.key()), Format::Protobuf, record);
        self.lease.check()?;
        let sequence = self.bus.store(self.fences.guard(message, replaced)?).await?;
        // The lease is checked again, because NATS also stores a write that follows a successor's fence, and
        // that write is void.
        self.lease.check()?;
        self.unread.push_back(sequence);
        Ok(Revision(sequence))
    }

    /// Fails unless the store still has this revision of the record.
    pub async fn verify(&self, name: &StackName, revision: Revision) -> anyhow::Result<()> {
        let stored = self
            .bus
            .last_sequence(Stream::Bucket(Bucket::Stacks), &Bucket::Stacks.subject(&name.key()))
            .await?;
        ensure!(
            Revision(stored) == revision,
            "the store no longer has the record of {name} that was written under this lease"
        );
        Ok(())
    }
}
