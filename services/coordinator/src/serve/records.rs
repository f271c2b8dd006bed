//! Writes the stacks' records, and keeps an earlier term's from changing them unseen.
//!
//! A write that has timed out may still be stored, as long as its record has not been written since.

use std::collections::VecDeque;

use lazuli_api::{Format, v1::StackRecord};
use lazuli_bus::{Bucket, Fences, Incoming, Outgoing, Revision, Stream};
use lazuli_runtime::trace;

use super::Coordinator;
use crate::decide::StackName;

pub(super) struct Records {
    pub fences: Fences,
    /// The sequences of this term's writes that have yet to be read back, in order.
    unread: VecDeque<u64>,
}

impl Records {
    pub fn new(lease: Revision) -> Self {
        Self { fences: Fences::of(Stream::Bucket(Bucket::Stacks), lease), unread: VecDeque::new() }
    }

    /// Fails for a record that this term has not written, so that the next one takes it up at once.
    pub fn check(&mut self, stored: &Incoming) -> anyhow::Result<()> {
        let passed = self.unread.partition_point(|own| *own <= stored.sequence);
        match self.unread.drain(..passed).next_back() {
            Some(own) if own == stored.sequence => Ok(()),
            _ => self.fences.check_late(stored),
        }
    }
}

impl Coordinator {
    /// Memory follows the store, never the other way round.
    pub(super) async fn store(&mut self, name: &StackName, record: StackRecord) -> anyhow::Result<()> {
        self.write_record(name, &record).await?;
        let stack = self.stacks.entry(name.clone()).or_default().tracked.open();
        self.items -= stack.size();
        stack.set_record(record);
        self.items += stack.size();
        self.by_uid.insert(stack.stack().uid().to_owned(), name.clone());
        let affected = self.claims.update(name, Some(stack));
        self.claims.grant(stack);
        self.unsettled
            .extend(affected.into_iter().chain([name.clone()]).map(|name| (name, trace::current())));
        Ok(())
    }

    /// Before a request that changes nothing is acknowledged: no earlier one may take effect after it.
    pub(super) async fn confirm(&mut self, name: &StackName) -> anyhow::Result<()> {
        let Some(entry) = self.stacks.get(name).filter(|entry| !entry.is_written) else { return Ok(()) };
        let record = entry.tracked.read().to_record();
        self.write_record(name, &record).await
    }

    async fn write_record(&mut self, name: &StackName, record: &StackRecord) -> anyhow::Result<()> {
        let expected = self.stacks.get(name).map(|entry| entry.revision).unwrap_or_default();
        let message = Outgoing::new(Bucket::Stacks.subject(&name.key()), Format::Protobuf, record);
        self.term.check()?;
        let sequence = self.bus.store(self.records.fences.guard(message, expected)?).await?;
        // Behind a successor's fence it would be stored, and void.
        self.term.check()?;
        self.records.unread.push_back(sequence);
        let entry = self.stacks.entry(name.clone()).or_default();
        (entry.revision, entry.is_written) = (Revision(sequence), true);
        Ok(())
    }
}
