//! Keeps a crash of NATS from bringing back what release 1 has left to a stream's limit to remove.
//!
//! NATS leaves no record of such a message, so it returns once its successor has been purged. An inventory lists each
//! subject's last message at the time when the first later coordinator started. Any other message before it is void.

use std::collections::HashMap;

use anyhow::ensure;
use lazuli_api::BASE_FORMAT_VERSION;
use prost::Message;

use crate::{Bus, BusError, Follower, Incoming, Lease, Outgoing, Revision, Stream, decode_stored};

/// An inventory is stored as fence 0, which voids no late write. Release 1 takes it for a fence, and purges that of the
/// stacks, so a new one is taken after a rollback.
pub(crate) const FENCE_NUMBER: u64 = 0;

#[derive(Message)]
struct Record {
    #[prost(uint32, tag = "1")]
    format_version: u32,
    /// The sequence under which it must be stored. Under any other, it has missed a write, or is in a renumbered copy.
    #[prost(uint64, tag = "2")]
    sequence: u64,
    /// The distance of each message's sequence from the one before.
    #[prost(uint64, repeated, tag = "3")]
    steps: Vec<u64>,
}

/// The messages that counted in a stream at one time.
#[derive(Debug)]
pub struct Inventory {
    /// The inventory's own sequence.
    pub(crate) sequence: u64,
    /// The sequences of the messages, in order.
    held: Vec<u64>,
}

fn subject_in(stream: Stream) -> String {
    stream.subjects().replace('>', &format!("fence_{FENCE_NUMBER}"))
}

impl Inventory {
    /// Reads a stream's inventory, if it has one that counts.
    pub async fn read(bus: &Bus, stream: Stream) -> Result<Option<Self>, BusError> {
        Ok(bus.last(stream, &subject_in(stream)).await?.as_ref().and_then(Self::decode))
    }

    /// Stores an inventory of the stream, in place of any earlier one.
    ///
    /// # Errors
    ///
    /// Fails if the stream changes meanwhile, or if the inventory is too large for a message.
    pub async fn take(bus: &Bus, stream: Stream, lease: &Lease) -> anyhow::Result<()> {
        let subject = subject_in(stream);
        let (facts, last) = (bus.facts(stream).await?, bus.last(stream, &subject).await?);
        let mut messages = Follower::stored(bus, stream, &stream.subjects());
        // A subject has several messages if release 1 has written beside a newer replica. Only the last counts.
        let (mut latest, mut count) = (HashMap::new(), 0);
        while let Some(message) = messages.next_stored().await {
            latest.insert(message.subject, message.sequence);
            count += 1;
        }
        // A message that is left out is lost, so the count of the stream's leader must agree.
        ensure!(count == facts.messages, "{} has changed while it was read", stream.name());
        let mut held = Vec::from_iter(latest.into_values());
        held.sort_unstable();
        if let Some(earlier) = last.as_ref().and_then(Self::decode) {
            held.retain(|sequence| !earlier.voids(*sequence));
        }
        let payload = Self { sequence: facts.last_sequence + 1, held }.encode();
        let replaced = Revision(last.map_or(0, |last| last.sequence));
        lease.check()?;
        bus.store(Outgoing::raw(subject, payload).replacing(replaced)).await?;
        Ok(())
    }

    /// Whether the message of this sequence had already been overwritten when the inventory was taken.
    pub(crate) fn voids(&self, sequence: u64) -> bool {
        sequence < self.sequence && self.held.binary_search(&sequence).is_err()
    }

    fn encode(&self) -> Vec<u8> {
        let steps =
            self.held.iter().scan(0, |last, next| Some(next - std::mem::replace(last, *next))).collect();
        Record { format_version: BASE_FORMAT_VERSION, sequence: self.sequence, steps }.encode_to_vec()
    }

    fn decode(message: &Incoming) -> Option<Self> {
        let Record { sequence, steps, .. } = decode_stored(&message.payload).ok()?;
        let held = steps.into_iter().scan(0_u64, |sum, step| {
            *sum = sum.saturating_add(step);
            Some(*sum)
        });
        (sequence == message.sequence).then(|| Self { sequence, held: held.collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored_as(sequence: u64) -> Option<Inventory> {
        let payload = Inventory { sequence: 7, held: vec![2, 3, 6] }.encode().into();
        Inventory::decode(&Incoming { sequence, payload, ..Incoming::default() })
    }

    #[test]
    fn it_voids_only_earlier_messages_that_it_does_not_list() {
        let inventory = stored_as(7).unwrap();
        assert_eq!(Vec::from_iter((1..10).filter(|it| inventory.voids(*it))), [1, 4, 5]);
    }

    #[test]
    fn it_counts_only_under_its_own_sequence() {
        assert!(stored_as(4).is_none() && stored_as(8).is_none());
    }
}
